"""Runs many tasks through few compiled programs.

A CPU gives each core one problem at a time: a problem that fits in its cache runs faster alone than in a vectorised
batch, and batched LAPACK calls from several threads can deadlock. Small problems, and all those on a GPU, go in queues.
Several GPUs each take the next queue as they come free.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from joblib import cpu_count

from vbjax.core.arrays import Integers, pad
from vbjax.core.threads import one_thread
from vbjax.inference import vectorised
from vbjax.inference.compilation import compiled, on_cpu, usable_devices
from vbjax.inference.driver import Outcome, Search, solve
from vbjax.inference.problem import Problem, Task

# Tasks whose sizes differ by more than this get their own program, so that one giant does not slow all the rest.
SIZE_RATIO = 4
CPU_MEMORY = 4 * 2**30  # for all threads together; a larger problem runs alone
CPU_WIDTH, CPU_BATCH_BYTES, CPU_FEWEST = 64, 2**25, 256  # when a queue repays its compilation on a CPU
GPU_WIDTH = 1024  # enough to fill a GPU, and few enough that the last stragglers cost little
GPU_MEMORY_SHARE = 0.25

_cores = cache(cpu_count)  # honours a container's or a scheduler's limit


def run(tasks: Sequence[Task], searches: Sequence[Search], threads: int | None = None) -> Iterator[tuple[int, Outcome]]:
    """Each task's position and outcome, in an order that depends only on the tasks."""
    for search, members in _groups(tasks, searches):
        parts, columns = zip(
            *map(_alike, zip(*(tasks[member].problem for member in members), strict=True)), strict=True
        )
        choices, size = np.array(columns).T, tasks[members[0]].working_bytes
        workers = max(1, min(threads or _cores(), CPU_MEMORY // size))
        if not on_cpu():
            devices = usable_devices()
            memory = min((device.memory_stats() or {}).get("bytes_limit", CPU_MEMORY) for device in devices)
            width = max(1, min(GPU_WIDTH, int(memory * GPU_MEMORY_SHARE) // size))
            workers, jobs = len(devices), vectorised.queues(search, parts, choices, width, devices)
        elif (
            len(members) >= CPU_FEWEST
            and size * CPU_WIDTH <= CPU_BATCH_BYTES
            and all(tasks[at].is_small for at in members)
        ):
            jobs = vectorised.queues(search, parts, choices, CPU_WIDTH, usable_devices()[:1] * workers)
        else:
            jobs = _singles(search, parts, choices)
        yield from zip(members, _execute(jobs, workers), strict=True)


def _singles(search: Search, parts: Sequence[list[Any]], choices: Integers) -> list[Callable[[], list[Outcome]]]:
    """Row i of `choices` says which of each part make up problem i."""
    problems = [Problem(*(options[choice] for options, choice in zip(parts, row, strict=True))) for row in choices]
    program = compiled(solve, (search,), problems[0])
    return [partial(lambda problem: [jax.tree.map(np.array, program(problem))], problem) for problem in problems]


def _execute(jobs: list[Callable[[], list[Outcome]]], workers: int) -> Iterator[Outcome]:
    with one_thread():
        pool = ThreadPoolExecutor(workers)
        try:
            for outcomes in pool.map(lambda job: job(), jobs):
                yield from outcomes
        finally:
            pool.shutdown(cancel_futures=True)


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
