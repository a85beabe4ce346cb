"""GFA's rounds: closed-form updates, then a rotation."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from vbjax.core.arrays import Floats
from vbjax.gfa import bound
from vbjax.gfa.bound import Message, Statistics
from vbjax.gfa.factors import Samples, Scatter
from vbjax.gfa.groups import Groups
from vbjax.gfa.observation import Cohorts, Observation, distinct_rows
from vbjax.gfa.rotation import best_rotation
from vbjax.gfa.search import Landscape, Point
from vbjax.inference.compilation import compiled

RELEVANCE_STEPS = 2
LEAST_TOLERANCE, TOLERANCE_PER_VALUE = 1e-4, 2e-9


class Static(Landscape):
    def __init__(self, groups: Groups, capacity: int) -> None:
        super().__init__(groups)
        centred, self.capacity = self.centred, capacity
        self.tolerance = max(LEAST_TOLERANCE, TOLERANCE_PER_VALUE * centred.size)
        data: Scatter | Samples
        if self.totals.counts.min() == len(centred) > centred.shape[1]:
            data = Scatter(centred.T @ centred, np.float64(len(centred)))
        else:
            data = Samples.of(centred, ~np.isnan(groups.values), self.cohorts)
        self.data = jax.device_put(data)

    def at(self, observation: Observation, processes: Any = None) -> Point:
        message = Message.of(observation, self.totals.centres).padded(self.capacity)
        found, moments = compiled(type(self.data).statistics, (), self.data, message)(self.data, message)
        kept = slice(observation.latents)
        statistics = Statistics(*map(np.asarray, found)).keeping(kept)
        elbo = bound.elbo(observation, self.totals, statistics.evidence)
        return Point(observation, None, statistics, elbo, np.asarray(moments)[kept, kept])

    def climb(self, point: Point) -> Point:
        observation = bound.updated(point.observation, self.totals, point.statistics, RELEVANCE_STEPS)
        if observation.latents:
            observation = observation.transformed(best_rotation(observation, point.extras, len(self.centred)))
        return self.at(observation)


def latent_means(observation: Observation, groups: Groups, is_seen: Any) -> Floats:
    """(samples, latents), given only the groups that are seen."""
    if not observation.latents:
        return np.zeros((len(groups.values), 0))
    # The new data have their own gaps, which split the fitted cohorts.
    fitted = observation.cohorts
    first, of_feature = distinct_rows(np.column_stack([fitted.of_feature, Cohorts.of(groups).of_feature]))
    cohorts = Cohorts(of_feature, groups.group_of_feature[first])
    observation = replace(observation, cohorts=cohorts, axes=observation.axes[fitted.of_feature[first]])
    observed = ~np.isnan(groups.values) & is_seen[groups.group_of_feature]
    data = Samples.of(np.where(observed, groups.values - observation.offsets, 0), observed, cohorts)
    message = Message.of(observation, observation.offsets)
    return np.array(compiled(Samples.posterior, (), data, message)(data, message)[0])
