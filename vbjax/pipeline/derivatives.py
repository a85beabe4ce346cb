"""Finds each run's files by the names that BIDS and fMRIPrep give them."""

from collections.abc import Callable, Iterable
from functools import cache
from pathlib import Path

from vbjax.core.errors import listed, require_known
from vbjax.io import bids
from vbjax.pipeline.findings import Findings
from vbjax.pipeline.locating import Run, bare, naturally
from vbjax.pipeline.settings import Settings

# Files that differ in these are versions of one run, and not further runs.
VERSIONS = ("task", "space", "res", "cohort", "echo", "part", "rec")
OF_A_RUN = ("sub", "ses", "task", "acq", "ce", "dir", "run")
OWN_SPACES = ("T1w", "T2w", "anat", "individual")  # each subject's
Images = dict[Path, dict[str, str]]  # with their entities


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
    if not (images := _images(derived, "desc-preproc_bold")):
        raise ValueError(f"{derived} has no images named like sub-*/func/sub-*_desc-preproc_bold.nii*.")
    wanted = {key: bare(value, "run") if key == "run" else value for key, value in settings.files.entities.items()}
    images = _one_version(images, wanted)
    if raw:
        _note_unprocessed(raw, images, wanted, findings)
    if "space" not in next(iter(images.values())):
        findings.note("", "The images' names give no space, so each may be in its subject's own, and not a template's.")
    has_visits, listing = len({own.get("ses") for own in images.values()}) > 1, cache(bids.ending_in)
    runs = [_run(image, raw and raw / image.parent.relative_to(derived), listing) for image in images]
    for run, own in zip(runs, images.values(), strict=True):
        run.names |= {"visit": f"ses-{own.get('ses', '')}"} if has_visits else {}
        if run.files["images"].suffix == ".gz" and run.files["images"].with_suffix("") in images:
            run.faults.append("An image is there both packed (.nii.gz) and unpacked (.nii); keep one.")
    return runs


def require_common_space(runs: Iterable[Run]) -> None:
    """For a region that is given once for everyone."""
    spaces = {run.names["subject"]: bids.entities(run.files["images"]).get("space") for run in runs}
    if len(own := [space for space in spaces.values() if space in OWN_SPACES]) > 1:
        raise ValueError(
            f"The images are in each subject's own space ({own[0]}), where one centre or mask is not the same place in "
            "all. Use a template's space, or a mask or atlas with {subject} in its path."
        )


def _images(folder: Path, ending: str) -> Images:
    files = (file for session in ("", "ses-*/") for file in folder.glob(f"sub-*/{session}func/sub-*_{ending}.nii*"))
    return {file: bids.entities(file) for file in sorted(files, key=naturally)}


def _one_version(images: Images, wanted: dict[str, str]) -> Images:
    """An entity that a name lacks has the value ""."""

    def values(key: str) -> list[str]:
        return sorted({own.get(key, "") for own in images.values()})

    for key, value in wanted.items():
        require_known([value], values(key), key, "fMRIPrep's images")
        images = {file: own for file, own in images.items() if own.get(key, "") == value}
    for key in VERSIONS:
        if len(found := values(key)) > 1:
            example = min(found, key=lambda value: value in ("", *OWN_SPACES))
            raise ValueError(
                f'The images differ in {key} ({listed(found)}); choose, as in entities = {{ {key} = "{example}" }}.'
            )
    return images


def _note_unprocessed(raw: Path, images: Images, wanted: dict[str, str], findings: Findings) -> None:
    """fMRIPrep may fail on a subject, or on one run."""
    people, first = {f"sub-{own['sub']}" for own in images.values()}, next(iter(images.values()))
    done = {tuple(map(own.get, OF_A_RUN)) for own in images.values()}
    asked = {key: value for key, value in wanted.items() if key in OF_A_RUN} | {"task": first.get("task", "")}
    lacking = [folder.name for folder in sorted(raw.glob("sub-*/")) if folder.name not in people] + [
        file.name
        for file, own in _images(raw, "bold").items()
        if f"sub-{own['sub']}" in people
        and all(own.get(key, "") == value for key, value in asked.items())
        and tuple(map(own.get, OF_A_RUN)) not in done
    ]
    for name in lacking:
        findings.note(name, "In the raw data, but with no such image from fMRIPrep.")


def _run(image: Path, raw: Path | None, listing: Callable[[Path, str], list[Path]]) -> Run:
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
