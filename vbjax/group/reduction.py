"""`reduce`: the evidences and posteriors of smaller models, from the fit of a full one."""

from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.study import Study
from vbjax.group.averaging import Average, mixed
from vbjax.group.design import index_of
from vbjax.group.estimates import Estimate, by_subject, require_gaussian
from vbjax.group.evidences import some, warn_if_unconverged
from vbjax.group.fixed_effects import fixed_effects
from vbjax.group.gaussians import Likelihood, factor
from vbjax.group.nesting import in_prior_set_of, named_models, reduced_prior, require_same_equations

OUTSIDE = 1e-8  # of a prior standard deviation: further from the full prior's support than rounding explains


@dataclass(frozen=True, eq=False, repr=False)
class Reduction(Mapping[Hashable, Estimate]):
    """Reduced models by name. `reduction[name]` has a `prior`, a `posterior` and a `free_energy`.

    Attributes:
        full: the fit that was reduced.
        priors: each model's prior, over the full model's parameters.
        changes: each model's log evidence less the full model's, as an array; `relative` has the names.
    """

    full: Any
    priors: dict[Hashable, Belief]
    changes: Floats

    @property
    def relative(self) -> pd.Series:
        names = pd.Index(list(self.priors), name="model", tupleize_cols=False)
        return pd.Series(self.changes, names, name="relative")

    @property
    def free_energy(self) -> pd.Series:
        """On the scale of the full fit's own F."""
        return (self.relative + self.full.free_energy).rename("free_energy")

    @property
    def probability(self) -> pd.Series:
        """Among these models, if they are equally likely beforehand."""
        return pd.Series(softmax(self.changes), self.relative.index, name="probability")

    @property
    def posteriors(self) -> dict[Hashable, Belief]:
        return {name: estimate.posterior for name, estimate in self.items()}

    def average(self) -> Average:
        """The Bayesian model average."""
        return mixed(self, self.probability)

    def summary(self) -> pd.DataFrame:
        """`log_evidence` is relative to the full model, and `relative` to the best."""
        return fixed_effects(self.relative, np.ones(len(self)))

    @cached_property
    def _likelihood(self) -> Likelihood:
        return Likelihood.of(self.full.prior, self.full.posterior, self.full.prior.vector)

    def __getitem__(self, name: Hashable) -> Estimate:
        prior, full = self.priors[name], self.full.prior
        shift, covariance = self._likelihood.posterior(
            (prior.vector - full.vector)[full.free], prior.covariance_of(full.free)
        )
        places, vector = np.searchsorted(full.free, prior.free), prior.vector.copy()
        vector[prior.free] = full.vector[prior.free] + shift[places]
        posterior = Belief(full.layout, vector, prior.free, covariance[np.ix_(places, places)])
        change = self.changes[list(self.priors).index(name)]
        return Estimate(prior, posterior, float(self.full.free_energy + change), getattr(self.full, "noise", {}))

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.priors)

    def __len__(self) -> int:
        return len(self.priors)

    def __repr__(self) -> str:
        return f"Reduction to {len(self)} models\n{self.summary().sort_values('rank').head(10).round(3).to_string()}"


@dataclass(frozen=True, eq=False, repr=False)
class Reductions:
    """Every subject's reduction. `vb.compare` and `vb.average_models` take it as they take a study."""

    subjects: dict[Hashable, Reduction]

    @property
    def relative(self) -> pd.DataFrame:
        """Subjects x models, each log evidence less the full model's."""
        changes = np.array([reduction.changes for reduction in self.subjects.values()])
        return pd.DataFrame(changes, index_of(list(self.subjects)), next(iter(self.subjects.values())).relative.index)

    @property
    def free_energy(self) -> pd.DataFrame:
        return self.relative + np.array([[reduction.full.free_energy] for reduction in self.subjects.values()])

    def fits(self, model: Hashable) -> dict[Hashable, Estimate]:
        return {subject: reduction[model] for subject, reduction in self.subjects.items()}

    def __getitem__(self, subject: Hashable) -> Reduction:
        return self.subjects[subject]

    def __repr__(self) -> str:
        return f"Reductions({len(self.subjects)} subjects x {len(next(iter(self.subjects.values())))} models)"


def reduce(fit: Any, models: Any) -> Any:
    """Bayesian model reduction: each model's evidence and posterior without refitting.

    It is exact for a linear Gaussian model with known noise. Otherwise it keeps the full fit's linearisation and noise;
    `vb.check_reduction` shows what that costs.

    Args:
        fit: the full model's fit, which gives a `Reduction`; or its fits by subject, which give `Reductions`.
        models: by name, a DCM or a `vb.Model` that differs from the full model in its priors alone; or a list of
            parameters to fix at zero in unconstrained space; or a mapping of parameters to values in natural units.
    """
    models = named_models(models)
    if not isinstance(fit, Mapping | Study | list | tuple):
        require_gaussian(fit)
        warn_if_unconverged({"the full model": fit})
        return _reduce(fit, models, {})
    known: dict[Belief, dict[Hashable, Belief]] = {}
    return Reductions({subject: _reduce(own, models, known) for subject, own in by_subject(fit).items()})


def _reduce(fit: Any, models: dict[Hashable, Any], known: dict[Belief, dict[Hashable, Belief]]) -> Reduction:
    full = fit.prior
    if getattr(fit, "convention", "DCM12") != "DCM12" and any(hasattr(model, "modes") for model in models.values()):
        raise ValueError(f"The fit follows {fit.convention}, whose priors are not today's; name the parameters to fix.")
    if full not in known:
        fitted = getattr(fit, "model", None)
        for name, model in models.items():
            require_same_equations(fitted, name, model)
        known[full] = {name: reduced_prior(full, name, in_prior_set_of(fitted, own)) for name, own in models.items()}
    means, factors = _stacked(full, tuple(known[full].items()))
    return Reduction(fit, known[full], Likelihood.of(full, fit.posterior, full.vector).log_evidence(means, factors))


@lru_cache(maxsize=4)
def _stacked(full: Belief, priors: tuple[tuple[Hashable, Belief], ...]) -> tuple[Floats, Floats]:
    """Each prior's mean and factor over the full model's free elements, if it lies within the full prior."""
    roots = [factor(prior) for _, prior in priors]
    # The first column is the mean.
    columns = np.zeros((len(priors), len(full.vector), 1 + max(root.shape[1] for root in roots)))
    for own, root, (_, prior) in zip(columns, roots, priors, strict=True):
        own[:, 0], own[prior.free, 1 : 1 + root.shape[1]] = prior.vector - full.vector, root
    directions, inside = full.principal_axes[0], columns[:, full.free]
    columns[:, full.free] -= inside if len(directions) == directions.shape[1] else directions @ (directions.T @ inside)
    if (outside := np.abs(columns) > OUTSIDE * np.sqrt(full.covariance.max(initial=0))).any():
        model = outside.any(axis=(1, 2)).argmax()
        labels = np.compress(outside[model].any(axis=1), full.layout.labels).tolist()
        raise ValueError(
            f"Model {priors[model][0]!r} is not a reduction of the fitted model: it frees or moves {some(labels)}, "
            "which the fit held fixed."
        )
    return inside[..., 0].copy(), inside[..., 1:].copy()
