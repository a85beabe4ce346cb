"""One step of a user's model, and the reports that deterministic and stochastic models share."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import checkify

from vbjax.inference.user.design import Design
from vbjax.inference.user.functions import Functions


class Report(NamedTuple):
    """Each array is (runs, steps, ...)."""

    expectations: tuple[Array, ...]
    expectation_sds: tuple[Array, ...]
    log_likelihoods: dict[str, Array]  # of the sources that are not Gaussian
    bad_index: Array
    is_steep: tuple[Array, ...]  # by source: whether a derivative is not finite
    states: Any
    state_sd: Any
    state_covariance: Any = None
    lagged_state_covariance: Any = None
    log_precisions: Any = None  # a stochastic model's (means, variances), which have no run or step


def move(functions: Functions, state: Any, parameters: Array, values: dict[str, Array], moves: Array) -> Any:
    if state is None:
        return None
    # Safe values go in first: a `where` afterwards would leave NaN in reverse-mode gradients.
    safe = {name: jnp.where(moves, value, jnp.zeros_like(value)) for name, value in values.items()}
    return jnp.where(moves, functions.evolve(state, parameters, safe), state)


def roll_out(functions: Functions, parameters: Array, design: Design) -> Any:
    """The states of each run without noise, from its own row of `parameters`; None for a static model."""

    def one_run(parameters: Array, design: Design) -> Any:
        def step(state: Any, row: Design) -> tuple[Any, Any]:
            return move(functions, state, parameters, row.inputs | row.values, row.moves), state

        first = functions.initial(parameters)
        return None if first is None else lax.scan(step, first, design)[1]

    return over_runs(one_run, parameters, design)


def observe_all(functions: Functions, states: Any, parameters: Array, design: Design) -> tuple[Array, ...]:
    """Every step at once, outside the sequential loop."""
    steps = design.moves.shape[1]
    return over_runs(jax.vmap(functions.observe, (0, None, 0), axis_size=steps), states, parameters, design.inputs)


def over_runs(function: Any, *arguments: Any) -> Any:
    """A single run is not vectorised, which would turn its cheap indexing into gathers and scatters."""
    if len(jax.tree.leaves(arguments)[0]) > 1:
        return jax.vmap(function)(*arguments)
    return jax.tree.map(lambda leaf: leaf[None], function(*jax.tree.map(lambda leaf: leaf[0], arguments)))


def masked(observed: Array, values: Array) -> Array:
    """Zero where not observed. `values` may have further axes."""
    return jnp.where(observed.reshape(observed.shape + (1,) * (values.ndim - observed.ndim)), values, 0)


def spread(jacobian: Array, covariance: Array) -> Array:
    """The variance that the parameters' uncertainty gives each element."""
    return jnp.sum(jacobian @ covariance * jacobian, axis=-1)


def are_steep(jacobians: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(~jnp.isfinite(jacobian).reshape(*jacobian.shape[:2], -1).all(-1) for jacobian in jacobians)


def expectations(functions: Functions, predictions: tuple[Array, ...]) -> tuple[Array, ...]:
    return tuple(source.expectation(own) for (_, source), own in zip(functions.sources, predictions, strict=True))


def log_likelihoods(functions: Functions, predictions: tuple[Array, ...], design: Design) -> dict[str, Array]:
    return {
        name: jnp.where(design.observed[name], source.log_likelihood(prediction, design.values[name]), jnp.nan)
        for (name, source), prediction in zip(functions.sources, predictions, strict=True)
        if source.family != "gaussian"
    }


def bad_indices(functions: Functions, states: Any, parameters: Array, design: Design, fed: Any = None) -> Array:
    """The steps at which a function that counts indexes out of range, where JAX would clamp or drop without a word."""

    def fails(function: Any, *arguments: Any) -> Array:
        if not any(word in name for name in function.operations for word in ("gather", "scatter", "dynamic_")):
            return jnp.asarray(False)  # nothing to check, and checkify cannot follow every loop
        error, _ = checkify.checkify(function, checkify.index_checks)(*arguments)
        return jnp.array(
            [False, *(leaf for leaf in jax.tree.leaves(error) if jnp.result_type(leaf) == jnp.bool_)]
        ).any()

    def step(state: Any, parameters: Array, row: Design, fed: Any) -> Array:
        is_observed = jnp.array([seen.any() for seen in row.observed.values()]).any()
        in_observe = is_observed & fails(functions.observe, state, parameters, row.inputs)
        values = row.inputs | row.values | (fed or {})
        in_feedback = functions.feedback is not None and fails(
            functions.feedback, row.inputs | row.values, jax.random.key(0)
        )
        return in_observe | (row.moves & (in_feedback | fails(functions.evolve, state, parameters, values)))

    return over_runs(jax.vmap(step, (0, None, 0, 0)), states, parameters, design, fed)
