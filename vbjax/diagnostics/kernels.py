"""First-order Volterra kernels: each series as a weighted sum of its inputs' recent past."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, elements
from vbjax.core.errors import require_known
from vbjax.core.fit import Fit, Status

WEIGHT_VARIANCE = 10.0  # VBA's prior
MOST_ITERATIONS, TOLERANCE = 200, 1e-12


class Kernel(NamedTuple):
    mean: Floats  # (lags, inputs)
    sd: Floats
    r_squared: float


@dataclass(frozen=True, eq=False)
class Kernels:
    """Each dict has a kernel for every element, such as "y" or "x[0]"."""

    inputs: list[str]
    observed: dict[str, Kernel]
    predicted: dict[str, Kernel]
    states: dict[str, Kernel]


def kernels(fit: Fit, lags: int = 12, inputs: Sequence[str] | None = None) -> Kernels:
    """Regress the data, the predictions and the states on the inputs at lags 0 to `lags` - 1, and a constant.

    Args:
        inputs: inputs or sources to regress on; by default every input. They count as zero before a run and in gaps.
    """
    if type(fit) is not Fit:
        raise TypeError(f"kernels needs the fit of a vb.Model; got {type(fit).__name__}.")
    if fit.status is Status.FAILED:
        raise ValueError(f"A failed fit has no kernels. {fit.reason}")
    names = list(fit.data.inputs) if inputs is None else [inputs] if isinstance(inputs, str) else list(inputs)
    require_known(names, fit.data.inputs | fit.data.observations, "input", "kernels")
    if not names or not 1 <= lags < fit.data.steps:
        raise ValueError(f"kernels needs an input, and from 1 to {fit.data.steps - 1} lags; got {names} and {lags}.")

    drives = elements({name: np.nan_to_num(fit.data[name].astype(float)) for name in names})
    lagged = np.concatenate([past(np.column_stack(list(drives.values()))[run], lags) for run in fit.data.run_slices])
    parts = (
        {name: fit.observed(name) for name in fit.prediction},
        fit.prediction,
        {} if fit.states is None else {"x": fit.states},
    )
    return Kernels(
        list(drives), *({label: regress(own, lagged) for label, own in elements(part).items()} for part in parts)
    )


def past(inputs: Floats, lags: int) -> Floats:
    """(steps, lags, inputs)."""
    padded = np.pad(inputs, [(lags - 1, 0), (0, 0)])
    return np.lib.stride_tricks.sliding_window_view(padded, lags, axis=0)[..., ::-1].transpose(0, 2, 1)


def regress(series: Floats, lagged: Floats) -> Kernel:
    """Variational linear regression, with a precision ~ Gamma(1, variance of the series)."""
    is_seen = np.isfinite(series)
    series, design = (
        series[is_seen],
        np.column_stack([lagged[is_seen].reshape(is_seen.sum(), lagged[0].size), np.ones(is_seen.sum())]),
    )
    if len(series) < 2 or np.ptp(series) == 0:
        return Kernel(np.zeros(lagged.shape[1:]), np.zeros(lagged.shape[1:]), np.nan)
    variance, gram, overlap = series.var(ddof=1), design.T @ design, design.T @ series
    # The prior widens where the units call for it, or a series in milliseconds would have its kernel shrunk to nothing.
    sizes = np.mean(design**2, axis=0)
    needed = np.r_[np.full(len(sizes) - 1, variance), np.mean(series**2)] / np.where(sizes > 0, sizes, 1)
    prior, precision = np.diag(1 / np.maximum(WEIGHT_VARIANCE, needed)), 1 / variance
    for _ in range(MOST_ITERATIONS):
        covariance = np.linalg.inv(prior + precision * gram)
        weights = precision * covariance @ overlap
        errors = np.sum((series - design @ weights) ** 2)
        previous, precision = precision, (1 + len(series) / 2) / (variance + (errors + np.sum(covariance * gram)) / 2)
        if abs(precision / previous - 1) < TOLERANCE:
            break
    mean, sd = (part[:-1].reshape(lagged.shape[1:]) for part in (weights, np.sqrt(np.diag(covariance))))
    return Kernel(mean, sd, float(1 - errors / (variance * (len(series) - 1))))
