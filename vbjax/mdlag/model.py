"""The mDLAG model, and the two phases of its fit."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from vbjax.core.errors import require_known
from vbjax.gfa.groups import Groups
from vbjax.gfa.model import GFA
from vbjax.gfa.result import GFAFit
from vbjax.gfa.search import Point, Search
from vbjax.mdlag import simulation, time_domain, trials
from vbjax.mdlag.chart import Limits
from vbjax.mdlag.kernels import KERNELS
from vbjax.mdlag.landscape import Dynamic
from vbjax.mdlag.result import MDLAGFit

METHODS = ("time", "frequency")
# The frequency method gives the exact one a start, unless that is cheap anyway: on short trials it spends latents on
# their ends, and can lead to another peak.
SHORT_TRIAL, FEW_SERIES = 64, 64  # bins; groups times latents
ROUGH_TOLERANCE = 0.5  # for the frequency phase, when it is only a start


@dataclass(frozen=True)
class MDLAG(GFA):
    """Delayed latents across multiple groups (Gokcen et al. 2023): GFA whose latents are Gaussian processes in time.

    Each latent has a timescale, and reaches each group after its own delay. A larger delay means later.

    Args:
        latents: the most that there may be. Those that the data do not need are deleted, so start with a few spare.
        bin_width: the unit of timescales and delays. By default it is the data's own, or else one bin.
        kernel: "rbf" or "exp"; or "sg" or "expcos", which are those times a cosine with a learned frequency.
        method: "time" is exact. "frequency" is far faster for long trials and many groups, where it gives the other a
            start, but its timescales and delays are too small unless trials are many timescales long.
        taper: for the frequency method, whether to weigh each trial by a Hamming window, which lessens that bias.
        max_timescale, max_delay: by default a typical trial's duration, and half of it.
    """

    bin_width: float | None = None
    kernel: str = "rbf"
    method: str = "time"
    taper: bool = False
    max_timescale: float | None = None
    max_delay: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_known([self.kernel], KERNELS, "kernel", "MDLAG")
        require_known([self.method], METHODS, "method", "MDLAG")
        if self.taper and self.method != "frequency":
            raise ValueError('taper is for method="frequency"; the time domain has no bias for it to lessen.')
        for name in "bin_width", "max_timescale", "max_delay":
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and 0 < float(value) < np.inf):
                raise ValueError(f"{name} must be a positive number; got {value!r}.")

    def prepare(self, data: Any, like: Groups | None = None) -> Groups:
        groups = trials.prepare(data, features_axis=None if like is None else -1)
        width = self.bin_width or (like and like.bin_width) or groups.bin_width or 1.0
        if not np.isclose(groups.bin_width or width, width, atol=0):
            raise ValueError(f"The model has bin_width={width:g}, but the data were binned at {groups.bin_width:g}.")
        return replace(groups, bin_width=float(width))

    def simulate(self, parameters: Any, data: Any, seed: int) -> dict[Hashable, Any]:
        if isinstance(data, Mapping | Groups):
            groups = self.prepare(data)
            return simulation.simulate(parameters, groups.lengths, groups.bin_width or 1.0, self.kernel, seed)
        return simulation.simulate(parameters, data, self.bin_width or 1.0, self.kernel, seed)

    def fitting(self, data: Any, start: Any, settings: Mapping[str, Any]) -> Callable[[], GFAFit]:
        groups = self.prepare(data)
        if max(groups.trial_lengths) < 3:
            raise ValueError("mDLAG needs trials of at least 3 bins; for independent samples use vb.gfa.GFA.")
        if isinstance(start, MDLAGFit) and start.model.kernel != self.kernel:
            raise ValueError(f"start has the kernel {start.model.kernel!r}, and this model has {self.kernel!r}.")
        if self.method == "time":
            time_domain.require_room(groups, self.latents, is_for_a_fit=True)
        return super().fitting(groups, start, settings)

    def limits(self, groups: Groups) -> Limits:
        width, lengths = groups.bin_width or 1.0, groups.trial_lengths
        typical = float(np.median(np.repeat(lengths, lengths)))
        return Limits(
            timescale=self.max_timescale / width if self.max_timescale else typical,
            delay=self.max_delay / width if self.max_delay else typical / 2,
        )

    def landscape(self, groups: Groups, latents: int, method: str) -> Dynamic:
        return Dynamic(groups, latents, self.kernel, self.limits(groups), method, self.taper)

    def _climber(self, groups: Groups, latents: int) -> Callable[[Search, Any, np.random.Generator], Point]:
        def climb(search: Search, start: MDLAGFit | None, random: np.random.Generator) -> Point:
            if start is not None:
                landscape = self.landscape(groups, latents, self.method)
                added = self._added(start)
                processes = start.processes.followed_by(landscape.first_processes(added, random))
                return search.best(landscape, landscape.start(added, processes, random, start.observation))
            is_cheap = max(groups.trial_lengths) <= SHORT_TRIAL and len(groups.sizes) * latents <= FEW_SERIES
            first = self.landscape(groups, latents, self.method if is_cheap else "frequency")
            point = first.start(self.latents, first.first_processes(self.latents, random), random)
            if first.method == self.method:
                return search.best(first, point)
            first.tolerance = ROUGH_TOLERANCE
            point = Search(search.max_rounds).best(first, point)
            exact = self.landscape(groups, point.observation.latents, "time")
            return search.best(exact, exact.at(point.observation, point.processes))

        return climb

    def _result(self, point: Point, fields: dict[str, Any]) -> MDLAGFit:
        if self.method == "frequency":
            fields["reason"] += " The frequency method's timescales and delays are too small on short trials."
        result = MDLAGFit(model=self, kept=self.method, processes=point.processes, **fields)
        return replace(result, reason=result.reason + result.limits_reached())
