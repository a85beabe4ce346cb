"""The free energy, gradient and curvature at one point, after updating the noise precisions there."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.inference import precisions
from vbjax.inference.curvature import Curvature, Inverse
from vbjax.inference.problem import CONFOUND_PRECISION, Block, Problem, Terms

PRECISION_STEPS = 8
PRECISION_TOLERANCE = 0.01


class Evaluation(NamedTuple):
    point: Array  # coordinates, then confound weights
    free_energy: Array
    gradient: Array
    curvature: Curvature
    inverse: Inverse
    log_precision: Array  # the one that the fields above use
    precision_update: precisions.Update  # the step from there, not yet taken
    errors: Array  # each precision's sum of squared errors
    other_terms: Array  # the part of the log joint density that no precision weighs
    extras: Any

    @property
    def next_log_precision(self) -> Array:
        return self.log_precision + self.precision_update.step

    def log_joint(self, log_precision: Array) -> Array:
        """Up to a constant, with the precisions held, so that two points can be compared."""
        return self.other_terms - jnp.exp(log_precision) @ self.errors / 2

    def is_finite(self) -> Array:
        return jnp.isfinite(self.free_energy + self.gradient.sum() + self.precision_update.gain)


class Gram(NamedTuple):
    """Inner products of the Jacobian J, the confounds X and the errors e, for each precision."""

    jacobian: Array  # J'J
    coupling: Array  # X'J
    confounds: Array  # diag(X'X)
    score: Array  # J'e
    confound_score: Array  # X'e
    errors: Array  # e'e


def starting_point(problem: Problem) -> Array:
    """The given coordinates, and as in SPM the confound weights that best fit the data alone."""
    weights = _best_weights(problem.blocks, [0.0] * len(problem.blocks), problem.start.log_precision)
    return jnp.concatenate([problem.start.coordinates, weights.ravel()])


def _best_weights(blocks: tuple[Block, ...], predictions: Sequence[Any], log_precision: Array) -> Array:
    overlaps = [
        jnp.einsum("gtc,gt->gc", block.confounds, jnp.where(block.observed, block.values - prediction, 0))
        for block, prediction in zip(blocks, predictions, strict=True)
    ]
    sizes = _stack_rows([jnp.sum(block.confounds**2, axis=1) for block in blocks])
    return _stack_rows(overlaps) / (sizes + CONFOUND_PRECISION * jnp.exp(-log_precision)[:, None])


def prior_precision(problem: Problem) -> Array:
    """Of every coordinate and confound weight; zero marks padding."""
    real = _stack_rows([jnp.any(block.confounds != 0, axis=1) for block in problem.blocks]).ravel()
    return jnp.concatenate([jnp.where(problem.variances > 0, 1 / problem.variances, 0), real * CONFOUND_PRECISION])


def evaluate(problem: Problem, precision: Array, point: Array, log_precision: Array, refit: Array) -> Evaluation:
    """F = log joint density + (d log 2 pi - log det curvature) / 2, with a Gauss-Newton curvature.

    With `refit`, the point's confound weights are first replaced by the best ones for its prediction.
    """
    size = len(problem.variances)
    coordinates = point[:size]
    predictions, jacobians, terms, extras = problem.predictor.linearise(coordinates, problem.design)
    weights = _best_weights(problem.blocks, predictions, log_precision)
    weights = jnp.where(refit, weights, point[size:].reshape(weights.shape))
    point = jnp.concatenate([coordinates, weights.ravel()])
    gram = _gram(problem.blocks, predictions, jacobians, weights, size)

    diagonal = jnp.where(precision > 0, precision, 1.0)
    # The Gaussian prior, less the constant that the posterior's entropy cancels.
    prior = Terms(
        jnp.sum(jnp.log(diagonal) - precision * point**2) / 2,
        -precision[:size] * coordinates,
        jnp.diag(diagonal[:size]),
    )
    others = jax.tree.map(lambda *parts: sum(parts), prior, *terms)

    def weigh(log_precision: Array) -> tuple[Array, Curvature, Inverse, precisions.Update]:
        noise = jnp.exp(log_precision)
        curvature = Curvature(
            parameters=others.curvature + jnp.tensordot(noise, gram.jacobian, 1),
            coupling=(noise[:, None, None] * gram.coupling).reshape(-1, size),
            confounds=diagonal[size:] + (noise[:, None] * gram.confounds).ravel(),
        )
        inverse = curvature.inverse()
        expected = gram.errors + _uncertainty(gram, inverse, noise)
        return log_precision, curvature, inverse, precisions.update(problem.precision_priors, log_precision, expected)

    def unsettled(carry: tuple[int, Any]) -> Array:
        count, (*_, update) = carry
        return (count == 0) | ((count < PRECISION_STEPS) & (update.gain >= PRECISION_TOLERANCE))

    def settle(carry: tuple[int, Any]) -> tuple[int, Any]:
        count, (log_precision, *_, update) = carry
        return count + 1, weigh(log_precision + update.step)

    if problem.blocks:
        blank = zeros_like(jax.eval_shape(weigh, log_precision))
        settled: Any = lax.while_loop(unsettled, settle, (0, (log_precision, *blank[1:])))[1]
    else:
        settled = weigh(log_precision)
    log_precision, curvature, inverse, update = settled

    noise = jnp.exp(log_precision)
    weight_gradient = (noise[:, None] * gram.confound_score).ravel() - precision[size:] * point[size:]
    accuracy = precisions.energy(problem.precision_priors, log_precision, gram.errors, update.curvature)
    return Evaluation(
        point=point,
        free_energy=accuracy + others.value - inverse.log_determinant / 2,
        gradient=jnp.concatenate([noise @ gram.score + others.gradient, weight_gradient]),
        curvature=curvature,
        inverse=inverse,
        log_precision=log_precision,
        precision_update=update,
        errors=gram.errors,
        other_terms=others.value,
        extras=extras,
    )


def zeros_like(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), tree)


def _stack_rows(rows: list[Array]) -> Array:
    """Join the blocks' (precisions, confounds, ...) arrays, giving each as many confounds as the widest."""
    if not rows:
        return jnp.zeros((0, 0))
    width = max(row.shape[1] for row in rows)
    return jnp.concatenate(
        [jnp.pad(row, [(0, 0), (0, width - row.shape[1]), *[(0, 0)] * (row.ndim - 2)]) for row in rows]
    )


def _gram(
    blocks: tuple[Block, ...], predictions: tuple[Array, ...], jacobians: tuple[Any, ...], weights: Array, size: int
) -> Gram:
    if not blocks:
        return Gram(*(jnp.zeros((0, *shape)) for shape in [(size, size), (0, size), (0,), (size,), (0,), ()]))
    grams, first = [], 0
    for block, prediction, jacobian in zip(blocks, predictions, jacobians, strict=True):
        count, _, width = block.confounds.shape
        weights_here, first = weights[first : first + count, :width], first + count
        if isinstance(jacobian, Gram):
            grams.append(jacobian)
            continue
        errors = block.values - prediction - jnp.einsum("gtc,gc->gt", block.confounds, weights_here)
        columns = jnp.where(block.observed[..., None], jnp.concatenate([jacobian, errors[..., None]], axis=-1), 0)
        own, crossed = (jnp.einsum("gti,gtj->gij", left, columns) for left in (columns, block.confounds))
        sizes = jnp.sum(block.confounds**2, axis=1)
        grams.append(
            Gram(own[:, :-1, :-1], crossed[..., :-1], sizes, own[:, -1, :-1], crossed[..., -1], own[:, -1, -1:])
        )
    joined = Gram(*(_stack_rows(list(parts)) for parts in zip(*grams, strict=True)))
    return joined._replace(errors=joined.errors[:, 0])


def _uncertainty(gram: Gram, inverse: Inverse, noise: Array) -> Array:
    """trace(posterior covariance x [J X]'[J X]) for each precision: what uncertain parameters add to the errors."""
    variances = inverse.confounds.reshape(gram.confounds.shape)
    shrinkage = noise[:, None] * variances
    overlap = jnp.sum((gram.coupling @ inverse.covariance) * gram.coupling, axis=-1)
    of_confounds = gram.confounds * variances + overlap * shrinkage * (shrinkage * gram.confounds - 2)
    return jnp.sum(gram.jacobian * inverse.covariance, axis=(1, 2)) + of_confounds.sum(axis=1)
