"""GFA and mDLAG: python -m benchmarks.latent_models PART [--reference FOLDER]

times      the authors' three mDLAG sets, each in a new process with no compiled code on disk
large      the large GFA problem in the same way, beside the package `latents` if it is installed
recovery   ten seeds of the authors' simulations and of new ones
growth     the cost of one evaluation and of a fit, against trials, bins, groups and latents
bootstrap  how often the intervals on delays cover the truth
"""

import argparse
import importlib.util
import multiprocessing
import os
import resource
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import vbjax as vb
from benchmarks import latent_cases as cases
from benchmarks.timing import timed
from vbjax.core.threads import one_thread

AUTHORS_SECONDS = {"mdlag_demo": 429, "mdlag_sim1": 2601, "mdlag_v1v2": 58532}
NEW_CASES: dict[str, dict[str, Any]] = {
    "GFA, 2 groups": {"sizes": [8, 12], "latents": 3, "design": 1000},
    "GFA, 4 groups in units from 1e-9 to 1e9": {
        "sizes": [15, 30, 10, 20],
        "latents": 6,
        "design": 1000,
        "units": [1e-9, 1, 1e9, 1e3],
    },
    "GFA, 60 samples of 800 features": {"sizes": [300, 500], "latents": 5, "design": 60},
    "mDLAG, 2 groups, delays to 300 ms": {"sizes": [12, 12], "latents": 3, "design": [40] * 200, "longest_delay": 300},
    "mDLAG, 4 groups in units from 1e-6 to 1e6, unequal trials": {
        "sizes": [8, 20, 12, 10],
        "latents": 4,
        "design": [20, 30, 40] * 80,
        "units": [1e-6, 1, 1e6, 1e2],
    },
}
USUAL = {"trials": 100, "bins": 50, "groups": 3, "latents": 4}


def cold(function: Callable[..., None], *arguments: Any) -> None:
    os.environ["JAX_ENABLE_COMPILATION_CACHE"] = "false"
    process = multiprocessing.get_context("spawn").Process(target=function, args=arguments)
    process.start()
    process.join()


def authors_set(reference: Path, name: str, seed: int) -> None:
    file = np.load(reference / "latents" / f"{name}.npz")
    data, test = cases.recording(reference) if "v1v2" in name else (cases.stored(reference, name).groups, None)
    model = vb.mdlag.MDLAG(int(file["setting_n_latents_start"]), cases.BIN_MS)
    fit, seconds, _ = timed(lambda: vb.fit(model, data, seed=seed))
    charge = (fit.adjusted_free_energy - fit.free_energy) / fit.latent_count
    gain = fit.adjusted_free_energy - charge * file["fit_n_latents"] - file["fit_elbo"]
    print(
        f"{name}, seed {seed}: {seconds:.1f} s ({AUTHORS_SECONDS[name] / seconds:.0f}x), "
        f"{time.process_time():.0f} s of CPU; {fit.latent_count} latents; ELBO {gain:+.1f} at equal latents; "
        f"R2 {fit.score(test):.5f} (theirs {file['fit_lgo_r2']:.5f})",
        flush=True,
    )


def large(seed: int) -> None:
    case = cases.large()
    fit, first, warm = timed(lambda: vb.fit(vb.gfa.GFA(30), case.groups, seed=seed), 1)
    print(f"vbjax: {first:.2f} s, then {warm:.2f} s; ELBO {fit.free_energy:.1f}; {cases.errors(fit, case)}", flush=True)
    if importlib.util.find_spec("latents"):
        peer, seconds, _ = timed(lambda: peer_fit(case.groups, 30, seed))
        print(
            f"latents: {seconds:.1f} s, {seconds / first:.0f} and {seconds / warm:.0f} times as long; ELBO {peer:.1f}"
        )


def peer_fit(groups: dict[str, Any], latents: int, seed: int = 0) -> float:
    """The ELBO that the authors' Python package reaches with its defaults."""
    from latents.data import ObsStatic
    from latents.gfa import GFAFitConfig, GFAModel

    model = GFAModel(config=GFAFitConfig(x_dim_init=latents, random_seed=seed))
    model.fit(ObsStatic(np.hstack(list(groups.values())).T.copy(), np.array([y.shape[1] for y in groups.values()])))
    return float(model.tracker.lb[-1])


def recovery(reference: Path) -> None:
    sets = {name: [cases.stored(reference, name)] * 10 for name in ("gfa_demo", "mdlag_demo", "mdlag_sim1")}
    sets |= {name: [cases.simulated(seed=100 + seed, **own) for seed in range(10)] for name, own in NEW_CASES.items()}
    for name, ten in sets.items():
        latents = len(ten[0].involved) + 3
        model = vb.gfa.GFA(latents) if ten[0].timescales is None else vb.mdlag.MDLAG(latents, cases.BIN_MS)
        found = np.array([cases.errors(vb.fit(model, case.groups, seed=seed), case) for seed, case in enumerate(ten)])
        worst, close = np.fmax.reduce(found[:, 1:]), np.all(found[:, 1:] < 5, axis=1).sum()
        timing = f"; within 5 ms in {close}; worst timescale {worst[0]:.1f} ms, delay {worst[1]:.1f} ms"
        print(
            f"{name}: the true pattern in {found[:, 0].sum():.0f}{timing * (ten[0].timescales is not None)}", flush=True
        )


def growth_step(changes: dict[str, int]) -> None:
    size = USUAL | changes
    case = cases.simulated([12] * size["groups"], size["latents"], [size["bins"]] * size["trials"], 0)
    model, evaluations = vb.mdlag.MDLAG(size["latents"] + 2, cases.BIN_MS), []
    fit, seconds, _ = timed(lambda: vb.fit(model, case.groups))
    for method in "time", "frequency":
        landscape = model.landscape(fit.data, fit.latent_count, method)
        with one_thread():
            warm = timed(partial(landscape.at, fit.observation, fit.processes), 3).warm
        evaluations.append(f"{method} {1e3 * warm:.1f} ms")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    print(
        f"{changes or USUAL}: {', '.join(evaluations)}; fit {seconds:.1f} s; {peak:.2f} GB; {cases.errors(fit, case)}",
        flush=True,
    )


def bootstrap(sets: int = 200) -> None:
    for trials in 12, 60:
        covered, rejected = [], []
        for seed in range(sets):
            case = cases.simulated([10, 10], 1, [25] * trials, seed, snr=0.2, longest_delay=40.0 * (seed % 2))
            row = vb.fit(vb.mdlag.MDLAG(1, cases.BIN_MS), case.groups).bootstrap(20, seed=seed, progress=False).iloc[0]
            covered.append(row.lower < case.delays[0, 1] - case.delays[0, 0] < row.upper)
            rejected += [row.p_value < 0.1] * (seed % 2 == 0)
        print(f"{trials} trials: 90% intervals cover in {sum(covered)} of {sets}; ", end="")
        print(f"p < 0.1 in {sum(rejected)} of {len(rejected)} with no delay", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("part", choices=["times", "large", "recovery", "growth", "bootstrap"])
    parser.add_argument("--reference", type=Path, default=Path("../shared/reference"))
    parser.add_argument("--sets", nargs="+", default=list(AUTHORS_SECONDS))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    match options.part:
        case "times":
            for name in options.sets:
                cold(authors_set, options.reference, name, options.seed)
        case "large":
            cold(large, options.seed)
        case "recovery":
            recovery(options.reference)
        case "growth":
            for changes in {}, {"trials": 1000}, {"bins": 500}, {"groups": 24}, {"latents": 16}:
                cold(growth_step, changes)
        case "bootstrap":
            bootstrap()


if __name__ == "__main__":
    main()
