"""`run`: everything is checked, and only then fitted, compared and reported."""

import warnings
from collections.abc import Callable, Hashable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from filelock import FileLock, Timeout

import vbjax as vb
from vbjax.io.atomic import write_atomically
from vbjax.io.paths import FilePath
from vbjax.pipeline import groups, imaging, models, sampled
from vbjax.pipeline.findings import Findings, StudyError, told
from vbjax.pipeline.locating import label
from vbjax.pipeline.settings import Settings, read_settings
from vbjax.reporting.tables import write_table

REPORT, TABLES, REGIONS, COPY = "report.html", "report_tables", "regions.tsv", "study_as_run.toml"
CHECKPOINT, CACHE, CHECKS, LOCK = "checkpoint", "extracted", "checked", ".run.lock"
ROOM_FOR_PLACES = 300  # characters; a fault of a thousand subjects must not bury the others
HALF_WRITTEN = ".writing"  # there while the results are written, so that a run that was killed then can go on unasked


@dataclass(frozen=True)
class Checked:
    """A study file whose every input has been read."""

    settings: Settings
    folder: Path
    models: dict[str, Any]
    data: dict[Hashable, Any]
    regions: list[dict[str, Any]]
    second_level: groups.SecondLevel | None
    findings: Findings


@dataclass(frozen=True)
class Outcome:
    """`unfinished` says why a step after the fits gave no result."""

    study: Any
    comparison: Any
    effects: Any
    report: Path
    notes: list[str]
    unfinished: list[str]


def run(
    path: FilePath,
    *,
    output: FilePath | None = None,
    overwrite: bool = False,
    client: Any = None,
    tell: Callable[[Checked], None] | None = None,
) -> Outcome:
    """Run a study file. Raises `StudyError`, with every fault, before any fit.

    Args:
        output: the folder for the results, in place of the file's own.
        overwrite: whether to replace an earlier report. Fits are never replaced, and are reused where nothing changed.
        client: a Dask client, or its scheduler's address.
        tell: called once all is checked.
    """
    with checked(path, output, overwrite, client) as (study, client):
        if tell is not None:
            tell(study)
        study.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(study.folder / LOCK).acquire(blocking=False)
        except Timeout:
            raise BlockingIOError(f"Another run is using {study.folder}; wait, or choose another output.") from None
        with lock:
            _require_free(study.folder, overwrite)  # another run may have ended meanwhile
            return _fitted(study, client)


@contextmanager
def checked(path: FilePath, output: FilePath | None, overwrite: bool, client: Any) -> Iterator[tuple[Checked, Any]]:
    """The study, and the cluster's connection, on which its inputs were read."""
    findings = Findings(Path(path).absolute().parent)
    settings = read_settings(Path(path), findings)
    folder = settings.path(settings.top.output) if output is None else Path(output).absolute()
    with findings.at("output"):
        _require_free(folder, overwrite)
    with ExitStack() as stack:
        connection = None
        if client is not None:
            with findings.at("scheduler"):
                from vbjax.workflow.cluster import connected

                connection = stack.enter_context(connected(client))
        study = _read(settings, folder, findings, connection)
        if findings.faults:
            raise StudyError(told(findings.faults, ROOM_FOR_PLACES))
        yield study, connection


def _require_free(folder: Path, overwrite: bool) -> None:
    if not (nearest := next(own for own in (folder, *folder.parents) if own.exists())).is_dir():
        raise NotADirectoryError(f"{nearest} is a file, not a folder.")
    taken = [name for name in (REPORT, TABLES, REGIONS, COPY) if (folder / name).exists()]
    if taken and not overwrite and not (folder / HALF_WRITTEN).exists():
        raise FileExistsError(
            f"{folder / taken[0]} exists; pass --overwrite to replace it, or --output for another folder."
        )


def _read(settings: Settings, folder: Path, findings: Findings, client: Any) -> Checked:
    chosen: dict[str, Any] = {}
    found = imaging.Subjects({}, {}, [])
    if settings.top.kind == "behaviour":
        from vbjax.pipeline import choices  # brings in NumPyro, which a DCM does without

        chosen = models.behavioural(settings, findings)
        found = choices.subjects(settings, chosen, findings)
    elif settings.top.kind is not None:
        chosen, inputs = models.dcms(settings, findings)
        found = imaging.subjects(settings, chosen, inputs, folder / CACHE, findings, client)
    is_skipping = settings.files.skip_faulty and bool(found.data)
    for key, own in found.faults.items():
        if is_skipping:
            findings.note(label(key), f"Left out as faulty. {' '.join(told(own.faults))}")
        else:
            findings.add(own)
    if not found.data and not findings.faults:
        findings.fault("[files]", "No subject is left to fit.")
    keys = [*found.data, *([] if is_skipping else found.faults)]
    groups.check_comparison(settings, keys, findings)
    level = None
    if settings.group is not None:
        level = groups.second_level(settings, settings.group, chosen, found.data, keys, findings)
    return Checked(settings, folder, chosen, found.data, found.regions, level, findings)


def _fitted(given: Checked, client: Any) -> Outcome:
    settings, folder, findings = given.settings, given.folder, given.findings
    options = settings.fit.given("search", "starts", "seed", "max_iterations")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", vb.FitWarning)  # the report names each failure
        study = vb.fit_many(given.models, given.data, checkpoint=folder / CHECKPOINT, client=client, **options)
    comparison = effects = None
    checks = sampled.checks(study, settings.fit.seed, folder / CHECKS, findings) if settings.fit.check else None
    if len(given.models) > 1:
        with findings.at("The comparison"):
            comparison = vb.compare(study, drop_failed=True, seed=settings.fit.seed, **settings.compare.given())
    if given.second_level is not None:
        with findings.at("The group effects"):
            effects = given.second_level.estimate(study, findings)
    notes, unfinished = told(findings.notes), told(findings.faults)
    parts: dict[str, Any] = {"comparison": comparison, "checks": checks, "notes": unfinished + notes}
    if given.second_level is not None and effects is not None:
        parts["effects"] = {f"Model {given.second_level.model}": effects}
    (folder / HALF_WRITTEN).touch()
    report = vb.report(study, folder / REPORT, title=settings.top.title, overwrite=True, **parts)
    write_atomically(folder / COPY, settings.text.encode())
    if given.regions:
        write_table(pd.DataFrame(given.regions), folder / REGIONS)
    else:
        (folder / REGIONS).unlink(missing_ok=True)
    (folder / HALF_WRITTEN).unlink()
    return Outcome(study, comparison, effects, report, notes, unfinished)
