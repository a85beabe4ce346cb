"""How often 90% intervals cover the true B when the noise is twice the signal: python -m benchmarks.coverage"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

import vbjax as vb
from benchmarks import action_study

HALF_WIDTH = 1.6449  # of a 90% interval, in standard deviations


def from_the_prior(model: vb.dcm.DCM, random: np.random.Generator) -> dict[str, np.ndarray]:
    connections = {"A": (model.a, 1 / 128, 1 / 8), "B": (model.b, 0, 1), "C": (model.c, 0, 1)}
    drawn = {name: on * random.normal(mean, sd, on.shape) for name, (on, mean, sd) in connections.items()}
    shapes = {"transit": len(model.a), "decay": (), "epsilon": ()}
    return drawn | {name: random.normal(0, 1 / 16, shape) for name, shape in shapes.items()}


def measure(priors: str, recordings: int, seed: int = 0, draw: Callable[..., Any] = action_study.parameters) -> float:
    """On model E2 of the simulated action study, with white noise and a new design and truth for each recording."""
    random, model = np.random.default_rng(seed), action_study.models(priors)["E2"]
    truths, data = [], []
    while len(data) < recordings:
        truth = draw(model, random)
        try:
            data.append(vb.simulate(model, truth, action_study.design(random), seed=random.integers(2**31), snr=0.5))
        except ValueError:  # an unstable network
            continue
        truths.append(truth)
    fits = vb.fit_many(model, data).fits("model").values()
    covered = [
        (abs(fit.posterior.mean["B"] - truth["B"]) <= HALF_WIDTH * fit.posterior.sd["B"])[model.b]
        for fit, truth in zip(fits, truths, strict=True)
    ]
    return float(np.mean(covered))


if __name__ == "__main__":
    warnings.simplefilter("ignore", vb.FitWarning)  # such fits count like the rest
    for prior_set in ("estimated_noise", "spm"):
        for truths in (action_study.parameters, from_the_prior):
            print(f"{prior_set}, {truths.__name__}: {measure(prior_set, 1000, seed=1, draw=truths):.3f}", flush=True)
