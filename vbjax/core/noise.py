"""Priors and posteriors of the noise precisions."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
from scipy.special import gammaincinv

from vbjax.core.arrays import Floats
from vbjax.core.links import Link, Marginals

# The default prior on a log precision: noise about 1/e of the data's variance, give or take a factor of 17.
DEFAULT_LOG_PRECISION_OFFSET = 1.0
DEFAULT_LOG_PRECISION_VARIANCE = 8.0


@dataclass(frozen=True)
class Precision:
    """A distribution over one noise precision.

    `parameters` is (value, 0) if fixed, (shape, rate) for a Gamma, and the (mean, variance) of the log precision
    for a log-normal.
    """

    family: Literal["fixed", "gamma", "log_normal"]
    parameters: tuple[float, float]

    @classmethod
    def from_scale(cls, variance: float) -> "Precision":
        """A wide prior that follows the data's variance, so that their units do not matter."""
        return cls(
            "log_normal", (DEFAULT_LOG_PRECISION_OFFSET - float(np.log(variance)), DEFAULT_LOG_PRECISION_VARIANCE)
        )

    @property
    def value(self) -> float:
        """The precision that weighs the data: a Gamma's mean, or a log-normal's median."""
        first, second = self.parameters
        if self.family == "log_normal":
            return float(np.exp(first))
        return first / second if self.family == "gamma" else first

    def marginals(self, level: float) -> Marginals:
        first, second = np.asarray(self.parameters)
        if self.family == "gamma":
            quantiles = gammaincinv(first, [0.5, (1 - level) / 2, (1 + level) / 2]) / second
            return Marginals(first / second, np.sqrt(first) / second, *quantiles)
        return log_normal_marginals(np.log(self.value), second, level)


def log_normal_marginals(mean: Floats, variance: Floats, level: float) -> Marginals:
    logs = Link().marginals(np.asarray(mean), np.diag(np.ravel(variance)), level)
    expected = np.exp(mean + variance / 2)
    return Marginals(expected, expected * np.sqrt(np.expm1(variance)), *np.exp(logs[2:]))
