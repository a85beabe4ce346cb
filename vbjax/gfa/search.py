"""Climbs the ELBO and chooses the number of latents, for any prior on the latents."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.gfa import bound
from vbjax.gfa.bound import Statistics, Totals
from vbjax.gfa.groups import Groups
from vbjax.gfa.observation import Cohorts, Observation, Priors

WORTH = 2.0  # the nats that a latent must add, since noise alone can add a little
VANISHED = 1e-3  # squared loadings over their uncertainty
PATIENCE = 10  # a change is abandoned once this many more rounds like the last would not repay it
WARM_UP = 20


class Point(NamedTuple):
    observation: Observation
    processes: Any  # the parameters of the latents' prior, if it has any
    statistics: Statistics
    elbo: float
    extras: Any  # whatever else the landscape needs to climb from here

    @property
    def score(self) -> float:
        """The ELBO without the charge for each latent, which makes different numbers of latents comparable."""
        return self.elbo + self.observation.latents * bound.charge_per_latent(self.observation.cohorts.group_sizes)

    @property
    def merit(self) -> float:
        return self.score - WORTH * self.observation.latents

    def in_order(self) -> "Point":
        """Latents by falling shared variance, each with its largest loading, relative to the noise, positive."""
        own = self.observation
        order, relative = np.argsort(-own.shares.sum(axis=0)), own.loadings * np.sqrt(own.precisions)[:, None]
        signs = np.where(relative.max(axis=0) >= -relative.min(axis=0), 1.0, -1.0)
        ordered = own.transformed(np.diag(signs)[:, order])
        return Point(ordered, self.processes and self.processes.keeping(order), self.statistics, self.elbo, None)


class Landscape(ABC):
    """One data set under one way of inferring the latents."""

    tolerance: float  # the gain of a round at which the climb ends

    def __init__(self, groups: Groups) -> None:
        self.groups, self.cohorts = groups, Cohorts.of(groups)
        self.totals, self.centred = Totals.of(groups.values)

    @abstractmethod
    def at(self, observation: Observation, processes: Any) -> Point: ...

    @abstractmethod
    def climb(self, point: Point) -> Point:
        """One round."""

    def changes(self, point: Point) -> Iterator[Point]:
        """Places worth climbing from, when `point` is a peak."""
        if point.observation.latents:
            weakest = point.observation.strengths.sum(axis=0).argmin()
            yield self.keeping(point, np.delete(np.arange(point.observation.latents), weakest))

    def keeping(self, point: Point, kept: Any) -> Point:
        """With only these latents, in this order."""
        observation = bound.with_best_loadings(
            point.observation, self.totals, point.statistics.keeping(kept), point.observation.relevance[:, kept]
        )
        return self.at(observation, point.processes and point.processes.keeping(kept))

    def start(self, added: int, processes: Any, random: np.random.Generator, earlier: Any = None) -> Point:
        """An earlier fit's means, if any, and `added` latents with random loadings.

        Sweeps with alpha held follow, so that no new latent is switched off before it finds a signal.
        """
        variances = self.totals.variances
        loadings = random.standard_normal((len(variances), added)) * np.sqrt(variances[:, None] / max(added, 1))
        if earlier is None:
            observation = self._around(loadings, self.totals.centres, 1 / variances)
        else:  # its data may have had other gaps, and so other cohorts
            observation = self._around(np.hstack([earlier.loadings, loadings]), earlier.offsets, earlier.precisions)
        point, held = self.at(observation, processes), observation.relevance
        for _ in range(WARM_UP if added else 0):
            point = self.at(bound.updated(point.observation, self.totals, point.statistics, 0, held), processes)
        return point

    def _around(self, loadings: Floats, offsets: Floats, precisions: Floats) -> Observation:
        variances, latents = 1 / (precisions * self.totals.counts), loadings.shape[1]
        axes, spreads = np.tile(np.eye(latents), (len(self.cohorts.group), 1, 1)), np.outer(variances, np.ones(latents))
        priors = Priors.flat(self.groups, self.totals.centres, self.totals.variances)
        return Observation(self.cohorts, priors, loadings, axes, spreads, offsets, variances, precisions)


@dataclass
class Search:
    """Keeps the count of rounds, and the ELBO and the number of latents of the answer held after each."""

    max_rounds: int
    elbos: list[float] = field(default_factory=list)
    latents: list[int] = field(default_factory=list)
    was_cut_short: bool = False

    def best(self, landscape: Landscape, point: Point) -> Point:
        """The peak above `point`, and then any better one that a change leads to."""
        point = self.peak(landscape, point)
        while not self.was_cut_short:
            trials = (self.peak(landscape, changed, rival=point) for changed in landscape.changes(point))
            better = next((trial for trial in trials if trial.merit > point.merit + WORTH / 10), None)
            if better is None:
                break
            point = better
            self.elbos[-1], self.latents[-1] = point.elbo, point.observation.latents
        return point

    def peak(self, landscape: Landscape, point: Point, rival: Point | None = None, prune: bool = True) -> Point:
        while len(self.elbos) < self.max_rounds:
            last, point = point, landscape.climb(point)
            observation = point.observation
            is_alive = np.any(observation.squared_means > VANISHED * observation.variances, axis=0)
            if prune and not is_alive.all():
                point = landscape.keeping(point, np.flatnonzero(is_alive))
            held, gain = rival or point, point.score - last.score
            self.elbos.append(held.elbo)
            self.latents.append(held.observation.latents)
            if not abs(gain) >= landscape.tolerance or (rival and point.merit + PATIENCE * abs(gain) < rival.merit):
                return point
        self.was_cut_short = True
        return point
