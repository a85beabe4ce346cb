"""The rows of a text table or an Excel sheet, as text."""

import csv
import io
import unicodedata
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from vbjax.core.errors import listed, require_known
from vbjax.io.numerals import is_number
from vbjax.io.paths import read_text, require_file

Row = tuple[int, list[str]]  # its number in the file, from 1, and its cells

LARGEST_TABLE, MOST_CELLS, MOST_COLUMNS = 100 * 10**6, 20 * 10**6, 20_000
SEPARATORS = ("\t", ";", ",", "|")  # the first wins a tie, as a comma may be a decimal mark
SAMPLED_ROWS = 200
WORKBOOKS, OTHER_SPREADSHEETS = (".xlsx", ".xlsm"), (".xls", ".xlsb", ".ods", ".numbers")


def text_rows(path: Path, encoding: str | None) -> tuple[list[Row], str]:
    """The rows, without empty lines, and the separator."""
    if path.suffix.lower() in OTHER_SPREADSHEETS:
        raise ValueError(f"{path.suffix} files cannot be read; save it as .xlsx or as CSV.")
    remedy = 'save it as UTF-8, or give its encoding, such as encoding="cp1252" or "utf-16"'
    text = read_text(path, LARGEST_TABLE, encoding, remedy).removeprefix("\ufeff")
    _require_cells(text.count("\n") + max(map(text.count, SEPARATORS)))
    separator = _separator(text[: 10**6])
    if separator == " ":
        _require_cells(text.count("\n") + text.count(" ") - text.count("  "))
    rows = []
    for row in _split(text, separator, strict=True):
        _require_columns(len(row[1]))
        rows.append(row)
    return rows, separator


def _split(text: str, separator: str, strict: bool) -> Iterator[Row]:
    lines = (line.strip(" \n") + "\n" for line in io.StringIO(text))
    reader, number = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict), 1
    try:
        for cells in reader:
            if strict and reader.line_num > number and any(_holds_rows(cell, cells, separator) for cell in cells):
                raise csv.Error(f"it would join the rows up to {reader.line_num} into one")
            if cells:
                yield number, cells
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"row {number} has a misplaced quotation mark or an overlong cell ({error}).") from error


def _holds_rows(cell: str, row: list[str], separator: str) -> bool:
    """As where one row has the word "Hello, and a later one has there"."""
    return 0 < cell.count(separator) == cell.count("\n") * (len(row) - 1)


def _separator(sample: str) -> str:
    """The one that cuts the most rows into equally many cells. Spaces count only if nothing else does."""

    def agreement(separator: str) -> int:
        widths = Counter(len(cells) for _, cells in islice(_split(sample, separator, strict=False), SAMPLED_ROWS))
        width, count = max(widths.items(), key=lambda item: item[::-1], default=(1, 0))
        return count if width > 1 else 0

    best = max(SEPARATORS, key=agreement)
    return best if agreement(best) or not agreement(" ") else " "


def sheet_rows(path: Path, sheet: str | None) -> list[Row]:
    """Formulas give the values that the spreadsheet last showed."""
    import openpyxl

    require_file(path, LARGEST_TABLE)
    try:
        with zipfile.ZipFile(path) as archive:
            unpacked = sum(member.file_size for member in archive.infolist())
        if unpacked > LARGEST_TABLE:
            raise ValueError(f"it unpacks to {unpacked / 1e6:,.0f} MB, over the limit of {LARGEST_TABLE / 1e6:g} MB.")
        with path.open("rb") as file, warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about styles and extensions, which are not used
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
            require_known([sheet] if sheet else [], book.sheetnames, "sheet", "the workbook")
            wanted = [book[sheet]] if sheet else [own for own in book.worksheets if own.sheet_state == "visible"]
            filled = {own.title: rows for own in wanted if (rows := _sheet_cells(own))}
    except (zipfile.BadZipFile, LookupError, SyntaxError, TypeError, EOFError) as error:
        raise ValueError(f"it is damaged, protected by a password or not an Excel workbook ({error}).") from error
    tables = {name: rows for name, rows in filled.items() if any(any(map(is_number, cells)) for _, cells in rows)}
    filled = tables or filled  # a sheet without numbers holds notes
    if len(filled) > 1:
        raise ValueError(f"it has the sheets {listed(filled)}; choose one with sheet=.")
    return next(iter(filled.values()), [])


def _sheet_cells(sheet: Any) -> list[Row]:
    sheet.reset_dimensions()  # some programs store wrong ones
    rows: list[Row] = []
    width = 0
    for number, values in enumerate(sheet.iter_rows(values_only=True), 1):
        width = max(width, len(values), 1)
        _require_cells(number * width)
        rows.append((number, list(map(_as_text, values))))
    if not any(any(cells) for _, cells in rows):
        return []
    return [(number, cells + [""] * (width - len(cells))) for number, cells in rows]


def _as_text(value: Any) -> str:
    text = "" if value is None else unicodedata.normalize("NFC", str(value))
    return text + "0" * (isinstance(value, float) and text[-4:-3] == ".")  # so that 1.234 cannot pass for thousands


def _require_cells(count: int) -> None:
    if count > MOST_CELLS:
        raise ValueError(f"it has more than the limit of {MOST_CELLS:,} cells.")


def _require_columns(count: int) -> None:
    if count > MOST_COLUMNS:
        raise ValueError(f"it has {count:,} columns, over the limit of {MOST_COLUMNS:,}.")
