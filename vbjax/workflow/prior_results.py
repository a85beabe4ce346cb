"""What a search over priors found: evidences, the best prior, and the conclusions under each."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import logsumexp, softmax

from vbjax.core.fit import Fit
from vbjax.core.study import Key
from vbjax.group import pruning
from vbjax.group.comparison import compare
from vbjax.group.design import design_for, index_of
from vbjax.group.empirical_bayes import default_priors, peb
from vbjax.group.estimates import Estimate, Names, select
from vbjax.group.evidences import people_of, require_comparable
from vbjax.workflow.prior_grid import AS_FITTED, Choice, Grid, Value, describe, label, moved

CREDIBLE = 3.0  # nats under the best
BEST_MODEL = "best model"


class Outcome(NamedTuple):
    estimate: Estimate
    is_reduced: bool


def _table(outcomes: Mapping[Key, Outcome]) -> pd.DataFrame:
    subjects, models = (list(dict.fromkeys(names)) for names in zip(*outcomes, strict=True))
    rows = [[outcomes[subject, model].estimate.free_energy for model in models] for subject in subjects]
    return pd.DataFrame(rows, index_of(subjects), pd.Index(models, tupleize_cols=False))


def total_evidence(outcomes: Mapping[Key, Outcome]) -> pd.Series:
    """By subject, with the models equally likely beforehand."""
    table = _table(outcomes)
    return pd.Series(logsumexp(table.to_numpy(), axis=1) - np.log(table.shape[1]), table.index)


class Questions(NamedTuple):
    """What is concluded from one prior's fits: the best model, and the signs of the effects."""

    design: pd.DataFrame | None
    parameters: Names | None
    threshold: float
    group_priors: str | None  # None where there is only one person

    @classmethod
    def of(cls, fits: Mapping[Key, Fit], design: Any, parameters: Names | None, threshold: float) -> "Questions":
        """Checks now what would otherwise fail after all the fitting."""
        if not 0.5 < threshold < 1:
            raise ValueError(f"threshold is a probability between 0.5 and 1; got {threshold!r}.")
        subjects = list(dict.fromkeys(subject for subject, _ in fits))
        for subject in subjects:
            require_comparable({key[1]: fit for key, fit in fits.items() if key[0] == subject}, f" of {subject!r}")
        fullest, people = max(fits.values(), key=lambda fit: len(fit.prior.free)), people_of(subjects)
        select(fullest.prior, parameters)
        if people.nunique() > 1:
            design_for(design, subjects, None, True)
        elif design is not None:
            raise ValueError("A design needs at least two people.")
        return cls(design, parameters, threshold, default_priors(fullest, people) if people.nunique() > 1 else None)

    def best_model(self, outcomes: Mapping[Key, Outcome]) -> Hashable:
        table = _table(outcomes)
        if table.shape[1] == 1 or self.group_priors is None:
            return table.sum().idxmax()
        return compare(table, visits="sum").frequency.idxmax()

    def answer(self, outcomes: Mapping[Key, Outcome], model: Hashable) -> pd.Series:
        """Each effect in `model` gets its sign if that is probable enough, and otherwise a question mark."""
        estimates = {key[0]: outcome.estimate for key, outcome in outcomes.items() if key[1] == model}
        first = next(iter(estimates.values()))
        parameters = pruning.default_parameters(first) if self.parameters is None else self.parameters
        if self.group_priors is None:
            chosen = [first.prior.layout.labels[element] for element in select(first.prior, parameters)]
            tables = {str(subject): own.summary().loc[chosen] for subject, own in estimates.items()}
            table = pd.concat(tables) if len(tables) > 1 else first.summary().loc[chosen]
        else:
            table = peb(estimates, self.design, parameters=parameters, priors=self.group_priors).summary()
            table = table.droplevel(0) if self.design is None else table
        signs = np.where(table["probability"] < self.threshold, "?", np.where(table["mean"] > 0, "+", "-"))
        found = {
            ": ".join(name) if isinstance(name, tuple) else name: sign
            for name, sign in zip(table.index, signs.tolist(), strict=True)
        }
        has_rivals = len(estimates) < len(outcomes)
        return pd.Series(({BEST_MODEL: self.best_model(outcomes)} if has_rivals else {}) | found, dtype=object)


@dataclass(frozen=True, eq=False, repr=False)
class PriorSearch:
    """Each prior that was tried is named by how it differs from the fitted one, as in "connections x 1/4".

    Attributes:
        models: by name, each model under the best prior, ready for `vb.fit_many`.
    """

    grid: Grid
    tried: dict[Choice, dict[Key, Outcome]]
    choice: Choice
    models: dict[Hashable, Any]
    questions: Questions

    @property
    def best(self) -> dict[str, Value]:
        """On each axis, the best factor on the variance or the best noise model. No neighbour is 1 nat better."""
        return {name: 1.0 if 1.0 in values else AS_FITTED for name, values in self.grid.items()} | dict(self.choice)

    @property
    def model(self) -> Any:
        """The only model, under the best prior."""
        if len(self.models) > 1:
            raise ValueError("The study has several models; see .models.")
        return next(iter(self.models.values()))

    @cached_property
    def by_subject(self) -> pd.DataFrame:
        """Subjects x priors: log evidences, less that of the fitted prior."""
        table = pd.DataFrame({label(choice): total_evidence(outcomes) for choice, outcomes in self.tried.items()})
        return table.sub(table[AS_FITTED], axis=0).rename_axis(columns="prior")

    @cached_property
    def evidence(self) -> pd.DataFrame:
        """A row per prior, best first.

        `log_evidence` is summed over subjects and relative to the fitted prior. `reduced` is the share of fits that
        came from model reduction.
        """
        totals = self.by_subject.sum(skipna=False)
        columns = {
            "log_evidence": totals,
            "probability": softmax(totals.fillna(-np.inf).to_numpy()),
            "reduced": [np.mean([own.is_reduced for own in outcomes.values()]) for outcomes in self.tried.values()],
        }
        return pd.DataFrame(columns).sort_values("log_evidence", ascending=False)

    def profile(self, name: str) -> pd.Series:
        """The log evidence along one axis, with the others at their best; NaN where that was not tried."""
        priors = [label(moved(self.choice, self.grid, name, value)) for value in self.grid[name]]
        totals = self.evidence["log_evidence"].reindex(priors)
        return totals.set_axis(pd.Index(map(describe, self.grid[name]), name=name))

    @cached_property
    def conclusions(self) -> pd.DataFrame:
        """Conclusions x priors: the best model, and each effect's sign (or "?") in the model that is best as fitted."""
        model, usable = self.questions.best_model(self.tried[()]), self.evidence["log_evidence"].notna()
        answers = {
            label(choice): self.questions.answer(outcomes, model)
            for choice, outcomes in self.tried.items()
            if usable[label(choice)]
        }
        return pd.DataFrame(answers).rename_axis(index="conclusion", columns="prior")

    @property
    def sensitive(self) -> pd.DataFrame:
        """The conclusions that some prior changes. `credible` says whether one within 3 nats of the best does so."""
        table, totals = self.conclusions, self.evidence["log_evidence"]
        differs = table.ne(table[AS_FITTED], axis=0)
        columns = {
            "as_fitted": table[AS_FITTED],
            "under_best": table[label(self.choice)],
            "credible": differs[totals.index[totals > totals.max() - CREDIBLE]].any(axis=1),
            "changed_by": [tuple(table.columns[row]) for row in differs.to_numpy()],
        }
        return pd.DataFrame(columns)[differs.any(axis=1)].sort_values("credible", ascending=False, kind="stable")

    def __repr__(self) -> str:
        gain, sensitive = self.evidence.loc[label(self.choice), "log_evidence"], self.sensitive
        lines = [f"Best of {len(self.tried)} priors: {label(self.choice)} ({gain:+.1f} nats)."]
        for name in self.grid:
            lines.append(f"  {name}: " + ", ".join(f"{at} ({total:+.1f})" for at, total in self.profile(name).items()))
        lines.append(f"{len(sensitive)} of {len(self.conclusions)} conclusions depend on the prior.")
        if len(sensitive):
            lines.append(sensitive.assign(changed_by=sensitive["changed_by"].map(_count)).to_string(max_rows=30))
        return "\n".join(lines)


def _count(priors: tuple[str, ...]) -> str:
    return f"{len(priors)} prior{'s' * (len(priors) > 1)}"
