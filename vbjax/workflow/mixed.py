"""`mixed_effects`: subjects and their population, each estimated again under the other until they agree."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats, as_floats
from vbjax.core.errors import FitWarning
from vbjax.core.fit import Fit
from vbjax.group.estimates import Estimate, Names, by_subject, shared_elements
from vbjax.group.evidences import people_of, some
from vbjax.group.gaussians import Likelihood, marginal, with_marginal
from vbjax.group.hierarchy import HYPERPRIORS
from vbjax.group.population import Population
from vbjax.group.pruning import default_parameters, is_dcm
from vbjax.group.second_level import SecondLevel
from vbjax.workflow.fitting import warn_of_failures
from vbjax.workflow.refitting import under_priors

# The default Gamma is worth one subject, whose variance is this share of the prior's.
DEFAULT_SHAPE, DEFAULT_RATIO = 0.5, 1 / 256
# In posterior standard deviations. A DCM's own search stops well short of the finer one.
TOLERANCE, DCM_TOLERANCE = 2e-3, 0.1
SWING, SHORTENING = 0.2, 0.7  # a change that undoes this much of the last one shortens all later steps by this factor


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MixedEffects(Estimate):
    """`prior` and `posterior` are of the population's mean, in unconstrained space.

    Attributes:
        spread: by parameter, the standard deviation between subjects, and the shape and rate of its precision's Gamma.
        fits: each subject, under the population as a prior. They must not go into another test between subjects.
    """

    spread: pd.DataFrame
    fits: dict[Hashable, Fit]
    converged: bool
    rounds: int

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        return super().summary(level).join(self.spread.between_subjects)

    def __repr__(self) -> str:
        return f"Mixed effects of {len(self.fits)} subjects; F = {self.free_energy:.2f}\n{self.summary().round(3)}"


def mixed_effects(
    fits: Any, *, parameters: Names | None = None, precision: Any = None, max_rounds: int = 64
) -> MixedEffects:
    """VBA's mixed effects: refit every subject under the population, update the population, and repeat.

    The model's prior becomes that of the population's mean. The factorised posterior is too sure of that mean when
    subjects are noisy, so test effects with `vb.peb`.

    Args:
        fits: one model's fits by subject, with their model and data.
        parameters: those that vary about a population mean, as for `vb.peb`. The others keep their own priors.
        precision: a NumPyro `Gamma` on the between-subject precisions, for all parameters or one for each. The default
            is weak, and follows the scale of the model's prior.
    """
    fits = by_subject(fits)
    first, people = next(iter(fits.values())), people_of(fits)
    if people.has_duplicates:
        raise ValueError(f"{some(people[people.duplicated()])} came more than once; vb.peb models repeated visits.")
    if not all(isinstance(fit, Fit) for fit in fits.values()):
        raise TypeError("mixed_effects refits, so it needs fits with their model and data; vb.peb takes estimates.")
    if len(fits) < 2 or max_rounds < 1:
        raise ValueError(f"At least two subjects and one round are needed; got {len(fits)} and {max_rounds}.")
    elements = shared_elements(fits, default_parameters(first) if parameters is None else parameters)
    base = SecondLevel(fits, elements, HYPERPRIORS["estimated"]).prior
    prior = Population(base, *_gamma(precision, np.diag(base.covariance)))
    population = Population(base, np.ones(len(elements)), np.diag(base.covariance))
    current, tolerance = fits, DCM_TOLERANCE if is_dcm(first) else TOLERANCE
    share, change = 1.0, np.zeros(2 * len(elements))
    for rounds in range(1, max_rounds + 1):
        parts = [
            Likelihood.of(marginal(fit.prior, elements), marginal(fit.posterior, elements), base.vector)
            for fit in current.values()
        ]
        proposed = population.updated(prior, Likelihood.stacked(parts))
        before, change = change, population.change_to(proposed)
        # Where likelihoods are far from Gaussian, whole steps can swing to and fro for ever.
        if rounds > 2 and change @ before < -SWING * (before @ before):
            share *= SHORTENING
        population = population.towards(proposed, share)
        moments = elements, population.mean.vector[elements], np.diag(population.variances)
        priors = {own: with_marginal(own, *moments) for own in dict.fromkeys(fit.prior for fit in fits.values())}
        # Each round starts from the last one's answer, but with the user's own model, so that subjects share it.
        latest = {name: replace(current[name], model=fit.model) for name, fit in fits.items()}
        study = under_priors({(name, "model"): (latest[name], priors[fit.prior]) for name, fit in fits.items()})
        current = study.fits("model")
        if failed := [name for name, fit in current.items() if np.isnan(fit.free_energy)]:
            raise ValueError(f"{some(failed)} could not be fitted under the population. {current[failed[0]].reason}")
        if converged := bool(np.abs(change).max() < tolerance):
            break
    warn_of_failures(study)
    if not converged:
        warnings.warn(f"The population was still moving after {rounds} rounds.", FitWarning, stacklevel=2)
    spread = {"between_subjects": np.sqrt(population.variances), "shape": population.shape, "rate": population.rate}
    return MixedEffects(
        prior=base,
        posterior=population.mean,
        free_energy=sum(fit.free_energy for fit in current.values()) + population.free_energy(prior, len(fits)),
        spread=pd.DataFrame(spread, pd.Index(base.labels, name="parameter")),
        fits=current,
        converged=converged,
        rounds=rounds,
    )


def _gamma(precision: Any, prior_variances: Floats) -> tuple[Floats, Floats]:
    ones = np.ones(len(prior_variances))
    if precision is None:
        return DEFAULT_SHAPE * ones, DEFAULT_SHAPE * DEFAULT_RATIO * prior_variances
    if type(precision).__name__ != "Gamma":
        raise TypeError(f"precision must be a NumPyro Gamma(shape, rate); got {precision!r}.")
    shape, rate = (as_floats(value, "precision") for value in (precision.concentration, precision.rate))
    if precision.batch_shape not in ((), ones.shape) or not ((shape > 0).all() and (rate > 0).all()):
        raise ValueError(f"precision needs a positive shape and rate, once or for each of the {len(ones)} parameters.")
    return shape * ones, rate * ones
