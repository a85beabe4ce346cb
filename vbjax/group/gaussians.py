"""The algebra of changing a Gaussian prior after the fit (Friston et al. 2016, NeuroImage 128)."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from vbjax.core.arrays import Floats, Integers
from vbjax.core.belief import Belief

LOG_2PI = np.log(2 * np.pi)


def marginal(belief: Belief, elements: Integers) -> Belief:
    """The belief about some of its free elements, given in ascending order; the others are held at their means."""
    places = np.searchsorted(belief.free, elements)
    return Belief(belief.layout, belief.vector, elements, belief.covariance[places][:, places])


def factor(belief: Belief) -> Floats:
    """(free elements, directions), whose outer product is the covariance."""
    directions, variances = belief.principal_axes
    return directions * np.sqrt(variances)


class Likelihood(NamedTuple):
    """Log posterior less log prior, as `constant + slope @ x - x @ curvature @ x / 2`. Leading axes are batches.

    That is the log likelihood less the log evidence. x is the free elements' distance from a chosen centre.
    """

    constant: Floats
    slope: Floats
    curvature: Floats

    @classmethod
    def of(cls, prior: Belief, posterior: Belief, centre: Floats, added_precision: float = 0.0) -> "Likelihood":
        """`added_precision` is the share of the prior's precision that is first added to the posterior's."""
        directions, variances = prior.principal_axes
        whiten, identity = directions / np.sqrt(variances), np.eye(len(variances))
        precision = np.linalg.inv(whiten.T @ posterior.covariance @ whiten) + added_precision * identity
        log_determinant = 2 * np.log(np.diag(np.linalg.cholesky(precision))).sum()
        mean, origin = ((vector - prior.vector)[prior.free] @ whiten for vector in (posterior.vector, centre))
        pull = precision @ (mean - origin)
        constant = (log_determinant - (mean - origin) @ pull + origin @ origin) / 2
        return cls(constant, whiten @ (pull + origin), whiten @ (precision - identity) @ whiten.T)

    @classmethod
    def stacked(cls, parts: list["Likelihood"]) -> "Likelihood":
        return cls(*map(np.array, zip(*parts, strict=True)))

    def log_evidence(self, means: Floats, factors: Floats) -> Floats:
        """The change in log evidence under each prior N(mean, factor @ factor.T). Zero variances are exact."""
        gradients = self.slope - means @ self.curvature
        precisions = np.eye(factors.shape[-1]) + factors.mT @ (self.curvature @ factors)
        pulls = (gradients[:, None] @ factors)[:, 0]
        log_determinants, distances = np.array(list(map(_determinant_and_distance, precisions, pulls))).T
        return self.constant + (((self.slope + gradients) * means).sum(axis=1) + distances - log_determinants) / 2

    def posterior(self, mean: Floats, covariance: Floats) -> tuple[Floats, Floats]:
        """The mean and covariance under the prior N(mean, covariance)."""
        spread = np.linalg.solve(np.eye(len(covariance)) + covariance @ self.curvature, covariance)
        gradient = self.slope - self.curvature @ mean
        return mean + (spread @ gradient[..., None])[..., 0], (spread + spread.mT) / 2


def _determinant_and_distance(matrix: Floats, vector: Floats) -> tuple[float, float]:
    """log |matrix| and vector' matrix^-1 vector. LAPACK is called directly: its wrappers cost more than the work."""
    if not len(vector):
        return 0.0, 0.0
    root, solution, problem = lapack.dposv(matrix, vector)
    if problem:
        raise np.linalg.LinAlgError("A covariance is not positive definite.")
    return 2 * np.log(root.diagonal()).sum(), vector @ solution


class Fixing(NamedTuple):
    """Holds some free elements at given values: the commonest kind of reduction."""

    elements: Integers
    values: Floats

    def log_density(self, belief: Belief) -> float:
        places = np.searchsorted(belief.free, self.elements)
        gap = self.values - belief.vector[self.elements]
        return -(sum(_determinant_and_distance(belief.covariance[places][:, places], gap)) + len(gap) * LOG_2PI) / 2

    def log_evidence(self, prior: Belief, posterior: Belief) -> float:
        """The change in log evidence: the Savage-Dickey ratio of posterior to prior density."""
        return self.log_density(posterior) - self.log_density(prior)

    def applied_to(self, belief: Belief) -> Belief:
        """The belief, conditional on these values."""
        places = np.searchsorted(belief.free, self.elements)
        rest, rows = np.delete(np.arange(len(belief.free)), places), belief.covariance[places]
        gain, vector = np.linalg.solve(rows[:, places], rows[:, rest]).T, belief.vector.copy()
        vector[belief.free[rest]] += gain @ (self.values - belief.vector[self.elements])
        vector[self.elements] = self.values
        covariance = belief.covariance[rest][:, rest] - gain @ rows[:, rest]
        return Belief(belief.layout, vector, belief.free[rest], (covariance + covariance.T) / 2)


def with_marginal(prior: Belief, elements: Integers, mean: Floats, covariance: Floats) -> Belief:
    """The prior with a new distribution for some free elements. The others depend on those as they did."""
    places = np.searchsorted(prior.free, elements)
    chosen = marginal(prior, elements)
    directions, variances = chosen.principal_axes
    gain = prior.covariance[:, places] @ (directions / variances) @ directions.T
    vector = prior.vector.copy()
    vector[prior.free] += gain @ (mean - prior.vector[elements])
    return Belief(prior.layout, vector, prior.free, prior.covariance + gain @ (covariance - chosen.covariance) @ gain.T)


def mixture(beliefs: list[Belief], weights: Floats) -> Belief:
    """The Gaussian with the mean and covariance of a mixture of beliefs that share a layout."""
    vectors = np.array([belief.vector for belief in beliefs])
    # About the first, so that an element which every member fixes at one value keeps a variance of exactly zero.
    shift = weights @ (vectors - vectors[0])
    gaps = vectors - vectors[0] - shift
    covariance = (gaps.T * weights) @ gaps
    for belief, weight in zip(beliefs, weights, strict=True):
        covariance[np.ix_(belief.free, belief.free)] += weight * belief.covariance
    return Belief.from_full(beliefs[0].layout, vectors[0] + shift, covariance)
