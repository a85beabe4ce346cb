"""The named prior sets. Published results cite them by name, so a change of any number here needs a new name."""

from types import MappingProxyType
from typing import NamedTuple

from vbjax.core.noise import Precision

DEFAULT_PRIORS = "estimated_noise"
SPM_NOISE = Precision("log_normal", (6.0, 1 / 128))

# The (mean, variance) of each parameter where it is on. All sets share these; all but the responses' are SPM's.
ONE_STATE = MappingProxyType({"A": (1 / 128, 1 / 64), "B": (0.0, 1.0), "C": (0.0, 1.0), "D": (0.0, 1.0)})
TWO_STATE = MappingProxyType({"A": (0.0, 1 / 16), "B": (0.0, 1 / 4), "C": (0.0, 4.0), "D": (0.0, 1 / 4)})
ABSENT_LOG_CONNECTION = -32.0  # two-state connections are logarithms
HAEMODYNAMIC_VARIANCE = 1 / 256
READOUT_VARIANCES = MappingProxyType({"choice": 16.0, "response_time": 1.0})
BIAS_VARIANCE, LEAK_VARIANCE = 4.0, 0.1


class PriorSet(NamedTuple):
    noise: Precision | None  # None: wide, and centred on the scale of each region's data
    autocorrelation_variance: float  # of artanh of each region's AR(1) coefficient, about zero
    power_law_variances: tuple[float, float]  # of a spectral model's log amplitudes and log exponents


PRIOR_SETS = MappingProxyType(
    {DEFAULT_PRIORS: PriorSet(None, 1 / 4, (4.0, 1.0)), "spm": PriorSet(SPM_NOISE, 0.0, (1 / 64, 1 / 64))}
)
