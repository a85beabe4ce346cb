"""The evidence from draws of the posterior and of a proposal, by the optimal bridge of Meng and Wong (1996).

Each importance weight passes through a bounded function, so heavy tails do not make the estimate erratic.
"""

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit

from vbjax.core.arrays import Floats

NEGLIGIBLE = 50.0  # nats
WORTH = 0.25  # of a chain's state, beside an independent draw; it affects only the efficiency


def bridge(of_posterior: Floats, of_proposal: Floats) -> tuple[float, float]:
    """The log evidence and its standard error, from log(joint / proposal) at each kind of draw.

    `of_posterior` is (iterations, chains), with NaN for states to leave out. The error treats each chain as one draw,
    since its states are correlated.
    """
    counts = np.isfinite(of_posterior).sum(axis=0)
    of_proposal = np.maximum(of_proposal, np.nanmin(of_posterior) - NEGLIGIBLE)
    odds = np.log(len(of_proposal) / (WORTH * counts.sum()))

    def sides(centre: float) -> tuple[Floats, Floats]:
        return np.nansum(expit(centre - of_posterior), axis=0), expit(of_proposal - centre)

    def imbalance(centre: float) -> float:
        by_chain, by_draw = sides(centre)
        return float(WORTH * by_chain.sum() - by_draw.sum())

    highest = max(np.nanmax(of_posterior), of_proposal.max())
    centre = brentq(imbalance, of_proposal.min() - NEGLIGIBLE, highest + NEGLIGIBLE)
    by_chain, by_draw = sides(centre)
    errors = by_chain / by_chain.sum() - counts / counts.sum(), by_draw / by_draw.sum()
    return float(centre - odds), float(np.sqrt(sum(len(own) * own.var(ddof=1) for own in errors)))
