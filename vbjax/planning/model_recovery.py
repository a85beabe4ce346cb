"""`confusion`: how often each model wins on data from each."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.errors import require_count
from vbjax.planning.outcomes import Tally, fitted, share_error
from vbjax.planning.populations import populations

TIE = 1e-6  # nats


@dataclass(frozen=True, eq=False, repr=False)
class Confusion:
    """`free_energy` has a row for each (true model, data set), and a column for each model fitted."""

    free_energy: pd.DataFrame
    tally: Tally

    @property
    def counts(self) -> pd.DataFrame:
        """True x winning model. A failed fit cannot win, and models that tie share the win."""
        is_best = self.free_energy.ge(self.free_energy.max(axis=1) - TIE, axis=0)
        wins = is_best.div(is_best.sum(axis=1), axis=0).to_numpy(float, na_value=0.0)
        names = self.free_energy.columns
        by_truth = np.nansum(wins.reshape(len(names), -1, len(names)), axis=1)
        return pd.DataFrame(by_truth, names.rename("true"), names.rename("winner"))

    @property
    def matrix(self) -> pd.DataFrame:
        """P(winner | true model): each row sums to 1."""
        return self.counts.div(self.counts.sum(axis=1), axis=0)

    @property
    def error(self) -> pd.DataFrame:
        """The Monte Carlo error of `matrix`."""
        return share_error(self.counts, self.counts.sum(axis=1).to_numpy()[:, None])

    @property
    def inversion(self) -> pd.DataFrame:
        """P(true model | winner), if all are equally likely beforehand: each column sums to 1."""
        return self.matrix / self.matrix.sum()

    @property
    def accuracy(self) -> float:
        return float(np.diag(self.matrix).mean())

    @property
    def accuracy_error(self) -> float:
        return float(np.linalg.norm(np.diag(self.error)) / len(self.error))

    def __repr__(self) -> str:
        return (
            f"The true model wins in {self.accuracy:.1%} ± {self.accuracy_error:.1%} of data sets. {self.tally}\n"
            f"{self.matrix.round(2).to_string(max_rows=24, max_cols=24)}\n"
            f"Monte Carlo errors are up to {self.error.max().max():.2f}."
        )


def confusion(
    models: Mapping[Hashable, Any],
    design: Any,
    count: int = 50,
    *,
    parameters: Mapping[str, Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> Confusion:
    """Simulate `count` data sets from each model, fit every model to each, and count which has the highest F.

    Args:
        design: as for `vb.simulate`.
        parameters: distributions or values to draw from in place of the priors, in each model that estimates them.
        options: those of `vb.simulate`; and `search`, `starts`, `max_iterations` and `progress`, for `vb.fit_many`.
    """
    require_count("count", count, 1)
    require_several(models)
    random, tally, tables = np.random.default_rng(seed), Tally(), []
    for source in populations(models, design, parameters, options).values():
        cohort = source.draw(count, random)
        study = fitted(models, cohort.data, options)
        tally = tally.including(study, cohort.redrawn)
        tables.append(study.free_energy)
    names = tables[0].columns
    index = pd.MultiIndex.from_product([names, range(count)], names=["true", "data_set"])
    return Confusion(pd.DataFrame(np.concatenate(tables), index, names), tally)


def require_several(models: Any) -> None:
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("A comparison needs at least two models by name, as in {'full': model, 'null': other}.")
