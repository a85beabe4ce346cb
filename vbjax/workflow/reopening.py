"""From a fit back to the problem that it solved, for the verbs that sample it or solve it again."""

from typing import Any

import numpy as np

from vbjax.core.fit import Fit, Result, Status
from vbjax.core.latent import LatentModel
from vbjax.inference import starts
from vbjax.inference.problem import Start, Task
from vbjax.inference.sampling import modes
from vbjax.inference.sampling.target import Target
from vbjax.io.saving import with_checked_model
from vbjax.workflow.draws import Draws
from vbjax.workflow.families import Tasks, for_prepared_data, is_dcm, rules


def require_laplace(given: Any, verb: str) -> None:
    """`given` is a model or a result."""
    if isinstance(given, LatentModel) or (isinstance(given, Result) and not isinstance(given, Fit)):
        raise TypeError(
            f"{verb} needs variational Laplace, which GFA and mDLAG do not use; got {type(given).__name__}."
        )


def require_fit(fit: Any, verb: str) -> None:
    require_laplace(fit, verb)
    if not isinstance(fit, Fit):
        raise TypeError(f"{verb} needs a fit, such as study[subject, model]; got {type(fit).__name__}.")


def require_answer(fit: Fit) -> None:
    if fit.status is Status.FAILED:
        raise ValueError(f"The fit failed, so it has no posterior. {fit.reason}")


def require_model(fit: Any) -> None:
    if getattr(fit, "model", None) is None:
        raise ValueError(
            "This needs a fit with its model and data. A file does not hold your model's functions; load it with "
            "vb.load(path, model=...)."
        )
    if getattr(fit, "convention", "DCM12") != "DCM12":
        raise ValueError("This fit follows an older DCM convention; fit its model with vb.fit.")


def task_of(fit: Fit) -> Task:
    """It starts at the fit's answer."""
    require_answer(fit)
    require_model(fit)
    with_checked_model(fit, fit.model)  # the user may since have edited a global that the model reads
    task = Tasks()(for_prepared_data(fit.model), fit.data)
    has_nuisance = getattr(fit, "nuisance", None) is not None
    if not fit.noise.keys() >= fit.noise_prior.keys() or has_nuisance != (task.nuisance is not None):
        raise ValueError("This stored fit does not hold all that its model says of the noise; fit it with vb.fit.")
    if task.prior.layout.labels != fit.prior.layout.labels or not np.allclose(
        task.prior.full_covariance, fit.prior.full_covariance, atol=1e-12
    ):
        raise ValueError("The fit's priors are not its model's, as after a reduction; fit the model with vb.fit.")
    task = starts.warm(task, fit)
    if fit.state_noise is None or task.nuisance is not None:
        return task
    # A stochastic `vb.Model` has its precisions among the coordinates, which a warm start leaves alone.
    precisions = {name: np.array(noise.value) for name, noise in fit.noise.items()}
    point = Draws(fit, fit.posterior.vector, precisions, np.array(fit.state_noise.value)).points(task)
    return task._replace(problem=task.problem._replace(start=Start(point, task.problem.start.log_precision)))


def modes_of(fit: Fit, target: Target, seed: int, scatter: bool) -> list[modes.Mode]:
    """The fit's own comes first."""
    found = modes.find(target, rules(is_dcm(fit.model), "mode", None), seed, scatter)
    if not found:
        raise ValueError("The model is not finite at the fit's answer.")
    return found
