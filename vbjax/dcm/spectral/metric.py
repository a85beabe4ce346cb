"""The precision of the observed spectra, and inner products under it.

At each frequency SPM's precision is (S x S + c)^-1, with S the observed spectra and x the Kronecker product. With
S = U diag(l) U', an error E is whitened as (U' E conj(U))[a, b] / sqrt(l[a] l[b] + c), so no large matrix is formed.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.dcm.spectral.features import Complexes
from vbjax.dcm.spectral.matrices import adjoint, as_real, product

FLOOR = 1 / 32  # c, as a share of the largest 1-norm of S x S
CHUNK_BYTES = 2**21  # of the whitened Jacobian at a time


class Metric(NamedTuple):
    bases: Any  # (frequencies, regions, regions): U
    weights: Any  # (frequencies, regions, regions)
    log_determinant: Any

    @classmethod
    def of(cls, observed: Complexes) -> "Metric":
        powers, bases = np.linalg.eigh(observed)
        variances = powers[:, :, None] * powers[:, None] + FLOOR * np.abs(observed).sum(axis=1).max() ** 2
        return cls(bases, variances**-0.5, np.asarray(-np.log(variances).sum()))

    def whiten(self, spectra: Any) -> Any:
        """(frequencies, 2 x regions x regions) real numbers, from NumPy's arrays or JAX's."""
        multiply, arrays = (np.matmul, np) if isinstance(spectra, np.ndarray) else (product, jnp)
        whitened = (multiply(multiply(adjoint(self.bases), spectra), self.bases.conj()) * self.weights).mT
        return arrays.concatenate([whitened.real, whitened.imag], axis=1).reshape(len(whitened), -1)

    def gram(self, transfer: Array, changes: Array, responses: Array, errors: Array) -> tuple[Array, Array]:
        """J'J and J'e, for whitened `errors` e and the whitened Jacobian J of X + X' (see `Autoregression.responses`)."""
        count, lags, regions, _ = responses.shape
        size = changes.shape[1] // regions
        right = product(responses.reshape(count, -1, regions), self.bases).mT
        parts = (
            jnp.concatenate([right.real, right.imag], axis=1),
            as_real(product(adjoint(self.bases), transfer)),
            as_real(product(adjoint(self.bases), self.bases.conj())),
            self.weights,
            errors,
        )

        def add(total: tuple[Array, Array], chunk: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
            right, left, turn, weights, errors = chunk
            shape, flat = (-1, 2, regions, regions, size), (len(right), 2 * regions, regions * size)
            half = (right.reshape(-1, lags * regions) @ changes).reshape(shape).swapaxes(2, 3)
            half = (left @ half.reshape(flat)).reshape(shape)
            transposed = half.swapaxes(2, 3) + half * jnp.array([1.0, -1.0])[:, None, None, None]
            whitened = (turn @ transposed.reshape(flat)).reshape(shape) * weights[:, None, ..., None]
            # The barrier keeps this transpose out of the product, which is then twice as fast.
            rows = lax.optimization_barrier(whitened.reshape(-1, size).T)
            return (total[0] + rows @ rows.T, total[1] + rows @ errors.ravel()), None

        width = next((w for w in (32, 16, 8, 4, 2) if w * errors[0].size * size * 8 <= CHUNK_BYTES), 1)
        chunks = jax.tree.map(lambda part: part.reshape(-1, width, *part.shape[1:]), parts)
        return lax.scan(add, (jnp.zeros((size, size)), jnp.zeros(size)), chunks)[0]
