"""Importance weights, held as logarithms: their mean, their worth, and the weight of their tail."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from vbjax.core.arrays import Floats, Integers

KEPT = 4000  # draws of the posterior
LARGEST_K = 0.7  # past this, no practical number of draws gives a reliable mean
FLAT = 1e-8  # weights that differ by less than this share are equal but for rounding


class Estimate(NamedTuple):
    log_evidence: float
    standard_error: float
    pareto_k: float
    points: Floats  # of equal weight
    method: str
    runs: tuple[float, ...] = ()
    problem: str = ""  # why the numbers cannot be relied on


def log_mean(log_weights: Floats) -> tuple[float, float]:
    """The logarithm of the mean weight, and its standard error."""
    count = len(log_weights)
    variance = max(count / effective_size(log_weights) - 1, 0) / (count - 1)
    return float(logsumexp(log_weights) - np.log(count)), float(np.sqrt(variance))


def effective_size(log_weights: Floats) -> float:
    weights = np.exp(log_weights - log_weights.max())
    return float(weights.sum() ** 2 / (weights @ weights))


def resample(random: np.random.Generator, log_weights: Floats, count: int) -> Integers:
    """Systematic resampling, in random order."""
    edges = np.cumsum(softmax(log_weights))
    return random.permutation(np.searchsorted(edges, edges[-1] * (random.random() + np.arange(count)) / count))


def pareto_k(log_weights: Floats) -> float:
    """The shape of a generalised Pareto law fitted to the largest weights. They have a variance if it is under 1/2.

    The estimator is that of Zhang and Stephens (2009), with the tail and the prior of Vehtari et al. (2024).
    """
    count = int(np.ceil(min(len(log_weights) / 5, 3 * np.sqrt(len(log_weights)))))
    largest = np.exp(np.sort(log_weights)[-count - 1 :] - log_weights.max())
    excess = largest[1:] - largest[0]
    if excess[-1] < FLAT:
        return -np.inf
    quartile, nodes = excess[int(count / 4 + 0.5) - 1], 30 + int(np.sqrt(count))
    if quartile < np.finfo(float).tiny ** 0.5:
        return np.inf
    grid = 1 / excess[-1] + (1 - np.sqrt(nodes / (np.arange(nodes) + 0.5))) / (3 * quartile)
    shapes = np.log1p(-np.outer(grid, excess)).mean(axis=1)
    best = grid @ softmax(count * (np.log(-grid / shapes) - shapes - 1))
    return float((count * np.log1p(-best * excess).mean() + 5) / (count + 10))
