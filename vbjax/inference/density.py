"""A problem's exact densities, for sampling. A point is the coordinates and then the log precisions of the blocks."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.inference import precisions
from vbjax.inference.autocorrelation import Autocorrelated
from vbjax.inference.problem import CONFOUND_PRECISION, Block, Problem

LOG_2PI = math.log(2 * math.pi)


def log_joint(problem: Problem, point: Array) -> Array:
    """With every constant, and with the confound weights integrated out.

    Its integral over the coordinates that have a variance, and the precisions that are not fixed, is the evidence.
    """
    coordinates, log_precision = jnp.split(point, [len(problem.variances)])
    predictions, value, _ = problem.predictor.predict(coordinates, problem.design)
    variances = jnp.where(problem.variances > 0, problem.variances, 1)
    value -= jnp.where(problem.variances > 0, coordinates**2 / variances + jnp.log(variances) + LOG_2PI, 0).sum() / 2
    value += precisions.log_prior(problem.precision_priors, log_precision)
    value += problem.precision_priors.counts @ (log_precision - LOG_2PI) / 2
    for (block, precision), prediction in zip(_blocks(problem, log_precision), predictions, strict=True):
        errors = jnp.where(block.observed, block.values - prediction, 0)
        overlaps = precision * jnp.einsum("gtc,gt->gc", block.confounds, errors)
        certainty = _certainty(block, precision)
        value -= jnp.sum(precision * errors**2) / 2
        value += jnp.sum(overlaps**2 / certainty - jnp.log(certainty / CONFOUND_PRECISION)) / 2
    return value


class _Drawn(NamedTuple):
    """A block, given confound weights drawn from their posterior at the point. Each is (series, samples)."""

    errors: Array  # data less prediction less confounds
    innovations: Array  # the same, whitened to unit variance
    log_scale: Array  # of that whitening
    noise: Array  # a fresh draw of the errors


def pointwise(problem: Problem, point: Array, key: Array) -> tuple[Array, ...]:
    """Per block, each sample's log likelihood, given the one before if the noise is autocorrelated; zero in gaps."""
    return tuple(
        jnp.where(block.observed, drawn.log_scale - (drawn.innovations**2 + LOG_2PI) / 2, 0)
        for block, drawn in _draws(problem, point, key)
    )


def replicate(problem: Problem, point: Array, key: Array) -> tuple[Array, ...]:
    """Per block, new values with fresh noise; NaN in gaps."""
    return tuple(
        jnp.where(block.observed, block.values - drawn.errors + drawn.noise, jnp.nan)
        for block, drawn in _draws(problem, point, key)
    )


def _blocks(problem: Problem, log_precision: Array) -> Iterator[tuple[Block, Array]]:
    first = 0
    for block in problem.blocks:
        yield block.flattened(), jnp.exp(log_precision[first : first + len(block.values), None])
        first += len(block.values)


def _certainty(block: Block, precision: Array) -> Array:
    """The posterior precision of each confound weight."""
    return precision * jnp.sum(block.confounds**2, axis=1) + CONFOUND_PRECISION


def _draws(problem: Problem, point: Array, key: Array) -> Iterator[tuple[Block, _Drawn]]:
    coordinates, log_precision = jnp.split(point, [len(problem.variances)])
    predictor, design = problem.predictor, problem.design
    inner = (predictor.inner, design[0]) if isinstance(predictor, Autocorrelated) else (predictor, design)
    predictions = inner[0].predict(coordinates, inner[1]).predictions
    for index, (block, precision) in enumerate(_blocks(problem, log_precision)):
        shocks = jax.random.normal(jax.random.fold_in(key, index), (2, *block.values.shape)) / jnp.sqrt(precision)
        if index == 0 and isinstance(predictor, Autocorrelated):
            series = design[1]
            found = series.whitened(predictor.axes(coordinates), predictions[0])
            confounds = series.runs.split(series.block.confounds)
            errors = found.errors - series.explained(found, confounds, shocks[0, ..., None])[..., 0]
            block, white, scale = series.block, series.whiten(found.weights, errors), found.weights[0]
            noise = _coloured(shocks[1], *found.weights)
        else:
            errors, certainty = (
                jnp.where(block.observed, block.values - predictions[index], 0),
                _certainty(block, precision),
            )
            # Regressing noise on the confounds gives their weights the posterior's spread.
            weights = precision * jnp.einsum("gtc,gt->gc", block.confounds, errors + shocks[0]) / certainty
            white = errors = errors - jnp.einsum("gtc,gc->gt", block.confounds, weights)
            scale, noise = jnp.ones(()), shocks[1]
        yield block, _Drawn(errors, white * jnp.sqrt(precision), jnp.log(scale**2 * precision) / 2, noise)


def _coloured(white: Array, own: Array, before: Array) -> Array:
    def step(last: Array, now: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        value = jnp.where(now[1] > 0, (now[0] + now[2] * last) / now[1], last)
        return value, value

    return lax.scan(step, jnp.zeros(len(white)), (white.T, own.T, before.T))[1].T
