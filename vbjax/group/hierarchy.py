"""The second level, as arrays (Friston et al. 2016, NeuroImage 128).

A person's parameters at all their visits are one vector: `design @ effects` plus independent random terms, whose
variances are `exp(log_ratio)` times the first-level prior's. Absent visits are zeros, which change nothing. The
people's parameters are integrated out exactly and the effects are Gaussian given the variances, so only the log ratios
need a search. Every sum is over people, and the cost is linear in them.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.special import softmax

from vbjax.core.arrays import Floats
from vbjax.core.threads import on_one_thread
from vbjax.group.gaussians import Likelihood

MAX_ITERATIONS, TOLERANCE, LONGEST_STEP = 128, 1e-9, 2.0
GRID = np.linspace(-4, 4, 9)  # in posterior standard deviations of a log ratio
EXACT_PROFILES = 24  # log ratios; with more, a solution at every node of the grid would cost too much


class Hyperprior(NamedTuple):
    """A Gaussian on each log ratio of between-subject variance to first-level prior variance."""

    mean: float
    variance: float
    least_precision: float  # added to exp(-log_ratio)
    added_precision: float  # the share of the prior precision that is added to each subject's posterior
    integrates: bool  # whether the uncertainty of the effects and that of the variances allow for each other


HYPERPRIORS = {
    "spm": Hyperprior(np.log(1 / 16), 1 / 16, 16 * np.exp(-8), 1 / 16, False),
    "estimated": Hyperprior(np.log(1 / 4), 9.0, 0.0, 0.0, True),
}


class Conditional(NamedTuple):
    """What follows from given variances. Effects are flat, with parameters varying fastest."""

    log_ratios: Floats
    effects: Floats
    covariance: Floats
    log_evidence: float  # of the data and the log ratios, without the prior's constant
    objective: float
    precisions: Floats  # (people, size, size): of what each person's data say about their expected parameters
    pulls: Floats  # (people, size): the gradient of each person's log evidence by those


class Solution(NamedTuple):
    at_mode: Conditional
    reported: Conditional
    log_ratio_covariance: Floats
    free_energy: float
    converged: bool


@dataclass(frozen=True, eq=False)
class Hierarchy:
    likelihood: Likelihood  # by person, over size = visits x parameters, about the prior mean
    design: Floats  # (people, visits, covariates)
    effect_factor: Floats  # (effects, directions) of their prior covariance
    loadings: Floats  # (size, terms): each random term at a ratio of 1
    components: Floats  # (terms, log ratios), of zeros and ones
    hyperprior: Hyperprior

    def ratios(self, log_ratios: Floats) -> Floats:
        return 1 / (np.exp(-log_ratios) + self.hyperprior.least_precision)

    def scatter(self, log_ratios: Floats) -> Floats:
        """The covariance of a person's parameters about their expectation."""
        return (self.loadings * (self.components @ self.ratios(log_ratios))) @ self.loadings.T

    @cached_property
    def _products(self) -> Floats:
        """(people x visits x visits, covariates x covariates)"""
        return np.einsum("nvx,nwy->nvwxy", self.design, self.design).reshape(-1, self.design.shape[2] ** 2)

    def _summed(self, values: Floats) -> Floats:
        """From (people, size, ...) to (effects, ...): the transpose of the design, applied and summed over people."""
        rows = self.design.reshape(-1, self.design.shape[2])
        return (rows.T @ values.reshape(len(rows), -1)).reshape(-1, *values.shape[2:])

    def given(self, log_ratios: Floats) -> Conditional:
        (constant, slope, curvature), (people, visits, covariates) = self.likelihood, self.design.shape
        scatter, count, root = self.scatter(log_ratios), slope.shape[1] // visits, self.effect_factor
        widened = np.eye(len(scatter)) + curvature @ scatter
        solved = np.linalg.solve(widened, np.concatenate([curvature, slope[..., None]], axis=2))
        precisions, slopes = solved[..., :-1], solved[..., -1]
        at_zero = constant.sum() + (((slope @ scatter) * slopes).sum() - np.linalg.slogdet(widened)[1].sum()) / 2

        blocks = precisions.reshape(people, visits, count, visits, count).swapaxes(2, 3).reshape(-1, count**2)
        gram = (self._products.T @ blocks).reshape(covariates, covariates, count, count).swapaxes(1, 2)
        precision = np.eye(root.shape[1]) + root.T @ gram.reshape(len(root), -1) @ root
        covariance, gradient = root @ np.linalg.solve(precision, root.T), self._summed(slopes)
        effects = covariance @ gradient
        expected = (self.design @ effects.reshape(covariates, count)).reshape(people, -1, 1)

        penalty = ((log_ratios - self.hyperprior.mean) ** 2).sum() / self.hyperprior.variance
        peak = at_zero + (gradient @ effects - penalty) / 2
        log_evidence = peak - np.linalg.slogdet(precision)[1] / 2
        objective = log_evidence if self.hyperprior.integrates else peak
        pulls = slopes - (precisions @ expected)[..., 0]
        return Conditional(log_ratios, effects, covariance, log_evidence, objective, precisions, pulls)

    def effect_uncertainty(self, covariance: Floats, design: Floats) -> Floats:
        """(people, size, size): the covariance of each person's expected parameters."""
        people, visits, covariates = design.shape
        count = len(covariance) // covariates
        blocks = covariance.reshape(covariates, count, covariates, count).swapaxes(1, 2).reshape(covariates**2, -1)
        spread = np.einsum("nvx,nwy->nvwxy", design, design).reshape(-1, covariates**2) @ blocks
        return spread.reshape(people, visits, visits, count, count).swapaxes(2, 3).reshape(people, visits * count, -1)

    def derivatives(self, at: Conditional) -> tuple[Floats, Floats]:
        """The objective's gradient by the log ratios, and the log joint's curvature with the effects eliminated."""
        ratios = self.ratios(at.log_ratios)
        rates = ratios**2 * np.exp(-at.log_ratios)
        bends = rates * (2 * ratios * np.exp(-at.log_ratios) - 1)
        pulls, loaded = at.pulls @ self.loadings, at.precisions @ self.loadings
        gram = self.loadings.T @ loaded
        first = (pulls**2 - np.diagonal(gram, axis1=1, axis2=2)).sum(axis=0) / 2
        if self.hyperprior.integrates:
            first += self._explained(at, loaded).sum(axis=0) / 2
        cross = self._summed(loaded * pulls[:, None])
        second = (gram * (pulls[:, :, None] * pulls[:, None] - gram / 2)).sum(axis=0) - cross.T @ at.covariance @ cross
        first, chain, weight = first @ self.components, self.components * rates, 1 / self.hyperprior.variance
        gradient = first * rates - weight * (at.log_ratios - self.hyperprior.mean)
        return gradient, chain.T @ second @ chain + np.diag(weight - first * bends)

    def _positive(self, curvature: Floats) -> Floats:
        sizes, directions = np.linalg.eigh(curvature)
        return (directions * np.maximum(np.abs(sizes), 0.5 / self.hyperprior.variance)) @ directions.T

    def mode(self, start: Floats | None = None) -> tuple[Conditional, Floats, bool]:
        """By Newton's method with a line search. Returns the mode, its curvature, and whether it was reached."""
        best = self.given(np.full(self.components.shape[1], self.hyperprior.mean) if start is None else start)
        for _ in range(MAX_ITERATIONS):
            gradient, curvature = self.derivatives(best)
            curvature = self._positive(curvature)
            step = np.linalg.solve(curvature, gradient)
            if (promised := float(step @ gradient)) < TOLERANCE:
                return best, curvature, True
            step *= min(1, LONGEST_STEP / np.abs(step).max())
            for trial_step in step / 2 ** np.arange(16)[:, None]:
                trial = self.given(best.log_ratios + trial_step)
                # Asking for a share of the promised gain stops a step that overshoots from swinging to and fro.
                if trial.objective - best.objective > trial_step @ gradient / 4:
                    best = trial
                    break
            else:
                return best, curvature, promised < 1e-4  # rounding hides so small a gain
        return best, curvature, False

    @on_one_thread
    def solve(self, start: Floats | None = None) -> Solution:
        mode, curvature, converged = self.mode(start)
        covariance, reported = np.linalg.inv(curvature).astype(float), mode
        if self.hyperprior.integrates:
            # Effects are reported at each variance's posterior mean, which gives them the variance of Student's t.
            points = mode.log_ratios + GRID[:, None] * np.sqrt(np.diag(covariance))
            profile = self._profile if len(covariance) <= EXACT_PROFILES else self._separable_profile
            reported = self.given(np.log((softmax(profile(mode, points), axis=0) * np.exp(points)).sum(axis=0)))
        free_energy = mode.log_evidence - np.linalg.slogdet(curvature * self.hyperprior.variance)[1] / 2
        return Solution(mode, reported, covariance, float(free_energy), converged)

    def _profile(self, mode: Conditional, points: Floats) -> Floats:
        """The objective at (nodes, log ratios), moving one log ratio at a time from the mode."""
        moved = np.eye(points.shape[1], dtype=bool)
        return np.array(
            [[self.given(np.where(one, row, mode.log_ratios)).objective for one in moved] for row in points]
        )

    def _separable_profile(self, mode: Conditional, points: Floats) -> Floats:
        """The same up to a constant, as if the random terms were independent given the data. It is a little wider."""
        pulls, loaded = mode.pulls @ self.loadings, mode.precisions @ self.loadings
        sizes = (self.loadings * loaded).sum(axis=1) - self._explained(mode, loaded)
        steps = ((self.ratios(points) - self.ratios(mode.log_ratios)) @ self.components.T)[:, None]
        gains = (steps * pulls**2 / (1 + steps * sizes) - np.log1p(steps * sizes)).sum(axis=1) @ self.components
        return (gains - (points - self.hyperprior.mean) ** 2 / self.hyperprior.variance) / 2

    def _explained(self, at: Conditional, loaded: Floats) -> Floats:
        """(people, terms): how much of what the data say about each random term the effects use up."""
        return (loaded * (self.effect_uncertainty(at.covariance, self.design) @ loaded)).sum(axis=1)
