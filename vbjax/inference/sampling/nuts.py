"""NumPyro's No-U-Turn sampler, in coordinates where the Laplace posterior is a standard normal."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array, lax
from joblib import cpu_count
from numpyro.infer.hmc import hmc

from vbjax.core.arrays import Floats
from vbjax.inference.compilation import compiled
from vbjax.inference.density import log_joint
from vbjax.inference.problem import Axes, Problem
from vbjax.inference.sampling.modes import Mode
from vbjax.inference.sampling.target import Target

STRETCH = 50  # iterations between returns to Python, which shows progress and can be interrupted
START_SPREAD = 0.5
WARMUP_PER_DIMENSION = 40  # with less, a dense metric would be noisier than Laplace's own correlations


class Settings(NamedTuple):
    warmup: int
    target_accept: float
    is_forward: bool


def run(
    target: Target, mode: Mode, settings: Settings, shape: tuple[int, int], seed: int, advanced: Callable[[int], Any]
) -> tuple[Floats, dict[str, Any]]:
    """Points (chains, draws, size), and the sampler's statistics under ArviZ's names."""
    (chains, draws), random, root = shape, np.random.default_rng(seed), np.linalg.cholesky(mode.covariance)
    axes = Axes(target.full(mode.mean), np.eye(len(target.centre))[:, target.free] @ root)
    starts = START_SPREAD * random.standard_normal((chains, len(root)))
    starts[~np.isfinite(target.values(mode.mean + starts @ root.T))] = 0
    given, seeds = (target.problem, axes), random.integers(2**62, size=chains)
    start = compiled(_start, (settings,), *given, starts[0], seeds[0])
    states: Any = [start(*given, *own) for own in zip(starts, seeds, strict=True)]
    advance, stretches = compiled(_advance, (settings,), *given, states[0]), []
    with ThreadPoolExecutor(cpu_count()) as pool:
        for done in range(0, settings.warmup + draws, STRETCH):
            states, kept = zip(
                *pool.map(lambda state: jax.block_until_ready(advance(*given, state)), states), strict=True
            )
            stretches.append(jax.tree.map(lambda *parts: np.array(parts), *kept))
            advanced(min(STRETCH, settings.warmup + draws - done))
    found = jax.tree.map(lambda *parts: np.concatenate(parts, 1)[:, settings.warmup :][:, :draws], *stretches)
    return mode.mean + found.pop("position") @ root.T, found


def _kernel(settings: Settings, problem: Problem, axes: Axes, position: Array, key: Array) -> tuple[Any, Any]:
    start, step = hmc(lambda at: -log_joint(problem, axes(at)), algo="NUTS")
    state = start(
        position,
        settings.warmup,
        step_size=0.5,
        dense_mass=settings.warmup >= WARMUP_PER_DIMENSION * len(position),
        target_accept_prob=settings.target_accept,
        trajectory_length=None,
        forward_mode_differentiation=settings.is_forward,
        rng_key=key,
    )
    return state, step


def _start(settings: Settings, problem: Problem, axes: Axes, position: Array, seed: Array) -> Any:
    return _kernel(settings, problem, axes, position, jax.random.PRNGKey(seed))[0]


def _advance(settings: Settings, problem: Problem, axes: Axes, state: Any) -> tuple[Any, dict[str, Array]]:
    # NumPyro's step works only after its start has run; the compiler drops that state.
    step = _kernel(settings, problem, axes, state.z, state.rng_key)[1]
    return lax.scan(partial(_recorded, step), state, length=STRETCH)


def _recorded(step: Callable[[Any], Any], state: Any, _: None) -> tuple[Any, dict[str, Array]]:
    state = step(state)
    return state, {
        "position": state.z,
        "lp": -state.potential_energy,
        "energy": state.energy,
        "diverging": state.diverging,
        "n_steps": state.num_steps,
        "acceptance_rate": state.accept_prob,
    }
