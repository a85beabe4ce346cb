"""Spike times as counts in bins."""

from collections.abc import Hashable
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, as_floats
from vbjax.gfa.groups import Groups, by_name, joined

MOST_COUNTS = 10**9
ROUNDING = 1e-6  # of a bin: 0.06 / 0.02 is just under 3


def bin_spikes(spikes: Any, bin_width: float, *, trials: Any = None, duration: Any = None) -> Groups:
    """Count each unit's spikes in bins [start + k width, start + (k + 1) width). A last part of a bin is left out.

    All times are in one unit, and that is the unit of the fit's timescales and delays.

    Args:
        spikes: by group, its units as a list, or by name in a dict or a Series.
        trials: each trial's (start, end), if a unit is one array of times on the session's clock.
        duration: of every trial or of each, if a unit is a list with an array of times from the start of each trial.
    """
    if not (isinstance(bin_width, Real) and 0 < float(bin_width) < np.inf):
        raise ValueError(f"bin_width must be a positive number; got {bin_width!r}.")
    if (trials is None) == (duration is None):
        raise TypeError("Give trials=[(start, end), ...] for times on one clock, or duration= for times by trial.")
    units = {name: _units(own, name) for name, own in by_name(spikes, "a list of units' spike times").items()}
    if trials is None:
        count, ends = len(next(iter(next(iter(units.values())).values()))), as_floats(duration, "duration")
        if ends.shape not in ((), (count,)):
            raise ValueError(f"duration has {ends.size} values, but the first unit has {count} trials.")
        trials = np.column_stack([np.zeros(count), np.broadcast_to(ends, count)])
    starts, lengths = _windows(trials, bin_width, sum(map(len, units.values())))
    edges = [
        start + (np.arange(length + 1) - ROUNDING) * bin_width for start, length in zip(starts, lengths, strict=True)
    ]

    def counts(unit: Any, name: str) -> Floats:
        if duration is not None and len(unit) != len(edges):
            raise ValueError(f"{name} has {len(unit)} trials, and the first unit has {len(edges)}.")
        times = [_times(unit, name)] * len(edges) if duration is None else [_times(own, name) for own in unit]
        return np.concatenate(
            [np.diff(own.searchsorted(at)) for own, at in zip(times, edges, strict=True)], dtype=float
        )

    parts = {
        group: np.column_stack([counts(unit, f"Unit {label!r} of group {group!r}") for label, unit in own.items()])
        for group, own in units.items()
    }
    if empty := [name for name, part in parts.items() if not part.any()]:
        raise ValueError(f"No spike of group {empty[0]!r} falls in any trial. Are all times in one unit, on one clock?")
    return replace(joined(parts, units, tuple(lengths.tolist())), bin_width=float(bin_width))


def _units(group: Any, name: Hashable) -> dict[Hashable, Any]:
    units = dict(group.items() if hasattr(group, "items") else enumerate(group))
    if not units:
        raise ValueError(f"Group {name!r} has no units.")
    if hasattr(group, "columns") or all(isinstance(unit, Real) for unit in units.values()):
        raise ValueError(
            f"Group {name!r} must hold an array of times for each unit. One unit is [times], and a table of spikes "
            "gives its units as table.groupby('unit')['time'].apply(list)."
        )
    return units


def _windows(trials: Any, bin_width: float, units: int) -> tuple[Floats, Any]:
    windows = as_floats(trials, "trials")
    if windows.ndim != 2 or windows.shape[1] != 2 or not windows.size or not np.isfinite(windows).all():
        raise ValueError(f"trials must be a finite (start, end) for each trial; got shape {windows.shape}.")
    lengths = np.floor((windows[:, 1] - windows[:, 0]) / bin_width + ROUNDING)
    if lengths.min() < 1:
        start, end = windows[lengths.argmin()]
        raise ValueError(
            f"Trial {lengths.argmin()} runs from {start:g} to {end:g}, which is less than one bin of {bin_width:g}. "
            "Are all times in one unit?"
        )
    if lengths.sum() * units > MOST_COUNTS:
        raise ValueError(
            f"That is {lengths.sum() * units:.2g} counts; the limit is {MOST_COUNTS:.0g}. Are all times in one unit?"
        )
    return windows[:, 0], lengths.astype(int)


def _times(values: Any, name: str) -> Floats:
    times = as_floats(values, name)
    if times.size != max(times.shape, default=1) and times.size:
        raise ValueError(f"{name} has shape {times.shape}; expected one array of times.")
    if np.isinf(times).any():
        raise ValueError(f"{name} has an infinite time.")
    return np.sort(times[~np.isnan(times)])
