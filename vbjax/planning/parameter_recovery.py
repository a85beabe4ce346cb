"""`recovery`: how well a design lets a model find its own parameters."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.links import JOINT, half_width
from vbjax.core.study import Study
from vbjax.planning.outcomes import Estimates, Tally, share_error
from vbjax.planning.populations import population
from vbjax.workflow.vectors import by_element


@dataclass(frozen=True, eq=False, repr=False)
class Recovery:
    """The tables are simulated subjects x parameters, in the units that `vb.simulate` takes.

    Attributes:
        estimate, lower, upper: the posterior median, and the central interval at `level`.
        study: the fits, with the subjects numbered as here.
    """

    truth: pd.DataFrame
    estimate: pd.DataFrame
    lower: pd.DataFrame
    upper: pd.DataFrame
    level: float
    study: Study
    tally: Tally

    def summary(self) -> pd.DataFrame:
        """By parameter: correlation, bias, root mean square error and coverage, each with its Monte Carlo error.

        `rank_correlation` is Spearman's, which a few extreme values do not sway.
        """
        errors, count, columns = self.estimate - self.truth, len(self.truth), {}
        pairs = {
            "correlation": (self.truth, self.estimate),
            "rank_correlation": (self.truth.rank(), self.estimate.rank()),
        }
        for name, pair in pairs.items():
            first, second = map(_standardised, pair)
            columns[name] = value = (first * second).mean()
            # The spread of each subject's influence, which assumes no distribution.
            columns[f"{name}_error"] = (first * second - value * (first**2 + second**2) / 2).sem()
        rmse, covered = (errors**2).mean() ** 0.5, ((self.lower <= self.truth) & (self.truth <= self.upper)).sum()
        columns |= {"bias": errors.mean(), "bias_error": errors.sem()}
        columns |= {"rmse": rmse, "rmse_error": (errors**2).sem() / (2 * rmse)}
        return pd.DataFrame(columns | {"coverage": covered / count, "coverage_error": share_error(covered, count)})

    @property
    def trade_offs(self) -> pd.DataFrame:
        """Rank correlations of each true parameter (rows) with each estimate. Off the diagonal they should be small."""
        return _standardised(self.truth.rank()).T @ _standardised(self.estimate.rank()) / len(self.truth)

    def __repr__(self) -> str:
        table = self.summary()
        shown = {
            name: table[name].map("{:.3g}".format) + table[f"{name}_error"].map(" ± {:.1g}".format)
            for name in table.columns[::2]
        }
        return f"Recovery, with {self.level:.0%} intervals. {self.tally}\n{pd.DataFrame(shown).to_string(max_rows=60)}"


def recovery(
    model: Any,
    design: Any,
    count: int = 200,
    *,
    parameters: Mapping[str, Any] | None = None,
    generator: Any = None,
    level: float = 0.9,
    seed: int = 0,
    **options: Any,
) -> Recovery:
    """Simulate `count` subjects, fit each, and compare the estimates with the truth.

    Args:
        design: as for `vb.simulate`.
        parameters: distributions or values, in natural units, to draw from in place of the priors.
        generator: another model with the same parameters, to simulate from.
        options: those of `vb.simulate`; and `search`, `starts`, `max_iterations` and `progress`, for `vb.fit_many`.
    """
    width = half_width(level)
    found = Estimates.run(
        model, population(generator or model, design, parameters, options), count, seed, options, False
    )
    prior, layout = found.prior, found.prior.layout
    means = np.array([posterior.vector for posterior in found.posteriors])
    sds = np.zeros_like(means)
    sds[:, prior.free] = np.sqrt([posterior.covariance.diagonal() for posterior in found.posteriors])
    truth, estimate, *limits = (
        pd.DataFrame(by_element(prior, own), pd.Index(found.subjects, name="subject")).rename_axis(columns="parameter")
        for own in (found.truths, means, means - width * sds, means + width * sds)
    )
    lower, upper = np.minimum(*limits), np.maximum(*limits)
    for name, place in layout.slices.items():
        link, shape = layout.link(name), layout.shapes[name]
        if any(step in JOINT for step, _ in link.steps):  # its elements' intervals do not follow from their own ends
            each = [
                link.marginals(own.mean[name], own.full_covariance[place, place], level) for own in found.posteriors
            ]
            labels = layout.element_labels(name, link.natural_shape(shape))
            for table, part in (estimate, "median"), (lower, "lower"), (upper, "upper"):
                table[labels] = np.reshape([getattr(own, part) for own in each], (len(each), -1))
    estimated = (upper > lower).any()
    tables = (table.loc[:, estimated] for table in (truth, estimate, lower, upper))
    return Recovery(*tables, level, found.study, found.tally)  # type: ignore[call-arg]


def _standardised(table: pd.DataFrame) -> pd.DataFrame:
    """NaN for a column that does not vary."""
    return (table - table.mean()) / table.std(ddof=0).where(table.nunique() > 1)
