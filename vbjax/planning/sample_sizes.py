"""`power`: how often a study of each size would find an effect, or the right model."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.data import Data
from vbjax.core.errors import FitWarning, require_count
from vbjax.core.links import half_width
from vbjax.core.progress import shown
from vbjax.core.runs import split
from vbjax.planning.outcomes import Tally, fitted, share_error
from vbjax.planning.questions import EffectQuestion, ModelQuestion
from vbjax.workflow.reopening import require_laplace

FITS_AT_A_TIME = 4096


@dataclass(frozen=True, eq=False, repr=False)
class Power:
    """`table` has a row by test, trials and subjects, with the `power` and its Monte Carlo `error`.

    A test is a parameter with an effect, or one criterion of model comparison.
    """

    table: pd.DataFrame
    level: float
    repeats: int
    tally: Tally

    def needed(self, power: float = 0.8) -> pd.Series:
        """By test and trials, the fewest subjects tried from which on that power is reached; NaN if it is not."""

        def fewest(rows: pd.DataFrame) -> float:
            return rows.subjects[(rows.power >= power)[::-1].cummin()[::-1]].min()

        return (
            self.table.groupby(["test", "trials"], sort=False)[["subjects", "power"]].apply(fewest).rename("subjects")
        )

    def __repr__(self) -> str:
        table = self.table.assign(text=self.table.power.map("{:.2f}".format) + self.table.error.map(" ± {:.2f}".format))
        wide = table.pivot_table("text", ["test", "trials"], "subjects", aggfunc="first", sort=False)
        return f"Power at {self.level:g}, from {self.repeats} studies of each size. {self.tally}\n{wide.to_string()}"


def power(
    model: Any,
    design: Any,
    subjects: int | Sequence[int],
    *,
    trials: int | Sequence[int] | None = None,
    effect: Mapping[str, float] | None = None,
    covariate: str = "groups",
    priors: str | None = None,
    truth: Any = None,
    parameters: Mapping[str, Any] | None = None,
    level: float = 0.95,
    repeats: int = 200,
    seed: int = 0,
    **options: Any,
) -> Power:
    """Simulate and analyse `repeats` whole studies of each size. Give one model and `effect`, or several and `truth`.

    Args:
        design: as for `vb.simulate`; or several, by their number of trials or any other label.
        subjects: the sizes to try, counting both groups.
        trials: the lengths to try, each the first steps of every run of the design.
        effect: by parameter, element or pattern, the true effect in unconstrained space. It is found if the interval
            from `vb.peb` at `level` lies on its side of zero.
        covariate: "groups" for a difference between two equal groups, "continuous" for a slope on a standard normal
            covariate, or "mean" for a shift of everybody, tested against the prior mean.
        priors: for `vb.peb`.
        truth: the model that everybody uses, or the share of people who use each. The commonest is found if its
            probability passes `level`.
        parameters: how people differ: distributions or values, in natural units, in place of the priors.
        options: those of `vb.simulate`; and `search`, `starts`, `max_iterations` and `progress`, for `vb.fit_many`.
    """
    half_width(level)
    require_laplace(model, "Planning")
    require_count("repeats", repeats, 1)
    sizes = _counts("subjects", subjects, 4 if truth is None else 1)
    if (effect is None) == (truth is None):
        raise ValueError("Give either one model and an effect, or several models by name and the truth.")
    questions = {
        label: ModelQuestion(model, own, parameters, options, truth)
        if effect is None
        else EffectQuestion(model, own, parameters, options, effect, covariate, priors)
        for label, own in _designs(design, trials).items()
    }
    random, tally, rows, progress = np.random.default_rng(seed), Tally(), [], options.get("progress")
    with shown(None, repeats * len(questions), progress, "study") as bar:
        for label, question in questions.items():
            hits = np.zeros((len(sizes), len(question.tests)))
            together = max(1, FITS_AT_A_TIME // (sizes[-1] * len(question.models)))
            for first in range(0, repeats, together):
                # A smaller study is the first subjects of the largest, which steadies the curve and costs no more fits.
                people = np.arange(min(together, repeats - first) * sizes[-1]).reshape(-1, sizes[-1])
                data, redrawn = question.draw(people.shape, random)
                study = fitted(question.models, data, options | {"progress": False})
                tally = tally.including(study, redrawn)
                with warnings.catch_warnings():
                    warnings.simplefilter("ignore", FitWarning)
                    hits += question.answer(study, [[row[:size] for size in sizes] for row in people], level).sum(
                        axis=0
                    )
                bar.update(len(people))
            for test, column in zip(question.tests, hits.T, strict=True):
                rows += [
                    (test, label, *own)
                    for own in zip(sizes, column / repeats, share_error(column, repeats), strict=True)
                ]
    return Power(pd.DataFrame(rows, columns=["test", "trials", "subjects", "power", "error"]), level, repeats, tally)


def _counts(name: str, given: Any, least: int) -> list[int]:
    counts = [given] if np.ndim(given) == 0 else list(given)
    for count in counts or [given]:
        require_count(name, count, least)
    return sorted(set(map(int, counts)))


def _designs(design: Any, trials: Any) -> dict[Hashable, Any]:
    if (
        isinstance(design, Mapping)
        and trials is None
        and design
        and all(isinstance(own, Data | list | tuple) for own in design.values())
    ):
        return dict(design)
    runs = list(design) if isinstance(design, list | tuple) else [design]
    if not runs or not all(isinstance(run, Data) for run in runs):
        raise TypeError("design is a vb.Data or a DCM's design, a list of runs, or without trials= several by label.")
    if trials is None:
        return {max(run.steps for run in runs): design}
    if any(type(run) is not Data for run in runs):
        raise ValueError("A DCM's design cannot be cut short; give several designs, as in {200: short, 400: long}.")
    runs, counts = [part for run in runs for part in split(run)], _counts("trials", trials, 1)
    if counts[-1] > (shortest := min(run.steps for run in runs)):
        raise ValueError(f"trials goes up to {counts[-1]}, but the design has only {shortest} steps in a run.")
    is_one_run = isinstance(design, Data) and not design.run_lengths
    cut = {count: [run.rows(slice(count)) for run in runs] for count in counts}
    return {count: own[0] if is_one_run else own for count, own in cut.items()}
