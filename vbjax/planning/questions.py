"""The two questions that a study can have power for: is there an effect, and which model do people use?"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from vbjax.core.arrays import Floats, Integers, as_floats
from vbjax.core.data import Data
from vbjax.core.errors import require_known
from vbjax.core.links import half_width
from vbjax.core.study import Study
from vbjax.group.comparison import compare
from vbjax.group.design import INTERCEPT
from vbjax.group.empirical_bayes import peb
from vbjax.group.estimates import select
from vbjax.planning.model_recovery import require_several
from vbjax.planning.outcomes import has_answer
from vbjax.planning.populations import population, populations

COVARIATES = ("groups", "continuous", "mean")
Studies = list[list[Integers]]  # for each repeat and size, its subjects


class EffectQuestion:
    def __init__(
        self, model: Any, design: Any, parameters: Any, options: Any, effect: Any, covariate: str, priors: str | None
    ) -> None:
        require_known([covariate], COVARIATES, "covariate", "power")
        if not isinstance(effect, Mapping) or not effect:
            raise ValueError("effect must map parameters to numbers, as in {'rate': 0.5}.")
        self.models, self.covariate, self.priors = {"model": model}, covariate, priors
        self.source = population(model, design, parameters, options)
        prior, chosen = self.source.prior, []
        self.effect = np.zeros(len(prior.vector))
        for name, given in effect.items():
            if (size := as_floats(given, f"The effect on {name!r}")).ndim or not np.isfinite(size):
                raise ValueError(f"The effect on {name!r} must be one finite number; name elements to give several.")
            chosen.append(select(prior, name))
            self.effect[chosen[-1]] = size
        self.elements = np.unique(np.concatenate(chosen))
        self.tests = [prior.layout.labels[element] for element in self.elements]

    def draw(self, shape: tuple[int, ...], random: np.random.Generator) -> tuple[list[Data], int]:
        if self.covariate == "continuous":
            self.values = random.standard_normal(shape).ravel()
        else:
            self.values = np.broadcast_to(
                np.arange(shape[1]) % 2 - 0.5 if self.covariate == "groups" else 1.0, shape
            ).ravel()
        cohort = self.source.draw(len(self.values), random, np.outer(self.values, self.effect))
        return cohort.data, cohort.redrawn

    def answer(self, study: Study, studies: Studies, level: float) -> Floats:
        """(repeats, sizes, tests): whether each effect was found. With no true effect, either side counts."""
        scores = np.array([[self._scores(study, subjects) for subjects in repeat] for repeat in studies])
        signs = np.sign(self.effect[self.elements])
        return np.where(signs == 0, np.abs(scores), signs * scores) > half_width(level)

    def _scores(self, study: Study, subjects: Integers) -> Floats:
        """Subjects whose fit failed are left out, as they would be."""
        fits = {subject: fit for subject in subjects.tolist() if has_answer(fit := study.entries[subject, "model"])}
        values, is_mean = self.values[list(fits)], self.covariate == "mean"
        if len(fits) < 3 or not (is_mean or np.ptp(values)):
            return np.zeros(len(self.tests))
        design = None if is_mean else pd.DataFrame({"covariate": values}, list(fits))
        group, name = (
            peb(fits, design, parameters=self.tests, priors=self.priors),
            INTERCEPT if is_mean else "covariate",
        )
        return (group.posterior.mean[name] - group.prior.mean[name]) / group.posterior.sd[name]


class ModelQuestion:
    tests = ("fixed effects", "exceedance", "protected exceedance")

    def __init__(self, models: Any, design: Any, parameters: Any, options: Any, truth: Any) -> None:
        require_several(models)
        shares = truth if isinstance(truth, Mapping) else {truth: 1.0}
        require_known(shares, models, "model", "truth")
        self.shares = as_floats([shares.get(name, 0.0) for name in models], "truth")
        if not ((self.shares >= 0).all() and np.isclose(self.shares.sum(), 1)):
            raise ValueError(f"The shares in truth must sum to 1, and none may be negative; got {truth}.")
        self.models, self.sources = models, list(populations(models, design, parameters, options).values())

    def draw(self, shape: tuple[int, ...], random: np.random.Generator) -> tuple[list[Data], int]:
        uses = random.choice(len(self.shares), np.prod(shape), p=self.shares / self.shares.sum())
        cohorts = [source.draw(int(np.sum(uses == index)), random) for index, source in enumerate(self.sources)]
        waiting = [iter(cohort.data) for cohort in cohorts]
        return [next(waiting[index]) for index in uses], sum(cohort.redrawn for cohort in cohorts)

    def answer(self, study: Study, studies: Studies, level: float) -> Floats:
        """(repeats, sizes, tests). If several models are equally common, a win by any of them counts."""
        table = study.free_energy.to_numpy()
        found = np.array([[self._probabilities(table[subjects]) for subjects in repeat] for repeat in studies])
        return found[..., self.shares == self.shares.max()].max(axis=-1) > level

    def _probabilities(self, evidences: Floats) -> Floats:
        evidences = evidences[np.isfinite(evidences).all(axis=1)]
        if not len(evidences):
            return np.zeros((len(self.tests), len(self.models)))
        result = compare(evidences, method="variational")
        return np.array([softmax(evidences.sum(axis=0)), result.exceedance, result.protected_exceedance])
