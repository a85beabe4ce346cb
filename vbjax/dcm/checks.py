"""Friston's checks for a flat-lined fit, and cautions about a fit that looks healthy."""

from dataclasses import dataclass

import numpy as np

from vbjax.core.fit import Status
from vbjax.dcm.equations import TWO_STATE_RATE
from vbjax.dcm.result import DCMFit

LEAST_VARIANCE_EXPLAINED = 10.0  # per cent
LEAST_CONNECTION = 1 / 8  # Hz
LEAST_ESTIMABLE = 1.0
HIGH_CORRELATION = 0.9
LEAST_NOISE_SHARE = 0.5

FLAT_LINE_FLAGS = ("failed", "low_variance_explained", "weak_connections", "few_estimable_parameters")


@dataclass(frozen=True, repr=False)
class Checks:
    """A figure is NaN, and is not flagged, where the model or the file has nothing to compute it from.

    Attributes:
        variance_explained: 100 PSS / (PSS + RSS), from the predicted and residual sums of squares.
        largest_connection: the largest between-region element of A by magnitude, in Hz.
        estimable_parameters: KL(posterior | prior) / ln(scans).
        flags: a message by the name of each check that the fit does not pass.
    """

    variance_explained: float
    largest_connection: float
    estimable_parameters: float
    flags: dict[str, str]

    @property
    def flat_lined(self) -> bool:
        return any(flag in self.flags for flag in FLAT_LINE_FLAGS)

    @property
    def warnings(self) -> list[str]:
        return list(self.flags.values())

    def __repr__(self) -> str:
        return "\n".join(
            [
                f"Variance explained:   {self.variance_explained:.2f}%",
                f"Largest connection:   {self.largest_connection:.3f} Hz",
                f"Estimable parameters: {self.estimable_parameters:.1f}",
                *(
                    f"{'Flat line' if name in FLAT_LINE_FLAGS else 'Caution'}: {text}"
                    for name, text in self.flags.items()
                ),
            ]
        )


def check(fit: DCMFit) -> Checks:
    if fit.status is Status.FAILED:
        return Checks(np.nan, np.nan, np.nan, {"failed": fit.reason})
    explained, largest = _variance_explained(fit), _largest_connection(fit)
    is_known = np.isfinite(fit.prior.covariance).all() and np.isfinite(fit.posterior.covariance).all()
    estimable = fit.posterior.divergence_from(fit.prior) / float(np.log(fit.data.steps)) if is_known else np.nan
    flags = {}
    if explained < LEAST_VARIANCE_EXPLAINED:
        flags["low_variance_explained"] = f"The model explains {explained:.2f}% of the variance, under 10%."
    # A two-state connection is 1/8 Hz at its prior mean. As in SPM, the threshold is on the multiple of that.
    least = LEAST_CONNECTION * (TWO_STATE_RATE if fit.model.two_state else 1)
    if largest < least:
        flags["weak_connections"] = (
            f"The largest between-region connection is {largest:.3f} Hz, under 1/{1 / least:g} Hz."
        )
    if estimable < LEAST_ESTIMABLE:
        flags["few_estimable_parameters"] = f"The data inform {estimable:.2f} parameters, under 1."
    cautions = {
        "excitatory_self_connection": _excitatory(fit),
        "correlated_regions": _correlated(fit),
        "noise_underestimated": _overconfident(fit),
        "not_converged": fit.reason if fit.status in (Status.ITERATION_LIMIT, Status.STALLED) else None,
        "no_prediction": None if fit.prediction else fit.reason,
    }
    return Checks(explained, largest, estimable, flags | {name: text for name, text in cautions.items() if text})


def _variance_explained(fit: DCMFit) -> float:
    if not fit.prediction:
        return np.nan
    source = next(iter(fit.prediction))  # the series, or their spectra
    residuals = np.abs(fit.residuals[source])
    predicted = np.sum(np.abs(fit.prediction[source][~np.isnan(residuals)]) ** 2)
    return float(100 * predicted / (predicted + np.nansum(residuals**2)))


def _largest_connection(fit: DCMFit) -> float:
    between = fit.connections()[~np.eye(len(fit.regions), dtype=bool)]
    is_connected = fit.model.a.sum() > np.trace(fit.model.a) or (between.any() and not fit.model.two_state)
    return float(np.abs(between).max()) if is_connected else np.nan


def _excitatory(fit: DCMFit) -> str | None:
    inputs = fit.data.input_matrix
    rates, modulations = fit.self_connections(inputs), np.diagonal(fit.posterior.mean["B"])
    found = []
    for region in np.flatnonzero(rates.max(axis=0) > 0):
        worst = rates[:, region].argmax()
        shares = inputs[worst] * modulations[:, region] * (-1 if fit.convention == "DCM12" else 1)
        cause = shares.argmax()
        # With centred inputs, it can be an input's absence that does it.
        when = f" {'under' if inputs[worst, cause] > 0 else 'without'} {fit.inputs[cause]}" if shares[cause] > 0 else ""
        found.append(f"{fit.regions[region]} ({rates[worst, region]:+.2f} Hz{when})")
    return f"A self-connection turns excitatory, so activity can grow: {', '.join(found)}." if found else None


def _correlated(fit: DCMFit) -> str | None:
    series = fit.data.adjusted_bold
    found = []
    for first, second in zip(*np.triu_indices(len(fit.regions), 1), strict=True):
        pair = series[:, [first, second]]
        pair = pair[~np.isnan(pair).any(axis=1)]
        if (
            len(pair) > 2
            and pair.std(axis=0).all()
            and abs(correlation := np.asarray(np.corrcoef(pair.T))[0, 1]) > HIGH_CORRELATION
        ):
            found.append(f"{fit.regions[first]} and {fit.regions[second]} (r = {correlation:.2f})")
    return f"Highly correlated series make connections hard to tell apart: {', '.join(found)}." if found else None


def _overconfident(fit: DCMFit) -> str | None:
    if not (fit.noise and fit.prediction) or fit.model.stochastic:  # a smoother leaves less than the noise
        return None
    found = [f"{name} ({share:.2f})" for name, share in fit.noise_shares.items() if share < LEAST_NOISE_SHARE]
    return (
        f"The fitted noise variance is under half the residuals' in {', '.join(found)}, so the intervals are too "
        'narrow; the "estimated_noise" priors avoid this.'
        if found
        else None
    )
