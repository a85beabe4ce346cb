"""A study's checks, and whether its winning model survives them."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import compress

import numpy as np
import pandas as pd

from vbjax.core.study import Key, Study, subject_and_visit
from vbjax.group.comparison import compare
from vbjax.group.evidences import require_comparable
from vbjax.workflow.verdicts import Check

SURE = 2.0  # standard errors by which a winner must lead


@dataclass(frozen=True, eq=False, repr=False)
class StudyCheck(Mapping[Key, Check]):
    """Maps (subject, model) to its `Check`. The tables are subjects x models, with NaN where a fit is unchecked."""

    study: Study
    checks: dict[Key, Check]

    def __getitem__(self, key: tuple[Hashable, ...]) -> Check:
        return self.checks[(key[:2], key[2]) if len(key) == 3 else key]  # type: ignore[index]

    def __iter__(self) -> Iterator[Key]:
        return iter(self.checks)

    def __len__(self) -> int:
        return len(self.checks)

    @property
    def log_evidence(self) -> pd.DataFrame:
        """`vb.compare` takes this."""
        return self._grid("log_evidence")

    @property
    def standard_error(self) -> pd.DataFrame:
        return self._grid("standard_error")

    @property
    def pareto_k(self) -> pd.DataFrame:
        return self._grid("pareto_k")

    @cached_property
    def winners(self) -> pd.DataFrame:
        """Each subject's best model by F and by sampling, for those whose fits were all checked.

        `sure` is whether the sampled winner leads every other model by two standard errors.
        """
        kept = self.log_evidence.notna().all(axis=1).to_numpy()
        for subject in compress(self.study.subjects, kept):
            require_comparable({model: self.study[subject, model] for model in self.study.models}, f" of {subject!r}")
        return _winners(*(table[kept] for table in self._tables()))

    @cached_property
    def group_winners(self) -> pd.DataFrame:
        """The same for those subjects together, under fixed and under random effects. Visits are summed."""
        laplace, sampled, errors = (table.loc[self.winners.index] for table in self._tables())
        if len(sampled) == 0 or len(self.study.models) < 2:
            return self.winners[:0]
        fixed = _winners(
            *(own.to_frame("fixed effects").T for own in (laplace.sum(), sampled.sum(), (errors**2).sum() ** 0.5))
        )
        results = [compare(table, visits="sum") for table in (laplace, sampled)]
        frequencies = [result.frequency.to_frame("random effects").T for result in results]
        # An error in an evidence moves a subject's attribution by at most a quarter as much.
        error = np.hypot(results[1].sampling_error, np.linalg.norm(errors) / (4 * len(results[1].attribution)))
        return pd.concat([fixed, _winners(frequencies[0], frequencies[1], 0 * frequencies[1] + error)])

    @property
    def winner_changes(self) -> bool | None:
        """Whether the group's winner changes under fixed or random effects. None if there is nothing to compare."""
        return bool(self.group_winners.changed.any()) if len(self.group_winners) else None

    def summary(self) -> pd.DataFrame:
        """A row per fit."""
        names = ["free_energy", "log_evidence", "standard_error", "pareto_k", "method"]
        rows = [
            (
                *subject_and_visit(subject),
                model,
                str(own.verdict),
                *(getattr(own, name) for name in names),
                " ".join(own.findings.values()),
            )
            for (subject, model), own in self.items()
        ]
        return pd.DataFrame(rows, columns=["subject", "visit", "model", "verdict", *names, "findings"])

    def _tables(self) -> tuple[pd.DataFrame, ...]:
        return self.study.free_energy, self.log_evidence, self.standard_error

    def _grid(self, name: str) -> pd.DataFrame:
        study, like = self.study, self.study.free_energy
        values = [
            [getattr(self.get((subject, model)), name, np.nan) for model in study.models] for subject in study.subjects
        ]
        return pd.DataFrame(values, like.index, like.columns)

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{count} {verdict}" for verdict, count in Counter(own.verdict for own in self.values()).items()
        )
        lines = [f"Check of {len(self)} fits: {counts}."]
        if len(self.study.models) < 2:
            return lines[0]
        try:
            winners = self.winners
        except ValueError as error:
            return f"{lines[0]} {error}"
        lines.append(
            f"Every fit was checked in {len(winners)} of {len(self.study.subjects)} subjects, and the best model "
            f"changes in {winners.changed.sum()} of those."
        )
        for effects, row in self.group_winners.iterrows():
            change = f"changes from {row.laplace!r} to" if row.changed else "is still"
            doubt = "" if row.sure else ", by less than the sampling error"
            lines.append(f"Under {effects} their winner {change} {row.sampled!r}{doubt}.")
        return "\n".join(lines)


def _winners(laplace: pd.DataFrame, sampled: pd.DataFrame, errors: pd.DataFrame) -> pd.DataFrame:
    values, rows = sampled.to_numpy(), np.arange(len(sampled))
    before, after = laplace.to_numpy().argmax(axis=1), values.argmax(axis=1)
    margins = SURE * np.hypot(errors.to_numpy(), errors.to_numpy()[rows, after, None])
    is_behind = values[rows, after, None] - values > margins
    columns = {
        "laplace": list(laplace.columns[before]),
        "sampled": list(sampled.columns[after]),
        "changed": before != after,
        "sure": is_behind.sum(axis=1) == values.shape[1] - 1,
    }
    return pd.DataFrame(columns, sampled.index)
