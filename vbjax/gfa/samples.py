"""GFA's data, from arrays or tables."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.gfa.groups import Groups, by_name, joined, matrix, swapped

LAYOUT = "(samples, features)"


def prepare(data: Any, *, features_axis: int | None = None, drop_silent: bool = False) -> Groups:
    """Check groups of (samples, features). `vb.fit` does this itself; call it for the options.

    DataFrames give their column names to the features, and are matched by their index.

    Args:
        features_axis: -2 if the features come first, or -1 to state that they are last.
        drop_silent: whether to drop features that never change, which a fit would refuse.
    """
    if isinstance(data, Groups):
        groups = Groups(data.features, data.values, dropped=data.dropped, steps=data.steps)
    else:
        data = by_name(data, LAYOUT)
        tables = {name: part.T if features_axis == -2 else part for name, part in data.items() if _is_table(part)}
        parts = {name: matrix(part, f"Group {name!r}", LAYOUT, features_axis) for name, part in data.items()}
        _require_same_samples(parts, may_be_swapped=features_axis is None)
        for name, rows in _row_orders(tables).items():
            parts[name] = parts[name][rows]
        groups = joined(parts, {name: table.columns.tolist() for name, table in tables.items()})
    return groups.without_silent() if drop_silent else groups


def _is_table(values: Any) -> bool:
    return hasattr(values, "columns") and hasattr(values, "index")


def _row_orders(tables: Mapping[Hashable, Any]) -> dict[Hashable, Any]:
    """How to put each table's rows in the order of the first's."""
    orders = {}
    for name, table in list(tables.items())[1:]:
        first, index = next((name, table.index) for name, table in tables.items())
        if not table.index.equals(index):
            if not (index.is_unique and table.index.is_unique and index.isin(table.index).all()):
                raise ValueError(f"Groups {first!r} and {name!r} have different samples: their indices do not match.")
            orders[name] = table.index.get_indexer(index)
    return orders


def _require_same_samples(parts: Mapping[Hashable, Floats], may_be_swapped: bool) -> None:
    shapes = {name: part.shape for name, part in parts.items()}
    heights, widths = map(set, zip(*shapes.values(), strict=True))
    if len(heights) > 1:
        if may_be_swapped and len(widths) == 1 and min(widths) > max(heights):
            raise swapped(LAYOUT, f"the shapes are {shapes}")
        raise ValueError(
            f"The groups have different samples: their shapes, as {LAYOUT}, are {shapes}. "
            "Where a group lacks a sample, give it a row of NaN."
        )
    if (
        may_be_swapped
        and len(widths) == 1
        and min(widths) > min(heights) > 1
        and all(map(_rows_differ, parts.values()))
    ):
        raise swapped(LAYOUT, f"the shapes are {shapes}, and the rows differ in level or spread as features would")


def _rows_differ(values: Floats) -> bool:
    """Features have their own means and variances, or were each standardised; samples are alike."""
    if not np.isfinite(values).all() or not values.std():
        return False
    rows, columns = (_unlikeness(own) for own in (values, values.T))
    return bool(rows > 3 * columns)


def _unlikeness(rows: Floats) -> float:
    """How far the rows' means or mean squares are from varying as those of exchangeable rows would: 1 if they do."""
    standard = (rows - rows.mean()) / rows.std()
    ratios = [part.mean(axis=1).var(ddof=1) * rows.shape[1] / (part.var() or 1) for part in (standard, standard**2)]
    return np.inf if ratios[0] < 1e-12 else max(1.0, *ratios)
