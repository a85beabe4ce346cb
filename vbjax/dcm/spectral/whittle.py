"""Whittle's likelihood: a stationary series' Fourier coefficients are independent and Gaussian, with covariance G.

Where m of them have the mean square S, that is -m (n log pi + log det G + trace(G^-1 S)) for n regions. How precise the
spectra are follows from the length of the series, so there is no noise precision to estimate.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, pad
from vbjax.dcm.spectral.features import FREQUENCIES, Spectra
from vbjax.dcm.spectral.information import information
from vbjax.dcm.spectral.matrices import adjoint, product, whitener
from vbjax.dcm.spectral.predictor import Band, Expansion
from vbjax.inference.problem import Linearisation, Prediction, Terms


class Whittle(NamedTuple):
    """A filter scales all regions alike at each frequency, so for filtered series each frequency gets its best gain."""

    band: Band
    observed: Any
    counts: Any
    is_filtered: Any

    @classmethod
    def of(cls, spectra: Spectra, grid: Floats, scanner: Floats) -> "Whittle":
        """Padded with copies of the last frequency, which count for nothing."""
        places, counts = np.minimum(np.arange(FREQUENCIES), len(spectra.values) - 1), np.asarray(spectra.counts)
        band = Band(spectra.frequencies[places], grid, scanner)
        return cls(band, spectra.values[places], pad(counts, (FREQUENCIES,)), np.asarray(spectra.is_filtered))

    def predict(self, spectra: Array) -> Prediction:
        return self._compare(spectra)[0]

    def linearise(self, expansion: Expansion) -> Linearisation:
        """The curvature is Fisher's information, the sum of m trace(G^-1 dG G^-1 dG)."""
        (_, value, predicted), white, ratio = self._compare(expansion.spectra)
        errors = ratio - jnp.eye(ratio.shape[-1])
        curvature, gradient = information(expansion, white, self.counts, errors, self.is_filtered)
        return Linearisation((), (), (Terms(value, gradient, curvature),), predicted)

    def _compare(self, spectra: Array) -> tuple[Prediction, Array, Array]:
        """Also the matrices that whiten G, and the observed spectra whitened by them and by the gains."""
        white, regions = whitener(spectra), spectra.shape[-1]
        ratio = product(product(white, self.observed), adjoint(white))
        excess = jnp.trace(ratio, axis1=1, axis2=2).real / regions
        gains = jnp.where(self.is_filtered, excess, 1)
        log_determinants = -2 * jnp.log(jnp.diagonal(white, axis1=1, axis2=2).real).sum(axis=1)
        value = -self.counts @ (log_determinants + regions * (jnp.log(jnp.pi * gains) + excess / gains))
        return Prediction((), value, spectra * gains[:, None, None]), white, ratio / gains[:, None, None]


def log_likelihood(spectra: Spectra, predicted: Any) -> Floats:
    """At each frequency."""
    excess = np.trace(np.linalg.solve(predicted, spectra.values), axis1=1, axis2=2).real
    return -(np.linalg.slogdet(np.pi * predicted)[1] + excess) * spectra.counts
