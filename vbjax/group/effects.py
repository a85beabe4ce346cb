"""Second-level effects, by covariate and parameter."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats, Integers
from vbjax.core.belief import Belief
from vbjax.core.errors import require_known
from vbjax.group.design import INTERCEPT
from vbjax.group.estimates import Names, intervals, select

ByParameter = dict[str, Floats]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Effects:
    """Effects are in the first level's unconstrained space, per unit of each covariate.

    Attributes:
        posterior: over every effect, with parameters varying fastest.
        first_level: the first-level prior, whose layout gives the parameters their shapes.
        elements: the chosen parameters' places in it.
        inclusion: after averaging over models, the probability that each effect is present.
    """

    posterior: Belief
    first_level: Belief
    elements: Integers
    inclusion: Floats | None = None

    @property
    def covariates(self) -> list[str]:
        return list(self.posterior.layout.shapes)

    @property
    def parameters(self) -> list[str]:
        return [self.first_level.layout.labels[element] for element in self.elements]

    @property
    def effects(self) -> dict[str, ByParameter]:
        """Posterior means by covariate, in each parameter's own shape. An estimated element not chosen is NaN."""
        return {name: self._shaped(values, name == INTERCEPT) for name, values in self.posterior.mean.items()}

    @property
    def sd(self) -> dict[str, ByParameter]:
        return {name: self._shaped(values) for name, values in self.posterior.sd.items()}

    def _shaped(self, values: Floats, keeps_fixed: bool = False) -> ByParameter:
        layout = self.first_level.layout
        vector = self.first_level.vector.copy() if keeps_fixed else np.zeros(len(layout.labels))
        vector[self.first_level.free] = np.nan
        vector[self.elements] = values
        chosen = layout.split(np.isin(np.arange(len(vector)), self.elements))
        return {name: own for name, own in layout.split(vector).items() if chosen[name].any()}

    def summary(self, level: float = 0.95) -> pd.DataFrame:
        """A row per covariate and parameter, with a central interval and the probability of the mean's sign.

        An effect that every averaged model switches off has no sign, so its probability is NaN; see `inclusion`.
        """
        table = intervals(self.posterior.vector, self.posterior.variances, level)
        table.index = pd.MultiIndex.from_product([self.covariates, self.parameters], names=["covariate", "parameter"])
        return table if self.inclusion is None else table.assign(inclusion=self.inclusion)

    def contrast(self, weights: Mapping[Any, float], level: float = 0.95) -> pd.DataFrame:
        """A weighted sum of effects.

        Weights by covariate, such as {"drug": 1, "placebo": -1}, give a row for each parameter. Weights by (covariate,
        parameter) give one row.
        """
        if not isinstance(weights, Mapping) or len({isinstance(key, tuple) for key in weights}) != 1:
            raise ValueError("A contrast maps covariates to weights, or else (covariate, parameter) pairs to weights.")
        by_pair = isinstance(next(iter(weights)), tuple)
        rows = np.zeros((1 if by_pair else len(self.elements), len(self.posterior.vector)))
        for key, weight in weights.items():
            if not np.isfinite(weight):
                raise ValueError(f"The weight of {key!r} is {weight}.")
            places = self.places(*key) if by_pair else self.places(key)
            rows[0 if by_pair else range(len(rows)), places] += weight
        variances = ((rows @ self.posterior.full_covariance) * rows).sum(axis=1)
        names = pd.Index(["contrast"] if by_pair else self.parameters, name="parameter")
        return intervals(rows @ self.posterior.vector, variances, level).set_axis(names)

    def places(self, covariates: Names, parameters: Names | None = None) -> Integers:
        """Where these effects lie in `posterior`."""
        covariates = [covariates] if isinstance(covariates, str) else covariates
        require_known(covariates, self.covariates, "covariate", "the design")
        chosen = np.isin(self.elements, select(self.first_level, parameters))
        if not chosen.any():
            raise ValueError(f"{parameters!r} is not among the parameters of this analysis.")
        return np.flatnonzero(np.outer(np.isin(self.covariates, covariates), chosen))

    def __repr__(self) -> str:
        return self.summary().round(3).to_string(max_rows=60, na_rep="off")
