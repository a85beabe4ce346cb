"""Random effects over models: r ~ Dirichlet(prior), and each subject's model ~ Categorical(r).

Stephan et al. (2009), NeuroImage 46; Penny et al. (2010), PLoS Computational Biology 6; Rigoux et al. (2014),
NeuroImage 84. Arrays of evidences are (subjects, models).
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.special import digamma, gammainc, gammainccinv, gammaincinv, gammaln, logsumexp

from vbjax.core.arrays import Floats, Integers, pad
from vbjax.core.threads import on_one_thread

TOLERANCE, MAX_ITERATIONS = 1e-9, 20_000  # on the counts
TAIL, NODES = 1e-13, 768  # of the exceedance integral
CHAINS, WARM_UP = 16, 0.25  # the warm-up is a share of the draws that are kept
FILTERS, LEAST_PARTICLES, PARTICLE_BUDGET = 8, 512, 2**15  # the budget is particles x models


class Variational(NamedTuple):
    counts: Floats
    attribution: Floats
    free_energy: float
    converged: bool


def _scaled(log_evidence: Floats) -> tuple[Floats, float]:
    """Evidences with each subject's largest at 1, and the log of what was taken out."""
    peaks = log_evidence.max(axis=1, keepdims=True)
    # Flushed to zero, since arithmetic on subnormal numbers is slow.
    return np.exp(np.maximum(log_evidence - peaks, -300)) * (log_evidence - peaks > -300), float(peaks.sum())


@on_one_thread
def variational(log_evidence: Floats, prior: Floats) -> Variational:
    """The fixed point of attribution = softmax(log evidence + digamma(counts)), counts = prior + summed attribution."""
    evidence, offset = _scaled(log_evidence)
    counts = prior + (evidence / evidence.sum(axis=1, keepdims=True)).sum(axis=0)
    for _ in range(MAX_ITERATIONS):
        expected_logs = digamma(counts)
        weights = np.exp(expected_logs - expected_logs.max())
        totals = evidence @ weights
        previous, counts = counts, prior + weights * ((1 / totals) @ evidence)
        if converged := bool(np.abs(counts - previous).max() < TOLERANCE * len(evidence)):
            break
    expected_logs -= digamma(previous.sum())
    divergence = _log_beta(prior) - _log_beta(previous) + (previous - prior) @ expected_logs
    free_energy = offset + (np.log(totals) + expected_logs.max()).sum() - divergence
    return Variational(counts, evidence * weights / totals[:, None], float(free_energy), converged)


def _log_beta(counts: Floats) -> float:
    return gammaln(counts).sum() - gammaln(counts.sum())


def null_evidence(log_evidence: Floats, prior: Floats) -> float:
    """The log evidence that the frequencies are exactly those which the prior expects."""
    return float(logsumexp(log_evidence + np.log(prior / prior.sum()), axis=1).sum())


def exceedance(counts: Floats) -> Floats:
    """The probability that each of independent Gamma(count) variables is the largest, by quadrature over its log."""
    largest = counts.max()
    logs = np.linspace(np.log(max(gammaincinv(largest, TAIL), TAIL**1.5)), np.log(gammainccinv(largest, TAIL)), NODES)
    points, shapes = np.exp(logs), counts[:, None]
    below = np.log(np.maximum(gammainc(shapes, points), np.finfo(float).tiny))
    mass = np.exp(shapes * logs - points - gammaln(shapes) + below.sum(axis=0) - below).sum(axis=1)
    return mass / mass.sum()


class Sampled(NamedTuple):
    draws: Floats  # (sweeps, chains, models)
    attribution: Floats  # (chains, subjects, models)

    def pooled(self, membership: Floats) -> "Sampled":
        return Sampled(self.draws @ membership, self.attribution @ membership)

    @property
    def wins(self) -> Floats:
        """(chains, models): how often each was the commonest."""
        sweeps, _, models = self.draws.shape
        return np.array([np.bincount(own, minlength=models) for own in self.draws.argmax(axis=2).T]) / sweeps

    @property
    def error(self) -> float:
        """The largest standard error of a frequency or an exceedance, from how the chains differ."""
        return float(np.hstack([self.draws.mean(axis=0), self.wins]).std(axis=0, ddof=1).max() / np.sqrt(CHAINS))


@on_one_thread
def gibbs(log_evidence: Floats, prior: Floats, draws: int, seed: int) -> Sampled:
    """Alternately draws every subject's model and the frequencies, in several chains at once."""
    rows, columns = _canonical_order(log_evidence, prior)
    evidence, prior = _scaled(log_evidence[rows][:, columns])[0], prior[columns]
    (subjects, models), sweeps, random = evidence.shape, -(-draws // CHAINS), np.random.default_rng(seed)
    # A model is drawn as a block and then a member, so that the work on all the models is one matrix product.
    width = math.isqrt(models - 1) + 1
    blocks = -(-models // width)
    by_subject = pad(evidence, (subjects, blocks * width)).reshape(subjects, blocks, width)
    by_block = np.ascontiguousarray(by_subject.transpose(1, 2, 0))
    running, chain, subject = np.tri(width), np.arange(CHAINS)[:, None], np.arange(subjects)
    kept, inverse_totals = np.empty((sweeps, CHAINS, models)), np.zeros((CHAINS, subjects, models))
    backlog: list[Floats] = []
    sizes = np.zeros((CHAINS, blocks, width))
    unnormalised = sizes.reshape(CHAINS, -1)[:, :models]
    unnormalised[:] = random.standard_gamma(prior + 1, (CHAINS, models))
    for sweep in range(-math.ceil(WARM_UP * sweeps), sweeps):
        block, totals = _draw((sizes.transpose(1, 0, 2) @ by_block).reshape(blocks, -1), running, random)
        block = block.reshape(CHAINS, subjects)
        members = by_subject[subject, block] * sizes[chain, block]
        member = _draw(members.reshape(-1, width).T, running, random)[0].reshape(CHAINS, subjects)
        if sweep >= 0:
            scale = unnormalised.sum(axis=1, keepdims=True)
            kept[sweep] = unnormalised / scale
            backlog.append(scale / totals.reshape(CHAINS, subjects))
            if len(backlog) == 64 or sweep == sweeps - 1:
                recent = kept[sweep + 1 - len(backlog) : sweep + 1]
                inverse_totals += np.stack(backlog, axis=2) @ recent.transpose(1, 0, 2)
                backlog.clear()
        counts = np.bincount((chain * models + block * width + member).ravel(), minlength=CHAINS * models)
        unnormalised[:] = random.standard_gamma(prior + counts.reshape(CHAINS, models))
    rows, columns = np.argsort(rows), np.argsort(columns)
    return Sampled(kept[..., columns], (inverse_totals * evidence / sweeps)[:, rows][..., columns])


def _draw(weights: Floats, running: Floats, random: np.random.Generator) -> tuple[Integers, Floats]:
    """One row for each column of `weights`, and each column's total."""
    cumulative = running[: len(weights), : len(weights)] @ weights
    return (cumulative[:-1] <= random.random(weights.shape[1]) * cumulative[-1]).sum(axis=0), cumulative[-1]


def _canonical_order(log_evidence: Floats, prior: Floats) -> tuple[Integers, Integers]:
    """An order that depends on the values alone, so that shuffling the table does not change what is drawn."""
    relative = (log_evidence - log_evidence.max(axis=1, keepdims=True)).round(6)
    columns = np.lexsort([prior, *np.sort(relative, axis=0)])
    return np.lexsort(relative[:, columns].T), columns


@on_one_thread
def sampled_log_evidence(log_evidence: Floats, prior: Floats, seed: int) -> tuple[float, float]:
    """The log evidence of the random-effects model and its standard error, from several particle filters."""
    rows, columns = _canonical_order(log_evidence, prior)
    random, (evidence, offset) = np.random.default_rng(seed), _scaled(log_evidence[:, columns])
    runs = np.array([_filtered(evidence[random.permutation(rows)], prior[columns], random) for _ in range(FILTERS)])
    return float(offset + logsumexp(runs, b=1 / FILTERS)), float(runs.std(ddof=1) / np.sqrt(FILTERS))


def _filtered(evidence: Floats, prior: Floats, random: np.random.Generator) -> float:
    """Takes subjects one at a time. With r integrated out, a particle is the counts so far."""
    size = max(LEAST_PARTICLES, PARTICLE_BUDGET // len(prior))
    counts, particle, total = np.tile(prior, (size, 1)), np.arange(size), 0.0
    for seen, own in enumerate(evidence):
        weights = np.cumsum(counts @ own)
        total += np.log(weights[-1] / size / (prior.sum() + seen))
        counts = counts[np.searchsorted(weights, (particle + random.random()) / size * weights[-1])]
        cumulative = np.cumsum(counts * own, axis=1)
        counts[particle, (cumulative[:, :-1] <= random.random((size, 1)) * cumulative[:, -1:]).sum(axis=1)] += 1
    return total
