"""A fit of each family. Beside their tuned workloads, these have graded inputs, unequal subjects and long series."""

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import checkpoints, latent_cases, laterality, spectral, vba_cases
from benchmarks.suite import peers
from benchmarks.suite.case import Call, Case

LATENTS = 5


def chain_problem(regions: int, scans: int, graded: bool = False) -> tuple[vb.dcm.DCM, vb.Data]:
    """A two-way chain, with jittered events about every 6 s and a slice time for each region."""
    random, names = np.random.default_rng(0), [f"r{index}" for index in range(regions)]
    onsets = np.arange(4, 2 * scans - 4, 6.0)
    onsets += random.uniform(-2, 2, len(onsets))
    task = pd.DataFrame({"onset": onsets, "duration": 1.5, "trial_type": "task", "modulation": 1.0})
    cue = task.assign(trial_type="cue", modulation=random.uniform(0, 1, len(task)).round(8 if graded else 0))
    slice_times = np.linspace(0.2, 1.8, regions)
    design = vb.dcm.design(names, scans, 2.0, pd.concat([task, cue]), slice_times=slice_times, high_pass=128)
    chain = [f"{first} <-> {second}" for first, second in pairwise(names)]
    model = vb.dcm.DCM(names, chain, {"task": names[::4]}, {"cue": chain})
    truth = {"A": 0.3 * np.eye(regions, k=-1), "B": 0.1 * model.b, "C": 1.0 * model.c}
    return model, vb.simulate(model, truth, design, snr=1)


def one_dcm(regions: int, scans: int, graded: bool = False) -> Call:
    return partial(vb.fit, *chain_problem(regions, scans, graded))


def variant(scans: int, **options: Any) -> Call:
    """The chain of `chain_problem`, as another kind of DCM."""
    plain, data = chain_problem(4, scans)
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


def learner(trials: int) -> tuple[vb.Model, vb.Data]:
    return vb.behaviour.q_learning(rates=2), checkpoints.read(0, trials=trials)


def learners(subjects: int, **options: Any) -> Call:
    lengths = np.random.default_rng(0).integers(60, 400, subjects)
    data = [checkpoints.read(subject, trials=length) for subject, length in enumerate(lengths)]
    return partial(vb.fit_many, vb.behaviour.q_learning(rates=2), data, progress=False, **options)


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


def vba_learner(trials: int) -> Call:
    """The Q-learner of `vba_cases`, written as a model of one's own, so that VBA can fit the same."""
    data = checkpoints.read(0, trials=trials)
    arms = np.eye(2)[data["choice"].astype(int)]
    inputs = np.c_[arms, data["reward"]]
    shifted = vb.Data({"y0": np.r_[np.nan, arms[:, 0]][:, None]}, {"next": np.pad(inputs, [(1, 1), (0, 0)])[:-1]})
    return partial(vb.fit, vba_cases.load("04")[1], shifted)


def hidden_states(steps: int) -> Call:
    model = vba_cases.load("07b")[1]
    design = vb.Data({}, {"next": np.random.default_rng(0).normal(size=(steps + 1, 1))})
    return partial(vb.fit, model, vb.simulate(model, {"Theta0": 0.8, "Theta1": 0.6, "X00": 0, "X01": 0}, design))


def gfa(samples: int = 2000, features: int = 25) -> Call:
    groups = latent_cases.simulated((features + 5, features - 5, features), LATENTS, samples, seed=11).groups
    return partial(vb.fit, vb.gfa.GFA(2 * LATENTS), groups)


def mdlag(trials: int, bins: int) -> Call:
    groups = latent_cases.simulated((12, 10), 3, [bins] * trials, seed=11).groups
    return partial(vb.fit, vb.mdlag.MDLAG(latents=5, bin_width=latent_cases.BIN_MS), groups)


SPM = (peers.SPM_FIT,)
CASES = {
    "task DCM, by regions": Case(partial(one_dcm, scans=200), "regions", 2, 3, SPM),
    "task DCM, by scans": Case(partial(one_dcm, 4), "scans", 100, 200, SPM),
    "task DCM, graded modulator": Case(partial(one_dcm, 4, graded=True), "scans", 100, 200, SPM),
    "task DCM, unequal subjects": Case(dcm_study, "subjects", 2, 60, (peers.SPM_STUDY,)),
    "two-state DCM": Case(partial(variant, two_state=True), "scans", 100, 200, SPM),
    "nonlinear DCM": Case(partial(variant, gates={"r0": ["r1 -> r2"]}), "scans", 100, 200, SPM),
    "full Balloon DCM": Case(partial(variant, integration="full"), "scans", 100, 200),
    "stochastic DCM": Case(partial(variant, stochastic=True), "scans", 100, 200, SPM),
    "behavioural DCM": Case(responding, "scans", 100, 200),
    "spectral DCM": Case(lambda regions: partial(vb.fit, *spectral.simulated(regions)), "regions", 2, 3, SPM),
    "Q-learner": Case(lambda trials: partial(vb.fit, *learner(trials)), "trials", 50, 200, (peers.NUTS,)),
    "Q-learner of one's own": Case(vba_learner, "trials", 50, 200, (peers.VBA_LEARNER,)),
    "Q-learners, unequal": Case(learners, "subjects", 30, 1000),
    "drift diffusion": Case(diffusion, "trials", 100, 500, (peers.NUTS,)),
    "hidden states": Case(hidden_states, "steps", 50, 200, (peers.VBA_STATES,)),
    "GFA, by samples": Case(gfa, "samples", 200, 2000, (peers.LATENTS,)),
    "GFA, by features": Case(lambda features: gfa(500, features), "features a group", 10, 50, (peers.LATENTS,)),
    "mDLAG, by trials": Case(partial(mdlag, bins=25), "trials", 30, 100),
    "mDLAG, long trials": Case(partial(mdlag, 30), "bins", 25, 50),
}
