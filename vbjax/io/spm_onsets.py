"""Events from SPM's files of multiple conditions."""

import struct
import zlib
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import scipy.io
from scipy import sparse

from vbjax.core.arrays import Floats
from vbjax.core.errors import require_known, require_unique
from vbjax.dcm.recording import check_timing
from vbjax.io.events import event_table, finished, modulated
from vbjax.io.matlab import matrix, read_variable, read_variables, texts
from vbjax.io.paths import FilePath, naming, require_file

UNITS = ("seconds", "scans")
HIGHEST_POWER, LARGEST_FILE = 6, 10**7
MAT_HEADER, MAT_TAG, MAT_PACKED = 128, 8, 15  # bytes before the variables and before each; the type of a packed one


def read_onsets(
    path: FilePath,
    *,
    units: str,
    tr: float | None = None,
    duration: float | None = None,
    conditions: Sequence[str] | None = None,
) -> pd.DataFrame:
    """The table that `read_events` gives, from `names`, `onsets` and `durations`, with `pmod`, `tmod` and `orth`.

    Args:
        units: "seconds" or "scans", which the file does not say. Scans count from 0, as in SPM, and need `tr`.
        duration: for every event, in those units, in place of the file's.
        conditions: for a file that has one variable of onsets for each condition, their names. It needs `duration`.
    """
    require_known([units], UNITS, "unit", "read_onsets")
    if units == "scans" and tr is None:
        raise ValueError("Onsets in scans need tr, in seconds.")
    seconds = tr if units == "scans" and tr is not None else 1.0
    check_timing(seconds, None)
    stored = _variables(Path(path), conditions or ["names", "onsets"])
    with naming(path):
        names = list(conditions) if conditions else _labels(stored["names"], "names")
        require_unique(names, "condition")
        if duration is None and "durations" not in stored:
            raise ValueError("it holds no durations; give duration=.")
        onsets = [stored[name] for name in names] if conditions else _cells(stored["onsets"], names, "onsets")
        durations = _cells(stored["durations"], names, "durations") if duration is None else [duration] * len(names)
        parts, repeated = [], 0
        for place, name in enumerate(names):
            starts = _vector(onsets[place], f"The onsets of {name!r}") * seconds
            if not len(starts):
                continue
            lengths = _vector(durations[place], f"The durations of {name!r}") * seconds
            if len(lengths) not in (1, len(starts)):
                raise ValueError(f"{name!r} has {len(starts)} onsets but {len(lengths)} durations.")
            events = event_table(starts, np.resize(lengths, len(starts)), name)
            heights = _modulators(stored, place, starts, name)
            is_new = ~pd.DataFrame(np.column_stack([starts, events["duration"], *heights.values()])).duplicated()
            repeated += int((~is_new).sum())
            events, earlier = events[is_new], [np.ones(is_new.sum())]
            parts.append(events)
            for label, values in heights.items():
                values = values[is_new]
                if _setting(stored, "orth", place, 1):
                    basis = np.column_stack(earlier)
                    values = values - basis @ np.linalg.lstsq(basis, values)[0]
                earlier.append(values)
                parts.append(modulated(events, label, values))
        if not parts:
            raise ValueError("it holds no events.")
    return finished(parts, {"repeated": repeated}, path).reset_index(drop=True)


def _variables(path: Path, needed: Sequence[str]) -> dict[str, Any]:
    with naming(path):
        require_file(path, LARGEST_FILE)
        if _unpacked_size(path) > LARGEST_FILE:
            raise ValueError(f"it unpacks to over the limit of {LARGEST_FILE / 1e6:g} MB.")
    stored = dict(read_variable(path, [name]) for name in needed)
    stored |= read_variables(path, ["durations", "tmod", "orth", "pmod"])
    if _holds_sparse(stored):  # which may be of any size once it is filled in
        raise ValueError(f"{path}: it holds a sparse matrix; save full(...) of it.")
    if "pmod" in stored:
        # The usual reader gives two conditions with one modulator each just as it gives one condition with two.
        try:
            structures = scipy.io.loadmat(path, variable_names=["pmod"], simplify_cells=True)["pmod"]
        except NotImplementedError as error:
            raise ValueError(f"{path}: pmod cannot be read from a version 7.3 file; save it with -v7.") from error
        stored["pmod"] = [structures] if isinstance(structures, dict) else list(structures)
    return stored


def _unpacked_size(path: Path) -> int:
    """In bytes, counted no further than the limit. Damage is left for the reader to name."""
    sizes: list[int] = []
    with suppress(OSError, zlib.error):
        if h5py.is_hdf5(path):
            with h5py.File(path) as file:
                file.visititems(lambda _, member: sizes.append(getattr(member, "nbytes", 0)))
            return sum(sizes)
        contents, start, total = path.read_bytes(), MAT_HEADER, 0
        order = ">" if contents[MAT_HEADER - 2 : MAT_HEADER] == b"MI" else "<"
        while start + MAT_TAG <= len(contents) and total <= LARGEST_FILE:
            kind, size = struct.unpack_from(f"{order}II", contents, start)
            body, start = contents[start + MAT_TAG : start + MAT_TAG + size], start + MAT_TAG + size
            total += len(zlib.decompressobj().decompress(body, LARGEST_FILE + 1) if kind == MAT_PACKED else body)
        return total
    return 0


def _labels(value: Any, what: str) -> list[str]:
    """MATLAB's strings are objects in a layout that it does not publish, and must not pass for no names."""
    labels = texts(value)
    if not labels and (len(value) if isinstance(value, list) else np.size(value)):
        raise ValueError(f"{what} holds no text that can be read; write it in single quotes, or save cellstr of it.")
    return labels


def _holds_sparse(value: Any) -> bool:
    members = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return sparse.issparse(value) or any(map(_holds_sparse, members))


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list) or np.ndim(value) else [value]


def _cells(value: Any, names: Sequence[str], what: str) -> list[Any]:
    """One member for each name. The reader drops a cell of one member, and may stack those of equal length."""
    # Version 7.3 stores an empty array as its size, and the reader gives that back if it is a cell's only member.
    is_empty = getattr(value, "dtype", None) == np.uint64 and value.size == 2 and not value.all()
    members = [None if is_empty else value] if len(names) == 1 else _as_list(value)
    if len(members) != len(names):
        raise ValueError(f"it has {len(names)} names but {len(members)} cells of {what}.")
    return members


def _vector(value: Any, what: str) -> Floats:
    values = matrix(value, (-1,), what) if value is not None and np.size(value) else np.zeros(0)
    if not np.isfinite(values).all():
        raise ValueError(f"{what} have no finite value at place {np.argmin(np.isfinite(values)) + 1}.")
    return values


def _setting(stored: dict[str, Any], name: str, place: int, default: int) -> int:
    """A condition's member of a cell that may stop short or have gaps."""
    members = _as_list(stored.get(name, []))
    return int(np.ravel(members[place])[0]) if place < len(members) and np.size(members[place]) else default


def _modulators(stored: dict[str, Any], place: int, onsets: Floats, condition: str) -> dict[str, Floats]:
    """Each power of each modulator, in SPM's order. Time is in minutes."""
    found = [("time", onsets / 60, _setting(stored, "tmod", place, 0))]
    structure = stored.get("pmod", [])
    own = structure[place] if place < len(structure) else {}
    if labels := _labels(own.get("name", []), f"pmod.name for {condition!r}"):
        cells = _cells(own.get("param"), labels, f"pmod.param for {condition!r}")
        found += [
            (label, _vector(cells[index], f"The values of {label!r}"), _setting(own, "poly", index, 1))
            for index, label in enumerate(labels)
        ]
    heights: dict[str, Floats] = {}
    for label, values, order in found:
        if len(values) != len(onsets):
            raise ValueError(f"{condition!r} has {len(onsets)} onsets but {len(values)} values of {label!r}.")
        if order > HIGHEST_POWER:
            raise ValueError(f"The modulator {label!r} has order {order}, over the limit of {HIGHEST_POWER}.")
        heights |= {label + f"^{power}" * (power > 1): values**power for power in range(1, order + 1)}
    return heights
