"""Runs a `vb.Model` forwards: its predictions given the data, or new data."""

from collections.abc import Callable, Iterator, Mapping
from itertools import islice
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Floats, Integers
from vbjax.core.data import Data
from vbjax.core.errors import listed
from vbjax.core.model import Model
from vbjax.core.runs import per_run_prior
from vbjax.inference.compilation import compiled
from vbjax.inference.user import design as designs
from vbjax.inference.user import steps
from vbjax.inference.user.design import Design, end_to_end
from vbjax.inference.user.functions import Frozen, Functions, freeze
from vbjax.inference.user.results import require_indices_in_range

WIDEST, MOST_STEPS = 128, 2**18  # data sets drawn at a time, and their steps together


def frozen_for(model: Model, data: Data, feedback: Callable[..., Any] | None = None) -> Frozen:
    shapes = {name: values.shape[1:] for name, values in data.observations.items()}
    frozen = freeze(model, designs.signature(data.inputs), shapes, feedback)
    designs.require_valid_values(frozen, data)
    return frozen


def predict(model: Model, vector: Floats, data: Data, states: Floats | None = None) -> dict[str, Floats]:
    """Without noise, with `evolve` reading the data's observations; or at the given states."""
    frozen = frozen_for(model, data)
    if absent := frozen.read_by_evolve & model.sources.keys() - data.observations.keys():
        raise ValueError(f"evolve reads {listed(sorted(absent))}, which the data lack; use vb.simulate to draw it.")
    design = _design(frozen, data, data.observations)
    padded = None if states is None else designs.by_run(states, data)
    arguments = frozen.functions, _by_run(model, vector, data), design, padded
    expectations, bad_index = jax.device_get(compiled(_predict, (), *arguments)(*arguments))
    require_indices_in_range(end_to_end(bad_index, data), frozen, data)
    return {name: end_to_end(values, data).copy() for name, values in zip(model.sources, expectations, strict=True)}


def draw(
    model: Model, frozen: Frozen, vectors: Floats, data: Data, sds: Floats, seeds: Integers
) -> Iterator[tuple[dict[str, Floats], dict[str, Any]]]:
    """For each row of the arrays: new observations at every step, and the inputs that feedback gave.

    `sds` are the noise's, by source and then for the states.
    """
    # A source with no observations at all only gives the design, and is drawn in full.
    seen = {name: values for name, values in data.observations.items() if not np.isnan(values).all()}
    design, count = _design(frozen, data, seen), len(vectors)
    width = 1 if count == 1 else max(1, min(WIDEST, MOST_STEPS // design.moves.size))
    parameters = _by_run(model, vectors, data)
    for first in range(0, count, width):
        rows = np.arange(first, first + width) % count
        arguments = frozen.functions, parameters[rows], design, sds[rows], seeds[rows]
        drawn = jax.device_get(compiled(_draw_each, (), *arguments)(*arguments))
        leaves, structure = jax.tree.flatten(drawn)
        for own in islice(zip(*leaves, strict=True), count - first):
            values, fed, bad_index = jax.tree.unflatten(structure, [end_to_end(padded, data) for padded in own])
            require_indices_in_range(bad_index, frozen, data.replace(observations=values, inputs=data.inputs | fed))
            yield {name: values[name].astype(float) for name in model.sources}, fed


def _design(frozen: Frozen, data: Data, observations: Mapping[str, Floats]) -> Design:
    blank = {
        name: np.zeros((data.steps, *source.data_shape(frozen.shapes[name])))
        for name, source in frozen.functions.sources
    }
    return Design.of(frozen, data, blank | dict(observations))


def _by_run(model: Model, vector: Floats, data: Data) -> Floats:
    return vector[..., per_run_prior(model.converted_priors.gaussian, model.per_run, len(data.run_lengths))[1]]


def _predict(functions: Functions, parameters: Array, design: Design, states: Any) -> tuple[tuple[Array, ...], Array]:
    states = steps.roll_out(functions, parameters, design) if states is None else states
    predictions = steps.observe_all(functions, states, parameters, design)
    return steps.expectations(functions, predictions), steps.bad_indices(functions, states, parameters, design)


def _draw_each(functions: Functions, parameters: Array, design: Design, sds: Array, seeds: Array) -> Any:
    return steps.over_runs(lambda own, sd, seed: _draw(functions, own, design, sd, seed), parameters, sds, seeds)


def _draw(functions: Functions, parameters: Array, design: Design, sds: Array, seed: Array) -> tuple[Any, Any, Array]:
    def one_run(parameters: Array, design: Design, keys: Array) -> Any:
        def step(state: Any, row: tuple[Design, Array]) -> tuple[Any, Any]:
            (inputs, blank, _, moves), key = row
            *keys, feedback_key, state_key = jax.random.split(key, len(functions.sources) + 2)
            values, predictions = {}, functions.observe(state, parameters, inputs)
            for (name, source), prediction, own, sd in zip(functions.sources, predictions, keys, sds, strict=False):
                if source.family == "gaussian":
                    values[name] = prediction + sd * source.draw(own, jnp.zeros_like(prediction))
                else:
                    values[name] = source.draw(own, prediction).astype(blank[name].dtype)
            fed = functions.feedback(inputs | values, feedback_key) if functions.feedback else {}
            following = steps.move(functions, state, parameters, inputs | values | fed, moves)
            if state is not None:
                following += sds[-1] * jax.random.normal(state_key, state.shape)
            is_defined = jnp.array([~jnp.isnan(prediction).any() for prediction in predictions])
            return following, (state, values, fed, is_defined)

        return lax.scan(step, functions.initial(parameters), (design, keys))[1]

    keys = jax.random.split(jax.random.key(seed), design.moves.shape)
    states, values, fed, is_defined = steps.over_runs(one_run, parameters, design, keys)
    bad_index = steps.bad_indices(functions, states, parameters, design._replace(values=values), fed)
    # A discrete draw from an undefined prediction would look like any other.
    for index, (name, _) in enumerate(functions.sources):
        values[name] = values[name] + steps.masked(~is_defined[..., index], jnp.full(values[name].shape, jnp.nan))
    return values, fed, bad_index
