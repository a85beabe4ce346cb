"""The timed workload: the example's 90 recordings and 48 models, with parameters drawn afresh for each recording."""

from collections.abc import Hashable

import numpy as np

import vbjax as vb
from examples import action_selection
from examples.action_selection import COHORTS, design, generating_model, models

__all__ = ["design", "models", "parameters", "recordings"]


def parameters(model: vb.dcm.DCM, random: np.random.Generator) -> dict[str, np.ndarray]:
    return action_selection.parameters(model, action_selection.deviations(random))


def recordings(seed: int = 0) -> dict[Hashable, vb.dcm.Recording]:
    """Noise is as large as the signal. E1 generates the patients off medication, and E2 everyone else."""
    keys = [
        (f"{name}-{n:02}", visit) for name, (size, visits) in COHORTS.items() for n in range(size) for visit in visits
    ]
    random, space = np.random.default_rng(seed), models("spm")
    data: dict[Hashable, vb.dcm.Recording] = {}
    for key in keys:
        truth = space[generating_model(key[1])]
        data[key] = vb.simulate(truth, parameters(truth, random), design(random), seed=random.integers(2**31), snr=1)
    return data
