"""Cells as numbers, whichever decimal mark the table uses."""

import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

MISSING = frozenset({"", "n/a", "N/A", "#N/A", "NA", "NaN", "nan", "NAN"})
TRUTH = {"true": "1", "false": "0"}
OTHER_MARK = {".": ",", ",": "."}
NUMBER = {
    mark: re.compile(
        rf"[-+\u2212]?(?:(?=[{mark}]?\d)(?:\d*|[1-9]\d{{0,2}}(?:[{other}]\d{{3}})+)(?:[{mark}]\d*)?"
        r"(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?)"
    )
    for mark, other in OTHER_MARK.items()
}
DOUBTFUL = re.compile(r"[-+\u2212]?[1-9]\d{0,2}[.,]\d{3}")
LABEL = re.compile(r"0\d+|\d{16,}")  # digits that would not survive as a number


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell) for pattern in NUMBER.values())


def marks_of(cells: Iterable[str]) -> list[str]:
    """The decimal marks under which all are numbers."""
    present = set(cells) - MISSING
    return [mark for mark, pattern in NUMBER.items() if all(map(pattern.fullmatch, present))]


def as_text(cells: pd.Series) -> pd.Series:
    return cells.mask(cells.isin(MISSING))


def typed(cells: pd.Series, decimal: str | None, is_decimal: Callable[[str], bool]) -> pd.Series:
    """Numbers if every cell is one or is missing, and otherwise text.

    Args:
        is_decimal: whether the rest of the table shows a mark to be decimal.
    """
    codes, distinct = pd.factorize(cells.to_numpy())
    if all(cell in MISSING or cell.lower() in TRUTH for cell in distinct):
        distinct = [TRUTH.get(cell.lower(), cell) for cell in distinct]
    present = [cell for cell in distinct if cell not in MISSING]
    marks = marks_of(present)
    if not marks or (all(map(str.isdigit, present)) and any(map(LABEL.fullmatch, present))):
        return as_text(cells)
    mark = marks[0]
    if doubtful := [cell for cell in present if DOUBTFUL.fullmatch(cell)]:
        seen = {cell[-4] for cell in doubtful}
        # The column, or else the table, may show that a mark is decimal. That it sets off thousands is never guessed.
        if len(seen) == 1 and (seen == set(marks) or (len(marks) > 1 and is_decimal(*seen))):
            (mark,) = seen
        elif decimal in marks:
            mark = decimal
        else:
            cell = min(doubtful, key=lambda cell: cell[-4] in marks)
            raise ValueError(
                f"column {cells.name!r} has {cell!r} in row {cells.index[cells == cell][0]}, whose mark may be a "
                'decimal mark or may set off thousands; give decimal="," or decimal=".".'
            )
    plain = str.maketrans({OTHER_MARK[mark]: None, mark: ".", "\u2212": "-"})
    values = np.array([np.nan if cell in MISSING else float(cell.translate(plain)) for cell in distinct])
    is_whole = (np.abs(values) < 2**53).all() and (values == values.round()).all()
    return pd.Series(values.astype(int if is_whole else float)[codes], cells.index)


def as_numbers(column: pd.Series, *, gaps: bool = False) -> pd.Series:
    """Finite numbers, or an error that names the first cell that is none."""
    values = pd.to_numeric(column, errors="coerce").astype(float)
    is_bad = ~np.isfinite(values) & (column.notna() | (not gaps))
    if not is_bad.any():
        return values
    cells = column[is_bad]
    words = cells[[isinstance(cell, str) and not is_number(cell) for cell in cells]]
    row, cell = next(iter((words if len(words) else cells).items()))
    if pd.isna(cell):
        more = f" and {len(cells) - 1} more" * (len(cells) > 1)
        raise ValueError(f"column {column.name!r} has no value in row {row}{more}.")
    hint = " Its decimal marks disagree." if isinstance(cell, str) and not len(words) else ""
    raise ValueError(f"column {column.name!r} needs finite numbers, but has {cell!r} in row {row}.{hint}")
