"""Writes a small saved file of every kind, once for each format version: `python -m tests.io.samples`."""

import json
import tempfile
from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd

import vbjax as vb
from tests.support import DATA, line, line_data
from vbjax.io.checkpoints import LOCK
from vbjax.io.records import FORMAT_VERSION
from vbjax.pipeline import simulated

REGIONS, SCANS = ["V1", "M1"], 36
EVENTS = pd.DataFrame({"onset": 4 + 12.0 * np.arange(5), "duration": 5.0, "trial_type": "cue"})


def network(**options):
    return vb.dcm.DCM(REGIONS, ["V1 -> M1"], {"cue": ["V1"]}, {"cue": ["V1 -> M1"]}, **options)


def recording(model, seed=0, **options):
    design = vb.dcm.design(REGIONS, SCANS, 2.0, EVENTS, **options)
    return vb.simulate(model, {"A": 0.2 * model.a, "B": 0.3 * model.b, "C": 1.0 * model.c}, design, seed=seed, snr=3)


def own_models():
    yield "own", vb.fit(line(dist.Gamma(1, 1), slope=dist.Uniform(0, 2), base=dist.LogNormal(0, 1)), line_data())
    drifting = vb.Model(
        observe=lambda x, p, u: {"y": x[0]},
        evolve=lambda x, p, u: p["memory"] * x + u["x"],
        initial=np.zeros(1),
        priors={"memory": vb.LogitNormal(0, 1)},
        sources={"y": vb.Gaussian(dist.LogNormal(1, 1))},
        state_precision=dist.Gamma(2, 1),
    )
    yield "own_stochastic", vb.fit(drifting, line_data())
    trials = simulated.bandit(0, 0.4)[:60].assign(subject="a", run=np.arange(60) // 30)
    yield "ready", vb.fit_trials(vb.behaviour.q_learning(per_run=["beta"], lapse=True), trials).entries.popitem()[1]


def dcms():
    data = recording(network(), echo_time=0.03, field_strength=3, high_pass=50)
    yield "task", vb.fit(network().with_priors({"B": {"mean": 0, "sd": 0.5}}), data)
    yield "task_runs", vb.fit(network(), [recording(network(), seed) for seed in (1, 2)])
    yield "task_spm", (fit := vb.fit(network(priors="spm").with_priors({"C": {"sd": 0.5}}), data, search="spm"))
    with tempfile.TemporaryDirectory() as folder:
        vb.io.write_dcm(fit, Path(folder) / "DCM.mat")
        yield "task_stored", vb.io.read_dcm(Path(folder) / "DCM.mat").fit
    yield "two_state", vb.fit(network(two_state=True), data)
    yield "nonlinear", vb.fit(network(gates={"V1": ["V1 -> M1"]}), data)
    yield "stochastic", vb.fit(network(stochastic=True), data)
    acting = network(choices={"press": ["M1"]}, response_times={"rt": ["M1"]})
    yield "behavioural", vb.fit(acting, recording(acting, responses=EVENTS[["onset"]] + 3, centre=False))
    rest = vb.dcm.prepare(simulated.rest(0, 0.3).iloc[:100, :2].set_axis(REGIONS, axis=1), 2.0)
    yield "spectral", vb.fit(vb.dcm.DCM(REGIONS, ["V1 -> M1"], spectral=True), rest)
    yield "spectral_spm", vb.fit(vb.dcm.DCM(REGIONS, ["V1 -> M1"], spectral=True, priors="spm"), rest)


def latents():
    model, random = vb.mdlag.MDLAG(latents=1, bin_width=20.0), np.random.default_rng(0)
    truth = {
        "loadings": {"V1": random.normal(size=(4, 1)), "V2": random.normal(size=(3, 1))},
        "noise_sd": 0.3,
        "timescales": [60],
        "delays": {"V1": 0, "V2": [15]},
    }
    groups = vb.simulate(model, truth, [12] * 8)
    yield "mdlag", vb.fit(model, groups)
    yield "gfa", vb.fit(vb.gfa.GFA(latents=2), {name: np.concatenate(own) for name, own in groups.items()})


def absent():
    raise FileNotFoundError("The file is absent.")


def studies(folder):
    models = {"line": line(), "flat": line(slope=0.0)}
    data = {("sub-01", 1): line_data(0), ("sub-01", 2): line_data(1), ("é/=1", "pre"): absent}
    yield "study", vb.fit_many(models, data)
    yield "checkpoint", vb.fit_many(network(), {"sub-01": recording(network()), 2: absent}, checkpoint=folder)
    (folder / LOCK).unlink(missing_ok=True)


def results(result):
    """What a user would publish of each entry, or why it has no fit."""
    entries = result.entries if isinstance(result, vb.Study) else {"fit": result}
    return {repr(key): entry if isinstance(entry, str) else estimates(entry) for key, entry in entries.items()}


def estimates(fit):
    table = fit.summary().select_dtypes("number")
    return {"F": fit.free_energy, **table.set_axis(list(map(str, table.index))).to_dict()}


def write(folder):
    folder.mkdir()  # a version's files are never replaced
    expected = {}
    for name, result in [*own_models(), *dcms(), *latents(), *studies(folder / "checkpoint")]:
        if name != "checkpoint":
            vb.save(result, folder / (name := f"{name}.nc"))
        expected[name] = results(result)
    lines = ",\n".join(f"{json.dumps(name)}: {json.dumps(own)}" for name, own in expected.items())
    (folder / "expected.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    write(DATA / f"format_{FORMAT_VERSION}")
