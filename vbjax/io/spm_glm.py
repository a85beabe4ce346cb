"""A recording from a first-level `SPM.mat` and its VOI files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.errors import require_known, require_unique
from vbjax.dcm.recording import Recording
from vbjax.io.matlab import lookup, matrix, members, number, numbers, read_variable, texts
from vbjax.io.paths import FilePath, naming

LEADING_BINS = 32  # SPM starts its stimulus functions this many bins before the first scan


def read_spm(
    path: FilePath,
    regions: Sequence[FilePath],
    *,
    inputs: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
    session: int | None = None,
    slice_times: float | Sequence[float] | None = None,
    centre: bool = True,
    echo_time: float | None = None,
) -> Recording:
    """The data that SPM would put in a DCM. The confounds are those of the first region.

    Args:
        path: `SPM.mat`, or its folder.
        regions: VOI files, or names such as "V1", which stands for `VOI_V1_1.mat` beside `SPM.mat`.
        inputs: conditions to use; or by input, the conditions that make it up, which as in SPM is 1 wherever any is on.
            The default is every condition and parametric modulator.
        session: counted from 1, as in SPM's file names. The default is the session of the VOI files.
        slice_times: seconds into each scan at which the regions are sampled. The default is TR / 2.
        centre: whether to subtract each input's mean.
        echo_time: in seconds. The default is the 0.04 that SPM always uses.
    """
    path = Path(path) / "SPM.mat" if Path(path).is_dir() else Path(path)
    _, spm = read_variable(path, ["SPM"])
    if isinstance(regions, str) or not len(regions):
        raise ValueError("regions must be a list of VOI files or region names.")
    volumes = [_volume(_voi_path(path.parent, region, session)) for region in regions]
    with naming(path):
        names, series, confounds, sessions = zip(*volumes, strict=True)
        if len({*sessions, session or sessions[0]}) > 1 or len(set(map(len, series))) > 1:
            found = ", ".join(f"{name}: session {own}, {len(values)} scans" for name, values, _, own in volumes)
            raise ValueError(
                f"the regions must all come from one session{f' ({session})' if session else ''}; {found}."
            )
        tr = number(lookup(spm, "xY.RT"), "SPM.xY.RT")
        conditions, bin_width = _conditions(spm, sessions[0])
        recording = Recording.build(
            np.column_stack(series),
            _chosen(conditions, inputs),
            regions=names,
            tr=tr,
            bin_width=bin_width,
            delays=tr / 2 if slice_times is None else slice_times,
            confounds=confounds[0],
            centre_inputs=centre,
            echo_time=echo_time,
        )
        recording.require_signal()
        return recording


def _voi_path(folder: Path, region: FilePath, session: int | None) -> Path:
    if Path(region).suffix.lower() == ".mat":
        return folder / region if (folder / region).exists() else Path(region)
    prefix = f"VOI_{region}_"
    found = [
        file for file in folder.glob("VOI_*.mat") if file.stem.startswith(prefix) and file.stem[len(prefix) :].isdigit()
    ]
    if session is None and len(found) > 1:
        raise ValueError(f"{folder} has region {region!r} in {len(found)} sessions; choose one with session=.")
    return found[0] if session is None and found else folder / f"{prefix}{session or 1}.mat"


def _volume(path: Path) -> tuple[str, Floats, Floats, int]:
    _, voi = read_variable(path, ["xY"])
    with naming(path):
        series = matrix(lookup(voi, "u"), (-1,), "xY.u")
        confounds = matrix(lookup(voi, "X0", np.ones(len(series))), (len(series), -1), "xY.X0")
        name = next(iter(texts(lookup(voi, "name"))), path.stem)
        return name, series, confounds, int(number(lookup(voi, "Sess", 1), "xY.Sess"))


def _conditions(spm: Any, session: int) -> tuple[list[tuple[str, Floats]], float]:
    stored = lookup(spm, "Sess.U")
    sessions = stored if isinstance(stored, list) else [stored]
    if not 1 <= session <= len(sessions):
        raise ValueError(f"the regions come from session {session}, but the design has {len(sessions)}.")
    conditions = members(sessions[session - 1], "dt")
    if not conditions:
        raise ValueError(f"session {session} has no conditions, and a task DCM needs an input.")
    columns: list[tuple[str, Floats]] = []
    for condition in conditions:
        names = texts(lookup(condition, "name"))
        values = matrix(lookup(condition, "u"), (-1, len(names)), f"SPM.Sess.U.u of {names}")
        columns += zip(names, values[LEADING_BINS:].T, strict=True)
    return columns, float(numbers(lookup(conditions[0], "dt"), "SPM.Sess.U.dt"))


def _chosen(
    columns: list[tuple[str, Floats]], inputs: Sequence[str] | Mapping[str, Sequence[str]] | None
) -> dict[str, Floats]:
    conditions = dict(columns)
    if not isinstance(inputs, Mapping):
        inputs = {name: [name] for name in (conditions if inputs is None else texts(list(np.atleast_1d(inputs))))}
    if not inputs:
        raise ValueError("inputs is empty, and a task DCM needs one.")
    chosen = {}
    for name, given in inputs.items():
        parts = [given] if isinstance(given, str) else list(given)
        require_known(parts, conditions, "condition", f"input {name!r}")
        require_unique([condition for condition, _ in columns if condition in parts], "condition")
        if not parts:
            raise ValueError(f"input {name!r} is empty: it has no conditions.")
        series = [conditions[part] for part in parts]
        if len(series) > 1 and any((values < 0).any() for values in series):
            raise ValueError(f"input {name!r} merges a condition with negative values, such as a parametric modulator.")
        chosen[name] = series[0] if len(series) == 1 else np.any(series, axis=0).astype(float)
    return chosen
