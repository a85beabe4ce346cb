"""Finds each run's files by patterns. Names come from files; no path is built from a name."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from glob import escape, glob
from pathlib import Path
from typing import Any, TypeVar

from vbjax.core.errors import listed, require_known
from vbjax.core.study import subject_and_visit
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.settings import Settings, typed_path

PLACEHOLDERS = {"subject": "sub-", "visit": "ses-", "run": "run-"}  # with the prefixes that BIDS writes in some places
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


def bare(name: Any, placeholder: str = "subject") -> str:
    """What two spellings of a name share: sub-01 is 01, and run 01 is run 1."""
    name = str(name).removeprefix(PLACEHOLDERS[placeholder])
    return str(int(name)) if placeholder == "run" and name.isdecimal() else name


def matches(pattern: str, settings: Settings) -> list[tuple[Names, Path]]:
    """The files that fit, each with what its placeholders stand for."""
    parts = re.split(r"(\{[^{}/]*\}|\*+)", typed_path(pattern).as_posix())
    require_known([part[1:-1] for part in parts[1::2] if part[0] == "{"], PLACEHOLDERS, "placeholder", repr(pattern))
    wildcards = "*".join(map(escape, parts[::2]))
    shortest, longest, found = _expression(parts, "+?"), _expression(parts, "+"), []
    for file in sorted(glob(wildcards, root_dir=settings.folder), key=naturally):  # noqa: PTH207 (may be absolute)
        one, other = (own.fullmatch(Path(file).as_posix()) for own in (shortest, longest))
        if one and other and (settings.folder / file).is_file():
            if one.groupdict() != other.groupdict():  # or HC_01_1 and HC_02_1 would be two runs of the subject HC
                raise ValueError(
                    f"{file} fits {pattern!r} in two ways, as {one.groupdict()} and as {other.groupdict()}. Write more "
                    "of the name into the path, or rename the files."
                )
            found.append((one.groupdict(), settings.folder / file))
    if not found:
        raise ValueError(f"No file matches {pattern!r}, starting from {settings.folder}.")
    return found


def _expression(parts: list[str], repeat: str) -> re.Pattern[str]:
    """`repeat` is for a placeholder that another follows. One that a * follows is always as short as it can be."""
    expression = ""
    for place, part in enumerate(parts):
        if not place % 2:
            expression += re.escape(part)
        elif part[0] == "*":
            expression += "[^/]*"
        elif part in parts[1:place:2]:
            expression += f"(?P={part[1:-1]})"
        else:
            is_followed = place + 2 < len(parts) and parts[place + 2][0] == "{"
            expression += f"(?P<{part[1:-1]}>[^/]{repeat if is_followed else '+?'})"
    return re.compile(expression)


def naturally(name: Any) -> list[Any]:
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
            run.faults.append(several(pattern))
    return list(runs.values())


def several(pattern: str) -> str:
    return f"Several files match {pattern!r}; tell them apart with {{run}} or {{visit}}."


def attach(runs: list[Run], pattern: str, role: str, settings: Settings, findings: Findings) -> None:
    """Give each run its one file of this pattern. A pattern with fewer placeholders serves several runs."""
    found = matches(pattern, settings)
    files: dict[tuple[str, ...], list[Path]] = {}
    used, known = list(found[0][0]), dict.fromkeys(name for run in runs for name in run.names)
    require_known(used, known or used, "placeholder", "the path of the series or images")

    def identity(names: Names) -> tuple[str, ...]:
        # BIDS lets a subject with one run leave out its number.
        return tuple(bare(names.get(name, 1), name) for name in used)

    for names, file in found:
        files.setdefault(identity(names), []).append(file)
    served = Counter(identity(run.names) for run in runs)
    for run in runs:
        own = files.get(identity(run.names), [])
        if len(own) == 1:
            run.files[role] = own[0]
        else:
            run.faults.append(f"{'More than one' if own else 'No'} file matches {pattern!r}.")
    for key, own in files.items():
        if not served[key]:
            findings.note(own[0], "It has no series or image to go with it, and is not used.")
        elif served[key] > 1 and role == "confounds":
            findings.note(own[0], f"These confounds serve {served[key]} runs; if each has its own, write {{run}}.")


def chosen(by_key: dict[Hashable, Item], settings: Settings, findings: Findings) -> dict[Hashable, Item]:
    """Those whom `subjects` and `exclude` leave."""
    people = {bare(subject_and_visit(key)[0]): None for key in by_key}

    def named(names: Iterable[str], key: str) -> set[str]:
        for name in names:
            if bare(name) not in people:
                findings.fault(
                    f"[files] {key}", f"No data were found for {name!r}; {listed(list(people)[:5])} have some."
                )
        return set(map(bare, names))

    files = settings.files
    kept = (set(people) if files.subjects is None else named(files.subjects, "subjects")) - named(
        files.exclude, "exclude"
    )
    if files.exclude:
        findings.note("", f"Excluded by the study file: {', '.join(files.exclude)}.")
    return {key: item for key, item in by_key.items() if bare(subject_and_visit(key)[0]) in kept}
