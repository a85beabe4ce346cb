"""The curvature of the log joint density over parameters and confound weights.

Confounds are rotated to be orthogonal, so their block is diagonal and is eliminated by a Schur complement:
only a matrix of the parameters' size is ever factorised.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

# Up to this size, Gauss-Jordan elimination replaces LAPACK. It vectorises over a batch, where LAPACK can deadlock.
SMALL = 8


class Inverse(NamedTuple):
    covariance: Array  # (parameters, parameters): the parameters' block of the inverse
    regression: Array  # (confounds, parameters): how far the best confound weights fall as each parameter rises
    confounds: Array  # (confounds,): the weights' variances given the parameters
    log_determinant: Array  # of the curvature

    def times(self, vector: Array) -> Array:
        head, tail = jnp.split(vector, [len(self.covariance)])
        parameters = self.covariance @ (head - tail @ self.regression)
        return jnp.concatenate([parameters, self.confounds * tail - self.regression @ parameters])

    def dense(self) -> Array:
        lift = jnp.concatenate([jnp.eye(len(self.covariance)), -self.regression])
        return lift @ self.covariance @ lift.T + jnp.diag(jnp.pad(self.confounds, (len(self.covariance), 0)))


class Curvature(NamedTuple):
    """[[parameters, coupling'], [coupling, diag(confounds)]], with ones on the diagonal where there is padding."""

    parameters: Array
    coupling: Array
    confounds: Array

    def plus_diagonal(self, diagonal: Array) -> "Curvature":
        head, tail = jnp.split(diagonal, [len(self.parameters)])
        return Curvature(self.parameters + jnp.diag(head), self.coupling, self.confounds + tail)

    def inverse(self) -> Inverse:
        """The log determinant is NaN if the curvature is not positive definite."""
        regression = self.coupling / self.confounds[:, None]
        covariance, log_determinant = invert(self.parameters - self.coupling.T @ regression)
        return Inverse(covariance, regression, 1 / self.confounds, log_determinant + jnp.log(self.confounds).sum())


def invert(matrix: Array) -> tuple[Array, Array]:
    """The inverse and the log determinant of a positive definite matrix."""
    size = len(matrix)
    if size > SMALL:
        factor = lax.linalg.cholesky(matrix, symmetrize_input=False)
        root = lax.linalg.triangular_solve(factor, jnp.eye(size), left_side=True, lower=True)
        return root.T @ root, 2 * jnp.log(jnp.diag(factor)).sum()
    return sweep(matrix)


def sweep(matrix: Array) -> tuple[Array, Array]:
    """The same without LAPACK, so that it is safe to vectorise."""
    size = len(matrix)

    def eliminate(matrix: Array, index: Array) -> tuple[Array, Array]:
        is_pivot, row = jnp.arange(size) == index, matrix[index]
        column = jnp.where(is_pivot, -1, row)
        return jnp.where(is_pivot[:, None] | is_pivot, 0, matrix) - jnp.outer(column, column) / row[index], row[index]

    swept, pivots = lax.scan(eliminate, matrix, jnp.arange(size), unroll=size <= 2)
    return -swept, jnp.log(pivots).sum()
