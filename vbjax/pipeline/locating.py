"""Finds each run's files, by patterns or by BIDS's names. Names come from files; no path is built from a name."""

import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from glob import escape, glob
from pathlib import Path
from typing import Any, TypeVar

from vbjax.core.errors import listed, require_known
from vbjax.core.study import subject_and_visit
from vbjax.io import bids
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.settings import Settings

PLACEHOLDERS = ("subject", "visit", "run")
# Files that differ in these are versions of one run, and not further runs.
VERSIONS = ("task", "space", "res", "cohort", "echo", "part", "rec")
Names = dict[str, str]
Item = TypeVar("Item")


@dataclass
class Run:
    """`files` are by role: "series", "events" and so on, or the pattern of a region's image."""

    names: Names
    files: dict[str, Path] = field(default_factory=dict)
    sidecars: list[Path] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)

    @property
    def key(self) -> Hashable:
        return (self.names["subject"], self.names["visit"]) if "visit" in self.names else self.names["subject"]


def label(key: Hashable) -> str:
    subject, visit = subject_and_visit(key)
    return str(subject) if visit is None else f"{subject} ({visit})"


def person(name: Any) -> str:
    """BIDS writes the subject 01 as sub-01 in some places."""
    return str(name).removeprefix("sub-")


def matches(pattern: str, settings: Settings) -> list[tuple[Names, Path]]:
    """The files that fit, each with what its placeholders stand for."""
    whole = Path(pattern.replace("\\", "/")).expanduser().as_posix()
    parts, wildcards, expression, seen = re.split(r"(\{[^{}/]*\}|\*+)", whole), "", "", []
    for place, part in enumerate(parts):
        name = part[1:-1]
        wildcards += "*" if place % 2 else escape(part)
        if not place % 2 or part.startswith("*"):
            expression += "[^/]*" if place % 2 else re.escape(part)
        else:
            require_known([name], PLACEHOLDERS, "placeholder", repr(pattern))
            expression += f"(?P={name})" if name in seen else f"(?P<{name}>[^/]+?)"
            seen.append(name)
    files = sorted(glob(wildcards, root_dir=settings.folder), key=_naturally)  # noqa: PTH207 (patterns may be absolute)
    fitting = [(re.fullmatch(expression, Path(file).as_posix()), settings.folder / file) for file in files]
    if not (found := [(match.groupdict(), file) for match, file in fitting if match and file.is_file()]):
        raise ValueError(f"No file matches {pattern!r}, starting from {settings.folder}.")
    return found


def _naturally(name: Any) -> list[Any]:
    """Run 2 before run 10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split(r"(\d+)", str(name)))]


def runs_by_pattern(pattern: str, role: str, settings: Settings) -> list[Run]:
    runs: dict[tuple[str, ...], Run] = {}
    found = matches(pattern, settings)
    for names, file in found:
        if len(found) == 1:
            names.setdefault("subject", file.name.split(".")[0])
        if "subject" not in names:
            raise ValueError("The path needs {subject} where each subject's name stands.")
        run = runs.setdefault(tuple(names.values()), Run(names, {role: file}))
        if run.files[role] != file:
            run.faults.append(f"Several files match {pattern!r}; tell them apart with {{run}} or {{visit}}.")
    return list(runs.values())


def attach(runs: list[Run], pattern: str, role: str, settings: Settings, findings: Findings) -> None:
    """Give each run its one file of this pattern. A pattern with fewer placeholders serves several runs."""
    found = matches(pattern, settings)
    files: dict[tuple[str, ...], list[Path]] = {}
    used = list(found[0][0])
    require_known(used, runs[0].names if runs else used, "placeholder", "the path of the series or images")
    for names, file in found:
        files.setdefault(tuple(names.values()), []).append(file)
    for run in runs:
        own = files.get(tuple(run.names[name] for name in used), [])
        if len(own) == 1:
            run.files[role] = own[0]
        else:
            which = f" for run {run.names['run']}" if "run" in used else ""
            run.faults.append(f"{'More than one' if own else 'No'} file matches {pattern!r}{which}.")
    for key in sorted(files.keys() - {tuple(run.names[name] for name in used) for run in runs}):
        findings.note(files[key][0], "It has no series or image to go with it, and is not used.")


def runs_in_bids(settings: Settings, findings: Findings) -> list[Run]:
    """fMRIPrep's images, with the events and sidecars that they inherit from the raw data set."""
    raw = settings.path(settings.files.bids) if settings.files.bids else None
    if settings.files.fmriprep or raw is None:
        derived = settings.path(settings.files.fmriprep or "")
    else:
        derived = raw / "derivatives" / "fmriprep"
    for folder in filter(None, (raw, derived)):
        if not folder.is_dir():
            raise ValueError(f"There is no folder {folder}.")
    patterns = [f"sub-*/{session}func/sub-*_desc-preproc_bold.nii*" for session in ("", "ses-*/")]
    images = {
        file: bids.entities(file) for file in sorted((f for p in patterns for f in derived.glob(p)), key=_naturally)
    }
    if not images:
        raise ValueError(f"{derived} has no images named like {patterns[0]}.")
    for key, value in bids.entities(Path("_".join(map("-".join, settings.files.entities.items())))).items():
        require_known([value], sorted({own[key] for own in images.values() if key in own}), key, "fMRIPrep's images")
        images = {file: own for file, own in images.items() if own.get(key) == value}
    for key in VERSIONS:
        if len(values := sorted({own.get(key, "") for own in images.values()})) > 1:
            raise ValueError(
                f'The images differ in {key} ({listed(values)}); choose, as in entities = {{ {key} = "{values[-1]}" }}.'
            )
    people = {f"sub-{own['sub']}" for own in images.values()}
    for folder in sorted(raw.glob("sub-*/")) if raw else ():
        if folder.name not in people:
            findings.note(folder.name, "In the raw data, but with no such image from fMRIPrep.")
    has_visits, listing = len({own.get("ses") for own in images.values()}) > 1, cache(bids.ending_in)
    runs = [_bids_run(image, raw and raw / image.parent.relative_to(derived), listing) for image in images]
    for run, own in zip(runs, images.values(), strict=True):
        run.names |= {"visit": f"ses-{own.get('ses', '')}"} if has_visits else {}
        if run.files["images"].suffix == ".gz" and run.files["images"].with_suffix("") in images:
            run.faults.append("An image is there both packed (.nii.gz) and unpacked (.nii); keep one.")
    return runs


def _bids_run(image: Path, raw: Path | None, listing: Callable[[Path, str], list[Path]]) -> Run:
    def inherited(ending: str, folder: Path | None = None, **changed: str) -> list[Path]:
        return bids.inherited(image, ending, folder, listing, **changed)

    own = bids.entities(image)
    masks = inherited("mask.nii", desc="brain") + inherited("mask.nii.gz", desc="brain")
    found = {
        "images": [image],
        "events": inherited("events.tsv", raw),
        "confounds": inherited("regressors.tsv", desc="confounds") + inherited("timeseries.tsv", desc="confounds"),
        "brain_mask": [mask for mask in masks if bids.entities(mask).get("space") == own.get("space")],
    }
    names = {"subject": f"sub-{own['sub']}"} | ({"run": own["run"]} if "run" in own else {})
    sidecars = (inherited("bold.json", raw) if raw else []) + inherited("bold.json")
    return Run(names, {role: files[-1] for role, files in found.items() if files}, sidecars)


def chosen(by_key: dict[Hashable, Item], settings: Settings, findings: Findings) -> dict[Hashable, Item]:
    """Those whom `subjects` and `exclude` leave."""
    people = {person(subject_and_visit(key)[0]): None for key in by_key}

    def named(names: Iterable[str], key: str) -> set[str]:
        for name in names:
            if person(name) not in people:
                findings.fault(
                    f"[files] {key}", f"No data were found for {name!r}; {listed(list(people)[:5])} have some."
                )
        return set(map(person, names))

    files = settings.files
    kept = (set(people) if files.subjects is None else named(files.subjects, "subjects")) - named(
        files.exclude, "exclude"
    )
    if files.exclude:
        findings.note("", f"Excluded by the study file: {', '.join(files.exclude)}.")
    return {key: item for key, item in by_key.items() if person(subject_and_visit(key)[0]) in kept}
