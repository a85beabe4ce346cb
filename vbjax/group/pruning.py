"""`prune`: an automatic search over which parameters to switch off."""

from collections.abc import Hashable
from dataclasses import dataclass
from itertools import compress, product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.special import expit, softmax

from vbjax.core.arrays import Integers
from vbjax.core.belief import Belief
from vbjax.core.threads import on_one_thread
from vbjax.group.estimates import Names, is_two_state, require_gaussian, select
from vbjax.group.evidences import warn_if_unconverged
from vbjax.group.gaussians import Fixing, marginal
from vbjax.group.nesting import TWO_STATE_CONNECTIONS
from vbjax.group.reduction import Reduction

EXHAUSTIVE = 10  # parameters whose every combination is scored
WINDOW = 10.0  # nats under the best model, past which a model is not kept


@dataclass(frozen=True, eq=False, repr=False)
class Search(Reduction):
    """The best models found, best first, each named by what it switches off.

    Attributes:
        inclusion: the probability that each parameter searched over is on.
        removed: the parameters that the best model switches off.
    """

    inclusion: pd.Series
    removed: tuple[str, ...]

    @property
    def best(self) -> Any:
        return self[next(iter(self))]


def prune(fit: Any, parameters: Names | None = None) -> Search:
    """Search the models that fix some of `parameters` at zero, by model reduction.

    Up to ten parameters, every combination is scored. With more, the one whose removal most raises the evidence is
    removed until none does; single changes are then tried either way, and the ten least certain are scored in every
    combination. `parameters` defaults to A, B and D for a DCM (without A if it has two states), and otherwise to all.
    """
    require_gaussian(fit)
    warn_if_unconverged({"the full model": fit})
    if parameters is None and (parameters := default_parameters(fit)) and is_two_state(fit):
        parameters = [name for name in parameters if name != "A"]
    elements = select(fit.prior, parameters)
    if is_two_state(fit) and np.isin(elements, fit.prior.layout.matching("A")).any():
        raise ValueError(TWO_STATE_CONNECTIONS)
    return search(fit, elements)


def default_parameters(fit: Any) -> list[str] | None:
    if not is_dcm(fit):
        return None
    return [name for name in "ABD" if np.any(fit.prior.sd.get(name))]


def is_dcm(fit: Any) -> bool:
    return {"A", "B", "C"} <= fit.prior.layout.axes.keys()


@on_one_thread
def search(fit: Any, elements: Integers) -> Search:
    prior, posterior = marginal(fit.prior, elements), marginal(fit.posterior, elements)
    if not len(elements):
        raise ValueError("There is no estimated parameter to search over.")
    if len(prior.principal_axes[1]) < len(elements):
        raise ValueError(
            "The prior ties these parameters together, as when A is confined to the data's modes, so they cannot be "
            "switched off one by one. Search over others, or fit with modes=None."
        )

    def fixing(off: NDArray[np.bool_]) -> Fixing:
        return Fixing(elements[off], np.zeros(off.sum()))

    def score(off: NDArray[np.bool_]) -> float:
        return fixing(off).log_evidence(prior, posterior)

    off, flips = _eliminated(prior, posterior), np.eye(len(elements), dtype=bool)
    while True:
        current = score(off)
        gains = np.array([score(off ^ flip) for flip in flips]) - current
        if gains.max() > 1e-9:
            off = off ^ flips[gains.argmax()]
            continue
        doubtful = np.argsort(-gains, kind="stable")[:EXHAUSTIVE]
        models = np.tile(off, (2 ** len(doubtful), 1))
        models[:, doubtful] = list(product([False, True], repeat=len(doubtful)))
        changes = np.array(list(map(score, models)))
        if changes.max() <= current + 1e-9:
            break
        off = models[changes.argmax()]

    inclusion = expit(np.where(off, gains, -gains))
    inclusion[doubtful] = softmax(changes) @ ~models[:, doubtful]
    kept = [index for index in np.argsort(-changes, kind="stable") if changes[index] > current - WINDOW]
    removed = [tuple(compress(prior.labels, models[index])) for index in kept]
    priors: dict[Hashable, Belief] = {
        f"without {', '.join(labels)}" if labels else "full": fixing(models[index]).applied_to(fit.prior)
        for labels, index in zip(removed, kept, strict=True)
    }
    return Search(fit, priors, changes[kept], pd.Series(inclusion, prior.labels, name="inclusion"), removed[0])


def _eliminated(prior: Belief, posterior: Belief) -> NDArray[np.bool_]:
    """Greedy removal. Conditioning both beliefs on each removal makes every candidate's score one ratio."""
    elements = prior.free
    while len(prior.free):
        before, after = (
            np.log(variances := np.diag(belief.covariance)) + belief.vector[belief.free] ** 2 / variances
            for belief in (prior, posterior)
        )
        if (before <= after).all():
            break
        step = Fixing(prior.free[[(before - after).argmax()]], np.zeros(1))
        prior, posterior = step.applied_to(prior), step.applied_to(posterior)
    return ~np.isin(elements, prior.free)
