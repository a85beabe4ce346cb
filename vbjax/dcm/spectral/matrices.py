"""Stacks of small complex matrices, without LAPACK, whose batched calls are slow and can deadlock across threads."""

from collections.abc import Callable
from itertools import pairwise

import jax.numpy as jnp
from jax import Array, lax

CHUNK_BYTES = 2**19
STRIP = 256  # directions


def adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def product(left: Array, right: Array) -> Array:
    """`left @ right` as one real product, which XLA runs several times as fast as a complex one."""
    top, bottom = jnp.split(as_real(left) @ stacked(right), 2, axis=-2)
    return lax.complex(top, bottom)


def as_real(matrices: Array) -> Array:
    """The real matrix that acts on [real part; imaginary part] as the complex one does."""
    real, imaginary = matrices.real, matrices.imag
    return jnp.block([[real, -imaginary], [imaginary, real]])


def stacked(matrices: Array) -> Array:
    """The real part above the imaginary part."""
    return jnp.concatenate([matrices.real, matrices.imag], axis=-2)


def plus_adjoint(halves: Array) -> Array:
    """The transpose of X + X', for X as (frequencies, real and imaginary, regions, regions, directions)."""
    return halves.swapaxes(2, 3) + halves * jnp.array([1.0, -1.0])[:, None, None, None]


def times(matrices: Array, others: Array) -> Array:
    """`as_real` matrices times others that are laid out as for `plus_adjoint`."""
    return (matrices @ others.reshape(*matrices.shape[:2], -1)).reshape(others.shape)


def inner_products(
    rows_of: Callable[..., Array], parts: tuple[Array, ...], errors: Array, size: int
) -> tuple[Array, Array]:
    """J'J and J'e, where `rows_of(*parts)` gives J with its `size` directions along a last axis.

    The parts and the errors have frequencies first, and are taken a few at a time so that J stays in the cache.
    """
    strips = list(pairwise([*range(0, max(size - STRIP // 2, 1), STRIP), size]))  # of the lower triangle

    def add(totals: list[Array], chunk: tuple[Array, ...]) -> tuple[list[Array], None]:
        # The barrier keeps this transpose out of the products, which are then twice as fast.
        rows = lax.optimization_barrier(rows_of(*chunk[1:]).reshape(-1, size).T)
        found = [rows @ chunk[0].ravel(), *(rows[first:last] @ rows[:last].T for first, last in strips)]
        return [total + part for total, part in zip(totals, found, strict=True)], None

    width = next((width for width in (32, 16, 8, 4, 2) if width * errors[0].size * size * 8 <= CHUNK_BYTES), 1)
    chunks = tuple(part.reshape(-1, width, *part.shape[1:]) for part in (errors, *parts))
    zeros = [jnp.zeros(size), *(jnp.zeros((last - first, last)) for first, last in strips)]
    score, *sums = lax.scan(add, zeros, chunks)[0]
    lower = jnp.concatenate([jnp.pad(part, [(0, 0), (0, size - part.shape[1])]) for part in sums])
    return jnp.where(jnp.tri(size, dtype=bool), lower, lower.T), score


def whitener(matrices: Array) -> Array:
    """The lower triangular W for which W @ matrices @ W' is the identity, by Gaussian elimination."""
    size = matrices.shape[-1]

    def eliminate(both: Array, index: Array) -> tuple[Array, Array]:
        pivot = both[..., index, index, None].real
        factors = jnp.where(jnp.arange(size) > index, both[..., index], 0) / pivot
        return both - factors[..., None] * both[..., index, None, :], pivot

    identity = jnp.broadcast_to(jnp.eye(size), matrices.shape)
    both, pivots = lax.scan(eliminate, jnp.concatenate([matrices, identity], axis=-1), jnp.arange(size))
    return both[..., size:] * lax.rsqrt(jnp.moveaxis(pivots, 0, -2))


def inverse(matrices: Array) -> Array:
    """By Gauss-Jordan elimination. The matrices here have a strong diagonal that is not real, and need no pivoting."""
    size = matrices.shape[-1]

    def eliminate(matrices: Array, index: Array) -> tuple[Array, None]:
        is_pivot = jnp.arange(size) == index
        row = jnp.where(is_pivot, 1, matrices[..., index, None, :]) / matrices[..., index, index, None, None]
        others = jnp.where(is_pivot, 0, matrices) - matrices[..., index, None] * row
        return jnp.where(is_pivot[:, None], row, others), None

    return lax.scan(eliminate, matrices, jnp.arange(size))[0]
