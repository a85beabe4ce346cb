"""Importance sampling from a mixture that adapts to its own weighted draws."""

import numpy as np
from scipy.special import softmax

from vbjax.core.arrays import Floats
from vbjax.inference.sampling.mixture import Mixture
from vbjax.inference.sampling.target import Target
from vbjax.inference.sampling.weights import KEPT, LARGEST_K, Estimate, effective_size, log_mean, pareto_k, resample

PILOT, ADAPTATIONS, FINAL = 2048, 5, 16_384
POINTS_PER_TERM, MOST_COMPONENTS = 8, 8  # how many components the pilots can support
FROM_THE_PRIOR = 0.05  # the share of draws that guards against a region that the searches missed
LEAST_EFFICIENCY = 0.1


def by_importance(target: Target, start: Mixture, effort: float, random: np.random.Generator) -> Estimate | None:
    """Fit a mixture to weighted draws, and then weigh fresh ones. None if the weights stay too uneven."""
    terms = (start.size + 1) * (start.size + 2) // 2
    fitted = start.split(random, min(MOST_COMPONENTS, PILOT // (POINTS_PER_TERM * terms)))

    def weighed(count: int) -> tuple[Floats, Floats]:
        proposal = fitted.including(*target.prior, FROM_THE_PRIOR)
        points = proposal.draw(random, count)
        return points, target.values(points) - proposal.log_density(points)

    for _ in range(ADAPTATIONS):
        points, log_weights = weighed(PILOT)
        worth = effective_size(log_weights) if np.isfinite(log_weights).any() else 0.0
        if worth < terms / POINTS_PER_TERM:  # too few to learn from
            if worth < LEAST_EFFICIENCY * PILOT:
                return None
            break
        fitted = fitted.fitted(points, worth * softmax(log_weights), 3)
    points, log_weights = weighed(round(effort * FINAL))
    shape = pareto_k(log_weights)
    if shape > LARGEST_K or effective_size(log_weights) < LEAST_EFFICIENCY * len(points):
        return None
    return Estimate(*log_mean(log_weights), shape, points[resample(random, log_weights, KEPT)], "importance sampling")
