"""The data that a spectral DCM fits: the cross-spectra of its standardised series."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbjax.core.arrays import Floats
from vbjax.core.data import Data
from vbjax.core.errors import listed
from vbjax.dcm.recording import Recording

Complexes = NDArray[np.complex128]

SPECTRA = "spectra"  # the name of the source, and under SPM's priors of its noise precision
FREQUENCIES = 32
LONGEST_PERIOD, SHORTEST_PERIOD = 128.0, 8.0  # s
SHORTEST_DURATION = LONGEST_PERIOD / 2
SERIES_SD = 1 / 4
SMOOTHING = 0.008  # Hz, which resolves about as much as SPM's autoregression
TOO_SHORT = "The series is too short for its spectra"


@dataclass(frozen=True, eq=False)
class Spectra:
    """One-sided cross-spectral densities of the series, once the raw ones are multiplied by `scale`.

    Attributes:
        frequencies: in Hz.
        values: (frequencies, regions, regions), Hermitian at each frequency.
        fingerprint: identifies the series and the settings. Evidences can be compared only where it is equal.
        counts: for a periodogram, how many independent Fourier coefficients each frequency averages.
        is_filtered: for a periodogram, whether the series were found to be low-pass filtered.
    """

    frequencies: Floats
    values: Complexes
    scale: float
    fingerprint: str
    counts: Floats | None = None
    is_filtered: bool = False

    def smoothed(self, values: Complexes) -> Complexes:
        """For the eye, and for the share of variance explained: a periodogram scatters as widely as it is high."""
        if self.counts is None:
            return values
        weights = self.counts * np.exp(-(np.subtract.outer(self.frequencies, self.frequencies) ** 2) / 2 / SMOOTHING**2)
        return np.tensordot(weights / weights.sum(axis=1, keepdims=True), values, 1)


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
    """The series less confounds and means, with a joint standard deviation of 1/4; and the raw series' factor."""
    recording.require_signal()
    is_whole = ~np.isnan(recording.bold).any(axis=1)
    if (duration := is_whole.sum() * recording.tr) < SHORTEST_DURATION:
        raise ValueError(
            f"{TOO_SHORT}: it has {duration:g} s of scans, and the slow fluctuations that a spectral DCM explains need "
            f"at least {SHORTEST_DURATION:g} s."
        )
    series = recording.adjusted_bold - np.nanmean(recording.adjusted_bold, axis=0)
    if is_whole.sum() > len(recording.regions):
        _require_independent(series[is_whole], recording.regions)
    scale = SERIES_SD / float(np.nanstd(series, ddof=1))
    return series * scale, scale * recording.scale


def fingerprint(recording: Recording, series: Floats, frequencies: Floats, *settings: Any) -> str:
    identity = np.r_[series[:, np.argsort(recording.regions)].ravel(), frequencies * recording.tr, settings]
    return Data({SPECTRA: identity}).fingerprint


def _require_independent(series: Floats, regions: tuple[str, ...]) -> None:
    _, sizes, directions = np.linalg.svd(series / series.std(axis=0), full_matrices=False)
    if sizes[-1] < 1e-7 * sizes[0]:
        involved = listed(np.compress(np.abs(directions[-1]) > 1e-3, regions).tolist())
        raise ValueError(
            f"The series of {involved} are not independent: once the confounds are out, one is a copy or a weighted "
            "sum of the others."
        )
