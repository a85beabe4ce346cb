"""The Rauch-Tung-Striebel smoother, which takes any Kalman filter's moments."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax


class Moments(NamedTuple):
    """By step, with states flattened."""

    mean: Array  # of the state, given the data up to this step
    covariance: Array
    next_mean: Array  # of the next state, given the same
    next_covariance: Array
    gain: Array  # Cov(state, next state) over the next state's covariance


def times(left: Array, right: Array) -> Array:
    """A matrix product that fuses with its neighbours: these matrices are too small for a library call."""
    return jnp.sum(left[:, :, None] * right, axis=1)


def smooth(filtered: Moments) -> tuple[Array, Array, Array]:
    """The means, the covariances, and Cov(x[t], x[t + 1]) of the states given all the data."""

    def step(later: tuple[Array, Array], now: Moments) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
        mean = now.mean + (now.gain * (later[0] - now.next_mean)).sum(1)
        covariance = now.covariance + times(times(now.gain, later[1] - now.next_covariance), now.gain.T)
        return (mean, covariance), (mean, covariance, times(now.gain, later[1]))

    return lax.scan(step, (filtered.next_mean[-1], filtered.next_covariance[-1]), filtered, reverse=True)[1]
