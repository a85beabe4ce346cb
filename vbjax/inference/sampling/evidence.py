"""The log evidence and posterior draws, by adaptive importance sampling or, where that fails, by bridging from chains."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

from vbjax.core.arrays import Floats
from vbjax.inference.sampling import modes as known_modes
from vbjax.inference.sampling import paths
from vbjax.inference.sampling.bridge import bridge
from vbjax.inference.sampling.hamiltonian import CHAINS, Chains, Trace, joined
from vbjax.inference.sampling.mixture import Mixture
from vbjax.inference.sampling.modes import Mode
from vbjax.inference.sampling.target import Target
from vbjax.inference.sampling.weights import LARGEST_K, effective_size, log_mean, pareto_k, resample
from vbjax.inference.user.stochastic import Stochastic

KEPT = 4000  # draws of the posterior
AGREEMENT = 1.0  # nats between independent runs
NEGLIGIBLE = 6.0  # nats of F under the best mode's; Laplace's own error can be several

PILOT, ADAPTATIONS, FINAL = 2048, 5, 16_384
POINTS_PER_TERM, MOST_COMPONENTS = 8, 8  # how many components the pilots can support
FROM_THE_PRIOR = 0.05  # the share of draws that guards against a region that the searches missed
LEAST_EFFICIENCY = 0.1

ROUNDS = (480, 640), (240, 1600), (240, 3200)  # leapfrog steps of warming up and of sampling
MOST_MODES, LARGEST_NEGLECT = 3, 0.1
PROPOSALS = 2048
WANTED_ERROR, WANTED_MIXING = 0.3, 0.5

EXACT = 1e-6  # nats
FILTERED, FEWEST_FILTERED = 2048, 100  # points that each get a particle filter, and what they must be worth


class Estimate(NamedTuple):
    log_evidence: float
    standard_error: float
    pareto_k: float
    points: Floats  # of equal weight
    method: str
    runs: tuple[float, ...] = ()
    problem: str = ""  # why the numbers cannot be relied on


def estimate(target: Target, modes: list[Mode], effort: float, random: np.random.Generator) -> Estimate:
    best = max(mode.free_energy for mode in modes)
    modes = sorted((mode for mode in modes if mode.free_energy > best - NEGLIGIBLE), key=lambda mode: -mode.free_energy)
    found = by_importance(target, modes, effort, random) or by_bridging(target, modes, effort, random)
    return _without_the_filter(target, found, random)


def without_unknowns(target: Target, random: np.random.Generator) -> Estimate:
    """The evidence of a model that fixes everything is its likelihood."""
    points = np.zeros((KEPT, 0))
    found = Estimate(float(target.values(points[:1])[0]), 0.0, -np.inf, points, "direct evaluation")
    return _without_the_filter(target, found, random)


def _without_the_filter(target: Target, found: Estimate, random: np.random.Generator) -> Estimate:
    """So far the likelihood was the Kalman filter's, which is exact only for a linear model with Gaussian sources."""

    def ratios(points: Floats) -> Floats:
        logs = target.each(paths.log_ratio, target.full(points), random.integers(2**62, size=len(points)))
        return np.where(np.isnan(logs), -np.inf, logs)

    if found.problem or not isinstance(target.task.problem.predictor, Stochastic):
        return found
    if np.abs(ratios(found.points[: target.width])).max() < EXACT:
        return found
    points = found.points[:FILTERED]
    logs = ratios(points)
    if not np.isfinite(logs).any() or (shape := pareto_k(logs)) > LARGEST_K or effective_size(logs) < FEWEST_FILTERED:
        return found._replace(problem="The Kalman filter is too far from the exact likelihood to be corrected.")
    change, error = log_mean(logs)
    return Estimate(
        found.log_evidence + change,
        float(np.hypot(found.standard_error, error)),
        max(found.pareto_k, shape),
        points[resample(random, logs, KEPT)],
        f"{found.method} and a particle filter",
        tuple(run + change for run in found.runs),
    )


def by_importance(target: Target, modes: list[Mode], effort: float, random: np.random.Generator) -> Estimate | None:
    """Fit a mixture to weighted draws, and then weigh fresh ones. None if the weights stay too uneven."""
    fitted = known_modes.mixture(modes)
    terms = (fitted.size + 1) * (fitted.size + 2) // 2
    fitted = fitted.split(random, min(MOST_COMPONENTS, PILOT // (POINTS_PER_TERM * terms)))

    def weighed(count: int) -> tuple[Floats, Floats]:
        proposal = fitted.including(*target.prior, FROM_THE_PRIOR)
        points = proposal.draw(random, count)
        return points, target.values(points) - proposal.log_density(points)

    for _ in range(ADAPTATIONS):
        points, log_weights = weighed(PILOT)
        worth = effective_size(log_weights) if np.isfinite(log_weights).any() else 0.0
        if worth < terms / POINTS_PER_TERM:  # too few to learn from
            if worth < LEAST_EFFICIENCY * PILOT:
                return None
            break
        fitted = fitted.fitted(points, worth * softmax(log_weights), 3)
    points, log_weights = weighed(max(PILOT, round(effort * FINAL)))
    shape = pareto_k(log_weights)
    if shape > LARGEST_K or effective_size(log_weights) < LEAST_EFFICIENCY * len(points):
        return None
    return Estimate(*log_mean(log_weights), shape, points[resample(random, log_weights, KEPT)], "importance sampling")


def by_bridging(target: Target, modes: list[Mode], effort: float, random: np.random.Generator) -> Estimate:
    """Two independent runs, each with chains in every mode. They are lengthened until they mix and agree."""
    slopes, generators = target.slopes(CHAINS), random.spawn(2)
    runs = [[Chains(slopes, *mode[1:], own) for mode in modes[:MOST_MODES]] for own in generators]

    def extend(run: list[Chains]) -> list[Trace]:
        for chains in run:
            chains.warm_up(round(max(effort, 1) * warming))
        return [chains.sample(round(max(effort, 1) * sampling)) for chains in run]

    with ThreadPoolExecutor(2) as pool:
        for warming, sampling in ROUNDS:  # noqa: B007 (`extend` reads them)
            traces = list(pool.map(extend, runs))
            if any(trace.is_stuck for run in traces for trace in run):
                found = Estimate(np.nan, np.nan, np.nan, np.zeros(0), "bridge sampling", (), "The chains could not move.")
                continue
            proposals = [_proposal(run, modes) for run in reversed(traces)]
            found = _pooled(list(pool.map(partial(_bridged, target), traces, proposals, generators)), random)
            mixing = max(trace.unmixed for run in traces for trace in run)
            if not found.problem and found.standard_error < WANTED_ERROR and mixing < WANTED_MIXING:
                return _with_neglect(found, modes)
    return _with_neglect(found, modes)


class _Run(NamedTuple):
    log_evidence: float
    standard_error: float
    ratios: Floats  # the proposal's log importance weights
    points: Floats
    log_weights: Floats  # of the points


def _proposal(traces: list[Trace], modes: list[Mode]) -> Mixture:
    means = [trace.cloud.mean(axis=0) for trace in traces]
    scatters = [trace.covariance(mode.covariance) for trace, mode in zip(traces, modes, strict=False)]
    return Mixture(np.ones(len(traces)), np.array(means), np.array(scatters))


def _bridged(target: Target, traces: list[Trace], proposal: Mixture, random: np.random.Generator) -> _Run:
    """The proposal is fitted to the other run: one fitted to these same draws would bias the estimate downwards.

    Chains seldom cross between modes, so the space is divided among them, and each part's evidence is found apart.
    """
    drawn = proposal.draw(random, PROPOSALS * len(traces))
    ratios, drawn_in = target.values(drawn) - proposal.log_density(drawn), proposal.nearest(drawn)
    length = min(len(trace.values) for trace in traces)
    trace = joined([Trace(*(part[np.linspace(0, len(part) - 1, length).astype(int)] for part in own)) for own in traces], 1)
    of_chains = trace.values - proposal.log_density(trace.cloud).reshape(trace.values.shape)
    lies_in = proposal.nearest(trace.cloud).reshape(trace.values.shape)
    parts, places, counts = np.unique(lies_in.ravel(), return_inverse=True, return_counts=True)
    logs, errors = np.transpose(
        [bridge(np.where(lies_in == part, of_chains, np.nan), np.where(drawn_in == part, ratios, -np.inf)) for part in parts]
    )
    shares = softmax(logs)
    log_weights = (logs - logsumexp(logs) - np.log(counts))[places]
    return _Run(float(logsumexp(logs)), float(np.linalg.norm(shares * errors)), ratios, trace.cloud, log_weights)


def _pooled(runs: list[_Run], random: np.random.Generator) -> Estimate:
    logs, errors, ratios, points, log_weights = zip(*runs, strict=True)
    gap = abs(logs[0] - logs[1])
    error = max(float(np.linalg.norm(errors)), gap) / 2
    problem = ""
    if not (gap < AGREEMENT and error < AGREEMENT / 2):
        problem = f"Two independent runs differ by {gap:.1f} nats, and their mean is uncertain by {error:.1f}."
    kept = np.concatenate(points)[resample(random, np.concatenate(log_weights), KEPT)]
    return Estimate(float(np.mean(logs)), error, pareto_k(np.concatenate(ratios)), kept, "bridge sampling", logs, problem)


def _with_neglect(found: Estimate, modes: list[Mode]) -> Estimate:
    if known_modes.mixture(modes).shares[MOST_MODES:].sum() > LARGEST_NEGLECT:
        return found._replace(problem=f"The posterior has {len(modes)} or more modes, too many for the chains to cover.")
    return found
