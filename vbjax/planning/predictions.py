"""`prior_predictive`: the data that a model expects before it has seen any."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats, elements
from vbjax.core.data import Data
from vbjax.core.errors import require_count
from vbjax.core.links import half_width
from vbjax.planning.outcomes import redrawn_note
from vbjax.planning.populations import population
from vbjax.workflow.vectors import natural


@dataclass(frozen=True, eq=False, repr=False)
class PriorPredictive:
    """Simulated data sets, and the `parameters` behind them as (data sets, ...).

    Attributes:
        classes: how many each discrete source has.
        redrawn: how many draws were replaced because the model was unstable or undefined there.
    """

    data: list[Data]
    parameters: dict[str, Floats]
    classes: dict[str, int]
    redrawn: int

    @property
    def observations(self) -> dict[str, Floats]:
        """By source, (data sets, steps, ...)."""
        return {name: np.array([own.observations[name] for own in self.data]) for name in self.data[0].observations}

    @property
    def series(self) -> dict[str, tuple[Floats, bool]]:
        """Each element of each source as (steps, data sets), and whether it is 0 or 1. A class counts as an element."""
        found, regions = {}, getattr(self.data[0], "regions", None)
        for name, values in self.observations.items():
            by_element = elements({name: values[0]})
            columns = values.reshape(*values.shape[:2], -1).T
            labels = regions if regions and values.ndim == 3 else by_element
            for label, own in zip(labels, columns, strict=True):
                count = self.classes.get(name, 0)
                for index in range(count == 2, count):
                    found[f"{label} = {index}"] = np.where(np.isnan(own), np.nan, own == index), True
                if not count:
                    found[label] = own, False
        return found

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """How each series' mean and standard deviation over steps vary between data sets. `error` is that of `mean`."""
        half_width(level)
        rows = {}
        for label, (values, is_binary) in self.series.items():
            for statistic, measure in (("mean", np.nanmean), ("sd", np.nanstd))[: 2 - is_binary]:
                each = measure(values, axis=0)
                limits = np.quantile(each, [(1 - level) / 2, 0.5, (1 + level) / 2])
                rows[label, statistic] = each.mean(), each.std(ddof=1) / np.sqrt(len(each)), *limits
        index = pd.MultiIndex.from_tuples(list(rows), names=["series", "statistic"])
        return pd.DataFrame(list(rows.values()), index, ["mean", "error", "lower", "median", "upper"])

    def __repr__(self) -> str:
        heading = f"Prior predictive of {len(self.data)} data sets.{redrawn_note(self.redrawn)}"
        return f"{heading}\n{self.summary().to_string(float_format='{:.3g}'.format, max_rows=40)}"


def prior_predictive(
    model: Any,
    design: Any,
    count: int = 200,
    *,
    parameters: Mapping[str, Any] | None = None,
    seed: int = 0,
    **options: Any,
) -> PriorPredictive:
    """Simulate `count` data sets, with parameters and any stated noise priors drawn afresh for each.

    Args:
        design: as for `vb.simulate`.
        parameters: distributions or values, in natural units, to draw from in place of the priors.
        options: those of `vb.simulate`, such as `precision` and `feedback`.
    """
    require_count("count", count, 2)
    source = population(model, design, parameters, options)
    cohort = source.draw(count, np.random.default_rng(seed), with_noise=True)
    return PriorPredictive(cohort.data, natural(source.prior, cohort.vectors), source.simulator.classes, cohort.redrawn)
