"""The variational Laplace loop: evaluate, accept or reject, propose, stop.

A search is a sequence of step rules. Each goes on from the answer so far, and a later rule's answer is kept only if
its free energy is clearly higher. `start` and `advance` are pure, so that a batch can interleave many searches.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.inference.evaluation import Evaluation, evaluate, prior_precision, starting_point, zeros_like
from vbjax.inference.problem import Problem
from vbjax.inference.rule import Rule, Verdict

CLEAR_GAIN = 1.0  # nats by which a later rule must beat the answer so far
CLEAR_LOSS = 3.0  # nats under the answer so far at which it is abandoned
GRACE = 32  # iterations before that applies: F often dips on the way to a better mode

Search = tuple[Rule, ...]


class Answer(NamedTuple):
    coordinates: Array
    covariance: Array
    free_energy: Array
    log_precision: Array
    precision_curvature: Array
    extras: Any
    stage: Array  # which rule gave it
    verdict: Array


class Outcome(NamedTuple):
    answer: Answer
    trace: Array
    iterations: Array


class State(NamedTuple):
    outcome: Outcome
    precision: Array  # the prior's
    point: Array  # to be evaluated next
    best: Evaluation
    memories: tuple[Any, ...]  # one per rule
    stage: Array  # the rule in charge; the search is over when it passes the last
    stage_iterations: Array


def start(search: Search, problem: Problem) -> State:
    problem = _flattened(problem)
    point, precision, log_precision = starting_point(problem), prior_precision(problem), problem.start.log_precision
    best = zeros_like(jax.eval_shape(evaluate, problem, precision, point, log_precision, False))
    best = best._replace(log_precision=log_precision)
    zero = jnp.asarray(0)
    outcome = Outcome(_answer(best, zero, zero), jnp.zeros(sum(rule.max_iterations for rule in search)), zero)
    return State(outcome, precision, point, best, tuple(rule.start(point) for rule in search), zero, zero)


def is_running(search: Search, state: State) -> Array:
    return state.stage < len(search)


def advance(search: Search, problem: Problem, state: State) -> State:
    """One iteration."""
    problem = _flattened(problem)
    is_first = state.stage_iterations == 0
    is_warm_start = is_first & problem.start.coordinates.any()
    refit = is_warm_start | ~jnp.array([rule.steps_confounds for rule in search])[state.stage]
    trial = evaluate(problem, state.precision, state.point, state.best.next_log_precision, refit)
    votes = jnp.stack([rule.accepts(state.best, trial, state.stage_iterations) for rule in search])
    accepted = is_first | (trial.is_finite() & votes[state.stage])
    best = _select(accepted, trial, state.best)

    def consult(index: int) -> tuple[Array, tuple[Any, ...], Array]:
        rule, memories = search[index], state.memories
        step, memory, verdict = rule.propose(memories[index], state.best, best, accepted, state.precision)
        exhausted = (verdict == Verdict.RUNNING) & (state.stage_iterations + 1 >= rule.max_iterations)
        verdict = jnp.where(exhausted, Verdict.ITERATION_LIMIT, verdict)
        return step, (*memories[:index], memory, *memories[index + 1 :]), verdict

    step, memories, verdict = lax.switch(state.stage, [partial(consult, index) for index in range(len(search))])
    verdict = jnp.where(best.is_finite(), verdict, Verdict.FAILED)

    held, trace, iterations = state.outcome
    lead = best.free_energy - held.free_energy
    is_sinking = (state.stage > 0) & (state.stage_iterations >= GRACE) & (lead < -CLEAR_LOSS)
    stopped = (verdict != Verdict.RUNNING) | is_sinking
    is_better = (state.stage == 0) | (lead > CLEAR_GAIN)
    answer = _select(is_better & stopped, _answer(best, state.stage, verdict), held)
    trace = trace.at[iterations].set(jnp.where(is_better, best.free_energy, held.free_energy))
    return State(
        outcome=Outcome(answer, trace, iterations + 1),
        precision=state.precision,
        point=jnp.where(stopped, best.point, best.point + step),
        best=best,
        memories=memories,
        stage=jnp.where(verdict == Verdict.FAILED, len(search), state.stage + stopped),
        stage_iterations=jnp.where(stopped, 0, state.stage_iterations + 1),
    )


def solve(search: Search, problem: Problem) -> Outcome:
    state = lax.while_loop(partial(is_running, search), partial(advance, search, problem), start(search, problem))
    return finish(problem, state.outcome)


def finish(problem: Problem, outcome: Outcome) -> Outcome:
    answer = outcome.answer
    report = problem.predictor.report(answer.coordinates, answer.covariance, answer.extras, problem.design)
    return outcome._replace(answer=answer._replace(extras=report))


def _flattened(problem: Problem) -> Problem:
    return problem._replace(blocks=tuple(block.flattened() for block in problem.blocks))


def _answer(best: Evaluation, stage: Array, verdict: Array) -> Answer:
    covariance = best.inverse.covariance
    return Answer(
        coordinates=best.point[: len(covariance)],
        covariance=covariance,
        free_energy=best.free_energy,
        log_precision=best.next_log_precision,
        precision_curvature=best.precision_update.curvature,
        extras=best.extras,
        stage=stage,
        verdict=verdict,
    )


def _select(condition: Array, chosen: Any, otherwise: Any) -> Any:
    return jax.tree.map(partial(jnp.where, condition), chosen, otherwise)
