"""Draws of a model's unknowns, by name, and their passage to and from a sampler's points."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats, Shape, pad
from vbjax.core.belief import Belief
from vbjax.core.fit import Fit
from vbjax.core.links import Marginals, half_width
from vbjax.core.noise import Precision
from vbjax.inference.problem import Task


@dataclass(frozen=True, eq=False, repr=False)
class Draws:
    """Every array starts with the same axes, such as (chains, draws).

    Attributes:
        vectors: the parameters in unconstrained space, laid out as `fit.posterior.vector`.
        noise, state_noise: precisions, as in the fit.
        nuisance: the noise's other unknowns, such as its autocorrelation, in unconstrained space.
    """

    fit: Fit
    vectors: Floats
    noise: dict[str, Floats]
    state_noise: Floats | None = None
    nuisance: Floats | None = None

    @classmethod
    def of_laplace(cls, fit: Fit, shape: Shape, random: np.random.Generator) -> "Draws":
        nuisance = getattr(fit, "nuisance", None)
        return cls(
            fit,
            gaussian_draws(fit.posterior, shape, random),
            {name: precision_draws(noise, shape, random) for name, noise in fit.noise.items()},
            None if fit.state_noise is None else precision_draws(fit.state_noise, shape, random),
            None if nuisance is None else gaussian_draws(nuisance, shape, random),
        )

    @classmethod
    def of_prior(cls, fit: Fit, task: Task, shape: Shape, random: np.random.Generator) -> "Draws":
        before = replace(fit, noise=fit.noise_prior, state_noise=fit.state_noise_prior)
        return replace(
            cls.of_laplace(before, shape, random),
            fit=fit,
            vectors=prior_draws(fit.model, fit.prior, shape, random),
            nuisance=None if task.nuisance is None else gaussian_draws(task.nuisance, shape, random),
        )

    @classmethod
    def at(cls, fit: Fit, task: Task, points: Floats) -> "Draws":
        """From points as `log_joint` takes them."""
        coordinates, logs = np.split(points, [len(task.problem.variances)], axis=-1)
        directions = task.prior.principal_axes[0]
        size, names, state_noise, nuisance = directions.shape[1], list(task.noise_prior), None, None
        if axes := _filter_precisions(task):
            names, logs = list(fit.model.sources), axes.offset + coordinates @ axes.directions.T
            state_noise = np.exp(logs[..., -1])
        if task.nuisance is not None:
            nuisance = _shifted(task.nuisance, coordinates[..., size : size + len(task.nuisance.free)])
            if fit.state_noise is not None:  # a stochastic DCM, whose precisions these are
                names, logs, state_noise = list(fit.noise), nuisance, np.exp(nuisance[..., -1])
        noise = {name: np.exp(logs[..., names.index(name)]) for name in fit.noise_prior}
        return cls(fit, _shifted(task.prior, coordinates[..., :size] @ directions.T), noise, state_noise, nuisance)

    def points(self, task: Task) -> Floats:
        """The reverse of `at`."""
        prior, shape = task.prior, self.vectors.shape[:-1]
        coordinates = (self.vectors - prior.vector)[..., prior.free] @ prior.principal_axes[0]
        if task.nuisance is not None and self.nuisance is not None:
            shifts = (self.nuisance - task.nuisance.vector)[..., task.nuisance.free]
            coordinates = np.concatenate([coordinates, shifts], axis=-1)
        coordinates = pad(coordinates, (*shape, len(task.problem.variances)))
        if axes := _filter_precisions(task):
            precisions: Any = [
                *(self.noise.get(name, np.ones(shape)) for name in self.fit.model.sources),
                self.state_noise,
            ]
            return coordinates + (np.log(np.stack(precisions, axis=-1)) - axes.offset) @ axes.directions
        return np.concatenate([coordinates, *(np.log(self.noise[name])[..., None] for name in task.noise_prior)], -1)

    def flattened(self) -> "Draws":
        """With one leading axis."""
        arrays, axes = (self.vectors, self.state_noise, self.nuisance), self.vectors.ndim - 1
        vectors, *others = jax.tree.map(lambda own: own.reshape(math.prod(own.shape[:axes]), *own.shape[axes:]), arrays)
        return Draws(self.fit, vectors, {name: own.ravel() for name, own in self.noise.items()}, *others)

    @property
    def parameters(self) -> dict[str, Floats]:
        """By parameter, in the units that `vb.simulate` takes."""
        return natural(self.fit.posterior, self.vectors)

    @property
    def elements(self) -> dict[str, Floats]:
        """By row of `fit.summary()`, and in its units."""
        fit: Any = self.fit
        found: Any = by_element(fit.posterior, getattr(fit, "in_summary_units", np.asarray)(self.vectors))
        found |= {f"precision[{name}]": values for name, values in self.noise.items()}
        found["state_precision"] = self.state_noise
        found |= {} if self.nuisance is None else by_element(fit.nuisance, self.nuisance)
        return {label: found[label] for label in fit.summary().index}

    def summary(self, level: float) -> pd.DataFrame:
        half_width(level)
        rows = {
            label: [values.mean(), values.std(), *np.quantile(values, [0.5, (1 - level) / 2, (1 + level) / 2])]
            for label, values in self.elements.items()
        }
        table = pd.DataFrame.from_dict(rows, orient="index", columns=list(Marginals._fields)).rename_axis("parameter")
        return table.join(self.fit.summary(level)[["mean", "sd"]].add_prefix("laplace_"))

    @property
    def belief(self) -> Belief:
        """The parameters' mean and covariance, in unconstrained space."""
        like, vectors = self.fit.posterior, self.vectors.reshape(-1, self.vectors.shape[-1])
        covariance = np.cov(vectors[:, like.free].T).reshape(like.covariance.shape)
        return replace(
            like, vector=_shifted(like, (vectors - like.vector)[:, like.free].mean(0)), covariance=covariance
        )


def _filter_precisions(task: Task) -> Any:
    """In a stochastic `vb.Model`, the map from coordinates to log precisions: each source's, then the states'."""
    return getattr(getattr(task.problem.predictor, "log_precisions", None), "axes", None)


def _shifted(belief: Belief, shifts: Floats) -> Floats:
    vectors = np.tile(belief.vector, (*shifts.shape[:-1], 1))
    vectors[..., belief.free] += shifts
    return vectors


def natural(belief: Belief, vectors: Floats) -> dict[str, Floats]:
    layout, leading = belief.layout, vectors.shape[:-1]
    return {
        name: np.asarray(layout.link(name)(vectors[..., layout.slices[name]].reshape(leading + shape)))
        for name, shape in layout.shapes.items()
    }


def by_element(belief: Belief, vectors: Floats) -> dict[str, Floats]:
    """Every element in natural units, under its label."""
    found, leading = dict[str, Floats](), vectors.shape[:-1]
    for name, values in natural(belief, vectors).items():
        labels = belief.layout.element_labels(name, values.shape[len(leading) :])
        found |= dict(zip(labels, np.moveaxis(values.reshape(*leading, -1), -1, 0), strict=True))
    return found


def gaussian_draws(belief: Belief, shape: Shape, random: np.random.Generator) -> Floats:
    directions, variances = belief.principal_axes
    return _shifted(belief, random.standard_normal((*shape, len(variances))) * np.sqrt(variances) @ directions.T)


def precision_draws(precision: Precision, shape: Shape, random: np.random.Generator) -> Floats:
    first, second = precision.parameters
    if precision.family == "gamma":
        # A vague Gamma puts much of its mass under the smallest float.
        return np.maximum(random.gamma(first, 1 / second, shape), np.finfo(float).tiny ** 0.5)
    return precision.value * np.exp(np.sqrt(second) * random.standard_normal(shape))


def prior_draws(model: Any, prior: Belief, shape: Shape, random: np.random.Generator) -> Floats:
    """Unconstrained vectors from the model's own priors, for some of which `prior` may hold only a stand-in."""
    densities = model.converted_priors.densities if hasattr(model, "converted_priors") else {}
    return redrawn(prior, gaussian_draws(prior, shape, random), densities, random)


def redrawn(prior: Belief, vectors: Floats, wanted: Mapping[str, Any], random: np.random.Generator) -> Floats:
    """With these parameters drawn afresh, each from a distribution or a value in natural units. Fixed elements stay."""
    layout, leading, changed = prior.layout, vectors.shape[:-1], vectors.copy()
    for name, given in wanted.items():
        link, place = layout.link(name), layout.slices[name]
        shape = (*leading, *link.natural_shape(layout.shapes[name]))
        try:
            if hasattr(given, "sample"):
                batch = shape[len(leading) : len(shape) - len(given.event_shape)]
                values = given.expand(batch).sample(jax.random.key(random.integers(2**62)), leading)
            elif hasattr(given, "scale"):
                values = given.loc + given.scale * random.standard_normal(shape)
            else:
                values = np.broadcast_to(np.asarray(given, float), shape[len(leading) :]) + np.zeros(shape)
            with np.errstate(all="ignore"):
                changed[..., place] = np.asarray(link.inverse(values.reshape(shape))).reshape(*leading, -1)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"Parameter {name!r} has shape {shape[len(leading) :]}, and cannot be drawn: {error}"
            ) from None
        if not np.isfinite(changed[..., np.intersect1d(prior.free, np.arange(place.start, place.stop))]).all():
            raise ValueError(f"Some values given for {name!r} are not inside its prior's range.")
    return _shifted(prior, (changed - prior.vector)[..., prior.free])
