"""The linear map of GFA's latents that most raises the ELBO (Luttinen and Ilin 2010; Klami et al. 2015).

C -> C R with x -> inverse(R) x leaves every prediction as it is, so only the priors pull on R, and the ordinary updates
take thousands of sweeps to go where one small optimisation does.
"""

import numpy as np
from scipy.optimize import minimize

from vbjax.core.arrays import Floats
from vbjax.gfa.observation import FLAT, Observation

STEPS = 20


def best_rotation(observation: Observation, moments: Floats, samples: float) -> Floats:
    """`moments` is the sum of E[x x'] over all `samples`."""
    cohorts, count = observation.cohorts, observation.latents
    by_group = np.tensordot(cohorts.in_group, observation.second_moments(observation.priors.weights), 1)
    shapes, rates = FLAT + cohorts.group_sizes[:, None] / 2, observation.priors.relevance_rate[:, None]
    volume = len(observation.loadings) - samples
    # The latents' prior resists any stretch, and the loadings' prior any turn: each gets its own scale.
    stiffness = observation.squared_loadings.T @ observation.relevance
    turn, stretch = (stiffness + stiffness.T) ** -0.5, (stiffness + samples) ** -0.5

    def rotation(step: Floats) -> Floats:
        turning, stretching = step.reshape(2, count, count)
        return np.eye(count) + turn * (turning - turning.T) + stretch * stretching

    def loss(step: Floats) -> tuple[float, Floats]:
        matrix = rotation(step)
        inverse, mapped = np.linalg.inv(matrix), by_group @ matrix
        whitened, posterior_rates = inverse @ moments @ inverse.T, rates + np.sum(matrix * mapped, axis=1) / 2
        value = (
            volume * np.linalg.slogdet(matrix)[1] - np.trace(whitened) / 2 - np.sum(shapes * np.log(posterior_rates))
        )
        slope = inverse.T @ whitened + volume * inverse.T - np.sum(mapped * (shapes / posterior_rates)[:, None], axis=0)
        return -value, -np.concatenate([turn * (slope - slope.T), stretch * slope], axis=None)

    options = {"maxiter": STEPS, "ftol": 0, "gtol": 1e-3, "maxcor": 5}
    return rotation(minimize(loss, np.zeros(2 * count**2), jac=True, method="L-BFGS-B", options=options).x)
