"""Test-retest agreement."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbjax.core.arrays import Floats
from vbjax.group.reliability import Retest
from vbjax.plot.style import BLUE, GREY, VERMILION, open_frame, plain, require


def retest(result: Retest) -> Figure:
    """One visit against the other for the models' evidences and the posterior correlations, and each parameter's."""
    require(result, Retest, "the result of vb.retest")
    table, visits = result.parameters, list(map(plain, result.means))
    size = 9, max(6, 1.5 + 0.25 * len(table))
    mosaic = [["evidences", "parameters"], ["correlations", "parameters"]]
    figure, panels = plt.subplot_mosaic(mosaic, figsize=size, width_ratios=[1, 1.1], layout="constrained")  # type: ignore[arg-type]
    sums = [own.sum().to_numpy() for own in result.evidences.values()]
    title = f"Summed log evidence, less its mean\nrank correlation {result.evidence_correlation:.2f}"
    _against(panels["evidences"], sums, visits, title)
    pairs = [own.to_numpy()[np.triu_indices(len(own), 1)] for own in result.correlations.values()]
    _against(
        panels["correlations"], pairs, visits, f"Mean posterior correlations\nr = {result.correlation_stability:.2f}"
    )

    axes, rows = panels["parameters"], np.arange(len(table))
    axes.scatter(table.correlation, rows, marker="o", facecolors="none", edgecolors=GREY, label="correlation")
    axes.scatter(table.icc, rows, marker="o", s=16, color=BLUE, label="intraclass")
    axes.scatter(table.sign_agreement, rows, marker="x", s=20, color=VERMILION, label="same sign")
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(rows, list(map(plain, table.index)))
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlim=(min(-0.1, *axes.get_xlim()), 1.05), xlabel="Agreement between visits")
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=3, columnspacing=0.6, handletextpad=0)
    axes.grid(axis="y", linewidth=0.3)
    open_frame(axes)
    return figure


def _against(axes: Axes, values: list[Floats], visits: list[str], title: str) -> None:
    if not values or not len(values[0]):
        axes.set_axis_off()
        return
    axes.scatter(values[0], values[1], s=14, color=BLUE)
    axes.axline((0, 0), slope=1, color="black", linewidth=0.6, linestyle="--")
    axes.set(xlabel=f"Visit {visits[0]}", ylabel=f"Visit {visits[1]}")
    axes.set_title(title, fontsize=10)
    open_frame(axes)
