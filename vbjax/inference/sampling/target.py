"""A task's exact posterior as functions of NumPy arrays, for many points at once."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array, lax
from scipy.linalg import block_diag

from vbjax.core.arrays import Floats
from vbjax.inference.compilation import compiled
from vbjax.inference.density import log_joint
from vbjax.inference.driver import Answer
from vbjax.inference.problem import Problem, Task
from vbjax.inference.user.tracing import trace

NARROW, WIDE, WIDE_BYTES = 16, 256, 2**17  # points at a time; a problem under that size takes the wide batch
# These call LAPACK, which can deadlock when it is vectorised and used from two threads.
FACTORISATIONS = {"cholesky", "eig", "eigh", "geqrf", "lu", "qr", "schur", "svd", "triangular_solve"}


class Target:
    """Its points hold only what varies: the coordinates that have a variance, then the estimated precisions."""

    def __init__(self, task: Task) -> None:
        problem, priors = task.problem, task.problem.precision_priors
        self.task, self.problem = task, jax.device_put(problem)
        self.centre = np.concatenate([np.zeros_like(problem.variances), priors.centre])
        with np.errstate(divide="ignore"):
            variances = np.concatenate([problem.variances, 1 / (priors.shape + priors.weight)])
        self.free = np.flatnonzero((variances > 0) & np.isfinite(variances))
        self.prior = self.centre[self.free], np.diag(variances[self.free])  # roughly, where it is not Gaussian
        self.width = WIDE if task.working_bytes < WIDE_BYTES else NARROW

    def full(self, points: Floats) -> Floats:
        """As `log_joint` takes them."""
        full = np.tile(self.centre, (*points.shape[:-1], 1))
        full[..., self.free] = points
        return full

    def gaussian(self, answer: Answer) -> tuple[Floats, Floats]:
        """The mean and covariance at the end of a search."""
        priors = self.task.problem.precision_priors
        curvature = np.where(priors.shape > 0, priors.shape + priors.counts / 2, answer.precision_curvature)
        covariance = block_diag(answer.covariance, np.diag(1 / curvature))[np.ix_(self.free, self.free)]
        return np.concatenate([answer.coordinates, answer.log_precision])[self.free], (covariance + covariance.T) / 2

    def values(self, points: Floats) -> Floats:
        """The log joint density; -inf where the model is undefined."""
        values = self.each(log_joint, self.full(points))
        return np.where(np.isfinite(values), values, -np.inf)

    def each(self, function: Callable[..., Any], *arrays: Any) -> Any:
        """`function(problem, *row)` for each row of the arrays."""
        count = len(arrays[0])
        places = np.arange(count + -count % self.width).reshape(-1, self.width) % count
        batches = [[own[rows] for own in arrays] for rows in places]
        program = compiled(batched, (function,), self.problem, *batches[0])
        results = [program(self.problem, *batch) for batch in batches]
        return jax.tree.map(lambda *parts: np.concatenate(parts)[:count], *results)


def batched(function: Callable[..., Any], problem: Problem, *arrays: Array) -> Any:
    shapes = jax.eval_shape(lambda: (problem, *(own[0] for own in arrays)))
    if FACTORISATIONS & trace(function, *shapes).operations:
        return lax.map(lambda row: function(problem, *row), arrays)
    return jax.vmap(partial(function, problem))(*arrays)
