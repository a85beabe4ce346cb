"""The extended Kalman filter, for any mix of sources. It is linear in the steps.

Predictions are linearised in the state about its forecast. Gaussian sources then update the state in closed form, and
the other observations follow one at a time, by quadrature.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.core.sources import Source
from vbjax.inference.curvature import invert
from vbjax.inference.smoothing import Moments, times
from vbjax.inference.user.design import Design
from vbjax.inference.user.functions import Functions
from vbjax.inference.user.quadrature import match
from vbjax.inference.user.steps import masked, move


class Forecast(NamedTuple):
    """What one step says about the parameters."""

    log_evidence: Array  # of this step's data, given those before
    mean: Array  # of the Gaussian observations
    covariance: Array
    information_root: Array  # of the others


class Filtered(NamedTuple):
    """By step."""

    forecast: Forecast
    weight: Array  # the inverse of the forecast's covariance, over what was observed
    moments: Moments


class _State(NamedTuple):
    mean: Array
    covariance: Array
    precision: Array
    log_determinant: Array  # of the covariance
    is_uncertain: Array  # false at the first step, where the precision is a placeholder


def run_filter(
    functions: Functions, parameters: Array, precisions: Array, state_precision: Array, design: Design
) -> Filtered:
    """One run. The first state is `initial` exactly; its uncertainty is that of the parameters."""
    first = functions.initial(parameters)
    identity = jnp.eye(first.size)

    def step(state: _State, row: Design) -> tuple[_State, Filtered]:
        def observe(at: Array) -> tuple[tuple[Array, ...], ...]:
            return (functions.observe(at.reshape(first.shape), parameters, row.inputs),) * 2

        def evolve(at: Array) -> tuple[Array, ...]:
            return (
                move(functions, at.reshape(first.shape), parameters, row.inputs | row.values, row.moves).ravel(),
            ) * 2

        gaussian = [jnp.zeros((0, 4 + first.size))]
        others: list[tuple[Source, tuple[Array, ...]]] = []
        linearised = jax.jacfwd(observe, has_aux=True)(state.mean)
        for (name, source), slope, prediction, precision in zip(
            functions.sources, *linearised, precisions, strict=True
        ):
            values, observed = row.values[name], row.observed[name]
            slope, prediction = masked(observed, slope) * state.is_uncertain, masked(observed, prediction)
            if source.family == "gaussian":
                columns = [jnp.ravel(part) for part in jnp.broadcast_arrays(values, observed, precision, prediction)]
                gaussian.append(jnp.column_stack([*columns, slope.reshape(-1, first.size)]))
            else:
                parts = values, observed, prediction, slope
                others.append((source, tuple(part.reshape(-1, *part.shape[observed.ndim :]) for part in parts)))

        shift, covariance, forecast, weight = _gaussian_update(state, jnp.concatenate(gaussian))
        for source, observations in others:
            update: Any = partial(_other_update, source)
            scanned: Any = lax.scan(update, (shift, covariance), observations)
            (shift, covariance), (logs, roots) = scanned
            roots = jnp.append(forecast.information_root, roots)
            forecast = forecast._replace(log_evidence=forecast.log_evidence + logs.sum(), information_root=roots)

        flow, next_mean = jax.jacfwd(evolve, has_aux=True)(state.mean + shift)
        cross = times(covariance, flow.T)
        next_covariance = times(flow, cross)
        next_covariance = (next_covariance + next_covariance.T) / 2 + identity / state_precision
        following = _State(next_mean, next_covariance, *invert(next_covariance), jnp.ones(()))
        gain = times(cross, following.precision)
        moments = Moments(state.mean + shift, covariance, next_mean, next_covariance, gain)
        return following, Filtered(forecast, weight, moments)

    return lax.scan(step, _State(first.ravel(), 0 * identity, identity, jnp.zeros(()), jnp.zeros(())), design)[1]


def _gaussian_update(state: _State, table: Array) -> tuple[Array, Array, Forecast, Array]:
    """From a row per observation: its value, whether it was observed, its precision, its prediction and its slope."""
    (values, observed, precisions, predictions), slope = table[:, :4].T, table[:, 4:]
    weights, errors = observed * precisions, values - predictions
    pull = weights[:, None] * slope
    covariance, log_determinant = invert(state.precision + times(slope.T, pull))
    shift = (covariance * (pull.T * errors).sum(1)).sum(1)
    misfit = (
        jnp.sum(weights * (errors - (slope * shift).sum(1)) ** 2) + (shift[:, None] * state.precision * shift).sum()
    )
    log_evidence = (
        jnp.sum(observed * jnp.log(precisions / (2 * jnp.pi))) - misfit - log_determinant - state.log_determinant
    ) / 2
    spread = times(times(slope, state.covariance), slope.T) + jnp.diag(1 / precisions)
    weight = jnp.diag(weights) - times(times(pull, covariance), pull.T)
    return shift, covariance * state.is_uncertain, Forecast(log_evidence, predictions, spread, jnp.zeros(0)), weight


def _other_update(
    source: Source, so_far: tuple[Array, Array], observation: tuple[Array, ...]
) -> tuple[tuple[Array, Array], Any]:
    (shift, covariance), (value, observed, prediction, slope) = so_far, observation
    matched = match(source, value, prediction + slope @ shift, slope, covariance)
    updated = shift + masked(observed, matched.shift), jnp.where(observed, matched.covariance, covariance)
    return updated, (masked(observed, matched.log_evidence), masked(observed, matched.information_root))
