"""Lays time-stamped streams on one grid."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers, as_floats
from vbjax.core.data import Data
from vbjax.core.errors import require_known

MOST_STEPS = 10_000_000


def align(
    observations: Mapping[str, Any],
    inputs: Mapping[str, Any] | None = None,
    *,
    dt: float,
    start: float = 0.0,
    hold: Collection[str] = (),
) -> Data:
    """Put each sample on the nearest step of a grid, where step t is at `start + t * dt`.

    Args:
        observations, inputs: by name, (times, values), or a pandas Series or DataFrame indexed by time.
        hold: inputs that keep their value until their next sample. The others are zero between samples, and sources
            are not observed there.
    """
    if not dt > 0:
        raise ValueError(f"dt must be positive; got {dt}.")
    inputs, hold = inputs or {}, [hold] if isinstance(hold, str) else hold
    require_known(hold, inputs, "input", "hold")
    sampled, given = (
        {name: _place(name, stream, dt, start) for name, stream in part.items()} for part in (observations, inputs)
    )
    length = 1 + max((int(steps.max(initial=0)) for steps, _ in [*sampled.values(), *given.values()]), default=0)

    def spread(name: str, steps: Integers, values: Any, between: float) -> Any:
        grid = np.full((length, *values.shape[1:]), between, np.result_type(values, between))
        grid[steps] = values
        if name in hold:
            latest = np.maximum.accumulate(np.where(np.isin(np.arange(length), steps), np.arange(length), 0))
            return grid[latest]
        return grid

    return Data(
        {name: spread(name, *stream, np.nan) for name, stream in sampled.items()},
        {name: spread(name, *stream, 0) for name, stream in given.items()},
    )


def _place(name: str, stream: Any, dt: float, start: float) -> tuple[Integers, Floats]:
    if hasattr(stream, "to_numpy"):
        stream = stream.index, stream
    if not isinstance(stream, tuple | list) or len(stream) != 2:
        raise TypeError(f"Stream {name!r} must be (times, values), or a pandas Series indexed by time.")
    times, values = as_floats(stream[0], f"The times of {name!r}"), as_floats(stream[1], f"Stream {name!r}")
    if times.ndim != 1 or values.shape[:1] != times.shape:
        raise ValueError(f"Stream {name!r} has times of shape {times.shape} and values of shape {values.shape}.")
    if np.asarray(stream[1]).dtype.kind in "iub" and not np.isnan(values).any():
        values = values.astype(np.int64)
    # A missed response has neither a time nor a value.
    kept = ~(np.isnan(times) & np.isnan(values).all(axis=tuple(range(1, values.ndim))))
    times, values = times[kept], values[kept]
    steps = np.floor((times - start) / dt + 0.5)
    if (outside := ~((steps >= 0) & (steps < MOST_STEPS))).any():
        raise ValueError(
            f"Stream {name!r} has a sample at {times[outside][0]:g}, outside the grid, which starts at {start:g} and "
            f"has at most {MOST_STEPS:,} steps of {dt:g}."
        )
    order = np.argsort(times)
    if len(shared := np.flatnonzero(np.diff(steps[order]) == 0)):
        first, second = times[order][shared[0] : shared[0] + 2]
        raise ValueError(
            f"The samples of {name!r} at {first:g} and {second:g} would share step {steps[order][shared[0]]:g}; "
            "use a smaller dt, or remove one."
        )
    return steps.astype(int), values
