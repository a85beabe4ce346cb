"""The curvature of the log joint density over parameters and confound weights.

Confounds are rotated to be orthogonal, so their block is diagonal and is eliminated by a Schur complement:
only a matrix of the parameters' size is ever factorised.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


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
        """NaN throughout if the curvature is not positive definite."""
        regression = self.coupling / self.confounds[:, None]
        factor = lax.linalg.cholesky(self.parameters - self.coupling.T @ regression, symmetrize_input=False)
        root = lax.linalg.triangular_solve(factor, jnp.eye(len(factor)), left_side=True, lower=True)
        log_determinant = 2 * jnp.log(jnp.diag(factor)).sum() + jnp.log(self.confounds).sum()
        return Inverse(root.T @ root, regression, 1 / self.confounds, log_determinant)
