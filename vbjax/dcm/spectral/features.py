"""The data that a spectral DCM fits: cross-spectra, from a Bayesian autoregression of the series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from vbjax.core.arrays import Floats, frozen
from vbjax.core.data import Data
from vbjax.dcm.recording import Recording

Complexes = NDArray[np.complex128]

SPECTRA = "spectra"  # the name of the source, and of its noise precision
FREQUENCIES = 32
LONGEST_PERIOD, SHORTEST_PERIOD = 128.0, 8.0  # s
SHORTEST_DURATION = LONGEST_PERIOD / 2
SERIES_SD = 1 / 4
HIGHEST_ORDER = 24
SHRINKAGE_SHAPE = SHRINKAGE_RATE = 1e-3  # of the Gamma prior on the coefficients' precision
MOST_UPDATES, TOLERANCE = 32, 1e-4


@dataclass(frozen=True, eq=False)
class Spectra:
    """One-sided cross-spectral densities of the series, once those are multiplied by `scale`.

    Attributes:
        frequencies: in Hz, evenly spaced.
        values: (frequencies, regions, regions), Hermitian at each frequency.
        order: of the autoregression that they come from.
        fingerprint: identifies the series and the settings. Evidences can be compared only where it is equal.
    """

    frequencies: Floats
    values: Complexes
    order: int
    scale: float
    fingerprint: str


def frequency_grid(recording: Recording, limits: tuple[float, float] | None) -> Floats:
    nyquist = 1 / (2 * recording.tr)
    if limits is None:
        limits = 1 / min(LONGEST_PERIOD, recording.steps * recording.tr), min(1 / SHORTEST_PERIOD, nyquist)
    if np.shape(limits) != (2,) or not 0 < limits[0] < limits[1] <= nyquist * (1 + 1e-9):
        raise ValueError(
            f"frequencies must be (lowest, highest) in Hz, above 0 and up to 1 / (2 TR) = {nyquist:g}; got {limits}."
        )
    return np.linspace(*limits, FREQUENCIES)


def standardised(recording: Recording) -> tuple[Floats, float]:
    """The series less their confounds and means, with a joint standard deviation of 1/4, and the factor that gives it."""
    series = recording.adjusted_bold - np.nanmean(recording.adjusted_bold, axis=0)
    scale = SERIES_SD / float(np.nanstd(series, ddof=1))
    return series * scale, scale


def observed_spectra(recording: Recording, order: int, limits: tuple[float, float] | None, shrinkage: bool) -> Spectra:
    if not (isinstance(order, int | np.integer) and 2 <= order <= HIGHEST_ORDER):
        raise ValueError(f"order must be a whole number from 2 to {HIGHEST_ORDER}; got {order!r}.")
    windows = _windows(recording, recording.bold, order)
    _require_length(recording, len(windows), order)
    recording.require_signal()
    frequencies, (series, scale) = frequency_grid(recording, limits), standardised(recording)
    windows = _windows(recording, series, order)
    _require_independent(windows, recording.regions)
    weights, covariance = autoregression(windows, shrinkage)
    phases = np.exp(-2j * np.pi * recording.tr * np.outer(frequencies, np.arange(1, order + 1)))
    regions = len(covariance)
    transfer = np.linalg.inv(np.eye(regions) - np.einsum("wk,kst->wts", phases, weights.reshape(order, regions, -1)))
    values = 2 * recording.tr * transfer @ covariance @ transfer.conj().mT
    identity = np.r_[series[:, np.argsort(recording.regions)].ravel(), order, frequencies * recording.tr, shrinkage]
    fingerprint = Data({SPECTRA: identity}).fingerprint
    return Spectra(frozen(frequencies), frozen(values), int(order), scale * recording.scale, fingerprint)


def _windows(recording: Recording, series: Floats, order: int) -> Floats:
    """(scans, 1 + order, regions): each scan and those before it, latest first, where none is missing or of another run."""
    runs = [series[run] for run in recording.run_slices]
    parts = [sliding_window_view(run, order + 1, axis=0)[..., ::-1].mT for run in runs if len(run) > order]
    windows = np.concatenate([np.zeros((0, order + 1, series.shape[1])), *parts])
    return windows[~np.isnan(windows).any(axis=(1, 2))]


def _require_length(recording: Recording, usable: int, order: int) -> None:
    regions, duration = len(recording.regions), recording.steps * recording.tr
    if np.isnan(recording.bold).all(axis=0).any():
        recording.require_signal()
    if usable < (needed := (order + 1) * regions + 1):
        whole = usable == max(recording.steps - order, 0)
        raise ValueError(
            f"The series is too short for its spectra: an autoregression of order {order} on {regions} regions needs "
            + (
                f"at least {needed + order} scans, and there are {recording.steps}."
                if whole
                else f"{needed} scans that each follow {order} others with no gap, and {usable} of {recording.steps} do."
            )
            + " Use more scans, fewer regions or a lower order."
        )
    if duration < SHORTEST_DURATION:
        raise ValueError(
            f"The series is too short for its spectra: it lasts {duration:g} s, and the slow fluctuations that a "
            f"spectral DCM explains need at least {SHORTEST_DURATION:g} s."
        )


def _require_independent(windows: Floats, regions: tuple[str, ...]) -> None:
    _, sizes, directions = np.linalg.svd(windows[:, 0] / windows[:, 0].std(axis=0), full_matrices=False)
    if sizes[-1] < 1e-7 * sizes[0]:
        involved = np.compress(np.abs(directions[-1]) > 1e-3, regions).tolist()
        raise ValueError(f"One of the series of {involved} is a copy or a weighted sum of the others.")


def autoregression(windows: Floats, shrinkage: bool) -> tuple[Floats, Floats]:
    """Weights (lags x regions, regions), and the covariance of the least-squares residuals.

    Shrinkage is by variational Bayes (Penny and Roberts 2002). The weights' posterior precision is a Kronecker product
    of the noise precision and past'past, plus alpha I, so it is diagonal in the eigenvectors of those two matrices.
    """
    present, past = windows[:, 0], windows[:, 1:].reshape(len(windows), -1)
    scans = len(windows) + windows.shape[1] - 1
    left, sizes, right = np.linalg.svd(past, full_matrices=False)
    kept = sizes > sizes[0] * len(sizes) * np.finfo(float).eps
    power, overlap = sizes[:, None] ** 2, sizes[:, None] * (left.T @ present)
    inverse_power: Any = np.where(kept[:, None], 1 / np.maximum(power, np.finfo(float).tiny), 0)
    weights = overlap * inverse_power  # in the basis `right`

    def squared_errors(weights: Floats) -> Floats:
        errors = present - left @ (sizes[:, None] * weights)
        return errors.T @ errors

    covariance = squared_errors(weights) / scans
    total_variance, uncertainty = np.trace(covariance) * inverse_power.sum(), covariance * kept.sum()
    for update in range(MOST_UPDATES if shrinkage else 0):
        alpha = (weights.size / 2 + SHRINKAGE_SHAPE) / ((np.sum(weights**2) + total_variance) / 2 + SHRINKAGE_RATE)
        noise, axes = np.linalg.eigh((squared_errors(weights) + uncertainty) / scans)
        variances = noise / (power + alpha * noise)
        previous, weights = weights, (overlap @ axes / (power + alpha * noise)) @ axes.T
        total_variance, uncertainty = variances.sum(), axes * np.sum(power * variances, axis=0) @ axes.T
        if update and np.linalg.norm(weights - previous) < TOLERANCE * weights.size:
            break
    return right.T @ weights, covariance
