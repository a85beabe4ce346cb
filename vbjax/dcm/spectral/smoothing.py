"""SPM's last step, which passes predicted spectra through an autoregression, and its derivative.

The spectra become covariances at a few lags, those give Yule-Walker coefficients, and those give spectra again. The
step is not neutral: it shifts each frequency to a whole bin, and uses each coefficient matrix untransposed.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.dcm.spectral.matrices import adjoint, inverse, product
from vbjax.inference.curvature import invert


class Grid(NamedTuple):
    gain: Any  # twice the time between lags
    to_lags: Any  # (2 lags - 1, frequencies, 2): covariances from real and imaginary parts, negative lags first
    phases: Any  # (frequencies, lags)

    @classmethod
    def of(cls, frequencies: Floats, lags: int) -> "Grid":
        """For lags from 0 to `lags` - 1, in steps of 1 / (2 x the highest frequency)."""
        spacing = frequencies[1] - frequencies[0]
        bins = np.ceil(frequencies[0] / spacing - 1e-9) + np.arange(len(frequencies))
        length = 2 * bins[-1] + 1
        weights = 2 * np.exp(2j * np.pi * np.outer(np.arange(1 - lags, lags), bins) / length) + (bins == 1)
        weights *= bins[-1] * spacing / length
        phases = np.exp(-1j * np.pi * np.outer(frequencies / frequencies[-1], np.arange(lags)))
        return cls(np.asarray(1 / frequencies[-1]), np.stack([weights.real, -weights.imag], axis=-1), phases)


class Autoregression(NamedTuple):
    polynomial: Array  # (lags, regions, regions): the identity, then minus each coefficient matrix
    solver: Array  # the inverse covariance of the past
    transfer: Array  # (frequencies, regions, regions)
    spectra: Array  # the same shape

    @classmethod
    def of(cls, spectra: Array, grid: Grid) -> "Autoregression":
        covariances = jnp.tensordot(grid.to_lags, jnp.stack([spectra.real, spectra.imag], axis=1), 2)
        lags, regions = grid.phases.shape[1], covariances.shape[1]
        joint = _toeplitz(covariances, np.subtract.outer(np.arange(lags), np.arange(lags)) + lags - 1)
        solver = invert(joint[regions:, regions:])[0]
        polynomial = jnp.concatenate([jnp.eye(regions), -solver @ joint[regions:, :regions]])
        innovations = joint[:regions] @ polynomial
        polynomial = polynomial.reshape(lags, regions, regions)
        transfer = inverse(jnp.tensordot(grid.phases, polynomial, 1))
        return cls(
            polynomial, solver, transfer, product(transfer, product(grid.gain * innovations + 0j, adjoint(transfer)))
        )

    def changes(self, halves: Array, grid: Grid) -> Array:
        """From `Expansion.halves`, the changes in the innovations' covariance and then in each coefficient matrix.

        They come as (lags x column, row x directions).
        """
        covariances = jnp.tensordot(grid.to_lags, halves, 2)
        covariances += covariances[::-1].swapaxes(1, 2)
        lags, regions, _ = self.polynomial.shape
        padded = jnp.pad(self.polynomial.mT, [(lags - 1, lags - 1), (0, 0), (0, 0)])
        convolution = _toeplitz(padded, np.add.outer(np.arange(lags), np.arange(2 * lags - 1)))
        # By how much the Yule-Walker equations now fail. A covariance at minus a lag is its transpose.
        misfit = convolution @ covariances.reshape(convolution.shape[1], -1)
        misfit = misfit.reshape(lags, regions, regions, -1).swapaxes(1, 2).reshape(lags * regions, -1)
        solve = jnp.concatenate([self.polynomial.reshape(-1, regions).T, jnp.pad(self.solver, [(0, 0), (regions, 0)])])
        return (solve @ misfit).reshape(lags, regions, regions, -1).swapaxes(1, 2).reshape(lags * regions, -1)

    def responses(self, grid: Grid) -> Array:
        """(frequencies, lags, regions, regions).

        With D from `changes`, the spectra move by X + X', where X = transfer @ sum over lags of D @ response.
        """
        of_innovations = grid.gain * adjoint(self.transfer)[:, None] / 2
        return jnp.concatenate([of_innovations, grid.phases[:, 1:, None, None] * self.spectra[:, None]], axis=1)


def _toeplitz(blocks: Array, index: Any) -> Array:
    """The matrix whose block [i, j] is blocks[index[i, j]]."""
    return blocks[index].swapaxes(1, 2).reshape(len(index) * blocks.shape[1], -1)
