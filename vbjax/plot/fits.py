"""One fit: predicted and observed series, parameters with intervals, and posterior correlations."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbjax.core.arrays import Floats, elements
from vbjax.core.fit import Fit, Result
from vbjax.dcm.checks import check
from vbjax.dcm.recording import SOURCE
from vbjax.dcm.result import DCMFit
from vbjax.dcm.spectral.result import SpectralFit
from vbjax.plot.cross_spectra import spectra
from vbjax.plot.style import BLUE, DIFFUSION_SERIES, DIVERGING, GREY, MOST_SERIES, mark_runs, open_frame, plain, require

MOST_LABELS = 60


def fit(result: Any) -> Figure:
    """Predicted and observed series, parameters with 90% intervals, and posterior correlations.

    A spectral DCM shows its spectra, and GFA or mDLAG their involvement.
    """
    require(result, Result, "one fit, such as study[subject, model]")
    if not isinstance(result, Fit):
        from vbjax.plot.latent_fits import involvement

        return involvement(result)
    if isinstance(result, SpectralFit):
        return spectra(result)
    table, title = result.summary(), f"F = {result.free_energy:.2f}, {result.status}"
    if isinstance(result, DCMFit):
        table = table[table["kind"].isin(["A", "B", "C", "D", "readout"])]
        labels = [_connection_label(row) for row in table.itertuples()]
        checks = check(result)
        title += (
            f"; priors: {result.prior_set}\n{checks.variance_explained:.1f}% explained, largest connection "
            f"{checks.largest_connection:.2f} Hz, {checks.estimable_parameters:.1f} estimable parameters"
            f"{': flat-lined' if checks.flat_lined else ''}"
        )
    else:
        table = table[[not label.startswith(("precision[", "state_precision")) for label in table.index]]
        labels = list(table.index)

    series = _series(result)
    shown = dict(list(series.items())[:MOST_SERIES])
    heights = [
        0.6 + 1.1 * len(shown),
        max(3.2, 1.2 + 0.2 * min(max(len(table), len(result.posterior.free)), MOST_LABELS)),
    ]
    figure = plt.figure(figsize=(12, sum(heights) + 0.6), layout="constrained")
    figure.suptitle(plain(title), fontsize=11)
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    if shown:
        _draw_series(top.subplots(len(shown), sharex=True, squeeze=False)[:, 0], shown, result)
    if len(shown) < len(series):
        top.suptitle(f"The first {len(shown)} of {len(series)} series", fontsize=9)
    left, right = bottom.subplots(1, 2, width_ratios=[1, 1.3])
    _draw_intervals(left, labels, table)
    _draw_correlations(right, result)
    return figure


def _connection_label(row: Any) -> str:
    if row.kind == "C":
        return f"{row.input} drives {row.target} ({row.unit.split(' per')[0]})"
    arrow = f"{row.source} → {row.target}"
    if row.kind == "A":
        return f"{arrow} (Hz)"
    if row.kind == "readout":
        return f"{row.source} informs {row.target}"
    return f"{row.input} {'on' if row.kind == 'B' else 'gates'} {arrow} ({row.unit.split()[0]})"


def _series(result: Fit) -> dict[str, tuple[Floats, ...]]:
    """By name: observed, predicted, and any interval. A DCM's observations have the confounds taken out."""
    series: dict[str, tuple[Floats, ...]] = {}
    for source, predicted in result.prediction.items():
        if isinstance(result, DCMFit) and source != SOURCE:
            series[source] = result.observed(source), predicted
            continue
        interval = result.interval(source) if source in result.prediction_sd else ()
        parts = [elements({source: part}) for part in (predicted + result.residuals[source], predicted, *interval)]
        names = list(result.regions if isinstance(result, DCMFit) else parts[0])
        if result.families.get(source) == "wiener":
            names = [f"{source}:\n{column}" for column in DIFFUSION_SERIES]
        series |= dict(zip(names, zip(*(part.values() for part in parts), strict=True), strict=True))
    return series


def _draw_series(panels: Any, series: dict[str, tuple[Floats, ...]], result: Fit) -> None:
    spacing, label = (result.data.tr, "Time (s)") if isinstance(result, DCMFit) else (1, "Step")
    for axes, (name, (observed, predicted, *interval)) in zip(panels, series.items(), strict=True):
        time, styles = spacing * np.arange(len(observed)), ("." if interval else ".-", "-")
        if isinstance(result, DCMFit) and name in result.model.response_names:
            starts = [spacing * run.start for run in result.data.run_slices]
            onsets = result.data.response_onsets
            time, styles = onsets + np.repeat(starts, result.data.run_trials or len(onsets)), (".", "_")
        axes.plot(time, observed, styles[0], color=GREY, linewidth=0.5, markersize=2.5, label="observed")
        axes.plot(time, predicted, styles[1], color=BLUE, linewidth=1.4, label="predicted")
        if interval:
            axes.fill_between(time, *interval, color=BLUE, alpha=0.25, linewidth=0, label="90% interval")
        mark_runs(axes, result.data, spacing)
        axes.set_ylabel(plain(name))
        axes.margins(x=0.005)
        open_frame(axes)
    panels[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, frameon=False, borderaxespad=0)
    panels[-1].set_xlabel(label)


def _draw_intervals(axes: Axes, labels: list[str], table: Any) -> None:
    rows = np.arange(len(table))
    colours = np.where((table["lower"] > 0) | (table["upper"] < 0), BLUE, GREY).tolist()
    axes.axvline(0, color="black", linewidth=0.6)
    axes.hlines(rows, table["lower"], table["upper"], colors=colours, linewidth=2)
    axes.scatter(table["median"], rows, c=colours, s=16, zorder=3)
    if len(rows) <= MOST_LABELS:
        axes.set_yticks(rows, list(map(plain, labels)), fontsize=8)
    axes.invert_yaxis()
    axes.set_title("Medians and 90% intervals (blue: excludes 0)", fontsize=10)
    open_frame(axes)


def _draw_correlations(axes: Axes, result: Fit) -> None:
    labels = list(map(plain, result.posterior.labels))
    if not labels:
        axes.set_axis_off()
        return
    axes.figure.colorbar(
        axes.imshow(result.posterior.correlation, vmin=-1, vmax=1, cmap=DIVERGING), ax=axes, shrink=0.7
    )
    if len(labels) <= MOST_LABELS:
        axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7)
        axes.set_yticks(range(len(labels)), labels, fontsize=7)
    axes.set_title("Posterior correlations", fontsize=10)
