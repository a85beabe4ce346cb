"""From a long table of trials to each subject's data."""

from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.data import Data
from vbjax.core.errors import listed, require_known, require_unique
from vbjax.core.model import Model
from vbjax.inference.user.design import signature
from vbjax.inference.user.functions import freeze

# Columns that stand for a name when no column has it, in any letter case.
ALIASES = {
    "subject": ("subjid", "participant_id", "participant"),
    "reward": ("outcome",),
    "rt": ("response_time",),
    "trial": (),
    "choice": (),
}
RUN_COLUMNS = ("run", "block", "session")


def prepare(
    models: Model | Sequence[Model],
    table: pd.DataFrame,
    *,
    subject: str | None = None,
    visit: str | None = None,
    run: str | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
) -> dict[Hashable, Data]:
    """Data by subject, or by (subject, visit). Choices are mapped once for the whole table.

    The model's sources and inputs are the columns of those names. Trials are in the order of the column `trial`, if
    there is one, and otherwise in that of the rows.

    Args:
        subject, visit, run: the columns that hold these. States restart in each run.
        columns: by source or input, the column to use, or several to add up.
    """
    models = list(models) if isinstance(models, Sequence) else [models]
    if not models or not all(isinstance(model, Model) for model in models):
        raise TypeError("Give a vb.Model or several, and then the table.")
    # Evidences are comparable only on the same data, so one model maps the choices for all.
    model = max(models, key=lambda model: (model.prepare is not None, model.evolve is not None))
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"The trials must be a pandas DataFrame; got {type(table).__name__}.")
    table = _with_names(table.dropna(how="all"), {**(columns or {}), **({"subject": subject} if subject else {})})
    require_known(["subject", *filter(None, (visit, run))], list(table.columns), "column", "the table")
    people = ["subject", visit] if visit else ["subject"]
    notes: dict[str, str] = {}
    if run is None and "trial" in table and table.duplicated([*people, "trial"]).any() and model.evolve is not None:
        run = next((name for name in table.columns if name.lower() in RUN_COLUMNS and name != visit), None)
        notes = {"runs": f"Runs: one for each {run!r}, since trial numbers restart."}
    keys = [*people, run] if run else people
    for name in [*keys, "trial"] if "trial" in table else keys:
        if table[name].isna().any():
            raise ValueError(f"Column {name!r} is empty in row {table.index[table[name].isna()][0]}.")

    person, part = (table.groupby(names, sort=False, observed=True).ngroup().to_numpy() for names in (people, keys))
    order = np.lexsort((_trial_numbers(table, keys, model), part, person))
    table, person, part = table.iloc[order], person[order], part[order]
    whole = _as_data(table, models, model)
    whole = whole.replace(coding=whole.coding | notes)

    starts = np.flatnonzero(np.diff(person, prepend=-1))
    names = zip(*(table[column].iloc[starts].tolist() for column in people), strict=True)
    data: dict[Hashable, Data] = {}
    for key, first, last in zip(names, starts, [*starts[1:], len(table)], strict=True):
        lengths = tuple(np.unique(part[first:last], return_counts=True)[1].tolist()) if run else ()
        data[key if visit else key[0]] = whole.rows(slice(first, last)).replace(run_lengths=lengths)
    return data


def _as_data(table: pd.DataFrame, models: list[Model], reader: Model) -> Data:
    """The sources, and the inputs that some model reads."""
    sources = [name for name in dict.fromkeys([*reader.sources, *["choice"] * bool(reader.prepare)]) if name in table]
    if not sources:
        raise ValueError(
            f"The table has no column for {listed(reader.sources)}; it has {listed(table.columns)}. Use columns=."
        )
    columns = {name: _as_numbers(values) for name, values in table.drop(columns=sources).items()}
    unusable = [name for name, values in columns.items() if values.dtype.kind not in "iufb" or np.isinf(values).any()]
    data = Data(
        {name: table[name] for name in sources}, columns | {name: np.full(len(table), np.nan) for name in unusable}
    )
    data = reader.prepare(data) if reader.prepare else data
    read = columns.keys() - data.inputs.keys()
    for model in models:
        frozen = freeze(model, signature(data.inputs), {})
        read |= frozen.read_by_observe | frozen.read_by_evolve
    for name in read.intersection(unusable):
        row = np.argmax(table[name].notna() & ~np.isfinite(pd.to_numeric(table[name].astype(str), errors="coerce")))
        raise ValueError(f"Column {name!r} needs numbers, but has {table[name].iloc[row]!r} in row {table.index[row]}.")
    return data.replace(inputs={name: values for name, values in data.inputs.items() if name in read})


def _with_names(table: pd.DataFrame, columns: Mapping[str, str | Sequence[str]]) -> pd.DataFrame:
    table = table.rename(columns=lambda name: str(name).strip())
    require_unique(table.columns, "column")
    added = {}
    for name, given in columns.items():
        parts = [given] if isinstance(given, str) else list(given)
        require_known(parts, list(table.columns), "column", "the table")
        added[name] = (
            table[parts[0]] if len(parts) == 1 else table[parts].apply(pd.to_numeric).sum(axis=1, skipna=False)
        )
    table, by_case = table.assign(**added), {name.lower(): name for name in table.columns}
    for name, aliases in ALIASES.items():
        found = next((by_case[alias] for alias in (name, *aliases) if alias in by_case), None)
        if name not in table and found:
            table[name] = table[found]
    if "reward" not in table and all(
        name in table and pd.api.types.is_numeric_dtype(table[name]) for name in ("gain", "loss")
    ):
        table["reward"] = table["gain"] - table["loss"].abs()
    return table


def _trial_numbers(table: pd.DataFrame, keys: list[str], model: Model) -> Any:
    if "trial" not in table or model.evolve is None:
        return np.zeros(len(table))
    if (repeated := table.duplicated([*keys, "trial"])).any():
        row = table[repeated].iloc[0]
        raise ValueError(
            f"Subject {row['subject']!r} has trial {row['trial']} more than once, so the order is unclear. If the "
            "numbers restart, name the column that says when, as run= or visit=."
        )
    numbers = _as_numbers(table["trial"])
    return numbers.to_numpy() if pd.api.types.is_numeric_dtype(numbers) else np.zeros(len(table))


def _as_numbers(column: pd.Series) -> pd.Series:
    try:
        return column if column.dtype.kind in "iufbmM" else pd.to_numeric(column)
    except (ValueError, TypeError):
        return column
