"""Stochastic models. A filter integrates the states out, so F is comparable with a deterministic model's.

Every noise precision changes the filter, so the log precisions join the parameters as coordinates. The curvature is the
Fisher information of the one-step forecasts. For a Gaussian one with mean m and covariance S it is
dm' S^-1 dm + tr(S^-1 dS S^-1 dS) / 2, and for classes with probabilities p it is the sum of dp dp' / p.
"""

from collections.abc import Sequence
from functools import partial
from math import lgamma, log
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.core.noise import Precision
from vbjax.inference.problem import Axes, Linearisation, Prediction, Terms
from vbjax.inference.smoothing import smooth
from vbjax.inference.user import steps
from vbjax.inference.user.densities import Densities, without_stand_ins
from vbjax.inference.user.design import Design
from vbjax.inference.user.filtering import Filtered, Forecast, run_filter
from vbjax.inference.user.functions import Functions


class LogPrecisions(NamedTuple):
    """One per source, and then the states'. A Gamma prior is a correction to a Gaussian that stands in for it."""

    axes: Axes
    shape: Any
    rate: Any
    constant: Any
    stand_ins: Any  # (coordinates,)

    @classmethod
    def of(cls, priors: Sequence[Precision], variances: Floats, first: int) -> tuple["LogPrecisions", Floats]:
        """Takes coordinates from `first` on. Also gives the variances with theirs filled in."""
        directions, gammas = np.zeros((len(priors), len(variances))), np.zeros((3, len(priors)))
        variances, stand_ins = variances.copy(), np.zeros_like(variances)
        for index, prior in enumerate(priors):
            directions[index, first + index] = prior.family != "fixed"
            variances[first + index] = prior.parameters[1]
            if prior.family == "gamma":
                shape, rate = prior.parameters
                gammas[:, index] = shape, rate, shape * log(rate) - lgamma(shape)
                variances[first + index] = stand_ins[first + index] = 1 / shape
        axes = Axes(np.log([prior.value for prior in priors]), directions)
        return cls(axes, gammas[0], gammas[1], gammas[2], stand_ins), variances

    def terms(self, coordinates: Array) -> tuple[Terms, Terms]:
        logs, directions = self.axes(coordinates), self.axes.directions
        pull = self.rate * jnp.exp(logs)
        value = jnp.sum(self.shape * logs - pull + self.constant)
        gammas = Terms(value, (self.shape - pull) @ directions, directions.T * pull @ directions)
        return gammas, without_stand_ins(self.stand_ins, coordinates)


class Stochastic(NamedTuple):
    functions: Functions
    axes: Axes  # -> (runs, elements)
    densities: Densities | None
    log_precisions: LogPrecisions

    def _filter(self, coordinates: Array, design: Design) -> Filtered:
        precisions = jnp.exp(self.log_precisions.axes(coordinates))
        return steps.over_runs(
            lambda parameters, run: run_filter(self.functions, parameters, precisions[:-1], precisions[-1], run),
            self.axes(coordinates),
            design,
        )

    def _priors(self, coordinates: Array) -> tuple[Terms, ...]:
        return self.log_precisions.terms(coordinates) + (self.densities.terms(coordinates) if self.densities else ())

    def predict(self, coordinates: Array, design: Design) -> Prediction:
        logs = steps.masked(_is_observed(design), self._filter(coordinates, design).forecast.log_evidence)
        return Prediction((), logs.sum() + sum(term.value for term in self._priors(coordinates)))

    def linearise(self, coordinates: Array, design: Design) -> Linearisation:
        def forecasts(at: Array) -> tuple[Forecast, tuple[Array, Array]]:
            filtered = self._filter(at, design)
            return filtered.forecast, (filtered.forecast.log_evidence, filtered.weight)

        found = jax.jacfwd(forecasts, has_aux=True)(coordinates)
        slopes, (logs, weight) = jax.tree.map(partial(steps.masked, _is_observed(design)), found)
        scaled = jnp.einsum("rtij,rtjkp->rtikp", weight, slopes.covariance)
        information = (
            jnp.einsum("rtip,rtij,rtjq->pq", slopes.mean, weight, slopes.mean)
            + jnp.einsum("rtikp,rtkiq->pq", scaled, scaled) / 2
            + jnp.einsum("rtip,rtiq->pq", slopes.information_root, slopes.information_root)
        )
        value, gradient = logs.sum(), slopes.log_evidence.sum((0, 1))
        return Linearisation((), (), (Terms(value, gradient, information), *self._priors(coordinates)))

    def report(self, coordinates: Array, covariance: Array, extras: None, design: Design) -> steps.Report:
        """The smoother's moments given the parameters, plus what the parameters' own uncertainty adds."""
        parameters = self.axes(coordinates)
        shape = design.moves.shape + self.functions.initial(parameters[0]).shape

        def shown(flat_states: Array, parameters: Array) -> tuple[Array, ...]:
            predictions = steps.observe_all(self.functions, flat_states.reshape(shape), parameters, design)
            return steps.expectations(self.functions, predictions)

        def outputs(at: Array) -> tuple[Any, Any]:
            means, *moments = steps.over_runs(smooth, self._filter(at, design).moments)
            return (means, shown(means, self.axes(at))), (means, *moments)

        (slopes, shown_slopes), (means, given, lagged) = jax.jacfwd(outputs, has_aux=True)(coordinates)
        # Each step's prediction depends on its own state alone, so one shift of all steps gives every slope.
        by_state = jax.jacfwd(lambda shift: shown(means + shift, parameters))(jnp.zeros(means.shape[-1]))
        sds = tuple(
            jnp.sqrt(steps.spread(own, covariance) + jnp.einsum("rt...i,rtij,rt...j->rt...", local, given, local))
            for own, local in zip(shown_slopes, by_state, strict=True)
        )
        total = given + slopes @ covariance @ slopes.mT
        lagged += slopes @ covariance @ jnp.roll(slopes, -1, axis=1).mT
        states, directions = means.reshape(shape), self.log_precisions.axes.directions
        predictions = steps.observe_all(self.functions, states, parameters, design)
        return steps.Report(
            expectations=steps.expectations(self.functions, predictions),
            expectation_sds=sds,
            log_likelihoods=steps.log_likelihoods(self.functions, predictions, design),
            bad_index=steps.bad_indices(self.functions, states, parameters, design),
            is_steep=steps.are_steep(shown_slopes),
            states=states,
            state_sd=jnp.sqrt(jnp.diagonal(total, axis1=-2, axis2=-1)).reshape(shape),
            state_covariance=total,
            lagged_state_covariance=lagged,
            log_precisions=(self.log_precisions.axes(coordinates), steps.spread(directions, covariance)),
        )


def _is_observed(design: Design) -> Array:
    return jnp.stack([seen.reshape(*seen.shape[:2], -1).any(-1) for seen in design.observed.values()]).any(0)
