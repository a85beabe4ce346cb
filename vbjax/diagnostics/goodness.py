"""How well a model of the user's own fits each source."""

from dataclasses import dataclass
from math import lgamma, log, pi
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import expit

from vbjax.core.arrays import Floats
from vbjax.core.fit import Fit, Status

if TYPE_CHECKING:
    import pandas as pd

BY_SOURCE = (
    "observations",
    "r_squared",
    "accuracy",
    "balanced_accuracy",
    "log_likelihood",
    "aic",
    "bic",
    "null_log_evidence",
)


@dataclass(frozen=True, eq=False, repr=False)
class Diagnostics:
    """Each dict is by source, and holds NaN where a figure does not apply.

    Attributes:
        r_squared: 1 - residual / total sum of squares, with one mean for all columns. It can be negative.
        accuracy, balanced_accuracy: how often the likeliest class was observed, and the mean of that over classes.
        log_likelihood: at the posterior mean.
        aic, bic: -2 log likelihood + 2 k, and + k ln(observations): lower is better. k is `free_parameters`.
        null_log_evidence: under chance for a discrete source, and under one mean for a Gaussian one.
        null_probability: of the null model of all sources against this model, at equal prior odds.
        autocorrelation: of the residuals, (lags from 0, ...).
    """

    observations: dict[str, float]
    r_squared: dict[str, float]
    accuracy: dict[str, float]
    balanced_accuracy: dict[str, float]
    log_likelihood: dict[str, float]
    aic: dict[str, float]
    bic: dict[str, float]
    null_log_evidence: dict[str, float]
    null_probability: float
    free_parameters: int
    correlations: "pd.DataFrame"
    autocorrelation: dict[str, Floats]
    flags: dict[str, str]

    @property
    def warnings(self) -> list[str]:
        return list(self.flags.values())

    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame({name: getattr(self, name) for name in BY_SOURCE}).rename_axis("source")

    def __repr__(self) -> str:
        null = f"Probability of the null model: {self.null_probability:.3g}. " * (not np.isnan(self.null_probability))
        table = self.summary().to_string(na_rep="-", float_format="{:.3f}".format)
        return "\n".join([table, f"{null}For AIC and BIC, lower is better.", *self.warnings])


def assess(fit: Fit) -> Diagnostics:
    import pandas as pd

    free = len(fit.prior.principal_axes[1])
    rows = {name: _figures(fit, name, free) for name in fit.prediction}
    columns = {
        figure: {name: float(row[index]) for name, row in rows.items()} for index, figure in enumerate(BY_SOURCE)
    }
    null_probability = float(expit(sum(columns["null_log_evidence"].values()) - fit.free_energy))
    flags = {} if fit.converged else {"not_converged": fit.reason}
    if null_probability > 0.5:
        flags["no_better_than_null"] = f"The null model is more probable than this one ({null_probability:.2f})."
    if fit.held_steps:
        flags["held_state"] = f"The state was held at {fit.held_steps} steps, where a value was missing."
    labels = fit.posterior.labels
    return Diagnostics(
        **columns,
        null_probability=null_probability,
        free_parameters=free,
        correlations=pd.DataFrame(fit.posterior.correlation, index=labels, columns=labels),
        autocorrelation={name: autocorrelation(own, fit.data.run_slices) for name, own in fit.residuals.items()},
        flags=flags,
    )


def _figures(fit: Fit, name: str, free: int) -> tuple[float, ...]:
    family, values, predicted = fit.families.get(name, "gaussian"), fit.data.observations[name], fit.prediction[name]
    if fit.status is Status.FAILED:
        return (np.nan,) * len(BY_SOURCE)
    observed, pointwise = fit.observed(name), fit.log_likelihood[name]
    count, likelihood = int(np.sum(~np.isnan(pointwise))), float(np.nansum(pointwise))
    total = np.nansum((observed - np.nanmean(observed)) ** 2)
    r_squared = 1 - np.nansum((observed - predicted) ** 2) / total if total > 0 else np.nan
    accuracy, null = (np.nan, np.nan), np.nan
    if family == "gaussian":
        null = _gaussian_null(values[~np.isnan(values)])
    elif family in ("bernoulli", "categorical"):
        chances = np.stack([1 - predicted, predicted], axis=-1) if family == "bernoulli" else predicted
        offered = 2 if family == "bernoulli" else np.sum(predicted > 0, axis=-1)  # a logit of -inf rules a class out
        accuracy, null = _accuracy(values, chances), -np.log(np.where(np.isnan(values), 1, offered)).sum()
    elif family == "wiener":  # a choice and a time have no common scale, so these are of the choices
        accuracy, r_squared = _accuracy(values[:, 0], np.column_stack([1 - predicted[:, 0], predicted[:, 0]])), np.nan
    return count, r_squared, *accuracy, likelihood, 2 * free - 2 * likelihood, free * log(count) - 2 * likelihood, null


def _accuracy(classes: Floats, chances: Floats) -> tuple[float, float]:
    is_seen = ~np.isnan(classes)
    classes, likeliest = classes[is_seen], chances[is_seen].argmax(axis=-1)
    by_class = [np.mean(likeliest[classes == own] == own) for own in np.unique(classes)]
    return float(np.mean(likeliest == classes)), float(np.mean(by_class))


def _gaussian_null(values: Floats) -> float:
    """One mean and one precision, under a conjugate prior worth one observation of the data's own mean and variance."""
    count, variance = len(values), float(values.var())
    if variance == 0:
        return np.nan
    shape = (1 + count) / 2
    return (
        lgamma(shape)
        - lgamma(0.5)
        + log(variance / 2) / 2
        - shape * log(shape * variance)
        - log(1 + count) / 2
        - count * log(2 * pi) / 2
    )


def autocorrelation(residuals: Floats, runs: list[slice]) -> Floats:
    """The mean product of standardised residuals k steps apart in one run, over the number observed, as in VBA."""
    counts = np.sum(~np.isnan(residuals), axis=0)
    with np.errstate(all="ignore"):
        centred = residuals - np.nansum(residuals, axis=0) / counts
        scores = np.where(np.isnan(residuals), 0, centred / np.sqrt(np.nansum(centred**2, axis=0) / (counts - 1)))
        longest = max(run.stop - run.start for run in runs)
        power = sum(np.abs(np.fft.rfft(scores[run], 2 * longest, axis=0)) ** 2 for run in runs)
        return np.fft.irfft(power, 2 * longest, axis=0)[:longest] / counts
