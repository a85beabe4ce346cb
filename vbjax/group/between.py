"""Whether the models differ between groups or between conditions (Rigoux et al. 2014, NeuroImage 84)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit, logsumexp

from vbjax.core.errors import listed, require_known
from vbjax.group import frequencies
from vbjax.group.comparison import METHODS, Comparison, Families, PriorCounts, compare, membership_of, prior_of
from vbjax.group.design import group_labels
from vbjax.group.evidences import by_person, evidence_table, some
from vbjax.group.fixed_effects import label

MOST_TUPLES = 2500


@dataclass(frozen=True, eq=False, repr=False)
class GroupComparison:
    """`log_bayes_factor` is for separate frequencies in each group, over shared ones; `sampling_error` is its own."""

    log_bayes_factor: float
    sampling_error: float
    groups: dict[Hashable, Comparison]
    pooled: Comparison

    @property
    def probability_same(self) -> float:
        """The posterior probability, from even odds, that the groups share their frequencies. It is not a p-value."""
        return float(expit(-self.log_bayes_factor))

    @property
    def frequency(self) -> pd.DataFrame:
        return pd.DataFrame({name: result.frequency for name, result in self.groups.items()})

    def __repr__(self) -> str:
        return (
            f"The groups share their model frequencies with probability {self.probability_same:.3g}: "
            f"{label(self.log_bayes_factor)} evidence {'for' if self.log_bayes_factor > 0 else 'against'} a difference."
        )


def compare_groups(
    evidences: Any,
    groups: Mapping[Any, Any] | pd.Series,
    *,
    families: Families | None = None,
    method: str = "gibbs",
    prior_counts: PriorCounts = "spm",
    visits: str | None = None,
    seed: int = 0,
) -> GroupComparison:
    """Do groups of different people use the models with different frequencies?

    `groups` gives each subject's group; the other arguments are those of `compare`. With `families`, the question is
    about the families' frequencies. "gibbs" samples the evidences, and "variational" uses their bounds, as VBA does.
    """
    require_known([method], METHODS, "method", "compare_groups")
    table = by_person(evidence_table(evidences)[0], visits)
    labels = group_labels(groups, list(table.index))
    if families is not None:
        table = _by_family(table, families)
    prior = prior_of(prior_counts, table.columns, membership_of(None, table.columns))

    def analyse(rows: pd.DataFrame) -> tuple[Comparison, float, float]:
        result = compare(rows, method=method, prior_counts=prior_counts, seed=seed)
        if method == "variational":
            return result, result.free_energy, 0.0
        return result, *frequencies.sampled_log_evidence(rows.to_numpy(), prior, seed)

    pooled, shared, pooled_error = analyse(table)
    parts = {name: analyse(table[(labels == name).to_numpy()]) for name in labels.cat.categories}
    results, separate, errors = zip(*parts.values(), strict=True)
    error = float(np.linalg.norm([pooled_error, *errors]))
    return GroupComparison(sum(separate) - shared, error, dict(zip(parts, results, strict=True)), pooled)


def compare_conditions(evidences: Any, *, families: Families | None = None, **options: Any) -> Comparison:
    """Does each person use the same model in every condition?

    Every sequence of models over the conditions is one model, and they form the families "same" and "different":
    see `result.families.protected_exceedance["same"]`.

    Args:
        evidences: a study or a table keyed by (subject, condition), or a mapping from each condition to its own.
        families: if given, the question is whether the family stays the same.
        options: `method`, `prior_counts`, `draws` and `seed`, as for `compare`.
    """
    tables = by_condition(evidences)
    if families is not None:
        tables = {name: _by_family(table, families) for name, table in tables.items()}
    first = next(iter(tables.values()))
    if (count := first.shape[1] ** len(tables)) > MOST_TUPLES:
        raise ValueError(
            f"{first.shape[1]} models in {len(tables)} conditions make {count} sequences, and at most {MOST_TUPLES} "
            "can be compared; group the models with families=."
        )
    sequences = np.array(list(product(range(first.shape[1]), repeat=len(tables))))
    names = pd.Index([" | ".join(map(str, first.columns[sequence])) for sequence in sequences])
    summed = sum(table.to_numpy()[:, own] for table, own in zip(tables.values(), sequences.T, strict=True))
    same = (sequences == sequences[:, :1]).all(axis=1)
    kinds = {"same": list(names[same]), "different": list(names[~same])}
    return compare(pd.DataFrame(summed, first.index, names), families=kinds, **options)


def by_condition(evidences: Any) -> dict[Hashable, pd.DataFrame]:
    """Each condition's evidences, with the same subjects and models in the same order."""
    if isinstance(evidences, Mapping) and not hasattr(evidences, "free_energy"):
        tables = {name: by_person(evidence_table(own)[0], None) for name, own in evidences.items()}
    else:
        table = evidence_table(evidences)[0]
        if not all(isinstance(key, tuple) and len(key) == 2 for key in table.index):
            raise ValueError("Every key must be (subject, visit); or give each condition its own table, by name.")
        table.index = pd.MultiIndex.from_tuples(list(table.index), names=["subject", "visit"])
        tables = {name: table.xs(name, level="visit") for name in table.index.unique("visit")}
    if len(tables) < 2:
        raise ValueError(f"At least two conditions are needed; got {listed(tables)}.")
    (reference, first), *_ = tables.items()
    for name, table in tables.items():
        for kind, ours, theirs in ("subjects", first.index, table.index), ("models", first.columns, table.columns):
            if odd := [key for key in (*ours, *theirs) if key not in ours or key not in theirs]:
                raise ValueError(f"The {kind} {some(odd)} are in only one of {reference!r} and {name!r}.")
    return {name: table.loc[first.index, first.columns] for name, table in tables.items()}


def _by_family(table: pd.DataFrame, families: Families) -> pd.DataFrame:
    """A family's evidence is the mean of its members'."""
    shares = [column / column.sum() for column in membership_of(families, table.columns).T]
    columns = [logsumexp(table.to_numpy()[:, share > 0], b=share[share > 0], axis=1) for share in shares]
    return pd.DataFrame(np.column_stack(columns), table.index, pd.Index(list(families), tupleize_cols=False))
