"""Agreement with SPM on the 60 laterality subjects: python -m benchmarks.laterality REFERENCE_FOLDER"""

import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd

import vbjax as vb

REGIONS = ["lvF", "ldF", "rvF", "rdF"]
SELF_CONNECTIONS = [f"{region} -> {region}" for region in REGIONS]
MODEL = vb.dcm.DCM(
    regions=REGIONS,
    connections=["lvF <-> ldF <-> rdF <-> rvF <-> lvF"],
    drives={"Task": REGIONS},
    modulations={"Pictures": SELF_CONNECTIONS, "Words": SELF_CONNECTIONS},
    priors="spm",
)


def recordings(reference: Path) -> dict[str, vb.dcm.Recording]:
    folders = sorted((reference / "laterality" / "GLM").glob("sub-*"))
    return {folder.name: vb.io.read_spm(folder, REGIONS, slice_times=3.6) for folder in folders}


def agreement(reference: Path) -> pd.DataFrame:
    """A row per subject. Gaps are our F less SPM's; parameter errors are in SPM's posterior standard deviations."""
    data, spm = recordings(reference), dict(np.load(reference / "spm" / "laterality_fits.npz"))
    places = [(name.split("[")[0], tuple(int(at) - 1 for at in re.findall(r"\d+", name))) for name in spm["names"]]
    ascent, default = (vb.fit_many(MODEL, data, search=search).fits("model") for search in ("spm", "default"))
    rows = {}
    for index, (subject, fit) in enumerate(ascent.items()):
        theirs, expected = fit.prior.mean, spm["prediction"][index]
        for (name, place), value in zip(places, spm["mean"][index], strict=True):
            theirs[name][place] = value
        ours = np.array([fit.posterior.mean[name][place] for name, place in places])
        rows[subject] = {
            "scale_error": abs(fit.data.scale - spm["scale"][index]),
            "prediction_error": abs(vb.predict(MODEL, theirs, fit.data)["bold"] - expected).max() / abs(expected).max(),
            "spm_gap": fit.free_energy - spm["F"][index],
            "parameter_error": (abs(ours - spm["mean"][index]) / np.sqrt(np.diag(spm["covariance"][index]))).max(),
            "default_gap": default[subject].free_energy - spm["F"][index],
            "kept": default[subject].kept,
        }
    return pd.DataFrame.from_dict(rows, orient="index")


def main() -> None:
    reference = Path(sys.argv[1])
    table = agreement(reference)
    for column, bound in ("prediction_error", 0.01), ("spm_gap", 0.1), ("parameter_error", 0.2):
        print(
            f"{column}: within {bound} in {(table[column].abs() < bound).sum()}, worst {table[column].abs().max():.3f}"
        )
    gap = table.default_gap
    print(f"default search: F from {gap.min():.2f} to {gap.max():.1f} above SPM's, over 3 in {(gap > 3).sum()}")
    for file in "files/attention/DCM_mod_fwd", "files/attention/DCM_mod_bwd", "spm/DCM_action_e2":
        stored = vb.io.read_dcm(reference / f"{file}.mat")
        fit, theirs = vb.fit(stored.model, stored.data, search="spm"), stored.fit.posterior
        errors = abs(fit.posterior.vector - theirs.vector)[theirs.free] / np.sqrt(np.diag(theirs.covariance))
        print(
            f"{file}: F differs by {fit.free_energy - stored.fit.free_energy:.3f}, parameters by {errors.max():.3f} sd"
        )


if __name__ == "__main__":
    main()
