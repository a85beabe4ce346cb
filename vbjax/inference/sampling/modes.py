"""Looks for the posterior's other modes. A sampler that starts in one would seldom find them."""

from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vbjax.core.arrays import Floats
from vbjax.inference import batching, starts
from vbjax.inference.driver import Search
from vbjax.inference.rule import Verdict
from vbjax.inference.sampling.mixture import Mixture
from vbjax.inference.sampling.target import Target

STARTS, STARTS_IF_SMALL = 16, 48
APART = 3.0  # standard deviations between two modes, as either of them measures it


class Mode(NamedTuple):
    free_energy: float
    mean: Floats
    covariance: Floats

    def reaches(self, other: "Mode") -> bool:
        gap = other.mean - self.mean
        return bool(gap @ np.linalg.solve(self.covariance, gap) < APART**2)


def find(target: Target, search: Search, seed: int, scatter: bool = True) -> list[Mode]:
    """The mode above the task's start, and then those that searches from the prior reach. Empty if the first fails."""
    task = target.task
    tasks = [task, *starts.scattered(task, scatter * (STARTS_IF_SMALL if task.is_small else STARTS), seed)]
    outcomes = dict(batching.run(tasks, [search] * len(tasks)))
    own, *others = (outcomes[index].answer for index in range(len(tasks)))
    if int(own.verdict) == Verdict.FAILED:
        return []
    converged = [answer for answer in others if int(answer.verdict) == Verdict.CONVERGED]
    modes: list[Mode] = []
    for answer in [own, *sorted(converged, key=lambda answer: -answer.free_energy)]:
        mode = Mode(float(answer.free_energy), *target.gaussian(answer))
        if not any(mode.reaches(known) or known.reaches(mode) for known in modes):
            modes.append(mode)
    return modes


def mixture(modes: list[Mode]) -> Mixture:
    """Each weighted by its Laplace evidence."""
    free_energies, means, covariances = map(np.array, zip(*modes, strict=True))
    return Mixture(softmax(free_energies) + np.finfo(float).tiny, means, covariances)
