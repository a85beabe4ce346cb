"""`vbjax demo`: a small simulated study, from data to a figure."""

import time
from itertools import count
from pathlib import Path

import typer
from matplotlib.figure import Figure

import vbjax as vb
from vbjax.pipeline import simulated

SUBJECTS, STRENGTH = 8, 0.3
HYPOTHESES = {"forward": ["V1 -> V5"], "backward": ["SPC -> V5"], "neither": []}
TRUTH = "forward"


def run(path: Path | None, overwrite: bool) -> None:
    if path is None:
        names = (Path(f"vbjax-demo{f'-{number}' * (number > 1)}.png") for number in count(1))
        path = next(name for name in names if overwrite or not name.exists())
    if path.exists() and not overwrite:
        raise typer.BadParameter(f"{path} exists; pass --overwrite to replace it.")
    if not path.resolve().parent.is_dir() or path.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise typer.BadParameter(f"{path} is not a .png, .pdf or .svg file in a folder that exists.")
    models = {name: simulated.attention_model(changed) for name, changed in HYPOTHESES.items()}
    typer.echo(f"Simulating {SUBJECTS} subjects in whom attention strengthens {HYPOTHESES[TRUTH][0]}.")
    data = {f"sub-{number:02}": simulated.attention(number, STRENGTH)[1] for number in range(1, SUBJECTS + 1)}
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
