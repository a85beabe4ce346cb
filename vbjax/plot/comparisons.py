"""Model probabilities, frequencies and exceedance."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from vbjax.group.comparison import Comparison
from vbjax.group.second_level_models import EffectComparison
from vbjax.plot.style import BLUE, GREY, VERMILION, open_frame, plain, require

SHOWN = 16


def comparison(result: Comparison, most: int = SHOWN) -> Figure:
    """Fixed-effects probabilities, frequencies with one standard deviation, and exceedance.

    If there are more than `most` models, the commonest and the fixed-effects winner are shown.
    """
    require(result, Comparison, "the result of vb.compare")
    table = result.summary()
    total = len(table)
    if total > most:
        table = table.loc[(table.frequency + (table["rank"] == 1)).nlargest(most).index]
    figure, (fixed, frequency, exceedance) = row_panels(table.index, 3)
    rows = np.arange(len(table))
    fixed.barh(rows, table.probability, 0.7, color=GREY)
    fixed.set(xlim=(0, 1), title="Fixed effects", xlabel="Posterior probability")
    frequency.barh(rows, table.frequency, 0.7, xerr=table.frequency_sd, color=BLUE, error_kw={"linewidth": 0.8})
    frequency.set(xlim=(0, None), title="Random effects", xlabel="Frequency (mean ± SD)")
    exceedance.barh(rows - 0.18, table.exceedance, 0.36, color=BLUE, label="exceedance")
    exceedance.barh(rows + 0.18, table.protected_exceedance, 0.36, color=VERMILION, label="protected")
    exceedance.set(xlim=(0, 1), title=f"Omnibus risk {result.omnibus_risk:.2g}", xlabel="Exceedance probability")
    figure.legend(frameon=False, loc="outside lower right", ncols=2)
    fixed.set_ylabel(str(table.index.name).capitalize() + (f" ({most} of {total})" if total > most else ""))
    return figure


def families(result: Comparison) -> Figure:
    """As `comparison`, by family."""
    if getattr(result, "families", None) is None:
        raise ValueError("This comparison has no families; pass families= to vb.compare.")
    return comparison(result.families)  # type: ignore[arg-type]


def effect_models(result: EffectComparison, most: int = SHOWN) -> Figure:
    """The probability of each second-level model, for each covariate."""
    require(result, EffectComparison, "the result of group.compare(models)")
    table = result.probability
    table = table[table.max(axis=1).rank(ascending=False, method="first") <= most]
    figure, panels = row_panels(table.index, table.shape[1])
    for axes, (covariate, probability) in zip(panels, table.items(), strict=True):
        axes.barh(np.arange(len(table)), probability, 0.7, color=BLUE)
        axes.set(xlim=(0, 1), title=plain(covariate), xlabel="Posterior probability")
    panels[0].set_ylabel("Model" + (f" ({most} of {len(result.models)})" if len(result.models) > most else ""))
    return figure


def row_panels(names: Sequence[Any], count: int) -> tuple[Figure, Any]:
    """Panels side by side that share a named row for each item, the first at the top."""
    labels = list(map(plain, names))
    size = 0.7 + 0.075 * min(max(map(len, labels)), 60) + 2.5 * count, 1.6 + 0.27 * len(labels)
    figure, (panels,) = plt.subplots(1, count, sharey=True, squeeze=False, figsize=size, layout="constrained")
    panels[0].set_yticks(range(len(labels)), labels)
    panels[0].set_ylim(len(labels) - 0.4, -0.6)
    for axes in panels:
        axes.locator_params(axis="x", nbins=4)
        open_frame(axes)
    return figure, panels
