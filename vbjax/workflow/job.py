"""The searches of one call: checked, run, and run again where a sibling shows that they stopped short."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from functools import cache
from itertools import compress
from threading import Lock
from typing import Any

import numpy as np

from vbjax.core.errors import require_count
from vbjax.core.fit import Fit, with_model
from vbjax.core.latent import LatentModel
from vbjax.core.progress import shown
from vbjax.core.study import Key
from vbjax.inference import batching, starts
from vbjax.inference.driver import Search
from vbjax.inference.problem import Task
from vbjax.inference.results import conclude
from vbjax.workflow import siblings
from vbjax.workflow.families import Tasks, for_prepared_data, rules, search_for

RESTART_ROUNDS = 3
Warm = Fit | Mapping[str, Any] | None

_latent_turn = Lock()  # batched factorisations from two threads, as on a Dask worker, can deadlock


class Job:
    """The searches of one call. Input is checked as it is added, before any iteration."""

    def __init__(self, search: str, starts: int, seed: int, max_iterations: int | None) -> None:
        for name, count in ("starts", starts), ("max_iterations", 1 if max_iterations is None else max_iterations):
            require_count(name, count)
        require_count("seed", seed, 0)
        rules(False, search, max_iterations)  # refuse an unknown search at once
        self.settings: dict[str, Any] = {
            "search": search,
            "starts": starts,
            "seed": seed,
            "max_iterations": max_iterations,
        }
        self.build: Callable[[Any, Any], Task] = Tasks()
        self.threads: int | None = None  # by default, one for each core
        self.rejected: dict[Key, ValueError] = {}  # bad input that shows only when the model runs, such as an index
        self.keys: list[Key] = []
        self.tasks: list[Task] = []
        self.searches: list[Search] = []
        self.latent: dict[Key, Callable[[], Any]] = {}
        self._bare = cache(for_prepared_data)
        self._whole_models: dict[Key, Any] = {}

    def add(self, key: Key, model: Any, data: Any, start: Warm) -> None:
        if isinstance(model, LatentModel):
            self.latent[key] = model.fitting(data, start, self.settings)
            return
        task = self.build(model, data)
        first = task if start is None else starts.warm(task, start)
        for attempt in [first, *starts.scattered(task, self.settings["starts"] - 1, self.settings["seed"])]:
            self.keys.append(key)
            self.tasks.append(attempt)
            self.searches.append(search_for(model, self.settings["search"], self.settings["max_iterations"]))

    def add_again(self, key: Key, model: Any, data: Any, start: Warm) -> None:
        """For an earlier fit's data, which the model has prepared already."""
        self.add(key, self._bare(model), data, start)
        if self._bare(model) is not model:
            self._whole_models[key] = model

    def run(self, progress: bool | None, skip: Collection[Key] = ()) -> dict[Key, Fit]:
        wanted = [key not in skip for key in self.keys]
        keys, tasks, searches = (list(compress(column, wanted)) for column in (self.keys, self.tasks, self.searches))
        fits = self._solve(keys, tasks, searches, progress) if tasks else {}  # type: ignore[arg-type]
        if latent := [key for key in self.latent if key not in skip]:
            with _latent_turn:
                fits |= {key: self.latent[key]() for key in shown(latent, len(latent), progress)}
        return fits

    def run_all(self) -> dict[Key, Fit]:
        """For callers that need every fit: bad input raises."""
        fits = self.run(progress=False)
        for error in self.rejected.values():
            raise error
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
        outcomes = batching.run(tasks, searches, self.threads)
        for index, outcome in shown(outcomes, len(tasks), progress):
            try:
                key, result = keys[index], conclude(tasks[index], searches[index], outcome, self.settings)
            except ValueError as error:
                self.rejected[keys[index]] = error
                continue
            if key not in best or np.nan_to_num(best[key].free_energy, nan=-np.inf) < result.free_energy:
                best[key] = with_model(result, self._whole_models[key]) if key in self._whole_models else result
        return best
