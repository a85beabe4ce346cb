"""Coordinates around one point in which the ELBO has about unit curvature, for L-BFGS.

Besides the means, they turn each group's whole q(C), covariances included. Without that, a latent that is switched off
in a group locks the directions of all the others there, and the climb stalls.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import Bounds

from vbjax.core.arrays import Floats
from vbjax.gfa import bound
from vbjax.gfa.bound import Totals
from vbjax.gfa.observation import Observation
from vbjax.gfa.search import Point
from vbjax.mdlag.kernels import KERNELS, Processes

SHORTEST_TIMESCALE = 0.1  # in bins; any shorter is as white


class Limits(NamedTuple):
    """In bins."""

    timescale: float
    delay: float  # between any two groups


class Step(NamedTuple):
    loadings: Any  # along the axes of each row's covariance
    mixing: Any  # (groups, latents, latents), added to the identity
    shared_mixing: Any  # the same for all groups at once, which is far easier where timescales are alike
    log_scales: Any  # (groups, latents)
    offsets: Any
    log_precisions: Any
    log_timescales: Any
    frequencies: Any
    delays: Any


class Chart:
    def __init__(self, origin: Point, totals: Totals, kernel: str, limits: Limits) -> None:
        self.origin, self.totals = origin, totals
        observation, processes = origin.observation, origin.processes
        scales = _scales(observation, processes, totals.counts.max(), oscillates=KERNELS[kernel][1])
        self._shapes, self._scales = [np.shape(part) for part in scales], _flat(scales)
        self._ends, self.size = np.cumsum([np.size(part) for part in scales])[:-1], len(self._scales)
        wide = Step(*(np.full(shape, np.inf) for shape in self._shapes))
        wide = wide._replace(log_scales=np.full_like(wide.log_scales, 5.0))
        lower = Step(*(-part for part in wide))._replace(
            log_timescales=np.log(SHORTEST_TIMESCALE / processes.timescales),
            frequencies=-processes.frequencies,
            delays=-limits.delay / 2 - processes.delays,
        )
        upper = wide._replace(
            log_precisions=np.log(totals.highest_precisions / observation.precisions),
            log_timescales=np.log(limits.timescale / processes.timescales),
            frequencies=0.5 - processes.frequencies,
            delays=limits.delay / 2 - processes.delays,
        )
        divisors = np.where(self._scales > 0, self._scales, 1)
        self.bounds = Bounds(np.minimum(_flat(lower) / divisors, 0), np.maximum(_flat(upper) / divisors, 0))

    def place(self, vector: Floats) -> tuple[Observation, Processes]:
        step, observation, processes = self._step(vector), self.origin.observation, self.origin.processes
        moved = replace(
            observation,
            loadings=self._loadings(step),
            offsets=observation.offsets + step.offsets,
            precisions=observation.precisions * np.exp(step.log_precisions),
        )
        return moved.transformed(_matrices(step)), Processes(
            processes.timescales * np.exp(step.log_timescales),
            processes.frequencies + step.frequencies,
            processes.delays + step.delays,
        )

    def gradient(self, vector: Floats, point: Point) -> Floats:
        """At `point`, which is `place(vector)`. q(X) and q(alpha) are at their optima, so they can be held."""
        step, observation, statistics = self._step(vector), point.observation, point.statistics
        cohorts, precisions, relevance = observation.cohorts, observation.precisions, observation.relevance
        matrices, loadings, weights = _matrices(step), observation.loadings, observation.priors.weights
        unexplained = statistics.cross_about_offsets(observation, self.totals) - cohorts.times(
            loadings, statistics.moments
        )
        by_loadings = precisions[:, None] * unexplained - weights[:, None] * relevance[cohorts.of_feature] * loadings
        # By E in q(C (I + E)), at E = 0.
        by_turn = (
            cohorts.products(loadings, by_loadings)
            - observation.covariance_sums(precisions) @ statistics.moments
            - observation.covariance_sums(weights) * relevance[:, None]
            + cohorts.sizes[:, None, None] * np.eye(observation.latents)
        )
        by_mixing = np.linalg.solve(matrices.mT, by_turn) * np.exp(step.log_scales)[:, None]
        errors = bound.squared_errors(observation, self.totals, statistics)
        slopes = Step(
            loadings=cohorts.times(by_loadings, matrices.mT @ self.origin.observation.axes),
            mixing=by_mixing,
            shared_mixing=by_mixing.sum(axis=0),
            log_scales=np.diagonal(by_turn, axis1=1, axis2=2),
            offsets=bound.offset_gradient(observation, self.totals, statistics),
            log_precisions=self.totals.counts / 2 - precisions * (observation.priors.noise_rate + errors / 2),
            log_timescales=point.extras.timescales * point.processes.timescales,
            frequencies=point.extras.frequencies,
            delays=point.extras.delays,
        )
        return self._scales * _flat(slopes)

    def _step(self, vector: Floats) -> Step:
        parts = np.split(self._scales * vector, self._ends)
        return Step(*(part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=True)))

    def _loadings(self, step: Step) -> Floats:
        observation = self.origin.observation
        return observation.loadings + observation.cohorts.times(step.loadings, observation.axes.mT)


def _flat(step: Step) -> Floats:
    return np.concatenate(step, axis=None)


def _matrices(step: Step) -> Floats:
    return (np.eye(len(step.shared_mixing)) + step.shared_mixing + step.mixing) * np.exp(step.log_scales)[:, None]


def _scales(observation: Observation, processes: Processes, samples: float, oscillates: bool) -> Step:
    """One over the root of a rough curvature. A latent gives about one independent value in each timescale."""
    spans, strengths = np.maximum(processes.timescales, 1), observation.strengths
    total = strengths.sum(axis=0)
    # A latent follows a change in its loadings, as far as its prior and the other groups let it.
    alone = samples * strengths * (1 - strengths / (total + 1 / spans))
    together = samples * total / (1 + total * spans)
    # Adding column j to column k, by [group, j, k].
    identity = np.eye(observation.latents)
    of_prior = observation.squared_loadings[:, :, None] * observation.relevance[:, None] * (1 - identity)
    unlike = np.minimum(np.log(spans[:, None] / spans) ** 2 + 0.1, 1) + identity
    return Step(
        loadings=np.sqrt(observation.spreads),
        mixing=(1 - identity) * (1 + of_prior + alone[:, :, None]) ** -0.5,
        shared_mixing=(25 + of_prior.sum(axis=0) + together[:, None] * unlike) ** -0.5,
        log_scales=(1 + alone) ** -0.5,
        offsets=(samples * observation.precisions) ** -0.5,
        log_precisions=np.full(len(observation.precisions), (samples / 2) ** -0.5),
        log_timescales=(4 + 2 * together) ** -0.5,
        frequencies=oscillates * (4 + 2 * together) ** -0.5 / (2 * np.pi * spans),
        delays=spans * (4 + alone) ** -0.5,
    )
