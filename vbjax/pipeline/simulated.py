"""Small simulated studies with a known answer, for `vbjax init` and `vbjax demo`."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, signal, stats

import vbjax as vb

REGIONS, REST_REGIONS = ["V1", "V5", "SPC"], ["PCC", "mPFC", "IPC"]
SCANS, REST_SCANS, TR, BLOCK_SCANS, TRIALS = 200, 400, 2.0, 10, 200
INPUTS = {"photic": ["attend", "passive"], "attention": ["attend"]}
GRID = (14, 11, 13)
AFFINE = np.array([[6.0, 0, 0, -60], [0, 6, 0, -102], [0, 0, 6, -12], [0, 0, 0, 1]])
CENTRES = np.array([[0, -90, 0], [-42, -72, 6], [-24, -54, 48]])


def attention_model(changed: list[str]) -> Any:
    return vb.dcm.DCM(REGIONS, ["V1 <-> V5", "V5 <-> SPC"], {"photic": ["V1"]}, {"attention": changed})


def attention(seed: int, strength: float, snr: float = 1.5, **scanner: Any) -> tuple[pd.DataFrame, Any]:
    """The events and the recording of a subject in whom attention adds about `strength` Hz to V1 -> V5."""
    random, model = np.random.default_rng(seed), attention_model(["V1 -> V5"])
    onsets = TR * np.arange(BLOCK_SCANS // 2, SCANS - BLOCK_SCANS, 2 * BLOCK_SCANS)
    kinds = random.permutation(np.resize(["attend", "passive"], len(onsets)))
    events = pd.DataFrame({"onset": onsets, "duration": TR * BLOCK_SCANS, "trial_type": kinds})
    connections = np.array([[0, 0.05, 0], [0.3, 0, -0.1], [0, 0.3, 0]])
    parameters = {
        "A": model.a * random.normal(connections, 0.05),
        "B": model.b * random.normal(strength, 0.08),
        "C": model.c * random.normal(0.8, 0.1),
    }
    design = vb.dcm.design(REGIONS, SCANS, TR, events, inputs=INPUTS, **scanner)
    return events, vb.simulate(model, parameters, design, seed=seed, snr=snr)


def rest(seed: int, strength: float) -> pd.DataFrame:
    """Random neural fluctuations, with about `strength` Hz from PCC to mPFC, seen through a haemodynamic response."""
    random, steps = np.random.default_rng(seed), 8
    rates = np.array([[-0.5, 0, 0], [random.normal(strength, 0.04), -0.5, 0], [random.normal(0.3, 0.04), 0, -0.5]])
    kicks = signal.lfilter([1], [1, -0.8], random.normal(size=(steps * (REST_SCANS + 30), 3)), axis=0)
    step, neural = linalg.expm(rates * TR / steps), np.zeros_like(kicks)
    for time in range(1, len(kicks)):
        neural[time] = step @ neural[time - 1] + kicks[time]
    response = stats.gamma.pdf(np.arange(0, 24, TR / steps), 6)
    bold = signal.lfilter(response, [1], neural, axis=0)[::steps][-REST_SCANS:]
    return pd.DataFrame(bold / bold.std() + 0.15 * random.normal(size=bold.shape), columns=REST_REGIONS)


def bandit(seed: int, rate: float) -> pd.DataFrame:
    """A Q-learner at two arms, the better of which changes every 25 trials."""
    random, values, rows = np.random.default_rng(seed), np.zeros(2), []
    rate *= random.lognormal(0, 0.15)
    for trial in range(TRIALS):
        choice = int(random.logistic() < 5 * (values[1] - values[0]))
        reward = int(random.random() < (0.8 if choice == trial // 25 % 2 else 0.2))
        values[choice] += rate * (reward - values[choice])
        rows.append((trial + 1, ["left", "right"][choice], reward))
    return pd.DataFrame(rows, columns=["trial", "choice", "reward"])


def confounds(seed: int) -> pd.DataFrame:
    """Some of fMRIPrep's columns."""
    names = [f"{kind}_{axis}" for kind in ("trans", "rot") for axis in "xyz"] + ["white_matter", "csf"]
    walks = signal.lfilter([0.02], [1, -0.9], np.random.default_rng([seed, 1]).normal(size=(SCANS, 8)), axis=0)
    table = pd.DataFrame(walks, columns=names)
    return table.assign(framewise_displacement=table.iloc[:, :6].diff().abs().sum(axis=1, min_count=1))


def image(seed: int, bold: Any, nuisance: pd.DataFrame) -> Any:
    """A blob for each region, a little off its usual place, under movement, drift and serially correlated noise."""
    random = np.random.default_rng([seed, 2])
    positions = np.indices(GRID).reshape(3, -1).T @ AFFINE[:3, :3] + AFFINE[:3, 3]
    distances = np.linalg.norm(positions[:, None] - random.normal(CENTRES, 3), axis=-1)
    percent = (distances < 10) @ bold.T + 0.5 * np.linspace(-1, 1, SCANS)
    percent += random.normal(5, 2, (len(positions), 3)) @ nuisance[["trans_x", "rot_y", "csf"]].to_numpy().T
    percent += signal.lfilter([0.6], [1, -0.2], random.normal(size=percent.shape))
    return (8000 * (1 + percent / 100)).reshape(*GRID, SCANS).round().astype(np.int16)
