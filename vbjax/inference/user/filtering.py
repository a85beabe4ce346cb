"""The extended Kalman filter and Rauch-Tung-Striebel smoother, for any mix of sources. Both are linear in the steps.

Predictions are linearised in the state about its forecast. Gaussian sources then give the update in closed form; with
other sources, Newton's method finds the mode of the state, and the step's evidence is the Laplace approximation there.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.inference.curvature import invert
from vbjax.inference.user.design import Design
from vbjax.inference.user.functions import Functions
from vbjax.inference.user.steps import masked, move

NEWTON_STEPS = 6
STEP_FRACTIONS = (1.0, 0.5, 0.25, 0.06)  # a full Newton step overshoots a logistic likelihood from its flat side


class Filtered(NamedTuple):
    """By step. States and predictions are flattened."""

    log_evidence: Array  # of this step's data, given those before
    forecast: Array  # of the predictions
    forecast_covariance: Array  # with the Gaussian sources' noise
    forecast_weight: Array  # its inverse, over what was observed
    mean: Array  # of the state, given the data up to this step
    covariance: Array
    next_mean: Array  # of the next state, given the same
    next_covariance: Array
    gain: Array  # the smoother's


class _Likelihood(NamedTuple):
    """One step's sources as a function of all their predictions in one vector."""

    functions: Functions
    row: Design
    shapes: list[tuple[int, ...]]
    precisions: Array  # by source; one for those that are not Gaussian

    def _parts(self, flat: Array) -> list[tuple]:
        parts, first = [], 0
        for index, ((name, source), shape) in enumerate(zip(self.functions.sources, self.shapes, strict=True)):
            count = math.prod(shape)
            own = flat[first : first + count].reshape(shape + flat.shape[1:])
            parts.append((source, own, self.row.values[name], self.row.observed[name], self.precisions[index]))
            first += count
        return parts

    def value(self, flat: Array) -> Array:
        total = jnp.zeros(())
        for source, prediction, value, observed, precision in self._parts(flat):
            if source.family == "gaussian":
                prediction, value = prediction * jnp.sqrt(precision), value * jnp.sqrt(precision)
            total += masked(observed, source.log_likelihood(prediction, value) + jnp.log(precision) / 2).sum()
        return total

    def score(self, flat: Array) -> Array:
        parts = self._parts(flat)
        return jnp.concatenate(
            [masked(seen, scale * source.score(at, value)).ravel() for source, at, value, seen, scale in parts]
        )

    def root(self, flat: Array, jacobian: Array) -> Array:
        rows = [
            masked(seen, jnp.sqrt(scale) * source.information_root(at, value, own[1])).reshape(-1, jacobian.shape[1])
            for (source, at, value, seen, scale), own in zip(self._parts(flat), self._parts(jacobian), strict=True)
        ]
        return jnp.concatenate(rows)

    def relevant(self, flat: Array) -> Array:
        """Zero for what is not observed, which may be undefined."""
        return jnp.concatenate(
            [masked(seen, own).reshape(-1, *flat.shape[1:]) for _, own, _, seen, _ in self._parts(flat)]
        )

    def noise_variances(self, flat: Array) -> Array:
        parts = self._parts(flat)
        return jnp.concatenate(
            [jnp.full(at.size, (source.family == "gaussian") / scale) for source, at, *_, scale in parts]
        )


def _times(left: Array, right: Array) -> Array:
    """A matrix product that fuses with its neighbours: these matrices are too small for a library call."""
    return jnp.sum(left[:, :, None] * right, axis=1)


def run_filter(
    functions: Functions, parameters: Array, precisions: Array, state_precision: Array, design: Design
) -> Filtered:
    """One run. The first state is `initial` exactly; its uncertainty is that of the parameters."""
    first = functions.initial(parameters)
    identity = jnp.eye(first.size)
    is_gaussian = all(source.family == "gaussian" for _, source in functions.sources)

    def step(carry: tuple[Array, ...], row: Design) -> tuple[tuple[Array, ...], Filtered]:
        mean, covariance, precision, log_determinant, is_uncertain = carry

        def observe(state: Array) -> tuple[Array, tuple[Array, ...]]:
            predictions = functions.observe(state.reshape(first.shape), parameters, row.inputs)
            return jnp.concatenate([own.ravel() for own in predictions]), predictions

        slope, predictions = jax.jacfwd(observe, has_aux=True)(mean)
        likelihood = _Likelihood(functions, row, [own.shape for own in predictions], precisions)
        forecast = likelihood.relevant(jnp.concatenate([own.ravel() for own in predictions]))
        slope = likelihood.relevant(slope) * is_uncertain

        def log_joint(shift: Array) -> Array:
            return likelihood.value(forecast + (slope * shift).sum(1)) - (shift[:, None] * precision * shift).sum() / 2

        def newton(shift: Array) -> tuple[Array, Array, Array]:
            at = forecast + (slope * shift).sum(1)
            root = likelihood.root(at, slope)
            updated, log_updated = invert(precision + _times(root.T, root))
            gradient = (slope.T * likelihood.score(at)).sum(1) - (precision * shift).sum(1)
            return (updated * gradient).sum(1), updated, log_updated

        def climb(shift: Array, _: None) -> tuple[Array, None]:
            trials = shift + jnp.outer(jnp.array(STEP_FRACTIONS), newton(shift)[0])
            return trials[jnp.argmax(jax.vmap(log_joint)(trials))], None

        shift = jnp.zeros_like(mean) if is_gaussian else lax.scan(climb, jnp.zeros_like(mean), length=NEWTON_STEPS)[0]
        last, updated, log_updated = newton(shift)
        shift, updated = shift + last, updated * is_uncertain
        log_evidence = log_joint(shift) - (log_updated + log_determinant) / 2

        root = likelihood.root(forecast, jnp.eye(len(forecast)))
        weight = _times(root.T, root)
        pull = _times(weight, slope)
        settled = updated if is_gaussian else newton(jnp.zeros_like(mean))[1]
        forecast_covariance = _times(_times(slope, covariance), slope.T) + jnp.diag(
            likelihood.noise_variances(forecast)
        )
        forecast_weight = weight - _times(_times(pull, settled), pull.T)

        def evolve(state: Array) -> tuple[Array, Array]:
            moved = move(functions, state.reshape(first.shape), parameters, row.inputs | row.values, row.moves).ravel()
            return moved, moved

        flow, next_mean = jax.jacfwd(evolve, has_aux=True)(mean + shift)
        cross = _times(updated, flow.T)
        next_covariance = _times(flow, cross)
        next_covariance = (next_covariance + next_covariance.T) / 2 + identity / state_precision
        next_precision, next_log_determinant = invert(next_covariance)
        return (next_mean, next_covariance, next_precision, next_log_determinant, jnp.ones(())), Filtered(
            log_evidence,
            forecast,
            forecast_covariance,
            forecast_weight,
            mean + shift,
            updated,
            next_mean,
            next_covariance,
            _times(cross, next_precision),
        )

    certain: tuple[Array, ...] = (first.ravel(), 0 * identity, identity, jnp.zeros(()), jnp.zeros(()))
    return lax.scan(step, certain, design)[1]


def smooth(filtered: Filtered) -> tuple[Array, Array, Array]:
    """The means, the covariances, and Cov(x[t], x[t + 1]) of the states given all the data."""

    def step(later: tuple[Array, Array], now: Filtered) -> tuple[tuple[Array, Array], tuple[Array, Array, Array]]:
        mean = now.mean + (now.gain * (later[0] - now.next_mean)).sum(1)
        covariance = now.covariance + _times(_times(now.gain, later[1] - now.next_covariance), now.gain.T)
        return (mean, covariance), (mean, covariance, _times(now.gain, later[1]))

    return lax.scan(step, (filtered.next_mean[-1], filtered.next_covariance[-1]), filtered, reverse=True)[1]
