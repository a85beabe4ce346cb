"""From arrows in words, or from SPM's 0/1 matrices, to the switches that say which connections exist."""

import re
from collections.abc import Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbjax.core.arrays import as_floats, frozen
from vbjax.core.errors import require_known

ARROW = re.compile(r"\s*(<->|->|<-)\s*")
Switches = NDArray[np.bool_]
Names = tuple[str, ...]
ByName = Mapping[str, Sequence[str]]


def as_names(names: Sequence[str]) -> Names:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def by_name(given: ByName | None, what: str) -> dict[str, Names]:
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{what} must map names to lists, as in {{name: [...]}}; got {given!r}.")
    return {str(name): as_names(own) for name, own in (given or {}).items()}


def pairs(connections: Sequence[str], regions: Names) -> Iterator[tuple[int, int]]:
    """The (target, source) of each arrow. Arrows may be chained, as in "A -> B -> C"."""
    for text in as_names(connections):
        parts = ARROW.split(text.strip())
        if len(parts) == 1:
            raise ValueError(f"Cannot read the connection {text!r}; write 'source -> target' or 'one <-> other'.")
        require_known(parts[::2], regions, "region", repr(text))
        for (left, right), arrow in zip(pairwise(map(regions.index, parts[::2])), parts[1::2], strict=True):
            if arrow.endswith(">"):
                yield right, left
            if arrow.startswith("<"):
                yield left, right


def connected(connections: Sequence[str], regions: Names) -> Switches:
    a = np.eye(len(regions), dtype=bool)
    for target, source in pairs(connections, regions):
        a[target, source] = True
    return frozen(a)


def changed(changes: ByName, causes: Names, a: Switches, regions: Names, verb: str) -> Switches:
    """[target, source, cause]: the connections that each input modulates, or that each region gates."""
    switches = np.zeros((*a.shape, len(causes)), bool)
    for cause, connections in changes.items():
        for target, source in pairs(connections, regions):
            if not a[target, source]:
                arrow = f"{regions[source]} -> {regions[target]}"
                raise ValueError(f"{cause!r} {verb} {arrow!r}, which is not among the connections.")
            switches[target, source, causes.index(cause)] = True
    return frozen(switches)


def members(chosen: ByName, rows: Names, columns: Names, kind: str, what: str) -> Switches:
    """[row, column]: whether the column is listed under the row's name."""
    for name, own in chosen.items():
        require_known(own, columns, kind, f"the {what} of {name!r}")
    listed = [[column in chosen.get(row, ()) for column in columns] for row in rows]
    return frozen(np.array(listed, bool).reshape(len(rows), len(columns)))


def from_matrices(a: Any, b: Any, c: Any, d: Any) -> dict[str, Switches | None]:
    a = as_floats(a, "a")
    if a.ndim != 2 or a.shape[0] != a.shape[1]:
        raise ValueError(f"a has shape {a.shape}; expected (regions, regions).")
    b = None if b is None else np.atleast_3d(as_floats(b, "b"))
    c = np.zeros((len(a), 0 if b is None else b.shape[-1])) if c is None else as_floats(c, "c")
    c = c[:, None] if c.ndim == 1 else c
    if c.ndim != 2 or len(c) != len(a):
        raise ValueError(f"c has shape {c.shape}; expected ({len(a)}, inputs).")
    expected = (*a.shape, c.shape[1])
    b = np.zeros(expected) if b is None else b
    if b.shape != expected:
        raise ValueError(f"b has shape {b.shape}; expected {expected}, as [target, source, input].")
    matrices = {"a": a, "b": b, "c": c}
    if d is not None and np.size(d):
        matrices["d"] = np.atleast_3d(as_floats(d, "d"))
        if matrices["d"].shape != (len(a),) * 3:
            raise ValueError(
                f"d has shape {np.shape(d)}; expected {(len(a),) * 3}, as [target, source, gating region]."
            )
    for name, values in matrices.items():
        if not np.isin(values, (0, 1)).all():
            raise ValueError(f"{name} must hold only 0 and 1; it holds {np.setdiff1d(values, (0, 1))[:3]}.")
    return {"d": None} | {name: frozen(values > 0) for name, values in matrices.items()}
