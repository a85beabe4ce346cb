"""PEB's effects, as intervals and on the network, and its out-of-sample predictions."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbjax.core.errors import require_known
from vbjax.dcm.model import DCM
from vbjax.group.design import INTERCEPT
from vbjax.group.effects import Effects
from vbjax.group.estimates import Names
from vbjax.group.prediction import Prediction
from vbjax.plot.comparisons import row_panels
from vbjax.plot.networks import draw
from vbjax.plot.style import BLUE, GREY, open_frame, plain, require


def effects(group: Effects, covariates: Names | None = None, level: float = 0.95) -> Figure:
    """A panel per covariate. Effects whose interval includes zero are grey and hollow."""
    names = _covariates(group, covariates)
    table, rows = group.summary(level), np.arange(len(group.parameters))
    figure, panels = row_panels(group.parameters, len(names))
    for axes, name in zip(panels, names, strict=True):
        own = table.loc[name]
        clear = ((own.lower > 0) | (own.upper < 0)).to_numpy()
        colours = np.where(clear, BLUE, GREY)
        axes.hlines(rows, own.lower, own.upper, colors=colours)
        axes.scatter(own["mean"], rows, s=24, edgecolors=colours, c=np.where(clear, BLUE, "white"), zorder=3)
        axes.axvline(0, color="black", linewidth=0.6)
        axes.set(title=plain(name), xlabel=f"{'Value' if name == INTERCEPT else 'Effect'} ({level:.0%} interval)")
    return figure


def effect_network(group: Effects, covariate: str = INTERCEPT, level: float = 0.95, axes: Axes | None = None) -> Figure:
    """One covariate's effects on a DCM's network. Parameters outside the analysis have no number."""
    (name,), prior = _covariates(group, covariate), group.first_level
    if not {"A", "B", "C"} <= prior.layout.axes.keys():
        raise TypeError("effect_network needs a PEB of DCMs; vb.plot.effects draws any other.")
    regions, inputs = prior.layout.axes["C"]
    a, b, c = (prior.sd[matrix] > 0 for matrix in "ABC")
    model, own = DCM.from_matrices(a, b, c, regions=regions, inputs=inputs), group.summary(level).loc[name]
    values, doubts = np.full(len(prior.vector), np.nan), np.zeros(len(prior.vector), bool)
    values[group.elements], doubts[group.elements] = own["mean"], (own.lower <= 0) & (own.upper >= 0)
    mean, doubtful = prior.layout.split(values), prior.layout.split(doubts)
    rates = [
        "" if np.isnan(value) else f"\n({value:+.2f})" if doubt else f"\n{value:+.2f}"
        for value, doubt in zip(np.diag(mean["A"]), np.diag(doubtful["A"]), strict=True)
    ]
    heading = "Intercept" if name == INTERCEPT else f"Effect of {plain(name)}"
    title = f"{heading}. Dashed or bracketed: the {level:.0%} interval includes 0\nGreen: B and C."
    return draw(model, mean, doubtful, rates, title + " In a region: its log self-inhibition." * any(rates), axes)


def _covariates(group: Effects, covariates: Names | None) -> list[str]:
    require(group, Effects, "the result of vb.peb, or an average of its effects")
    names = group.covariates if covariates is None else covariates
    names = [names] if isinstance(names, str) else list(names)
    require_known(names, group.covariates, "covariate", "the design")
    return names


def leave_one_out(prediction: Prediction, level: float = 0.9, axes: Axes | None = None) -> Figure:
    """Each person's predicted covariate against the actual one, with its interval and the line of equality."""
    require(prediction, Prediction, "the result of group.leave_one_out()")
    table, name = prediction.summary(level), plain(prediction.covariate)
    axes = axes or plt.subplots(figsize=(4.8, 4.2), layout="constrained")[1]
    axes.vlines(table.actual, table.lower, table.upper, color=GREY, linewidth=0.6, alpha=0.6)
    axes.scatter(table.actual, table["mean"], s=18, color=BLUE, zorder=3)
    axes.axline((table.actual.mean(),) * 2, slope=1, color="black", linewidth=0.6, linestyle="--")
    title = f"{prediction.scheme.capitalize()}: r = {prediction.correlation:.2f}"
    axes.set(xlabel=f"Actual {name}", ylabel=f"Predicted {name} ({level:.0%} interval)", title=title)
    open_frame(axes)
    return axes.get_figure(root=True)  # type: ignore[return-value]
