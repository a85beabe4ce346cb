"""The population of VBA's mixed effects: parameters ~ N(mean, diag(1 / precision)), with Gamma priors on precisions.

The posterior factorises over subjects, the mean and the precisions.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammaln

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.group.gaussians import Likelihood, factor

MAX_SWEEPS, TOLERANCE = 5000, 1e-10


class Population(NamedTuple):
    mean: Belief
    shape: Floats
    rate: Floats

    @property
    def variances(self) -> Floats:
        return self.rate / self.shape

    def updated(self, prior: "Population", subjects: Likelihood) -> "Population":
        """The fixed point for subjects whose likelihoods, about the prior's mean, are Gaussian."""
        count, root, free = len(subjects.slope), factor(prior.mean), prior.mean.free
        shape, variances = prior.shape + count / 2, self.variances
        for _ in range(MAX_SWEEPS):
            # The mean and the subjects are solved together, since alternating between them is slow.
            own_means, own_covariances = subjects.posterior(np.zeros(len(free)), np.diag(variances))
            gain = np.diag(count / variances) - own_covariances.sum(axis=0) / np.outer(variances, variances)
            shift = _covariance(root, gain) @ (own_means.sum(axis=0) / variances)
            covariance = _covariance(root, np.diag(count / variances))
            gaps = own_means + own_covariances @ (shift / variances) - shift
            # MacKay's form of the update counts the subjects that are well determined. The plain form has the same
            # fixed point, and takes thousands of sweeps when few are.
            squares, determined = (gaps**2).sum(axis=0) + count * np.diag(covariance), np.diag(gain) * variances
            previous, variances = variances, (prior.rate + squares / 2) / (prior.shape + determined / 2)
            if np.abs(variances / previous - 1).max() < TOLERANCE:
                break
        vector = prior.mean.vector.copy()
        vector[free] += shift
        return Population(Belief(prior.mean.layout, vector, free, covariance), shape, variances * shape)

    def change_to(self, other: "Population") -> Floats:
        """Of each mean and each log variance, in the other's posterior standard deviations."""
        moved = (other.mean.vector - self.mean.vector)[other.mean.free] / np.sqrt(np.diag(other.mean.covariance))
        return np.r_[moved, np.log(other.variances / self.variances) * np.sqrt(other.shape)]

    def towards(self, other: "Population", share: float) -> "Population":
        vector = self.mean.vector + share * (other.mean.vector - self.mean.vector)
        variances = self.variances * (other.variances / self.variances) ** share
        return Population(replace(other.mean, vector=vector), other.shape, variances * other.shape)

    def free_energy(self, prior: "Population", count: int) -> float:
        """What to add to the summed free energies of `count` subjects fitted under N(mean, diag(variances))."""
        uncertainty = digamma(self.shape) - np.log(self.shape) - np.diag(self.mean.covariance) / self.variances
        divergence = (
            (self.shape - prior.shape) * digamma(self.shape)
            - gammaln(self.shape)
            + gammaln(prior.shape)
            + prior.shape * np.log(self.rate / prior.rate)
            + self.shape * (prior.rate / self.rate - 1)
        )
        return float((count * uncertainty / 2 - divergence).sum()) - self.mean.divergence_from(prior.mean)


def _covariance(prior_factor: Floats, added_precision: Floats) -> Floats:
    precision = np.eye(prior_factor.shape[1]) + prior_factor.T @ added_precision @ prior_factor
    return prior_factor @ np.linalg.solve(precision, prior_factor.T)
