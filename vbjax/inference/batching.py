"""Runs many tasks through few compiled programs."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from vbjax.core.arrays import pad
from vbjax.inference import threads, vectorised
from vbjax.inference.compilation import on_cpu
from vbjax.inference.driver import Outcome, Search
from vbjax.inference.problem import Task

# Tasks whose sizes differ by more than this get their own program, so that one giant does not slow all the rest.
SIZE_RATIO = 4


def run(tasks: Sequence[Task], searches: Sequence[Search]) -> Iterator[tuple[int, Outcome]]:
    """Each task's position and outcome, in no fixed order."""
    backend = threads if on_cpu() else vectorised
    for search, members in _groups(tasks, searches):
        parts, choices = zip(
            *map(_alike, zip(*(tasks[member].problem for member in members), strict=True)), strict=True
        )
        largest = tasks[members[0]].working_bytes
        yield from zip(members, backend.solve_all(search, parts, np.array(choices).T, largest), strict=True)


def _groups(tasks: Sequence[Task], searches: Sequence[Search]) -> Iterator[tuple[Search, list[int]]]:
    """Tasks that can share a program, the largest first."""
    structures: dict[int, Any] = {}
    kinds = defaultdict(list)
    for position, (task, search) in enumerate(zip(tasks, searches, strict=True)):
        parts = task.problem.predictor, task.problem.design
        for part in parts:
            if id(part) not in structures:
                structures[id(part)] = jax.tree.structure(part)
        kinds[search, *(structures[id(part)] for part in parts)].append(position)
    for (search, *_), members in kinds.items():
        members.sort(key=lambda member: -tasks[member].working_bytes)
        while members:
            smallest = tasks[members[0]].working_bytes / SIZE_RATIO
            count = sum(tasks[member].working_bytes >= smallest for member in members)
            yield search, members[:count]
            members = members[count:]


def _alike(parts: Sequence[Any]) -> tuple[list[Any], list[int]]:
    """The distinct parts padded to one shape, and which of them each problem uses."""
    distinct = {id(part): part for part in parts}
    positions = {identity: position for position, identity in enumerate(distinct)}
    structure = jax.tree.structure(parts[0])
    leaves = [jax.tree.leaves(part) for part in distinct.values()]
    shapes = [
        tuple(map(max, zip(*(leaf.shape for leaf in column), strict=True))) for column in zip(*leaves, strict=True)
    ]
    padded = [jax.tree.unflatten(structure, list(map(pad, row, shapes))) for row in leaves]
    return padded, [positions[id(part)] for part in parts]
