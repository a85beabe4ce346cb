"""Several runs of one subject as one recording, and the line of time bins that a predictor walks along."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from vbjax.core.arrays import Floats, Integers, frozen
from vbjax.core.errors import listed
from vbjax.dcm.recording import SOURCE, Recording, shrinkage

SHARED = {
    "tr": "TR",
    "bin_width": "width of time bins",
    "delays": "slice times",
    "centred_inputs": "centring of the inputs",
    "scanner": "echo time or field strength",
}


def join(runs: Sequence[Recording], restart: bool = True) -> Recording:
    """One subject's runs as one recording, with confounds for each. A list given to `vb.fit` is joined in this way.

    The series get one scale, and centred inputs one mean. An input or a response that a run lacks is zero or missing.

    Args:
        restart: whether each run starts from rest. False joins them end to end as SPM users do, so that activity
            carries over the break.
    """
    runs = _alike(runs)
    if len(runs) == 1:
        return runs[0]
    bins = [run.bins for run in runs]
    # A model without names takes the inputs by position, which must not depend on what the first run lacks.
    fullest_first = sorted(runs, key=lambda run: -len(run.inputs))
    inputs = {
        name: np.concatenate([run.uncentred(name) for run in runs])
        for name in dict.fromkeys(name for run in fullest_first for name in run.inputs)
    }
    means = {name: float(values.mean()) for name, values in inputs.items() if runs[0].centred_inputs}
    bold = np.concatenate([run.bold / run.scale for run in runs])
    scale = 1.0 if all(run.scale == 1 for run in runs) else shrinkage(bold)
    observations = {SOURCE: bold * scale} | {
        name: np.concatenate([run.responses.get(name, np.full(len(run.response_onsets), np.nan)) for run in runs])
        for name in dict.fromkeys(name for run in runs for name in run.responses)
    }
    starts = np.cumsum([0, *bins[:-1]]) * runs[0].bin_width * (not restart)
    return replace(
        runs[0],
        observations={name: frozen(values) for name, values in observations.items()},
        inputs={name: frozen(values - means.get(name, 0)) for name, values in inputs.items()},
        input_means=means,
        confounds=frozen(block_diag(*(run.confounds for run in runs))),
        scale=scale,
        response_onsets=np.concatenate([run.response_onsets + start for run, start in zip(runs, starts, strict=True)]),
        run_lengths=tuple(run.steps for run in runs) * restart,
        run_bins=tuple(bins) * restart,
        run_trials=tuple(len(run.response_onsets) for run in runs) * restart,
    )


def _alike(runs: Any) -> list[Recording]:
    """The runs, with their regions in one order."""
    if not (isinstance(runs, list | tuple) and runs and all(isinstance(run, Recording) for run in runs)):
        raise TypeError("Several runs are a list of recordings from vb.dcm.prepare or vb.io, with at least one.")
    first, ordered = runs[0], []
    for number, run in enumerate(runs):
        if run.run_lengths and len(runs) > 1:
            raise ValueError(f"Run {number} is already several runs; list them all together.")
        if set(run.regions) != set(first.regions):
            raise ValueError(f"Run {number} has the regions {listed(run.regions)}, and run 0 {listed(first.regions)}.")
        ordered.append(run.select(first.regions, list(run.inputs), list(run.responses)))
        for field, what in SHARED.items():
            if not np.allclose(getattr(ordered[-1], field), getattr(first, field), rtol=1e-6):
                raise ValueError(f"Run {number} differs from run 0 in its {what}; the runs of one fit must agree.")
    return ordered


class Timeline(NamedTuple):
    """The runs end to end, with one bin between each two in which the states return to rest."""

    inputs: Floats  # (bins, inputs)
    readings: Integers  # (regions, scans): how many bins pass before each sample
    trials: Integers  # (trials,): and before each response
    restarts: Integers  # the bins between runs


def timeline(recording: Recording) -> Timeline:
    bins = np.array(recording.run_bins or [recording.bins])
    ends = np.cumsum(bins)
    firsts = ends - bins + np.arange(len(bins))
    readings = [
        first + sampled(recording, count, run.stop - run.start)
        for first, count, run in zip(firsts, bins, recording.run_slices, strict=True)
    ]
    trials = np.repeat(firsts, recording.run_trials or len(recording.response_onsets))
    trials += np.floor(recording.response_onsets / recording.bin_width + 0.5).astype(int)
    inputs = recording.input_matrix
    inputs = np.insert(inputs, ends[:-1], inputs[ends[:-1] - 1], axis=0) if len(bins) > 1 else inputs
    return Timeline(inputs, np.concatenate(readings, axis=1), trials, firsts[1:] - 1)


def sampled(recording: Recording, bins: int, scans: int, per_scan: int = 1) -> Integers:
    """(regions, samples): how many of a run's bins pass before each sample, by SPM's convention."""
    offsets = np.maximum(np.floor(recording.delays / recording.bin_width + 0.5).astype(int), 1) - 1
    samples = np.arange((scans - 1) * per_scan + 1)
    return np.minimum(offsets[:, None] - (-samples * bins // (scans * per_scan)), bins)
