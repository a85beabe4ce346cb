"""Each subject's checks, estimates and series, from one pass over the fits with few in memory at once."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from vbjax.core.fit import Fit, Result, Status
from vbjax.core.study import Key, Study, subject_and_visit
from vbjax.diagnostics.diagnose import diagnose
from vbjax.group.evidences import require_comparable
from vbjax.reporting.methods import Census
from vbjax.reporting.tables import Grid, as_tsv, shown
from vbjax.reporting.traces import Traces, traces_of
from vbjax.workflow.verdicts import Check

FITS_AT_ONCE = 256
MOST_FIT_ROWS = 15_000  # on the page; the tables have them all
MOST_DRAWN, MOST_ESTIMATES = 100, 80  # of flagged subjects and of the others, each; and rows for one subject
IDENTITY = ["subject", "visit", "model"]
FIT_COLUMNS = {
    "model": "Model",
    "free_energy": "F (nats)",
    "status": "Status",
    "iterations": "Iterations",
    "variance_explained": "Explained (%)",
    "largest_connection": "Largest connection (Hz)",
    "estimable_parameters": "Estimable parameters",
    "null_probability": "P(null model)",
    "sampling_verdict": "By sampling",
    "sampled_log_evidence": "Sampled log evidence",
    "sampled_standard_error": "Its standard error",
}
BY_SOURCE = {"r_squared": "R²", "accuracy": "Accuracy"}
ESTIMATE_COLUMNS = {
    "parameter": "Parameter",
    "mean": "Mean",
    "sd": "SD",
    "lower": "5%",
    "upper": "95%",
    "unit": "Unit",
}


@dataclass
class Subject:
    """Figures are of the subject's best model, and warnings of every model that is shown."""

    name: str
    best: str = ""
    lead: str = ""
    quality: str = ""
    flags: list[str] = field(default_factory=list)
    fits: Grid | None = None
    hidden: int = 0  # fits that only the tables have
    warnings: list[str] = field(default_factory=list)
    estimates: Grid | None = None
    traces: Traces | None = None
    text: str = ""


def name_of(subject: Hashable) -> str:
    person, visit = subject_and_visit(subject)
    return str(person) if visit is None else f"{person}, visit {visit}"


class Survey:
    """What the page says of the fits.

    Attributes:
        table: a row of checks for each entry of the study.
        census: what the methods paragraph needs.
    """

    def __init__(self, study: Study, sampled: Mapping[Key, Check], parameters: BinaryIO) -> None:
        """Writes the table of every fit's estimates to `parameters` on the way."""
        self.subjects: list[Subject] = []
        self.census = Census()
        self._rows_each = max(2, MOST_FIT_ROWS // len(study.subjects))
        self._drawn = {False: 0, True: 0}
        columns, tables = _estimate_columns(study), []
        parameters.write(as_tsv(pd.DataFrame(columns=columns)))
        for part in _parts(study):
            estimates = {key: _estimates(entry) for key, entry in part.entries.items() if _has_estimates(entry)}
            if estimates:
                names = [(*subject_and_visit(subject), model) for subject, model in estimates]
                who = pd.DataFrame(names, columns=IDENTITY, dtype=object)
                who = who.loc[who.index.repeat(list(map(len, estimates.values())))].reset_index(drop=True)
                joined = who.join(pd.concat(estimates.values(), ignore_index=True))
                parameters.write(as_tsv(joined.reindex(columns=columns), header=False))
            tables.append(_checks(part, sampled))
            self._add(part, tables[-1], estimates)
        self.table = pd.concat(tables, ignore_index=True)

    def _add(self, part: Study, table: pd.DataFrame, estimates: dict[Key, pd.DataFrame]) -> None:
        headings = FIT_COLUMNS | {
            name: f"{BY_SOURCE[figure]} of {source[:-1]}"
            for name in table
            for figure, _, source in [name.partition("[")]
            if figure in BY_SOURCE
        }
        grid, rows = Grid.of(table.dropna(axis=1, how="all"), headings), table.to_dict("records")
        keys, places = list(part.entries), {subject: [] for subject in part.subjects}  # type: ignore[var-annotated]
        for place in np.argsort(-table["free_energy"].to_numpy(float), kind="stable"):
            places[keys[place][0]].append(place)
        for key, entry in part.entries.items():
            self.census.add(key[1], entry)
        for subject, ranked in places.items():
            listed, own = ranked[: self._rows_each], [rows[place] for place in ranked]
            found = Subject(name_of(subject), fits=grid._replace(rows=[grid.rows[place] for place in listed]))
            found.hidden = len(ranked) - len(listed)
            found.warnings = [f"{row['model']}: {text}" for row in own[: len(listed)] if (text := _warning(row))]
            found.flags = [row["status"] for row in own if row["status"] not in ("converged", "stored")]
            fits = {keys[at][1]: part[keys[at]] for at in ranked if np.isfinite(rows[at]["free_energy"])}
            if fits:
                self._describe(found, fits, own, estimates.get(keys[ranked[0]]))
            found.flags = [flag.replace("_", " ") for flag in dict.fromkeys(found.flags)]
            self.subjects.append(found)

    def _describe(self, found: Subject, fits: dict[Hashable, Any], rows: list[Any], estimates: Any) -> None:
        """`fits` and `rows` run from the highest evidence down."""
        row, fit = rows[0], next(iter(fits.values()))
        if not all(isinstance(own, Fit) for own in fits.values()):  # ELBOs do not rank models as they stand
            found.text = "\n".join(f"{name}: {own!r}" for name, own in fits.items())
            found.estimates = Grid.of(estimates) if len(fits) == 1 and self._has_room(found) else None
            return
        try:
            require_comparable(fits)
        except ValueError as error:
            found.flags.append("not comparable")
            found.warnings.append(str(error))
            return
        found.best = str(row["model"])
        found.lead = shown(row["free_energy"] - rows[1]["free_energy"]) if len(fits) > 1 else ""
        found.quality = _quality(row)
        found.flags += [flag for flag in shown(row.get("flags")).split(", ") if flag not in ("", "not_converged")]
        found.flags += ["sampling disagrees"] * (row.get("sampling_verdict") == "flagged")
        if self._has_room(found):
            found.traces = traces_of(fit)
            found.estimates = Grid.of(estimates, ESTIMATE_COLUMNS) if len(estimates) <= MOST_ESTIMATES else None

    def _has_room(self, found: Subject) -> bool:
        self._drawn[bool(found.flags)] += 1
        return self._drawn[bool(found.flags)] <= MOST_DRAWN


def _parts(study: Study) -> Iterator[Study]:
    """Whole subjects at a time, in memory. One with latents, whose data may be large, ends its part."""
    entries: dict[Key, Any] = {}
    for subject in study.subjects:
        own = {key: study.entries[key] for model in study.models if (key := (subject, model)) in study.entries}
        entries |= own
        if len(entries) >= FITS_AT_ONCE or not all(isinstance(entry, Fit | str) for entry in own.values()):
            yield Study(entries)
            entries = {}
    if entries:
        yield Study(entries)


def _has_estimates(entry: Result | str) -> bool:
    return isinstance(entry, Result) and entry.status is not Status.FAILED


def _estimates(fit: Any) -> pd.DataFrame:
    return fit.summary().reset_index()


def _estimate_columns(study: Study) -> list[str]:
    """Those of every model, since families differ."""
    examples = {key[1]: key for key, own in study.headlines.items() if own.status not in ("not_fitted", "failed")}
    fits = filter(_has_estimates, (study.entries[key] for key in examples.values()))
    return list(dict.fromkeys([*IDENTITY, *(name for fit in fits for name in _estimates(fit))]))


def _checks(part: Study, sampled: Mapping[Key, Check]) -> pd.DataFrame:
    table = diagnose(part)
    table[IDENTITY] = pd.DataFrame(
        [(*subject_and_visit(subject), model) for subject, model in part.entries], dtype=object
    )
    rows = [_sampled(sampled[key]) if key in sampled else {} for key in part.entries]
    return table.join(pd.DataFrame(rows))


def _sampled(check: Check) -> dict[str, Any]:
    return {
        "sampling_verdict": str(check.verdict),
        "sampled_log_evidence": check.log_evidence,
        "sampled_standard_error": check.standard_error,
        "pareto_k": check.pareto_k,
        "sampling_findings": "" if check.trusted else " ".join([*check.findings.values(), check.advice]),
    }


def _warning(row: Mapping[Any, Any]) -> str:
    own = shown(row.get("warnings")) or (row["reason"] if row["status"] not in ("converged", "stored") else "")
    return f"{own} {shown(row.get('sampling_findings'))}".strip()


def _quality(row: Mapping[Any, Any]) -> str:
    if np.isfinite(row.get("variance_explained", np.nan)):
        return f"{row['variance_explained']:.1f}% explained"
    for figure, words in ("accuracy[", "accuracy"), ("r_squared[", "R²"):
        if values := [f"{value:.2f}" for name, value in row.items() if name.startswith(figure) and np.isfinite(value)]:
            return f"{words} {', '.join(values)}"
    return ""
