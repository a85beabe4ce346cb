"""Updates of the noise precisions, and their part in the free energy.

With h a log precision, n observations and S their expected sum of squared errors, every prior family gives

    energy(h) = (n / 2 + shape) h - (S / 2 + rate) exp(h) - weight (h - centre)^2 / 2 + constant.

A log-normal prior has shape = rate = 0 and adds -log(curvature) / 2 (Zeidman, Friston and Parr 2023). A Gamma prior
has weight = 0; its posterior is the Gamma with mean exp(h), and the constant holds the rest of the KL divergence.
"""

from collections.abc import Sequence
from math import lgamma, log, pi
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.special import gammaln

from vbjax.core.noise import Precision

FLOW_LOG_TIME = 4.0  # SPM's step on log-normal precisions is a gradient flow this long, which is nearly Newton's
LARGEST_STEP = 1.0


class PrecisionPriors(NamedTuple):
    """One entry per noise precision."""

    counts: Any
    shape: Any
    rate: Any
    weight: Any
    centre: Any
    constant: Any

    @classmethod
    def of(cls, priors: Sequence[Precision], counts: Sequence[int]) -> "PrecisionPriors":
        rows: list[tuple[float, ...]] = []
        for prior, count in zip(priors, counts, strict=True):
            (first, second), constant = prior.parameters, -count * log(2 * pi) / 2
            if prior.family == "gamma":
                total = first + count / 2
                constant += lgamma(total) - total * log(total) + total - lgamma(first) + first * log(second)
                rows.append((count, first, second, 0, log(prior.value), constant))
            elif prior.family == "log_normal":
                rows.append((count, 0, 0, 1 / second, first, constant - log(second) / 2))
            else:
                rows.append((count, 0, 0, 0, log(first), constant))
        return cls(*np.array(rows, dtype=float).reshape(-1, len(cls._fields)).T.copy())


class Update(NamedTuple):
    step: Array
    gain: Array  # the rise in free energy that the step predicts
    curvature: Array


def update(priors: PrecisionPriors, log_precision: Array, expected_errors: Array) -> Update:
    """One step on every log precision: exact for a Gamma, and SPM's for a log-normal."""
    is_gamma, is_log_normal = priors.shape > 0, priors.weight > 0
    supply = priors.counts / 2 + priors.shape
    demand = jnp.exp(log_precision) * (expected_errors / 2 + priors.rate)
    gradient = supply - demand - priors.weight * (log_precision - priors.centre)
    curvature = jnp.where(is_log_normal, demand + priors.weight, 1.0)
    time = jnp.exp(FLOW_LOG_TIME - jnp.log(curvature).sum() / jnp.maximum(is_log_normal.sum(), 1))
    flow = jnp.clip(-jnp.expm1(-time * curvature) * gradient / curvature, -LARGEST_STEP, LARGEST_STEP)
    step = jnp.where(is_gamma, jnp.log(supply / demand), jnp.where(is_log_normal, flow, 0.0))
    return Update(step, gradient @ step, curvature)


def energy(priors: PrecisionPriors, log_precision: Array, errors: Array, curvature: Array) -> Array:
    """The Gaussian log likelihood of the squared `errors`, less the cost of the precisions' posteriors."""
    return jnp.sum(
        (priors.counts / 2 + priors.shape) * log_precision
        - (errors / 2 + priors.rate) * jnp.exp(log_precision)
        - priors.weight * (log_precision - priors.centre) ** 2 / 2
        - jnp.log(curvature) / 2
        + priors.constant
    )


def log_prior(priors: PrecisionPriors, log_precision: Array) -> Array:
    """The density of the log precisions that are not fixed."""
    shape, rate, weight = (jnp.where(part > 0, part, 1) for part in (priors.shape, priors.rate, priors.weight))
    gamma = shape * (log_precision + jnp.log(rate)) - rate * jnp.exp(log_precision) - gammaln(shape)
    log_normal = (jnp.log(weight / (2 * pi)) - weight * (log_precision - priors.centre) ** 2) / 2
    return jnp.where(priors.shape > 0, gamma, jnp.where(priors.weight > 0, log_normal, 0)).sum()


def posterior(prior: Precision, count: float, log_precision: float, curvature: float) -> Precision:
    if prior.family == "gamma":
        shape = prior.parameters[0] + count / 2
        return Precision("gamma", (shape, shape * float(np.exp(-log_precision))))
    return prior if prior.family == "fixed" else Precision("log_normal", (log_precision, 1 / curvature))
