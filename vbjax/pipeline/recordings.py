"""One subject's files as data for a DCM. This runs wherever the subject is fitted."""

import re
from collections.abc import Hashable, Iterable
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from vbjax.core.errors import listed
from vbjax.core.names import folded
from vbjax.dcm.tables import prepare
from vbjax.io.bids import Sidecar, inherited, read_sidecar
from vbjax.io.events import read_events
from vbjax.io.images import MOST_SCANS, open_image, stored_tr
from vbjax.io.regions import Region, read_regions
from vbjax.io.series import read_confounds, read_series
from vbjax.io.spm_onsets import read_onsets
from vbjax.pipeline.findings import Findings, told
from vbjax.pipeline.keeping import kept
from vbjax.pipeline.locating import Run, label
from vbjax.pipeline.settings import Events, Scans

REGION_IMAGES = ("mask", "atlas", "statistic")
EARLY_END, NAMED_CONFOUNDS = 0.55, 30  # a share of the run; onsets in scans of 2 s fill only half


@dataclass(frozen=True)
class Recipe:
    """What all subjects share. `regions` has None for a column of a table, and `inputs` is empty at rest."""

    folder: Path
    cache: Path
    reading: dict[str, Any]
    scans: Scans
    events: Events
    inputs: dict[str, list[str]]
    regions: dict[str, Region | None]


@dataclass
class Reading:
    findings: Findings
    recordings: list[Any] = field(default_factory=list)
    conditions: set[str] = field(default_factory=set)
    regions: list[dict[str, Any]] = field(default_factory=list)

    @property
    def data(self) -> Any:
        return self.recordings[0] if len(self.recordings) == 1 else self.recordings


def load(key: Hashable, runs: list[Run], recipe: Recipe) -> Any:
    reading = read(key, runs, recipe)
    if reading.findings.faults:
        raise ValueError(" ".join(told(reading.findings.faults)))
    return reading.data


def read(key: Hashable, runs: list[Run], recipe: Recipe) -> Reading:
    """Every file is read, whatever is wrong with the others."""
    reading = Reading(Findings(recipe.folder))
    has_events = [_read_run(run, label(key), recipe, reading) for run in runs]
    if all(has_events):
        for name, members in recipe.inputs.items():
            absent = [member for member in members if member not in reading.conditions]
            if absent == members:
                found = listed(sorted(reading.conditions))
                reading.findings.fault(label(key), f"The input {name!r} has no event; the trial types are {found}.")
            elif absent:
                reading.findings.note(label(key), f"The input {name!r} has no event of {listed(absent)}.")
    return reading


def _read_run(run: Run, who: str, recipe: Recipe, reading: Reading) -> bool:
    """Whether its events could be read."""
    findings, files, before = reading.findings, run.files, len(reading.findings.faults)
    who += f", run {run.names['run']}" if "run" in run.names else ""
    for fault in run.faults:
        findings.fault(who, fault)
    timing = events = confounds = series = None
    with findings.at(who):
        timing = _timing(run, recipe.scans, findings, who)
    if "events" in files and recipe.inputs:
        with findings.at(files["events"]):
            events = _events(files["events"], recipe, timing.tr if timing else 1.0)
            reading.conditions |= set(events["trial_type"])
    if "confounds" in files and recipe.scans.confounds != []:
        with findings.at(files["confounds"]):
            confounds = read_confounds(files["confounds"], recipe.scans.confounds, **recipe.reading)
            findings.note("", f"Confounds: {_families(confounds.columns) or 'none'}.")
    source = files.get("series") or files["images"]
    with findings.at(source):
        if "series" in files:
            series = read_series(source, list(recipe.regions), **recipe.reading)
        scans = _scans_of(source, timing, findings) if series is None else len(series)
        if scans > MOST_SCANS:
            raise ValueError(f"it has {scans:,} scans, over the limit of {MOST_SCANS:,}.")
        if confounds is not None and len(confounds) != scans:
            raise ValueError(f"it has {scans} scans, but its confounds have {len(confounds)} rows.")
    if (
        timing is None
        or timing.tr is None
        or len(findings.faults) > before
        or (recipe.inputs and events is None)
        or not recipe.regions
    ):
        return events is not None

    if events is not None and (end := (events["onset"] + events["duration"]).max()) < EARLY_END * scans * timing.tr:
        findings.note(who, f"The events end at {end:g} s of {scans * timing.tr:g} s. Are they in seconds, not scans?")
    common = {"confounds": confounds, "events": events, "high_pass": recipe.scans.high_pass or None, "tr": timing.tr}
    if series is None:
        with findings.at(source):
            series, found = _extracted(run, recipe, common | {"slice_time": timing.sampled_at})
            for name, details in found.items():
                reading.regions.append(run.names | {"image": source.name, "region": name} | details)
                if details["moved"]:
                    findings.note(who, f"The centre of {name!r} moved {details['moved']:.1f} mm to an active voxel.")
    if series is not None:
        with findings.at(who):
            reading.recordings.append(_prepared(series, timing, recipe, common))
    return events is not None


def _families(names: Iterable[str]) -> str:
    """Without the numbers of outliers, in which runs differ."""
    kinds = list(dict.fromkeys(re.sub(r"(?<=outlier)_?\d+$", "*", name) for name in names))
    return ", ".join(kinds[:NAMED_CONFOUNDS]) + f" and {len(kinds) - NAMED_CONFOUNDS} more" * (
        len(kinds) > NAMED_CONFOUNDS
    )


def _scans_of(path: Path, timing: Sidecar | None, findings: Findings) -> int:
    image = open_image(path, 4)
    if timing and timing.tr and (stored := stored_tr(image)) and abs(stored / timing.tr - 1) > 0.01:
        findings.note(path, f"its header gives a TR of {stored:g} s, but {timing.tr:g} s is used.")
    return int(image.shape[3])


def _prepared(series: pd.DataFrame, timing: Sidecar, recipe: Recipe, common: dict[str, Any]) -> Any:
    inputs = None
    if recipe.inputs:
        present = set(common["events"]["trial_type"])
        inputs = {name: own for name, members in recipe.inputs.items() if (own := [m for m in members if m in present])}
        if not inputs:
            common, inputs = common | {"events": None}, None
    options: dict[str, Any] = common | {"slice_times": timing.sampled_at}
    options |= {"echo_time": timing.echo_time, "field_strength": timing.field_strength}
    return prepare(series, inputs=inputs, centre=recipe.events.centre_inputs, **options)


def _timing(run: Run, scans: Scans, findings: Findings, who: str) -> Sidecar:
    """The study file overrules the sidecars."""
    if "sidecar" in run.files:
        files = [run.files["sidecar"]]
    else:
        files = run.sidecars or (inherited(run.files["images"], ".json") if "images" in run.files else [])
    stored = read_sidecar(*files)
    given = scans.given("tr", "echo_time", "field_strength", "slice_time")
    for name, value in given.items():
        own = stored.sampled_at if name == "slice_time" else getattr(stored, name)
        if own is not None and abs(own - value) > 1e-3:
            findings.note(who, f"[scans] {name} is {value:g}, and overrules the sidecar's {own:g}.")
    timing = replace(stored, start_time=given.pop("slice_time", stored.start_time), **given)
    if timing.tr is None:
        raise ValueError("The time between scans is unknown; give [scans] tr, or a sidecar with RepetitionTime.")
    return timing


def _events(path: Path, recipe: Recipe, tr: float | None) -> pd.DataFrame:
    options, used = recipe.events, {member for members in recipe.inputs.values() for member in members}
    if path.suffix.lower() == ".mat":
        if options.units is None:
            raise ValueError('SPM\'s files do not say their units; give [events] units = "seconds" or "scans".')
        if isinstance(options.duration, str):
            raise ValueError("SPM's files have no columns, so [events] duration must be a number.")
        events = read_onsets(path, units=options.units, tr=tr, duration=options.duration)
    elif options.units == "scans":
        raise ValueError("A table's onsets must be in seconds; [events] units is for SPM's files.")
    else:
        chosen = options.given("modulators", "duration") | recipe.reading
        tested = {kind for region in recipe.regions.values() if region for kind in region.contrast or ()}
        events = read_events(path, condition=options.condition or None, needed=used | tested, **chosen)
    alike = {folded(member): member for member in used}
    for kind in events["trial_type"].unique():
        if kind not in used and folded(kind) in alike:
            raise ValueError(f"it has the trial type {kind!r}, but the study file writes {alike[folded(kind)]!r}.")
    return events


def _extracted(run: Run, recipe: Recipe, options: dict[str, Any]) -> tuple[pd.DataFrame, dict[str, Any]]:
    """Images are slow to read, so their series are kept."""
    regions = {name: _with_files(region, run) for name, region in recipe.regions.items()}
    options = options | {"brain_mask": run.files.get("brain_mask")} | recipe.scans.given("whiten", "scale")

    def extract() -> list[Any]:
        series = read_regions(run.files["images"], regions, **options)
        return [series.to_dict("list"), series.attrs["regions"]]

    causes = [run.files["images"], options, {name: asdict(own) for name, own in regions.items()}]
    columns, details = kept(recipe.cache, causes, extract)
    return pd.DataFrame(columns), details


def _with_files(region: Any, run: Run) -> Region:
    return replace(region, **{key: run.files[own] for key in REGION_IMAGES if (own := getattr(region, key))})
