"""The log evidence and posterior draws, by importance sampling or, where that fails, by bridging from chains."""

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.inference.sampling import paths
from vbjax.inference.sampling.bridging import by_bridging
from vbjax.inference.sampling.importance import by_importance
from vbjax.inference.sampling.modes import Mode, mixture
from vbjax.inference.sampling.target import Target
from vbjax.inference.sampling.weights import KEPT, LARGEST_K, Estimate, effective_size, log_mean, pareto_k, resample
from vbjax.inference.user.stochastic import Stochastic

NEGLIGIBLE = 6.0  # nats of F under the best mode's; Laplace's own error can be several
EXACT = 1e-6  # nats
FILTERED, FEWEST_FILTERED = 2048, 100  # points that each get a particle filter, and what they must be worth


def estimate(target: Target, modes: list[Mode], effort: float, random: np.random.Generator) -> Estimate:
    best = max(mode.free_energy for mode in modes)
    modes = sorted((mode for mode in modes if mode.free_energy > best - NEGLIGIBLE), key=lambda mode: -mode.free_energy)
    start = mixture(modes)
    found = by_importance(target, start, effort, random) or by_bridging(target, start, effort, random)
    return _without_the_filter(target, found, random)


def without_unknowns(target: Target, random: np.random.Generator) -> Estimate:
    """The evidence of a model that fixes everything is its likelihood."""
    points = np.zeros((KEPT, 0))
    found = Estimate(float(target.values(points[:1])[0]), 0.0, -np.inf, points, "direct evaluation")
    return _without_the_filter(target, found, random)


def _without_the_filter(target: Target, found: Estimate, random: np.random.Generator) -> Estimate:
    """So far the likelihood was the Kalman filter's, which is exact only for a linear model with Gaussian sources."""

    def ratios(points: Floats) -> Floats:
        logs = target.each(paths.log_ratio, target.full(points), random.integers(2**62, size=len(points)))
        return np.where(np.isnan(logs), -np.inf, logs)

    if found.problem or not isinstance(target.task.problem.predictor, Stochastic):
        return found
    if np.abs(ratios(found.points[: target.width])).max() < EXACT:
        return found
    points = found.points[:FILTERED]
    logs = ratios(points)
    if not np.isfinite(logs).any() or (shape := pareto_k(logs)) > LARGEST_K or effective_size(logs) < FEWEST_FILTERED:
        return found._replace(problem="The Kalman filter is too far from the exact likelihood to be corrected.")
    change, error = log_mean(logs)
    return Estimate(
        found.log_evidence + change,
        float(np.hypot(found.standard_error, error)),
        max(found.pareto_k, shape),
        points[resample(random, logs, KEPT)],
        f"{found.method} and a particle filter",
        tuple(run + change for run in found.runs),
    )
