"""SPM's ascent, from Zeidman, Friston and Parr (2023), "A primer on Variational Laplace".

Each step follows the gradient flow of the local quadratic for a limited time. The time grows while F rises.
"""

from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.inference.curvature import Curvature
from vbjax.inference.evaluation import Evaluation
from vbjax.inference.rule import Proposal, Verdict

SHORTEST_LOG_TIME, LONGEST_LOG_TIME = -4.0, 4.0
QUIET_GAIN, QUIET_STEPS = 0.1, 4
UNCONDITIONAL_POINTS = 2

# The flow needs (1 - exp(-x)) / x of a matrix. Over all x > 0 that is, to a relative 1e-8, m times a polynomial in
# m = 1 / (1 + POLE x), so one inverse and a few products with a vector replace an eigendecomposition.
POLE, DEGREE = 0.06, 24
LARGEST_DENSE = 256  # unknowns; beyond, most are confound weights, and the inverse is cheaper in its factors


def _flow_over_resolvent(resolvent: np.ndarray) -> np.ndarray:
    x = (1 / resolvent - 1) / POLE
    return -np.expm1(-x) / x / resolvent


CHEBYSHEV = np.polynomial.Chebyshev.interpolate(_flow_over_resolvent, DEGREE, domain=[0, 1]).coef


def flow(curvature: Curvature, gradient: Array, time: Array) -> Array:
    """Where d step / dt = gradient - curvature @ step arrives after `time`."""
    shift = 1 / (POLE * time)
    inverse = curvature.plus_diagonal(jnp.full_like(gradient, shift)).inverse()
    times = partial(jnp.matmul, inverse.dense()) if len(gradient) <= LARGEST_DENSE else inverse.times
    seed = time * shift * times(gradient)

    def clenshaw(carry: tuple[Array, Array], coefficient: Array) -> tuple[tuple[Array, Array], None]:
        current, previous = carry
        return (coefficient * seed + 4 * shift * times(current) - 2 * current - previous, current), None

    (current, previous), _ = lax.scan(clenshaw, (jnp.zeros_like(seed),) * 2, jnp.asarray(CHEBYSHEV[:0:-1]))
    return CHEBYSHEV[0] * seed + 2 * shift * times(current) - current - previous


class Memory(NamedTuple):
    log_time: Array
    quiet_steps: Array


@dataclass(frozen=True)
class SPMRule:
    name: ClassVar[str] = "spm"
    converged: ClassVar[str] = "SPM's ascent predicted a gain under 0.1 four times in a row."
    steps_confounds: ClassVar[bool] = True
    max_iterations: int = 128

    def start(self, point: Array) -> Memory:
        return Memory(jnp.asarray(SHORTEST_LOG_TIME), jnp.asarray(0))

    def accepts(self, best: Evaluation, trial: Evaluation, iteration: Array) -> Array:
        return (trial.free_energy > best.free_energy) | (iteration < UNCONDITIONAL_POINTS)

    def propose(
        self, memory: Memory, previous: Evaluation, best: Evaluation, accepted: Array, precision: Array
    ) -> Proposal:
        log_time = jnp.where(
            accepted,
            jnp.minimum(memory.log_time + 0.5, LONGEST_LOG_TIME),
            jnp.minimum(memory.log_time - 2, SHORTEST_LOG_TIME),
        )
        time = jnp.exp(log_time - best.inverse.log_determinant / jnp.maximum(jnp.count_nonzero(precision), 1))
        step = flow(best.curvature, best.gradient, time)
        quiet_steps = jnp.where(best.gradient @ step < QUIET_GAIN, memory.quiet_steps + 1, 0)
        verdict = jnp.where(quiet_steps >= QUIET_STEPS, Verdict.CONVERGED, Verdict.RUNNING)
        return Proposal(step, Memory(log_time, quiet_steps), verdict)
