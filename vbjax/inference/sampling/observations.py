"""Each observation of a `vb.Model` at one point: its log likelihood, and a new draw of it.

`evolve` reads the real data throughout, so a learner's draw is of the next choice, given what really came before.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.stats import norm

from vbjax.core.sources import Source
from vbjax.inference.problem import Problem
from vbjax.inference.user import steps
from vbjax.inference.user.design import Design
from vbjax.inference.user.filtering import run_filter
from vbjax.inference.user.functions import Functions
from vbjax.inference.user.stochastic import Stochastic

BySource = dict[str, tuple[Array, Array]]  # each (runs, steps, ...)


def after_the_data(problem: Problem, point: Array, seed: Array) -> BySource:
    return _observe(problem, point, seed, _smoothed_path)


def before_the_data(problem: Problem, point: Array, seed: Array) -> BySource:
    return _observe(problem, point, seed, _free_path)


def _observe(problem: Problem, point: Array, seed: Array, path: Any) -> BySource:
    predictor: Any = problem.predictor
    functions, design = predictor.functions, problem.design
    coordinates, logs = jnp.split(point, [len(problem.variances)])
    parameters, (key, *keys) = (
        predictor.axes(coordinates),
        jax.random.split(jax.random.key(seed), 1 + len(functions.sources)),
    )
    names = [name for name, source in functions.sources if source.family == "gaussian"]
    if isinstance(predictor, Stochastic):
        names, logs = [name for name, _ in functions.sources], predictor.log_precisions.axes(coordinates)
        runs = parameters, design, jax.random.split(key, design.moves.shape)
        states = lax.map(lambda run: path(functions, jnp.exp(logs), *run), runs)
    else:
        states = steps.roll_out(functions, parameters, design)
    found, predictions = {}, steps.observe_all(functions, states, parameters, design)
    for (name, source), prediction, own in zip(functions.sources, predictions, keys, strict=True):
        values = design.values[name]
        if source.family == "gaussian":
            sd = jnp.exp(-logs[names.index(name)] / 2)
            found[name] = norm.logpdf(values, prediction, sd), prediction + sd * jax.random.normal(own, values.shape)
        else:
            found[name] = (
                source.log_likelihood(prediction, values),
                _drawn(source, own, prediction).astype(values.dtype),
            )
    return found


def _drawn(source: Source, key: Array, predictions: Array) -> Array:
    """A source draws one step at a time, as in a simulation."""
    by_step = predictions.reshape(-1, *predictions.shape[2:])
    drawn = lax.map(lambda step: source.draw(*step), (jax.random.split(key, len(by_step)), by_step))
    return drawn.reshape(*predictions.shape[:2], *drawn.shape[1:])


def _smoothed_path(functions: Functions, precisions: Array, parameters: Array, design: Design, keys: Array) -> Array:
    moments = run_filter(functions, parameters, precisions[:-1], precisions[-1], design).moments

    def step(later: Array, now: tuple[Any, Array]) -> tuple[Array, Array]:
        state = jax.random.multivariate_normal(now[1], *given_the_next(now[0], later), method="svd")
        return state, state

    key = jax.random.fold_in(keys[0], 1)
    last = jax.random.multivariate_normal(key, moments.next_mean[-1], moments.next_covariance[-1])
    return lax.scan(step, last, (moments, keys), reverse=True)[1].reshape(-1, *functions.initial(parameters).shape)


def given_the_next(moments: Any, later: Array) -> tuple[Array, Array]:
    """The smoother's mean and covariance of a state, given the one after it."""
    gain = moments.gain
    return moments.mean + (
        later - moments.next_mean
    ) @ gain.T, moments.covariance - gain @ moments.next_covariance @ gain.T


def _free_path(functions: Functions, precisions: Array, parameters: Array, design: Design, keys: Array) -> Array:
    def step(state: Array, now: tuple[Design, Array]) -> tuple[Array, Array]:
        row, key = now
        moved = steps.move(functions, state, parameters, row.inputs | row.values, row.moves)
        return moved + jax.random.normal(key, state.shape) / jnp.sqrt(precisions[-1]), state

    return lax.scan(step, functions.initial(parameters), (design, keys))[1]
