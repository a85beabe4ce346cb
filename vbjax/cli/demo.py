"""`vbjax demo`: a small simulated study, from data to a figure."""

import time
from pathlib import Path

import numpy as np
import pandas as pd
import typer
from matplotlib.figure import Figure

import vbjax as vb

REGIONS = ["V1", "V5", "SPC"]
SUBJECTS, SCANS, TR, BLOCK_SCANS = 8, 200, 2.0, 10
HYPOTHESES = {"forward": ["V1 -> V5"], "backward": ["SPC -> V5"], "neither": []}
TRUTH = "forward"


def run(path: Path) -> None:
    if not path.resolve().parent.is_dir() or path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter(f"{path} is not a .png, .pdf or .svg file in a folder that exists.")
    models = {
        name: vb.dcm.DCM(
            REGIONS, ["V1 <-> V5", "V5 <-> SPC"], drives={"photic": ["V1"]}, modulations={"attention": changed}
        )
        for name, changed in HYPOTHESES.items()
    }
    typer.echo(f"Simulating {SUBJECTS} subjects in whom attention strengthens {HYPOTHESES[TRUTH][0]}.")
    data = {f"sub-{number:02}": _subject(models[TRUTH], seed=number) for number in range(1, SUBJECTS + 1)}
    began = time.perf_counter()
    study = vb.fit_many(models, data)
    typer.echo(f"Fitted {len(study.entries)} DCMs in {time.perf_counter() - began:.1f} s, compilation included.\n")

    totals = study.free_energy.sum().sort_values(ascending=False)
    typer.echo(f"Log evidence (nats):\n{study.free_energy.round(1).to_string()}\n")
    typer.echo(
        f"Summed over subjects, {totals.index[0]!r} beats {totals.index[1]!r} by {totals.iloc[0] - totals.iloc[1]:.1f} "
        f"nats. The data came from {TRUTH!r}."
    )
    figure = Figure(figsize=(11, 5), layout="constrained")
    left, right = figure.subplots(1, 2)
    vb.plot.evidence(study, left)
    vb.plot.network(study["sub-01", totals.index[0]], right)
    figure.suptitle(f"A simulated study: evidences, and the {totals.index[0]} model in sub-01")
    figure.savefig(path, dpi=130)
    typer.echo(f"Wrote {path}")


def _subject(model: vb.dcm.DCM, seed: int) -> vb.Data:
    random = np.random.default_rng(seed)
    onsets = TR * np.arange(BLOCK_SCANS // 2, SCANS - BLOCK_SCANS, 2 * BLOCK_SCANS)
    kinds = random.permutation(np.resize(["attend", "passive"], len(onsets)))
    events = pd.DataFrame({"onset": onsets, "duration": TR * BLOCK_SCANS, "trial_type": kinds})
    design = vb.dcm.design(
        REGIONS, SCANS, TR, events, inputs={"photic": ["attend", "passive"], "attention": ["attend"]}
    )
    connections = np.array([[0, 0.05, 0], [0.3, 0, -0.1], [0, 0.3, 0]])
    parameters = {
        "A": model.a * random.normal(connections, 0.05),
        "B": model.b * random.normal(0.3, 0.08),
        "C": model.c * random.normal(0.8, 0.1),
    }
    return vb.simulate(model, parameters, design, seed=seed, snr=1.5)
