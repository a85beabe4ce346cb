"""The ELBO with q(X) at its optimum, and the closed-form updates of the other factors (Klami et al. 2015)."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.special import gammaln

from vbjax.core.arrays import Floats, pad
from vbjax.gfa.observation import FLAT, Observation

VARIANCE_FLOOR = 1e-3  # the least share of a feature's variance that is noise, as in the authors' code


class Totals(NamedTuple):
    """Of each feature, over the samples in which it is observed. Latents are inferred from `y - centres`."""

    counts: Floats
    centres: Floats
    sums: Floats  # about the centre
    squares: Floats
    highest_precisions: Floats

    @classmethod
    def of(cls, values: Floats) -> tuple["Totals", Floats]:
        """The totals, and the centred values with zeros in the gaps."""
        gaps = np.isnan(values)
        counts = len(values) - gaps.sum(axis=0, dtype=float)
        centred = np.where(gaps, 0, values)
        centres = centred.sum(axis=0) / counts
        centred -= centres
        centred[gaps] = 0
        squares = np.einsum("si,si->i", centred, centred)
        return cls(counts, centres, centred.sum(axis=0), squares, counts / squares / VARIANCE_FLOOR), centred

    @property
    def variances(self) -> Floats:
        return self.squares / self.counts


class Message(NamedTuple):
    """What the observations say about the latents: the precision W, and h = (y - centres) @ weights - shifts."""

    precisions: Floats  # (cohorts, latents, latents)
    weights: Floats  # (features, latents)
    shifts: Floats  # (cohorts, latents)

    @classmethod
    def of(cls, observation: Observation, centres: Floats) -> "Message":
        weights = observation.precisions[:, None] * observation.loadings
        shifts = observation.cohorts.sums((observation.offsets - centres)[:, None] * weights)
        return cls(observation.second_moments(observation.precisions), weights, shifts)

    def padded(self, latents: int) -> "Message":
        """Latents that nothing observes change nothing, so deleting one needs no new program."""
        precisions = pad(self.precisions, (len(self.precisions), latents, latents))
        return Message(precisions, *(pad(part, (len(part), latents)) for part in self[1:]))


class Statistics(NamedTuple):
    """Of the best q(X) for a message, summed over the samples in which each cohort is observed."""

    evidence: Any  # (h' Sigma h - log det(I + K W)) / 2
    moments: Any  # E[x x']: (cohorts, latents, latents)
    cross: Any  # (y - centres) E[x]': (features, latents)
    sums: Any  # E[x]: (cohorts, latents)

    def keeping(self, kept: Any) -> "Statistics":
        return Statistics(self.evidence, self.moments[:, kept][:, :, kept], self.cross[:, kept], self.sums[:, kept])

    def cross_about_offsets(self, observation: Observation, totals: Totals) -> Floats:
        return self.cross - (observation.offsets - totals.centres)[:, None] * self.sums[observation.cohorts.of_feature]


def elbo(observation: Observation, totals: Totals, evidence: float) -> float:
    """In nats, with every constant."""
    priors, cohorts, precisions = observation.priors, observation.cohorts, observation.precisions
    shape = FLAT + totals.counts / 2
    noise = (
        _gamma_terms(shape, shape / precisions, priors.noise_rate)
        + shape
        - precisions * (priors.noise_rate + _squares_about_offsets(observation, totals) / 2)
        - totals.counts * np.log(2 * np.pi) / 2
    )
    shrinkage = priors.offset_precision * observation.offset_variances
    offsets = (1 + np.log(shrinkage) - shrinkage - priors.offset_precision * observation.offsets**2) / 2
    shape = FLAT + cohorts.group_sizes[:, None] / 2
    relevance = _gamma_terms(shape, shape / observation.relevance, priors.relevance_rate[:, None])
    spreads = priors.weights[:, None] * observation.spreads
    entropy = cohorts.sizes @ np.linalg.slogdet(observation.axes)[1] + np.sum(1 + np.log(spreads)) / 2
    return float(evidence + noise.sum() + offsets.sum() + relevance.sum() + entropy)


def charge_per_latent(group_sizes: Floats) -> float:
    """What the flat prior on alpha takes from the ELBO for a latent that no group uses: about 27.6 nats a group."""
    shape = FLAT + group_sizes / 2
    return -float(np.sum(gammaln(shape) - gammaln(FLAT) - shape * np.log(shape) + shape))


def _gamma_terms(shape: Floats, rate: Floats, prior_rate: Floats) -> Floats:
    """The log normaliser of a Gamma posterior, less that of its prior."""
    return gammaln(shape) - shape * np.log(rate) - gammaln(FLAT) + FLAT * np.log(prior_rate)


def _squares_about_offsets(observation: Observation, totals: Totals) -> Floats:
    shift = observation.offsets - totals.centres
    return totals.squares - 2 * shift * totals.sums + totals.counts * (shift**2 + observation.offset_variances)


def squared_errors(observation: Observation, totals: Totals, statistics: Statistics) -> Floats:
    """Each feature's expected sum of squared residuals."""
    cohorts, loadings, axes = observation.cohorts, observation.loadings, observation.axes
    explained = cohorts.times(loadings, statistics.moments) - 2 * statistics.cross_about_offsets(observation, totals)
    along_axes = np.sum(axes * (statistics.moments @ axes), axis=1)[cohorts.of_feature]
    return _squares_about_offsets(observation, totals) + np.sum(
        loadings * explained + observation.spreads * along_axes, axis=1
    )


def offset_gradient(observation: Observation, totals: Totals, statistics: Statistics) -> Floats:
    predicted = np.sum(observation.loadings * statistics.sums[observation.cohorts.of_feature], axis=1)
    residuals = totals.sums - totals.counts * (observation.offsets - totals.centres) - predicted
    return observation.precisions * residuals - observation.priors.offset_precision * observation.offsets


def updated(
    observation: Observation, totals: Totals, statistics: Statistics, steps: int, relevance: Floats | None = None
) -> Observation:
    """One sweep over q(d), q(C) and q(phi), with `steps` updates of alpha from its own value or from `relevance`."""
    priors = observation.priors
    variances = 1 / (priors.offset_precision + totals.counts * observation.precisions)
    offsets = observation.offsets + variances * offset_gradient(observation, totals, statistics)
    observation = replace(observation, offsets=offsets, offset_variances=variances)
    relevance = observation.relevance if relevance is None else relevance
    observation = with_best_loadings(observation, totals, statistics, relevance)
    for _ in range(steps):
        # MacKay's (1992) fixed point switches a latent off or on geometrically, where the usual update crawls.
        determined = np.maximum(observation.cohorts.group_sizes[:, None] - relevance * observation.variances, FLAT)
        relevance = determined / (2 * priors.relevance_rate[:, None] + observation.squared_means)
        observation = with_best_loadings(observation, totals, statistics, relevance)
    errors = squared_errors(observation, totals, statistics)
    precisions = (FLAT + totals.counts / 2) / (priors.noise_rate + np.maximum(errors, 0) / 2)
    return replace(observation, precisions=np.minimum(precisions, totals.highest_precisions))


def with_best_loadings(
    observation: Observation, totals: Totals, statistics: Statistics, relevance: Floats
) -> Observation:
    """Row i has the precision w_i diag(alpha) + phi_i E[x x'], so one eigendecomposition serves a whole cohort."""
    cohorts, precisions = observation.cohorts, observation.precisions[:, None]
    scales = relevance[cohorts.group, :, None] ** -0.5
    sizes, directions = np.linalg.eigh(scales * statistics.moments * scales.mT)
    axes = scales * directions
    spreads = 1 / (observation.priors.weights[:, None] + precisions * np.maximum(sizes, 0)[cohorts.of_feature])
    along_axes = cohorts.times(precisions * statistics.cross_about_offsets(observation, totals), axes)
    return replace(observation, loadings=cohorts.times(spreads * along_axes, axes.mT), axes=axes, spreads=spreads)
