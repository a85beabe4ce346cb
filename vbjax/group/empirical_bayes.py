"""`peb`: parametric empirical Bayes, a linear model of the subjects' parameters that keeps their uncertainty."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief, Layout
from vbjax.core.errors import FitWarning, require_known
from vbjax.group import pruning
from vbjax.group.design import Design, design_for
from vbjax.group.effects import ByParameter, Effects
from vbjax.group.estimates import Estimate, Names, by_subject, shared_elements
from vbjax.group.evidences import people_of, some
from vbjax.group.gaussians import with_marginal
from vbjax.group.hierarchy import HYPERPRIORS
from vbjax.group.prediction import Prediction, cross_validate
from vbjax.group.reduction import reduce
from vbjax.group.second_level import SecondLevel
from vbjax.group.second_level_models import EffectComparison, averaged, compare_effects

STRAIN = 3.0  # standard deviations of the hyperprior, past which it is seen to hold a variance down


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PEB(Effects):
    """The second level's posterior.

    Attributes:
        prior: of the effects.
        free_energy: the log evidence of the whole hierarchy, the first level's included.
        design: the matrix used, and how it was centred.
        priors: "spm" or "estimated".
        variances: (1 or 2, parameters): between people, and then between one person's visits if any were repeated.
    """

    prior: Belief
    free_energy: float
    converged: bool
    design: Design
    priors: str
    variances: Floats
    level: SecondLevel

    @property
    def fits(self) -> dict[Hashable, Any]:
        return dict(self.level.fits)

    @property
    def between_sd(self) -> ByParameter:
        """How far people's true values scatter about what the design predicts, in each parameter's own shape."""
        return self._shaped(np.sqrt(self.variances[0]))

    @property
    def spread(self) -> pd.DataFrame:
        """Standard deviations by parameter. With repeated visits, `reliability` is the person's share of variance."""
        columns = dict(zip(["between_subjects", "between_visits"], np.sqrt(self.variances), strict=False))
        if len(columns) > 1:
            columns["reliability"] = self.variances[0] / self.variances.sum(axis=0)
        return pd.DataFrame(columns, pd.Index(self.parameters, name="parameter"))

    @property
    def held_down(self) -> list[str]:
        """The parameters in which people differ far more than the prior on the variances expects."""
        hyperprior, logs = self.level.hyperprior, np.log(self.variances / np.diag(self.level.prior.covariance))
        strained = (logs > hyperprior.mean + STRAIN * np.sqrt(hyperprior.variance)).any(axis=0)
        return np.compress(strained, self.parameters).tolist()

    @cached_property
    def empirical_priors(self) -> dict[Hashable, Belief]:
        """For each fit, its prior with the chosen parameters distributed as the group's model predicts."""
        expected = self.design.matrix.to_numpy() @ self.posterior.vector.reshape(len(self.covariates), -1)
        scatter = np.diag(self.variances.sum(axis=0))
        return {
            subject: with_marginal(fit.prior, self.elements, mean, scatter)
            for (subject, fit), mean in zip(self.fits.items(), expected, strict=True)
        }

    @cached_property
    def subjects(self) -> dict[Hashable, Estimate]:
        """Each subject under the group's prior, by model reduction; `vb.refit` inverts them again instead.

        These share information, so they must not go into another test between subjects.
        """
        return {name: reduce(fit, [self.empirical_priors[name]])[0] for name, fit in self.fits.items()}

    def compare(self, models: Any, covariates: Names | None = None) -> EffectComparison:
        """Which first-level model, as a pattern of parameters switched on, describes each covariate's effects?

        `models` are as for `vb.reduce`. Every combination over `covariates` is scored; by default those are the
        intercept and the first covariate, and the others keep all their effects.
        """
        names = self.covariates[:2] if covariates is None else covariates
        return compare_effects(self, self.prior, models, [names] if isinstance(names, str) else names)

    def prune(self, covariates: Names | None = None, parameters: Names | None = None) -> Effects:
        """Search over which effects to switch off, as `vb.prune` does, and average the best models."""
        places = self.places(self.covariates if covariates is None else covariates, parameters)
        found, inclusion = pruning.search(self, places), np.ones(len(self.posterior.vector))
        inclusion[places] = found.inclusion
        return averaged(self, found.average().posterior, inclusion)

    def leave_one_out(
        self,
        covariate: str | None = None,
        parameters: Names | None = None,
        *,
        method: str | None = None,
        folds: int | None = None,
    ) -> Prediction:
        """Predict a covariate (by default the first) for each person, from a second level fitted without them.

        Args:
            parameters: those to predict from; by default the ones analysed. Choosing them by their effect in these same
                people makes the prediction optimistic.
            method: "posterior" takes the other people's values as the covariate's prior, and has the smaller error.
                "spm" gives SPM's predictions, which scatter more widely; it is the default under SPM's priors.
            folds: by default one per person, or 20 if there are more than 200 people.
        """
        if len(self.covariates) < 2:
            raise ValueError("The design has no covariate to predict.")
        level = self.level
        if parameters is not None:
            level = SecondLevel(level.fits, shared_elements(level.fits, parameters), level.hyperprior, level.pooled)
        method = method or ("spm" if self.priors == "spm" else "posterior")
        return cross_validate(level, self.design, covariate or self.covariates[1], folds, method)

    def __repr__(self) -> str:
        people = people_of(self.level.fits).nunique()
        visits = f" ({len(self.level.fits)} visits)" if self.level.visits > 1 else ""
        heading = f"PEB of {people} subjects{visits}; second-level priors: {self.priors}; F = {self.free_energy:.2f}."
        text = f"{heading} {self.design.centring}\n{super().__repr__()}"
        if self.priors == "spm" and self.held_down:
            text += (
                f"\nPeople differ more than SPM's prior expects in {some(self.held_down)}, so those intervals may be "
                "too narrow; see what priors='estimated' gives."
            )
        return text


def default_priors(fit: Any, people: pd.Index) -> str:
    return "spm" if pruning.is_dcm(fit) and not people.has_duplicates else "estimated"


def peb(
    fits: Any,
    design: pd.DataFrame | None = None,
    *,
    parameters: Names | None = None,
    formula: str | None = None,
    centre: bool = True,
    priors: str | None = None,
    components: str = "each",
) -> PEB:
    """Estimate the group's mean parameters, the effects of covariates on them, and how far people differ.

    Args:
        fits: one model's fits by subject or by (subject, visit), or any `vb.Estimate`s. A person's visits share a
            random term, so they never count as separate people.
        design: covariates, with a row per subject or per (subject, visit), matched by name. The intercept is added.
            Text and categories are coded against their first level.
        parameters: names ("B"), labels ("B[V5,V1,motion]") or patterns ("B[*,*,motion]"). By default A, B and D for a
            DCM, and otherwise all.
        formula: such as "group * age". It may use `visit`. By default every column is a covariate.
        centre: whether to centre the covariates, which makes the intercept the group mean.
        priors: on the between-subject variances. "spm" holds them near 1/16 of the first-level prior's, and is the
            default for DCMs without repeated visits. "estimated" lets the data decide, and is the default otherwise.
        components: a variance for "each" parameter, or a "single" ratio to the prior variance for all.
    """
    fits = by_subject(fits)
    first, people = next(iter(fits.values())), people_of(fits)
    if people.nunique() < 2:
        raise ValueError(f"PEB needs at least two people; got only {people[0]!r}.")
    priors = priors or default_priors(first, people)
    require_known([priors], HYPERPRIORS, "prior set", "peb")
    require_known([components], ("each", "single"), "choice", "components")
    elements = shared_elements(fits, pruning.default_parameters(first) if parameters is None else parameters)
    used = design_for(design, list(fits), formula, centre)
    level, matrix = SecondLevel(fits, elements, HYPERPRIORS[priors], components == "single"), used.matrix.to_numpy()
    hierarchy = level.hierarchy(matrix)
    solution = hierarchy.solve()
    if not solution.converged:
        warnings.warn("The between-subject variances did not converge.", FitWarning, stacklevel=2)

    names, labels = list(used.matrix.columns), tuple(level.prior.labels)
    layout = Layout(dict.fromkeys(names, (len(labels),)), axes=dict.fromkeys(names, (labels,)))
    prior_mean = np.kron(np.eye(len(names))[0], level.prior.vector[elements])
    prior_covariance: Any = np.kron(np.diag(level.effect_scales(matrix)), level.prior.covariance)
    ratios = hierarchy.ratios(solution.at_mode.log_ratios).reshape(min(level.visits, 2), -1)
    covariance: Any = solution.reported.covariance
    return PEB(
        posterior=Belief.from_full(layout, prior_mean + solution.reported.effects, (covariance + covariance.T) / 2),
        first_level=first.prior,
        elements=elements,
        prior=Belief.from_full(layout, prior_mean, prior_covariance),
        free_energy=solution.free_energy + sum(fit.free_energy for fit in fits.values()),
        converged=solution.converged,
        design=used,
        priors=priors,
        variances=ratios * np.diag(level.prior.covariance),
        level=level,
    )
