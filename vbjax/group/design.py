"""The second level's design matrix, from a table that is matched to the fits by name and never by position."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from vbjax.core.arrays import as_floats
from vbjax.core.errors import listed, require_known, require_unique
from vbjax.core.study import subject_and_visit
from vbjax.group.evidences import people_of, some

INTERCEPT = "intercept"
COLLINEAR = 1e-7  # the share of a column's length that the earlier columns must leave unexplained


@dataclass(frozen=True, eq=False, repr=False)
class Design:
    """A row per fit, with the intercept first.

    Attributes:
        interaction_centres: what was subtracted from numeric variables before they were multiplied in an interaction.
        linked: the columns that share a variable with another column.
    """

    uncentred: pd.DataFrame
    centred: bool
    interaction_centres: dict[str, float]
    linked: frozenset[str]

    @property
    def centres(self) -> pd.Series:
        """What is subtracted from each column."""
        return self.uncentred.mean() * self.centred * (self.uncentred.columns != INTERCEPT)

    @property
    def matrix(self) -> pd.DataFrame:
        return self.uncentred - self.centres

    @property
    def centring(self) -> str:
        """In words, for a paper."""
        if self.matrix.shape[1] == 1:
            return "The intercept is the group mean."
        if not self.centred:
            return "Covariates are not centred: the intercept is the value where all of them are zero."
        text = "Covariates are centred, so the intercept is the group mean."
        early = ", ".join(f"{name} at {value:.4g}" for name, value in self.interaction_centres.items())
        return text + (f" Centred before forming interactions: {early}." if early else "")

    def __repr__(self) -> str:
        return f"Design({len(self.matrix)} rows; {', '.join(self.matrix.columns)}). {self.centring}"


def design_for(table: pd.DataFrame | None, keys: Sequence[Hashable], formula: str | None, centre: bool) -> Design:
    """A row for each of `keys`. Without a formula, every column of the table is a covariate."""
    rows = pd.DataFrame(index=range(len(keys))) if table is None else matched(table, keys)
    early: dict[str, float] = {}
    if formula is None:
        _require_complete(rows, keys)
        parts = [(_coded(rows[name]), {str(name)}) for name in rows]
    else:
        if "visit" not in rows and any(isinstance(key, tuple) for key in keys):
            rows["visit"] = _categories(pd.Series([subject_and_visit(key)[1] for key in keys]))
        parts, early = _from_formula(formula, rows, keys, centre)
    columns = pd.concat([pd.DataFrame({INTERCEPT: np.ones(len(keys))}), *(part for part, _ in parts)], axis=1)
    require_unique(columns.columns, "column of the design")
    _require_complete(columns, keys)
    values = as_floats(columns, "The design")
    require_independent(values, list(columns.columns))
    owners = [(name, variables) for part, variables in parts for name in part]
    linked = {name for name, own in owners if any(own & theirs for other, theirs in owners if other != name)}
    return Design(pd.DataFrame(values, index_of(keys), columns.columns), centre, early, frozenset(linked))


def index_of(keys: Sequence[Hashable]) -> pd.Index:
    if any(isinstance(key, tuple) for key in keys):
        return pd.MultiIndex.from_tuples(list(map(subject_and_visit, keys)), names=["subject", "visit"])
    return pd.Index(keys, name="subject")


def matched(table: Any, keys: Sequence[Hashable]) -> pd.DataFrame:
    """The table's row for each key, numbered from 0. A row for a person serves all their visits."""
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"The design must be a DataFrame with a row per subject; got {type(table).__name__}.")
    require_unique(table.columns, "column of the design")
    if "subject" in table:
        table = table.set_index(["subject", "visit"] if "visit" in table else "subject")
    places = {key: place for place, key in enumerate(table.index)}
    if table.index.has_duplicates:
        raise ValueError(f"The design has more than one row for {some(table.index[table.index.duplicated()])}.")
    by_visit = any(isinstance(key, tuple) for key in places)
    wanted = list(map(subject_and_visit, keys)) if by_visit else list(people_of(keys))
    missing, unknown = [key for key in dict.fromkeys(wanted) if key not in places], places.keys() - set(wanted)
    problems = [f"has no row for {some(missing)}"] * bool(missing)
    problems += [f"has rows for {some(key for key in places if key in unknown)}, who have no fit"] * bool(unknown)
    if problems:
        raise ValueError(f"The design {' and '.join(problems)}. Rows are matched by the index or a 'subject' column.")
    return table.iloc[[places[key] for key in wanted]].reset_index(drop=True).infer_objects()


def group_labels(groups: Mapping[Any, Any] | pd.Series, keys: Sequence[Hashable]) -> pd.Series:
    """Each key's group, as categories."""
    if not isinstance(groups, Mapping | pd.Series):
        raise TypeError(f"groups must give each subject's group, as a dict or Series; got {type(groups).__name__}.")
    rows = matched(pd.Series(groups, name="group"), keys)
    _require_complete(rows, keys)
    labels = _categories(rows["group"])
    if len(labels.cat.categories) < 2:
        raise ValueError(f"At least two groups are needed; got {listed(labels.cat.categories)}.")
    return labels


def _categories(column: pd.Series) -> pd.Series:
    """In sorted order unless the user gave one, so that the order of the rows does not choose the reference level."""
    return column.astype("category").cat.remove_unused_categories()


def _coded(column: pd.Series) -> pd.DataFrame:
    if is_numeric_dtype(column):
        return column.astype(float).to_frame(str(column.name))
    labels = _categories(column)
    if len(levels := labels.cat.categories) < 2:
        raise ValueError(f"The design's column {column.name!r} has the same value throughout.")
    return pd.DataFrame({f"{column.name}[T.{level}]": (labels == level).astype(float) for level in levels[1:]})


def _from_formula(
    formula: str, rows: pd.DataFrame, keys: Sequence[Hashable], centre: bool
) -> tuple[list[tuple[pd.DataFrame, set[str]]], dict[str, float]]:
    """Each term's columns with the variables behind them, and the centres taken from variables beforehand."""
    import formulaic

    try:
        terms = formulaic.Formula(formula)
        if not isinstance(terms, formulaic.SimpleFormula) or "1" not in map(str, terms):
            raise ValueError(f"The formula {formula!r} must be a right-hand side with its intercept, like 'age + sex'.")
        factors = [(term, part) for term in terms for part in term.factors if str(term) != "1"]
        bare = [(term, part.expr) for term, part in factors if part.eval_method.value == "lookup"]
        require_known([name for _, name in bare], list(rows), "column", f"the formula {formula!r}")
        computed = [part for _, part in factors if part.eval_method.value != "lookup"]
        transformed = {str(name) for part in computed for name in part.required_variables}
        rows = rows[[name for name in rows if name in transformed.union(name for _, name in bare)]]
        _require_complete(rows, keys)
        rows = rows.assign(**{name: _categories(own) for name, own in rows.items() if not is_numeric_dtype(own)})
        # Otherwise the main effect of a group would be its effect at age zero.
        multiplied = [name for term, name in bare if term.degree > 1 and name not in transformed]
        early = {name: float(rows[name].mean()) for name in multiplied if centre and is_numeric_dtype(rows[name])}
        rows = rows.assign(**{name: rows[name].astype(float) - value for name, value in early.items()})
        matrix = terms.get_model_matrix(rows, na_action="ignore")
    except formulaic.errors.FormulaicError as error:
        raise ValueError(f"Cannot use the formula {formula!r} on the columns {listed(rows)}: {error}") from error
    parts = []
    for term, places in matrix.model_spec.term_indices.items():
        if not places:
            raise ValueError(f"The design's term {str(term)!r} has the same value throughout.")
        if str(term) != "1":
            variables = {str(name) for name in matrix.model_spec.term_variables[term]} & set(rows)
            parts.append((pd.DataFrame(matrix.iloc[:, places]), variables))
    return parts, early


def _require_complete(rows: pd.DataFrame, keys: Sequence[Hashable]) -> None:
    for name, column in rows.items():
        if (gaps := column.isna() | column.isin([np.inf, -np.inf, "", "n/a"])).any():
            who = some(keys[row] for row in np.flatnonzero(gaps).tolist())
            raise ValueError(f"The design's column {name!r} has a gap (a missing or infinite value) for {who}.")


def require_independent(values: Any, names: Sequence[str]) -> None:
    """The first column is the intercept."""
    if len(values) <= len(names):
        raise ValueError(f"The design needs more fits than columns ({some(names)}); got {len(values)} fits.")
    for name, column in zip(names[1:], values.T[1:], strict=True):
        if np.ptp(column) <= 1e-12 * np.abs(column).max():
            raise ValueError(f"The design's column {name!r} is constant, so it repeats the intercept, which is added.")
    centred = values[:, 1:] - values[:, 1:].mean(axis=0)
    triangle: Any = np.linalg.qr(centred / np.linalg.norm(centred, axis=0), mode="r")
    for place in np.flatnonzero(np.abs(np.diag(triangle)) < COLLINEAR)[:1].tolist():
        weights = np.linalg.solve(triangle[:place, :place], triangle[:place, place])
        others = [names[1 + other] for other in np.flatnonzero(np.abs(weights) > 1e-6).tolist()]
        raise ValueError(
            f"The design's column {names[1 + place]!r} repeats {listed(others)}, or a combination of them, so their "
            "effects cannot be told apart."
        )
