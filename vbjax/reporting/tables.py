"""Tables as TSV files and as rows for a page."""

from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from vbjax.io.atomic import write_atomically

FORMULA_MARKS = ("=", "+", "-", "@")


def as_tsv(table: pd.DataFrame, header: bool = True) -> bytes:
    """Without its index."""
    safe = table.apply(lambda column: column if pd.api.types.is_numeric_dtype(column) else _as_text(column))
    safe = safe.set_axis(_as_text(pd.Series(table.columns, dtype=object)), axis=1)
    return safe.to_csv(sep="\t", index=False, header=header, lineterminator="\r\n").encode()


def write_table(table: pd.DataFrame, path: str | PathLike[str]) -> None:
    write_atomically(path, as_tsv(table))


def _as_text(column: pd.Series) -> pd.Series:
    """A spreadsheet would run a name such as =1+1 as a formula."""
    cells = [
        f"'{cell}" if isinstance(cell, str) and cell.lstrip().startswith(FORMULA_MARKS) else cell for cell in column
    ]
    return pd.Series(cells, column.index, object)


class Grid(NamedTuple):
    """A table for the page, with its cells as text."""

    headings: list[str]
    is_numeric: list[bool]
    rows: list[tuple[str, ...]]

    @classmethod
    def of(cls, table: pd.DataFrame, headings: dict[str, str] | None = None) -> "Grid":
        """The columns in `headings` that the table has, or else all."""
        names = headings or {name: str(name).replace("_", " ").capitalize() for name in table}
        columns = {heading: table[name] for name, heading in names.items() if name in table}
        kinds = [pd.api.types.is_numeric_dtype(column) for column in columns.values()]
        return cls(
            list(columns), kinds, list(zip(*(map(shown, own.tolist()) for own in columns.values()), strict=True))
        )


def shown(cell: Any) -> str:
    if cell is None or (isinstance(cell, float) and np.isnan(cell)):
        return ""
    if not isinstance(cell, float):
        return str(cell)
    if cell and not 0.01 <= abs(cell) < 1e9:
        return f"{cell:.2g}"
    return f"{cell:.1f}" if abs(cell) >= 100 else f"{cell:.3f}"
