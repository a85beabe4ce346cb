"""Group factor analysis, and the course of a fit, which mDLAG shares."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from vbjax.core.errors import listed
from vbjax.core.fit import Status
from vbjax.core.latent import LatentModel
from vbjax.core.threads import on_one_thread
from vbjax.gfa import samples, simulation
from vbjax.gfa.groups import Groups
from vbjax.gfa.landscape import Static
from vbjax.gfa.result import GFAFit
from vbjax.gfa.search import Point, Search

MOST_LATENTS = 200
ROUNDS = 2000


@dataclass(frozen=True)
class GFA(LatentModel):
    """Group factor analysis (Klami et al. 2015): latents x ~ N(0, I) that any subset of the groups may share.

    Args:
        latents: the most that there may be. Those that the data do not need are deleted, so start with a few spare.
    """

    latents: int = 10

    def __post_init__(self) -> None:
        if not isinstance(self.latents, Integral) or not 1 <= self.latents <= MOST_LATENTS:
            raise ValueError(f"latents must be a whole number from 1 to {MOST_LATENTS}; got {self.latents!r}.")

    def prepare(self, data: Any, like: Groups | None = None) -> Groups:
        """New data must be `like` the fitted ones, which settles which axis holds the features."""
        return samples.prepare(data, features_axis=None if like is None else -1)

    def simulate(self, parameters: Any, data: Any, seed: int) -> dict[Hashable, Any]:
        count = data if isinstance(data, Integral) else len(self.prepare(data).values)
        truth, random = simulation.Truth.of(parameters), np.random.default_rng(seed)
        return truth.observed(random.standard_normal((count, 1, truth.latents)), None, random)

    def fitting(self, data: Any, start: Any, settings: Mapping[str, Any]) -> Callable[[], GFAFit]:
        if settings["search"] != "default":
            raise ValueError(f"search={settings['search']!r} is for Laplace models; {type(self).__name__} has its own.")
        groups = self.prepare(data)
        if len(groups.values) < 3:
            raise ValueError(f"A fit needs at least 3 samples; got {len(groups.values)}.")
        groups.require_variation()
        if start is not None and (
            type(getattr(start, "model", None)) is not type(self) or start.data.features != groups.features
        ):
            raise ValueError(f"start must be a {type(self).__name__} fit of the same groups and features.")
        return partial(self._fit, groups, start, dict(settings))

    @on_one_thread
    def _fit(self, groups: Groups, start: GFAFit | None, settings: dict[str, Any]) -> GFAFit:
        climb, ends = self._climber(groups, max(self.latents, start.latent_count if start else 0)), []
        for attempt, random in enumerate(np.random.default_rng(settings["seed"]).spawn(settings["starts"])):
            search = Search(settings["max_iterations"] or ROUNDS)
            ends.append((climb(search, None if attempt else start, random), search))
        point, search = max(ends, key=lambda end: np.nan_to_num(end[0].merit, nan=-np.inf))
        point = point.in_order()
        if not np.isfinite(point.elbo):
            status, reason = Status.FAILED, "The ELBO is not finite; look for features of extreme size."
        elif search.was_cut_short:
            status, reason = Status.ITERATION_LIMIT, "The ELBO was still rising; raise max_iterations."
        else:
            status, reason = Status.CONVERGED, "The ELBO has stopped rising."
        if point.observation.latents >= self.latents:
            reason += " Every latent is in use, so the data may hold more."
        if mixed := [name for name, own in groups.columns.items() if np.ptp(point.observation.priors.weights[own])]:
            reason += f" The features of {listed(mixed)} differ widely in spread, so each counts relative to its own."
        fields = {
            "free_energy": point.elbo,
            "status": status,
            "reason": reason,
            "trace": np.array(search.elbos),
            "latent_trace": np.array(search.latents),
            "settings": settings | {"start_scores": tuple(end.score for end, _ in ends)},
            "data": groups,
            "observation": point.observation,
        }
        return self._result(point, fields)

    def _climber(self, groups: Groups, latents: int) -> Callable[[Search, Any, np.random.Generator], Point]:
        """(the search's record, an earlier fit or None, random numbers) -> the best point from there."""
        landscape = Static(groups, latents)

        def climb(search: Search, start: GFAFit | None, random: np.random.Generator) -> Point:
            if start is None:
                return search.best(landscape, landscape.fresh(self.latents, None, random))
            return search.best(landscape, landscape.resumed(start.observation, None))

        return climb

    def _result(self, point: Point, fields: dict[str, Any]) -> GFAFit:
        return GFAFit(model=self, kept="elbo", **fields)
