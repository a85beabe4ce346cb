"""SPM's likelihood: a Gaussian misfit between the observed spectra and the smoothed prediction.

At each frequency its precision is proportional to (S x S + c)^-1, with S the observed spectra and x the Kronecker
product. With S = U diag(l) U', an error E is whitened as (U' E conj(U))[a, b] / sqrt(l[a] l[b] + c), so no large matrix
is formed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.dcm.spectral.features import Complexes, Spectra
from vbjax.dcm.spectral.matrices import adjoint, as_real, inner_products, plus_adjoint, product, stacked, times
from vbjax.dcm.spectral.predictor import Band, Expansion
from vbjax.dcm.spectral.smoothing import Autoregression, Grid
from vbjax.inference.evaluation import Gram
from vbjax.inference.problem import Linearisation, Prediction, Terms

FLOOR = 1 / 32  # c, as a share of the largest 1-norm of S x S


class Metric(NamedTuple):
    bases: Any  # (frequencies, regions, regions): U
    weights: Any  # (frequencies, regions, regions)

    @classmethod
    def of(cls, observed: Complexes) -> "Metric":
        powers, bases = np.linalg.eigh(observed)
        variances = powers[:, :, None] * powers[:, None] + FLOOR * np.abs(observed).sum(axis=1).max() ** 2
        return cls(bases, variances**-0.5)

    def whiten(self, spectra: Any) -> Any:
        """(frequencies, 2 x regions x regions) real numbers, from NumPy's arrays or JAX's."""
        multiply, arrays = (np.matmul, np) if isinstance(spectra, np.ndarray) else (product, jnp)
        whitened = (multiply(multiply(adjoint(self.bases), spectra), self.bases.conj()) * self.weights).mT
        return arrays.concatenate([whitened.real, whitened.imag], axis=1).reshape(len(whitened), -1)

    def gram(self, transfer: Array, changes: Array, responses: Array, errors: Array) -> tuple[Array, Array]:
        """J'J and J'e, for whitened errors e and the whitened Jacobian J that `Autoregression.responses` describes."""
        count, _, regions, _ = responses.shape
        size = changes.shape[1] // regions
        parts = (
            stacked(product(responses.reshape(count, -1, regions), self.bases).mT),
            as_real(product(adjoint(self.bases), transfer)),
            as_real(product(adjoint(self.bases), self.bases.conj())),
            self.weights,
        )

        def rows_of(right: Array, left: Array, turn: Array, weights: Array) -> Array:
            halves = (right.reshape(-1, len(changes)) @ changes).reshape(-1, 2, regions, regions, size).swapaxes(2, 3)
            return times(turn, plus_adjoint(times(left, halves))) * weights[:, None, ..., None]

        return inner_products(rows_of, parts, errors, size)


@jax.tree_util.register_static
class Order(int):
    """Keeps autoregressions of different orders out of one batch: lags cannot be padded."""


class Misfit(NamedTuple):
    band: Band
    order: Order
    grid: Grid
    metric: Metric
    whitened: Any  # the observed spectra

    @classmethod
    def of(cls, spectra: Spectra, order: int, scanner: Floats) -> "Misfit":
        band, metric = Band(spectra.frequencies, spectra.frequencies, scanner), Metric.of(spectra.values)
        return cls(band, Order(order), Grid.of(spectra.frequencies, order), metric, metric.whiten(spectra.values))

    def predict(self, spectra: Array) -> Prediction:
        return self._prediction(Autoregression.of(spectra, self.grid))

    def linearise(self, expansion: Expansion) -> Linearisation:
        smoothed = Autoregression.of(expansion.spectra, self.grid)
        (whitened,), constant, predicted = self._prediction(smoothed)
        errors = self.whitened - whitened.reshape(self.whitened.shape)
        changes = smoothed.changes(expansion.halves(), self.grid)
        jacobian, score = self.metric.gram(smoothed.transfer, changes, smoothed.responses(self.grid), errors)
        none, error_size = jnp.zeros((1, 0)), jnp.sum(errors**2)[None, None]
        gram = Gram(jacobian[None], jnp.zeros((1, 0, len(score))), none, score[None], none, error_size)
        terms = Terms(constant, jnp.zeros_like(score), jnp.zeros_like(jacobian))
        return Linearisation((whitened,), (gram,), (terms,), predicted)

    def _prediction(self, smoothed: Autoregression) -> Prediction:
        whitened = self.metric.whiten(smoothed.spectra).reshape(1, -1)
        return Prediction((whitened,), jnp.log(self.metric.weights).sum(), smoothed.spectra)
