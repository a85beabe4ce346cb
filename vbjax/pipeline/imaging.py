"""Finds and checks the data of a study of task or resting-state fMRI."""

import os
from collections import Counter
from collections.abc import Hashable, Iterable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import jax
import joblib

from vbjax.core.errors import listed, require_known
from vbjax.core.progress import shown
from vbjax.dcm.model import DCM
from vbjax.io.regions import Region
from vbjax.pipeline import derivatives, locating, models, recordings
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.locating import Run
from vbjax.pipeline.recordings import Reading, Recipe
from vbjax.pipeline.settings import Settings
from vbjax.workflow.families import Tasks

WORTH_PROCESSES = 3 * 10**8  # bytes of input; starting a process costs seconds


class Subjects(NamedTuple):
    """`data` holds functions that read them again, so that memory does not grow with the study."""

    data: dict[Hashable, Any]
    faults: dict[Hashable, Findings]
    regions: list[dict[str, Any]]


def subjects(
    settings: Settings, dcms: dict[str, DCM], inputs: list[str], cache: Path, findings: Findings, client: Any
) -> Subjects:
    recipe = _recipe(settings, dcms, inputs, cache, findings)
    by_key: dict[Hashable, list[Run]] = {}
    for run in _runs(settings, recipe, findings):
        by_key.setdefault(run.key, []).append(run)
    by_key = locating.chosen(by_key, settings, findings) if by_key else {}
    for name in filter(lambda name: _is_common(recipe.regions[name]), recipe.regions):
        with findings.at(f"[regions.{name}]"):
            derivatives.require_common_space(run for runs in by_key.values() for run in runs)
    found = Subjects({}, {}, [])
    conditions, timings = set(), Counter[str]()
    # Models of one variant ask the same of the data.
    check = partial(_checked, recipe=recipe, probes=list({model.variants: model for model in dcms.values()}.values()))
    readings = shown(_mapped(check, by_key, client), len(by_key), None, "subject", desc="Reading", leave=False)
    for key, (reading, timing) in zip(by_key, readings, strict=True):
        conditions |= reading.conditions
        if reading.findings.faults:
            found.faults[key] = reading.findings
        elif timing:
            found.data[key] = partial(recordings.load, key, by_key[key], recipe)
            found.regions.extend(reading.regions)
            findings.add(reading.findings)
            timings[timing] += 1
    for timing, count in timings.items():
        findings.note("", f"{count} of {len(found.data)} recordings: {timing}.")
    if conditions:
        used = [member for members in recipe.inputs.values() for member in members]
        for name, members in recipe.inputs.items():
            for member in members:
                with findings.at("[events.inputs]" if name in settings.events.inputs else "[models]"):
                    require_known([member], sorted(conditions), "trial type", "any subject's events")
        if unused := sorted(conditions - set(used)):
            findings.note("", f"No input uses the trial types {listed(unused)}.")
    return found


def _is_common(region: Region | None) -> bool:
    """Whether it is cut from images at one place for all subjects."""
    if region is None:
        return False
    paths = filter(None, (getattr(region, key) for key in recordings.REGION_IMAGES))
    return region.centre is not None or any("{subject}" not in path for path in paths)


def _recipe(settings: Settings, dcms: dict[str, DCM], inputs: list[str], cache: Path, findings: Findings) -> Recipe:
    files, names = settings.files, models.region_names(settings)
    regions: dict[str, Any] = dict.fromkeys(names)
    if files.series and settings.top.regions:
        findings.fault("[regions]", "These are cut from images; for tables, list the columns as [network] regions.")
    elif not files.series and (files.images or files.bids or files.fmriprep):
        regions = models.regions(settings, findings)
        regions = regions if len(regions) == len(names) else {}
    members = {name: settings.events.inputs.get(name, [name]) for name in inputs}
    if idle := [name for name in settings.events.inputs if name not in inputs]:
        findings.note("[events.inputs]", f"No model uses {listed(idle)}.")
    scans = settings.scans
    if scans.whiten is None:  # other models estimate the noise's correlation themselves
        assumes_white = any(model.priors == "spm" and not model.spectral for model in dcms.values())
        scans = scans.model_copy(update={"whiten": assumes_white})
    return Recipe(settings.folder, cache, files.reading, scans, settings.events, members, regions)


def _runs(settings: Settings, recipe: Recipe, findings: Findings) -> list[Run]:
    files, runs = settings.files, []
    is_bids, sources = bool(files.bids or files.fmriprep), files.given("series", "images")
    with findings.at(f"[files] {' '.join(sources)}".strip()):
        if len(sources) + is_bids != 1:
            raise ValueError("Give one of series, images and bids.")
        if is_bids:
            runs = derivatives.runs_in_bids(settings, findings)
        for role, pattern in sources.items():
            runs = locating.runs_by_pattern(pattern, role, settings)
    patterns = {
        role: (f"[files] {role}", own)
        for role, own in files.given("events", "confounds", "sidecar", "brain_mask").items()
    }
    for name, region in recipe.regions.items():
        for key in recordings.REGION_IMAGES:
            if pattern := getattr(region, key, None):
                patterns[pattern] = f"[regions.{name}] {key}", pattern
    for role, (place, pattern) in patterns.items():
        before = len(findings.faults)
        with findings.at(place):
            locating.attach(runs, pattern, role, settings, findings)
        if len(findings.faults) > before and role == pattern:
            recipe.regions.clear()  # without its image no region can be cut, but the other files are still checked
    needed = {
        "events": bool(recipe.inputs),
        "confounds": bool(settings.scans.confounds) or (is_bids and settings.scans.confounds is None),
    }
    for role in [role for role, is_needed in needed.items() if is_needed and role not in patterns]:
        if not is_bids:
            findings.fault(f"[files] {role}", f"The study needs {role}; give the path of their files.")
        for run in runs if is_bids else ():
            if role not in run.files:
                run.faults.append(f"No file of {role} goes with {run.files['images'].name}.")
    return runs


def _mapped(check: Any, by_key: dict[Hashable, list[Run]], client: Any) -> Iterable[Any]:
    jobs = [partial(check, key, runs) for key, runs in by_key.items()]
    if client is not None:
        return (future.result() for future in [client.submit(job, pure=False) for job in jobs])
    size = sum(
        file.stat().st_size for runs in by_key.values() for run in runs for file in run.files.values() if file.exists()
    )
    parallel = joblib.Parallel(-1 if size > WORTH_PROCESSES else 1, return_as="generator")
    return parallel(joblib.delayed(_off_the_gpu)(job, os.getpid()) for job in jobs)


def _off_the_gpu(job: Any, caller: int) -> Any:
    """A process that only reads must not take the memory that the fits need."""
    if os.getpid() != caller:
        jax.config.update("jax_platforms", "cpu")
    return job()


def _checked(key: Hashable, runs: list[Run], recipe: Recipe, probes: list[DCM]) -> tuple[Reading, str]:
    """What reading a subject found, without the data; and their timing in words, if they are whole."""
    reading, timing = recordings.read(key, runs, recipe), ""
    if not reading.findings.faults and len(reading.recordings) == len(runs):
        for model in probes:
            with reading.findings.at(locating.label(key)):
                Tasks()(model, reading.data)
        first = reading.recordings[0]
        timing = f"TR {first.tr:g} s, sampled {first.delays[0]:g} s into each scan"
        timing += f", echo time {first.echo_time:g} s" if first.echo_time else ""
        timing += f", BOLD constants for {first.field_strength or 1.5:g} T"
        timing += f", {len(runs)} runs" * (len(runs) > 1)
        timing += f", drifts slower than {recipe.scans.high_pass:g} s removed" if recipe.scans.high_pass else ""
        if "images" in runs[0].files:
            timing += "; each region is the first eigenvariate of its voxels, adjusted for the confounds"
            timing += " and whitened" if recipe.scans.whiten else ""
    reading.recordings = []
    return reading, timing
