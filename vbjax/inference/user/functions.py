"""Checks a user's `observe`, `evolve` and `initial`, and freezes them as one step of the model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vbjax.core.arrays import Shape
from vbjax.core.errors import listed, require_known
from vbjax.core.model import Model
from vbjax.core.sources import Source
from vbjax.inference.user.tracing import Traced, trace

# The name, shape and type of each array's row.
Signature = tuple[tuple[str, Shape, Any], ...]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Functions:
    """Each takes the flat unconstrained parameters. A static model's state is None."""

    initial: Traced  # (parameters) -> state
    observe: Traced  # (state, parameters, inputs) -> one prediction per source
    evolve: Traced  # (state, parameters, inputs and observations) -> state
    feedback: Traced | None  # (inputs and observations, key) -> further inputs, when simulating
    sources: tuple[tuple[str, Source], ...]
    likelihoods: tuple[Traced, ...]  # of the user's own sources, so that a global which they read keys compilation too


class Frozen(NamedTuple):
    functions: Functions
    shapes: dict[str, Shape]  # of each source's prediction
    state_size: int
    feedback_names: tuple[str, ...]
    read_by_observe: frozenset[str]
    read_by_evolve: frozenset[str]
    read_by_feedback: frozenset[str]


class _Watched(Mapping[str, Any]):
    """Notes which names are read, and explains one that is absent."""

    def __init__(self, contents: Mapping[str, Any], kind: str, where: str) -> None:
        self.contents, self.kind, self.where = contents, kind, where
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> Any:
        require_known([name], self.contents, self.kind, self.where)
        self.read.add(name)
        return self.contents[name]

    def get(self, name: str, default: Any = None) -> Any:
        self.read.update({name} & self.contents.keys())
        return self.contents.get(name, default)

    def __contains__(self, name: object) -> bool:
        return name in self.contents

    def __iter__(self) -> Iterator[str]:
        return iter(self.contents)

    def __len__(self) -> int:
        return len(self.contents)


@contextmanager
def _explained(where: str, parameters: Mapping[str, Any]) -> Iterator[None]:
    try:
        yield
    except KeyError as error:
        if parameters and error.args and isinstance(error.args[0], str):
            require_known(error.args[:1], parameters, "parameter", where)
        raise
    except TypeError as error:
        if isinstance(error, jax.errors.ConcretizationTypeError | jax.errors.TracerArrayConversionError):
            raise TypeError(
                f"{where} must be pure JAX: use jax.numpy in place of numpy or math, and jnp.where in place of if."
            ) from error
        if "Indexer must have integer" not in str(error):
            raise
        raise TypeError(
            f"{where} indexes with a real number. States, parameters and inputs with gaps are floats; use .astype(int)."
        ) from error


def freeze(
    model: Model, inputs: Signature, observed: Mapping[str, Shape], feedback: Callable[..., Any] | None = None
) -> Frozen:
    """`observed` gives the shape of one step's data, for the sources that have data."""
    layout = model.converted_priors.gaussian.layout
    vector = jax.ShapeDtypeStruct(model.converted_priors.gaussian.vector.shape, float)
    rows = {name: jax.ShapeDtypeStruct(shape, dtype) for name, shape, dtype in inputs}
    read: dict[str, set[str]] = {"observe": set(), "evolve": set(), "feedback": set()}
    shapes: dict[str, Shape] = {}
    states, fed = [], {}

    def call(function: Callable[..., Any], where: str, state: Any, vector: Array, values: dict[str, Array]) -> Any:
        watched, parameters = _Watched(values, "input", where), layout.natural(vector)
        with _explained(where, parameters):
            result = function(state, parameters, watched)
        read[where] = watched.read
        return result

    def initial(vector: Array) -> Array | None:
        parameters = layout.natural(vector)
        with _explained("initial", parameters):
            state = model.initial(parameters) if callable(model.initial) else model.initial
        state = None if state is None else _as_array(state, "initial")
        states.append(None if state is None else jax.ShapeDtypeStruct(state.shape, float))
        return state

    def observe(state: Any, vector: Array, values: dict[str, Array]) -> tuple[Array, ...]:
        returned = call(model.observe, "observe", state, vector, values)
        if not isinstance(returned, Mapping) or set(returned) != set(model.sources):
            actual = f"the keys {listed(returned)}" if isinstance(returned, Mapping) else "no dict"
            raise ValueError(
                f"observe must return a dict with the keys {listed(model.sources)}, but returned {actual}."
            )
        predictions = {name: _as_array(returned[name], "observe") for name in model.sources}
        for name, prediction in predictions.items():
            shapes[name] = prediction.shape
            _require_shape(name, model.sources[name], prediction.shape, observed.get(name))
        return tuple(predictions.values())

    def evolve(state: Any, vector: Array, values: dict[str, Array]) -> Array | None:
        if model.evolve is None:
            return None
        following = _as_array(call(model.evolve, "evolve", state, vector, values), "evolve")
        if following.shape != state.shape:
            raise ValueError(f"evolve returned shape {following.shape}; expected {state.shape}, the shape of initial.")
        return following

    def react(values: dict[str, Array], key: Array) -> dict[str, Array]:
        watched = _Watched(values, "input", "feedback")
        with _explained("feedback", {}):
            returned = feedback(watched, key) if feedback else {}
        if not isinstance(returned, Mapping):
            raise ValueError("feedback must return a dict of inputs.")
        if early := returned.keys() & (read["observe"] | model.sources.keys()):
            raise ValueError(f"feedback returned {listed(sorted(early))}, which is needed before the model responds.")
        read["feedback"] = watched.read
        fed.update({name: jax.typeof(jnp.asarray(value)) for name, value in returned.items()})
        return {name: jnp.asarray(value) for name, value in returned.items()}

    traced_initial = trace(initial, vector)
    traced_observe = trace(observe, states[0], vector, rows)
    for name, source in model.sources.items():
        rows[name] = jax.ShapeDtypeStruct(source.data_shape(shapes[name]), int if source.is_discrete else float)
    traced_feedback = trace(react, rows, jax.random.key(0)) if feedback else None
    rows |= {name: jax.ShapeDtypeStruct(value.shape, value.dtype) for name, value in fed.items()}
    traced_evolve = trace(evolve, states[0], vector, rows)
    likelihoods = tuple(
        trace(partial(_methods, source), jax.ShapeDtypeStruct(shapes[name], float), rows[name])
        for name, source in model.sources.items()
        if not type(source).__module__.startswith("vbjax.")
    )
    sources = tuple(model.sources.items())
    functions = Functions(traced_initial, traced_observe, traced_evolve, traced_feedback, sources, likelihoods)
    return Frozen(
        functions, shapes, 0 if states[0] is None else states[0].size, tuple(fed), *map(frozenset, read.values())
    )


def _methods(source: Source, prediction: Array, value: Array) -> tuple[Array, ...]:
    root = source.information_root(prediction, value, prediction[..., None])
    return (
        source.log_likelihood(prediction, value),
        source.score(prediction, value),
        root,
        source.expectation(prediction),
    )


def _require_shape(name: str, source: Source, shape: Shape, of_data: Shape | None) -> None:
    try:
        implied = source.data_shape(shape)
    except ValueError as error:
        raise ValueError(f"observe returned shape {shape} for {name!r}; expected {error}.") from None
    if of_data not in (None, implied):
        expected = (
            f"{of_data}, the shape of one step's data"
            if implied == shape
            else f"one for data of shape {of_data} at each step, and this suits {implied}"
        )
        raise ValueError(f"observe returned shape {shape} for {name!r}; expected {expected}.")


def _as_array(value: Any, where: str) -> Array:
    try:
        return jnp.asarray(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{where} must give an array of numbers; got {type(value).__name__}.") from error
