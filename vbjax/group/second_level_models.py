"""Models of the second level, which differ in the effects that they switch off."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.errors import require_known, require_unique
from vbjax.group.comparison import Families, membership_of, prior_of
from vbjax.group.design import INTERCEPT
from vbjax.group.effects import Effects
from vbjax.group.gaussians import Fixing, mixture
from vbjax.group.nesting import named_models, reduced_prior

MOST_COMBINATIONS = 100_000
NEGLIGIBLE = 1e-9


@dataclass(frozen=True, eq=False, repr=False)
class EffectComparison:
    """Each covariate has its own model. `relative` has an axis per covariate, and is log evidence less the full's."""

    full: Effects
    covariates: list[str]
    models: pd.Index
    fixings: list[Fixing]  # in the order of `relative`, flattened
    relative: Floats

    @property
    def joint(self) -> pd.Series:
        """The probability of each combination of models."""
        index = pd.MultiIndex.from_product([self.models] * len(self.covariates), names=self.covariates)
        return pd.Series(softmax(self.relative).ravel(), index, name="probability")

    @property
    def probability(self) -> pd.DataFrame:
        """Models x covariates: the probability that each model is the one for each covariate."""
        return self._marginals(softmax(self.relative))

    def families(self, families: Families) -> pd.DataFrame:
        """Families x covariates, with families equally likely beforehand whatever their size."""
        membership, weighted = membership_of(families, self.models), self.relative
        for log_prior in np.ix_(*[np.log(prior_of("spm", self.models, membership))] * weighted.ndim):
            weighted = weighted + log_prior
        pooled = membership.T @ self._marginals(softmax(weighted)).to_numpy()
        return pd.DataFrame(pooled, pd.Index(list(families), name="family", tupleize_cols=False), self.covariates)

    def _marginals(self, joint: Floats) -> pd.DataFrame:
        columns = [np.moveaxis(joint, axis, 0).reshape(len(self.models), -1).sum(axis=1) for axis in range(joint.ndim)]
        return pd.DataFrame(np.column_stack(columns), self.models, self.covariates)

    @cached_property
    def average(self) -> Effects:
        """The effects, averaged over every combination of models."""
        weights = softmax(self.relative).ravel()
        kept = np.flatnonzero(weights > NEGLIGIBLE)
        weights = weights[kept] / weights[kept].sum()
        posteriors = [self.fixings[index].applied_to(self.full.posterior) for index in kept]
        inclusion = np.zeros(len(self.full.posterior.vector))
        for posterior, weight in zip(posteriors, weights, strict=True):
            inclusion[posterior.free] += weight
        return averaged(self.full, mixture(posteriors, weights), inclusion)

    def __repr__(self) -> str:
        table = self.probability
        return table.loc[table.max(axis=1).nlargest(10).index].round(3).to_string()


def averaged(full: Effects, posterior: Belief, inclusion: Floats) -> Effects:
    return Effects(posterior=posterior, first_level=full.first_level, elements=full.elements, inclusion=inclusion)


def compare_effects(full: Effects, prior: Belief, models: Any, covariates: Sequence[str]) -> EffectComparison:
    require_known(covariates, full.covariates, "covariate", "the design")
    require_unique(covariates, "covariate")
    switches = _switches(full, named_models(models))
    if not 0 < len(covariates) <= np.log(MOST_COMBINATIONS) / np.log(max(len(switches), 2)):
        raise ValueError(
            f"{len(switches)} models for each of {len(covariates)} covariates cannot be compared: name at least one "
            f"covariate, and few enough for at most {MOST_COMBINATIONS} combinations."
        )
    options = [
        [Fixing(full.places(name)[off], values * (name == INTERCEPT)) for off, values in switches.values()]
        for name in covariates
    ]
    fixings = [Fixing(*map(np.concatenate, zip(*parts, strict=True))) for parts in product(*options)]
    relative = np.reshape([own.log_evidence(prior, full.posterior) for own in fixings], [len(switches)] * len(options))
    names = pd.Index(list(switches), name="model", tupleize_cols=False)
    return EffectComparison(full, list(covariates), names, fixings, relative)


def _switches(full: Effects, models: dict[Hashable, Any]) -> dict[Hashable, tuple[Any, Floats]]:
    """Which of the chosen parameters each model fixes, and at what."""
    switches, seen = {}, {}  # type: ignore[var-annotated]
    for name, model in models.items():
        prior = reduced_prior(full.first_level, name, model)
        if len(extra := np.setdiff1d(prior.free, full.first_level.free)):
            raise ValueError(f"Model {name!r} frees {prior.layout.labels[extra[0]]!r}, which the fits held fixed.")
        off = ~np.isin(full.elements, prior.free)
        switches[name] = off, prior.vector[full.elements[off]]
        if (twin := seen.setdefault((off.tobytes(), switches[name][1].tobytes()), name)) != name:
            raise ValueError(
                f"Models {twin!r} and {name!r} switch off the same parameters of this analysis, so they would count "
                "twice. Leave one out, or add the parameters in which they differ."
            )
    return switches
