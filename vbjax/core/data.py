"""One subject's observations and inputs."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbjax.core.arrays import Floats, as_floats, frozen


@dataclass(frozen=True, eq=False, repr=False, init=False)
class Data:
    """Observations by source and inputs by name. Time is the first axis, and NaN means "not observed".

    The arrays are copied. Integer and boolean inputs keep their kind, so that a model can index with them.
    """

    observations: dict[str, Floats]
    inputs: dict[str, NDArray[Any]]

    def __init__(self, observations: Mapping[str, Any], inputs: Mapping[str, Any] | None = None) -> None:
        observed = {name: _series(values, f"Source {name!r}") for name, values in _named(observations, "observations")}
        given = {name: _input(values, f"Input {name!r}") for name, values in _named(inputs, "inputs")}
        if shared := observed.keys() & given.keys():
            raise ValueError(f"{min(shared)!r} names both a source and an input; rename one of them.")
        lengths = {name: len(values) for name, values in (observed | given).items()}
        if not lengths:
            raise ValueError("The data hold no observations and no inputs.")
        if len(set(lengths.values())) > 1:
            raise ValueError(f"Time is the first axis, so every array needs the same length; got {lengths}.")
        object.__setattr__(self, "observations", observed)
        object.__setattr__(self, "inputs", given)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return (self.inputs | self.observations)[name]

    @property
    def steps(self) -> int:
        return len(next(iter((self.observations or self.inputs).values())))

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
        return f"Data({self.steps} steps, sources={list(self.observations)}, inputs={list(self.inputs)})"


def _named(arrays: Mapping[str, Any] | None, what: str) -> list[tuple[str, Any]]:
    if arrays is None:
        return []
    if not hasattr(arrays, "items") or not all(isinstance(name, str) for name, _ in arrays.items()):
        raise TypeError(f"{what} must map names to arrays, as in {{'y': values}}; got {type(arrays).__name__}.")
    return list(arrays.items())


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
