"""`calibration`: whether a model's posteriors are as sure as they should be (Talts et al. 2018)."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import chdtr, ndtr

from vbjax.core.links import half_width
from vbjax.group.evidences import some
from vbjax.planning.outcomes import Estimates, Tally, share_error
from vbjax.planning.populations import population

JOINTLY = "(all together)"
FALSE_ALARMS = 0.01  # the chance that a calibrated model fails, over all the tests


@dataclass(frozen=True, eq=False, repr=False)
class Calibration:
    """`ranks` is subjects x parameters: the share of each posterior that lies under the truth. They should be uniform.

    Its last column is the share that lies nearer the mean than the truth does, in all parameters together. That shows
    wrong correlations and widths, which single ranks show less.
    """

    ranks: pd.DataFrame
    tally: Tally

    @property
    def tolerance(self) -> float:
        """The largest gap from the uniform distribution function that passes: Kolmogorov's, with Bonferroni's rule."""
        return float(stats.kstwo.isf(FALSE_ALARMS / self.ranks.shape[1], len(self.ranks)))

    @property
    def passed(self) -> bool:
        return bool(self.summary().passed.all())

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """By parameter: the gap and its p-value, the mean rank (1/2 if unbiased), and the intervals' coverage."""
        half_width(level)
        ranks, count = self.ranks, len(self.ranks)
        test = stats.kstest(ranks.to_numpy(), "uniform", axis=0)
        covered = (abs(ranks - 0.5) <= level / 2).sum()
        covered[JOINTLY] = (ranks[JOINTLY] <= level).sum()
        return pd.DataFrame(
            {
                "passed": test.statistic <= self.tolerance,
                "gap": test.statistic,
                "p_value": test.pvalue,
                "mean_rank": ranks.mean(),
                "mean_rank_error": ranks.sem(),
                "coverage": covered / count,
                "coverage_error": share_error(covered, count),
            }
        )

    def __repr__(self) -> str:
        table = self.summary()
        verdict = "passed" if table.passed.all() else f"failed for {some(table.index[~table.passed])}"
        return f"Calibration {verdict}. {self.tally}\n{table.round(3).to_string(max_rows=60)}"


def calibration(
    model: Any, design: Any, count: int = 500, *, generator: Any = None, seed: int = 0, **options: Any
) -> Calibration:
    """Simulation-based calibration: draw truths from the priors, fit their data, and rank each truth in its posterior.

    Args:
        design: as for `vb.simulate`. A stated noise prior is drawn from too, unless `precision` is given.
        generator: another model with the same parameters, to simulate from.
        options: those of `vb.simulate`; and `search`, `starts`, `max_iterations` and `progress`, for `vb.fit_many`.
    """
    if "parameters" in options:
        raise TypeError("Calibration holds only for truths drawn from the priors; for others, use recovery.")
    found = Estimates.run(model, population(generator or model, design, None, options), count, seed, options, True)
    ranks = []
    for truth, posterior in zip(found.truths, found.posteriors, strict=True):
        errors, (directions, variances) = (truth - posterior.vector)[posterior.free], posterior.principal_axes
        jointly = chdtr(len(variances), np.sum((errors @ directions) ** 2 / variances))
        ranks.append([*ndtr(errors / np.sqrt(posterior.covariance.diagonal())), jointly])
    labels = pd.Index([*found.prior.labels, JOINTLY], name="parameter")
    return Calibration(pd.DataFrame(ranks, pd.Index(found.subjects, name="subject"), labels), found.tally)
