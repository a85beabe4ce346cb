"""The laterality study of Zeidman et al. (2019), NeuroImage 200: python examples/laterality.py FOLDER

FOLDER is a copy of github.com/pzeidman/dcm-peb-example: GLM/sub-*/ with SPM.mat and four VOI files each, and
design_matrix.mat (there or under analyses/). The data are those of Seghier et al. (2011).

Which connections explain how left-lateralised a person's language is (the laterality index, LI)? The study is
analysed under SPM's priors, as published, and then with each region's noise estimated.
"""

import argparse
from pathlib import Path

import pandas as pd
import scipy.io

import vbjax as vb

REGIONS = ["lvF", "ldF", "rvF", "rdF"]  # left or right, ventral or dorsal, frontal
INPUTS = ["Task", "Pictures", "Words"]
FACTORS = {
    "task": {"both": ["Pictures", "Words"], "words": ["Words"], "pictures": ["Pictures"]},
    "level": {"both": "dv", "dorsal": "d", "ventral": "v"},
    "side": {"both": "lr", "left": "l", "right": "r"},
}


def build(task, level, side):
    modulated = [f"{region} -> {region}" for region in REGIONS if region[0] in side and region[1] in level]
    connections, modulations = ["lvF <-> ldF <-> rdF <-> rvF <-> lvF"], dict.fromkeys(task, modulated)
    return vb.dcm.DCM(REGIONS, connections, {"Task": REGIONS}, modulations, inputs=INPUTS, priors="spm")


MODELS = vb.ModelSpace(build, FACTORS, extra={"null": build([], "", "")})  # in the paper's order
MODEL = MODELS["task=both, level=both, side=both"]


def covariates(folder, subjects):
    """The file has no subject names: its rows are in the order of the folders."""
    file = next((path for path in (folder, folder / "analyses") if (path / "design_matrix.mat").is_file()), None)
    if file is None:
        raise SystemExit(f"{folder} has no design_matrix.mat.")
    stored = scipy.io.loadmat(file / "design_matrix.mat", simplify_cells=True)
    if len(stored["X"]) != len(subjects):
        raise SystemExit(f"The design has {len(stored['X'])} rows, but {folder / 'GLM'} has {len(subjects)} subjects.")
    return pd.DataFrame(stored["X"], subjects, stored["labels"]).drop(columns="Mean")


def analyse(data, design, priors):
    fits = vb.fit_many(MODEL.with_priors(priors), data).fits("model")
    group = vb.peb(fits, design, parameters=["B"])
    largest = group.summary().loc["LI", "mean"].abs().idxmax()
    return group, group.compare(MODELS, ["intercept", "LI"]), largest, group.leave_one_out("LI", "B[rdF,rdF,Words]")


def report(priors, group, comparison, largest, prediction):
    effect, number = group.summary().loc["LI", largest], {name: index + 1 for index, name in enumerate(MODELS)}
    print(f"\n=== First-level priors: {priors} ===\n{group.design.centring}\nEffects of LI, with 95% intervals:")
    print(group.summary().loc["LI"].round(2).to_string())
    print(f"The largest is on {largest}: {effect['mean']:.2f} +/- {effect['sd']:.2f}.")
    for covariate, probability in comparison.probability.items():
        best = [f"model {number[name]} ({name}) {value:.2f}" for name, value in probability.nlargest(2).items()]
        print(f"Best for {covariate}: {'; then '.join(best)}.")
    free = vb.peb(group.fits, group.design.uncentred.drop(columns="intercept"), parameters=["B"], priors="estimated")
    wider = free.summary().loc["LI", largest]
    print(f"With the spread between people estimated freely, the largest is {wider['mean']:.2f} +/- {wider['sd']:.2f}.")
    print(f"From B[rdF,rdF,Words], which the paper chose from these same people. {prediction}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--figures", type=Path, help="a folder to save figures in")
    options = parser.parse_args()
    folders = sorted((options.folder / "GLM").glob("sub-*"))
    design = covariates(options.folder, [folder.name for folder in folders])
    data = {folder.name: vb.io.read_spm(folder, REGIONS, slice_times=3.6) for folder in folders}
    effects = {}
    for priors in "spm", "estimated_noise":
        group, comparison, largest, prediction = analyse(data, design, priors)
        report(priors, group, comparison, largest, prediction)
        effects[priors] = group.summary().loc["LI", ["mean", "sd"]]
        if options.figures:
            options.figures.mkdir(parents=True, exist_ok=True)
            figures = {
                "effects": vb.plot.effects(group, ["intercept", "LI"]),
                "network": vb.plot.effect_network(group, "LI"),
                "models": vb.plot.effect_models(comparison),
                "prediction": vb.plot.leave_one_out(prediction),
            }
            for name, figure in figures.items():
                figure.savefig(options.figures / f"{priors}_{name}.png", dpi=150)
    print("\n=== What estimating the noise changes: the effects of LI ===")
    print(pd.concat(effects, axis=1).round(2).to_string())


if __name__ == "__main__":
    main()
