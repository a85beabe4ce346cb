"""A user's data as padded arrays of (runs, steps, ...), and the checks that they suit the model."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from vbjax.core import runs
from vbjax.core.arrays import Floats, padded_size
from vbjax.core.data import Data
from vbjax.core.errors import listed
from vbjax.core.model import Model
from vbjax.inference.user.functions import Frozen, Signature


class Design(NamedTuple):
    inputs: dict[str, Any]
    values: dict[str, Any]  # by source; zero where not observed
    observed: dict[str, Any]  # by source, for each observation
    moves: Any  # false where the state is held

    @classmethod
    def of(cls, frozen: Frozen, data: Data, observations: Mapping[str, Floats]) -> "Design":
        moves, values, observed = np.ones(data.steps, bool), {}, {}
        for name, source in frozen.functions.sources:
            gaps = np.isnan(observations[name])
            values[name] = np.where(gaps, 0, observations[name]).astype(int if source.is_discrete else float)
            observed[name] = ~gaps.any(tuple(range(-source.data_axes, 0))) if source.data_axes else ~gaps
        for name in frozen.read_by_evolve.difference(frozen.feedback_names) | frozen.read_by_feedback:
            moves &= ~missing(observations[name] if name in observations else data.inputs[name])

        inputs, values, observed = (
            {name: by_run(own, data) for name, own in part.items()} for part in (data.inputs, values, observed)
        )
        return cls(inputs, values, observed, by_run(moves, data))


def by_run(series: Any, data: Data) -> Any:
    lengths, first = data.run_lengths or (len(series),), 0
    padded = np.zeros((len(lengths), _padded_steps(max(lengths)), *series.shape[1:]), series.dtype)
    for run, length in enumerate(lengths):
        padded[run, :length] = series[first : first + length]
        first += length
    return padded


_padded_steps = cache(partial(padded_size, multiple=16))


def end_to_end(padded: Any, data: Data) -> Any:
    """The reverse of `by_run`."""
    if not data.run_lengths:
        return padded[0, : data.steps]
    return np.concatenate([run[:length] for run, length in zip(padded, data.run_lengths, strict=False)])


def missing(values: Any) -> Any:
    """For each step, whether any of its values is."""
    gaps = np.isnan(values)
    return gaps if gaps.ndim == 1 else gaps.reshape(len(gaps), -1).any(axis=1)


def signature(arrays: Mapping[str, Any]) -> Signature:
    return tuple((name, values.shape[1:], values.dtype) for name, values in sorted(arrays.items()))


def prepared(model: Model, data: Any) -> Data:
    """One `Data` from one or from a list of runs, after the model's own preparation."""
    if isinstance(data, list | tuple):
        data = runs.join(data)
    if type(data) is not Data:
        raise TypeError(f"A vb.Model needs vb.Data({{source: values}}), or a list of them; got {type(data).__name__}.")
    return model.prepare(data) if model.prepare else data


def require_sources(model: Model, data: Data) -> None:
    if absent := [name for name in model.sources if name not in data.observations]:
        raise ValueError(f"The data have no source {listed(absent)}; they have {listed(data.observations)}.")
    if unused := [name for name in data.observations if name not in model.sources]:
        raise ValueError(f"The model has no source {listed(unused)}; leave it out of the data, or make it an input.")
    if empty := [name for name, values in data.observations.items() if np.isnan(values).all()]:
        raise ValueError(f"Source {listed(empty)} is all missing, at each of its {data.steps} steps.")


def require_valid_values(frozen: Frozen, data: Data) -> None:
    for name, source in frozen.functions.sources:
        try:
            if name in data.words:
                raise ValueError(f"numbers, but it holds the words {listed(data.words[name][:8])}")
            if name in data.observations:
                source.check(data.observations[name], frozen.shapes[name])
        except ValueError as error:
            raise ValueError(f"Source {name!r} is {type(source).__name__} and needs {error}.") from None
