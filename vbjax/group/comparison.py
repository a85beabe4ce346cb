"""`compare`: which model, or which family of models, explains a group."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from vbjax.core.arrays import Floats, as_floats
from vbjax.core.errors import FitWarning, listed, require_known
from vbjax.group import frequencies
from vbjax.group.evidences import by_person, evidence_table, some
from vbjax.group.fixed_effects import fixed_effects, label

METHODS = ("gibbs", "variational")
DRAWS, MOST_VALUES = 16_000, 4e7  # the second bounds draws x (subjects + models), when more are taken unasked
WANTED_ERROR, LARGE_ERROR = 0.01, 0.02
Families = Mapping[Any, Sequence[Any]]
PriorCounts = str | float | Mapping[Any, float]


class BayesFactor(NamedTuple):
    log: float
    value: float
    favours: Hashable
    label: str


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison:
    """Fixed and random effects, by model. `families` holds the same by family.

    Attributes:
        log_evidence: subjects x models, as compared.
        fixed: if everybody uses one model: summed log evidence, rank, posterior probability, and the best model's Bayes
            factor over each with its label.
        frequency, frequency_sd: the share of the population that uses each model.
        exceedance: the probability that a model is the commonest.
        omnibus_risk: the probability that the frequencies differ by chance alone. It comes from `free_energy`, a lower
            bound on the evidence for differences, and so errs on the high side.
        attribution: subjects x models, the probability that each subject uses each model.
        counts: the prior counts plus the summed attributions.
        sampling_error: the largest standard error of a frequency or an exceedance; 0 for the variational method.
        dropped: the subjects left out by `drop_failed`.
    """

    log_evidence: pd.DataFrame
    fixed: pd.DataFrame
    frequency: pd.Series
    frequency_sd: pd.Series
    exceedance: pd.Series
    attribution: pd.DataFrame
    prior_counts: pd.Series
    free_energy: float
    null_free_energy: float
    method: str
    sampling_error: float
    dropped: tuple[Hashable, ...] = ()
    families: "Comparison | None" = None
    members: dict[Hashable, list[Hashable]] = field(default_factory=dict)

    @property
    def counts(self) -> pd.Series:
        return (self.prior_counts + self.attribution.sum()).rename("counts")

    @property
    def omnibus_risk(self) -> float:
        return float(expit(self.null_free_energy - self.free_energy))

    @property
    def protected_exceedance(self) -> pd.Series:
        """Exceedance, allowing that the frequencies may not differ at all."""
        chance, risk = self.prior_counts / self.prior_counts.sum(), self.omnibus_risk
        return ((1 - risk) * self.exceedance + risk * chance).rename("protected_exceedance")

    @property
    def ranks(self) -> pd.DataFrame:
        """Each subject's ranking, from 1 for the highest evidence."""
        return self.log_evidence.rank(axis=1, ascending=False, method="min").astype(int)

    def bayes_factor(self, first: Hashable, second: Hashable) -> BayesFactor:
        """The group's Bayes factor for `first` over `second`, under fixed effects."""
        names: list[Any] = [first, second]
        require_known(names, list(self.fixed.index), self.fixed.index.name, "bayes_factor")
        gap = float(self.fixed.log_evidence.loc[first] - self.fixed.log_evidence.loc[second])
        with np.errstate(over="ignore"):
            return BayesFactor(gap, float(np.exp(gap)), first if gap >= 0 else second, label(gap))

    def summary(self) -> pd.DataFrame:
        """A row per model, with fixed and then random effects. `best_in` counts subjects."""
        best_in = (self.ranks == 1).sum().rename("best_in")
        columns = [self.fixed, best_in, self.frequency, self.frequency_sd, self.exceedance, self.protected_exceedance]
        return pd.concat(columns, axis=1)

    def __repr__(self) -> str:
        table = self.summary().sort_values("frequency", ascending=False, kind="stable")
        columns = ["relative", "probability", "against", "best_in", "frequency", "exceedance", "protected_exceedance"]
        left_out = f" Left out: {some(self.dropped)}." if self.dropped else ""
        text = (
            f"Comparison by {table.index.name}: {len(self.log_evidence)} subjects, {self.method}, omnibus risk "
            f"{self.omnibus_risk:.3g}.{left_out}\n{table[columns].head(10).round(3).to_string()}"
        )
        text += f"\n... and {len(table) - 10} more; see summary()" if len(table) > 10 else ""
        return f"{text}\n\n{self.families!r}" if self.families else text


def compare(
    evidences: Any,
    *,
    families: Families | None = None,
    method: str = "gibbs",
    prior_counts: PriorCounts = "spm",
    visits: str | None = None,
    drop_failed: bool = False,
    draws: int | None = None,
    seed: int = 0,
) -> Comparison:
    """Bayesian model selection for a group, by fixed and by random effects.

    Args:
        evidences: a study, the result of `vb.reduce`, or a table of log evidences with a row per subject.
        families: each family's models, which must include every model once. Families get equal prior weight.
        method: "gibbs" samples the posterior. "variational" is faster, but too sure when the evidences are weak or the
            models many.
        prior_counts: "spm" gives each model, or each family, one count; "vba" shares one count between them. Or one
            number for each model, or numbers by model.
        visits: "sum" if each person uses one model at all their visits. Repeated visits are otherwise refused.
        drop_failed: leave out subjects who lack an evidence. They are named in a warning and in the result.
        draws, seed: for Gibbs sampling. By default 16,000 draws, and more if the sampling error is over 0.01.
    """
    require_known([method], METHODS, "method", "compare")
    if draws is not None and (not isinstance(draws, Integral) or draws < 100):
        raise ValueError(f"draws must be a whole number of at least 100; got {draws!r}.")
    table, dropped = evidence_table(evidences, drop_failed)
    table = by_person(table, visits).rename_axis(columns="model")
    values, membership = table.to_numpy(), membership_of(families, table.columns)
    prior = prior_of(prior_counts, table.columns, membership)
    bound = frequencies.variational(values, prior)
    sampled = _sample(values, prior, membership, draws, seed) if method == "gibbs" else None
    if not (sampled or bound.converged):
        warnings.warn("The variational counts did not converge; use method='gibbs'.", FitWarning, stacklevel=2)
    common: dict[str, Any] = {
        "free_energy": bound.free_energy,
        "null_free_energy": frequencies.null_evidence(values, prior),
        "method": method,
        "dropped": dropped,
    }
    by_family, members = None, {}
    if families is not None:
        members = {name: list(table.columns[column > 0]) for name, column in zip(families, membership.T, strict=True)}
        names = pd.Index(list(families), name="family", tupleize_cols=False)
        within = [(column > 0, prior[column > 0] / (prior @ column)) for column in membership.T]
        by_subject = np.column_stack([logsumexp(values[:, own], b=share, axis=1) for own, share in within])
        summed = pd.Series([logsumexp(values.sum(axis=0)[own], b=share) for own, share in within], names)
        by_family = Comparison(
            log_evidence=pd.DataFrame(by_subject, table.index, names),
            fixed=fixed_effects(summed, prior @ membership),
            **_random_effects(table.index, names, prior, bound, sampled, membership),
            **common,
        )
    result = Comparison(
        log_evidence=table,
        fixed=fixed_effects(table.sum(), prior),
        families=by_family,
        members=members,
        **_random_effects(table.index, table.columns, prior, bound, sampled, None),
        **common,
    )
    if (error := max(result.sampling_error, (by_family or result).sampling_error)) > LARGE_ERROR:
        warnings.warn(f"The sampling error is as large as {error:.2f}; raise draws.", FitWarning, stacklevel=2)
    return result


def _sample(values: Floats, prior: Floats, membership: Floats, draws: int | None, seed: int) -> frequencies.Sampled:
    count = draws or DRAWS
    while True:
        sampled = frequencies.gibbs(values, prior, count, seed)
        count *= 4
        if draws or count * sum(values.shape) > MOST_VALUES:
            return sampled
        if max(sampled.error, sampled.pooled(membership).error) < WANTED_ERROR:
            return sampled


def _random_effects(
    subjects: pd.Index,
    names: pd.Index,
    prior: Floats,
    bound: frequencies.Variational,
    sampled: frequencies.Sampled | None,
    membership: Floats | None,
) -> dict[str, Any]:
    def pooled(values: Floats) -> Floats:
        return values if membership is None else values @ membership

    prior = pooled(prior)
    total = prior.sum() + len(subjects)
    if sampled is None:
        attribution, error = pooled(bound.attribution), 0.0
        frequency = (prior + attribution.sum(axis=0)) / total
        sd, exceedance = np.sqrt(frequency * (1 - frequency) / (total + 1)), frequencies.exceedance(frequency * total)
    else:
        sampled = sampled if membership is None else sampled.pooled(membership)
        attribution, exceedance, error = sampled.attribution.mean(axis=0), sampled.wins.mean(axis=0), sampled.error
        frequency, sd = (prior + attribution.sum(axis=0)) / total, sampled.draws.std(axis=(0, 1))
    series = {"frequency": frequency, "frequency_sd": sd, "exceedance": exceedance, "prior_counts": prior}
    return {name: pd.Series(values, names, name=name) for name, values in series.items()} | {
        "attribution": pd.DataFrame(attribution, subjects, names),
        "sampling_error": float(error),
    }


def membership_of(families: Families | None, models: pd.Index) -> Floats:
    """(models, families), of zeros and ones. With no families there is one column, of zeros."""
    if len(models) < 2:
        raise ValueError(f"A comparison needs at least two models; got {listed(models)}.")
    if families is None:
        return np.zeros((len(models), 1))
    if not isinstance(families, Mapping) or len(families) < 2:
        raise ValueError("families must map at least two names to their models, as in {'a': ['m1'], 'b': ['m2']}.")
    places, membership = {name: place for place, name in enumerate(models)}, np.zeros((len(models), len(families)))
    for column, (name, given) in enumerate(families.items()):
        if not (members := [given] if isinstance(given, str) else list(given)):
            raise ValueError(f"Family {name!r} has no models.")
        require_known(members, places, "model", f"family {name!r}")
        membership[[places[member] for member in members], column] = 1
    for wrong, problem in (membership.sum(axis=1) == 0, "none"), (membership.sum(axis=1) > 1, "several"):
        if wrong.any():
            raise ValueError(f"Each model needs just one family, but there are {problem} for {some(models[wrong])}.")
    return membership


def prior_of(counts: PriorCounts, models: pd.Index, membership: Floats) -> Floats:
    if isinstance(counts, str):
        require_known([counts], ("spm", "vba"), "prior", "prior_counts")
        prior = 1 / np.maximum(membership @ membership.sum(axis=0), 1)
        return prior if counts == "spm" else prior / prior.sum()
    given: Any = counts
    if hasattr(given, "keys"):
        require_known(given.keys(), list(models), "model", "prior_counts")
        given = [given.get(model, np.nan) for model in models]
    prior = as_floats(given, "prior_counts")
    if prior.shape not in ((), (len(models),)) or not (np.isfinite(prior) & (prior > 0)).all():
        raise ValueError(f"prior_counts needs a positive number for each of the {len(models)} models; got {counts}.")
    return prior * np.ones(len(models))
