"""Collects faults and notes, so that all are told together."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import accumulate
from pathlib import Path

_WARNINGS = threading.RLock()  # their filters belong to the whole process, and a cluster's worker has threads


class StudyError(ValueError):
    """Everything that is wrong with a study file and its inputs."""

    def __init__(self, faults: list[str]) -> None:
        lines = "".join(f"\n  - {fault}" for fault in faults)
        super().__init__(f"Nothing was fitted, because of {len(faults)} fault{'s' * (len(faults) > 1)}:{lines}")
        self.faults = faults


@dataclass
class Findings:
    """Each is a place and a sentence. Files are named from `folder`."""

    folder: Path
    faults: list[tuple[str, str]] = field(default_factory=list)
    notes: list[tuple[str, str]] = field(default_factory=list)

    @contextmanager
    def at(self, place: str | Path) -> Iterator[None]:
        """Bad input ends the block as a fault, and warnings become notes."""
        with _WARNINGS, warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                yield
            except (ValueError, TypeError, OSError, ImportError) as error:
                for line in str(error).splitlines():
                    self.fault(place, line)
        for warning in caught:
            if issubclass(warning.category, UserWarning):
                self.note(place, str(warning.message))

    def fault(self, place: str | Path, sentence: str) -> None:
        self.faults.append(self._placed(place, sentence))

    def note(self, place: str | Path, sentence: str) -> None:
        self.notes.append(self._placed(place, sentence))

    def add(self, other: "Findings") -> None:
        self.faults += other.faults
        self.notes += other.notes

    def _placed(self, place: str | Path, sentence: str) -> tuple[str, str]:
        name = place.relative_to(self.folder) if isinstance(place, Path) and self.folder in place.parents else place
        return str(name), sentence.removeprefix(f"{place}: ")


def told(findings: list[tuple[str, str]], room: float = float("inf")) -> list[str]:
    """Each sentence once, after the places where it applies. Those past `room` characters are only counted."""
    places: dict[str, list[str]] = {}
    for place, sentence in dict.fromkeys(findings):
        places.setdefault(sentence, []).append(place)
    lines = []
    for sentence, own in places.items():
        shown = max(1, sum(end <= room for end in accumulate(map(len, own))))
        more = f" and {len(own) - shown} more" * (shown < len(own))
        lines.append(f"{', '.join(own[:shown])}{more}: {sentence}".removeprefix(": "))
    return lines
