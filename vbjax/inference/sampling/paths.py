"""How far a stochastic model's filter is from its exact likelihood, by a particle filter over the hidden states.

The particles run backwards through the smoother's own Gaussian, each step weighted by the true densities over those
that the filter assumed. The estimate of exact / filtered likelihood is unbiased, and is exactly 1 in a linear model.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.scipy.special import logsumexp
from jax.scipy.stats import multivariate_normal, norm

from vbjax.inference.problem import Problem
from vbjax.inference.sampling.observations import given_the_next
from vbjax.inference.user import steps
from vbjax.inference.user.design import Design
from vbjax.inference.user.filtering import run_filter
from vbjax.inference.user.functions import Functions

PARTICLES = 64


def log_ratio(problem: Problem, point: Array, seed: Array) -> Array:
    predictor: Any = problem.predictor
    precisions = jnp.exp(predictor.log_precisions.axes(point))
    keys = jax.random.split(jax.random.key(seed), problem.design.moves.shape)
    runs = predictor.axes(point), problem.design, keys
    return lax.map(lambda run: _of_run(predictor.functions, precisions, *run), runs).sum()


def _of_run(functions: Functions, precisions: Array, parameters: Array, design: Design, keys: Array) -> Array:
    filtered = run_filter(functions, parameters, precisions[:-1], precisions[-1], design)
    moments, first = filtered.moments, functions.initial(parameters)

    def of_data(state: Array, row: Design) -> Array:
        total = jnp.zeros(())
        predictions = functions.observe(state.reshape(first.shape), parameters, row.inputs)
        for (name, source), prediction, precision in zip(functions.sources, predictions, precisions, strict=False):
            if source.family == "gaussian":
                logs = norm.logpdf(row.values[name], prediction, precision**-0.5)
            else:
                logs = source.log_likelihood(prediction, row.values[name])
            total += steps.masked(row.observed[name], logs).sum()
        return total

    def of_move(state: Array, later: Array, row: Design) -> Array:
        moved = steps.move(functions, state.reshape(first.shape), parameters, row.inputs | row.values, row.moves)
        return norm.logpdf(later, moved.ravel(), precisions[-1] ** -0.5).sum()

    def step(later: Array, now: tuple[Any, ...]) -> tuple[Array, Array]:
        row, own, prior_mean, prior_covariance, key = now
        draw_key, choice_key = jax.random.split(key)
        centres, spread = given_the_next(own, later)
        states = jax.random.multivariate_normal(draw_key, centres, spread)
        logs = (
            jax.vmap(of_data, (0, None))(states, row)
            + jax.vmap(of_move, (0, 0, None))(states, later, row)
            + multivariate_normal.logpdf(states, prior_mean, prior_covariance)
            - multivariate_normal.logpdf(later, own.next_mean, own.next_covariance)
            - multivariate_normal.logpdf(states, centres, spread)
        )
        logs = jnp.where(jnp.isnan(logs), -jnp.inf, logs)
        edges = jnp.cumsum(jax.nn.softmax(logs))
        places = (jax.random.uniform(choice_key) + jnp.arange(PARTICLES)) / PARTICLES
        return states[(places[:, None] > edges[:-1]).sum(axis=1)], logsumexp(logs) - jnp.log(PARTICLES)

    # The first state is known, so the filter is exact at the first step, which is left out.
    last = jax.random.multivariate_normal(keys[0], moments.next_mean[-1], moments.next_covariance[-1], (PARTICLES,))
    rows, own = jax.tree.map(lambda leaf: leaf[1:], (design, moments))
    by_step = rows, own, moments.next_mean[:-1], moments.next_covariance[:-1], keys[1:]
    return jnp.sum(lax.scan(step, last, by_step, reverse=True)[1] - filtered.forecast.log_evidence[1:])
