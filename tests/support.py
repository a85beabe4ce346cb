"""Small models, files and independent answers that several test modules use."""

from pathlib import Path

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import scipy.io
from scipy import sparse
from scipy.linalg import expm

import vbjax as vb

DATA = Path(__file__).parent / "data"
ACTION = DATA / "DCM_action_e2.mat"
REGIONS = ["V1", "V5", "SPC"]
TRUTH = {
    "A": np.array([[0.1, 0.1, 0], [0.3, -0.1, -0.1], [0, 0.3, 0]]),
    "B": np.einsum("t,s,k->tsk", [0, 0.4, 0], [1, 0, 0], [0, 1]),
    "C": np.array([[0.8, 0], [0, 0], [0, 0]]),
}


def line(precision=4.0, **priors):
    return vb.Model(
        observe=lambda x, p, u: {"y": p["slope"] * u["x"] + p["base"]},
        priors={"slope": dist.Normal(0, 2), "base": dist.Normal(0, 1)} | priors,
        sources={"y": vb.Gaussian(precision)},
    )


def line_data(seed=0, steps=30):
    random = np.random.default_rng(seed)
    x = random.normal(size=steps)
    return vb.Data({"y": 0.7 * x + 0.3 + random.normal(0, 0.5, steps)}, inputs={"x": x})


def network(**options):
    return vb.dcm.DCM(REGIONS, ["V1 <-> V5", "V5 <-> SPC"], {"photic": ["V1"]}, {"attention": ["V1 -> V5"]}, **options)


def events(scans=160):
    onsets = np.arange(10, 2 * scans - 20, 40.0)
    return pd.DataFrame(
        {"onset": onsets, "duration": 20.0, "trial_type": np.resize(["attend", "passive"], len(onsets))}
    )


INPUTS = {"photic": ["attend", "passive"], "attention": ["attend"]}


def recording(seed=0, scans=160, snr=2.0, **options):
    design = vb.dcm.design(REGIONS, scans, 2.0, events(scans), inputs=INPUTS, **options)
    return vb.simulate(network(), TRUTH, design, seed=seed, snr=snr)


def dense_bold(parameters, data, echo_time=0.04):
    """The DCM's equations as one dense matrix exponential per bin, sharing no code with the library."""
    a, b, c = (parameters[name] for name in "ABC")
    n = len(a)
    tau, kappa = 2 * np.exp(parameters["transit"]), 0.64 * np.exp(parameters["decay"])
    z, s, f, v, q = np.arange(5 * n).reshape(5, n)
    propagators, path = {}, [np.eye(5 * n + 1)[-1]]
    for u in np.column_stack(list(data.inputs.values())):
        if u.tobytes() not in propagators:
            m = np.zeros((5 * n + 1, 5 * n + 1))
            m[:n, :n], m[:n, -1] = a + b @ u, c @ u / 16
            m[z, z] = -np.exp(np.diag(a)) * (1 + np.diag(b @ u)) / 2
            m[s, z], m[s, s], m[s, f], m[f, s] = 1, -kappa, -0.32, 1
            m[v, f], m[v, v] = 1 / tau, -1 / (0.32 * tau)
            m[q, f], m[q, v], m[q, q] = (1 + 1.5 * np.log(0.6)) / tau, -(1 / 0.32 - 1) / tau, -1 / tau
            propagators[u.tobytes()] = expm(m * data.bin_width)
        path.append(propagators[u.tobytes()] @ path[-1])
    bins = 16 * np.arange(data.steps)[:, None] + np.maximum(np.round(data.delays / data.bin_width), 1).astype(int) - 1
    volume, deoxy, ratio = (
        np.exp(np.array(path)[bins, v]),
        np.exp(np.array(path)[bins, q]),
        np.exp(parameters["epsilon"]),
    )
    k1, k2 = 4.3 * 40.3 * 0.4 * echo_time, 25 * 0.4 * ratio * echo_time
    return 4 * (k1 * (1 - deoxy) + k2 * (1 - deoxy / volume) + (1 - ratio) * (1 - volume))


def cell(*rows):
    cells = np.empty((len(rows), len(rows[0])), object)
    for place in np.ndindex(cells.shape):
        cells[place] = rows[place[0]][place[1]]
    return cells


def action_structure(estimated=True):
    """The action file's structure, ready to edit and write again."""
    dcm = scipy.io.loadmat(ACTION, simplify_cells=True)["DCM"]
    for part, field in ("U", "name"), ("Y", "name"), ("Y", "Q"):
        dcm[part][field] = cell(list(dcm[part][field]))
    return dcm if estimated else {name: dcm[name] for name in ("a", "b", "c", "d", "U", "Y", "TE", "delays", "options")}


def dense(value):
    if isinstance(value, dict):
        return {name: dense(member) for name, member in value.items() if name != "Q"}
    return value.toarray() if sparse.issparse(value) else value


def write(path, **variables):
    path.parent.mkdir(parents=True, exist_ok=True)
    scipy.io.savemat(path, variables)
    return path
