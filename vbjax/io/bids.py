"""BIDS file names, the inheritance of metadata, and what sidecars say about timing."""

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from vbjax.dcm.recording import check_timing
from vbjax.io.paths import FilePath, naming, read_text

LARGEST_SIDECAR = 10**7
ENTITY = re.compile(r"([a-zA-Z0-9]+)-([^_.]+)")
SUBFOLDER = re.compile(r"func|(sub|ses)-.+")
FIELDS = {
    "RepetitionTime": "tr",
    "EchoTime": "echo_time",
    "MagneticFieldStrength": "field_strength",
    "SliceTiming": "slice_times",
    "StartTime": "start_time",
    "DelayTime": "delay_time",
}


@dataclass(frozen=True)
class Sidecar:
    """How a run was acquired, in seconds and tesla. What the files do not say is None.

    Attributes:
        slice_times: one for each slice, from the start of the scan.
        start_time: the time in each scan to which fMRIPrep shifted all slices.
        delay_time: the silence at the end of each scan of a sparse sequence.
    """

    tr: float | None = None
    echo_time: float | None = None
    field_strength: float | None = None
    slice_times: tuple[float, ...] | None = None
    start_time: float | None = None
    delay_time: float | None = None

    @property
    def sampled_at(self) -> float | None:
        """For `slice_times` of `vb.dcm.prepare`: `StartTime`, or else the middle of the acquisition."""
        if self.start_time is not None:
            return self.start_time
        if self.slice_times:
            return (min(self.slice_times) + max(self.slice_times)) / 2
        return (self.tr - self.delay_time) / 2 if self.tr and self.delay_time else None


def read_sidecar(*paths: FilePath) -> Sidecar:
    """From JSON files, of which later ones win. An image stands for all the sidecars that it inherits."""
    files = []
    for path in map(Path, paths):
        if not (found := [path] if path.suffix.lower() == ".json" else inherited(path, ".json")):
            raise FileNotFoundError(f"{path}: no JSON sidecar lies beside it or above it.")
        files += found
    fields: dict[str, Any] = {}
    for file in files:
        with naming(file):
            fields |= _fields(file)
    sidecar = Sidecar(**fields)
    with naming(", ".join(map(str, files))):
        check_timing(1.0 if sidecar.tr is None else sidecar.tr, sidecar.echo_time)
        for name in "SliceTiming", "StartTime", "DelayTime":
            if odd := [
                time for time in np.ravel(fields.get(FIELDS[name], 0)) if not 0 <= time <= (sidecar.tr or np.inf)
            ]:
                raise ValueError(f"{name} must be seconds from 0 to RepetitionTime, but has {odd[0]:g}.")
    return sidecar


def _fields(path: Path) -> dict[str, Any]:
    try:
        stored = json.loads(read_text(path, LARGEST_SIDECAR), parse_int=float)
    except (json.JSONDecodeError, RecursionError) as error:
        raise ValueError(f"it is not valid JSON ({error}).") from error
    if not isinstance(stored, dict):
        raise ValueError('it must hold named fields, as in {"RepetitionTime": 2}.')
    if stored.get("VolumeTiming") is not None:
        raise ValueError("it has VolumeTiming, but a DCM needs scans at a constant RepetitionTime.")
    spelt = {name.lower(): name for name in FIELDS}
    fields: dict[str, Any] = {}
    for key, value in stored.items():
        name = spelt.get(re.sub(r"[\s_]", "", key).lower())
        if name is None or value in (None, "n/a", []):
            continue
        values = value if isinstance(value, list) else [value]
        if not all(isinstance(member, float) and np.isfinite(member) for member in values):
            raise ValueError(f"{key} must be a number, without quotation marks or a unit; it is {value!r:.80}.")
        if name == "SliceTiming":
            fields[FIELDS[name]] = tuple(values)
        elif len(values) == 1:
            fields[FIELDS[name]] = values[0]
        elif name == "EchoTime":  # echoes that were combined have no one echo time
            fields[FIELDS[name]] = None
        else:
            raise ValueError(f"{key} must be one number; it is {value!r:.80}.")
    return fields


def entities(path: Path) -> dict[str, str]:
    """Such as {"sub": "01", "run": "1"}. Run 01 is run 1."""
    pairs = ENTITY.findall(path.name)
    return {key: str(int(value)) if key == "run" and value.isdigit() else value for key, value in pairs}


def ending_in(folder: Path, ending: str) -> list[Path]:
    files = folder.iterdir() if folder.is_dir() else ()
    return [file for file in files if f"_{file.name}".endswith(f"_{ending}") and not file.name.startswith(".")]


def inherited(
    path: Path,
    ending: str,
    folder: Path | None = None,
    listing: Callable[[Path, str], list[Path]] = ending_in,
    **changed: str,
) -> list[Path]:
    """The files that apply to `path` under BIDS's principle of inheritance, the most specific last.

    Args:
        ending: such as "events.tsv"; or an extension alone, for files with the suffix of `path`.
        folder: where to look, and above it; by default beside `path`.
        listing: a cached `ending_in`, where thousands of runs share a folder.
        **changed: entities in which the files differ from `path`.
    """
    if ending.startswith("."):
        ending = path.name.split(".")[0].split("_")[-1] + ending
    own, found = entities(path) | changed, []
    for level in _levels((folder or path.parent).absolute()):
        fitting = [
            file
            for file in listing(level, ending)
            if (file.name.split(".")[0] == path.name.split(".")[0] or _is_bids(file))
            and entities(file).items() <= own.items()
        ]
        found += sorted(fitting, key=lambda file: (len(entities(file)), file.name), reverse=True)
    return found[::-1]


def _is_bids(file: Path) -> bool:
    return all(map(ENTITY.fullmatch, file.name.split(".")[0].split("_")[:-1]))


def _levels(folder: Path) -> Iterator[Path]:
    yield folder
    while SUBFOLDER.fullmatch(folder.name):
        folder = folder.parent
        yield folder
