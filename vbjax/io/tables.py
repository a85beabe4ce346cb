"""Tables as people save them: CSV, TSV, plain text or Excel."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median_high
from typing import Any

import pandas as pd

from vbjax.core.errors import listed, require_known, require_unique
from vbjax.core.names import find_name, folded
from vbjax.io import numerals
from vbjax.io.cells import SAMPLED_ROWS, WORKBOOKS, Row, sheet_rows, text_rows
from vbjax.io.paths import FilePath, naming

LONGEST_TITLE = 30  # rows
SUMMARIES = ("total", "totals", "grand total", "sum", "mean", "average")
ROW_LABELS = ""  # the name that pandas and R give to a first column of row labels


def read_table(path: FilePath, *, text: Sequence[str] = (), **options: Any) -> pd.DataFrame:
    """A table of trials or of participants, indexed by the row numbers of the file.

    The separator, the header and the decimal mark are found from the contents. What is ambiguous raises.

    Args:
        text: columns to keep as text even if they look like numbers.
        **options: for every reader of tables. `sheet` names an Excel sheet, `decimal` is "." or ",", and `encoding` is
            UTF-8 unless given. `header` is the row that holds the column names, from 1; or `names` gives them for a
            file that has none.
    """
    with naming(path):
        return Sheet.read(path, **options).table(text)


@dataclass(frozen=True, eq=False)
class Sheet:
    """A table's cells as text. Columns are converted on demand, since a file of confounds has hundreds."""

    cells: pd.DataFrame
    separator: str
    decimal: str | None
    empty_rows: list[int]  # those between the header and the last data that have cells, but nothing in them

    @classmethod
    def read(
        cls,
        path: FilePath,
        *,
        sheet: str | None = None,
        decimal: str | None = None,
        encoding: str | None = None,
        header: int | None = None,
        names: Sequence[str] | None = None,
        may_lack_header: bool = False,
        **unknown: Any,
    ) -> "Sheet":
        require_known(unknown, ("sheet", "decimal", "encoding", "header", "names"), "option", "a reader of tables")
        require_known([decimal or "."], numerals.NUMBER, "decimal mark", "decimal=")
        is_workbook = Path(path).suffix.lower() in WORKBOOKS
        raw, separator = (sheet_rows(Path(path), sheet), "") if is_workbook else text_rows(Path(path), encoding)
        rows, blank = [], {}
        for number, cells in raw:
            cells[:] = map(str.strip, cells)
            if any(cells):
                rows.append((number, cells))
            else:
                blank[number] = len(cells)
        if not rows:
            raise ValueError("it is empty.")
        if names is None and header is None and may_lack_header and _is_data(rows[0][1]):
            names = [f"column {place}" for place in range(1, _extent(rows[0][1]) + 1)]
        above = 0
        if names is None:
            place = _header_place(rows, header)
            (above, titles), rows = rows[place], rows[place + 1 :]
        elif any(cell and not numerals.is_number(cell) and cell in names for cell in rows[0][1]):
            raise ValueError(f"row {rows[0][0]} holds the column names, so leave out names=.")
        else:
            titles = list(names)
        table = _frame([" ".join(title.split()) for title in titles], rows)
        inside = range(above + 1, rows[-1][0])
        if table.shape[1] == 1:  # an empty line is then an empty cell
            empty = sorted(set(inside) - set(table.index))
        else:
            empty = [number for number, width in blank.items() if number in inside and width > 1]
        return cls(table, separator, decimal, empty)

    def table(self, text: Sequence[str] = ()) -> pd.DataFrame:
        kept = list(map(self.find, text))
        return pd.DataFrame({name: self.text(name) if name in kept else self.values(name) for name in self.cells})

    def only(self, rows: Any) -> "Sheet":
        """What the other rows hold then has no say in which columns are numbers."""
        return replace(self, cells=self.cells.loc[rows])

    def find(self, name: str) -> str:
        return find_name(name, self.cells)

    def has(self, name: str) -> bool:
        return folded(name) in map(folded, self.cells)

    def text(self, name: str) -> pd.Series:
        return numerals.as_text(self.cells[self.find(name)])

    def values(self, name: str) -> pd.Series:
        name = self.find(name)
        return numerals.typed(self.cells[name], self.decimal, self._is_decimal).rename(name)

    def numbers(self, name: str, *, gaps: bool = False) -> pd.Series:
        return numerals.as_numbers(self.values(name), gaps=gaps)

    def require_no_empty_rows(self) -> None:
        """Where a row is a scan, skipping one would shift all that follow."""
        if self.empty_rows:
            raise ValueError(
                f"row {self.empty_rows[0]} is empty, and may be a missing scan or only a spacer; delete it, or write "
                "n/a in its cells."
            )

    def _is_decimal(self, mark: str) -> bool:
        is_customary = mark == "." and self.decimal != "," and self.separator != ";"
        return self._proven_marks == {mark} or (is_customary and "," not in self._proven_marks)

    @cached_property
    def _proven_marks(self) -> set[str]:
        return {marks[0] for _, cells in self.cells.items() if len(marks := numerals.marks_of(cells)) == 1}


def _extent(cells: list[str]) -> int:
    return max((place for place, cell in enumerate(cells, 1) if cell), default=0)


def _is_data(cells: list[str]) -> bool:
    """Whether a row holds numbers, other than columns that are named by counting."""
    filled = [cell for cell in cells if cell]
    counts = [list(map(str, range(first, first + len(filled)))) for first in (0, 1)]
    if len(filled) > 1 and filled in counts:
        return False
    return 2 * sum(numerals.is_number(cell) or cell in numerals.MISSING for cell in filled) >= len(filled)


def _header_place(rows: list[Row], header: int | None) -> int:
    """The first row that names every column in common use. Titles and notes above it fill fewer."""
    if header is not None:
        if header not in (numbers := [number for number, _ in rows]):
            raise ValueError(f"row {header} is empty or absent, so it cannot be the header; rows count from 1.")
        return numbers.index(header)
    sample = [cells for _, cells in rows[:SAMPLED_ROWS]]
    width = median_high(map(_extent, sample))
    used = [
        place
        for place in range(width)
        if 2 * sum(place < len(own) and own[place] != "" for own in sample) > len(sample)
    ]
    for place, (number, cells) in enumerate(rows[:LONGEST_TITLE]):
        if not all(column < len(cells) and cells[column] for column in used[1:] or used):
            continue
        if not _is_data(cells):
            return place
        if place:
            raise ValueError(
                f"row {number} has {_extent(cells)} cells of data, but row {rows[place - 1][0]} above it does not "
                "name them all. Give every column a name; a decimal comma between commas needs quotation marks."
            )
        raise ValueError(
            f"row {number} holds numbers, not the columns' names. Add a header or give names=[...]; if these are "
            f"the names, give header={number}."
        )
    raise ValueError(f"none of its first {LONGEST_TITLE} rows names every column; give that row's number as header=.")


def _require_only_data(rows: list[Row]) -> None:
    """Units below the header, or totals at the foot, would pass for data in the columns that they leave plausible."""
    number, first = rows[0]
    if len(rows) > 1 and not any(map(numerals.is_number, first)):
        pairs = [pair for pair in zip(first, rows[1][1], strict=True) if pair[0] not in numerals.MISSING]
        words = [cell for cell, below in pairs if numerals.is_number(below)]
        has_label = any(re.search(r"\d", cell) for cell, below in pairs if not numerals.is_number(below))
        if words and not has_label:
            raise ValueError(
                f"row {number} has {words[0]!r} and no number, like a row of units or a second header. Leave one row "
                "of names, with the data directly below it."
            )
    number, last = rows[-1]
    place, label = next((place, cell) for place, cell in enumerate(last) if cell)
    if label.lower().rstrip(":") in SUMMARIES and sum(cells[place] == label for _, cells in rows) == 1:
        raise ValueError(f"row {number} begins with {label!r}, so it sums up the others; delete it.")


def _frame(titles: list[str], rows: list[Row]) -> pd.DataFrame:
    if not rows:
        raise ValueError(f"it has no rows of data below the header {listed(titles[:8])}.")
    width = _extent(titles)
    titles = titles[:width]
    for number, cells in rows:
        if len(cells) < width or any(cells[width:]):
            count = len(cells) if len(cells) < width else _extent(cells)
            raise ValueError(f"row {number} has {count} cells, but {width} columns are named: {listed(cells[:8])}.")
        del cells[width:]
        if cells == titles and not all(map(numerals.is_number, filter(None, titles))):
            raise ValueError(f"row {number} repeats the header, as where two files were joined.")
    _require_only_data(rows)
    table = pd.DataFrame(
        [cells for _, cells in rows], pd.Index([number for number, _ in rows], name="row"), titles, dtype=object
    )
    unnamed = [place for place, title in enumerate(titles) if not title]
    filled = [place for place in unnamed if table.iloc[:, place].ne("").any()]
    if set(filled) - {0}:
        raise ValueError(f"column {filled[-1] + 1} has values but no name.")
    table = table.iloc[:, [place for place in range(width) if place not in unnamed or place in filled]]
    require_unique(table.columns, "column")
    return table
