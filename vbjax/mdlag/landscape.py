"""mDLAG's rounds: closed-form updates, then L-BFGS on everything at once with q(X) at its optimum."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from scipy.optimize import minimize

from vbjax.core.arrays import Floats
from vbjax.gfa import bound
from vbjax.gfa.bound import Message, Statistics
from vbjax.gfa.groups import Groups
from vbjax.gfa.observation import Observation
from vbjax.gfa.search import Landscape, Point
from vbjax.inference.compilation import compiled
from vbjax.mdlag import time_domain
from vbjax.mdlag.batches import Batches
from vbjax.mdlag.chart import Chart, Limits
from vbjax.mdlag.echoes import echoes
from vbjax.mdlag.frequency_domain import Coefficients, tapered
from vbjax.mdlag.kernels import KERNELS, Processes
from vbjax.mdlag.time_domain import Trials

STEPS, RELEVANCE_STEPS = 25, 8
STALL = 5  # a round ends early once this many steps gain a tenth of the tolerance
FIRST_TIMESCALE = 2.0
ECHOES = 2  # tried at each peak


class Dynamic(Landscape):
    tolerance = 1e-2

    def __init__(self, groups: Groups, capacity: int, kernel: str, limits: Limits, method: str, taper: bool) -> None:
        super().__init__(groups)
        self.capacity, self.kernel, self.limits, self.method = max(capacity, 1), kernel, limits, method
        if taper:
            self.centred = tapered(self.centred, groups.trial_lengths)
        self.weigh(np.ones(len(groups.trial_lengths)))

    def weigh(self, weights: Floats) -> None:
        """Count each trial this many times."""
        lengths, membership = self.groups.trial_lengths, self.groups.membership
        by_sample = np.repeat(weights, lengths)
        self.totals = self.totals._replace(
            counts=np.full(len(membership), by_sample.sum()),
            sums=by_sample @ self.centred,
            squares=by_sample @ self.centred**2,
        )
        kind = Trials if self.method == "time" else Coefficients
        self.data = jax.device_put(kind.of(self.centred, lengths, weights, membership))

    def first_processes(self, latents: int, random: np.random.Generator) -> Processes:
        """Frequencies start apart, and away from zero, where their gradient vanishes."""
        frequencies = KERNELS[self.kernel][1] * random.uniform(0.02, 0.2, latents)
        timescales = np.full(latents, min(FIRST_TIMESCALE, self.limits.timescale))
        return Processes(timescales, frequencies, np.zeros((len(self.groups.sizes), latents)))

    def at(self, observation: Observation, processes: Processes) -> Point:
        message = Message.of(observation, self.totals.centres).padded(self.capacity)
        arguments = self.data, message, processes.padded(self.capacity)
        found = compiled(_evidence, (self.kernel,), *arguments)(*arguments)
        value, (slopes, by_processes) = jax.tree.map(np.asarray, found)
        kept = slice(observation.latents)
        # The evidence's gradients by the message are the moments of q(X).
        moments = -slopes.precisions - slopes.precisions.mT
        statistics = Statistics(value, moments, slopes.weights, -slopes.shifts).keeping(kept)
        elbo = bound.elbo(observation, self.totals, value)
        return Point(observation, processes, statistics, elbo, by_processes.keeping(kept))

    def climb(self, point: Point) -> Point:
        observation = bound.updated(point.observation, self.totals, point.statistics, RELEVANCE_STEPS)
        best = origin = self.at(observation, point.processes)
        if not observation.latents or not np.isfinite(origin.elbo):
            return origin
        chart, heights = Chart(origin, self.totals, self.kernel, self.limits), [origin.elbo]

        def loss(step: Floats) -> tuple[float, Floats]:
            nonlocal best
            trial = self.at(*chart.place(step)) if step.any() else origin
            if not np.isfinite(trial.elbo):
                return np.inf, np.zeros_like(step)
            best = trial if trial.elbo > best.elbo else best
            return origin.elbo - trial.elbo, -chart.gradient(step, trial)

        def stop_if_stalled(_: Floats) -> None:
            heights.append(best.elbo)
            if len(heights) > STALL and best.elbo - heights[-1 - STALL] < self.tolerance / 10:
                raise StopIteration

        options = {"maxiter": STEPS, "maxcor": STEPS, "ftol": 0, "gtol": 1e-4, "maxls": 6}
        minimize(
            loss,
            np.zeros(chart.size),
            jac=True,
            method="L-BFGS-B",
            bounds=chart.bounds,
            options=options,
            callback=stop_if_stalled,
        )
        return best

    def changes(self, point: Point) -> Iterator[Point]:
        own, reach = point.observation, min(self.limits.delay, max(self.groups.trial_lengths))
        if own.latents:
            for echo in echoes(self.groups, self.centred, own, point.processes, reach)[:ECHOES]:
                yield self.at(self._around(echo.loadings, own.offsets, own.precisions), echo.processes)
        yield from super().changes(point)


def latent_means(observation: Observation, processes: Processes, kernel: str, groups: Groups, is_seen: Any) -> Floats:
    """(samples, groups, latents), given only the groups that are seen. It is exact, whichever method made the fit."""
    if not observation.latents:
        return np.zeros((len(groups.values), len(is_seen), 0))
    time_domain.require_room(groups, observation.latents)
    lengths, message = groups.trial_lengths, Message.of(observation, observation.offsets)
    message = message._replace(precisions=message.precisions * is_seen[:, None, None])
    data = Trials.of(groups.values - observation.offsets, lengths, np.ones(len(lengths)), groups.membership)
    arguments = data, message, processes
    return Batches.of(lengths).scattered(compiled(_means, (kernel,), *arguments)(*arguments))


def _evidence(kernel: str, data: Any, message: Message, processes: Processes) -> Any:
    return data.evidence(kernel, message, processes)


def _means(kernel: str, data: Trials, message: Message, processes: Processes) -> Any:
    return data.means(kernel, message, processes)
