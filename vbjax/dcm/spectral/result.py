"""A fitted spectral DCM."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.dcm.result import DCMFit
from vbjax.dcm.spectral import whittle
from vbjax.dcm.spectral.features import SPECTRA, Complexes, Spectra
from vbjax.dcm.spectral.misfit import Metric
from vbjax.dcm.spectral.transfer import SLOWEST_DECAY


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SpectralFit(DCMFit):
    """`prediction["spectra"]` and `observed("spectra")` are complex: (frequencies, regions, regions).

    Under SPM's priors there is one noise precision, `noise["spectra"]`. Under the default priors there is none, and
    those two are smoothed alike over frequency.

    Attributes:
        spectra: the observed spectra as they were fitted.
        expected: under the default priors, the prediction of those.
    """

    spectra: Spectra
    expected: Complexes | None = None

    @property
    def frequencies(self) -> Floats:
        """In Hz."""
        return self.spectra.frequencies

    @property
    def fingerprint(self) -> str:
        return self.spectra.fingerprint

    def observed(self, source: str = SPECTRA) -> Any:
        return self.spectra.smoothed(self.spectra.values) if source == SPECTRA else super().observed(source)

    @cached_property
    def residuals(self) -> dict[str, Any]:
        return {name: self.observed(name) - predicted for name, predicted in self.prediction.items()}

    @property
    def precisions(self) -> Floats:
        """The one precision, for each region."""
        return np.full(len(self.regions), self.noise[SPECTRA].value if self.noise else np.nan)

    @property
    def noise_shares(self) -> dict[str, float]:
        if not (self.noise and self.prediction):
            return {}
        return {SPECTRA: float(1 / (self.precisions[0] * self._squared_errors().mean()))}

    @property
    def log_likelihood(self) -> dict[str, Floats]:
        """Of each frequency's spectra, at the posterior mean."""
        if not self.prediction:
            return {}
        if self.expected is not None:
            return {SPECTRA: whittle.log_likelihood(self.spectra, self.expected)}
        precision, log_weights = self.precisions[0], np.log(Metric.of(self.spectra.values).weights).sum(axis=(1, 2))
        each = (np.log(precision / (2 * np.pi)) - precision * self._squared_errors()) / 2
        return {SPECTRA: len(self.regions) ** 2 * each + log_weights}

    def _squared_errors(self) -> Floats:
        """The mean square of the whitened residuals at each frequency."""
        whitened = Metric.of(self.spectra.values).whiten(self.residuals[SPECTRA])
        return np.sum(whitened**2, axis=1) / len(self.regions) ** 2

    def __repr__(self) -> str:
        notes = (
            " The series are low-pass filtered, so each frequency was given its own gain." * self.spectra.is_filtered
        )
        rates = self.connections()
        if np.isfinite(rates).all() and (slowest := np.linalg.eigvals(rates).real.max()) > -SLOWEST_DECAY:
            notes += f" The network's slowest mode has a rate of {slowest:+.3f} Hz, and was held at -1/32 Hz."
        return super().__repr__() + notes
