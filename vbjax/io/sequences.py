"""The `seq` MAT files of the mDLAG, DLAG and GPFA toolboxes: a structure per trial, whose `y` is features x time."""

from collections.abc import Hashable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from vbjax.gfa.groups import Groups
from vbjax.io import matlab
from vbjax.io.paths import FilePath, naming
from vbjax.mdlag.trials import prepare

USUAL_NAMES = ("seq", "seqTrue", "seqTrain")


def read_seq(
    path: FilePath, sizes: Mapping[Hashable, int] | Sequence[int] | None = None, *, variable: str | None = None
) -> Groups:
    """Trials for `vb.mdlag.MDLAG`, with the file's `binWidth` if it has one.

    Args:
        sizes: the features in each group, in the order of the rows of `y`; a mapping also names the groups. By default
            they are the file's `yDims`, and the groups are "group 1", "group 2" and so on.
        variable: the structure array to read; by default the first of seq, seqTrue and seqTrain.
    """
    name, structures = matlab.read_variable(path, USUAL_NAMES if variable is None else [variable])
    given = (
        _optional(path, "yDims", "paramsTrue.yDims", "trueParams.yDims", "estParams.yDims") if sizes is None else sizes
    )
    width = _optional(path, "binWidth")
    with naming(path):
        if given is None:
            raise ValueError("it has no yDims; say how many features each group has, as in sizes={'V1': 84, 'V2': 26}.")
        if not isinstance(given, Mapping):
            given = {f"group {number}": size for number, size in enumerate(np.ravel(given), 1)}
        counts = matlab.numbers(list(given.values()), "sizes")
        if not np.all((counts >= 1) & (counts % 1 == 0)):
            raise ValueError(f"the groups' sizes must be positive whole numbers; got {counts.tolist()}.")
        trials = [
            matlab.matrix(trial.get("y"), (int(counts.sum()), -1), f"{name}({number}).y")
            for number, trial in enumerate(matlab.members(structures, "y"), 1)
        ]
        if not trials:
            raise ValueError(f"{name} is not a structure array with the field y.")
        parts = zip(*(np.split(trial, np.cumsum(counts, dtype=int)[:-1]) for trial in trials), strict=True)
        groups = prepare(dict(zip(given, parts, strict=True)), features_axis=-2)
        return replace(groups, bin_width=None if width is None else matlab.number(width, "binWidth"))


def _optional(path: FilePath, *places: str) -> Any:
    """The value at the first of these dotted names that the file has."""
    for place in places:
        with suppress(ValueError):  # the file has just been read, so the variable is absent
            variables = dict([matlab.read_variable(path, [place.partition(".")[0]])])
            if (value := matlab.lookup(variables, place)) is not None:
                return value
    return None
