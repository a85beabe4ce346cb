"""Hamiltonian trajectories of a batch of chains, each whole trajectory in one compiled call."""

from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Floats
from vbjax.inference.compilation import compiled
from vbjax.inference.density import log_joint
from vbjax.inference.problem import Problem
from vbjax.inference.sampling.target import Target, batched

CHAINS = 16
DIVERGENCE = 1000.0  # nats of error in the energy


class State(NamedTuple):
    """With a row for each chain."""

    points: Any
    values: Any  # of the log joint density
    gradients: Any


class Leapfrog:
    def __init__(self, target: Target) -> None:
        self.target, self._frame = target, jax.device_put((target.centre, target.free))

    def __call__(self, state: State, momenta: Floats, strides: Floats, count: int) -> tuple[State, Floats]:
        """Where `count` steps end, and the log ratio by which to accept that; -inf for a chain that diverged.

        `strides` is (chains, size, size): each chain's step size times the root of its metric.
        """
        return self._run(self.needs_forward_mode, state, momenta, strides, count)

    def at(self, points: Floats) -> State:
        return self._at(self.needs_forward_mode, points)

    @cached_property
    def needs_forward_mode(self) -> bool:
        """A user's model need only differentiate forwards, as a fit does.

        Reverse mode fails on a loop of unknown length, and gives NaN if an input is missing at an unobserved step.
        """
        start = np.concatenate(self.target.task.problem.start)[self.target.free]
        try:
            return not np.isfinite(self._at(False, np.tile(start, (CHAINS, 1))).gradients).all()
        except (ValueError, NotImplementedError):
            return True

    def _at(self, is_forward: bool, points: Floats) -> State:
        """A step of no length, which spares compiling a second program."""
        zeros = np.zeros_like(points)
        still = np.zeros((*points.shape, points.shape[1]))
        return self._run(is_forward, State(points, np.zeros(len(points)), zeros), zeros, still, 1)[0]

    def _run(self, is_forward: bool, state: State, momenta: Floats, strides: Floats, count: int) -> Any:
        arguments = self.target.problem, self._frame, state, momenta, strides, np.int64(count)
        return jax.device_get(compiled(_trajectory, (is_forward,), *arguments)(*arguments))


def _trajectory(
    is_forward: bool,
    problem: Problem,
    frame: tuple[Array, Array],
    start: State,
    momenta: Array,
    strides: Array,
    count: Array,
) -> tuple[State, Array]:
    (centre, free), before = frame, start.values - (momenta**2).sum(axis=1) / 2
    placing = jnp.eye(len(centre))[free]
    fixed = centre * (1 - placing.sum(axis=0))

    def kick(state: State) -> Array:
        return (strides * state.gradients[:, :, None]).sum(axis=1) / 2

    def step(_: Array, carry: tuple[State, Array, Array, Array]) -> tuple[State, Array, Array, Array]:
        state, momenta, push, gain = carry
        # A diverging chain is parked, since a wild point can slow the whole batch.
        is_lost, momenta = gain == -jnp.inf, momenta + push
        points = jnp.where(is_lost[:, None], start.points, state.points + (strides * momenta[:, None]).sum(axis=2))
        values, gradients = batched(partial(_slopes, is_forward), problem, fixed + points @ placing)
        push = kick(state := State(points, values, gradients[:, free]))
        gain = values - ((momenta + push) ** 2).sum(axis=1) / 2 - before
        return state, momenta + push, push, jnp.where(~is_lost & (gain > -DIVERGENCE), gain, -jnp.inf)

    end, *_, gain = lax.fori_loop(0, count, step, (start, momenta, kick(start), jnp.zeros_like(before)))
    return end, gain


def _slopes(is_forward: bool, problem: Problem, point: Array) -> tuple[Array, Array]:
    if not is_forward:
        return jax.value_and_grad(log_joint, 1)(problem, point)
    gradient, value = jax.jacfwd(lambda at: (log_joint(problem, at),) * 2, has_aux=True)(point)
    return value, gradient
