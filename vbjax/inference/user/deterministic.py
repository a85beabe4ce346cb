"""Static and deterministic models. Gaussian sources go to the driver as blocks, and the others as Fisher weights."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array

from vbjax.core.sources import Source
from vbjax.inference.problem import Axes, Linearisation, Prediction, Terms
from vbjax.inference.user import steps
from vbjax.inference.user.densities import Densities
from vbjax.inference.user.design import Design
from vbjax.inference.user.functions import Functions


def source_value(source: Source, prediction: Array, values: Array, observed: Array) -> Array:
    # Safe values go in first: a `where` afterwards would leave NaN in reverse-mode gradients.
    return steps.masked(observed, source.log_likelihood(steps.masked(observed, prediction), values)).sum()


def source_terms(source: Source, prediction: Array, jacobian: Array, values: Array, observed: Array) -> Terms:
    size = jacobian.shape[-1]
    gradients = steps.masked(observed, source.score(prediction, values)[..., None] * jacobian)
    root = steps.masked(observed, source.information_root(prediction, values, jacobian)).reshape(-1, size)
    return Terms(source_value(source, prediction, values, observed), gradients.reshape(-1, size).sum(0), root.T @ root)


class Deterministic(NamedTuple):
    functions: Functions
    axes: Axes  # -> (runs, elements)
    densities: Densities | None

    def _run(self, coordinates: Array, design: Design) -> tuple[tuple[Array, ...], Any]:
        parameters = self.axes(coordinates)
        states = steps.roll_out(self.functions, parameters, design)
        return steps.observe_all(self.functions, states, parameters, design), states

    def predict(self, coordinates: Array, design: Design) -> Prediction:
        rows, values = [], [term.value for term in self.densities.terms(coordinates)] if self.densities else []
        for (name, source), prediction in zip(self.functions.sources, self._run(coordinates, design)[0], strict=True):
            if source.family == "gaussian":
                rows.append(prediction.reshape(1, -1))
            else:
                values.append(source_value(source, prediction, design.values[name], design.observed[name]))
        return Prediction(tuple(rows), sum(values, jnp.zeros(())))

    def linearise(self, coordinates: Array, design: Design) -> Linearisation:
        jacobians, predictions = jax.jacfwd(lambda at: (self._run(at, design)[0],) * 2, has_aux=True)(coordinates)
        rows, slopes, terms = [], [], list(self.densities.terms(coordinates) if self.densities else ())
        for (name, source), prediction, jacobian in zip(self.functions.sources, predictions, jacobians, strict=True):
            values, observed, size = design.values[name], design.observed[name], len(coordinates)
            if source.family == "gaussian":
                rows.append(prediction.reshape(1, -1))
                slopes.append(jacobian.reshape(1, -1, size))
                continue
            terms.append(source_terms(source, prediction, jacobian, values, observed))
        return Linearisation(tuple(rows), tuple(slopes), tuple(terms))

    def report(self, coordinates: Array, covariance: Array, extras: None, design: Design) -> steps.Report:
        def outputs(at: Array) -> tuple[Any, Any]:
            predictions, states = self._run(at, design)
            shown = steps.expectations(self.functions, predictions), states
            return shown, (shown, predictions)

        jacobians, ((expectations, states), predictions) = jax.jacfwd(outputs, has_aux=True)(coordinates)
        sds, state_sd = jax.tree.map(lambda jacobian: jnp.sqrt(steps.spread(jacobian, covariance)), jacobians)
        bad_index = steps.bad_indices(self.functions, states, self.axes(coordinates), design)
        return steps.Report(
            expectations,
            sds,
            steps.log_likelihoods(self.functions, predictions, design),
            bad_index,
            steps.are_steep(jacobians[0]),
            states,
            state_sd,
        )
