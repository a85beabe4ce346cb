"""One DCM fit at other sizes and designs, first call and warm: python -m benchmarks.sizes"""

import time
from itertools import pairwise

import jax
import numpy as np
import pandas as pd

import vbjax as vb

# Regions, scans, whether every trial has its own modulator value, whether each region has its own slice time.
CASES = [
    (2, 200, False, False),
    (4, 200, False, False),
    (4, 200, False, True),
    (4, 200, True, False),
    (4, 2000, False, False),
    (8, 400, False, False),
    (16, 400, False, False),
]


def problem(regions: int, scans: int, graded: bool, staggered: bool) -> tuple[vb.dcm.DCM, vb.Data]:
    """A two-way chain, with jittered events about every 6 s."""
    random, names = np.random.default_rng(0), [f"r{index}" for index in range(regions)]
    onsets = np.arange(4, 2 * scans - 4, 6.0)
    onsets += random.uniform(-2, 2, len(onsets))
    task = pd.DataFrame({"onset": onsets, "duration": 1.5, "trial_type": "task", "modulation": 1.0})
    cue = task.assign(trial_type="cue", modulation=random.uniform(0, 1, len(task)).round(8 if graded else 0))
    slice_times = np.linspace(0.2, 1.8, regions) if staggered else None
    design = vb.dcm.design(names, scans, 2.0, pd.concat([task, cue]), slice_times=slice_times, high_pass=128)
    chain = [f"{first} <-> {second}" for first, second in pairwise(names)]
    model = vb.dcm.DCM(names, chain, {"task": names[::4]}, {"cue": chain})
    truth = {"A": 0.3 * np.eye(regions, k=-1), "B": 0.1 * model.b, "C": 1.0 * model.c}
    return model, vb.simulate(model, truth, design, snr=1)


def main() -> None:
    jax.config.update("jax_enable_compilation_cache", False)
    print("regions  scans  graded  staggered  parameters  iterations  first (s)  warm (s)")
    for case in CASES:
        (model, data), seconds = problem(*case), []
        for _ in range(3):
            began = time.perf_counter()
            fit = vb.fit(model, data)
            seconds.append(time.perf_counter() - began)
        print(
            "{:7} {:6} {!s:>7} {!s:>10}".format(*case),
            f"{len(fit.posterior.free):11} {fit.iterations:11} {seconds[0]:10.2f} {min(seconds[1:]):9.3f}",
            flush=True,
        )


if __name__ == "__main__":
    main()
