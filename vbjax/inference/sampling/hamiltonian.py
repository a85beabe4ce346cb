"""Hamiltonian Monte Carlo on a batch of chains that move in step, and so vectorise, as NUTS's would not."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from vbjax.core.arrays import Floats

Slopes = Callable[[Floats], tuple[Floats, Floats]]  # (chains, size) -> log densities and their gradients

CHAINS = 16
ACCEPTANCE = 0.7
DURATION = 2.0  # of a trajectory, in the posterior's standard deviations
MOST_STEPS = 24  # in a trajectory
JITTER = 0.5  # of each chain's log step size: a ridge may be narrow in places
START_SPREAD = 0.2  # in Laplace's standard deviations; its full width leaves a curved ridge far behind
DIVERGENCE = 1000.0  # nats of error in the energy
METRIC_UPDATES = 6
LEAST_SHRINKAGE = 0.01


class Trace(NamedTuple):
    points: Floats  # (iterations, chains, size)
    values: Floats  # (iterations, chains)

    @property
    def cloud(self) -> Floats:
        return self.points.reshape(-1, self.points.shape[-1])

    @property
    def is_stuck(self) -> bool:
        return len(np.unique(self.values)) < 2 * CHAINS

    @property
    def unmixed(self) -> float:
        """The largest share of any element's variance that lies between chains, and not within them."""
        return float((self.points.mean(axis=0).var(axis=0) / self.cloud.var(axis=0)).max())

    def covariance(self, guess: Floats) -> Floats:
        """Shrunk towards `guess` by the share of their difference that is noise, as two halves of the chains show."""
        whiten = np.linalg.inv(np.linalg.cholesky(guess)).T
        offsets = (self.points - self.cloud.mean(axis=0)) @ whiten
        halves = (offsets[:, start::2].reshape(-1, len(guess)) for start in (0, 1))
        first, second = (half.T @ half / len(half) - np.eye(len(guess)) for half in halves)
        shrinkage = np.clip(np.sum((first - second) ** 2) / np.sum((first + second) ** 2), LEAST_SHRINKAGE, 1)
        return shrinkage * guess + (1 - shrinkage) * np.cov(self.cloud.T)

    def last(self, share: float) -> "Trace":
        return Trace(*(part[int(len(part) * (1 - share)) :] for part in self))


def joined(traces: list[Trace], axis: int = 0) -> Trace:
    return Trace(*(np.concatenate(parts, axis) for parts in zip(*traces, strict=True)))


class Chains:
    """Chains that start near one mode. Work is counted in leapfrog steps, each one gradient of every chain."""

    def __init__(self, slopes: Slopes, mode: Floats, covariance: Floats, random: np.random.Generator) -> None:
        self.slopes, self.random, self.laplace = slopes, random, covariance
        self.root, self.step = np.linalg.cholesky(covariance), 0.3
        near = mode + START_SPREAD * random.standard_normal((CHAINS, len(mode))) @ self.root.T
        self.points = np.where(np.isfinite(slopes(near)[0])[:, None], near, mode)
        self.values, self.gradients = slopes(self.points)
        self.history: list[Trace] = []

    def warm_up(self, steps: int) -> None:
        for _ in range(METRIC_UPDATES):
            if self.history:
                self.root = np.linalg.cholesky(joined(self.history).last(2 / 3).covariance(self.laplace))
            self.sample(steps // METRIC_UPDATES, gain=0.8)

    def sample(self, steps: int, gain: float = 0.0) -> Trace:
        """`gain` is how fast the step size adapts."""
        kept = []
        while steps > 0:
            count = int(np.clip(round(DURATION / self.step), 2, MOST_STEPS))
            self.step *= np.exp(gain * (self._move(count) - ACCEPTANCE))
            kept.append(Trace(self.points[None], self.values[None]))
            steps -= count
        self.history += kept
        return joined(kept)

    def _move(self, count: int) -> float:
        """One trajectory of each chain. Gives the mean probability of acceptance."""
        random, root = self.random, self.root
        steps = self.step * np.exp(JITTER * random.standard_normal((CHAINS, 1)))
        momenta = random.standard_normal(self.points.shape)
        before = self.values - (momenta**2).sum(axis=1) / 2
        points, values, gradients, is_lost = self.points, self.values, self.gradients, np.zeros(CHAINS, bool)
        with np.errstate(all="ignore"):
            for _ in range(count):
                momenta = momenta + steps / 2 * gradients @ root
                points = np.where(is_lost[:, None], self.points, points + steps * momenta @ root.T)
                values, gradients = self.slopes(points)
                momenta = momenta + steps / 2 * gradients @ root
                gain = values - (momenta**2).sum(axis=1) / 2 - before
                # A diverging chain is parked, since a wild point can slow the whole batch.
                is_lost |= ~(gain > -DIVERGENCE)
        chances = np.where(is_lost, 0, np.exp(np.minimum(gain, 0)))
        accepted = random.random(CHAINS) < chances
        self.values = np.where(accepted, values, self.values)
        self.points = np.where(accepted[:, None], points, self.points)
        self.gradients = np.where(accepted[:, None], gradients, self.gradients)
        return float(chances.mean())
