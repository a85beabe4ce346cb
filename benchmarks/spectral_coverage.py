"""Spectral DCM's coverage, model recovery and flat fits: python -m benchmarks.spectral_coverage [RECORDINGS]

Four regions, 300 scans of 2 s. Two networks, which reverse each other's four connections, take turns to make the data.
Connections and haemodynamics are drawn from the prior. The noise is white or AR(1), which is not the model's power law.
"""

import sys
import warnings
from itertools import product

import numpy as np
import pandas as pd
from scipy import signal

import vbjax as vb
from benchmarks.coverage import HALF_WIDTH, from_the_prior

REGIONS = ["a", "b", "c", "d"]
NETWORKS = {"forward": ["a -> b -> c -> d", "a -> d"], "backward": ["a <- b <- c <- d", "a <- d"]}
MODELS = {name: vb.dcm.DCM(REGIONS, arrows, spectral=True) for name, arrows in NETWORKS.items()}
PRIORS = {
    "default": ("estimated_noise", {}),
    "spm": ("spm", {}),
    "spm, wide precision": ("spm", {"noise": {"variance": 8}}),
}
CLEAR = 3.0  # nats
ROWS = [*product([0.0, 0.4], [0.2, 0.5, 1.0, 2.0], [False]), (0.0, 1.0, True), (0.0, 2.0, True)]


def measure(snr: float, autocorrelation: float, filtered: bool, recordings: int, seed: int) -> pd.DataFrame:
    random, design = np.random.default_rng(seed), vb.dcm.design(REGIONS, 300, 2.0)
    sources = np.resize(list(MODELS), recordings).tolist()
    truths = [from_the_prior(MODELS[name], random) for name in sources]
    data = [
        vb.simulate(MODELS[name], truth, design, seed=index, snr=snr, autocorrelation=autocorrelation)
        for index, (name, truth) in enumerate(zip(sources, truths, strict=True))
    ]
    if filtered:
        band = signal.butter(5, [0.01, 0.1], "band", fs=1 / design.tr, output="sos")
        data = [own.replace(observations={"bold": signal.sosfiltfilt(band, own.bold, axis=0)}) for own in data]
    rows = []
    for label, priors in PRIORS.items():
        study = vb.fit_many({name: own.with_priors(*priors) for name, own in MODELS.items()}, data, progress=False)
        for index, (name, truth) in enumerate(zip(sources, truths, strict=True)):
            fit, between = study[index, name], MODELS[name].a & ~np.eye(len(REGIONS), dtype=bool)
            errors = (fit.posterior.mean["A"] - truth["A"])[between]
            lead = 2 * fit.free_energy - study.free_energy.loc[index].sum()
            covered = np.mean(np.abs(errors) <= HALF_WIDTH * fit.posterior.sd["A"][between])
            rows.append((label, covered, np.mean(errors**2), lead > 0, lead < -CLEAR, vb.diagnose(fit).flat_lined))
    columns = ["priors", "covered", "error", "right", "clearly wrong", "flat"]
    table = pd.DataFrame(rows, columns=columns).groupby("priors", sort=False).mean()
    return table.assign(error=np.sqrt(table["error"]))


def row(index: int, recordings: int) -> str:
    rho, ratio, filtered = ROWS[index]
    noise = (f"AR(1), {rho}" if rho else "white") + "; filtered to 0.01-0.1 Hz" * filtered
    found = measure(ratio, rho, filtered, recordings, seed=index)
    cells = (" / ".join(f"{value:.2f}" for value in column) for _, column in found.items())
    return f"| {noise} | {ratio:g} | {' | '.join(cells)} |"


if __name__ == "__main__":
    warnings.simplefilter("ignore", vb.FitWarning)  # such fits count like the rest
    for number in range(len(ROWS)):
        print(row(number, int(sys.argv[1]) if sys.argv[1:] else 80), flush=True)
