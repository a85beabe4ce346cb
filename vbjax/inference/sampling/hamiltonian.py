"""Hamiltonian Monte Carlo on a batch of chains that move in step, and so vectorise, as NUTS's would not."""

from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, Integers
from vbjax.inference.sampling.leapfrog import CHAINS, Leapfrog, State
from vbjax.inference.sampling.mixture import Mixture

FEWEST = 4  # chains for one mode
FIRST_STEP = 0.3
ACCEPTANCE = 0.7
DURATION = 2.0  # of a trajectory, in the posterior's standard deviations
MOST_STEPS = 24  # in a trajectory
JITTER = 0.5  # of each chain's log step size: a ridge may be narrow in places
START_SPREAD = 0.2  # in Laplace's standard deviations; its full width leaves a curved ridge far behind
DISCARDED = 0.4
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

    def covariance(self, guess: Floats) -> Floats:
        """Shrunk towards `guess` by the share of their difference that is noise, as two halves of the chains show."""
        whiten = np.linalg.inv(np.linalg.cholesky(guess)).T
        offsets = (self.points - self.cloud.mean(axis=0)) @ whiten
        halves = (offsets[:, start::2].reshape(-1, len(guess)) for start in (0, 1))
        first, second = (half.T @ half / len(half) - np.eye(len(guess)) for half in halves)
        shrinkage = np.clip(np.sum((first - second) ** 2) / np.sum((first + second) ** 2), LEAST_SHRINKAGE, 1)
        return shrinkage * guess + (1 - shrinkage) * np.cov(self.cloud.T)


class Chains:
    """A group of chains for each mode, with its own metric and step size. Work is counted in gradients of the batch."""

    def __init__(self, leapfrog: Leapfrog, start: Mixture, random: np.random.Generator) -> None:
        self.leapfrog, self.start, self.random = leapfrog, start, random
        self.groups = _allotted(start.shares)
        self.scatters, self.steps = start.scatters, np.full(len(start.shares), FIRST_STEP)
        modes, roots = start.means[self.groups], np.linalg.cholesky(start.scatters)[self.groups]
        near = modes + START_SPREAD * (roots @ random.standard_normal((*modes.shape, 1)))[..., 0]
        self.state = leapfrog.at(np.where(np.isfinite(leapfrog.at(near).values)[:, None], near, modes))
        self.history: list[tuple[Floats, Floats]] = []
        self.work, self.travel = 0, 0.0

    @property
    def trace(self) -> Trace:
        """The later states; the earlier ones were still spreading out."""
        return Trace(*map(np.array, zip(*self.history[int(len(self.history) * DISCARDED) :], strict=True)))

    def fitted(self) -> Mixture:
        """A component for each group."""
        trace = self.trace
        parts = [Trace(*(own[:, self.groups == group] for own in trace)) for group in range(len(self.steps))]
        scatters = [part.covariance(guess) for part, guess in zip(parts, self.start.scatters, strict=True)]
        return Mixture(np.ones(len(parts)), np.array([part.cloud.mean(axis=0) for part in parts]), np.array(scatters))

    def run_until(self, work: int) -> None:
        """The metric and the step sizes adapt ever more slowly."""
        while self.work < work:
            if self.history:
                self.scatters = self.fitted().scatters
            roots, end = np.linalg.cholesky(self.scatters)[self.groups], max(self.work + 80, 1.3 * self.work)
            while self.work < min(end, work):
                count = int(np.clip(round(DURATION / self.steps.min()), 2, MOST_STEPS))
                chances = np.bincount(self.groups, self._move(roots, count)) / np.bincount(self.groups)
                self.steps = self.steps * np.exp((chances - ACCEPTANCE) / (1 + len(self.history) / 25))
                self.history.append(self.state[:2])
                self.work, self.travel = self.work + count, self.travel + count * self.steps[0]

    def _move(self, roots: Any, count: int) -> Floats:
        """One trajectory of each chain. Gives their probabilities of acceptance."""
        random = self.random
        steps = self.steps[self.groups, None] * np.exp(JITTER * random.standard_normal((CHAINS, 1)))
        end, gain = self.leapfrog(self.state, random.standard_normal(roots.shape[:2]), steps[..., None] * roots, count)
        chances = np.exp(np.minimum(gain, 0))
        accepted = random.random(CHAINS) < chances
        self.state = State(*(np.where(accepted, new.T, old.T).T for new, old in zip(end, self.state, strict=True)))
        return chances


def _allotted(shares: Floats) -> Integers:
    """Each chain's mode. Laplace's shares are rough, so they are evened out."""
    counts = np.full(len(shares), FEWEST)
    while counts.sum() < CHAINS:
        counts[np.argmax(np.sqrt(shares) / counts)] += 1
    return np.repeat(np.arange(len(shares)), counts)
