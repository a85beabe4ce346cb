"""Whether a search finds the self-connection prior that made the data: python -m benchmarks.prior_search"""

import time
from collections import Counter

import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import action_study
from benchmarks.coverage import from_the_prior
from vbjax.dcm.spectral.predictor import neural_rates

SUBJECTS, STUDIES = 24, 3


def study(factor: float, subjects: int, seed: int) -> vb.Study:
    """Model E2 of the action study under its default priors, fitted to data from another self-connection variance."""
    random, model, data = np.random.default_rng(seed), action_study.models("estimated_noise")["E2"], []
    while len(data) < subjects:
        truth = from_the_prior(model, random)
        np.fill_diagonal(truth["A"], random.normal(1 / 128, np.sqrt(factor / 64), len(model.a)))
        if np.linalg.eigvals(neural_rates(truth["A"])).real.max() < -0.05:
            truth |= {"B": truth["B"] / 8, "C": 2.0 * model.c}
            data.append(vb.simulate(model, truth, action_study.design(random), seed=random.integers(2**31), snr=4))
    return vb.fit_many(model.with_priors({"B": {"variance": 1 / 64}}), data, progress=False)


def main() -> None:
    for factor in 1 / 16, 1, 4:
        found, gains, seconds = [], [], []
        for seed in range(STUDIES):
            fits, began = study(factor, SUBJECTS, seed), time.process_time()
            search = vb.search_priors(fits, progress=False)
            seconds.append(time.process_time() - began)
            found.append(search.best["self_connections"])
            gains.append(search.profile("self_connections") - search.profile("self_connections")["1"])
        print(f"True factor {factor:g}: found {dict(Counter(found))}; {np.median(seconds):.0f} CPU s a search")
        print(pd.DataFrame(gains).round(1).to_string(index=False), flush=True)
    grid = {name: [1 / 16, 1 / 4] for name in ("self_connections", "connections", "haemodynamics")}
    quick, slow = (vb.search_priors(fits, grid, method=method, progress=False) for method in ("auto", "refit"))
    errors = (quick.by_subject - slow.by_subject).dropna(axis=1)
    worst, summed = errors.abs().max().max(), errors.sum().abs().max()
    print(f"Reduction less refitting: at worst {worst:.2f} nats in a fit, and {summed:.2f} in a study's sum")


if __name__ == "__main__":
    main()
