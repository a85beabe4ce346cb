"""The first-passage distribution of a diffusion with unit noise between two boundaries (Navarro and Fuss 2009)."""

from dataclasses import dataclass
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, Shape
from vbjax.core.errors import some_of
from vbjax.core.sources import Source

# Each series is good to rounding error on its own side of this time, in units of the squared separation.
CROSSOVER = 0.4
IMAGES, HARMONICS = np.arange(-3, 4), np.arange(1, 7)
DRAW_EDGES = np.geomspace(1e-5, 8, 769)
GUESS_TIME = 1.0  # s: the mean of the exponential response time of a lapse
LONGEST_MEDIAN = 30.0  # s


def _log_density_at_lower(time: Array, drift: Array, boundary: Array, bias: Array) -> Array:
    scaled, start = time / boundary**2, bias[..., None]
    early, late = jnp.minimum(scaled, CROSSOVER), jnp.maximum(scaled, CROSSOVER)
    # The leading exponent stays outside each sum, so that neither underflows.
    images = (start + 2 * IMAGES) * jnp.exp(-2 * IMAGES * (start + IMAGES) / early[..., None])
    short = jnp.log(images.sum(-1)) - bias**2 / (2 * early) - jnp.log(2 * jnp.pi * early**3) / 2
    waves = (
        HARMONICS * jnp.sin(HARMONICS * jnp.pi * start) * jnp.exp(-(HARMONICS**2 - 1) * jnp.pi**2 * late[..., None] / 2)
    )
    long = jnp.log(jnp.pi * waves.sum(-1)) - jnp.pi**2 * late / 2
    return (
        jnp.where(scaled < CROSSOVER, short, long)
        - 2 * jnp.log(boundary)
        - drift * (boundary * bias + drift * time / 2)
    )


@dataclass(frozen=True)
class Wiener(Source):
    """A choice with its response time.

    Data are (choice, seconds), where 1 is the upper boundary. The prediction is (drift, boundary separation, starting
    point as a share of it, non-decision time), and optionally the probability of a lapse.
    """

    family: ClassVar[str] = "wiener"
    prediction_axes: ClassVar[int] = 1
    data_axes: ClassVar[int] = 1

    def log_likelihood(self, prediction: Array, value: Array) -> Array:
        drift, boundary, bias, delay, *lapse = jnp.moveaxis(prediction, -1, 0)
        is_upper, time = value[..., 0] > 0, value[..., 1] - delay
        drift, bias = jnp.where(is_upper, -drift, drift), jnp.where(is_upper, 1 - bias, bias)
        decided = jnp.where(
            time > 0, _log_density_at_lower(jnp.where(time > 0, time, 1), drift, boundary, bias), -jnp.inf
        )
        if not lapse:
            return decided
        guessed = -value[..., 1] / GUESS_TIME - jnp.log(2 * GUESS_TIME)
        return jnp.logaddexp(jnp.log1p(-lapse[0]) + decided, jnp.log(lapse[0]) + guessed)

    def draw(self, key: Array, prediction: Array) -> Array:
        """One response, from the density on a fine grid of decision times."""
        drift, boundary, bias, delay, *lapse = prediction
        edges, (cell_key, within_key, lapse_key) = DRAW_EDGES * boundary**2, jax.random.split(key, 3)
        middles, widths = (edges[1:] + edges[:-1]) / 2, jnp.diff(edges)
        sides = [
            _log_density_at_lower(middles, *side) for side in ((drift, boundary, bias), (-drift, boundary, 1 - bias))
        ]
        choice, cell = jnp.divmod(
            jax.random.categorical(cell_key, (jnp.stack(sides) + jnp.log(widths)).ravel()), len(widths)
        )
        response = jnp.array([choice, delay + edges[cell] + widths[cell] * jax.random.uniform(within_key)])
        if not lapse:
            return response
        slip, coin, wait = jax.random.uniform(lapse_key, (3,))
        return jnp.where(slip < lapse[0], jnp.array([coin < 0.5, -GUESS_TIME * jnp.log1p(-wait)]), response)

    def expectation(self, prediction: Array) -> Array:
        """The probability of the upper boundary, and the mean response time."""
        drift, boundary, bias, delay, *lapse = jnp.moveaxis(prediction, -1, 0)
        drift += jnp.where(jnp.abs(drift) < 1e-5, 2e-5, 0)  # both formulas are 0 / 0 with no drift
        upper = jnp.expm1(-2 * drift * boundary * bias) / jnp.expm1(-2 * drift * boundary)
        mean = jnp.stack([upper, delay + boundary * (upper - bias) / drift], axis=-1)
        return mean + lapse[0][..., None] * (jnp.array([0.5, GUESS_TIME]) - mean) if lapse else mean

    def data_shape(self, prediction: Shape) -> Shape:
        if prediction not in ((4,), (5,)):
            raise ValueError("(4,): drift, boundary, bias and non-decision time; or (5,), with a lapse rate")
        return (2,)

    def check(self, values: Floats, prediction: Shape) -> None:
        choices, times = values[~np.isnan(values).any(axis=1)].T
        if not np.isin(choices, (0, 1)).all():
            raise ValueError(f"choices of 0 or 1, but it holds {some_of(choices)}")
        if (times <= 0).any():
            step = np.argmax(values[:, 1] <= 0)
            raise ValueError(
                f"positive response times, but has {values[step, 1]:g} at step {step}; mark a miss with NaN"
            )
        if times.size and np.median(times) > LONGEST_MEDIAN:
            raise ValueError(
                f"response times in seconds, but their median is {np.median(times):g}; divide milliseconds by 1000"
            )
