"""A simulated study with the size and design of Rowe et al. (2010): 90 recordings and 48 models of action selection."""

from collections.abc import Hashable

import numpy as np
import pandas as pd

import vbjax as vb

REGIONS = ["PFC", "PM", "preSMA", "M1"]
FORWARD = ["PFC -> PM", "PFC -> preSMA", "PM -> M1", "preSMA -> M1"]
LATERAL = "PM <-> preSMA"
MODULATED = [[0], [1], [2], [3], [0, 1], [2, 3], [0, 1, 2, 3], [0, 1, 2, 3]]


def models(priors: str) -> dict[str, vb.dcm.DCM]:
    both_ways = [connection.replace("->", "<->") for connection in FORWARD]
    space = {}
    for letter in "ABCDEF":
        for number, chosen in enumerate(MODULATED, start=1):
            modulated = [(both_ways if letter in "EF" else FORWARD)[index] for index in chosen]
            space[f"{letter}{number}"] = vb.dcm.DCM(
                regions=REGIONS,
                connections=[*(FORWARD if letter in "AB" else both_ways), LATERAL],
                drives={"task": ["PFC"], "chosen": ["PFC"] if letter in "BDF" else []},
                modulations={"chosen": modulated + [LATERAL] * (number == 8)},
                priors=priors,
            )
    return space


def design(random: np.random.Generator) -> vb.dcm.Recording:
    """150 scans of 2 s; 120 trials in random order, 2.5 s apart, a third of them null."""
    kinds = random.permutation(np.repeat(["specified", "chosen", "null"], 40))
    events = pd.DataFrame({"onset": 2.5 * np.arange(120), "duration": 1.0, "trial_type": kinds})
    inputs = {"task": ["specified", "chosen"], "chosen": ["chosen"]}
    return vb.dcm.design(REGIONS, 150, 2.0, events, inputs=inputs, high_pass=128)


def parameters(model: vb.dcm.DCM, random: np.random.Generator) -> dict[str, np.ndarray]:
    """One subject's values: forward connections of about 0.3 Hz, the rest weaker."""
    forward = np.tril(np.ones((4, 4)), -1)
    forward[2, 1] = 0
    a = model.a * random.normal(0.3 * forward, 0.06)
    b = model.b * random.normal(0.4 * forward[..., None], 0.15, model.b.shape)
    c = model.c * random.normal(1.0, 0.15, model.c.shape)
    return {"A": a, "B": b, "C": c, "transit": random.normal(0, 0.05, 4)}


def recordings(seed: int = 0) -> dict[Hashable, vb.dcm.Recording]:
    """Noise is as large as the signal. E1 generates the patients off medication, and E2 everyone else."""
    visits = [(f"young-{n:02}", "once") for n in range(28)]
    visits += [(f"older-{n:02}", visit) for n in range(15) for visit in ("first", "second")]
    visits += [(f"patient-{n:02}", visit) for n in range(16) for visit in ("on", "off")]
    random, space = np.random.default_rng(seed), models("spm")
    data: dict[Hashable, vb.dcm.Recording] = {}
    for key in visits:
        truth = space["E1" if key[1] == "off" else "E2"]
        data[key] = vb.simulate(truth, parameters(truth, random), design(random), seed=random.integers(2**31), snr=1)
    return data
