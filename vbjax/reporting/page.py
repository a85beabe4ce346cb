"""`report`: one self-contained HTML page about a study, with its tables beside it."""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping
from functools import cache
from importlib.resources import files
from os import PathLike
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined

from vbjax.core.fit import Result
from vbjax.core.study import Key, Study
from vbjax.core.threads import on_one_thread
from vbjax.group.comparison import Comparison
from vbjax.group.effects import Effects
from vbjax.io.atomic import write_atomically, writing
from vbjax.reporting import traces
from vbjax.reporting.groups import Section, comparison_section, effects_section
from vbjax.reporting.methods import counted, headcount, methods
from vbjax.reporting.subjects import IDENTITY, MOST_DRAWN, Survey
from vbjax.reporting.tables import Grid, shown, write_table

# Their names are fixed, so that nothing a user has named becomes a path.
TABLES = {
    "fits": "each fit's evidence, status and checks",
    "parameters": "each fit's estimates in natural units, with 90% intervals",
    "failures": "the fits that are absent or did not converge",
    "priors": "the priors of each model",
    "comparison": "the comparison of models and families",
    "effects": "the group effects, with 95% intervals",
}
MOST_FAILURES = 200  # on the page


@on_one_thread
def report(
    study: Study | Result,
    path: str | PathLike[str],
    *,
    comparison: Comparison | Mapping[str, Comparison] | None = None,
    effects: Effects | Mapping[str, Effects] | None = None,
    checks: Mapping[Key, Any] | None = None,
    title: str = "Study report",
    notes: Iterable[str] = (),
    overwrite: bool = False,
) -> Path:
    """Write a page with each subject's checks, the failures, the group's results and the methods, and return its path.

    The page needs no other file and no network. For `report.html`, the tables go in the folder `report_tables`.

    Args:
        study: a study, or one fit.
        comparison: the result of `vb.compare`, or several by title.
        effects: the result of `vb.peb` or an average of its effects, or several by title.
        checks: the result of `vb.check(study)`, or single results by (subject, model).
        notes: sentences for the page, such as what was dropped from the data.
        overwrite: whether to replace an earlier page and its tables.
    """
    study = Study({("subject", "model"): study}) if isinstance(study, Result) else study
    if not isinstance(study, Study) or not study.entries:
        raise TypeError(f"report needs a study with at least one entry, or a fit; got {study!r:.60}.")
    comparisons, groups = _by_title(comparison, Comparison, "comparison"), _by_title(effects, Effects, "effects")
    if not isinstance(checks, Mapping | None):
        raise TypeError(f"checks must map (subject, model) to results of vb.check; got {type(checks).__name__}.")
    if unknown := [key for key in checks or {} if key not in study.entries]:
        raise ValueError(f"checks has the key {unknown[0]!r}, which is not a (subject, model) of the study.")
    page = Path(path).expanduser()
    folder = page.with_name(f"{page.stem}_tables")
    targets = {name: folder / f"{name}.tsv" for name in TABLES}
    if page.suffix.lower() not in (".html", ".htm"):
        raise ValueError(f"The report's name must end in .html; got {page}.")
    if not overwrite and (taken := [file for file in (page, *targets.values()) if file.exists()]):
        raise FileExistsError(f"{taken[0]} exists; choose another name, or pass overwrite=True.")

    compared = [comparison_section(*item) for item in comparisons.items()]
    estimated = [effects_section(*item) for item in groups.items()]
    folder.mkdir(parents=True, exist_ok=True)
    with writing(targets["parameters"]) as parameters:  # nothing is replaced until the page is ready
        survey = Survey(study, checks or {}, parameters)
        fits = survey.table
        failures = fits.loc[~fits["status"].isin(["converged", "stored"]), [*IDENTITY, "status", "reason"]]
        tables = {"fits": fits, "failures": failures, "priors": survey.census.priors()}
        tables |= _joined("comparison", compared) | _joined("effects", estimated)
        paragraph, references = methods(survey.census, study.subjects, comparisons, groups)
        text = _render(
            title=title,
            notes=[notes] if isinstance(notes, str) else list(notes),
            whose=headcount(study.subjects),
            models=len(study.models),
            statuses=Counter(fits["status"]),
            failures=Grid.of(failures.head(MOST_FAILURES).dropna(axis=1, how="all")),
            failure_count=len(failures),
            comparisons=compared,
            effects=estimated,
            subjects=survey.subjects,
            methods=paragraph,
            descriptions=survey.census.descriptions,
            priors=Grid.of(tables["priors"]),
            references=references,
            folder=folder.name,
            tables={name: words for name, words in TABLES.items() if name in tables or name == "parameters"},
        )
    for name, target in targets.items():
        if name in tables:
            write_table(tables[name], target)
        elif name != "parameters":
            target.unlink(missing_ok=True)  # from an earlier report, which it would contradict
    write_atomically(page, text.encode())
    return page


def _by_title(given: Any, kind: type, argument: str) -> dict[str, Any]:
    named = dict(given) if isinstance(given, Mapping) else {} if given is None else {"": given}
    for item in named.values():
        if not isinstance(item, kind):
            source = "vb.compare" if kind is Comparison else "vb.peb"
            raise TypeError(
                f"{argument} must be the result of {source}, or several by title; got {type(item).__name__}."
            )
    return named


def _joined(name: str, sections: list[Section]) -> dict[str, pd.DataFrame]:
    if not sections:
        return {}
    tables = {section.title: section.table for section in sections}
    table = pd.concat(tables, names=["analysis", None]).reset_index(level=0)
    return {name: table if any(tables) else table.drop(columns="analysis")}


def _render(**contents: Any) -> str:
    """The page's policy lets its own script run and nothing else, should any text ever escape its escaping."""
    style, script = (
        files(__package__).joinpath("templates", name).read_text("utf-8") for name in ("page.css", "page.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    return _environment().get_template("page.html").render(style=style, script=script, script_digest=digest, **contents)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader(__package__),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(counted=counted, shown=shown, most_drawn=MOST_DRAWN, box=(traces.WIDTH, traces.HEIGHT))
    return environment
