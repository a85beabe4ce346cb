"""Batches on a GPU: one loop advances a fixed number of searches together.

Searches take unequal numbers of iterations, so each pass picks the first that are still running. A finished search
frees its place at once, and the host is not involved until the whole queue is done.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Integers, padded_size
from vbjax.inference import driver
from vbjax.inference.compilation import compiled
from vbjax.inference.driver import Outcome, Search, State
from vbjax.inference.problem import Problem

WIDEST = 1024  # searches advanced together: enough to fill a GPU, and few enough that the last stragglers cost little
QUEUE_LENGTH = 8  # times that, in one call
MEMORY_SHARE = 0.25
ASSUMED_MEMORY = 8 * 2**30  # if the device does not report its own


def solve_all(search: Search, parts: Sequence[list[Any]], choices: Integers, working_bytes: int) -> Iterator[Outcome]:
    """Row i of `choices` says which of each part make up problem i."""
    memory = (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", ASSUMED_MEMORY)
    width = max(1, min(WIDEST, _rounded(len(choices)), int(memory * MEMORY_SHARE) // working_bytes))
    length = min(width * QUEUE_LENGTH, _rounded(len(choices)))
    counts = [min(length, _rounded(len(options))) for options in parts]
    for first in range(0, len(choices), length):
        queue = choices[first : first + length]
        stacks, rows = [], np.zeros((length, len(parts)), np.int32)
        for column, (options, count) in enumerate(zip(parts, counts, strict=True)):
            used, rows[: len(queue), column] = np.unique(queue[:, column], return_inverse=True)
            stacks.append(
                jax.tree.map(lambda *leaves: np.stack(leaves), *(options[at] for at in np.resize(used, count)))
            )
        arguments = Problem(*stacks), rows, np.asarray(len(queue))
        leaves, structure = jax.tree.flatten(
            jax.device_get(compiled(_solve_queue, (search, width), *arguments)(*arguments))
        )
        yield from (
            jax.tree.unflatten(structure, row) for row in zip(*(leaf[: len(queue)] for leaf in leaves), strict=True)
        )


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
    return lax.while_loop(lambda states: running(states).any(), advance, states).outcome


def _take(tree: Any, rows: Array) -> Any:
    return jax.tree.map(lambda leaf: jnp.take(leaf, rows, axis=0, mode="clip"), tree)
