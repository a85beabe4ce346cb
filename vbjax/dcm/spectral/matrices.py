"""Stacks of small complex matrices, without LAPACK, whose batched calls are slow and can deadlock across threads."""

import jax.numpy as jnp
from jax import Array, lax


def adjoint(matrices: Array) -> Array:
    return matrices.conj().mT


def product(left: Array, right: Array) -> Array:
    """`left @ right` as one real product, which XLA runs several times as fast as a complex one."""
    top, bottom = jnp.split(as_real(left) @ jnp.concatenate([right.real, right.imag], axis=-2), 2, axis=-2)
    return lax.complex(top, bottom)


def as_real(matrices: Array) -> Array:
    """The real matrix that acts on [real part; imaginary part] as the complex one does."""
    real, imaginary = matrices.real, matrices.imag
    return jnp.block([[real, -imaginary], [imaginary, real]])


def inverse(matrices: Array) -> Array:
    """By Gauss-Jordan elimination. The matrices here have a strong diagonal that is not real, and need no pivoting."""
    size = matrices.shape[-1]

    def eliminate(matrices: Array, index: Array) -> tuple[Array, None]:
        is_pivot = jnp.arange(size) == index
        row = jnp.where(is_pivot, 1, matrices[..., index, None, :]) / matrices[..., index, index, None, None]
        others = jnp.where(is_pivot, 0, matrices) - matrices[..., index, None] * row
        return jnp.where(is_pivot[:, None], row, others), None

    return lax.scan(eliminate, matrices, jnp.arange(size))[0]
