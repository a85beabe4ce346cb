"""The group's covariates, and checks before any fit that the comparison and PEB can be made."""

from collections import Counter
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd

from vbjax.core.errors import listed, require_known
from vbjax.core.names import SUBJECT_COLUMNS, folded
from vbjax.core.study import Study, subject_and_visit
from vbjax.group.comparison import membership_of
from vbjax.group.design import design_for
from vbjax.group.empirical_bayes import peb
from vbjax.group.estimates import Estimate, select
from vbjax.group.evidences import people_of, some
from vbjax.io.numerals import as_numbers, is_number
from vbjax.io.tables import Sheet
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.locating import bare, label
from vbjax.pipeline.settings import Group, Settings
from vbjax.workflow.families import Tasks

VISIT_COLUMNS = ("session_id", "visit")


@dataclass(frozen=True)
class SecondLevel:
    model: str
    covariates: pd.DataFrame | None  # by key
    formula: str | None
    options: dict[str, Any]

    def estimate(self, study: Study, findings: Findings) -> Any:
        """Only each fit's Gaussians are kept, not its data and predictions."""
        fits = {}
        for key in study.subjects:
            fit = study.entries[key, self.model]
            if isinstance(fit, str) or fit.status == "failed":
                findings.note(label(key), "Left out of the group effects for want of a fit.")
                continue
            if not fit.converged:
                findings.note(label(key), "In the group effects, although the fit did not converge.")
            fits[key] = Estimate(fit.prior, fit.posterior, fit.free_energy)
        if not fits:
            raise ValueError(f"No subject has a fit of {self.model!r}.")
        rows = None if self.covariates is None else self.covariates.loc[list(fits)]
        return peb(fits, rows, formula=self.formula, **self.options)


def check_comparison(settings: Settings, keys: Sequence[Hashable], findings: Findings) -> None:
    names = list(settings.top.models)
    if len(names) > 1 or settings.compare.families:
        with findings.at("[compare] families"):
            membership_of(settings.compare.families, pd.Index(names))
        if people_of(keys).has_duplicates and settings.compare.visits is None:
            findings.fault(
                "[compare] visits",
                'Two visits are not two people. Write visits = "sum" if a person uses one model at every visit.',
            )


def second_level(
    settings: Settings,
    group: Group,
    models: dict[str, Any],
    data: dict[Hashable, Any],
    keys: list[Hashable],
    findings: Findings,
) -> SecondLevel:
    """`keys` has the faulty subjects too, whom `data` lacks."""
    names = list(settings.top.models or models)
    model = group.model or next(iter(names), "")
    with findings.at("[group] model"):
        if group.model is None and len(names) > 1:
            raise ValueError(f"Name the model whose parameters to test, from {listed(names)}.")
        require_known([model] if names else [], names, "model", "the study")
    if model in models and data and group.parameters:
        first = next(iter(data.values()))
        with findings.at("[group] parameters"):
            prior = Tasks()(models[model], first() if callable(first) else first).prior
            for name in group.parameters:
                with findings.at("[group] parameters"):
                    select(prior, name)
    terms = [[factor.strip() for factor in term.split(":")] for term in group.covariates]
    # Only quoted names reach the formula, whose other syntax is Python.
    formula = " + ".join(":".join(f"`{factor}`" for factor in term) for term in terms) or None
    columns = [name for name in dict.fromkeys(factor for term in terms for factor in term) if name != "visit"]
    covariates, before = None, len(findings.faults)
    if any(set(name) & set("`\\") for name in columns):
        findings.fault("[group] covariates", "A name may not hold ` or \\.")
    elif columns and settings.files.participants is None:
        findings.fault("[files] participants", "Give the table that holds the covariates.")
    elif columns:
        with findings.at(path := settings.path(settings.files.participants or "")):
            covariates = _covariates(Sheet.read(path, **settings.files.reading), columns, keys, findings, path)
    if len(findings.faults) == before and keys:
        with findings.at("[group]"):
            if people_of(keys).nunique() < 2:
                raise ValueError("Group effects need at least two people.")
            design_for(covariates, keys, formula, centre=True)
    return SecondLevel(model, covariates, formula, group.given("parameters", "priors"))


def _covariates(sheet: Sheet, names: list[str], keys: list[Hashable], findings: Findings, path: Any) -> pd.DataFrame:
    if not (subject := next(filter(sheet.has, SUBJECT_COLUMNS), None)):
        raise ValueError(f"it has no column of subjects; rename that column to one of {listed(SUBJECT_COLUMNS)}.")
    visit = next(filter(sheet.has, VISIT_COLUMNS), None) if any(isinstance(key, tuple) for key in keys) else None

    def matched(who: Any, when: Any) -> tuple[str, str]:
        return bare(who), bare(when, "visit") if visit else ""

    if (unnamed := sheet.text(subject).isna()).any():
        raise ValueError(f"column {subject!r} has no value in row {unnamed.idxmax()}.")
    listed_keys = list(map(matched, sheet.text(subject), sheet.text(visit or subject)))
    rows = dict(zip(listed_keys, sheet.cells.index, strict=True))
    if len(rows) < len(listed_keys):
        raise ValueError(
            f"it has several rows for {some(key[0] for key, count in Counter(listed_keys).items() if count > 1)}."
        )
    wanted = {key: rows.get(matched(*subject_and_visit(key))) for key in keys}
    for key in [key for key, row in wanted.items() if row is None]:
        findings.fault(label(key), f"There is no row for this subject in {path.name}.")
    used = {key: row for key, row in wanted.items() if row is not None}
    taken = set(used.values())
    if (spare := [key[0] for key, row in rows.items() if row not in taken]) and keys:
        findings.note(path, f"{len(spare)} of its rows have no data in this study: {some(spare)}.")
    own, columns = sheet.only(sorted(taken)), {}
    for name in names:
        with findings.at(path):
            if (values := own.values(name)).empty:
                continue
            # One slip in a column of numbers must not make each number a category.
            if 2 * sum(map(is_number, map(str, values))) > values.count():
                values = as_numbers(values)
                span = f"from {values.min():g} to {values.max():g}"
                findings.note(path, f"column {values.name!r} counts as a quantity, {span}.")
            elif values.isna().any():
                raise ValueError(f"column {values.name!r} has no value in row {values.isna().idxmax()}.")
            elif values.map(folded).str.rstrip(".").nunique() < values.nunique():
                raise ValueError(f"column {values.name!r} spells one level in two ways: {some(sorted(set(values)))}.")
            else:
                counts = ", ".join(f"{count} {level!r}" for level, count in sorted(Counter(values).items()))
                findings.note(path, f"column {values.name!r} has {counts}; the first is the reference.")
            columns[name] = values[list(used.values())].to_numpy()
    return pd.DataFrame(columns, pd.Index(list(used)))
