"""Averages over models, weighted by their probabilities, and over subjects, weighted by their precisions."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.fit import Fit
from vbjax.core.noise import Precision
from vbjax.core.study import Study, subject_and_visit
from vbjax.group.comparison import Comparison
from vbjax.group.estimates import Estimate, by_subject, require_one_meaning, require_usable, shared_elements
from vbjax.group.evidences import evidence_table, people_of, some
from vbjax.group.gaussians import Likelihood, mixture
from vbjax.group.nesting import aligned

NEGLIGIBLE = 1e-14  # a model's weight, under which it cannot move an average


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Average(Estimate):
    """The Gaussian with the mean and covariance of a mixture of models.

    Attributes:
        weights: each model's share.
        inclusion: for each parameter, the summed weight of the models that estimate it.
        subjects: in an average over a group, each subject's own.
    """

    weights: pd.Series
    inclusion: pd.Series
    subjects: dict[Hashable, "Average"] = field(default_factory=dict)
    is_mixture = True

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        return super().summary(level).join(self.inclusion)


def average_models(fits: Any, weights: Comparison | Mapping[Hashable, float] | pd.Series | None = None) -> Average:
    """Bayesian model averaging (Penny et al. 2010). A parameter that a model fixes counts at its fixed value.

    Args:
        fits: one subject's fits by model, or a reduction. Or a study, or a group's reductions: the result is then the
            mean of these subjects' averages. Its variance is that of their mean, and leaves out how people differ.
        weights: by default, each subject's own posterior over models. A result of `vb.compare` gives its random-effects
            attributions. Numbers by model, such as `result.fixed.probability`, serve everybody; absent models get none.
    """
    table = evidence_table(fits)[0]
    members: dict[Hashable, Any]
    if isinstance(fits, Study):
        members = {subject: {model: fits[subject, model] for model in fits.models} for subject in fits.subjects}
    else:
        members = {"subject": fits} if isinstance(fits, Mapping) else fits.subjects
    averages = {
        subject: mixed(own, _weights(weights, subject, evidences))
        for (subject, own), (_, evidences) in zip(members.items(), table.iterrows(), strict=True)
    }
    if isinstance(fits, Mapping):
        return averages["subject"]
    # A person's visits share that person's weight.
    people = people_of(averages)
    shares = 1 / people.value_counts()[people].to_numpy() / people.nunique()
    parts = list(by_subject(averages, gaussian=False).values())
    return Average(
        prior=_mean([part.prior for part in parts], shares),
        posterior=_mean([part.posterior for part in parts], shares),
        free_energy=np.nan,
        weights=pd.DataFrame([part.weights for part in parts]).T @ shares,
        inclusion=(pd.DataFrame([part.inclusion for part in parts]).fillna(0).T @ shares).rename("inclusion"),
        subjects=averages,
    )


def _weights(given: Any, subject: Hashable, evidences: pd.Series) -> pd.Series:
    if given is None:
        return pd.Series(softmax(evidences.to_numpy()), evidences.index)
    if isinstance(given, Comparison):
        rows = given.attribution
        key = subject if subject in list(rows.index) else subject_and_visit(subject)[0]
        if key not in list(rows.index):
            raise ValueError(f"The comparison does not include {subject!r}.")
        given = rows.loc[key]
    weights = pd.Series(given, dtype=float)
    if unknown := [model for model in weights.index if model not in evidences.index]:
        raise ValueError(f"There are weights for {some(unknown)}, which are not among the models.")
    if not (np.isfinite(weights).all() and (weights >= 0).all() and weights.sum() > 0):
        raise ValueError("The weights must be finite and not negative, and not all zero.")
    return weights.reindex(evidences.index, fill_value=0) / weights.sum()


def _mean(beliefs: list[Belief], shares: Floats) -> Belief:
    covariance: Any = sum(share**2 * belief.full_covariance for belief, share in zip(beliefs, shares, strict=True))
    return Belief.from_full(beliefs[0].layout, shares @ np.array([belief.vector for belief in beliefs]), covariance)


def mixed(members: Mapping[Hashable, Any], weights: pd.Series) -> Average:
    kept = weights[weights > NEGLIGIBLE]
    shares, fits = kept.to_numpy() / kept.sum(), [members[name] for name in kept.index]
    # From every model, so that the layout does not depend on which of them this subject favours.
    layouts = [fit.posterior.layout for fit in (members.values() if isinstance(fits[0], Fit) else fits)]
    require_one_meaning(dict(zip(kept.index, fits, strict=True)))
    layout = max(layouts, key=lambda own: (len(own.labels), sum(len(link.steps) for link in own.links.values())))
    priors, posteriors, inclusion = [], [], np.zeros(len(layout.labels))
    for name, fit, share in zip(kept.index, fits, shares, strict=True):
        require_usable(fit, f"Model {name!r}")
        try:
            priors.append(aligned(fit.prior, layout))
            posteriors.append(aligned(fit.posterior, layout))
        except ValueError as error:
            raise ValueError(f"Model {name!r} cannot be averaged with the others. {error}") from error
        inclusion[posteriors[-1].free] += share
    posterior = mixture(posteriors, shares)
    return Average(
        prior=mixture(priors, shares),
        posterior=posterior,
        free_energy=np.nan,
        noise=_mixed_noise([fit.noise for fit in fits], shares),
        weights=weights,
        inclusion=pd.Series(inclusion[posterior.free], posterior.labels, name="inclusion"),
    )


def _mixed_noise(noises: list[dict[str, Precision]], shares: Floats) -> dict[str, Precision]:
    """Matches the moments of a Gamma, or those of a log-normal's log, for each source whose family the models share."""
    averaged = {}
    for source, first in noises[0].items():
        if all(source in noise and noise[source].family == first.family for noise in noises):
            means, variances = np.array([noise[source].parameters for noise in noises]).T
            if first.family == "gamma":
                means, variances = means / variances, means / variances**2
            mean = float(shares @ means)
            variance = float(shares @ (variances + (means - mean) ** 2))
            if first.family != "fixed":
                moments = (mean**2 / variance, mean / variance) if first.family == "gamma" else (mean, variance)
                averaged[source] = Precision(first.family, moments)
    return averaged


def average_parameters(fits: Any) -> Estimate:
    """Bayesian parameter averaging: the posterior if every fit shared one set of values. The prior counts once.

    That suits the runs of one person. People differ, so for a group its intervals are too narrow; use `vb.peb`.
    """
    fits = by_subject(fits)
    shared_elements(fits, None)
    (reference, prior), *_ = ((subject, fit.prior) for subject, fit in fits.items())
    for own, subject in {fit.prior: subject for subject, fit in reversed(fits.items())}.items():
        if not (np.allclose(own.vector, prior.vector) and np.allclose(own.covariance, prior.covariance)):
            raise ValueError(f"The fits of {reference!r} and {subject!r} have different priors.")
    parts = [Likelihood.of(prior, fit.posterior, prior.vector) for fit in fits.values()]
    joint = Likelihood(*(terms.sum(axis=0) for terms in Likelihood.stacked(parts)))
    shift, covariance = joint.posterior(np.zeros(len(prior.free)), prior.covariance)
    vector = prior.vector.copy()
    vector[prior.free] += shift
    return Estimate(prior, Belief(prior.layout, vector, prior.free, covariance), np.nan)
