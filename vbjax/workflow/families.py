"""Which code serves which kind of model, and how each is searched by default."""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

from vbjax.core.belief import Belief
from vbjax.core.errors import require_known
from vbjax.core.runs import per_run_prior
from vbjax.dcm.model import DCM
from vbjax.dcm.priors import parameter_prior
from vbjax.inference.driver import Search
from vbjax.inference.mode_rule import ModeRule
from vbjax.inference.problem import Task
from vbjax.inference.spm_rule import SPMRule

SEARCHES = ("default", "spm", "mode")
# A DCM's F is read to a tenth of a nat, and its last digits would cost most of the iterations.
DCM_MODE = ModeRule(tolerance=1e-3)


def is_dcm(model: Any) -> bool:
    """Raises if `model` is no model at all."""
    if isinstance(model, DCM):
        return True
    from vbjax.core.model import Model  # brings in NumPyro, which a DCM does without

    if not isinstance(model, Model):
        raise TypeError(f"Expected a vb.Model or a vb.dcm.DCM; got {type(model).__name__}.")
    return False


def prior_of(model: Any, data: Any) -> Belief:
    """With a value of each per-run parameter for each run, and before any confinement to the data's modes."""
    if is_dcm(model):
        return parameter_prior(model)
    return per_run_prior(model.converted_priors.gaussian, model.per_run, len(data.run_lengths))[0]


def for_prepared_data(model: Any) -> Any:
    """The model without its `prepare`, which must not recode the same data twice."""
    if getattr(model, "prepare", None) is None:
        return model
    bare = copy.copy(model)
    vars(bare)["prepare"] = None
    return bare


class Tasks:
    """Builds the tasks of one call, sharing what they have in common."""

    def __init__(self) -> None:
        self._builder = cache(_builder)

    def __call__(self, model: Any, data: Any) -> Task:
        return self._builder(is_dcm(model))(model, data)


def _builder(for_dcm: bool) -> Callable[[Any, Any], Task]:
    if for_dcm:
        from vbjax.dcm.tasks import DCMTasks

        return DCMTasks()
    from vbjax.inference.user.tasks import UserTasks

    return UserTasks()


def search_for(model: Any, search: str, max_iterations: int | None) -> Search:
    """SPM's ascent is not how SPM fits a stochastic DCM, so by default that goes straight to the mode."""
    is_filtered = is_dcm(model) and model.stochastic and search == "default"
    return rules(is_dcm(model), "mode" if is_filtered else search, max_iterations)


@cache
def rules(for_dcm: bool, search: str, max_iterations: int | None) -> Search:
    require_known([search], SEARCHES, "search", "search=")
    spm, mode = SPMRule(), DCM_MODE if for_dcm else ModeRule()
    if max_iterations is not None:
        spm, mode = replace(spm, max_iterations=max_iterations), replace(mode, max_iterations=max_iterations)
    if search == "spm":
        return (spm,)
    return (spm, mode) if search == "default" and for_dcm else (mode,)
