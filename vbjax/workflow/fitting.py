"""`fit` and `fit_many`."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
from tqdm.auto import tqdm

from vbjax.core.errors import FitWarning
from vbjax.core.fit import Fit
from vbjax.core.latent import LatentModel
from vbjax.core.study import Key, Study
from vbjax.inference import batching, starts
from vbjax.inference.driver import Search
from vbjax.inference.problem import Task
from vbjax.inference.results import conclude
from vbjax.io.collection import Collection
from vbjax.workflow import siblings
from vbjax.workflow.families import Tasks, is_dcm, rules

NAMED_IN_A_WARNING = 10
RESTART_ROUNDS = 3
Warm = Fit | Mapping[str, Any] | None


def fit(
    model: Any,
    data: Any,
    *,
    search: str = "default",
    start: Warm = None,
    starts: int = 1,
    seed: int = 0,
    max_iterations: int | None = None,
) -> Any:
    """Invert a model: by variational Laplace, or for GFA and mDLAG by maximising their own bound.

    Bad input raises. A fit that fails or does not converge is returned with its status, and warns.

    Args:
        search: "mode" runs to the fixed point, and "spm" is SPM's ascent. The default for a `vb.Model` is "mode". For
            a DCM it is "spm" and then "mode", whose answer is kept only if its F is more than 1 nat higher.
        start: an earlier fit, or parameters in natural units. The default is the prior mean.
        starts: how many searches to run. All but the first start at draws from the prior; the highest F is kept.
        seed: for those draws.
        max_iterations: for each step rule; by default 128 for "spm" and 256 for "mode".
    """
    job = Job(search, starts, seed, max_iterations)
    job.add(("", ""), model, data, start)
    fits = job.run(progress=False)
    if job.rejected:
        raise job.rejected["", ""]
    (result,) = fits.values()
    if not result.converged:
        warnings.warn(f"The fit did not converge ({result.status}). {result.reason}", FitWarning, stacklevel=2)
    return result


def fit_many(
    models: Any,
    data: Any = None,
    *,
    search: str = "default",
    start: Warm | Study = None,
    starts: int = 1,
    seed: int = 0,
    max_iterations: int | None = None,
    restart: bool = True,
    progress: bool | None = None,
) -> Study:
    """Fit every model to every subject, on all cores or on the GPU.

    The results are those of separate fits, except where another model of the same data shows that a fit stopped short.
    That fit is run again from the other's solution, and replaced if its F rises by more than 1 nat.

    A subject whose data cannot be used, or whose fit fails, is named in a warning and in `study.failures`, and the
    others finish. A model that suits no subject raises.

    Args:
        models: models by name, or one model. Or a collection from `vb.io.read_gcm` or `vb.io.read_dcms`, which holds
            the data too.
        data: data by subject or by (subject, visit). A list is numbered from 0.
        start: as for `fit`, or an earlier study whose fits are matched by subject and model.
        restart: whether to run such fits again. Under `search="spm"` none is.
        progress: whether to show a progress bar. By default it shows in a terminal or a notebook.
    """
    job = Job(search, starts, seed, max_iterations)
    entries: dict[Key, Fit | str] = {}
    errors: dict[Hashable, Exception] = {}
    for key, pair in _pairs(models, data).items():
        entries[key] = pair if isinstance(pair, str) else ""
        if not isinstance(pair, str):
            warm = start.entries.get(key) if isinstance(start, Study) else start
            try:
                job.add(key, *pair, None if isinstance(warm, str) else warm)
            except (ValueError, TypeError) as error:
                entries[key] = str(error)
                error.add_note(f"(subject {key[0]!r}, model {key[1]!r})")
                errors.setdefault(key[1], error)
    if not isinstance(models, Collection):
        for name in errors.keys() - {name for _, name in [*job.keys, *job.latent]}:
            raise errors[name]

    fits = job.run(progress)
    fitted = {name for _, name in fits}
    for key, rejection in job.rejected.items():
        if key[1] not in fitted:
            raise rejection
        entries[key] = str(rejection)
    if restart and search != "spm":
        fits |= job.restarted(fits, progress)
    study = Study(entries | fits)
    warn_of_failures(study)
    return study


def warn_of_failures(study: Study) -> None:
    if failures := study.failures:
        lines = [f"  {subject}, {name}: {reason}" for (subject, name), reason in failures.items()][:NAMED_IN_A_WARNING]
        heading = f"{len(failures)} of {len(study.entries)} fits are absent or did not converge (see study.failures):"
        warnings.warn("\n".join([heading, *lines]), FitWarning, stacklevel=3)


def _pairs(models: Any, data: Any) -> dict[Key, tuple[Any, Any] | str]:
    """The model and data of each entry, or why it could not be read."""
    if isinstance(models, Collection):
        if data is not None:
            raise TypeError("A collection holds its own data; to use other data, pass collection.models.")
        return {key: item if isinstance(item, str) else (item.model, item.data) for key, item in models.entries.items()}
    if not isinstance(data, Mapping | list | tuple):
        raise TypeError(f"fit_many needs data by subject, as in {{'sub-01': data}}; got {type(data).__name__}.")
    models, data = _by_name(models), _by_name(data)
    if not models or not data:
        raise ValueError(f"fit_many needs at least one model and one subject; got {len(models)} and {len(data)}.")
    for model in models.values():
        if not isinstance(model, LatentModel):
            is_dcm(model)
    if odd := [subject for subject in data if isinstance(subject, tuple) and len(subject) != 2]:
        raise ValueError(f"A key is a subject or (subject, visit); got {odd[0]!r}.")
    return {(subject, name): (model, own) for subject, own in data.items() for name, model in models.items()}


def _by_name(items: Any) -> Mapping[Hashable, Any]:
    if isinstance(items, list | tuple):
        return dict(enumerate(items))
    return items if isinstance(items, Mapping) else {"model": items}


def _shown(fits: Any, total: int, progress: bool | None) -> Any:
    return tqdm(fits, total=total, unit="fit", disable=None if progress is None else not progress)


class Job:
    """The searches of one call. Input is checked as it is added, before any iteration."""

    def __init__(self, search: str, starts: int, seed: int, max_iterations: int | None) -> None:
        for name, count in ("starts", starts), ("max_iterations", 1 if max_iterations is None else max_iterations):
            if not isinstance(count, Integral) or count < 1:
                raise ValueError(f"{name} must be a whole number of at least 1; got {count!r}.")
        self.rules = {for_dcm: rules(for_dcm, search, max_iterations) for for_dcm in (False, True)}
        self.settings: dict[str, Any] = {
            "search": search,
            "starts": starts,
            "seed": seed,
            "max_iterations": max_iterations,
        }
        self.build = Tasks()
        self.rejected: dict[Key, ValueError] = {}  # bad input that shows only when the model runs, such as an index
        self.keys: list[Key] = []
        self.tasks: list[Task] = []
        self.searches: list[Search] = []
        self.latent: dict[Key, Callable[[], Any]] = {}

    def add(self, key: Key, model: Any, data: Any, start: Warm) -> None:
        if isinstance(model, LatentModel):
            self.latent[key] = model.fitting(data, start, self.settings)
            return
        task = self.build(model, data)
        first = task if start is None else starts.warm(task, start)
        for attempt in [first, *starts.scattered(task, self.settings["starts"] - 1, self.settings["seed"])]:
            self.keys.append(key)
            self.tasks.append(attempt)
            self.searches.append(self.rules[is_dcm(model)])

    def run(self, progress: bool | None) -> dict[Key, Fit]:
        fits = self._solve(self.keys, self.tasks, self.searches, progress) if self.tasks else {}
        if self.latent:
            fits |= {key: search() for key, search in _shown(self.latent.items(), len(self.latent), progress)}
        return fits

    def restarted(self, fits: dict[Key, Fit], progress: bool | None) -> dict[Key, Fit]:
        """The fits, with those that fell short of a sibling's solution run again from there."""
        places = {key: index for index, key in enumerate(self.keys) if key in fits}
        fits, fresh = {key: fits[key] for key in places}, set(fits)  # in the user's order, so that ties break alike
        for _ in range(RESTART_ROUNDS):
            wanted = {restart.key: restart for restart in siblings.restarts(fits, fresh)}
            if not wanted:
                break
            tasks = [starts.warm(self.tasks[places[key]], restart.start) for key, restart in wanted.items()]
            again = self._solve(list(wanted), tasks, [self.searches[places[key]] for key in wanted], progress)
            fresh = {key for key, result in again.items() if siblings.is_clear_gain(fits[key], result.free_energy)}
            for key in fresh:
                result, sibling = again[key], wanted[key].sibling
                note = f" Restarted from the solution of {sibling!r}; F had been {fits[key].free_energy:.2f}."
                settings = result.settings | {"restarted_from": sibling}
                fits[key] = replace(result, reason=result.reason + note, settings=settings)
        return fits

    def _solve(
        self, keys: list[Key], tasks: list[Task], searches: list[Search], progress: bool | None
    ) -> dict[Key, Fit]:
        best: dict[Key, Fit] = {}
        outcomes = batching.run(tasks, searches)
        for index, outcome in _shown(outcomes, len(tasks), progress):
            try:
                key, result = keys[index], conclude(tasks[index], searches[index], outcome, self.settings)
            except ValueError as error:
                self.rejected[keys[index]] = error
                continue
            if key not in best or np.nan_to_num(best[key].free_energy, nan=-np.inf) < result.free_energy:
                best[key] = result
        return best
