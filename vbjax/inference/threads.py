"""Batches on a CPU: one problem at a time on each core.

A problem that fits in a core's cache runs faster alone than in a vectorised batch, and batched factorisations
called from several threads can deadlock.
"""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax
import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from vbjax.core.arrays import Integers
from vbjax.inference.compilation import compiled
from vbjax.inference.driver import Outcome, Search, solve
from vbjax.inference.problem import Problem

MEMORY_BUDGET = 4 * 2**30  # for all threads together; a larger problem runs alone


def solve_all(search: Search, parts: Sequence[list[Any]], choices: Integers, working_bytes: int) -> Iterator[Outcome]:
    """Row i of `choices` says which of each part make up problem i."""
    problems = [Problem(*(options[choice] for options, choice in zip(parts, row, strict=True))) for row in choices]
    program = compiled(solve, (search,), problems[0])

    def solve_one(problem: Problem) -> Outcome:
        return jax.tree.map(np.array, program(problem))

    workers = max(1, min(_cores(), len(problems), MEMORY_BUDGET // working_bytes))
    # BLAS's own threads only get in the way of matrices this small.
    with _blas().limit(limits=1, user_api="blas"):
        pool = ThreadPoolExecutor(workers)
        try:
            yield from pool.map(solve_one, problems)
        finally:
            pool.shutdown(cancel_futures=True)


_cores = cache(cpu_count)  # honours a container's or a scheduler's limit
_blas = cache(ThreadpoolController)
