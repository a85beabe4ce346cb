"""Test-retest reliability and classical tests on posterior means, after Rowe et al. (2010), NeuroImage 52."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from vbjax.core.arrays import Floats
from vbjax.core.errors import listed
from vbjax.core.study import Study, subject_and_visit
from vbjax.group.between import by_condition
from vbjax.group.design import group_labels, index_of
from vbjax.group.estimates import Names, by_subject, shared_elements
from vbjax.group.evidences import people_of, some
from vbjax.group.gaussians import marginal


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Retest:
    """Agreement between two visits.

    Attributes:
        evidences: by visit, subjects x models, relative to each subject's mean. Empty with fewer than two models.
        means: by visit, subjects x parameters: the posterior means of one model.
        correlations: by visit, the posterior correlations between its parameters, averaged over subjects.
        subjects: per person: the rank correlation of the evidences (with three models or more), whether the best model
            is the same, and the correlation between the two visits' posterior correlations.
        parameters: per parameter: Pearson's correlation and its p-value, the intraclass correlations for absolute
            agreement (`icc`) and for consistency, the share of people whose sign agrees, and the mean change with the
            p-values of a paired t-test and of Wilcoxon's test.
    """

    evidences: dict[Hashable, pd.DataFrame]
    means: dict[Hashable, pd.DataFrame]
    correlations: dict[Hashable, pd.DataFrame]
    subjects: pd.DataFrame
    parameters: pd.DataFrame

    @property
    def evidence_correlation(self) -> float:
        """Spearman's correlation between the visits, over models, of the evidences summed over subjects."""
        sums = [table.sum().rank().to_numpy() for table in self.evidences.values()]
        return float(_correlation(*sums)) if sums else np.nan

    @property
    def correlation_stability(self) -> float:
        """Pearson's correlation between the two visits' mean posterior correlations."""
        return float(_correlation(*(_pairs(table.to_numpy()) for table in self.correlations.values())))

    def __repr__(self) -> str:
        return (
            f"Retest of {len(self.subjects)} subjects at {listed(self.means)}. Rank correlation of summed evidences: "
            f"{self.evidence_correlation:.2f}. Stability of posterior correlations: {self.correlation_stability:.2f}.\n"
            f"{self.parameters.round(3).to_string(max_rows=60)}"
        )


def retest(
    study: Study, model: Hashable = None, *, visits: Sequence[Hashable] | None = None, parameters: Names | None = None
) -> Retest:
    """How well model evidences and parameters repeat between two visits.

    Args:
        study: keyed by (subject, visit). Everybody who came to one of the two visits must have come to both.
        model: whose parameters to examine; by default the one with the highest summed evidence.
        visits: the two to compare, if the study has more.
        parameters: as for `vb.peb`; by default all.
    """
    if not isinstance(study, Study):
        raise TypeError(f"retest needs a study keyed by (subject, visit); got {type(study).__name__}.")
    visits = list(dict.fromkeys(subject_and_visit(key)[1] for key in study.subjects) if visits is None else visits)
    if len(set(visits)) != 2 or len(visits) != 2:
        raise ValueError(f"retest compares two visits, but there are {listed(visits)}; name two with visits=.")
    study = study.select(visit=visits)
    found = by_condition(study)
    tables = {visit: found[visit] for visit in visits}
    first, second = tables.values()
    if len(first) < 3:
        raise ValueError(f"retest needs at least three people; got {len(first)}.")
    model = (first + second).sum().idxmax() if model is None else model
    fits = by_subject(study.select(models=[model]), gaussian=False)
    elements = shared_elements(fits, parameters)
    beliefs = [[marginal(fits[person, visit].posterior, elements) for person in first.index] for visit in visits]
    labels = pd.Index(beliefs[0][0].labels, name="parameter")
    means = np.array([[belief.vector[elements] for belief in row] for row in beliefs])
    correlations = np.array([[belief.correlation for belief in row] for row in beliefs])

    subjects = pd.DataFrame(index=first.index)
    if has_rivals := first.shape[1] > 1:
        subjects["evidence_correlation"] = _correlation(*(table.rank(axis=1).to_numpy() for table in (first, second)))
        subjects["same_best_model"] = first.idxmax(axis=1) == second.idxmax(axis=1)
    subjects["correlation_stability"] = _correlation(*_pairs(correlations))
    return Retest(
        evidences={visit: table.sub(table.mean(axis=1), axis=0) for visit, table in tables.items() if has_rivals},
        means={visit: pd.DataFrame(own, first.index, labels) for visit, own in zip(visits, means, strict=True)},
        correlations={
            visit: pd.DataFrame(own.mean(axis=0), labels, labels)
            for visit, own in zip(visits, correlations, strict=True)
        },
        subjects=subjects,
        parameters=_agreement(*means).set_axis(labels),
    )


def _pairs(matrices: Floats) -> Floats:
    rows, columns = np.triu_indices(matrices.shape[-1], 1)
    return matrices[..., rows, columns]


def _correlation(first: Floats, second: Floats) -> Any:
    """Along the last axis. Two points always lie on a line, so fewer than three give NaN."""
    if first.shape[-1] < 3:
        return np.full(first.shape[:-1], np.nan)
    return stats.pearsonr(first, second, axis=-1).statistic


def _agreement(first: Floats, second: Floats) -> pd.DataFrame:
    """From (people, parameters). The intraclass correlations are Shrout and Fleiss's (1979) ICC(2,1) and ICC(3,1)."""
    people, change = len(first), second - first
    between, error = (first + second).var(axis=0, ddof=1) / 2, change.var(axis=0, ddof=1) / 2
    between_visits = people * change.mean(axis=0) ** 2 / 2
    pearson = stats.pearsonr(first, second, axis=0)
    return pd.DataFrame(
        {
            "correlation": pearson.statistic,
            "correlation_p": pearson.pvalue,
            "icc": (between - error) / (between + error + 2 * (between_visits - error) / people),
            "icc_consistency": (between - error) / (between + error),
            "sign_agreement": (np.sign(first) == np.sign(second)).mean(axis=0),
            "change": change.mean(axis=0),
            "change_p": stats.ttest_rel(second, first).pvalue,
            "change_rank_p": stats.wilcoxon(change).pvalue,
        }
    )


def differences(fits: Any, groups: Mapping[Any, Any] | pd.Series, *, parameters: Names | None = None) -> pd.DataFrame:
    """Classical two-sided tests of the posterior means between groups of different people, a row per parameter.

    Two groups get Welch's t-test (the second group less the first) and Mann-Whitney's; more get one-way ANOVA and
    Kruskal-Wallis. A person's visits are averaged first. The `q` columns control the false discovery rate over these
    parameters. Unlike `vb.peb`, this ignores how certain each estimate is.
    """
    fits = by_subject(fits, gaussian=False)
    elements, labels = shared_elements(fits, parameters), group_labels(groups, list(fits))
    names = pd.Index(marginal(next(iter(fits.values())).posterior, elements).labels, name="parameter")
    means = pd.DataFrame([fit.posterior.vector[elements] for fit in fits.values()], index_of(list(fits)), names)
    people = people_of(fits)
    if len(mixed := people.unique()[labels.groupby(people, sort=False).nunique() > 1]):
        raise ValueError(f"{some(mixed)} are in more than one group; vb.retest has the paired tests.")
    samples = {
        name: means[own].groupby(people[own]).mean()
        for name, own in ((name, (labels == name).to_numpy()) for name in labels.cat.categories)
    }
    if small := [name for name, sample in samples.items() if len(sample) < 2]:
        raise ValueError(f"Each group needs at least two people, but {listed(small)} has one.")
    arrays = [sample.to_numpy() for sample in samples.values()]
    if len(arrays) == 2:
        symbols, tests = "tU", (stats.ttest_ind(*arrays[::-1], equal_var=False), stats.mannwhitneyu(*arrays[::-1]))
    else:
        symbols, tests = "FH", (stats.f_oneway(*arrays), stats.kruskal(*arrays))
    table = pd.DataFrame({f"mean[{name}]": sample.mean() for name, sample in samples.items()})
    for symbol, prefix, test in zip(symbols, ("", "rank_"), tests, strict=True):
        table[symbol], table[f"{prefix}p"] = test.statistic, test.pvalue
        table[f"{prefix}q"] = stats.false_discovery_control(np.nan_to_num(test.pvalue, nan=1))
    return table
