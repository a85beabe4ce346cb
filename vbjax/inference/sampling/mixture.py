"""A mixture of Student-t distributions: the proposal of every sampler here."""

from dataclasses import dataclass
from functools import cached_property
from math import lgamma, log, pi
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers

FEWEST_DEGREES = 5
SMALLEST_SHARE = 0.02  # of a component, so that a fit to few points does not abandon a region


@dataclass(frozen=True, eq=False)
class Mixture:
    shares: Floats  # (components,), up to a factor
    means: Floats  # (components, size)
    scatters: Floats  # (components, size, size)

    @property
    def size(self) -> int:
        return self.means.shape[1]

    @property
    def degrees(self) -> float:
        """Heavy tails waste more draws as the dimensions grow, so they are lighter there."""
        return max(FEWEST_DEGREES, self.size / 2)

    @cached_property
    def _roots(self) -> Any:
        return np.linalg.cholesky(self.scatters).mT

    @cached_property
    def _whiteners(self) -> Any:
        return np.linalg.inv(self._roots)

    @cached_property
    def _constants(self) -> Floats:
        degrees, size = self.degrees, self.size
        common = lgamma((degrees + size) / 2) - lgamma(degrees / 2) - size * log(degrees * pi) / 2
        return common + np.log(self.shares / self.shares.sum()) - np.log(self._roots.diagonal(0, 1, 2)).sum(axis=1)

    def distances(self, points: Floats) -> Floats:
        """(components, points): squared, in each component's own scale."""
        whitened = (points - self.means[:, None]) @ self._whiteners
        return np.einsum("kni,kni->kn", whitened, whitened)

    def explain(self, points: Floats) -> tuple[Floats, Floats, Floats]:
        """The log density of each point, each component's responsibility for it, and their `distances`."""
        distances = self.distances(points)
        logs = self._constants[:, None] - (self.degrees + self.size) / 2 * np.log1p(distances / self.degrees)
        peak = logs.max(axis=0)
        parts = np.exp(logs - peak)
        total = parts.sum(axis=0)
        return peak + np.log(total), parts / total, distances

    def log_density(self, points: Floats) -> Floats:
        return self.explain(points)[0]

    def nearest(self, points: Floats) -> Integers:
        """The component that best explains each point."""
        return self.explain(points)[1].argmax(axis=0)

    def draw(self, random: np.random.Generator, count: int) -> Floats:
        chosen = random.choice(len(self.shares), count, p=self.shares / self.shares.sum())
        scales = np.sqrt(self.degrees / random.chisquare(self.degrees, count))
        return self.means[chosen] + self._noise(random, chosen, scales)

    def _noise(self, random: np.random.Generator, chosen: Integers, scales: Floats) -> Floats:
        noise = random.standard_normal((len(chosen), self.size)) * scales[:, None]
        for component, root in enumerate(self._roots):
            noise[chosen == component] = noise[chosen == component] @ root
        return noise

    def including(self, mean: Floats, scatter: Floats, share: float) -> "Mixture":
        shares = np.append(self.shares / self.shares.sum() * (1 - share), share)
        return Mixture(shares, np.concatenate([self.means, mean[None]]), np.concatenate([self.scatters, scatter[None]]))

    def split(self, random: np.random.Generator, count: int) -> "Mixture":
        """With about `count` components, for a fit to pull apart. None of those there is lost."""
        copies = np.maximum(1, np.round(count * self.shares / self.shares.sum())).astype(int)
        origin = np.repeat(np.arange(len(copies)), copies)
        means = self.means[origin] + self._noise(random, origin, 0.5 * (copies[origin] > 1))
        return Mixture(np.maximum(self.shares / copies, SMALLEST_SHARE)[origin], means, self.scatters[origin])

    def fitted(self, points: Floats, weights: Floats, rounds: int) -> "Mixture":
        """Steps of expectation-maximisation. `weights` sum to the number of independent points that these are worth.

        Each component is shrunk towards its former self, as if that were a few points more.
        """
        fit, memory = self, self.size + 2
        for _ in range(rounds):
            _, responsibilities, distances = fit.explain(points)
            counts = responsibilities @ weights
            pulls = responsibilities * weights * (self.degrees + self.size) / (self.degrees + distances)
            means = (pulls @ points + self.means) / (pulls.sum(axis=1) + 1)[:, None]
            offsets = (points - means[:, None]) * np.sqrt(pulls)[..., None]
            scatters = (offsets.mT @ offsets + memory * self.scatters) / (counts + memory)[:, None, None]
            fit = Mixture(np.maximum(counts / counts.sum(), SMALLEST_SHARE), means, scatters)
        return fit
