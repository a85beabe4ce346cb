"""Inverts models again under new priors: to check a reduction, or to give each subject the group's prior."""

import copy
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.belief import Belief
from vbjax.core.fit import Fit
from vbjax.core.study import Key, Study
from vbjax.dcm.model import DCM
from vbjax.group.empirical_bayes import PEB
from vbjax.group.reduction import Reduction
from vbjax.workflow.fitting import warn_of_failures
from vbjax.workflow.job import Job
from vbjax.workflow.reopening import require_model


def check_reduction(reduction: Reduction, models: Sequence[Hashable] | None = None, *, best: int = 8) -> pd.DataFrame:
    """Fit some of the reduced models for real, and set the results beside the reduction's.

    Each is searched from its prior mean and from the full fit, and the higher F is kept. `reduced` and `refitted` are
    log evidences relative to the full fit. `parameter_error` is the largest gap between the two posterior means, in the
    refit's standard deviations.

    Args:
        models: their names; by default the `best` few.
    """
    if not isinstance(reduction, Reduction):
        raise TypeError(f"check_reduction needs one fit's reduction, as in reductions[subject]; got {reduction!r:.40}.")
    models = [models] if isinstance(models, str) else models
    names = list(reduction.relative.nlargest(best).index if models is None else models)
    if unknown := [name for name in names if name not in reduction.priors]:
        raise ValueError(f"The reduction has no model {unknown[0]!r}.")
    full = reduction.full
    wanted: dict[Key, tuple[Fit, Belief]] = {("refit", name): (full, reduction.priors[name]) for name in names}
    # A stored F may be relative, or defined otherwise, so the yardstick is then a fit of our own.
    if getattr(full, "status", None) == "stored":
        wanted["full", "model"] = full, full.prior
    study = under_priors(wanted, also_cold=True)
    warn_of_failures(study)
    rows, yardstick = {}, study.entries.get(("full", "model"), full)
    for name, change in reduction.relative[names].items():
        fit = study["refit", name]
        gaps = (reduction[name].posterior.vector - fit.posterior.vector)[fit.posterior.free]
        error = np.abs(gaps / np.sqrt(np.diag(fit.posterior.covariance))).max(initial=0)
        refitted = fit.free_energy - yardstick.free_energy  # type: ignore[union-attr]
        rows[name] = change, refitted, change - refitted, error, fit.converged
    columns = ["reduced", "refitted", "error", "parameter_error", "converged"]
    return pd.DataFrame(list(rows.values()), reduction.relative[names].index, columns)


def refit(group: PEB) -> dict[Hashable, Fit]:
    """Invert each subject's model again under the prior that the group's result gives them.

    The new fits share information, so they must not go into another test between subjects.
    """
    if not isinstance(group, PEB):
        raise TypeError(f"refit needs the result of vb.peb; got {type(group).__name__}.")
    study = under_priors({(name, "model"): (fit, group.empirical_priors[name]) for name, fit in group.fits.items()})
    warn_of_failures(study)
    return study.fits("model")


def under_priors(wanted: Mapping[Key, tuple[Fit, Belief]], also_cold: bool = False) -> Study:
    """Each fit's model and data under another prior, searched as the first of them was, from where each ended."""
    settings = getattr(next(iter(wanted.values()))[0], "settings", {})
    job = Job(settings.get("search", "default"), 1, 0, settings.get("max_iterations"))
    models: dict[tuple[Any, Belief], Any] = {}  # a model that subjects share is traced once
    for key, (fit, prior) in wanted.items():
        require_model(fit)
        if (fit.model, prior) not in models:
            models[fit.model, prior] = with_prior(fit.model, prior)
        for start in [fit, None][: 1 + also_cold]:
            job.add_again(key, models[fit.model, prior], fit.data, start)
    fits = job.run_all()
    return Study({key: fits[key] for key in wanted})


def with_prior(model: Any, prior: Belief) -> Any:
    if isinstance(model, DCM):
        return model.replace(stored_prior=prior, modes=None)  # the prior is already confined, if it is to be
    if model.converted_priors.gaussian.layout.shapes != prior.layout.shapes:
        raise ValueError("A model cannot be refitted under a prior that differs between its runs.")
    changed = copy.copy(model)
    vars(changed).update(converted_priors=model.converted_priors._replace(gaussian=prior), recipe=None)
    return changed
