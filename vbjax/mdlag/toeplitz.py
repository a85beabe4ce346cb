"""The inverse and determinant of a block Toeplitz covariance, without forming it.

Whittle's (1963) recursion finds the forward and backward predictors of a stationary series, and Gohberg and Semencul's
formula writes the inverse with them, as the difference of two causal filters. For T bins of q series that takes
T^2 q^3 time and T q^2 memory, where a Cholesky factor takes T times as much of each. The recursion passes through
every shorter length on its way, so trials of unequal length share it.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax

NEGLIGIBLE = 1e-9  # a partial correlation; ignoring it changes a log density by about its square


class Predictors(NamedTuple):
    """Index 0 predicts the newest bin from those before it, and index 1 the oldest from those after it.

    Their errors are `filters[side] @ [z(t), z(t - 1), ...]`, whitened by `roots[side]`.
    """

    length: Array  # the bins that they span
    filters: Array  # (2, series, bins * series)
    errors: Array  # (2, series, series): the covariances
    roots: Array  # the inverses of their Cholesky factors
    log_determinant: Array  # of the covariance of `length` bins
    is_settled: Array  # whether longer predictors would be no better

    @classmethod
    def start(cls, covariances: Array) -> "Predictors":
        """`covariances[lag]` is cov(z(t + lag), z(t))."""
        bins, series, _ = covariances.shape
        errors = jnp.stack([covariances[0]] * 2)
        roots = _inverse_roots(errors)
        filters = jnp.stack([jnp.eye(series, bins * series)] * 2)
        return cls(jnp.asarray(1), filters, errors, roots, _log_determinant(roots[0]), jnp.asarray(False))

    def extended(self, covariances: Array, length: Array) -> "Predictors":
        """To span `length` bins, which is no fewer than now."""
        bins, series, _ = covariances.shape
        newest_last = jnp.pad(covariances[::-1], [(0, bins), (0, 0), (0, 0)]).reshape(-1, series)
        # A long delay leaves early lags empty, so small partial correlations count only past the covariance's reach.
        reach = jnp.max(jnp.arange(bins) * (jnp.abs(covariances).max(axis=(1, 2)) > NEGLIGIBLE))

        def grow(own: Predictors) -> Predictors:
            forward, backward = own.filters[0], _delayed(own.filters[1])
            missed = forward @ lax.dynamic_slice_in_dim(newest_last, (bins - 1 - own.length) * series, bins * series)
            crossed = jnp.stack([missed, missed.T])
            whitened = crossed @ own.roots[::-1].mT
            weights = whitened @ own.roots[::-1]
            errors = own.errors - whitened @ whitened.mT
            roots = _inverse_roots(errors)
            return Predictors(
                own.length + 1,
                jnp.stack([forward - weights[0] @ backward, backward - weights[1] @ forward]),
                errors,
                roots,
                own.log_determinant + _log_determinant(roots[0]),
                (own.length > reach) & (jnp.abs(whitened).max() < NEGLIGIBLE),
            )

        return lax.while_loop(lambda own: (own.length < length) & ~own.is_settled, grow, self)

    def inverse(self, length: Array) -> "Inverse":
        """Of the covariance of `length` bins, once extended to that length."""
        series, extra = self.filters.shape[1], length - self.length
        forward, backward = self.filters.reshape(2, series, -1, series).transpose(0, 2, 1, 3)
        taps = jnp.concatenate([self.roots[0] @ forward, self.roots[1] @ jnp.roll(backward, extra + 1, axis=0)], axis=1)
        # The roll brings a last tap, which belongs beyond the trial, round to the first place.
        is_first_backward = (jnp.arange(len(taps)) == 0)[:, None, None] & (jnp.arange(2 * series) >= series)[:, None]
        taps = jnp.where(is_first_backward, 0, taps)
        log_determinant = self.log_determinant + extra * _log_determinant(self.roots[0])
        return Inverse(length, taps, spectrum(taps), log_determinant)


class Inverse(NamedTuple):
    """F' diag(I, -I) F, where F filters a trial with the taps."""

    length: Array
    taps: Array  # (bins, 2 * series, series)
    response: Array  # their spectrum
    log_determinant: Array  # of the covariance

    def times(self, values: Array) -> Array:
        """`values` is (bins, trials, series), and zero beyond `length`."""
        is_inside = (jnp.arange(len(values)) < self.length)[:, None, None]
        filtered = series_of(spectrum(values) @ self.response.mT) * is_inside * self._signs()
        return series_of(spectrum(filtered) @ self.response.conj()) * is_inside

    def lag_sums(self) -> Array:
        """A spectrum whose series holds, for each lag, the sum over t of the inverse's blocks [t + lag, t]."""
        uses = jnp.maximum(self.length - jnp.arange(len(self.taps)), 0)[:, None, None]
        return self.response.mT.conj() @ spectrum(self.taps * uses * self._signs()[:, None])

    def _signs(self) -> Array:
        return jnp.repeat(jnp.array([1.0, -1.0]), self.taps.shape[-1])


def spectrum(values: Array) -> Array:
    """Along the first axis, padded so that products of spectra do not wrap round."""
    return jnp.fft.rfft(values, 2 * len(values), axis=0)


def series_of(values: Array) -> Array:
    return jnp.fft.irfft(values, axis=0)[: len(values) - 1]


def _delayed(filters: Array) -> Array:
    series = len(filters)
    return jnp.pad(filters[:, :-series], [(0, 0), (series, 0)])


def _inverse_roots(covariances: Array) -> Array:
    identity = jnp.broadcast_to(jnp.eye(covariances.shape[-1]), covariances.shape)
    return lax.linalg.triangular_solve(jnp.linalg.cholesky(covariances), identity, left_side=True, lower=True)


def _log_determinant(inverse_root: Array) -> Array:
    return -2 * jnp.log(jnp.diagonal(inverse_root)).sum()
