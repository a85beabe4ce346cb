"""Figures for the results of `vb.planning`."""

from collections.abc import Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vbjax.planning import Calibration, Confusion, Power, PriorPredictive, Recovery
from vbjax.plot.style import BLUE, GREY, MOST_SERIES, PALETTE, VERMILION, mark_runs, open_frame, plain, require

MOST_PANELS, COLUMNS = 36, 4
MOST_NUMBERED = 12  # models whose confusion matrix has room for its numbers
EXAMPLES = 3
MARKERS = "osD^vP"


def prior_predictive(result: PriorPredictive) -> Figure:
    """A row for each series: its course over the steps, and how its mean varies between data sets."""
    require(result, PriorPredictive, "the result of vb.planning.prior_predictive")
    every = result.series
    shown = list(every.items())[:MOST_SERIES]
    size = 10, 1 + 1.7 * len(shown)
    figure, panels = plt.subplots(len(shown), 2, squeeze=False, figsize=size, width_ratios=[4, 1], layout="constrained")
    legend: Any = {}
    for (course, means), (label, (values, is_binary)) in zip(panels, shown, strict=True):
        steps = np.arange(len(values))
        if is_binary:
            share, error = values.mean(axis=1), values.std(axis=1) / np.sqrt(values.shape[1])
            course.fill_between(
                steps, share - 2 * error, share + 2 * error, color=GREY, alpha=0.4, linewidth=0, label="± 2 errors"
            )
            course.plot(share, color="black", linewidth=1, label="share of data sets")
            course.set_ylim(0, 1)
        else:
            for tail, alpha in (0.05, 0.2), (0.25, 0.4):
                limits = np.quantile(values, [tail, 1 - tail], axis=1)
                course.fill_between(steps, *limits, color=BLUE, alpha=alpha, linewidth=0, label=f"{1 - 2 * tail:.0%}")
            course.set_ylim(course.get_ylim())  # one wild example must not flatten the bands
            course.plot(values[:, :EXAMPLES], color=VERMILION, linewidth=0.5, label="examples")
        course.set_ylabel(plain(label))
        mark_runs(course, result.data[0])
        means.hist(np.nanmean(values, axis=0), 25, color=BLUE)
        means.set_yticks([])
        legend |= {text: handle for handle, text in zip(*course.get_legend_handles_labels(), strict=True)}
        open_frame(course)
        open_frame(means)
    panels[-1, 0].set_xlabel("Step")
    panels[-1, 1].set_xlabel("A data set's mean")
    panels[0, 0].set_title(f"{len(result.data)} data sets from the prior{_part(shown, every)}", loc="left", fontsize=11)
    figure.legend(legend.values(), legend.keys(), loc="outside lower center", ncols=5, frameon=False)
    return figure


def recovery(result: Recovery) -> Figure:
    """Each parameter's estimates against the truth. Those whose interval misses it are marked."""
    require(result, Recovery, "the result of vb.planning.recovery")
    table = result.summary()
    figure, panels = _grid(list(table.index))
    for name, axes in panels.items():
        truth, estimate, row = result.truth[name], result.estimate[name], table.loc[name]
        covered = (result.lower[name] <= truth) & (truth <= result.upper[name])
        for chosen, colour, marker, label in (covered, BLUE, "o", "covers"), (~covered, VERMILION, "x", "misses"):
            style: Any = {"s": 9, "color": colour, "marker": marker, "linewidths": 0.6, "alpha": 0.6}
            axes.scatter(truth[chosen], estimate[chosen], label=f"the {result.level:.0%} interval {label}", **style)
        if min(truth.min(), estimate.min()) > 0 and truth.max() > 10 * truth.median():
            axes.set(xscale="log", yscale="log")
        ends = min(truth.min(), estimate.min()), max(truth.max(), estimate.max())
        axes.plot(ends, ends, color="black", linewidth=0.6, linestyle="--")
        varies = np.isfinite(row.rank_correlation)
        correlation = f"\nrank correlation {row.rank_correlation:.2f} ± {row.rank_correlation_error:.2f}" * int(varies)
        axes.set_title(
            f"{plain(name)}{correlation}\ncoverage {row.coverage:.2f} ± {row.coverage_error:.2f}", fontsize=9
        )
    figure.supxlabel(f"True value{_part(panels, table)}", fontsize=10)
    figure.supylabel("Posterior median", fontsize=10)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=2, frameon=False, fontsize=9)
    return figure


def calibration(result: Calibration) -> Figure:
    """The ranks' distribution function less the uniform one. A calibrated model stays inside the grey band.

    Ranks that pile up at both ends, from intervals that are too narrow, rise and then fall below zero.
    """
    require(result, Calibration, "the result of vb.planning.calibration")
    table = result.summary()
    table = table.sort_values("gap", ascending=False) if len(table) > MOST_PANELS else table
    figure, panels = _grid(list(table.index), sharex=True, sharey=True)
    for name, axes in panels.items():
        ranks, row = np.sort(result.ranks[name]), table.loc[name]
        axes.axhspan(-result.tolerance, result.tolerance, color=GREY, alpha=0.25, linewidth=0)
        axes.axhline(0, color="black", linewidth=0.6)
        gaps = np.arange(1, len(ranks) + 1) / len(ranks) - ranks
        axes.plot(np.r_[0, ranks, 1], np.r_[0, gaps, 0], color=BLUE if row.passed else VERMILION)
        verdict = "passed" if row.passed else "failed"
        axes.set_title(
            f"{plain(name)}: {verdict}\n90% coverage {row.coverage:.2f} ± {row.coverage_error:.2f}", fontsize=9
        )
    figure.supxlabel(f"Rank of the truth in the posterior{_part(panels, table)}", fontsize=10)
    figure.supylabel("Excess share of ranks below", fontsize=10)
    return figure


def confusion(result: Confusion) -> Figure:
    """How often each model wins, for each true model, with the Monte Carlo error."""
    require(result, Confusion, "the result of vb.planning.confusion")
    matrix, error, names = result.matrix.to_numpy(), result.error.to_numpy(), list(map(plain, result.matrix.index))
    side = 2.5 + len(names) * (0.55 if len(names) <= MOST_NUMBERED else 0.2)
    figure, axes = plt.subplots(figsize=(side + 1.2, side), layout="constrained")
    figure.colorbar(axes.imshow(matrix, cmap="Blues", vmin=0, vmax=1), label="Share of the row's data sets", shrink=0.8)
    for (row, column), share in np.ndenumerate(matrix) if len(names) <= MOST_NUMBERED else ():
        text, colour = f"{share:.2f}\n±{error[row, column]:.2f}", "white" if share > 0.55 else "black"
        axes.text(column, row, text, ha="center", va="center", color=colour, fontsize=8)
    axes.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlabel="Winning model", ylabel="True model")
    axes.set_title(f"Right in {result.accuracy:.0%} ± {result.accuracy_error:.0%}", fontsize=11)
    return figure


def power(result: Power, target: float = 0.8) -> Figure:
    """Power against subjects for each number of trials, with bars of one Monte Carlo error."""
    require(result, Power, "the result of vb.planning.power")
    tests = list(dict.fromkeys(result.table.test))
    figure, panels = _grid(tests, side=3.4, sharey=True)
    for test, axes in panels.items():
        by_trials = result.table[result.table.test == test].groupby("trials", sort=False)
        for index, (trials, rows) in enumerate(by_trials):
            colour, marker = PALETTE[index % len(PALETTE)], MARKERS[index % len(MARKERS)]
            axes.errorbar(
                rows.subjects, rows.power, rows.error, color=colour, marker=marker, markersize=4, label=plain(trials)
            )
        axes.axhline(target, color=GREY, linewidth=0.8, linestyle="--")
        axes.set(ylim=(-0.02, 1.02), xlabel="Subjects", ylabel="Power" if axes.get_subplotspec().is_first_col() else "")  # type: ignore[union-attr]
        axes.set_title(plain(test), fontsize=10)
        axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    figure.legend(*axes.get_legend_handles_labels(), title="Trials", loc="outside right center", frameon=False)
    return figure


def _grid(names: Sequence[Any], side: float = 2.7, **sharing: Any) -> tuple[Figure, dict[Any, Axes]]:
    names = names[:MOST_PANELS]
    columns = min(len(names), COLUMNS if len(names) <= COLUMNS**2 else 6)
    rows = -(-len(names) // columns)
    size = max(4.8, 0.8 + side * columns), 0.8 + side * rows
    figure, panels = plt.subplots(rows, columns, squeeze=False, figsize=size, layout="constrained", **sharing)
    for index, axes in enumerate(panels.flat):
        open_frame(axes)
        axes.set_visible(index < len(names))
    return figure, dict(zip(names, panels.flat, strict=False))


def _part(shown: Any, every: Any) -> str:
    return f" ({len(shown)} of {len(every)} shown)" if len(shown) < len(every) else ""
