"""How often 90% intervals cover the true B when the noise is twice the signal: python -m benchmarks.coverage"""

import numpy as np

import vbjax as vb
from benchmarks import action_study

HALF_WIDTH = 1.6449  # of a 90% interval, in standard deviations


def measure(priors: str, recordings: int, seed: int = 0) -> float:
    """On model E2 of the simulated action study, with white noise and a new design and truth for each recording."""
    random, model = np.random.default_rng(seed), action_study.models(priors)["E2"]
    truths = [action_study.parameters(model, random) for _ in range(recordings)]
    data = [
        vb.simulate(model, truth, action_study.design(random), seed=random.integers(2**31), snr=0.5) for truth in truths
    ]
    fits = vb.fit_many(model, data).fits("model").values()
    covered = [
        (abs(fit.posterior.mean["B"] - truth["B"]) <= HALF_WIDTH * fit.posterior.sd["B"])[model.b]
        for fit, truth in zip(fits, truths, strict=True)
    ]
    return float(np.mean(covered))


if __name__ == "__main__":
    for prior_set in ("estimated_noise", "spm"):
        print(f"{prior_set}: {measure(prior_set, recordings=1000, seed=1):.3f}")
