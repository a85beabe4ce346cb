"""One subject's observations and inputs."""

import copy
import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate, pairwise
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from vbjax.core.arrays import Floats, as_floats, frozen


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Data:
    """Observations by source and inputs by name. Time is the first axis, and NaN means "not observed".

    The arrays are copied. Integer and boolean inputs keep their kind, so that a model can index with them.

    Attributes:
        words: for a source given as words, the word that each number stands for. Only a model that says how it maps
            them, such as those in `vb.behaviour`, accepts such a source.
        coding: for a source that a model has mapped, how.
        run_lengths: if these are several runs end to end, the steps in each.
    """

    observations: dict[str, Floats]
    inputs: dict[str, NDArray[Any]]
    words: dict[str, tuple[str, ...]] = field(default_factory=dict)
    coding: dict[str, str] = field(default_factory=dict)
    run_lengths: tuple[int, ...] = ()

    def __init__(self, observations: Mapping[str, Any], inputs: Mapping[str, Any] | None = None) -> None:
        observed, words = {}, {}
        for name, values in _named(observations, "observations"):
            if _holds_words(values):
                values, words[name] = _numbered(values)
            observed[name] = _series(values, f"Source {name!r}")
        given = {name: _input(values, f"Input {name!r}") for name, values in _named(inputs, "inputs")}
        if shared := observed.keys() & given.keys():
            raise ValueError(f"{min(shared)!r} names both a source and an input; rename one of them.")
        lengths = {name: len(values) for name, values in (observed | given).items()}
        if not lengths:
            raise ValueError("The data hold no observations and no inputs.")
        if len(set(lengths.values())) > 1:
            raise ValueError(f"Time is the first axis, so every array needs the same length; got {lengths}.")
        vars(self).update(observations=observed, inputs=given, words=words, coding={})

    def __getitem__(self, name: str) -> NDArray[Any]:
        return (self.inputs | self.observations)[name]

    @property
    def steps(self) -> int:
        return len(next(iter((self.observations or self.inputs).values())))

    @property
    def run_slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *accumulate(self.run_lengths or (self.steps,))])]

    def as_given(self, source: str) -> NDArray[Any]:
        """A source's values, as words if they were."""
        values = self.observations[source]
        if source not in self.words:
            return values
        return np.array([*self.words[source], None], object)[np.nan_to_num(values, nan=-1).astype(int)]

    def replace(self, **fields: Any) -> Self:
        """A copy with these fields changed, unchecked."""
        changed = copy.copy(self)
        vars(changed).pop("fingerprint", None)
        vars(changed).update(fields)
        return changed

    def rows(self, chosen: Any) -> "Data":
        """Some steps, as one run."""
        observations, inputs = (
            {name: frozen(values[chosen]) for name, values in part.items()} for part in (self.observations, self.inputs)
        )
        return self.replace(observations=observations, inputs=inputs, run_lengths=())

    @cached_property
    def fingerprint(self) -> str:
        """Identifies the observations: evidences can be compared only between equal fingerprints."""
        digest = hashlib.sha256()
        for values in self._identity():
            # Single precision, so that centring a series twice does not make it another series.
            with np.errstate(over="ignore"):
                digest.update(np.nan_to_num(values.astype(np.float32) + 0, nan=np.inf).tobytes())
            digest.update(str(values.shape).encode())
        return digest.hexdigest()[:16]

    def _identity(self) -> list[Floats]:
        return [self.observations[name] for name in sorted(self.observations)]

    def __repr__(self) -> str:
        runs = f" in {len(self.run_lengths)} runs" if self.run_lengths else ""
        contents = f"Data({self.steps} steps{runs}, sources={list(self.observations)}, inputs={list(self.inputs)})"
        return " ".join([contents, *self.coding.values()]).strip()


def _named(arrays: Mapping[str, Any] | None, what: str) -> list[tuple[str, Any]]:
    if arrays is None:
        return []
    if not hasattr(arrays, "items") or not all(isinstance(name, str) for name, _ in arrays.items()):
        raise TypeError(f"{what} must map names to arrays, as in {{'y': values}}; got {type(arrays).__name__}.")
    return list(arrays.items())


def _holds_words(values: Any) -> bool:
    array = np.asarray(values) if hasattr(values, "dtype") else np.asarray(values, object)
    return array.dtype.kind in "OUT" and any(isinstance(value, str) for value in array.flat)


def _numbered(values: Any) -> tuple[Any, tuple[str, ...]]:
    import pandas as pd

    cells = np.asarray(values, object)
    stripped = [None if pd.isna(cell) else str(cell).strip() or None for cell in cells.flat]
    codes, words = pd.factorize(np.array(stripped, object), sort=True)
    return np.where(codes < 0, np.nan, codes).reshape(cells.shape), tuple(words)


def _series(values: Any, name: str) -> Floats:
    series = as_floats(values, name)
    if series.ndim == 0 or series.size == 0:
        raise ValueError(f"{name} needs one row per step, but has shape {series.shape}.")
    if np.isinf(series).any():
        raise ValueError(f"{name} is infinite at step {np.argwhere(np.isinf(series))[0, 0]}; mark a gap with NaN.")
    return frozen(series)


def _input(values: Any, name: str) -> NDArray[Any]:
    series = _series(values, name)
    kind = np.asarray(values).dtype.kind
    if kind in "iub" and not np.isnan(series).any():
        return frozen(series.astype(bool if kind == "b" else np.int64))
    return series
