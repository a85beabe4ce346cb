"""First-order autoregressive noise on a problem's first block, as a wrapper around its predictor.

Each series has e[t] = rho e[t - 1] + white noise. It is stationary from the start of each run, and goes on in gaps.
artanh(rho) is a coordinate, and the block's precision is that of the white noise. The wrapper whitens the errors and
integrates the confounds out, in the limit of their wide prior, so the driver sees white noise about zero.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.inference.compilation import compiled
from vbjax.inference.curvature import sweep
from vbjax.inference.problem import CONFOUND_PRECISION, Axes, Block, Linearisation, Prediction, Predictor, Terms
from vbjax.inference.runs import Runs, block_with_shared_columns


class Series(NamedTuple):
    block: Block  # its runs share the columns of the confounds
    runs: Runs
    previous: Any  # (series, samples): the last observed sample of the same run
    lags: Any  # the distinct distances to it; the first is 0, for none
    lag_index: Any  # (series, samples)

    @classmethod
    def of(cls, values: Floats, confounds: Floats, runs: Sequence[slice]) -> "Series":
        """From (series, samples) with NaN in the gaps, and confounds that are block diagonal over the runs."""
        block = block_with_shared_columns(values, confounds, runs)
        steps = np.arange(block.values.shape[1])
        previous = np.tile(steps, (len(block.values), 1))
        for own, observed in zip(previous, block.observed, strict=True):
            for run in runs:
                seen = steps[run][observed[run]]
                own[seen[1:]] = seen[:-1]
        lags, index = np.unique(steps - previous, return_inverse=True)
        lags = pad(lags, (padded_size(len(lags), multiple=2),))
        side_by_side = Runs.of([run.stop - run.start for run in runs], len(steps))
        return cls(block, side_by_side, previous.astype(np.int32), lags, index.reshape(previous.shape).astype(np.int32))

    def whitened_block(self) -> tuple[Block, list[int]]:
        """What the driver sees, and how many observations each series has left after its confounds."""
        values, observed, confounds = self.block
        is_real = confounds[:, self.runs.samples].any(axis=2, where=self.runs.is_real[..., None])
        counts = observed.sum(axis=1) - is_real.sum(axis=(1, 2))
        return Block(np.zeros_like(values), observed, confounds[..., :0]), counts.tolist()

    def weights(self, unbounded: Array) -> tuple[Array, Array]:
        """A whitened sample is the first of these times itself, less the second times the one before."""
        rho = jnp.tanh(unbounded)[:, None]
        carried = jnp.where(self.lags > 0, rho ** jnp.maximum(self.lags, 1), 0)
        scale = jnp.sqrt((1 - rho**2) / (1 - carried**2))
        own, before = (_pick(part, self.lag_index) * self.block.observed for part in (scale, scale * carried))
        return own, before

    def whiten(self, weights: tuple[Array, Array], columns: Array) -> Array:
        """`columns` is (series, samples, ...)."""
        own, before = (part.reshape(part.shape + (1,) * (columns.ndim - 2)) for part in weights)
        return own * columns - before * _pick(columns, self.previous)

    def whitened(self, unbounded: Array, prediction: Array) -> "Whitened":
        values, observed, confounds = self.block
        weights, is_real = self.weights(unbounded), jnp.any(self.runs.split(confounds) != 0, axis=2)
        white = self.runs.split(self.whiten(weights, confounds))
        gram = white.mT @ white + jnp.eye(is_real.shape[-1]) * ~is_real[..., None]
        inverse, log_determinant = jax.vmap(jax.vmap(sweep))(gram)
        regression, errors = white @ inverse, jnp.where(observed, values - prediction, 0)
        best = jnp.sum(regression * self.runs.split(self.whiten(weights, errors)[..., None]), axis=2, keepdims=True)
        errors -= self.runs.join(jnp.sum(self.runs.split(confounds) * best, axis=-1))
        value = jnp.log(jnp.where(observed, weights[0], 1)).sum() - log_determinant.sum() / 2
        value += is_real.sum() * math.log(CONFOUND_PRECISION / (2 * math.pi)) / 2
        return Whitened(weights, white, regression, errors, value)

    def explained(self, found: "Whitened", confounds: Array, columns: Array) -> Array:
        """`confounds`, by run, times the weights that best fit whitened (series, samples, columns)."""
        return self.runs.join(confounds @ (found.regression.mT @ self.runs.split(columns)))


def _pick(rows: Array, index: Array) -> Array:
    return jax.vmap(lambda row, at: jnp.asarray(row).at[at].get(mode="promise_in_bounds"))(rows, index)


def innovations(errors: Floats, confounds: Floats, runs: Sequence[slice], rho: Floats) -> tuple[Floats, Floats]:
    """For (samples, series): what is left after whitening and the best confounds, and the whitening's own weights."""
    arguments = Series.of(errors.T, confounds, runs), np.arctanh(rho)
    found = jax.device_get(compiled(_innovations, (), *arguments)(*arguments))
    white, scale = (np.where(np.isnan(errors), np.nan, part.T[: len(errors)]) for part in found)
    return white, scale


def _innovations(series: Series, unbounded: Array) -> tuple[Array, Array]:
    found = series.whitened(unbounded, jnp.zeros(()))
    return series.whiten(found.weights, found.errors), found.weights[0]


class Whitened(NamedTuple):
    weights: tuple[Array, Array]
    confounds: Array  # (series, runs, positions, confounds), whitened
    regression: Array  # the same shape: a whitened series' products with these are its best confound weights
    errors: Array  # (series, samples): data less prediction less confounds, not whitened
    value: Array  # what the whitening and the confounds add to the log density


class Autocorrelated(NamedTuple):
    """Its design is the inner predictor's and a `Series`."""

    inner: Predictor
    axes: Axes  # -> (series,): artanh(rho)

    def predict(self, coordinates: Array, design: tuple[Any, Series]) -> Prediction:
        (first, *rest), value, extras = self.inner.predict(coordinates, design[0])
        found = design[1].whitened(self.axes(coordinates), first)
        return Prediction((-design[1].whiten(found.weights, found.errors), *rest), value + found.value, extras)

    def linearise(self, coordinates: Array, design: tuple[Any, Series]) -> Linearisation:
        """The confound weights are at their best, so holding them still leaves the gradient exact (Kaufman 1975)."""
        inner, series = self.inner.linearise(coordinates, design[0]), design[1]
        unbounded = self.axes(coordinates)
        found = series.whitened(unbounded, inner.predictions[0])
        observed, directions = series.block.observed, self.axes.directions
        _, slopes = jax.jvp(series.weights, (unbounded,), (jnp.ones_like(unbounded),))

        jacobian = series.whiten(found.weights, jnp.where(observed[..., None], inner.jacobians[0], 0))
        jacobian -= series.whiten(slopes, found.errors)[..., None] * directions[:, None]
        gradient = jnp.sum(slopes[0] / jnp.where(observed, found.weights[0], 1), axis=1)
        of_confounds = series.runs.split(series.whiten(slopes, series.block.confounds))
        gradient -= jnp.sum(found.regression * of_confounds, axis=(1, 2, 3))
        return Linearisation(
            (-series.whiten(found.weights, found.errors), *inner.predictions[1:]),
            (jacobian - series.explained(found, found.confounds, jacobian), *inner.jacobians[1:]),
            (*inner.terms, Terms(found.value, gradient @ directions, jnp.zeros((len(coordinates),) * 2))),
            inner.extras,
        )

    def report(self, coordinates: Array, covariance: Array, extras: Any, design: tuple[Any, Series]) -> Any:
        return self.inner.report(coordinates, covariance, extras, design[0])
