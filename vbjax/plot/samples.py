"""The sampled posterior over the Laplace one."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy.stats import norm

from vbjax.core.arrays import Floats
from vbjax.group.estimates import Names, select
from vbjax.plot.style import BLUE, VERMILION, open_frame, plain, require
from vbjax.workflow.sampling import Samples
from vbjax.workflow.verdicts import Check

SHOWN, MOST_SHOWN = 5, 12  # parameters, by default and at all
MOST_POINTS = 2000
REGIONS = 0.5, 0.95  # of the Laplace posterior, inside its ellipses


def posteriors(result: Any, parameters: Names | None = None) -> Figure:
    """Each parameter and each pair in unconstrained space, where the fit is Gaussian.

    Args:
        result: of `vb.sample` or `vb.check`.
        parameters: names, labels or patterns. By default, the five in which the two posteriors differ most.
    """
    require(result, Samples | Check, "the result of vb.sample, or of vb.check for one fit")
    draws = (result.usable_draws() if isinstance(result, Check) else result.draws).flattened()
    laplace = draws.fit.posterior
    chosen, covariance = select(laplace, parameters), laplace.full_covariance
    if not 0 < len(chosen) <= (np.inf if parameters is None else MOST_SHOWN):
        raise ValueError(f"The figure shows from 1 to {MOST_SHOWN} estimated parameters; got {len(chosen)}.")
    if parameters is None:
        scores = (draws.vectors - laplace.vector)[:, chosen] / np.sqrt(covariance.diagonal()[chosen])
        divergences = np.mean(scores**2, axis=0) - np.log(scores.var(axis=0))
        chosen = np.sort(chosen[np.argsort(-divergences)[:SHOWN]])
    count, layout = len(chosen), laplace.layout
    linked = layout.join({name: bool(layout.link(name).steps) for name in layout.shapes})
    labels = [plain(layout.labels[element]) + "\n(unconstrained)" * bool(linked[element]) for element in chosen]
    values, mean, covariance = draws.vectors[:, chosen], laplace.vector[chosen], covariance[np.ix_(chosen, chosen)]

    side = max(4.5, 0.8 + 1.8 * count)
    figure, panels = plt.subplots(count, count, sharex="col", squeeze=False, figsize=(side, side), layout="constrained")
    for (row, column), axes in np.ndenumerate(panels):
        if column > row:
            axes.set_axis_off()
            continue
        if row == column:
            _marginal(axes, values[:, row], mean[row], np.sqrt(covariance[row, row]))
        else:
            pair = [column, row]
            _pair(axes, values[:, pair], mean[pair], covariance[np.ix_(pair, pair)])
            axes.tick_params(labelleft=column == 0)
        axes.set_xlabel(labels[column] if row == count - 1 else "", fontsize=9)
        axes.set_ylabel(labels[row] if column == 0 < row else "", fontsize=9)
        axes.tick_params(labelsize=8)
        open_frame(axes)
    handles = [
        Patch(color=BLUE, alpha=0.5, label="sampled"),
        Line2D([], [], color=VERMILION, label="Laplace (50% and 95%)" if count > 1 else "Laplace"),
    ]
    figure.legend(handles=handles, loc="outside upper right", ncols=2, frameon=False)
    return figure


def _marginal(axes: Axes, values: Floats, mean: Any, sd: Any) -> None:
    axes.hist(values, 50, density=True, color=BLUE, alpha=0.5, histtype="stepfilled")
    grid = mean + sd * np.linspace(-3.5, 3.5, 101)
    axes.plot(grid, norm.pdf(grid, mean, sd), color=VERMILION)
    axes.set_yticks([])


def _pair(axes: Axes, values: Floats, mean: Floats, covariance: Floats) -> None:
    across, up = values[:: -(-len(values) // MOST_POINTS)].T
    axes.scatter(across, up, s=3, color=BLUE, alpha=0.25, linewidths=0, rasterized=True)
    (sizes, directions), angles = np.linalg.eigh(covariance), np.linspace(0, 2 * np.pi, 101)
    outline = directions * np.sqrt(np.abs(sizes)) @ [np.cos(angles), np.sin(angles)]
    for share in REGIONS:
        axes.plot(*mean[:, None] + np.sqrt(-2 * np.log1p(-share)) * outline, color=VERMILION, linewidth=1)
