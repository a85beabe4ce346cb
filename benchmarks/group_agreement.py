"""Group results beside SPM's, and their speed: python -m benchmarks.group_agreement REFERENCE_FOLDER"""

import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import scipy.io

import vbjax as vb
from benchmarks.timing import timed
from examples import laterality
from vbjax.core.belief import Belief
from vbjax.dcm.priors import parameter_prior

TARGET = "B[rdF,rdF,Words]"


def spm_estimates(reference: Path) -> dict[str, vb.Estimate]:
    """SPM's 60 posteriors, under our names."""
    stored, prior = dict(np.load(reference / "spm" / "laterality_fits.npz")), parameter_prior(laterality.MODEL)
    elements = positions(stored["names"], prior)
    order, estimates = np.argsort(elements), {}
    for row, (mean, covariance) in enumerate(zip(stored["mean"], stored["covariance"], strict=True)):
        vector = prior.vector.copy()
        vector[elements] = mean
        posterior = Belief(prior.layout, vector, prior.free, covariance[np.ix_(order, order)])
        estimates[f"sub-{row + 1:02}"] = vb.Estimate(prior, posterior, stored["F"][row])
    return estimates


def positions(names: Any, prior: Belief) -> Any:
    numbered = prior.layout.split(np.arange(len(prior.vector)))
    parsed = [(re.split(r"[\[(]", name)[0], tuple(int(at) - 1 for at in re.findall(r"\d+", name))) for name in names]
    return np.array([numbered[name][place] for name, place in parsed])


def agreement(reference: Path) -> dict[str, float]:
    """The largest gap from SPM in each result, starting from SPM's own posteriors."""
    fits, spm = spm_estimates(reference), dict(np.load(reference / "spm" / "laterality_group.npz"))
    design, reduced = laterality.covariates(reference / "laterality", list(fits)), vb.reduce(fits, laterality.MODELS)
    group = vb.peb(fits, design, parameters=["B"])
    order = np.searchsorted(group.elements, positions(spm["peb_names"], group.first_level))
    mean, sd = (np.array(list(part.values()))[:, order] for part in (group.posterior.mean, group.posterior.sd))
    their_sd, predicted = np.sqrt(np.diag(spm["peb_Cp"])).reshape(sd.shape), group.leave_one_out("LI", TARGET)
    return {
        "reduced F": np.abs(reduced.relative.to_numpy() - spm["reduced_F"]).max(),
        "counts": np.abs(vb.compare(reduced, method="variational").counts - spm["bms_alpha"]).max(),
        "PEB means, in sd": np.abs((mean - spm["peb_Ep"].T) / their_sd).max(),
        "PEB sd, relative": np.abs(sd / their_sd - 1).max(),
        "PEB F": abs(group.free_energy - spm["peb_F"]),
        "leave-one-out, r with SPM": np.corrcoef(predicted.mean, spm["loo_mean"])[0, 1],
        "leave-one-out, r with LI": predicted.correlation,
    }


def stored_comparison(reference: Path, name: str) -> dict[str, Any]:
    return scipy.io.loadmat(reference / "files" / "bms" / name, simplify_cells=True)["BMS"]["DCM"]["rfx"]


def seconds(call: Callable[..., Any], *arguments: Any, **options: Any) -> float:
    return timed(partial(call, *arguments, **options), 3).warm


def timings(fits: dict[str, vb.Estimate], design: pd.DataFrame) -> dict[str, float]:
    group, table = vb.peb(fits, design, parameters=["B"]), vb.reduce(fits, laterality.MODELS).free_energy
    return {
        "PEB": seconds(vb.peb, fits, design, parameters=["B"]),
        "cross-validation": seconds(group.leave_one_out, "LI", TARGET),
        "the same on all 8": seconds(group.leave_one_out, "LI"),
        "28 reductions each": seconds(vb.reduce, fits, laterality.MODELS),
        "variational": seconds(vb.compare, table, method="variational"),
        "Gibbs": seconds(vb.compare, table),
    }


def main() -> None:
    reference = Path(sys.argv[1])
    print(pd.Series(agreement(reference)).to_string(float_format="%.4f"))
    fits = spm_estimates(reference)
    design, by_size = laterality.covariates(reference / "laterality", list(fits)), {}
    for count in 60, 500, 5000:
        rows = np.arange(count) % 60
        copies = {f"copy-{index}": fits[design.index[row]] for index, row in enumerate(rows)}
        by_size[count] = timings(copies, design.iloc[rows].set_axis(list(copies)))
    print("\nSeconds, by number of subjects", pd.DataFrame(by_size).round(3), sep="\n")
    table = stored_comparison(reference, "BMS_576_models.mat")["F"]
    for method in "gibbs", "variational":
        print(f"104 x 576, {method}: {seconds(vb.compare, table, method=method):.2f} s")


if __name__ == "__main__":
    main()
