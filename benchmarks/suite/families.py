"""A fit of each family. Beside their tuned workloads, these have graded inputs, unequal subjects and long series."""

from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import cpu_count

import vbjax as vb
from benchmarks import (
    beside_spm,
    checkpoints,
    latent_cases,
    latent_models,
    laterality,
    sizes,
    spectral,
    user_models,
    vba_cases,
)
from benchmarks.suite.case import Call, Case, Peer

GROUP_SIZES, LATENTS = (30, 20, 25), 5


def one_dcm(regions: int, scans: int, graded: bool = False) -> Call:
    return partial(vb.fit, *sizes.problem(regions, scans, graded, staggered=False))


def variant(scans: int, **options: Any) -> Call:
    """The chain of `sizes.problem`, as another kind of DCM."""
    plain, data = sizes.problem(4, scans, graded=False, staggered=False)
    chain = [f"{first} <-> {second}" for first, second in pairwise(data.regions)]
    model = vb.dcm.DCM(data.regions, chain, {"task": ["r0"]}, {"cue": chain}, inputs=plain.inputs, **options)
    return partial(vb.fit, model, data)


def responding(scans: int) -> Call:
    """Three regions, with a choice every 6 s."""
    random, regions, onsets = np.random.default_rng(0), ["a", "b", "c"], np.arange(4.0, 2 * scans - 8, 6)
    events = pd.DataFrame(
        {"onset": onsets, "duration": 1.5, "trial_type": "cue", "modulation": random.normal(size=len(onsets))}
    )
    design = vb.dcm.design(regions, scans, 2.0, events, responses=pd.DataFrame({"onset": onsets + 2, "go": 0.0}))
    model = vb.dcm.DCM(regions, ["a -> b -> c"], {"cue": ["a"]}, choices={"go": ["b"]})
    return partial(vb.fit, model, vb.simulate(model, {"A": 0.3 * np.eye(3, k=-1), "C": 2.0 * model.c}, design, snr=1))


def unequal_recordings(subjects: int) -> list[vb.dcm.Recording]:
    """Of the laterality model, with 150 to 300 scans and each subject's own blocks."""
    model, recordings = laterality.MODEL, []
    for subject in range(subjects):
        random = np.random.default_rng(subject)
        scans = int(random.integers(150, 300))
        onsets = np.arange(10, 2 * scans - 30, 36.0)
        kinds = random.permutation(np.resize(["Pictures", "Words"], len(onsets)))
        events = pd.DataFrame(
            {"onset": onsets + random.uniform(0, 6, len(onsets)), "duration": 16.0, "trial_type": kinds}
        )
        inputs = {"Task": ["Pictures", "Words"], "Pictures": ["Pictures"], "Words": ["Words"]}
        design = vb.dcm.design(laterality.REGIONS, scans, 2.0, events, inputs=inputs, high_pass=128)
        truth = {
            "A": model.a * random.normal(0.05, 0.06, model.a.shape),
            "B": model.b * random.normal(0.2, 0.3, model.b.shape),
            "C": model.c * random.normal(0.6, 0.2, model.c.shape),
        }
        recordings.append(vb.simulate(model, truth, design, seed=subject, snr=1))
    return recordings


def dcm_study(subjects: int) -> Call:
    return partial(vb.fit_many, laterality.MODEL, unequal_recordings(subjects), progress=False)


def spm_seconds(subjects: int, folder: Path) -> float:
    """Its CPU time on the first two subjects, scaled to all of them spread perfectly over the cores."""
    each = np.mean([beside_spm.run_spm(folder, data)[0] for data in unequal_recordings(min(subjects, 2))])
    return float(each * subjects / min(subjects, cpu_count()))


def learner(trials: int) -> tuple[vb.Model, vb.Data]:
    return vb.behaviour.q_learning(rates=2), checkpoints.read(0, trials=trials)


def learners(subjects: int, **options: Any) -> Call:
    lengths = np.random.default_rng(0).integers(60, 400, subjects)
    data = [checkpoints.read(subject, trials=length) for subject, length in enumerate(lengths)]
    return partial(vb.fit_many, vb.behaviour.q_learning(rates=2), data, progress=False, **options)


def nuts_seconds(trials: int, _: Path) -> float:
    """Warm, for 4 chains of 1,000 draws, started from the fit."""
    fit = vb.fit(*learner(trials))
    return user_models.timed(partial(vb.sample, fit, progress=False), 1)[1]


def diffusion(trials: int) -> Call:
    model = vb.behaviour.drift_diffusion(drift_by="coherence")
    design = vb.Data({}, {"coherence": np.random.default_rng(0).uniform(-1, 1, trials)})
    return partial(
        vb.fit,
        model,
        vb.simulate(
            model, {"drift": 0.2, "drift_slope": 1.5, "boundary": 1.5, "bias": 0.5, "non_decision": 0.3}, design
        ),
    )


def hidden_states(steps: int) -> tuple[vb.Model, vb.Data]:
    model = vba_cases.load("07b")[1]
    design = vb.Data({}, {"next": np.random.default_rng(0).normal(size=(steps + 1, 1))})
    return model, vb.simulate(model, {"Theta0": 0.8, "Theta1": 0.6, "X00": 0, "X01": 0}, design)


def vba_seconds(steps: int, folder: Path) -> float:
    data = hidden_states(steps)[1]  # VBA observes after each step
    return user_models.run_vba(folder, vba_cases.load("07b")[0] | {"y": data["y0"][1:], "u": data["next"][:-1]})


def gfa_groups(samples: int) -> dict[str, Any]:
    return latent_cases.simulated(GROUP_SIZES, LATENTS, samples, seed=11).groups


def latents_seconds(samples: int, _: Path) -> float:
    """Warm, so that its import is not counted."""
    return user_models.timed(partial(latent_models.peer_fit, gfa_groups(samples), 2 * LATENTS), 1)[1]


def mdlag(trials: int, bins: int, **options: Any) -> Call:
    groups = latent_cases.simulated((12, 10), 3, [bins] * trials, seed=11).groups
    return partial(vb.fit, vb.mdlag.MDLAG(latents=5, bin_width=latent_cases.BIN_MS, **options), groups)


CASES = {
    "task DCM, by regions": Case(partial(one_dcm, scans=200), "regions", 2, 3),
    "task DCM, by scans": Case(partial(one_dcm, 4), "scans", 100, 200),
    "task DCM, graded modulator": Case(partial(one_dcm, 4, graded=True), "scans", 100, 200),
    "task DCM, unequal subjects": Case(dcm_study, "subjects", 2, 60, Peer("SPM", spm_seconds)),
    "two-state DCM": Case(partial(variant, two_state=True), "scans", 100, 200),
    "nonlinear DCM": Case(partial(variant, gates={"r0": ["r1 -> r2"]}), "scans", 100, 200),
    "full Balloon DCM": Case(partial(variant, integration="full"), "scans", 100, 200),
    "stochastic DCM": Case(partial(variant, stochastic=True), "scans", 100, 200),
    "behavioural DCM": Case(responding, "scans", 100, 200),
    "spectral DCM": Case(lambda regions: partial(vb.fit, *spectral.simulated(regions)), "regions", 2, 3),
    "Q-learner": Case(lambda trials: partial(vb.fit, *learner(trials)), "trials", 50, 200, Peer("NUTS", nuts_seconds)),
    "Q-learners, unequal": Case(learners, "subjects", 30, 1000),
    "drift diffusion": Case(diffusion, "trials", 100, 500),
    "hidden states": Case(
        lambda steps: partial(vb.fit, *hidden_states(steps)), "steps", 50, 200, Peer("VBA", vba_seconds)
    ),
    "GFA": Case(
        lambda samples: partial(vb.fit, vb.gfa.GFA(2 * LATENTS), gfa_groups(samples)),
        "samples",
        200,
        2000,
        Peer("latents", latents_seconds),
    ),
    "mDLAG, by trials": Case(partial(mdlag, bins=25), "trials", 30, 100),
    "mDLAG, long trials": Case(partial(mdlag, 30, method="frequency"), "bins", 25, 50),
}
