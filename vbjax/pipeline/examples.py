"""`vbjax init`: a commented study file, and simulated data for it to run on."""

import gzip
import json
from collections.abc import Callable, Iterator
from importlib import resources
from pathlib import Path

import numpy as np
import pandas as pd

from vbjax.core.errors import require_known
from vbjax.io.atomic import write_atomically
from vbjax.io.images import require_images
from vbjax.io.paths import FilePath
from vbjax.pipeline import simulated

STUDY_FILE, DATA, SUBJECTS = "study.toml", "example_data", 12
File = tuple[str, bytes]
Subject = tuple[int, str, bool]  # a seed, a name, and whether a patient


def write_example(folder: FilePath, kind: str = "task", *, overwrite: bool = False) -> Path:
    """Write `study.toml` and `example_data/`, and return the former's path."""
    require_known([kind], KINDS, "kind", "init")
    folder = Path(folder)
    if not overwrite and (taken := [name for name in (STUDY_FILE, DATA) if (folder / name).exists()]):
        raise FileExistsError(f"{folder / taken[0]} exists; choose another folder, or pass --overwrite to replace it.")
    people = [(number, f"sub-{number:02}", number % 2 == 0) for number in range(1, SUBJECTS + 1)]
    participants = {
        "participant_id": [name for _, name, _ in people],
        "group": ["patient" if is_patient else "control" for *_, is_patient in people],
        "age": np.random.default_rng(0).integers(20, 70, SUBJECTS),
    }
    files = {"participants.tsv": _table(pd.DataFrame(participants))} | dict(KINDS[kind](people))
    for name, contents in files.items():
        (folder / DATA / name).parent.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / DATA / name, contents)
    write_atomically(folder / STUDY_FILE, _template(kind).encode())
    return folder / STUDY_FILE


def _template(kind: str) -> str:
    import jinja2

    text = resources.files("vbjax.pipeline").joinpath("study.toml.jinja").read_text("utf-8")
    return jinja2.Template(text, trim_blocks=True, keep_trailing_newline=True).render(kind=kind)


def _table(table: pd.DataFrame) -> bytes:
    return table.to_csv(sep="\t", index=False, na_rep="n/a", float_format="%.5g", lineterminator="\n").encode()


def _task(people: list[Subject]) -> Iterator[File]:
    for seed, name, is_patient in people:
        events, recording = simulated.attention(seed, 0.7 if is_patient else 0.2)
        yield f"{name}_series.tsv", _table(pd.DataFrame(recording.bold, columns=simulated.REGIONS))
        yield f"{name}_events.tsv", _table(events)


def _spectral(people: list[Subject]) -> Iterator[File]:
    for seed, name, is_patient in people:
        yield f"{name}_series.tsv", _table(simulated.rest(seed, 0.15 if is_patient else 0.45))


def _behaviour(people: list[Subject]) -> Iterator[File]:
    tables = {name: simulated.bandit(seed, 0.15 if is_patient else 0.5) for seed, name, is_patient in people}
    yield "trials.tsv", _table(pd.concat(tables, names=["subject"]).reset_index(level=0))


def _bids(people: list[Subject]) -> Iterator[File]:
    nibabel = require_images()
    yield "dataset_description.json", json.dumps({"Name": "Simulated attention", "BIDSVersion": "1.9.0"}).encode()
    sidecar = {"TaskName": "attention", "RepetitionTime": simulated.TR, "EchoTime": 0.03, "MagneticFieldStrength": 3}
    yield "task-attention_bold.json", json.dumps(sidecar).encode()
    for seed, name, is_patient in people:
        scanner = {"echo_time": 0.03, "field_strength": 3, "slice_times": 0.95}
        events, recording = simulated.attention(seed, 0.7 if is_patient else 0.2, snr=10, **scanner)
        confounds = simulated.confounds(seed)
        image = nibabel.Nifti1Image(simulated.image(seed, recording.bold, confounds), simulated.AFFINE)
        raw = f"{name}/func/{name}_task-attention"
        derived = f"derivatives/fmriprep/{raw}"
        bold = f"{derived}_space-MNI152NLin2009cAsym_desc-preproc_bold"
        yield f"{raw}_events.tsv", _table(events)
        yield f"{derived}_desc-confounds_timeseries.tsv", _table(confounds)
        yield f"{bold}.json", json.dumps({"SliceTimingCorrected": True, "StartTime": 0.95}).encode()
        yield f"{bold}.nii.gz", gzip.compress(image.to_bytes(), 1, mtime=0)


KINDS: dict[str, Callable[[list[Subject]], Iterator[File]]] = {
    "task": _task,
    "bids": _bids,
    "spectral": _spectral,
    "behaviour": _behaviour,
}
