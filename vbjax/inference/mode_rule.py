"""The fixed point of variational Laplace: the mode given the noise precisions, and the precisions given the posterior.

Steps are Gauss-Newton, damped towards the prior's metric (Levenberg-Marquardt). Gauss-Newton ignores the curvature of
the residuals and so crawls when they are large; a secant estimate of that part is added to the steps, never to F.
"""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import jax.numpy as jnp
from jax import Array

from vbjax.inference.evaluation import Evaluation
from vbjax.inference.rule import Proposal, Verdict

ROUNDING = 1e-13  # relative error of a log joint density
NEGLIGIBLE_GAIN = 1e-3  # a point that no step improves has converged if Gauss-Newton promises less than this
SECANT_PAIRS = 4
SECANT_RANGE = 1.0  # secants are trusted only over steps that promised fewer nats than this


class Memory(NamedTuple):
    damping: Array
    step: Array  # the last one proposed; zero before the first
    promised: Array  # the gain that it predicted
    moves: Array  # (pairs, point): the latest accepted steps
    responses: Array  # (pairs, point): the fall in the gradient over each


@dataclass(frozen=True)
class ModeRule:
    name: ClassVar[str] = "mode"
    converged: ClassVar[str] = "The parameters and the noise precisions reached their fixed point."
    steps_confounds: ClassVar[bool] = False
    max_iterations: int = 256
    tolerance: float = 1e-11  # nats still promised, by the parameters and by the precisions

    def start(self, point: Array) -> Memory:
        pairs = jnp.zeros((SECANT_PAIRS, len(point)))
        return Memory(jnp.zeros(()), jnp.zeros_like(point), jnp.zeros(()), pairs, pairs)

    def accepts(self, best: Evaluation, trial: Evaluation, iteration: Array) -> Array:
        return _rise(best, trial) > -_resolution(best)

    def propose(
        self, memory: Memory, previous: Evaluation, best: Evaluation, accepted: Array, precision: Array
    ) -> Proposal:
        has_moved = memory.promised > 0
        # This much more damping would have halved the last step.
        halving = jnp.where(has_moved, 2 * memory.promised / (precision @ memory.step**2), 0)
        delivered = _rise(previous, best) + _resolution(best) > memory.promised / 4
        damping = jnp.where(accepted & delivered, memory.damping / 4, memory.damping + halving)

        response = previous.gradient - best.gradient
        trusted = accepted & has_moved & (memory.promised < SECANT_RANGE) & (response @ memory.step > 0)
        moves = jnp.where(trusted, jnp.concatenate([memory.step[None], memory.moves[:-1]]), 0)
        responses = jnp.concatenate([(response + damping * precision * memory.step)[None], memory.responses[:-1]])
        responses = jnp.where(trusted, responses, 0)

        step = _secant_step(best, damping * precision, moves, responses)
        promised = best.gradient @ step / 2
        remaining = best.gradient @ best.inverse.times(best.gradient) / 2
        noise_settled = best.precision_update.gain < self.tolerance
        stuck = ~accepted & ~(promised > _resolution(best))
        converged = (noise_settled & (remaining < self.tolerance)) | (stuck & (remaining < NEGLIGIBLE_GAIN))
        verdict = jnp.where(converged, Verdict.CONVERGED, jnp.where(stuck, Verdict.STALLED, Verdict.RUNNING))
        return Proposal(step, Memory(damping, step, promised, moves, responses), verdict)


def _rise(before: Evaluation, after: Evaluation) -> Array:
    return after.log_joint(before.log_precision) - before.log_joint(before.log_precision)


def _resolution(evaluation: Evaluation) -> Array:
    return ROUNDING * (1 + jnp.abs(evaluation.other_terms) + jnp.exp(evaluation.log_precision) @ evaluation.errors)


def _secant_step(best: Evaluation, damping: Array, moves: Array, responses: Array) -> Array:
    """Limited-memory BFGS on top of the damped Gauss-Newton curvature (Nocedal 1980). Zero pairs change nothing."""
    alignment = jnp.sum(moves * responses, axis=1)
    scales = jnp.where(alignment > 0, 1 / alignment, 0)
    vector, shares = best.gradient, []
    for move, response, scale in zip(moves, responses, scales, strict=True):
        shares.append(scale * (move @ vector))
        vector -= shares[-1] * response
    vector = best.curvature.plus_diagonal(damping).inverse().times(vector)
    for move, response, scale, share in reversed(list(zip(moves, responses, scales, shares, strict=True))):
        vector += (share - scale * (response @ vector)) * move
    return vector
