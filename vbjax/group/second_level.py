"""Fits and a design, arranged as the arrays of a hierarchy."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats, Integers
from vbjax.core.belief import Belief
from vbjax.group.evidences import people_of
from vbjax.group.gaussians import Likelihood, factor, marginal
from vbjax.group.hierarchy import Hierarchy, Hyperprior

WIDER_THAN_PRIOR = 1e-6  # in prior precisions: more than rounding explains


@dataclass(frozen=True, eq=False, repr=False)
class SecondLevel:
    """`elements` are the chosen parameters. `pooled` gives them one variance ratio between them."""

    fits: Mapping[Hashable, Any]
    elements: Integers
    hyperprior: Hyperprior
    pooled: bool = False

    @cached_property
    def people(self) -> Integers:
        """For each fit, its person's number."""
        return people_of(self.fits).factorize()[0]

    @cached_property
    def slots(self) -> Integers:
        """For each fit, how many of that person's come before it."""
        return pd.Series(self.people).groupby(self.people).cumcount().to_numpy()

    @property
    def visits(self) -> int:
        return int(self.slots.max()) + 1

    @cached_property
    def _priors(self) -> dict[Belief, Belief]:
        distinct = dict.fromkeys(fit.prior for fit in self.fits.values())
        return {prior: marginal(prior, self.elements) for prior in distinct}

    @cached_property
    def prior(self) -> Belief:
        """The first-level prior of the chosen parameters; the mean of the subjects' if they differ."""
        priors = [self._priors[fit.prior] for fit in self.fits.values()]
        if len(self._priors) == 1:
            return priors[0]
        vector, covariance = (
            np.mean([getattr(own, part) for own in priors], axis=0) for part in ("vector", "covariance")
        )
        return Belief(priors[0].layout, vector, self.elements, covariance)

    @cached_property
    def likelihoods(self) -> Likelihood:
        """By fit, about the mean of `prior`."""
        parts, added = [], self.hyperprior.added_precision
        for subject, fit in self.fits.items():
            posterior = marginal(fit.posterior, self.elements)
            try:
                parts.append(Likelihood.of(self._priors[fit.prior], posterior, self.prior.vector, added))
            except np.linalg.LinAlgError as error:
                raise ValueError(f"The posterior covariance of {subject!r} is not positive definite.") from error
        stacked, sd = Likelihood.stacked(parts), np.sqrt(np.diag(self.prior.covariance))
        sizes = np.linalg.eigvalsh(stacked.curvature * np.outer(sd, sd))
        if (wrong := sizes[:, 0] < -WIDER_THAN_PRIOR * np.maximum(sizes[:, -1], 1)).any():
            raise ValueError(
                f"The posterior of {list(self.fits)[wrong.argmax()]!r} is wider than its prior, so it cannot have come "
                "from that prior and a Gaussian likelihood."
            )
        return stacked

    def by_person(self, rows: Floats) -> Floats:
        """From (fits, ...) to (people, visits, ...), with zeros for absent visits."""
        arranged = np.zeros((self.people.max() + 1, self.visits, *rows.shape[1:]))
        arranged[self.people, self.slots] = rows
        return arranged

    @cached_property
    def personal_likelihoods(self) -> Likelihood:
        constant, slope, curvature = map(self.by_person, self.likelihoods)
        size = slope[0].size
        blocks = np.einsum("nvpq,vw->nvpwq", curvature, np.eye(self.visits)).reshape(-1, size, size)
        return Likelihood(constant.sum(axis=1), slope.reshape(-1, size), blocks)

    @staticmethod
    def effect_scales(design: Floats) -> Floats:
        """A covariate's effects have the first-level prior's covariance over its mean square, so its units cancel."""
        return 1 / (design**2).mean(axis=0)

    @cached_property
    def _random_terms(self) -> tuple[Floats, Floats]:
        count, sd = len(self.elements), np.diag(np.sqrt(np.diag(self.prior.covariance)))
        per_parameter = np.ones((count, 1)) if self.pooled else np.eye(count)
        # One term that a person keeps and, if anybody came twice, one for each visit.
        pattern, kinds = np.ones((self.visits, 1)), np.ones((1, 1))
        if self.visits > 1:
            pattern, kinds = np.c_[pattern, np.eye(self.visits)], np.eye(2)[[0] + [1] * self.visits]
        return np.kron(pattern, sd), np.kron(kinds, per_parameter).astype(float)

    def hierarchy(self, design: Floats, people: Any = slice(None)) -> Hierarchy:
        """For a design with a row per fit, and perhaps only some of the people."""
        loadings, components = self._random_terms
        included = np.isin(self.people, np.arange(self.people.max() + 1)[people])
        return Hierarchy(
            likelihood=Likelihood(*(part[people] for part in self.personal_likelihoods)),
            design=self.by_person(design)[people],
            effect_factor=np.kron(np.diag(np.sqrt(self.effect_scales(design[included]))), factor(self.prior)),
            loadings=loadings,
            components=components,
            hyperprior=self.hyperprior,
        )
