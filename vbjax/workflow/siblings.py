"""Finds fits that stopped short, by what the other models of the same data reached.

Reducing a sibling to the parameters that both leave free, and then paying for the fit's own further parameters as if
they explained nothing, gives an evidence that the fit should at least match.
"""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from vbjax.core.arrays import Integers
from vbjax.core.belief import Belief
from vbjax.core.fit import Fit, Status
from vbjax.core.study import Key
from vbjax.group.gaussians import Fixing
from vbjax.inference.driver import CLEAR_GAIN

CONSULTED = 4  # the subject's best fits, which keeps the cost linear in models


class Restart(NamedTuple):
    key: Key
    sibling: Hashable
    start: Fit


class Difference(NamedTuple):
    removed: Fixing  # what the sibling estimates and the model fixes, in the sibling's layout
    added: Integers  # what the model estimates and the sibling does not, in the model's layout


def restarts(fits: Mapping[Key, Fit], fresh: Collection[Key]) -> Iterator[Restart]:
    """Each fit that one of the `fresh` fits shows to be short, with the most promising place to start again."""
    by_data = defaultdict(list)
    for key, fit in fits.items():
        by_data[key[0], fit.fingerprint].append(key)
    difference = cache(_difference)
    for keys in by_data.values():
        usable = [key for key in keys if key in fresh and fits[key].status is not Status.FAILED]
        leaders = sorted(usable, key=lambda key: -fits[key].free_energy)[:CONSULTED]
        for key in keys:
            fit = fits[key]
            offers = [
                (_within_reach(fit, fits[other], gap), other, gap)
                for other in leaders
                if other != key and _are_alike(fit, fits[other]) and (gap := difference(fit.prior, fits[other].prior))
            ]
            if not offers:
                continue
            promised, other, gap = max(offers, key=lambda offer: offer[0])
            if is_clear_gain(fit, promised):
                start = replace(fits[other], posterior=gap.removed.applied_to(fits[other].posterior))
                yield Restart(key, other[1], start)


def is_clear_gain(fit: Fit, free_energy: float) -> bool:
    return free_energy > np.nan_to_num(fit.free_energy, nan=-np.inf) + CLEAR_GAIN and bool(np.isfinite(free_energy))


def _are_alike(fit: Fit, other: Fit) -> bool:
    """Whether one's parameters mean the same in the other, under the same noise."""
    kinds = [getattr(own.model, name, None) for name in ("two_state", "stochastic") for own in (fit, other)]
    return fit.noise_prior == other.noise_prior and kinds[::2] == kinds[1::2]


def _difference(own: Belief, other: Belief) -> Difference | None:
    """None if the models share no estimated parameter."""
    if set(own.labels).isdisjoint(other.labels):
        return None
    fixed = dict(zip(own.layout.labels, own.vector, strict=True))
    for label in own.labels:
        del fixed[label]
    removed = [element for element, label in zip(other.free, other.labels, strict=True) if label in fixed]
    values = [fixed[other.layout.labels[element]] for element in removed]
    return Difference(Fixing(np.array(removed, int), np.array(values)), own.free[~np.isin(own.labels, other.labels)])


def _within_reach(fit: Fit, sibling: Fit, difference: Difference) -> float:
    added = difference.added
    try:
        shared = sibling.free_energy + difference.removed.log_evidence(sibling.prior, sibling.posterior)
        if fit.status is Status.FAILED:
            return shared
        prior_peak, posterior_peak = (
            Fixing(added, belief.vector[added]).log_density(belief) for belief in (fit.prior, fit.posterior)
        )
    except np.linalg.LinAlgError:  # a prior confined to a few modes may not let these elements move on their own
        return -np.inf
    return shared + prior_peak - posterior_peak
