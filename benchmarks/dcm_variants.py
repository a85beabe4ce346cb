"""The variants of task DCM: python -m benchmarks.dcm_variants {behavioural,noise,balloon} [REFERENCE_FOLDER]

behavioural: VBA's demonstration, beside the time that is stored with it. It needs no folder.
noise:       the cost of an iteration with AR(1) noise and with white noise.
balloon:     the full Balloon model against the bilinear one on the laterality subjects.
"""

import sys
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np

import vbjax as vb
from benchmarks import action_study, laterality, vba_behavioural_dcm
from benchmarks.timing import timed


def behavioural() -> None:
    case, model, data = vba_behavioural_dcm.load()
    (fit, first, warm), theirs = timed(partial(vb.fit, model, data), 3), case["vba_default"]
    print(
        f"first {first:.1f} s, warm {warm:.3f} s, VBA {theirs['cpu_seconds']:.0f} s, ratio "
        f"{theirs['cpu_seconds'] / warm:.0f}; F {fit.free_energy:.3f} against {theirs['F']:.3f}"
    )


def noise(reference: Path) -> None:
    studies = {
        "laterality": (laterality.MODEL.with_priors("estimated_noise"), laterality.recordings(reference)),
        "action": (action_study.models()["E2"], action_study.recordings()),
    }
    for name, (model, data) in studies.items():
        costs = []
        for own in model, model.with_priors({"autocorrelation": 0}):
            study, _, seconds = timed(partial(vb.fit_many, own, data, progress=False), 3, clock=time.process_time)
            costs.append(1000 * seconds / study.summary().iterations.sum())
        print(f"{name}: {costs[0]:.2f} ms with AR(1), {costs[1]:.2f} ms without; ratio {costs[0] / costs[1]:.2f}")


def balloon(reference: Path) -> None:
    data = laterality.recordings(reference)
    for priors in "spm", "estimated_noise":
        bilinear = laterality.MODEL.with_priors(priors)
        full, began = bilinear.replace(integration="full"), time.perf_counter()
        study = vb.fit_many({"bilinear": bilinear, "full": full}, data, restart=False, progress=False)
        print(f"{priors}: {time.perf_counter() - began:.0f} s; converged {study.converged.sum().to_dict()}")
        rows = []
        for subject, fit in study.fits("bilinear").items():
            other, signal = study[subject, "full"], fit.prediction["bold"]
            gap = vb.predict(full, fit.posterior.mean, fit.data)["bold"] - signal
            shifts = abs(other.posterior.vector - fit.posterior.vector)[fit.posterior.free]
            shift = (shifts / np.sqrt(np.diag(fit.posterior.covariance))).max()
            rows.append((np.sqrt(np.mean(gap**2) / np.mean(signal**2)), other.free_energy - fit.free_energy, shift))
        names = "prediction gap, as a share of the signal", "F, full less bilinear", "largest shift in posterior sd"
        for name, values in zip(names, np.transpose(rows), strict=True):
            print(
                f"  {name}: least, quartiles, most {np.nanquantile(values, [0, 0.25, 0.5, 0.75, 1]).round(3)}",
                flush=True,
            )


if __name__ == "__main__":
    warnings.simplefilter("ignore", vb.FitWarning)
    {"behavioural": behavioural, "noise": noise, "balloon": balloon}[sys.argv[1]](*map(Path, sys.argv[2:]))
