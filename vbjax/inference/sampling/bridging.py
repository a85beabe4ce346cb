"""The evidence from draws of the posterior and of a proposal, by the optimal bridge of Meng and Wong (1996).

Each importance weight passes through a bounded function, so heavy tails do not make the estimate erratic.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp, softmax

from vbjax.core.arrays import Floats
from vbjax.inference.sampling.hamiltonian import Chains, Trace
from vbjax.inference.sampling.leapfrog import Leapfrog
from vbjax.inference.sampling.mixture import Mixture
from vbjax.inference.sampling.target import Target
from vbjax.inference.sampling.weights import KEPT, Estimate, pareto_k, resample

METHOD = "bridge sampling"
# Gradients of each run's batch, and the standard error that is good enough after that many.
CHECKPOINTS = {700: 0.0, 1100: 0.3, 1500: 0.3, 2200: 0.4, 3300: 0.5, 5000: 0.5, 7500: 0.5}
LEAST_TRAVEL = 120  # standard deviations along each chain's path; a shorter one may not have reached the tails
AGREEMENT = 1.0  # nats
MOST_MODES, LARGEST_NEGLECT = 3, 0.1
PROPOSALS = 3  # for each of those gradients
NEGLIGIBLE = 50.0  # nats
WORTH = 0.25  # of a chain's state, beside an independent draw; it affects only the efficiency


class _Run(NamedTuple):
    log_evidence: float
    standard_error: float
    ratios: Floats  # the proposal's log importance weights
    points: Floats
    log_weights: Floats  # of the points


def by_bridging(target: Target, modes: Mixture, effort: float, random: np.random.Generator) -> Estimate:
    """Two independent runs, lengthened until they agree and have stopped drifting. The best modes come first."""
    found = Estimate(np.nan, np.nan, np.nan, np.zeros(0), METHOD, (), "The chains could not move.")
    if modes.shares[MOST_MODES:].sum() > LARGEST_NEGLECT:
        return found._replace(problem=f"The posterior has {len(modes.shares)} or more modes, too many to cover.")
    start = Mixture(*(part[:MOST_MODES] for part in (modes.shares, modes.means, modes.scatters)))
    leapfrog, generators, earlier = Leapfrog(target), random.spawn(2), list[float]()
    runs = [Chains(leapfrog, start, own) for own in generators]
    with ThreadPoolExecutor(2) as pool:
        for work, wanted in CHECKPOINTS.items():
            list(pool.map(Chains.run_until, runs, [round(effort * work)] * 2))
            traces = [run.trace for run in runs]
            if any(trace.is_stuck for trace in traces):
                continue
            # Each run takes the other's proposal: one fitted to its own draws would bias its estimate downwards.
            proposals = [run.fitted() for run in reversed(runs)]
            bridged = pool.map(
                partial(_bridged, target, round(effort * work * PROPOSALS)), traces, proposals, generators
            )
            found = _pooled(list(bridged), earlier[-2:], random)
            travel = min(run.travel for run in runs)
            if travel > effort * LEAST_TRAVEL and found.standard_error < wanted:
                break
            if len(earlier) > 1 and travel * max(CHECKPOINTS) / work < LEAST_TRAVEL:
                return found._replace(problem="The posterior is too narrow a ridge for the chains to cross it.")
            earlier.append(found.log_evidence)
    return found


def _bridged(target: Target, count: int, trace: Trace, proposal: Mixture, random: np.random.Generator) -> _Run:
    """Chains seldom cross between modes, so the space is divided among them, and each part's evidence found apart."""
    drawn, shape = proposal.draw(random, count), trace.values.shape
    ratios, drawn_in = target.values(drawn) - proposal.log_density(drawn), proposal.nearest(drawn)
    of_chains = trace.values - proposal.log_density(trace.cloud).reshape(shape)
    lies_in = proposal.nearest(trace.cloud)
    parts, places, counts = np.unique(lies_in, return_inverse=True, return_counts=True)
    logs, errors = np.transpose(
        [
            bridge(
                np.where(lies_in.reshape(shape) == part, of_chains, np.nan), np.where(drawn_in == part, ratios, -np.inf)
            )
            for part in parts
        ]
    )
    total = float(logsumexp(logs))
    return _Run(
        total,
        float(np.linalg.norm(softmax(logs) * errors)),
        ratios,
        trace.cloud,
        (logs - total - np.log(counts))[places],
    )


def _pooled(runs: list[_Run], earlier: list[float], random: np.random.Generator) -> Estimate:
    """The error is the largest of the chains' own, half the gap between the runs, and the drift since `earlier`."""
    logs, errors, ratios, points, log_weights = zip(*runs, strict=True)
    mean, gap, problem = float(np.mean(logs)), abs(logs[0] - logs[1]), ""
    error = float(np.max([np.linalg.norm(errors) / 2, gap / 2, *(abs(mean - own) for own in earlier)]))
    drift = abs(mean - earlier[-1]) if earlier else np.inf
    if not (gap < AGREEMENT and drift < AGREEMENT and np.linalg.norm(errors) < 2 * AGREEMENT):
        problem = f"The chains did not settle: two runs differ by {gap:.1f} nats, and last moved by {drift:.1f}."
    kept = np.concatenate(points)[resample(random, np.concatenate(log_weights), KEPT)]
    return Estimate(mean, error, pareto_k(np.concatenate(ratios)), kept, METHOD, logs, problem)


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
