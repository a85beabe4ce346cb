"""Where a search starts: at the prior mean, at an earlier answer, or at draws from the prior."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, pad
from vbjax.core.belief import Belief
from vbjax.core.fit import Fit, Status
from vbjax.inference.problem import Start, Task


def warm(task: Task, start: Fit | Mapping[str, Any]) -> Task:
    """Start from parameters in natural units, or from a fit. A fit of another model lends the elements they share."""
    prior, cold = task.prior, task.problem.start
    log_precision = cold.log_precision.copy()
    if not isinstance(start, Fit):
        at_start = prior.vector.copy()
        at_start[prior.free] += prior.principal_axes[0] @ cold.coordinates[: len(prior.principal_axes[1])]
        vector = replace(prior, vector=at_start).vector_with(start, "start")
    elif start.status is Status.FAILED:
        return task
    else:
        if set(start.posterior.layout.labels).isdisjoint(prior.layout.labels):
            raise ValueError("The fit given as start has no parameter in common with the model.")
        vector = _shared_elements(prior, start.posterior)
        for index, (name, noise) in enumerate(task.noise_prior.items()):
            if noise.family != "fixed" and name in start.noise:
                log_precision[index] = np.log(start.noise[name].value)
    coordinates = (vector - prior.vector)[prior.free] @ prior.principal_axes[0]
    if task.nuisance is not None and (known := getattr(start, "nuisance", None)) is not None:
        shifts = _shared_elements(task.nuisance, known) - task.nuisance.vector
        coordinates = np.concatenate([coordinates, shifts[task.nuisance.free]])
    return _starting(task, Start(pad(coordinates, cold.coordinates.shape), log_precision))


def _shared_elements(prior: Belief, posterior: Belief) -> Floats:
    known = dict(zip(posterior.layout.labels, posterior.vector, strict=True))
    return np.array(list(map(known.get, prior.layout.labels, prior.vector)))


def scattered(task: Task, count: int, seed: int) -> list[Task]:
    """Further starts, drawn from the prior. The draws do not depend on the task's place in a batch."""
    if not count:
        return []
    start, sd = task.problem.start, np.sqrt(task.prior.principal_axes[1])
    draws = np.random.default_rng(seed).standard_normal((count, len(sd))) * sd
    return [_starting(task, start._replace(coordinates=pad(draw, start.coordinates.shape))) for draw in draws]


def _starting(task: Task, start: Start) -> Task:
    return task._replace(problem=task.problem._replace(start=start))
