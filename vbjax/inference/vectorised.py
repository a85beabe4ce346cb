"""Vectorised batches: one loop advances a fixed number of searches together.

Searches take unequal numbers of iterations, so each pass picks the first that are still running. A finished search
frees its place at once, and the host is not involved until the whole queue is done.
"""

from collections.abc import Callable, Sequence
from functools import partial
from queue import SimpleQueue
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Integers, pad, padded_size
from vbjax.inference import driver
from vbjax.inference.compilation import compiled
from vbjax.inference.driver import Outcome, Search, State
from vbjax.inference.problem import Problem

QUEUE_LENGTH = 8  # times the number of searches that advance together


def queues(
    search: Search, parts: Sequence[list[Any]], choices: Integers, width: int, devices: Sequence[Any]
) -> list[Callable[[], list[Outcome]]]:
    """Jobs that each solve one queue. Row i of `choices` says which of each part make up problem i.

    Each job borrows one of `devices` while it runs. A device that is listed twice serves two jobs at once.
    """
    share = -(-len(choices) // len(set(devices)))
    width = min(width, _rounded(share))
    length = width * min(QUEUE_LENGTH, -(-share // width))
    counts = [min(length, _rounded(len(options))) for options in parts]

    def arguments(queue: Integers) -> tuple[Problem, Integers, Integers]:
        stacks, rows = [], np.zeros((length, len(parts)), np.int32)
        for column, (options, count) in enumerate(zip(parts, counts, strict=True)):
            used, rows[: len(queue), column] = np.unique(queue[:, column], return_inverse=True)
            stacks.append(_stack([options[at] for at in used], count))
        return Problem(*stacks), rows, np.asarray(len(queue))

    idle: SimpleQueue[Callable[..., Outcome]] = SimpleQueue()
    example = arguments(choices[:1])
    for device in devices[: -(-len(choices) // length)]:
        with jax.default_device(device):
            idle.put(compiled(_solve_queue, (search, width), *example))

    def solve(queue: Integers) -> list[Outcome]:
        given, program = arguments(queue), idle.get()
        try:
            leaves, structure = jax.tree.flatten(jax.device_get(program(*given)))
        finally:
            idle.put(program)
        return list(
            map(partial(jax.tree.unflatten, structure), zip(*(leaf[: len(queue)] for leaf in leaves), strict=True))
        )

    return [partial(solve, choices[first : first + length]) for first in range(0, len(choices), length)]


def _stack(parts: list[Any], count: int) -> Any:
    return jax.tree.map(lambda *leaves: pad(np.array(leaves), (count, *leaves[0].shape)), *parts)


def _rounded(count: int) -> int:
    return padded_size(count, multiple=1, per_doubling=2)


def _solve_queue(search: Search, width: int, stacks: Problem, rows: Array, count: Array) -> Outcome:
    def problems(rows: Array) -> Problem:
        return Problem(*(_take(stack, column) for stack, column in zip(stacks, rows.T, strict=True)))

    def running(states: State) -> Array:
        return driver.is_running(search, states) & (jnp.arange(len(rows)) < count)

    def advance(states: State) -> State:
        # Spare places repeat the last search, and are dropped because their index is out of range.
        (chosen,) = jnp.nonzero(running(states), size=width, fill_value=len(rows))
        advanced = jax.vmap(partial(driver.advance, search))(problems(_take(rows, chosen)), _take(states, chosen))
        return jax.tree.map(lambda old, new: old.at[chosen].set(new, mode="drop"), states, advanced)

    states = jax.vmap(partial(driver.start, search))(problems(rows))
    outcomes = lax.while_loop(lambda states: running(states).any(), advance, states).outcome

    def finish(chosen: Array) -> Outcome:
        return jax.vmap(driver.finish)(problems(rows[chosen]), _take(outcomes, chosen))

    finished = lax.map(finish, jnp.arange(len(rows)).reshape(-1, width))
    return jax.tree.map(lambda leaf: leaf.reshape(len(rows), *leaf.shape[2:]), finished)


def _take(tree: Any, rows: Array) -> Any:
    return jax.tree.map(lambda leaf: jnp.take(leaf, rows, axis=0, mode="clip"), tree)
