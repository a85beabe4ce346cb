"""Coverage, model recovery and flat fits by noise and prior set: python -m benchmarks.coverage

Each recording is of the simulated action study, with a new design and truth. Both prior sets get the same recordings.
"""

import argparse
import warnings
from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import action_study

HALF_WIDTH = 1.6449  # of a 90% interval, in standard deviations
RIVALS = ("E1", "E2")
RATIOS, AUTOCORRELATIONS = (0.2, 0.5, 1.0, 2.0), (0.0, 0.4)
Truth = dict[str, np.ndarray]
Case = tuple[str, Truth, vb.dcm.Recording]


def from_the_prior(model: vb.dcm.DCM, random: np.random.Generator) -> Truth:
    connections = {"A": (model.a, 1 / 128, 1 / 8), "B": (model.b, 0, 1), "C": (model.c, 0, 1)}
    drawn = {name: on * random.normal(mean, sd, on.shape) for name, (on, mean, sd) in connections.items()}
    shapes = {"transit": len(model.a), "decay": (), "epsilon": ()}
    return drawn | {name: random.normal(0, 1 / 16, shape) for name, shape in shapes.items()}


def simulated(count: int, draw: Callable[..., Truth], seed: int, **noise: Any) -> list[Case]:
    """The rival models take turns."""
    random, models, cases = np.random.default_rng(seed), action_study.models("spm"), []
    while len(cases) < count:
        name = RIVALS[len(cases) % len(RIVALS)]
        truth, design = draw(models[name], random), action_study.design(random)
        try:
            cases.append((name, truth, vb.simulate(models[name], truth, design, seed=random.integers(2**31), **noise)))
        except ValueError:  # an unstable network
            continue
    return cases


def measure(priors: str, cases: list[Case]) -> dict[str, float]:
    space = action_study.models(priors)
    study = vb.fit_many({name: space[name] for name in RIVALS}, [data for _, _, data in cases], progress=False)
    fits = [study[index, name] for index, (name, _, _) in enumerate(cases)]
    lead = np.array([2 * fit.free_energy for fit in fits]) - study.free_energy.sum(axis=1).to_numpy()
    covered = {
        name: np.concatenate(
            [
                (abs(fit.posterior.mean[name] - truth[name]) <= HALF_WIDTH * fit.posterior.sd[name])[
                    fit.prior.sd[name] > 0
                ]
                for fit, (_, truth, _) in zip(fits, cases, strict=True)
            ]
        )
        for name in "ABC"
    }
    return {
        "covers B": covered["B"].mean(),
        "covers A, B, C": np.concatenate(list(covered.values())).mean(),
        "right model wins": np.mean(lead > 0),
        "wrong by 3 nats": np.mean(lead < -3),
        "flat": np.mean([vb.diagnose(fit).flat_lined for fit in fits]),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--recordings", type=int, default=120, help="in each row")
    parser.add_argument("--from-the-prior", action="store_true", help="draw the truths from it, not from the study")
    options, rows = parser.parse_args(), {}
    draw = from_the_prior if options.from_the_prior else action_study.parameters
    warnings.simplefilter("ignore", vb.FitWarning)  # such fits count like the rest
    for seed, (rho, snr) in enumerate(product(AUTOCORRELATIONS, RATIOS), start=1):
        cases = simulated(options.recordings, draw, seed, snr=snr, autocorrelation=rho)
        rows |= {(priors, rho, snr): measure(priors, cases) for priors in ("estimated_noise", "spm")}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis(["priors", "AR(1)", "snr"])
    print(table.sort_index().round(3).to_string())


if __name__ == "__main__":
    main()
