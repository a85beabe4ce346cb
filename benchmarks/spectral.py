"""Spectral DCM's F against MATLAB's, and its speed: python -m benchmarks.spectral REFERENCE_FOLDER [REGIONS ...]

Larger networks are simulated like the stored ones: 512 scans, and every connection free.
"""

import argparse
from functools import partial
from pathlib import Path

import numpy as np

import vbjax as vb
from benchmarks.timing import timed

FILES = ["rest/DCM_rsDMN", *(f"spectral_simulated/{name}" for name in ("spm25_demo", "fmri_3regions"))]
FILES += [f"spectral_simulated/fmri_{regions}regions" for regions in (6, 10)]


def report(name: str, model: vb.dcm.DCM, data: vb.dcm.Recording) -> vb.Fit:
    fit, first, warm = timed(partial(vb.fit, model, data), 5, budget=20)
    print(
        f"{name}, {model.priors}: {len(fit.prior.principal_axes[1])} parameters, {fit.iterations} iterations, "
        f"first {first:.2f} s, warm {warm:.3f} s",
        flush=True,
    )
    return fit


def simulated(regions: int) -> tuple[vb.dcm.DCM, vb.dcm.Recording]:
    names = [f"region {index}" for index in range(regions)]
    model = vb.dcm.DCM.from_matrices(np.ones((regions, regions)), regions=names, spectral=True, modes=None)
    truth = {"A": np.random.default_rng(0).normal(0, 0.3 / np.sqrt(regions), (regions, regions))}
    return model, vb.simulate(model, truth, vb.dcm.design(names, 512, 2.0), snr=2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("reference", type=Path)
    parser.add_argument("regions", type=int, nargs="*", help="time simulated networks of these sizes instead")
    options = parser.parse_args()
    for file in [] if options.regions else FILES:
        stored = vb.io.read_dcm(options.reference / "files" / f"{file}.mat")
        fit = report(file, stored.model, stored.data)
        print(f"  F less MATLAB's: {fit.free_energy - stored.fit.free_energy:+.3f}")
        report(file, stored.model.replace(stored_prior=None, priors="estimated_noise"), stored.data)
    for regions in options.regions:
        model, data = simulated(regions)
        for modes in 8, None:
            for priors in "estimated_noise", "spm":
                report(f"{regions} regions, modes={modes}", model.replace(modes=modes, priors=priors), data)


if __name__ == "__main__":
    main()
