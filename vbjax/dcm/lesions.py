"""What a connection or a region does for behaviour: the fitted network's responses with and without it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.errors import require_known
from vbjax.core.fit import Status
from vbjax.core.links import half_width
from vbjax.dcm import responses, switches
from vbjax.dcm.network import positions
from vbjax.dcm.options import CHOICE
from vbjax.dcm.prior_sets import ABSENT_LOG_CONNECTION
from vbjax.dcm.result import DCMFit
from vbjax.dcm.variants import Dynamics
from vbjax.inference.compilation import compiled
from vbjax.inference.problem import Axes

DRAWS = 255  # and the posterior mean
UNITS = {True: "P(1)", False: "median time (s)"}


@dataclass(frozen=True, eq=False, repr=False)
class Lesion:
    """By response, `intact` and `lesioned` are (draws, trials): the probability of a 1, or the median time in seconds.

    The first draw is the posterior mean.
    """

    fit: DCMFit
    removed: tuple[str, ...]
    intact: dict[str, Floats]
    lesioned: dict[str, Floats]

    def summary(self, by: Any = None, level: float = 0.9) -> pd.DataFrame:
        """Means over the observed trials at the posterior mean, and a central interval of the lesion's effect.

        Args:
            by: each trial's condition, in the order of the responses. By default all trials are pooled.
        """
        half_width(level)
        trials = len(self.fit.data.response_onsets)
        labels = np.full(trials, "all") if by is None else np.asarray(by, object)
        if labels.shape != (trials,):
            raise ValueError(f"by needs a condition for each of the {trials} trials; got shape {labels.shape}.")
        codes, conditions = pd.factorize(labels, sort=True)
        rows = {}
        for name, kind, _ in self.fit.model.responses:
            values = self.fit.data.responses[name]
            for code in np.unique(codes[~np.isnan(values) & (codes >= 0)]):
                chosen = (codes == code) & ~np.isnan(values)
                intact, lesioned = (own[name][:, chosen].mean(axis=1) for own in (self.intact, self.lesioned))
                observed = values[chosen].mean() if kind == CHOICE else np.median(values[chosen])
                interval = np.nanquantile((lesioned - intact)[1:], [(1 - level) / 2, (1 + level) / 2])
                figures = observed, intact[0], lesioned[0], lesioned[0] - intact[0], *interval
                rows[name, conditions[code]] = chosen.sum(), *figures, UNITS[kind == CHOICE]
        columns = ["trials", "observed", "intact", "lesioned", "change", "lower", "upper", "unit"]
        index = pd.MultiIndex.from_tuples(rows, names=["response", "condition"])
        return pd.DataFrame(list(rows.values()), index, columns)

    def __repr__(self) -> str:
        return f"Lesion of {', '.join(self.removed)}\n{self.summary().round(3).to_string()}"


def lesion(fit: DCMFit, removed: str | Sequence[str], *, seed: int = 0) -> Lesion:
    """Predict a behavioural DCM's responses again without some connections, over draws from the posterior.

    Args:
        removed: connections such as "V1 -> V5", which lose their modulations and gates too; or regions, which are
            silenced.
    """
    if not isinstance(fit, DCMFit) or not fit.model.responses:
        raise ValueError("lesion needs the fit of a DCM with choices or response_times.")
    if fit.status is Status.FAILED:
        raise ValueError(f"A failed fit cannot be lesioned. {fit.reason}")
    removed, posterior = switches.as_names(removed), fit.posterior
    directions, variances = posterior.principal_axes
    root = np.zeros((len(posterior.vector), len(variances)))
    root[posterior.free] = directions * np.sqrt(variances)
    points = np.pad(np.random.default_rng(seed).standard_normal((len(variances), DRAWS)), [(0, 0), (1, 0)])
    dynamics, (is_cut, cut_to) = Dynamics.of(fit.model), _cut(fit, removed, posterior)
    design, found = dynamics.design(fit.data), []
    for axes in Axes(posterior.vector, root), Axes(np.where(is_cut, cut_to, posterior.vector), root * ~is_cut[:, None]):
        arguments = dynamics.predictor(posterior.layout, axes), points, design
        decisions = jax.device_get(compiled(_decisions, (), *arguments)(*arguments))
        found.append(responses.expected(fit.model, fit.data, decisions.swapaxes(1, 2)))
    return Lesion(fit, removed, *found)


def _decisions(stepper: Any, points: Any, design: Any) -> Any:
    return stepper.predict_many(points, design).responses


def _cut(fit: DCMFit, removed: tuple[str, ...], posterior: Belief) -> tuple[Any, Floats]:
    """Which elements the lesion sets, and to what."""
    if not removed:
        raise ValueError("Name at least one connection or region to remove.")
    regions, model, index = fit.regions, fit.model, positions(posterior.layout)
    arrows, is_cut = np.zeros(model.a.shape, bool), np.zeros(len(posterior.vector), bool)
    for text in removed:
        if text in regions or not switches.ARROW.search(text):
            require_known([text], regions, "region", "lesion")
            arrows[regions.index(text)] = is_cut[index["C"][regions.index(text)]] = True  # nothing reaches it
            continue
        for target, source in switches.pairs(text, regions):
            if target == source or not (model.a | model.b.any(axis=2))[target, source]:
                raise ValueError(f"'{regions[source]} -> {regions[target]}' is not a connection between regions here.")
            arrows[target, source] = True
    np.fill_diagonal(arrows, False)
    cut_to = np.zeros(len(is_cut))
    cut_to[index["A"]] = ABSENT_LOG_CONNECTION * model.two_state
    for name in index.keys() & {"A", "B", "D"}:
        is_cut[index[name][arrows]] = True
    return is_cut, cut_to
