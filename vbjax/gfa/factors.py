"""q(X) for GFA, where each sample has its own latents x ~ N(0, I). This is the work that grows with the data."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.gfa.bound import Message, Statistics
from vbjax.gfa.observation import Cohorts, distinct_rows


class Scatter(NamedTuple):
    """Complete, centred data, which matter only through Y'Y."""

    products: Any
    count: Any

    def statistics(self, message: Message) -> tuple[Statistics, Array]:
        """With the sum of E[x x'] over all samples."""
        covariance, log_determinant = _inverse(message.precisions.sum(axis=0))
        shift, projected = message.shifts.sum(axis=0), self.products @ message.weights
        outer = message.weights.T @ projected + self.count * jnp.outer(shift, shift)
        moments = self.count * covariance + covariance @ outer @ covariance
        statistics = Statistics(
            evidence=(jnp.sum(covariance * outer) - self.count * log_determinant) / 2,
            moments=jnp.broadcast_to(moments, message.precisions.shape),
            cross=projected @ covariance,
            sums=jnp.broadcast_to(-self.count * covariance @ shift, message.shifts.shape),
        )
        return statistics, moments


class Samples(NamedTuple):
    """Centred data with zeros in the gaps. Samples that have the same gaps share a posterior covariance."""

    values: Any
    patterns: Any  # (patterns, cohorts): one where observed
    pattern_of_sample: Any

    @classmethod
    def of(cls, centred: Floats, observed: Any, cohorts: Cohorts) -> "Samples":
        by_cohort = observed[:, np.unique(cohorts.of_feature, return_index=True)[1]]
        first, pattern_of_sample = distinct_rows(by_cohort)
        return cls(centred, by_cohort[first].astype(float), pattern_of_sample)

    def posterior(self, message: Message) -> tuple[Array, Array, Array]:
        """The samples' means, the patterns' covariances, and the evidence."""
        covariances, log_determinants = _inverse(jnp.tensordot(self.patterns, message.precisions, 1))
        inputs = self.values @ message.weights - (self.patterns @ message.shifts)[self.pattern_of_sample]
        means = jnp.sum(covariances[self.pattern_of_sample] * inputs[:, None], axis=-1)
        return means, covariances, (jnp.sum(inputs * means) - log_determinants[self.pattern_of_sample].sum()) / 2

    def statistics(self, message: Message) -> tuple[Statistics, Array]:
        means, covariances, evidence = self.posterior(message)

        def by_cohort(values: Array) -> Array:
            by_pattern = jax.ops.segment_sum(values, self.pattern_of_sample, len(self.patterns))
            return jnp.tensordot(self.patterns.T, by_pattern, 1)

        moments = covariances[self.pattern_of_sample] + means[:, :, None] * means[:, None]
        statistics = Statistics(evidence, by_cohort(moments), (means.T @ self.values).T, by_cohort(means))
        return statistics, moments.sum(axis=0)


def _inverse(precisions: Array) -> tuple[Array, Array]:
    """Of I + W, with the log determinant."""
    identity = jnp.broadcast_to(jnp.eye(precisions.shape[-1]), precisions.shape)
    factor = jnp.linalg.cholesky(identity + precisions)
    root = jax.lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
    return root.mT @ root, 2 * jnp.log(jnp.diagonal(factor, axis1=-2, axis2=-1)).sum(axis=-1)
