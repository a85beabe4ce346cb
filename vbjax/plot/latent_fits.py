"""Fits of GFA and mDLAG."""

from collections.abc import Sequence
from itertools import combinations, cycle
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from vbjax.gfa.result import GFAFit
from vbjax.mdlag.result import MDLAGFit
from vbjax.plot.style import BLUE, DIVERGING, GREY, MOST_SERIES, PALETTE, open_frame, plain, require

MOST_LABELS, MOST_SAMPLES = 30, 200


def elbo(fit: GFAFit) -> Figure:
    """The ELBO after each round, and the number of latents. Deleting a latent makes the ELBO jump."""
    _require(fit, GFAFit, with_latents=False)
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(6, 4), height_ratios=(3, 1), layout="constrained")
    rounds = np.arange(1, fit.iterations + 1)
    top.plot(rounds, fit.trace - fit.free_energy, color=BLUE, marker=".")
    top.set_yscale("symlog", linthresh=1)
    top.set(ylabel="ELBO less the final one (nats)", title=f"ELBO = {fit.free_energy:.2f}, {fit.status}")
    bottom.step(rounds, fit.latent_trace, color=GREY, where="mid")
    bottom.set(xlabel="Round", ylabel="Latents", ylim=(0, fit.latent_trace.max() + 1))
    for axis in bottom.xaxis, bottom.yaxis:
        axis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    open_frame(top)
    open_frame(bottom)
    return figure


def loadings(fit: GFAFit) -> Figure:
    """Each group's loadings over its features' noise, so that groups in different units share one scale."""
    _require(fit, GFAFit)
    relative = {name: table.div(fit.noise_sd[name], axis=0) for name, table in fit.loadings.items()}
    heights = [0.4 + 0.14 * min(len(table), MOST_LABELS) for table in relative.values()]
    size = (2.5 + 0.35 * fit.latent_count, 0.8 + sum(heights))
    figure, grid = plt.subplots(
        len(heights), sharex=True, squeeze=False, figsize=size, height_ratios=heights, layout="constrained"
    )
    extent = max(table.abs().to_numpy().max() for table in relative.values())
    for axes, (name, table) in zip(grid.flat, relative.items(), strict=True):
        image = axes.imshow(table, cmap=DIVERGING, vmin=-extent, vmax=extent, aspect="auto", interpolation="nearest")
        rows = np.arange(0, len(table), -(-len(table) // MOST_LABELS))
        axes.set_yticks(rows, [plain(label) for label in table.index[rows]], fontsize=7)
        axes.set_ylabel(plain(name))
    axes.set(xticks=range(fit.latent_count), xlabel="Latent")
    figure.colorbar(image, ax=grid, label="Loading / noise sd", shrink=0.6)
    return figure


def involvement(fit: GFAFit) -> Figure:
    """The shared variance of each latent in each group, written in where the latent counts."""
    _require(fit, GFAFit)
    shares, counts = (100 * fit.shared_variance.where(fit.involvement)).T, fit.dimensionality
    size = (2.5 + 0.45 * fit.latent_count, 1.3 + 0.4 * len(shares))
    figure, axes = plt.subplots(figsize=size, layout="constrained")
    axes.imshow(shares, cmap="Blues", vmin=0, aspect="auto")
    for row, column in np.argwhere(fit.involvement.T):
        share = shares.iat[row, column]
        axes.text(
            column,
            row,
            f"{share:.0f}",
            ha="center",
            va="center",
            color="white" if share > 0.6 * shares.max(axis=None) else "black",
        )
    axes.set_yticks(range(len(shares)), [f"{plain(name)} ({count})" for name, count in counts.items()])
    axes.set(xticks=range(fit.latent_count), xlabel="Latent", title="Shared variance (%)", ylabel="Group (dimensions)")
    return figure


def delays(fit: MDLAGFit, intervals: Any = None) -> Figure:
    """Delay against timescale, for each two groups that share a latent. `intervals` is from `fit.bootstrap()`."""
    _require(fit, MDLAGFit)
    figure, axes = plt.subplots(figsize=(6, 4), layout="constrained")
    table, timescales = fit.delays, fit.timescales
    gaps = {(first, second): (table[second] - table[first]).dropna() for first, second in combinations(table, 2)}
    gaps = {pair: own for pair, own in gaps.items() if len(own)}
    for ((first, second), own), colour, marker in zip(gaps.items(), cycle(PALETTE), cycle("osD^v")):
        axes.scatter(own, timescales[own.index], color=colour, marker=marker, label=plain(f"{first} to {second}"))
        if intervals is not None:
            rows = intervals[[pair == (first, second) for pair in zip(intervals["from"], intervals["to"], strict=True)]]
            axes.hlines(timescales[rows["latent"]], rows["lower"], rows["upper"], color=colour)
        for latent, delay in own.items():
            axes.annotate(latent, (delay, timescales[latent]), xytext=(4, 4), textcoords="offset points", fontsize=8)
    axes.axvline(0, color="black", linewidth=0.6)
    reach = max(map(abs, axes.get_xlim()))
    label = f"Delay (positive: the first of the pair leads; a bin is {fit.bin_width:g})"
    axes.set(xlabel=label, ylabel="Timescale", xlim=(-reach, reach))
    axes.set_ylim(0, 1.1 * axes.get_ylim()[1])
    if not gaps:
        axes.set_title("No latent is shared")
    elif len(gaps) <= MOST_SERIES:
        figure.legend(frameon=False, loc="outside right upper")
    open_frame(axes)
    return figure


def trajectories(fit: GFAFit, data: Any = None, trials: Sequence[int] = (0, 1, 2)) -> Figure:
    """The latents in a few trials, as each group that takes part sees them. For GFA, in the first samples."""
    _require(fit, GFAFit)
    found, involved = fit.latents(data), fit.involvement
    shown = involved.index[involved.any(axis=1)][:MOST_SERIES] if involved.any(axis=None) else involved.index[:1]
    if isinstance(fit, MDLAGFit):
        count, step, label = len(next(iter(found.values()))), fit.bin_width, "Time"
        trials = [trial for trial in trials if -count <= trial < count]
        if not trials:
            raise ValueError(f"There are only {count} trials, numbered from 0.")
    else:
        found, trials, step, label = {None: [found[:MOST_SAMPLES]]}, [0], 1, "Sample"
    size = (8, 1 + 0.9 * len(shown))
    figure, grid = plt.subplots(
        len(shown), len(trials), sharex="col", sharey=True, squeeze=False, figsize=size, layout="constrained"
    )
    lines = {}
    for row, latent in zip(grid, shown, strict=True):
        for axes, trial in zip(row, trials, strict=True):
            for (name, own), colour in zip(found.items(), cycle(PALETTE)):
                if name is None or involved.at[latent, name]:
                    (lines[name],) = axes.plot(np.arange(len(own[trial])) * step, own[trial][:, latent], color=colour)
            open_frame(axes)
        row[0].set_ylabel(f"Latent {latent}")
    figure.supxlabel(label, fontsize="medium")
    if isinstance(fit, MDLAGFit):
        for axes, trial in zip(grid[0], trials, strict=True):
            axes.set_title(f"Trial {trial}")
        figure.legend(lines.values(), map(plain, lines), frameon=False, loc="outside right upper")
    return figure


def _require(fit: Any, kind: type[GFAFit], with_latents: bool = True) -> None:
    require(fit, kind, "an mDLAG fit" if kind is MDLAGFit else "a GFA or mDLAG fit")
    if with_latents and not fit.latent_count:
        raise ValueError("The fit has no latents to plot.")
