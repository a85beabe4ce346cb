"""Digests of everything that decides a fit, by which a checkpoint knows it again."""

import dataclasses
import hashlib
import uuid
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import vbjax
from vbjax.inference.problem import Problem, Task
from vbjax.inference.user.tracing import CALLBACKS, trace

DIGEST_BYTES = 16
TRACED_STEPS = 2


def digest_of(*words: object) -> str:
    return hashlib.sha256(repr(words).encode()).hexdigest()[: 2 * DIGEST_BYTES]


class Contents:
    """Digests of values by content. It keeps each value that it has seen, so make a new one for each chunk."""

    def __init__(self) -> None:
        self._seen: dict[int, tuple[Any, str, bool]] = {}

    def __call__(self, value: Any) -> tuple[str, bool]:
        """The digest, and whether it covers the whole value: what a function computes cannot be read from it."""
        if value is None or isinstance(value, str | bytes | int | float):
            return repr(value), True
        if id(value) not in self._seen:
            self._seen[id(value)] = value, *self._digest(value)
        return self._seen[id(value)][1:]

    def _digest(self, value: Any) -> tuple[str, bool]:
        parts: Any
        if isinstance(value, np.ma.MaskedArray):
            parts = [value.data, np.ma.getmaskarray(value)]
        elif isinstance(value, np.ndarray) and value.dtype.hasobject:
            parts = [value.tolist()]
        elif isinstance(value, np.ndarray):
            return hashlib.sha256(value.tobytes() + f"{value.dtype.str}{value.shape}".encode()).hexdigest(), True
        elif isinstance(value, list | tuple):
            parts = value
        elif isinstance(value, Mapping):
            parts = [part for item in value.items() for part in item]
        elif dataclasses.is_dataclass(value) and type(value).__module__.startswith("vbjax."):  # others may hold code
            parts = [part for own in dataclasses.fields(value) for part in (own.name, getattr(value, own.name))]
        elif isinstance(value, np.generic | jax.Array):
            parts = [np.asarray(value)]
        elif hasattr(value, "iloc"):  # a pandas table or series, whose labels count too
            parts = [value.to_numpy(na_value=np.nan), [repr((axis.names, axis.tolist())) for axis in value.axes]]
        else:
            return "?", False
        found = list(map(self, parts))
        return digest_of(type(value).__name__, *[own for own, _ in found]), all(is_whole for _, is_whole in found)


class Programs:
    """Digests of what a user's model computes now: its functions, its sources' likelihoods and their derivatives."""

    def __init__(self) -> None:
        self._traced: dict[Any, str | None] = {}

    def __call__(self, problem: Problem) -> str | None:
        """None if the model calls back into Python, where anything may have changed."""
        # Every step runs the same functions, so subjects of any length share the trace of their first steps.
        first_steps = jax.tree.map(lambda leaf: leaf[:, :TRACED_STEPS], problem.design)
        arguments = problem.predictor, problem.variances, first_steps
        leaves, structure = jax.tree.flatten(arguments)
        form = structure, *[(leaf.shape, leaf.dtype) for leaf in leaves]
        if form not in self._traced:
            traced = trace(_evaluate, *arguments)
            self._traced[form] = traced.digest if traced.operations.isdisjoint(CALLBACKS) else None
        return self._traced[form]


def _evaluate(predictor: Any, coordinates: Any, design: Any) -> Any:
    found = predictor.linearise(coordinates, design)
    return found, predictor.report(coordinates, jnp.diag(coordinates), found.extras, design)


def identify(model: Any, given: Any, task: Task | None, contents: Contents, programs: Programs) -> str:
    """`given` is the data, start and settings. A fit that cannot be known again gets a random digest."""
    (of_model, is_plain), (of_given, is_whole) = contents(model), contents(given)
    words: list[str | None] = [vbjax.__version__, of_model, of_given if is_whole else None]
    if not is_plain and task is not None:
        # The arrays hold what the model's own `prepare` and `start` made of the data.
        words += [programs(task.problem), contents((task.prior, task.noise_prior, jax.tree.leaves(task.problem)))[0]]
    return digest_of(*words) if None not in words and (is_plain or task is not None) else uuid.uuid4().hex
