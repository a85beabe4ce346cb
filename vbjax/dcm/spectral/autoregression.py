"""SPM's estimate of the observed spectra, from an autoregression of the series."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from vbjax.core.arrays import Floats, frozen
from vbjax.dcm.recording import Recording
from vbjax.dcm.spectral.features import TOO_SHORT, Spectra, fingerprint, frequency_grid, standardised

HIGHEST_ORDER = 24
SHRINKAGE_SHAPE = SHRINKAGE_RATE = 1e-3  # of the Gamma prior on the weights' precision
MOST_UPDATES, TOLERANCE = 32, 1e-4


def autoregressive_spectra(
    recording: Recording, limits: tuple[float, float] | None, order: int, shrinkage: bool
) -> Spectra:
    if not (isinstance(order, int | np.integer) and 2 <= order <= HIGHEST_ORDER):
        raise ValueError(f"order must be a whole number from 2 to {HIGHEST_ORDER}; got {order!r}.")
    _require_length(recording, order)
    (series, scale), frequencies = standardised(recording), frequency_grid(recording, limits)
    weights, covariance = _autoregression(_windows(recording, series, order), shrinkage)
    phases = np.exp(-2j * np.pi * recording.tr * np.outer(frequencies, np.arange(1, order + 1)))
    regions = len(covariance)
    transfer = np.linalg.inv(np.eye(regions) - np.einsum("wk,kst->wts", phases, weights.reshape(order, regions, -1)))
    values = 2 * recording.tr * transfer @ covariance @ transfer.conj().mT
    identity = fingerprint(recording, series, frequencies, order, shrinkage)
    return Spectra(frozen(frequencies), frozen(values), scale, identity)


def _windows(recording: Recording, series: Floats, order: int) -> Floats:
    """(scans, 1 + order, regions): a scan and those before it, latest first, where all are there and of one run."""
    runs = [series[run] for run in recording.run_slices]
    parts = [sliding_window_view(run, order + 1, axis=0)[..., ::-1].mT for run in runs if len(run) > order]
    windows = np.concatenate([np.zeros((0, order + 1, series.shape[1])), *parts])
    return windows[~np.isnan(windows).any(axis=(1, 2))]


def _require_length(recording: Recording, order: int) -> None:
    """With fewer scans, the residuals' covariance is singular."""
    regions, usable = len(recording.regions), len(_windows(recording, recording.bold, order))
    if usable < (needed := (order + 1) * regions + 1) and not np.isnan(recording.bold).all(axis=0).any():
        shortfall = f"{needed} scans that each follow {order} others with no gap, and {usable} do"
        if usable == max(recording.steps - order, 0):
            shortfall = f"at least {needed + order} scans, and there are {recording.steps}"
        raise ValueError(
            f"{TOO_SHORT}: an autoregression of order {order} on {regions} regions needs {shortfall}. Use more scans, "
            "fewer regions or a lower order."
        )


def _autoregression(windows: Floats, shrinkage: bool) -> tuple[Floats, Floats]:
    """Weights (lags x regions, regions), and the covariance of the least-squares residuals.

    Shrinkage is by variational Bayes (Penny and Roberts 2002). The weights' posterior precision is a Kronecker product
    of the noise precision and past'past, plus alpha I, so it is diagonal in the eigenvectors of those two matrices.
    """
    present, past = windows[:, 0], windows[:, 1:].reshape(len(windows), -1)
    scans = len(windows) + windows.shape[1] - 1
    left, sizes, right = np.linalg.svd(past, full_matrices=False)
    kept = sizes > sizes[0] * len(sizes) * np.finfo(float).eps
    power, overlap = sizes[:, None] ** 2, sizes[:, None] * (left.T @ present)
    inverse_power = np.where(kept[:, None], 1 / np.maximum(power, np.finfo(float).tiny), 0)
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
