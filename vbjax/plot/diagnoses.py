"""Figures for a model of the user's own: its states, its goodness of fit, and its Volterra kernels."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from vbjax.core.arrays import elements
from vbjax.core.fit import Fit
from vbjax.core.links import half_width
from vbjax.core.noise import Precision
from vbjax.diagnostics.goodness import Diagnostics, assess
from vbjax.diagnostics.kernels import Kernels
from vbjax.plot.style import BLUE, DIFFUSION_SERIES, GREY, MOST_SERIES, VERMILION, mark_runs, open_frame, plain, require

MOST_LAGS, MOST_INPUTS = 30, 6


def states(fit: Fit) -> Figure:
    """Each state with its 90% interval."""
    require(fit, Fit, "one fit of a model with states")
    if fit.states is None or fit.state_sd is None:
        raise ValueError("This fit has no states: it needs a vb.Model with evolve, or a stochastic DCM.")
    means, sds = (list(elements({"x": part}).items())[:MOST_SERIES] for part in (fit.states, fit.state_sd))
    figure, panels = plt.subplots(
        len(means), sharex=True, squeeze=False, figsize=(9, 0.9 + 1.4 * len(means)), layout="constrained"
    )
    for axes, (label, mean), (_, sd) in zip(panels[:, 0], means, sds, strict=True):
        axes.fill_between(
            np.arange(len(mean)),
            mean - half_width(0.9) * sd,
            mean + half_width(0.9) * sd,
            color=BLUE,
            alpha=0.25,
            linewidth=0,
        )
        axes.plot(mean, color=BLUE, linewidth=1.2)
        axes.set_ylabel(label)
        mark_runs(axes, fit.data)
        open_frame(axes)
    panels[-1, 0].set_xlabel("Step")
    figure.suptitle(f"{len(means)} of {fit.states[0].size} states, with 90% intervals", fontsize=11)
    return figure


def diagnostics(fit: Fit) -> Figure:
    """A row for each source: data against predictions, residual autocorrelation, scores and the noise precision."""
    require(fit, Fit, "one fit of a vb.Model")
    if not fit.prediction_sd:
        raise ValueError("This figure needs a fit of a vb.Model; for a DCM use vb.plot.fit.")
    found, count = assess(fit), len(fit.prediction)
    figure, panels = plt.subplots(count, 4, squeeze=False, figsize=(13, 0.7 + 2.6 * count), layout="constrained")
    for (against, lagged, scores, noise), name in zip(panels, fit.prediction, strict=True):
        _draw_against(against, fit, name, found)
        lags = found.autocorrelation[name][1 : MOST_LAGS + 1]
        bound = half_width(0.95) / np.sqrt(np.count_nonzero(~np.isnan(fit.residuals[name]), axis=0).min().clip(1))
        lagged.axhspan(-bound, bound, color=GREY, alpha=0.2, linewidth=0)
        lagged.plot(1 + np.arange(len(lags)), lags.reshape(len(lags), fit.residuals[name][0].size), ".-", linewidth=0.8)
        if fit.families.get(name) == "wiener":
            lagged.legend(lagged.lines, DIFFUSION_SERIES, frameon=False, fontsize=8)
        lagged.set(xlabel="Lag (steps)", title="Residual autocorrelation")
        values = {
            "-2 log likelihood": -2 * found.log_likelihood[name],
            "AIC": found.aic[name],
            "BIC": found.bic[name],
            "-2 null evidence": -2 * found.null_log_evidence[name],
        }
        scores.bar_label(
            scores.barh(list(values), list(values.values()), color=[BLUE] * 3 + [GREY]),
            fmt="%.1f",
            label_type="center",
            color="white",
        )
        scores.invert_yaxis()
        scores.set_title("Lower is better")
        _draw_precision(noise, fit.noise_prior.get(name), fit.noise.get(name))
    for axes in panels.flat:
        axes.title.set_fontsize(10)
        open_frame(axes)
    null = f"; probability of the null model {found.null_probability:.2g}" * bool(np.isfinite(found.null_probability))
    figure.suptitle(f"F = {fit.free_energy:.2f}{null}", fontsize=11)
    return figure


def _draw_against(axes: Axes, fit: Fit, name: str, found: Diagnostics) -> None:
    predicted, observed, family = fit.prediction[name], fit.observed(name), fit.families.get(name)
    if family == "wiener":  # the choices, which the figures in the title are about
        predicted, observed = predicted[..., 0], observed[..., 0]
    predicted, observed = predicted[~np.isnan(observed)], observed[~np.isnan(observed)]
    if family in ("bernoulli", "categorical", "wiener"):  # frequencies, in groups of equal size
        groups = np.array_split(np.argsort(predicted), min(8, len(predicted)))
        predicted, observed = (np.array([part[group].mean() for group in groups]) for part in (predicted, observed))
    axes.plot(predicted, observed, ".", color=BLUE, markersize=4 if len(observed) > 8 else 9)
    axes.axline((observed.mean(),) * 2, slope=1, color=GREY, linewidth=0.8)
    figures = {"R²": found.r_squared, "accuracy": found.accuracy, "balanced": found.balanced_accuracy}
    title = ", ".join(f"{label} {own[name]:.2f}" for label, own in figures.items() if np.isfinite(own[name]))
    axes.set(xlabel="Predicted", ylabel=plain(f"Observed {name}"), title=title)


def _draw_precision(axes: Axes, prior: Precision | None, posterior: Precision | None) -> None:
    if prior is None or posterior is None or prior.family == "fixed":
        axes.set_axis_off()
        return
    interval = posterior.marginals(0.9999)
    grid = np.geomspace(interval.lower / 2, interval.upper * 2, 300)
    for label, own, colour in ("prior", prior, GREY), ("posterior", posterior, BLUE):
        first, second = own.parameters
        law: Any = (
            stats.gamma(first, scale=1 / second)
            if own.family == "gamma"
            else stats.lognorm(np.sqrt(second), scale=np.exp(first))
        )
        axes.plot(grid, law.pdf(grid), color=colour, label=label)
    axes.set(title="Noise precision", yticks=[])
    axes.legend(frameon=False, fontsize=8)


def kernels(found: Kernels) -> Figure:
    """From `vb.kernels`: a row for each source and state, and a column for each input, with 90% intervals."""
    require(found, Kernels, "the result of vb.kernels")
    rows = [
        (label, [("observed", own, GREY), ("predicted", found.predicted[label], BLUE)])
        for label, own in found.observed.items()
    ]
    rows = [*rows, *((label, [("state", own, VERMILION)]) for label, own in found.states.items())][:MOST_SERIES]
    inputs = found.inputs[:MOST_INPUTS]
    size = 2 + 3 * len(inputs), 0.8 + 1.7 * len(rows)
    figure, panels = plt.subplots(
        len(rows), len(inputs), sharex=True, squeeze=False, figsize=size, layout="constrained"
    )
    for (row, column), axes in np.ndenumerate(panels):
        axes.axhline(0, color="black", linewidth=0.5)
        for kind, kernel, colour in rows[row][1]:
            mean, spread = kernel.mean[:, column], half_width(0.9) * kernel.sd[:, column]
            axes.fill_between(np.arange(len(mean)), mean - spread, mean + spread, color=colour, alpha=0.25, linewidth=0)
            axes.plot(mean, ".-", color=colour, label=kind)
        axes.set(ylabel=plain(rows[row][0]) * (column == 0), title=plain(inputs[column]) * (row == 0))
        open_frame(axes)
    panels[0, -1].legend(frameon=False, fontsize=8)
    figure.supxlabel("Lag (steps)", fontsize=10)
    return figure
