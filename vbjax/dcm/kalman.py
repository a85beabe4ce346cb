"""The Kalman filter of a stochastic DCM's fluctuations. States run over (state, region), and end with v and q.

As in `propagators.py`, the filter's arrays end in an axis of lanes: the value, and then any derivatives. Autodiff would
put those first, and spend most of its time transposing.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.dcm.network import VECTOR_WIDTH
from vbjax.dcm.propagators import row
from vbjax.inference.curvature import invert
from vbjax.inference.smoothing import Moments


class Filter(NamedTuple):
    flows: Array  # (rows, states, states)
    spreads: Array  # the same: the covariance that each adds
    settled: Array  # the covariance at the start of a run
    slopes: Array  # (steps, 2, regions): of BOLD, by v and q
    variances: Array  # (regions,): of the measurement noise
    columns: Array  # (steps, regions, columns): series to be filtered side by side


def forecasts(given: Filter, rows: Array, observed: Array, with_moments: bool = False) -> tuple[Array, Array, Any]:
    """Each column's forecast errors, their variances, and perhaps the first column's `Moments`."""
    errors, variances, moments = _run(jax.tree.map(lambda part: part[..., None], given), rows, observed, with_moments)
    return errors[..., 0], variances[..., 0], moments


def derivatives(given: Filter, changes: Filter, rows: Array, observed: Array) -> tuple[Array, Array]:
    """Of those errors and variances, along the last axis of `changes`."""
    count = changes.variances.shape[-1]

    def with_lanes(value: Array, change: Array) -> Array:
        spare = jnp.zeros((*value.shape, -(1 + count) % VECTOR_WIDTH))
        return jnp.concatenate([value[..., None], change, spare], axis=-1)

    errors, variances, _ = _run(jax.tree.map(with_lanes, given, changes), rows, observed, with_moments=False)
    return errors[..., 1 : 1 + count], variances[..., 1 : 1 + count]


def _run(given: Filter, rows: Array, observed: Array, with_moments: bool) -> tuple[Array, Array, Any]:
    size, table = len(given.settled), (given.flows[..., 0], given.flows.swapaxes(1, 2), given.spreads)

    def step(known: Array, now: tuple[Array, ...]) -> tuple[Array, Any]:
        """`known` is the fluctuations' covariance, and beside it their mean under each column.

        The observations' updates are carried forwards apart from it, so that it is passed over only once.
        """
        index, seen, slopes, values = now
        errors, variances = _observed(known, seen, slopes, values, given.variances)
        flow, by_source, spread = row(table, index)
        moved = jnp.tensordot(flow, known, 1)
        covariance, means = jnp.tensordot(flow, moved[:, :size].swapaxes(0, 1), 1), moved[:, size:]
        carried = jnp.tensordot(flow, errors[:, :size].swapaxes(0, 1), 1).swapaxes(0, 1)
        if known.shape[-1] > 1:
            # The flow's change acts on both sides of the covariance: twice on one, as that is made symmetric below.
            read = jnp.concatenate([2 * moved[:, :size, 0], known[:, size:, 0].T, errors[:, :size, 0]])
            change = jnp.tensordot(read, by_source, 1) * (np.arange(known.shape[-1]) > 0)
            of_covariance, of_means, of_carried = jnp.split(change, [size, known.shape[1]])
            covariance += of_covariance
            means += of_means.swapaxes(0, 1)
            carried += of_carried
        covariance += jnp.where(flow.any(), spread, given.settled)  # only a restart forgets everything
        ahead = jnp.concatenate([(covariance + covariance.swapaxes(0, 1)) / 2, means], axis=1)
        ahead, moments = _updated(ahead, jnp.concatenate([carried, errors[:, size:]], axis=1), variances), None
        if with_moments:
            here, there = _updated(known, errors, variances)[..., 0], ahead[..., 0]
            gain = (flow @ here[:, :size]).T @ invert(there[:, :size])[0]
            moments = Moments(here[:, size], here[:, :size], there[:, size], there[:, :size], gain)
        return ahead, (errors[:, size:], variances, moments)

    start = jnp.pad(given.settled, [(0, 0), (0, given.columns.shape[2]), (0, 0)])
    return lax.scan(jax.checkpoint(step, prevent_cse=False), start, (rows, observed, given.slopes, given.columns))[1]


def _observed(known: Array, seen: Array, slopes: Array, values: Array, noise: Array) -> tuple[Array, Array]:
    """Each region's error in forecasting every column of `known`, and its variance. Regions update in turn, so nothing
    is inverted.
    """
    size, (regions, lanes) = len(known), noise.shape
    vessels, errors, variances = known[-2 * regions :], [], []
    for region in range(regions):

        def read(rows: Array, region: int = region) -> Array:
            return _times(slopes[0, region], rows[region]) + _times(slopes[1, region], rows[regions + region])

        forecast = read(vessels)
        variance = read(forecast[size - 2 * regions : size]) + noise[region]
        variances.append(jnp.where(seen[region], variance, np.arange(lanes) == 0))
        errors.append(jnp.where(seen[region], jnp.pad(values[region], [(size, 0), (0, 0)]) - forecast, 0))
        vessels -= _times(_over(errors[-1][size - 2 * regions : size], variances[-1])[:, None], errors[-1])
    return jnp.stack(errors), jnp.stack(variances)


def _updated(known: Array, errors: Array, variances: Array) -> Array:
    gains = _over(errors[:, : len(known)], variances[:, None])
    return known - sum(_times(gain[:, None], error) for gain, error in zip(gains, errors, strict=True))


def _over(first: Array, second: Array) -> Array:
    return _times(first, np.where(np.arange(second.shape[-1]) == 0, 1, -1) * second / second[..., :1] ** 2)


def _times(first: Array, second: Array) -> Array:
    """With the product rule in the derivative lanes."""
    if first.shape[-1] == 1:
        return first * second
    return first[..., :1] * second + first * (np.arange(first.shape[-1]) > 0) * second[..., :1]
