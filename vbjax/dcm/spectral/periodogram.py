"""The observed spectra as the periodogram, averaged over neighbouring frequencies."""

from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, frozen
from vbjax.dcm.recording import Recording
from vbjax.dcm.spectral.features import (
    FREQUENCIES,
    TOO_SHORT,
    Complexes,
    Spectra,
    fingerprint,
    frequency_grid,
    standardised,
)

FEWEST_COEFFICIENTS = 12
STOPPED = 1e-3  # of the peak: thermal noise keeps an unfiltered series' power above this at every frequency
EMPTIED = 1e-2  # of the typical power in the lower half of the band: what is left is leakage
LEAST_WIDTH = 8  # coefficients over which power is averaged to find a filter


def periodogram(recording: Recording, limits: tuple[float, float] | None) -> Spectra:
    (series, scale), band = standardised(recording), frequency_grid(recording, limits)
    runs = [_bridged(series[run]) for run in recording.run_slices]
    frequencies, coefficients = _fourier(runs, recording.tr)
    inside = np.flatnonzero((frequencies >= band[0] * (1 - 1e-9)) & (frequencies <= band[-1] * (1 + 1e-9)))
    # Gaps and confounds each take their share of what the coefficients can tell.
    share = (np.mean(np.sum(~np.isnan(series), axis=0)) - np.linalg.matrix_rank(recording.confounds)) / len(series)
    _require_enough(share * len(inside), recording, band)
    groups = np.array_split(inside, min(FREQUENCIES, len(inside)))
    centres, counts = np.array([(frequencies[group].mean(), share * len(group)) for group in groups]).T
    values = np.array([coefficients[group].T @ coefficients[group].conj() / len(group) for group in groups])
    if is_filtered := _is_filtered(runs, recording.tr):
        power = np.trace(values, axis1=1, axis2=2).real
        passed = power > EMPTIED * np.median(power[: len(power) // 2])
        centres, values, counts = centres[passed], values[passed], counts[passed]
        _require_enough(counts.sum(), recording, centres)
    identity = fingerprint(recording, series, band)
    return Spectra(frozen(centres), frozen(values), scale, identity, frozen(counts), is_filtered)


def _bridged(run: Floats) -> Floats:
    """With straight lines across the gaps, which disturb slow frequencies least."""
    scans, bridged = np.arange(len(run)), np.zeros_like(run)
    for region, seen in enumerate(~np.isnan(run).T):
        if seen.any():
            bridged[:, region] = np.interp(scans, scans[seen], run[seen, region])
    return bridged


def _fourier(runs: list[Floats], tr: float) -> tuple[Floats, Complexes]:
    """Every run's coefficients in order of frequency, scaled so that their squares are one-sided densities."""
    frequencies: Any = np.concatenate([np.fft.rfftfreq(len(run), tr) for run in runs])
    coefficients = np.concatenate([np.fft.rfft(run, axis=0) * np.sqrt(2 * tr / len(run)) for run in runs])
    order = np.argsort(frequencies, kind="stable")
    return frequencies[order], coefficients[order]


def _is_filtered(runs: list[Floats], tr: float) -> bool:
    _, coefficients = _fourier([run * np.hanning(len(run))[:, None] for run in runs], tr)  # a taper stops leakage
    power = np.sum(np.abs(coefficients) ** 2, axis=1)
    stretches = [part.mean() for part in np.array_split(power, max(min(len(power) // LEAST_WIDTH, 16), 1))]
    return bool(stretches[-1] < STOPPED * max(stretches))


def _require_enough(count: float, recording: Recording, band: Floats) -> None:
    if count < (needed := max(FEWEST_COEFFICIENTS, len(recording.regions))):
        raise ValueError(
            f"{TOO_SHORT}: from {band[0]:.3g} to {band[-1]:.3g} Hz its {recording.steps} scans give {int(count)} "
            f"independent frequencies, and {len(recording.regions)} regions need {needed}."
        )
