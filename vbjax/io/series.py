"""Tables with a row per scan: regional series, and confounds such as fMRIPrep's."""

import warnings
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from vbjax.core.errors import listed
from vbjax.core.faults import gathered
from vbjax.core.names import folded
from vbjax.io.numerals import as_numbers
from vbjax.io.paths import FilePath, naming
from vbjax.io.tables import ROW_LABELS, Sheet

MOTION = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"]
EXPANSIONS = ("", "_derivative1", "_power2", "_derivative1_power2")
CONFOUND_SETS = {
    "motion": MOTION,
    "motion24": [name + expansion for name in MOTION for expansion in EXPANSIONS],
    "wm_csf": ["white_matter", "csf"],
    "non_steady_state": ["non_steady_state_outlier*"],
    "scrub": ["motion_outlier*"],
    "cosines": ["cosine*"],
}
FMRIPREP_DEFAULT = ("motion", "wm_csf", "non_steady_state")


def read_series(path: FilePath, regions: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
    """A column per region and a row per scan, for `vb.dcm.prepare`. A missing sample is NaN, and is reported.

    Args:
        regions: the columns to take, in any letter case. By default all.
        **options: those of `read_table`.
    """
    with naming(path):
        sheet = Sheet.read(path, **options)
        sheet.require_no_empty_rows()
        names = _all_columns(sheet) if regions is None else _as_list(regions)
        table = pd.DataFrame(gathered(lambda name: sheet.numbers(name, gaps=True), names))
    if (gaps := table.isna()).any(axis=None):
        row, name = gaps.stack().idxmax()
        message = f"{path}: {gaps.sum(axis=None)} samples are missing, the first in column {name!r}, row {row}."
        warnings.warn(message, stacklevel=2)
    return table.reset_index(drop=True)


def read_confounds(path: FilePath, columns: Sequence[str] | None = None, **options: Any) -> pd.DataFrame:
    """A column per confound and a row per scan. The file may lack a header, as SPM's `rp_*.txt` does.

    A gap in the first row, where a derivative has no value, is NaN, which `vb.dcm.prepare` accepts. Any other raises.

    Args:
        columns: names, patterns such as "a_comp_cor_0[0-4]", or the sets "motion", "motion24", "wm_csf",
            "non_steady_state", "scrub" and "cosines". The default is motion, wm_csf and non_steady_state for a file
            from fMRIPrep, and every column of any other.
        **options: those of `read_table`.
    """
    with naming(path):
        sheet = Sheet.read(path, may_lack_header=True, **options)
        sheet.require_no_empty_rows()
        if columns is None and _is_from_fmriprep(sheet, Path(path)):
            columns = FMRIPREP_DEFAULT
        if columns is None:
            names = _all_columns(sheet)
        else:
            chosen = gathered(lambda name: _chosen(sheet, name), _as_list(columns))
            names = [name for own in chosen.values() for name in own]
        table = pd.DataFrame(gathered(lambda name: _confound(sheet, name), names), sheet.cells.index)
    if table.shape[1] >= len(table):
        message = f"{path}: there are {table.shape[1]} confounds for only {len(table)} scans; choose fewer columns."
        warnings.warn(message, stacklevel=2)
    return table.reset_index(drop=True)


def _is_from_fmriprep(sheet: Sheet, path: Path) -> bool:
    """A user's own choice from its columns is not, and must be kept whole."""
    has_default = all(map(sheet.has, [*MOTION, *CONFOUND_SETS["wm_csf"]]))
    return has_default and ("desc-confounds" in path.name or all(map(sheet.has, ["dvars", "std_dvars"])))


def _as_list(names: Sequence[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(map(str, names))


def _all_columns(sheet: Sheet) -> list[str]:
    return [name for name in sheet.cells if name != ROW_LABELS]


def _chosen(sheet: Sheet, name: str) -> list[str]:
    """A set may be empty, as a run without outliers has no column for them. A pattern that the user wrote may not."""
    if sheet.has(name):
        return [sheet.find(name)]
    chosen = []
    for part in CONFOUND_SETS.get(name, [name]):
        is_pattern = any(character in part for character in "*?[")
        matches = [column for column in _all_columns(sheet) if fnmatchcase(folded(column), folded(part))]
        chosen += matches if is_pattern else [sheet.find(part)]
    if not chosen and name not in CONFOUND_SETS:
        raise ValueError(f"No column matches {name!r}; the columns begin with {listed(sheet.cells.columns[:8])}.")
    return chosen


def _confound(sheet: Sheet, name: str) -> pd.Series:
    values = sheet.numbers(name, gaps=True)
    as_numbers(values.iloc[1:])
    return values
