"""Finds and checks the data of a behavioural study."""

from collections import Counter
from collections.abc import Hashable
from typing import Any

import pandas as pd

from vbjax.behaviour.trials import prepare
from vbjax.core.names import folded
from vbjax.io.tables import read_table
from vbjax.pipeline import locating
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.imaging import Subjects
from vbjax.pipeline.settings import Settings
from vbjax.workflow.families import Tasks


def subjects(settings: Settings, models: dict[str, Any], findings: Findings) -> Subjects:
    """The tables are joined, so that choices are coded alike for everyone."""
    found, options = Subjects({}, {}, []), settings.trials.given()
    files: list[Any] = []
    tables: list[pd.DataFrame] = []
    with findings.at("[files] trials"):
        if settings.files.trials is None:
            raise ValueError("Give the path of the table of trials.")
        files = locating.matches(settings.files.trials, settings)
    is_one_each = bool(files) and "subject" in files[0][0] and options.get("subject", "subject") == "subject"
    if is_one_each:  # so that a subject whose file is broken can be excluded
        kept = locating.chosen({names["subject"]: None for names, _ in files}, settings, findings)
        files = [(names, file) for names, file in files if names["subject"] in kept]
        if not options.keys() & {"run", "visit"}:  # or an abandoned attempt would be joined to the real one
            for pairs, count in Counter(tuple(names.items()) for names, _ in files).items():
                if count > 1:
                    findings.fault(dict(pairs)["subject"], locating.several(str(settings.files.trials)))
    has_numbered_runs = all(names.get("run", "").isdecimal() for names, _ in files)
    for names, file in files:
        with findings.at(file):
            table = read_table(file, **settings.files.reading)
            if len(files) > 1:
                table = table.rename(columns=folded).set_axis([f"{row} of {file.name}" for row in table.index])
                if tables and (lacking := tables[0].columns.difference([*table, *names]).tolist()):
                    findings.note(file, f"It lacks the columns {lacking}, which count as missing.")
            tables.append(table.assign(**names | ({"run": int(names["run"])} if has_numbered_runs else {})))
            options = {name: name for name in names} | options
    if not tables or not models:
        return found
    place, table, before = files[0][1] if len(files) == 1 else "[files] trials", pd.concat(tables), len(findings.faults)
    with findings.at(place):
        data = prepare(list(models.values()), table, **options)
        for sentence in filter(None, next(iter(data.values())).coding.values()):
            findings.note("", sentence)
        build = Tasks()
        data = {_as_text(key): own for key, own in data.items()}
        for key, own in (data if is_one_each else locating.chosen(data, settings, findings)).items():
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


def _as_text(key: Any) -> Hashable:
    return tuple(map(str, key)) if isinstance(key, tuple) else str(key)
