"""Runs SPM or VBA under Octave, on one thread, from a folder that the user names.

Octave 7 needs a scratch copy of VBA, without the arguments 'omitnan' and 'all', and with the persistent variables of
VBA_odeLim declared and cleared as global. SPM's comparison of models needs spm_gamrnd compiled.
"""

import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io

import vbjax as vb

OWN_FUNCTIONS = Path(__file__).with_name("octave_functions")
SET_UP = {
    "SPM": "addpath(toolbox, strcat(toolbox, '/toolbox/', {'spectral', 'DEM'}){:}); spm_get_defaults('cmdline', true);",
    "VBA": "addpath(genpath(toolbox));",
}
# What SPM needs in order to estimate a DCM. Given the rest of a fit, it would take over our priors or our estimate.
UNFITTED = """
DCM = rmfield(GCM{1}, setdiff(fieldnames(GCM{1}), {'a', 'b', 'c', 'd', 'U', 'Y', 'delays', 'TE', 'options', 'n', 'v'}));
DCM.options = rmfield(DCM.options, intersect(fieldnames(DCM.options), {'hE', 'hC'})); DCM.options.nograph = 1;
"""
# Octave cannot raise a vector to a sparse power, so a spectral DCM gets SPM's own prior means as full arrays.
# SPM then saves function handles, which Octave can put only in a file of its own format.
FULL_MEANS = """
means = spm_dcm_fmri_priors(DCM.a, DCM.b, DCM.c, zeros(DCM.n, DCM.n, 0), DCM.options);
DCM.options.pE = structfun(@full, means, 'UniformOutput', false); spm_get_defaults('mat.format', '-binary');
"""


def run(program: str, folder: Path, statement: str, prepare: str = "", fits: Any = None, **variables: Any) -> Any:
    """The CPU `seconds` of `statement`, and `F` if it sets one. `fits` are loaded as `GCM`."""
    script = (
        f"warning('off', 'all'); load in.mat; {SET_UP[program]} addpath(own); F = NaN;"
        f"{'' if fits is None else 'load GCM.mat;'} {prepare} began = cputime; {statement}; seconds = cputime - began;"
        "save('-v7', 'out.mat', 'seconds', 'F');"
    )
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        scipy.io.savemat(scratch / "in.mat", variables | {"toolbox": str(folder.resolve()), "own": str(OWN_FUNCTIONS)})
        if fits is not None:
            vb.io.write_dcm(fits, scratch / "GCM.mat")
        threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
        command = ["octave", "--no-gui", "--quiet", "--eval", script]
        ended = subprocess.run(command, cwd=scratch, env=os.environ | threads, capture_output=True, text=True)
        if ended.returncode:
            raise RuntimeError(" ".join(ended.stderr.split()))
        return scipy.io.loadmat(scratch / "out.mat", squeeze_me=True)


def spm_fit(folder: Path, fit: vb.Fit) -> tuple[float, float]:
    """SPM's CPU seconds and free energy for this fit's network and data, from its own start and with its own priors."""
    estimate = "spm_dcm_fmri_csd" if fit.model.spectral else "spm_dcm_estimate"
    prepare = UNFITTED + FULL_MEANS * fit.model.spectral + "filter_with_a_handle();" * fit.model.stochastic
    result = run("SPM", folder, f"F = {estimate}(DCM).F", prepare, {0: fit})
    return float(result["seconds"]), float(result["F"])


def vba_fit(folder: Path, case: dict[str, Any]) -> float:
    """CPU seconds for one of `vba_cases`, with default tolerances, no display, and hand-written Jacobians."""
    priors = {name: np.atleast_2d(np.array(value, float)).T for name, value in case["priors"].items() if value}
    y, u = np.array(case["y"], float).T, np.array(case["u"], float).T
    options = {"priors": priors, "DisplayWin": 0.0, "verbose": 0.0, "updateHP": float("known" not in case["case"])}
    options["sources"] = {"type": float(case["sources"][0]["type"] == "bernoulli")}
    blocks = {"n": "muX0", "n_theta": "muTheta", "n_phi": "muPhi"}
    return run(
        "VBA",
        folder,
        "VBA_NLStateSpaceModel(y, u, models.(f), models.(g), dim, options)",
        "models = vba_models();",
        y=y,
        u=u if u.size else np.zeros((1, y.shape[1])),
        f=case["f"],
        g=case["g"],
        options=options,
        dim={name: float(len(case["priors"][mean])) for name, mean in blocks.items()},
    )["seconds"]
