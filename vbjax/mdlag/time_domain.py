"""The exact q(X) of mDLAG.

With W = R R' the precision that the observations give the latents, z = inverse(R) h is a stationary series whose
covariance is B = I + R' K R. The evidence is (z'z - z' inverse(B) z - log det B) / 2, and K is never inverted.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.core.arrays import Floats
from vbjax.gfa.bound import Message
from vbjax.gfa.groups import Groups
from vbjax.mdlag.batches import Batches
from vbjax.mdlag.kernels import Processes
from vbjax.mdlag.toeplitz import Predictors, series_of, spectrum

ARRAYS = 24  # of the size of B's first block row, at the peak
MOST_BYTES = 8 * 2**30


class Whitened(NamedTuple):
    """z = values @ weights - shift, and its covariance by lag. The series are each group's latents in turn."""

    weights: Array
    shift: Array
    covariances: Array


class Trials(NamedTuple):
    values: Any  # (batches, bins, trials, features), centred
    lengths: Any  # (batches,)
    weights: Any  # (batches, trials): how often each trial counts
    membership: Any  # (features, groups)

    @classmethod
    def of(cls, centred: Floats, lengths: Any, weights: Floats, membership: Floats) -> "Trials":
        batches = Batches.of(lengths)
        return cls(batches.gathered(centred), batches.lengths, batches.weights(weights), membership)

    def evidence(self, kernel: str, message: Message, processes: Processes) -> tuple[Array, Any]:
        """With its gradients by the message and the processes."""
        series, pull_back = jax.vjp(lambda *given: self._whitened(kernel, *given)[0], message, processes)
        bins, size, _ = series.covariances.shape

        def add(carry: Any, batch: Any) -> tuple[Any, None]:
            (predictors, sums), (values, length, weights) = carry, batch
            predictors = predictors.extended(series.covariances, length)
            inverse, inputs = predictors.inverse(length), _inputs(series, values, length)
            solved = inverse.times(inputs)
            explained, waves = (inputs - solved) * weights[:, None], spectrum(solved)
            own = (
                (jnp.sum(inputs * explained) - weights.sum() * inverse.log_determinant) / 2,
                values.reshape(-1, values.shape[-1]).T @ explained.reshape(-1, size),
                -explained.sum(axis=(0, 1)),
                waves.mT @ (waves.conj() * weights[:, None]) - weights.sum() * inverse.lag_sums(),
            )
            return (predictors, jax.tree.map(jnp.add, sums, own)), None

        zeros = (
            jnp.zeros(()),
            jnp.zeros_like(series.weights),
            jnp.zeros(size),
            jnp.zeros((bins + 1, size, size), complex),
        )
        start = Predictors.start(series.covariances), zeros
        (_, (value, by_weights, by_shift, by_lag)), _ = lax.scan(add, start, (self.values, self.lengths, self.weights))
        # Each lag but the first stands on both sides of B's diagonal.
        by_covariances = series_of(by_lag) * jnp.where(jnp.arange(bins) == 0, 0.5, 1.0)[:, None, None]
        return value, pull_back(Whitened(by_weights, by_shift, by_covariances))

    def means(self, kernel: str, message: Message, processes: Processes) -> Array:
        """E[x] = K R inverse(B) z, as (batches, bins, trials, groups, latents), also for groups that say nothing."""
        series, roots = self._whitened(kernel, message, processes)
        covariances = processes.covariances(kernel, self.values.shape[1])
        ahead = spectrum(covariances.at[0].multiply(0.5))
        prior = ahead + ahead.conj().swapaxes(1, 2)

        def infer(predictors: Predictors, batch: Any) -> tuple[Predictors, Array]:
            values, length = batch
            predictors = predictors.extended(series.covariances, length)
            solved = predictors.inverse(length).times(_inputs(series, values, length))
            pulls = jnp.einsum("mjk,tnmk->tnmj", roots, solved.reshape(*solved.shape[:2], *roots.shape[:2]))
            return predictors, series_of(jnp.einsum("fgmj,fnmj->fngj", prior, spectrum(pulls)))

        return lax.scan(infer, Predictors.start(series.covariances), (self.values, self.lengths))[1]

    def _whitened(self, kernel: str, message: Message, processes: Processes) -> tuple[Whitened, Array]:
        groups, latents = message.shifts.shape
        size, bins, identity = groups * latents, self.values.shape[1], jnp.eye(latents)
        is_seen = jnp.diagonal(message.precisions, axis1=1, axis2=2)[:, None] > 0
        factors = jnp.linalg.cholesky(message.precisions + identity * ~is_seen)
        inverses = lax.linalg.triangular_solve(factors, identity * is_seen, left_side=True, lower=True)
        roots = factors * is_seen
        weights = jnp.einsum("ij,mkj->imk", message.weights, inverses) * self.membership[..., None]
        seen = jnp.einsum("mja,lmnj,njb->lmanb", roots, processes.covariances(kernel, bins), roots)
        covariances = seen.reshape(bins, size, size).at[0].add(jnp.eye(size))
        shift = jnp.einsum("mj,mkj->mk", message.shifts, inverses)
        return Whitened(weights.reshape(-1, size), shift.ravel(), covariances), roots


def _inputs(series: Whitened, values: Array, length: Array) -> Array:
    return (values @ series.weights - series.shift) * (jnp.arange(len(values)) < length)[:, None, None]


def require_room(groups: Groups, latents: int) -> None:
    bins, count = max(groups.trial_lengths), len(groups.sizes)
    if (needed := 8 * ARRAYS * bins * (count * latents) ** 2) > MOST_BYTES:
        raise ValueError(
            f"The time domain would need {needed / 2**30:.0f} GiB for {bins} bins, {count} groups and {latents} "
            f"latents, and the limit is {MOST_BYTES // 2**30}. Cut the trials with "
            'vb.mdlag.prepare(..., segment=bins), or fit with method="frequency".'
        )
