"""`check`: whether variational Laplace was right about a fit."""

from concurrent.futures import ThreadPoolExecutor
from numbers import Real
from typing import Any

import numpy as np
from joblib import cpu_count

from vbjax.core.errors import require_count
from vbjax.core.fit import Fit, Status
from vbjax.core.progress import shown
from vbjax.core.study import Key, Study
from vbjax.core.threads import on_one_thread
from vbjax.inference.sampling import evidence, modes
from vbjax.inference.sampling.target import Target
from vbjax.workflow.draws import Draws
from vbjax.workflow.reopening import modes_of, require_fit, task_of
from vbjax.workflow.study_checks import StudyCheck
from vbjax.workflow.verdicts import Check, findings, shortfall

LARGEST_EFFORT = 64


@on_one_thread
def check(fit: Any, *, seed: int = 0, effort: float = 1.0, progress: bool | None = None) -> Any:
    """Sample the exact posterior, and say whether the fit's evidence, means and intervals hold.

    Args:
        fit: a fit, which gives a `Check`; or a study, which gives one for each fit and says whether the winner changes.
        effort: multiplies the number of draws, from 1 to 64. Four times as many halve the standard error.
        progress: for a study, whether to show a progress bar. By default it shows in a terminal or a notebook.
    """
    if not (isinstance(effort, Real) and 1 <= effort <= LARGEST_EFFORT):
        raise ValueError(f"effort must be a number from 1 to {LARGEST_EFFORT}; got {effort!r}.")
    require_count("seed", seed, 0)
    if isinstance(fit, Study):
        return _check_study(fit, seed, effort, progress)
    require_fit(fit, "check")
    return _check(fit, seed, effort)


def _check(fit: Fit, seed: int, effort: float) -> Check:
    if fit.status is Status.FAILED:
        return Check(findings={"unchecked": f"The fit failed. {fit.reason}"})
    target = Target(task_of(fit))
    # Subjects get their own draws, so that their errors do not add up in a group's evidence.
    random = np.random.default_rng([seed, int(fit.fingerprint, 16)])
    if len(target.free):
        peaks = modes_of(fit, target, seed, scatter=True)
        found, best = evidence.estimate(target, peaks, effort, random), max(peaks, key=lambda mode: mode.free_energy)
    else:
        best = modes.Mode(fit.free_energy, *target.prior)
        found, peaks = evidence.without_unknowns(target, random), [best]
    # A file's F may be relative, or defined otherwise, so the mode above its answer stands for it.
    lead = best.free_energy - (peaks[0] if fit.status is Status.STORED else fit).free_energy
    common: dict[str, Any] = {
        "free_energy": fit.free_energy,
        "pareto_k": found.pareto_k,
        "method": found.method,
        "best_mode": Draws.at(fit, target.task, target.full(best.mean)).parameters,
    }
    if found.problem:
        unchecked = {"unchecked": f"{found.problem} Try a larger effort, or vb.sample."}
        return Check(findings=unchecked | shortfall(lead), **common)
    draws = Draws.at(fit, target.task, target.full(found.points))
    elsewhere = float(np.mean(modes.mixture(peaks).nearest(found.points) > 0)) if len(peaks) > 1 else 0.0
    return Check(
        findings=findings(fit, found.log_evidence, draws.belief, elsewhere, lead),
        log_evidence=found.log_evidence,
        standard_error=found.standard_error,
        runs=found.runs,
        draws=draws,
        **common,
    )


def _check_study(study: Study, seed: int, effort: float, progress: bool | None) -> StudyCheck:
    def one(key: Key) -> Check | ValueError:
        entry = study.entries[key]
        if isinstance(entry, str):
            return Check(findings={"unchecked": f"It was not fitted: {entry}"})
        require_fit(entry, "check")
        try:
            return _check(entry, seed, effort)
        except ValueError as error:
            return error

    # Each check that runs chains keeps two cores busy.
    pool = ThreadPoolExecutor(max(1, cpu_count() // 2))
    try:
        results = shown(pool.map(one, study.entries), len(study.entries), progress)
        found = dict(zip(study.entries, results, strict=True))
    finally:
        pool.shutdown(cancel_futures=True)
    errors = {key: error for key, error in found.items() if isinstance(error, ValueError)}
    if errors and len(errors) == len(found):
        raise next(iter(errors.values()))
    checks: Any = found | {key: Check(findings={"unchecked": str(error)}) for key, error in errors.items()}
    return StudyCheck(study, checks)
