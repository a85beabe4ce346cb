"""Draws of a model's unknowns, by name, and their passage to and from a sampler's points."""

import math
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
from vbjax.workflow.vectors import by_element, gaussian_draws, natural, precision_draws, prior_draws, shifted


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
        vectors, nuisance = gaussian_draws(fit.posterior, shape, random), getattr(fit, "nuisance", None)
        return cls._with_drawn_noise(fit, vectors, fit.noise, fit.state_noise, nuisance, random)

    @classmethod
    def of_prior(cls, fit: Fit, task: Task, shape: Shape, random: np.random.Generator) -> "Draws":
        vectors = prior_draws(fit.model, fit.prior, shape, random)
        return cls._with_drawn_noise(fit, vectors, fit.noise_prior, fit.state_noise_prior, task.nuisance, random)

    @classmethod
    def _with_drawn_noise(
        cls,
        fit: Fit,
        vectors: Floats,
        noise: dict[str, Precision],
        state_noise: Precision | None,
        nuisance: Belief | None,
        random: np.random.Generator,
    ) -> "Draws":
        shape = vectors.shape[:-1]
        further = None if nuisance is None else gaussian_draws(nuisance, shape, random)
        if further is not None and state_noise is not None:
            return cls._of_stochastic_dcm(fit, vectors, further)
        precisions = {name: precision_draws(own, shape, random) for name, own in noise.items()}
        of_states = None if state_noise is None else precision_draws(state_noise, shape, random)
        return cls(fit, vectors, precisions, of_states, further)

    @classmethod
    def _of_stochastic_dcm(cls, fit: Fit, vectors: Floats, nuisance: Floats) -> "Draws":
        """Its nuisance is the log precisions: each region's, and then the states'."""
        *regions, states = np.moveaxis(np.exp(nuisance), -1, 0)
        return cls(fit, vectors, dict(zip(fit.noise, regions, strict=True)), states, nuisance)

    @classmethod
    def at(cls, fit: Fit, task: Task, points: Floats) -> "Draws":
        """From points as `log_joint` takes them."""
        coordinates, logs = np.split(points, [len(task.problem.variances)], axis=-1)
        directions = task.prior.principal_axes[0]
        size, names, state_noise, nuisance = directions.shape[1], list(task.noise_prior), None, None
        vectors = shifted(task.prior, coordinates[..., :size] @ directions.T)
        if axes := _filter_precisions(task):
            names, logs = list(fit.model.sources), axes.offset + coordinates @ axes.directions.T
            state_noise = np.exp(logs[..., -1])
        if task.nuisance is not None:
            nuisance = shifted(task.nuisance, coordinates[..., size : size + len(task.nuisance.free)])
            if fit.state_noise is not None:
                return cls._of_stochastic_dcm(fit, vectors, nuisance)
        noise = {name: np.exp(logs[..., names.index(name)]) for name in fit.noise_prior}
        return cls(fit, vectors, noise, state_noise, nuisance)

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
        return replace(like, vector=shifted(like, (vectors - like.vector)[:, like.free].mean(0)), covariance=covariance)


def _filter_precisions(task: Task) -> Any:
    """In a stochastic `vb.Model`, the map from coordinates to log precisions: each source's, then the states'."""
    return getattr(getattr(task.problem.predictor, "log_precisions", None), "axes", None)
