"""Resting-state series from a simulation in time, which shares no code with the library."""

from functools import cache

import numpy as np
import pandas as pd
from scipy import signal

import vbjax as vb
from tests.support import REGIONS, dense_bold

TRUTH = np.array([[0, -0.15, 0], [0.3, 0, 0], [0, 0.25, 0]])


def network(connections=("V1 <-> V5", "V5 <-> SPC"), **options):
    return vb.dcm.DCM(REGIONS, connections, spectral=True, **options)


def simulated(a, random, scans):
    """Each region is driven by AR(1) fluctuations, and seen through noise half as large as the signal."""
    drives = signal.lfilter([0.25], [1, -0.5], random.normal(size=(3, scans))).repeat(16, axis=1)
    design = vb.dcm.design(REGIONS, scans, 2.0).replace(inputs=dict(zip(REGIONS, drives, strict=True)))
    bold = dense_bold(
        {"A": a, "B": np.zeros((3, 3, 3)), "C": np.eye(3), "transit": 0, "decay": 0, "epsilon": 0}, design
    )
    return pd.DataFrame(bold + random.normal(size=bold.shape) * bold.std() / 2, columns=REGIONS)


@cache
def _series(seed, scans):
    return simulated(TRUTH, np.random.default_rng(seed), scans)


def series(seed=0, scans=400, passed=None):
    table = _series(seed, scans).copy()
    if passed:
        table[:] = signal.sosfiltfilt(signal.butter(5, passed, "band", fs=0.5, output="sos"), table, axis=0)
    return table


def resting(seed=0, scans=400, passed=None):
    return vb.dcm.prepare(series(seed, scans, passed), tr=2.0)
