"""Turns the driver's arrays into a fit with names."""

from dataclasses import replace
from typing import Any

import numpy as np

from vbjax.core.belief import Belief
from vbjax.core.fit import Fit, Status
from vbjax.inference import precisions
from vbjax.inference.driver import CLEAR_GAIN, Outcome, Search
from vbjax.inference.problem import Task
from vbjax.inference.rule import Verdict

REASONS = {
    Status.ITERATION_LIMIT: "Still moving after {limit} iterations; raise max_iterations, or pass this fit as start.",
    Status.STALLED: (
        "No step improved the fit, though the gradient is not zero; the model may have a kink or a jump here, or be "
        "undefined just beyond."
    ),
    Status.FAILED: (
        "The free energy or its derivatives are not finite at the starting point; check the scale of the data and "
        "inputs, and that the model is stable there."
    ),
}
STATUSES = {int(verdict): Status[verdict.name] for verdict in Verdict if verdict is not Verdict.RUNNING}


def conclude(task: Task, search: Search, outcome: Outcome, settings: dict[str, Any]) -> Fit:
    answer, prior = outcome.answer, task.prior
    status, stage = STATUSES[int(answer.verdict)], int(answer.stage)
    rule = search[stage]
    reason = rule.converged if status is Status.CONVERGED else REASONS[status].format(limit=rule.max_iterations)
    if len(search) > 1 and status is not Status.FAILED:
        reason += (
            f" Going on from SPM's answer {'raised' if stage else 'did not raise'} F by more than {CLEAR_GAIN:g} nat."
        )

    directions = prior.principal_axes[0]
    size = directions.shape[1]
    validity = np.nan if status is Status.FAILED else 1.0  # a failed fit offers no number
    vector = prior.vector.copy()
    vector[prior.free] += directions @ answer.coordinates[:size] * validity
    covariance = directions @ answer.covariance[:size, :size] @ directions.T * validity
    moments = task.problem.precision_priors.counts, answer.log_precision * validity, answer.precision_curvature
    noise = map(precisions.posterior, task.noise_prior.values(), *(values.tolist() for values in moments))
    further = {}
    if task.nuisance is not None:
        own, means = slice(size, size + len(task.nuisance.free)), task.nuisance.vector.copy()
        means[task.nuisance.free] += answer.coordinates[own] * validity
        further["nuisance"] = replace(
            task.nuisance, vector=means, covariance=np.multiply(answer.covariance[own, own], validity)
        )
    return task.finish(
        answer.extras,
        free_energy=float(answer.free_energy) * validity,
        status=status,
        reason=reason,
        trace=outcome.trace[: int(outcome.iterations)].copy(),
        kept=rule.name,
        prior=prior,
        posterior=Belief(prior.layout, vector, prior.free, covariance),
        noise_prior=task.noise_prior,
        noise=dict(zip(task.noise_prior, noise, strict=True)),
        settings=settings,
        **further,
    )
