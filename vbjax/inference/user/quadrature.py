"""Updates a Gaussian state on one observation that is not Gaussian, by matching the posterior's mean and covariance.

A Laplace step would be cheaper. But a choice says little about a wide state, the posterior is skewed, and carrying its
mode forward can put the state noise out by a factor of ten.
"""

from functools import cache
from itertools import product
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import logsumexp, ndtri

from vbjax.core.arrays import Floats
from vbjax.core.sources import Source

HERMITE_NODES = {2: 20, 3: 9, 4: 5}  # along each dimension
SCATTERED_NODES = 512  # and their mirror images, in more dimensions
NEGLIGIBLE = 1e-12  # of a variance, once the directions before have been taken out


class Matched(NamedTuple):
    shift: Array
    covariance: Array
    log_evidence: Array
    information_root: Array  # the Gram matrix of its derivatives is the observation's Fisher information


@cache
def rule(dimensions: int) -> tuple[Floats, Floats]:
    """Nodes and log weights for a standard Gaussian."""
    if dimensions == 1:  # even spacing follows a steep logistic better than Gauss-Hermite does
        line = np.linspace(-7, 7, 71)
        return line[:, None], -(line**2) / 2 - logsumexp(-(line**2) / 2)
    if dimensions in HERMITE_NODES:
        line, weights = np.polynomial.hermite_e.hermegauss(HERMITE_NODES[dimensions])
        nodes, logs = (
            np.array(list(product(part, repeat=dimensions))) for part in (line, np.log(weights / weights.sum()))
        )
        return nodes, logs.sum(axis=1)
    from scipy.stats.qmc import Sobol  # slow to import

    half = ndtri(Sobol(dimensions, rng=0).random(SCATTERED_NODES))
    half = half @ np.linalg.inv(np.linalg.cholesky(half.T @ half / len(half))).T
    return np.concatenate([half, -half]), np.full(2 * len(half), -np.log(2 * len(half)))


def match(source: Source, value: Array, prediction: Array, slope: Array, covariance: Array) -> Matched:
    """The prediction is linear in the state, with `slope` (its shape, states)."""
    rows = slope.reshape(-1, len(covariance))
    lift = _directions(covariance, rows if len(rows) < len(covariance) else jnp.eye(len(covariance)))
    nodes, log_weights = rule(lift.shape[1])
    predictions = prediction + (nodes @ (rows @ lift).T).reshape(-1, *prediction.shape)
    logs = log_weights + source.log_likelihood(predictions, jnp.broadcast_to(value, (len(nodes), *value.shape)))
    log_evidence = jax.nn.logsumexp(logs)
    weights = jnp.exp(logs - log_evidence)
    mean = weights @ nodes
    change = (nodes.T * weights) @ nodes - jnp.outer(mean, mean) - np.eye(len(mean))
    if source.is_discrete:
        chances = jnp.tensordot(np.exp(log_weights), source.expectation(predictions), 1)
        chances = (
            jnp.stack([chances, np.exp(log_weights) @ source.expectation(-predictions)])
            if chances.ndim == 0
            else chances
        )
        root = 2 * jnp.sqrt(chances + np.finfo(float).tiny)
    else:
        root = log_evidence[None]  # the squared score stands in
    return Matched(lift @ mean, covariance + lift @ change @ lift.T, log_evidence, root)


def _directions(covariance: Array, rows: Array) -> Array:
    """(states, rows): how the state moves with independent unit Gaussians that account for all of `rows @ state`."""
    columns, left = [], covariance
    for row in rows:
        column = left @ row
        is_real = row @ column > NEGLIGIBLE * (row @ covariance @ row)
        columns.append(jnp.where(is_real, column, 0) / jnp.sqrt(jnp.where(is_real, row @ column, 1)))
        left -= jnp.outer(columns[-1], columns[-1])
    return jnp.stack(columns, axis=1)
