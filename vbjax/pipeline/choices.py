"""Finds and checks the data of a behavioural study."""

from collections import Counter
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import pandas as pd

from vbjax.behaviour.trials import prepare
from vbjax.core.names import SUBJECT_COLUMNS, folded
from vbjax.io.tables import Sheet
from vbjax.pipeline import locating
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.imaging import Subjects
from vbjax.pipeline.settings import Settings
from vbjax.workflow.families import Tasks

File = tuple[locating.Names, Path]


def subjects(settings: Settings, models: dict[str, Any], findings: Findings) -> Subjects:
    """The tables are joined, so that choices are coded alike for everyone who is kept."""
    found, options = Subjects({}, {}, []), settings.trials.given()
    files: list[File] = []
    with findings.at("[files] trials"):
        if settings.files.trials is None:
            raise ValueError("Give the path of the table of trials.")
        files = locating.matches(settings.files.trials, settings)
    if files and "subject" in files[0][0] and options.get("subject", "subject") == "subject":
        files = _chosen_files(files, settings, findings)
        sheets = _sheets(files, settings, findings)
    else:
        sheets = _chosen_rows(_sheets(files, settings, findings), settings, findings)
    tables = _tables(files, sheets, findings)
    if not tables or not models:
        return found
    options = {name: name for name in files[0][0]} | options
    place, table, before = files[0][1] if len(files) == 1 else "[files] trials", pd.concat(tables), len(findings.faults)
    with findings.at(place):
        data = prepare(list(models.values()), table, **options)
        for sentence in filter(None, next(iter(data.values())).coding.values()):
            findings.note("", sentence)
        build = Tasks()
        for key, own in zip(map(_as_text, data), data.values(), strict=True):
            checked = Findings(findings.folder)
            for model in models.values():
                with checked.at(locating.label(key)):
                    build(model, own)
            if checked.faults:
                found.faults[key] = checked
            else:
                found.data[key] = own
    for model in models.values() if len(findings.faults) > before and "columns" not in options else ():
        with findings.at(place):  # each may lack something else
            prepare(model, table, **options)
    return found


def _chosen_files(files: list[File], settings: Settings, findings: Findings) -> list[File]:
    """Where each file is one subject's. Those left out are not read, so they may be broken."""
    kept = locating.chosen({names["subject"]: None for names, _ in files}, settings, findings)
    files = [(names, file) for names, file in files if names["subject"] in kept]
    if not settings.trials.given("run", "visit"):  # or an abandoned attempt would be joined to the real one
        for pairs, count in Counter(tuple(names.items()) for names, _ in files).items():
            if count > 1:
                findings.fault(dict(pairs)["subject"], locating.several(str(settings.files.trials)))
    return files


def _sheets(files: list[File], settings: Settings, findings: Findings) -> dict[Path, Sheet]:
    sheets = {}
    for _, file in files:
        with findings.at(file):
            sheets[file] = Sheet.read(file, **settings.files.reading)
    return sheets


def _chosen_rows(sheets: dict[Path, Sheet], settings: Settings, findings: Findings) -> dict[Path, Sheet]:
    """Where a column names the subjects. The rows of those left out must not be checked, nor shape the coding."""
    given = [settings.trials.subject] if settings.trials.subject else settings.trials.columns.get("subject")
    people: dict[Path, pd.Series] = {}
    for file, sheet in sheets.items():
        if column := next(filter(sheet.has, given or ["subject", *SUBJECT_COLUMNS]), None):
            with findings.at(file):
                people[file] = sheet.values(column).dropna().convert_dtypes().astype(str)
    if not people:
        return sheets  # and the want of that column is the fault
    everyone: dict[Hashable, None] = dict.fromkeys(name for own in people.values() for name in own)
    left_out = everyone.keys() - locating.chosen(everyone, settings, findings)
    for file, own in people.items():
        sheets[file] = sheets[file].only(sheets[file].cells.index.difference(own.index[own.isin(left_out)]))
    return {file: sheet for file, sheet in sheets.items() if len(sheet.cells)}


def _tables(files: list[File], sheets: dict[Path, Sheet], findings: Findings) -> list[pd.DataFrame]:
    """With a column for each placeholder in the files' path."""
    tables: list[pd.DataFrame] = []
    has_numbered_runs = all(names.get("run", "").isdecimal() for names, _ in files)
    for names, file in filter(lambda own: own[1] in sheets, files):
        with findings.at(file):
            table = sheets.pop(file).table()
            if len(files) > 1:
                table = table.rename(columns=folded).set_axis([f"{row} of {file.name}" for row in table.index])
                if tables and (lacking := tables[0].columns.difference([*table, *names]).tolist()):
                    findings.note(file, f"It lacks the columns {lacking}, which count as missing.")
            tables.append(table.assign(**names | ({"run": int(names["run"])} if has_numbered_runs else {})))
    return tables


def _as_text(key: Any) -> Hashable:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)
