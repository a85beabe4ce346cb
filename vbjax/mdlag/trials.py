"""mDLAG's data, from arrays or lists of trials, with the usual preprocessing."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, frozen
from vbjax.core.errors import require_count
from vbjax.gfa.groups import Groups, by_name, joined, matrix, swapped, where

LAYOUT = "(trials, time, features), or a list of (time, features)"
STEPS = "square_root", "subtract_psth", "subtract_trial_mean", "standardise"
CLEAR = 7  # standard errors


def prepare(
    data: Any,
    *,
    features_axis: int | None = None,
    min_mean: float | None = None,
    drop_silent: bool = False,
    square_root: bool = False,
    subtract_psth: bool = False,
    subtract_trial_mean: bool = False,
    standardise: bool = False,
    segment: int | None = None,
) -> Groups:
    """Check groups of trials, and preprocess them in the order of these arguments. `vb.fit` checks raw data itself.

    Trials that are padded at the end with NaN are cut to their lengths.

    Args:
        features_axis: -2 for trials of (features, time), as in MATLAB, or -1 to state that the features are last.
        min_mean: drops features whose mean in a bin is lower, such as units that rarely fire.
        drop_silent: drops features that never change, which a fit would refuse.
        square_root: of counts, to even out their variance.
        subtract_psth: removes from each bin its mean over the trials.
        subtract_trial_mean: removes from each trial its mean over time.
        standardise: gives each feature a mean of 0 and a standard deviation of 1.
        segment: cuts trials into pieces of this many bins, which count as independent; what is left is a shorter one.
    """
    groups = data if isinstance(data, Groups) else _joined(by_name(data, LAYOUT), features_axis)
    if groups.lengths is None:
        raise ValueError(f"These data have no trials; each group must be {LAYOUT}.")
    if min_mean is not None:
        groups = groups.keeping(groups.values.mean(axis=0) >= min_mean)
    if drop_silent:
        groups = groups.without_silent()
    values, lengths = groups.values, np.array(groups.lengths)
    trial = np.repeat(np.arange(len(lengths)), lengths)
    if square_root:
        if (negative := values < 0).any():
            raise ValueError(
                f"square_root is for counts, but there are negative values in {groups.named(negative.any(axis=0))}."
            )
        values = np.sqrt(values)
    if subtract_psth:
        values = _less_means(values, np.arange(len(values)) - (np.cumsum(lengths) - lengths)[trial])
    if subtract_trial_mean:
        values = _less_means(values, trial)
    if standardise:
        values = (values - values.mean(axis=0)) / np.where(values.std(axis=0) > 0, values.std(axis=0), 1)
    if segment is not None:
        require_count("segment", segment, 3)
        origins = np.repeat(groups.origins or range(len(lengths)), -(-lengths // segment))
        lengths = np.array([min(segment, length - first) for length in lengths for first in range(0, length, segment)])
        groups = replace(groups, origins=tuple(origins.tolist()))
    steps = (*groups.steps, *compress(STEPS, (square_root, subtract_psth, subtract_trial_mean, standardise)))
    return replace(groups, values=frozen(values), lengths=tuple(lengths.tolist()), steps=steps)


def _less_means(values: Floats, kinds: Any) -> Floats:
    sums = np.zeros((kinds.max() + 1, values.shape[1]))
    np.add.at(sums, kinds, values)
    return values - (sums / np.bincount(kinds)[:, None])[kinds]


def _joined(data: Mapping[Hashable, Any], features_axis: int | None) -> Groups:
    trials, labels = {}, {}
    for name, own in data.items():
        if not hasattr(own, "__len__") or not len(own) or getattr(own, "ndim", 3) not in (1, 3):
            raise ValueError(f"Group {name!r} has shape {np.shape(own)}; expected {LAYOUT}. One trial is [y].")
        own = list(own)
        axis = features_axis
        if hasattr(own[0], "columns"):
            if axis == -2:
                own, axis = [trial.T for trial in own], -1
            labels[name] = own[0].columns.tolist()
            own = [_in_order(trial, labels[name], f"Trial {at} of group {name!r}") for at, trial in enumerate(own)]
        trials[name] = [
            _unpadded(matrix(trial, f"Trial {at} of group {name!r}", "(time, features)", axis))
            for at, trial in enumerate(own)
        ]
    lengths = _shared_lengths(trials, may_be_swapped=features_axis is None)
    groups = joined({name: np.concatenate(own) for name, own in trials.items()}, labels, lengths)
    if (gaps := np.isnan(groups.values)).any():
        raise ValueError(
            f"mDLAG needs every feature in every bin, but there is NaN in {groups.named(gaps.any(axis=0))}, first "
            f"{where(groups, gaps)}. Drop those trials, or split them at the gap."
        )
    if features_axis is None and len(set(lengths)) == 1:
        _require_time_second([groups[name] for name in groups.names])
    return groups


def _in_order(table: Any, labels: list[Hashable], name: str) -> Any:
    if set(getattr(table, "columns", ())) != set(labels):
        raise ValueError(f"{name} has other columns than the first trial.")
    return table if table.columns.tolist() == labels else table[labels]


def _unpadded(trial: Floats) -> Floats:
    observed = np.flatnonzero(~np.isnan(trial).all(axis=1))
    return trial[: observed[-1] + 1] if len(observed) else trial


def _shared_lengths(trials: Mapping[Hashable, list[Floats]], may_be_swapped: bool) -> tuple[int, ...]:
    counts = {name: len(own) for name, own in trials.items()}
    lengths, widths = (
        {name: tuple(trial.shape[axis] for trial in own) for name, own in trials.items()} for axis in (0, 1)
    )
    shapes = {name: (len(own), *own[0].shape) for name, own in trials.items()}
    first = next(iter(trials))
    if len(set(counts.values())) > 1:
        if (
            may_be_swapped
            and len({shape[1:] for shape in shapes.values()}) == 1
            and widths[first][0] > max(counts.values())
        ):
            raise ValueError(
                f"The groups have different trials: their shapes are {shapes}. If the features come first, the axes "
                f"are swapped: each group must be {LAYOUT}."
            )
        raise ValueError(f"The groups have different trials: they hold {counts}. Each must hold the same trials.")
    is_valid = len(set(lengths.values())) == 1 and all(len(set(own)) == 1 for own in widths.values())
    if (
        not is_valid
        and may_be_swapped
        and len(set(widths.values())) == 1
        and all(len(set(own)) == 1 for own in lengths.values())
    ):
        raise swapped(LAYOUT, f"the shapes begin {shapes}, and it is the last axis that the groups share")
    for name in trials:
        for at, (length, width) in enumerate(zip(lengths[name], widths[name], strict=True)):
            if length != lengths[first][at]:
                raise ValueError(
                    f"The groups have different trials: trial {at} has {lengths[first][at]} bins in {first!r} "
                    f"and {length} in {name!r}."
                )
            if width != widths[name][0]:
                raise ValueError(
                    f"Trial {at} of group {name!r} has {width} features, and trial 0 has {widths[name][0]}."
                )
    return lengths[first]


def _require_time_second(cubes: list[Floats]) -> None:
    """Shapes alone cannot tell, but latents are smooth in time and nowhere else."""
    if _smoothness(cubes, 1) > CLEAR / 2:
        return
    if len({cube.shape for cube in cubes}) == 1 and _smoothness(cubes, 2) > CLEAR:
        raise swapped(LAYOUT, "neighbours are alike along the last axis, as bins are, and not along the one before")
    if _smoothness(cubes, 0) > CLEAR:
        raise swapped(LAYOUT, "neighbours are alike along the first axis, as bins are, and not along the second")


def _smoothness(cubes: list[Floats], axis: int) -> float:
    """By how many standard errors neighbouring slices are more correlated than distant ones."""
    near: list[float] = []
    far: list[float] = []
    for cube in cubes:
        for other in {0, 1, 2} - {axis}:
            cube = cube - cube.mean(axis=other, keepdims=True)
        slices = np.moveaxis(cube, axis, 0).reshape(cube.shape[axis], -1)
        slices = slices / np.maximum(np.linalg.norm(slices, axis=1, keepdims=True), np.finfo(float).tiny)
        for found, lag in (near, 1), (far, len(slices) // 2 + 1):
            found.extend(np.sum(slices[lag:] * slices[:-lag], axis=1))
    if len(far) < 2:
        return 0.0
    return float(
        (np.mean(near) - np.mean(far)) / np.sqrt(np.var(near) / len(near) + np.var(far) / len(far) + 1 / cubes[0].size)
    )
