"""From a long table of trials to each subject's data."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vbjax.behaviour.coding import BOUNDARIES, TimedChoices, plain
from vbjax.behaviour.wiener import Wiener
from vbjax.core.data import Data
from vbjax.core.errors import listed, require_known, require_unique
from vbjax.core.faults import gathered
from vbjax.core.model import Model
from vbjax.core.names import SUBJECT_COLUMNS, find_name, folded
from vbjax.inference.user.design import signature
from vbjax.inference.user.functions import freeze

# Columns that stand for a name when no column has it.
ALIASES = {
    "subject": SUBJECT_COLUMNS,
    "reward": ("outcome",),
    "rt": ("response_time",),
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
    missed: Sequence[Any] = (),
) -> dict[Hashable, Data]:
    """Data by subject, or by (subject, visit). Choices are mapped once for the whole table.

    The model's sources and inputs are the columns of those names. A learner's trials are in the order of the column
    `trial`, if there is one, and otherwise in that of the rows.

    Args:
        subject, visit, run: the columns that hold these. States restart in each run.
        columns: by source or input, the column to use, or several to add up.
        missed: the codes in `choice` that mark a missed trial.
    """
    models = list(models) if isinstance(models, Sequence) else [models]
    if not models or not all(isinstance(model, Model) for model in models):
        raise TypeError("Give a vb.Model or several, and then the table.")
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"The trials must be a pandas DataFrame; got {type(table).__name__}.")
    given = list(table.columns)
    table = _with_names(table.dropna(how="all"), {**(columns or {}), **({"subject": subject} if subject else {})})
    if "subject" not in table:
        raise ValueError(f"The table has no column of subjects. Name it as subject=, which may be {listed(given)}.")
    visit, run = (name and find_name(name, table.columns) for name in (visit, run))
    if len(missed):
        require_known(["choice"], list(table.columns), "column", "the table")
        choices = table["choice"].astype(object)
        table["choice"] = choices.mask(choices.map(plain, na_action="ignore").isin(list(map(plain, missed))))
        table["choice"] = _as_numbers(table["choice"])
    people = ["subject", visit] if visit else ["subject"]
    learns, per_run = any(model.evolve for model in models), any(model.per_run for model in models)
    run = run or _run_column(table, people, learns, per_run)
    keys = [*people, run] if run else people
    for name in [*keys, "trial"] if "trial" in table else keys:
        if table[name].isna().any():
            raise ValueError(f"Column {name!r} is empty in row {table.index[table[name].isna()][0]}.")

    spellings = pd.Series(table["subject"].unique(), dtype=object)
    if len(alike := spellings[spellings.map(folded).duplicated(keep=False)]):
        raise ValueError(f"The subjects {listed(alike[:8])} differ only in letter case or spaces; spell each one way.")

    person = table.groupby(people, sort=False, observed=True).ngroup().to_numpy()
    part, labels = pd.factorize(table[run], sort=True) if run else (np.zeros(len(table), int), pd.Index([]))
    order = np.lexsort((_trial_numbers(table, keys) if learns else part, part, person))
    table, person, part = table.iloc[order], person[order], part[order]
    whole = _as_data(table, models, list(columns or {}))
    if run:
        whole = whole.replace(
            coding=whole.coding | {"runs": f"Runs: by {run!r}, in the order {listed(labels.tolist()[:12])}."}
        )

    starts = np.flatnonzero(np.diff(person, prepend=-1))
    names = zip(*(table[column].iloc[starts].tolist() for column in people), strict=True)
    data: dict[Hashable, Data] = {}
    for key, first, last in zip(names, starts, [*starts[1:], len(table)], strict=True):
        present, counts = np.unique(part[first:last], return_counts=True)
        if per_run and present[-1] >= len(present):
            raise ValueError(
                f"Subject {key[0]!r} has only the runs {listed(labels[present].tolist())}, so its parameters by run "
                f"would not line up with the others'."
            )
        lengths = tuple(counts.tolist()) if run else ()
        data[key if visit else key[0]] = whole.rows(slice(first, last)).replace(run_lengths=lengths)
    return data


def _run_column(table: pd.DataFrame, people: list[str], learns: bool, per_run: bool) -> str | None:
    """The column of runs, if a model needs one or a learner's trial numbers restart."""

    def repeats(*more: str) -> bool:
        return "trial" in table and table.duplicated([*people, *more, "trial"]).any()

    if not (per_run or (learns and repeats())):
        return None
    found = next((name for name in RUN_COLUMNS if name in table and name not in people and not repeats(name)), None)
    if per_run and found is None:
        raise ValueError("A model has parameters for each run; name the column of runs, as run=.")
    return found


def _preparations(models: list[Model]) -> list[Callable[[Data], Data]]:
    """A cell cannot hold both a choice and a time, so a user's own diffusion reads them as the ready one does."""
    steps = [model.prepare for model in models if model.prepare]
    diffusions = [model for model in models if isinstance(model.sources.get("response"), Wiener)]
    if diffusions and any(list(model.sources) == ["choice"] for model in models):
        raise ValueError(
            "A model of choices alone cannot be compared with a diffusion, whose evidence is also for the response "
            "times. Fit them in separate calls."
        )
    return steps or [TimedChoices(BOUNDARIES)] * bool(diffusions)


def _coded(data: Data, steps: list[Callable[[Data], Data]]) -> Data:
    """Evidences are comparable only on the same data, so the models that care how choices are coded must agree."""
    strict = [
        step for step in steps if not getattr(step, "are_interchangeable", False) or getattr(step, "options", None)
    ]
    first, *others = [step(data) for step in strict or steps[:1]] or [data]
    for other in others:
        if other.fingerprint != first.fingerprint:
            raise ValueError(f"The models read the table differently, so they cannot be compared: {first} and {other}")
    return first


def _as_data(table: pd.DataFrame, models: list[Model], asked_for: list[str]) -> Data:
    """The sources, and the inputs that some model reads."""
    steps = _preparations(models)
    wanted = [name for model in models for name in model.sources] + ["choice"] * bool(steps)
    if any(isinstance(step, TimedChoices) for step in steps):
        wanted = [name for name in wanted if name != "response"]  # which is also a common heading for the choice
    sources = [name for name in dict.fromkeys(wanted) if name in table]
    if not sources:
        raise ValueError(
            f"The table has no column for {listed(dict.fromkeys(wanted))}, only {listed(table.columns)}; use columns=."
        )
    columns = {name: _as_numbers(values) for name, values in table.drop(columns=sources).items()}
    unusable = [name for name, values in columns.items() if values.dtype.kind not in "iufb" or np.isinf(values).any()]
    data = Data(
        {name: table[name] for name in sources}, columns | {name: np.full(len(table), np.nan) for name in unusable}
    )
    data = _coded(data, steps)
    read = columns.keys() - data.inputs.keys()
    for model in models:
        frozen = freeze(model, signature(data.inputs), {})
        read |= frozen.read_by_observe | frozen.read_by_evolve
    require_known(asked_for, sorted({*read, *sources, "subject", "trial"}), "source or input", "columns")
    gathered(lambda name: _needed(table[name]), sorted(read.intersection(unusable)))
    return data.replace(inputs={name: values for name, values in data.inputs.items() if name in read})


def _with_names(table: pd.DataFrame, columns: Mapping[str, str | Sequence[str]]) -> pd.DataFrame:
    table = table.rename(columns=lambda name: str(name).strip())
    require_unique(table.columns, "column")
    added = {}
    for name, given in columns.items():
        parts = [find_name(part, table.columns) for part in ([given] if isinstance(given, str) else given)]
        added[name] = table[parts[0]] if len(parts) == 1 else table[parts].apply(_needed).sum(axis=1, min_count=1)
    table = table.assign(**added)
    table = table.assign(**{folded(name): table[name] for name in table.columns if folded(name) not in table})
    for name, aliases in ALIASES.items():
        if name not in table and (found := next((alias for alias in aliases if alias in table), None)):
            table[name] = table[found]
    if "reward" not in table and all(
        name in table and pd.api.types.is_numeric_dtype(table[name]) for name in ("gain", "loss")
    ):
        table["reward"] = table["gain"].sub(table["loss"].abs(), fill_value=0)
    return table


def _trial_numbers(table: pd.DataFrame, keys: list[str]) -> Any:
    if "trial" not in table:
        return np.zeros(len(table))
    if (repeated := table.duplicated([*keys, "trial"])).any():
        row = table[repeated].to_dict("records")[0]
        raise ValueError(
            f"Subject {row['subject']!r} has trial {row['trial']} more than once, so the order is unclear. If the "
            "numbers restart, name the column that says when, as run= or visit=."
        )
    numbers = _as_numbers(table["trial"])
    is_numbered = pd.to_numeric(numbers.astype(str), errors="coerce").notna().any()
    return _needed(numbers).to_numpy() if is_numbered else np.zeros(len(table))


def _needed(column: pd.Series) -> pd.Series:
    """As finite numbers, with any gaps."""
    numbers = column if column.dtype.kind in "iufb" else pd.to_numeric(column.astype(str), errors="coerce")
    if (is_bad := column.notna() & ~np.isfinite(numbers)).any():
        row, cell = next(iter(column[is_bad].items()))
        raise ValueError(f"Column {column.name!r} needs numbers, but has {cell!r} in row {row}.")
    return numbers


def _as_numbers(column: pd.Series) -> pd.Series:
    try:
        return column if column.dtype.kind in "iufbmM" else pd.to_numeric(column)
    except (ValueError, TypeError):
        return column
