"""Predicts each person's covariate from their parameters, with a second level fitted to the other people."""

from dataclasses import dataclass, replace
from numbers import Integral

import numpy as np
import pandas as pd
from scipy import stats

from vbjax.core.arrays import Floats
from vbjax.core.errors import listed, require_known
from vbjax.core.threads import on_one_thread
from vbjax.group.design import Design, require_independent
from vbjax.group.estimates import intervals
from vbjax.group.evidences import people_of
from vbjax.group.gaussians import Likelihood
from vbjax.group.hierarchy import Conditional, Hierarchy
from vbjax.group.second_level import SecondLevel

ONE_AT_A_TIME, FOLDS = 200, 20  # past this many people, this many folds keep the cost linear
# The unknown covariate's prior variance over its variance among the others, and how many times the prior is centred
# again on the estimate. SPM's choice all but undoes the shrinkage.
METHODS = {"posterior": (1.0, 1), "spm": (4.0, 4)}


@dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """Out-of-sample predictions of a covariate, in its own units.

    Attributes:
        actual, mean, sd: by subject.
        probability: for a covariate with two values, the probability of the higher one.
        folds: how many second levels were fitted; as many as there are people, in leave-one-out.
    """

    covariate: str
    actual: pd.Series
    mean: pd.Series
    sd: pd.Series
    probability: pd.Series | None
    folds: int

    @property
    def _pairs(self) -> tuple[pd.Series, pd.Series]:
        """One pair per person, if the covariate is the person's."""
        people = people_of(self.actual.index)
        if self.actual.groupby(people).nunique().max() > 1:
            return self.actual, self.mean
        return self.actual.groupby(people).first(), self.mean.groupby(people).first()

    @property
    def correlation(self) -> float:
        return float(stats.pearsonr(*self._pairs).statistic)

    @property
    def p_value(self) -> float:
        """One-sided, for the correlation. Folds share data, so it is approximate; NaN if people contribute twice."""
        actual, mean = self._pairs
        if people_of(actual.index).has_duplicates:
            return np.nan
        return float(stats.pearsonr(actual, mean, alternative="greater").pvalue)

    @property
    def scheme(self) -> str:
        return "leave-one-out" if self.folds == people_of(self.actual.index).nunique() else f"{self.folds}-fold"

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        table = intervals(self.mean.to_numpy(), self.sd.to_numpy() ** 2, level).drop(columns="probability")
        return pd.concat([self.actual, table.set_axis(self.actual.index), self.probability], axis=1)

    def __repr__(self) -> str:
        return f"Prediction of {self.covariate!r}, {self.scheme}: r = {self.correlation:.2f}, p = {self.p_value:.2g}"


@on_one_thread
def cross_validate(level: SecondLevel, design: Design, covariate: str, folds: int | None, method: str) -> Prediction:
    require_known([method], METHODS, "method", "leave_one_out")
    names, (widening, passes) = list(design.matrix.columns), METHODS[method]
    require_known([covariate], names[1:], "covariate", "the design")
    if covariate in design.linked:
        raise ValueError(
            f"{covariate!r} cannot be predicted: other columns of the design ({listed(sorted(design.linked))}) come "
            "from the same variable, and would give it away."
        )
    people = np.unique(people_of(level.fits).map(repr)[level.slots == 0], return_inverse=True)[1]
    folds = (len(people) if len(people) <= ONE_AT_A_TIME else FOLDS) if folds is None else folds
    if not isinstance(folds, Integral) or not 2 <= folds <= len(people):
        raise ValueError(f"folds must be a whole number from 2 to the {len(people)} people; got {folds!r}.")
    column, raw = names.index(covariate), design.uncentred.to_numpy()
    is_personal = pd.Series(raw[:, column]).groupby(level.people).nunique().max() == 1
    mean, variance, prior_mean, prior_variance, prior_odds = np.zeros((5, len(raw)))
    values = np.unique(raw[:, column])
    start = level.hierarchy(design.matrix.to_numpy()).mode()[0].log_ratios  # only to shorten each search
    for fold in range(folds):
        left_out = people % folds == fold
        rows = left_out[level.people]
        try:
            require_independent(raw[~rows], names)
        except ValueError as error:
            raise ValueError(f"Without {list(level.fits)[rows.argmax()]!r}: {error}") from error
        centres = raw[~rows].mean(axis=0) * design.centred * (np.arange(len(names)) > 0)
        training, known = level.hierarchy(raw - centres, ~left_out), raw - centres
        prior_mean[rows], prior_variance[rows] = raw[~rows, column].mean(), widening * raw[~rows, column].var()
        prior_odds[rows] = np.mean(raw[~rows, column] == values[-1])
        known[:, column] = prior_mean[rows][0] - centres[column]
        likelihood = Likelihood(*(part[left_out] for part in level.personal_likelihoods))
        tested = replace(training, likelihood=likelihood, design=level.by_person(known)[left_out])
        shifts, variances = _predict(tested, training.mode(start)[0], column, prior_variance[rows][0], is_personal)
        places = (np.cumsum(left_out) - 1)[level.people[rows]], 0 if is_personal else level.slots[rows]
        mean[rows], variance[rows] = prior_mean[rows] + shifts[places], variances[places]

    index, probability = design.matrix.index, None
    if len(values) == 2:
        # Dividing out the Gaussian prior leaves the likelihood, which is weighed by each value's share of the others.
        low, high = ((value - prior_mean) ** 2 / prior_variance - (value - mean) ** 2 / variance for value in values)
        log_odds = (high - low) / 2 + stats.logistic.ppf(prior_odds)
        probability = pd.Series(stats.logistic.cdf(log_odds), index, name="probability")
    # Each further pass adds the first one's shift again, scaled by the share of the prior variance that remained.
    mean = prior_mean + (mean - prior_mean) * sum((variance / prior_variance) ** power for power in range(passes))
    columns = {"actual": raw[:, column], "mean": mean, "sd": np.sqrt(variance)}
    actual, predicted, sd = (pd.Series(own, index, name=name) for name, own in columns.items())
    return Prediction(covariate, actual, predicted, sd, probability, folds)


def _predict(
    tested: Hierarchy, trained: Conditional, column: int, prior_variance: float, is_personal: bool
) -> tuple[Floats, Floats]:
    """The posterior shift and variance of the covariate, by person and visit; or by person alone, in one column."""
    (_, slope, curvature), (people, visits, covariates) = tested.likelihood, tested.design.shape
    effects = trained.effects.reshape(covariates, -1)
    scatter = tested.scatter(trained.log_ratios) + tested.effect_uncertainty(trained.covariance, tested.design)
    loading = np.kron(np.ones((visits, 1)) if is_personal else np.eye(visits), effects[column][:, None])
    gradient = slope[..., None] - curvature @ (tested.design @ effects).reshape(people, -1, 1)
    widened = np.eye(scatter.shape[1]) + curvature @ scatter
    solved = loading.T @ np.linalg.solve(widened, np.concatenate([curvature @ loading, gradient], axis=2))
    covariance = np.linalg.inv(solved[..., :-1] + np.eye(loading.shape[1]) / prior_variance)
    return (covariance @ solved[..., -1:])[..., 0], np.diagonal(covariance, axis1=1, axis2=2)
