"""Inner products of the whitened changes in the spectra, without forming those changes.

A connection, or a region's own parameter, moves the whitened spectra by a b + (a b)', for a column a and a row b. Two
such changes have the inner product 2 Re[(b1 a2) (b2 a1) + (a2' a1) (b1 b2')]. That costs n^4 for n regions with every
connection, where a Jacobian would cost n^6. The few changes of full rank are kept as matrices.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.dcm.spectral.matrices import adjoint, product
from vbjax.dcm.spectral.predictor import Expansion

SHARED_LAWS = 4  # the power laws' parameters that belong to no one region
Pair = tuple[Array, Array]  # columns (frequencies, regions, count) and rows (frequencies, count, regions)


class Others(NamedTuple):
    """The changes that are not by a connection: first those of rank one, and then the matrices."""

    columns: Array
    rows: Array
    matrices: Array  # (frequencies, regions, count, regions), each Hermitian

    def with_themselves(self) -> tuple[Array, Array]:
        """Their inner products, and each one's trace at each frequency."""
        columns, rows, matrices = self
        crossed = product(rows, columns)
        ones = crossed * crossed.mT + product(adjoint(columns), columns).mT * product(rows, adjoint(rows))
        mixed = 2 * jnp.sum(self._after(rows) * columns.mT[:, :, None], axis=(0, 3)).real
        inner = jnp.block([[2 * ones.real.sum(0), mixed], [mixed.T, _real("wamb,wbna->mn", matrices, matrices)]])
        traces = 2 * jnp.diagonal(crossed, axis1=1, axis2=2), jnp.trace(matrices, axis1=1, axis2=3)
        return inner, jnp.concatenate(traces, axis=1).real

    def with_connections(self, left: Array, right: Array) -> Array:
        """(others, target, source). A connection has `left`'s column at its target, and `right`'s row at its source."""
        of_targets = jnp.concatenate([product(self.rows, left), product(adjoint(left), self.columns).mT])
        of_sources = jnp.concatenate([product(right, self.columns).mT, product(self.rows, adjoint(right))])
        ones, matrices = _real("wpt,wps->pts", of_targets, of_sources), _real("wsmb,wbt->mts", self._after(right), left)
        return 2 * jnp.concatenate([ones, matrices])

    def _after(self, rows: Array) -> Array:
        """(frequencies, rows, count, regions): `rows` times each matrix."""
        count, regions = self.matrices.shape[:2]
        return product(rows, self.matrices.reshape(count, regions, -1)).reshape(*rows.shape[:2], -1, regions)


def information(
    expansion: Expansion, white: Array, counts: Array, errors: Array, has_gains: Array
) -> tuple[Array, Array]:
    """The sums over frequencies of counts x trace(D_p D_q), and of counts x trace(D_p errors), for D = white dG white'.

    With `has_gains`, each D first loses its part along the identity.
    """
    regions, roots = white.shape[-1], jnp.sqrt(counts)[:, None, None]
    others = _others(expansion, roots * white, white, roots * errors)
    among_others, of_others = others.with_themselves()
    among, mixed, traces = _of_connections(expansion, roots * white, white, others)
    traces = jnp.concatenate([traces, of_others], axis=1)
    inner = jnp.block([[among, mixed.T], [mixed, among_others]]) - has_gains * traces.T @ traces / regions

    of_rates, of_haemodynamics, of_laws = expansion.directions
    of_regions = jnp.concatenate([of_haemodynamics, of_laws[SHARED_LAWS:, None]], axis=1)
    parts = of_rates, of_regions, of_laws[:SHARED_LAWS]
    directions = jnp.concatenate([part.reshape(-1, of_laws.shape[1]) for part in parts])
    moved = inner[:, :-1] @ directions
    return directions.T @ moved[:-1], moved[-1]


def _of_connections(expansion: Expansion, before: Array, white: Array, others: Others) -> tuple[Array, Array, Array]:
    """The connections' inner products with each other and with the others, and their traces at each frequency.

    With slow modes, a connection's change is a sum of several of rank one. One loop takes each two of those once, so
    that the code for one is compiled once.
    """
    (count, regions, _), resolvent = white.shape, expansion.resolvent
    closing = product(expansion.closing, adjoint(white))

    def add(carry: tuple[Array, Array, Pair, tuple[Array, ...]]) -> tuple[Array, Array, Pair, tuple[Array, ...]]:
        first, second, held, (among, mixed, traces) = carry
        left, right = resolvent.change(expansion.haemodynamics, second)
        left, right, is_same = product(before, left), product(right, closing), first == second
        held = jnp.where(is_same, left, held[0]), jnp.where(is_same, right, held[1])
        among += _among(held, (left, right)) / (1 + is_same)
        mixed += is_same * others.with_connections(left, right)
        traces += is_same * 2 * product(right, left).real.mT
        is_last = second + 1 == resolvent.count_of_changes
        return first + is_last, jnp.where(is_last, first, second) + 1, held, (among, mixed, traces)

    leading = (regions, regions), (others.rows.shape[1] + others.matrices.shape[2],), (count,)
    start = (
        jnp.asarray(0),
        jnp.asarray(0),
        (white, white),
        tuple(jnp.zeros((*own, regions, regions)) for own in leading),
    )
    totals = lax.while_loop(lambda carry: carry[0] < resolvent.count_of_changes, add, start)[3]
    among, mixed, traces = (total.reshape(-1, regions**2) for total in totals)
    return among + among.T, mixed, traces


def _others(expansion: Expansion, before: Array, white: Array, errors: Array) -> Others:
    """Each region's haemodynamics and noise, which change its own row of G; the shared laws; and last the errors."""
    count, regions, _ = white.shape
    haemodynamic = product(expansion.by_haemodynamics.reshape(count, -1, regions), expansion.closing)
    noise = expansion.by_laws[:, np.arange(regions), SHARED_LAWS + np.arange(regions), None] / 2
    rows = jnp.concatenate([haemodynamic.reshape(count, regions, -1, regions), noise], axis=2)
    laws = product(before, expansion.by_laws[:, :, :SHARED_LAWS].reshape(count, regions, -1) + 0j)
    laws = product(laws.reshape(count, -1, regions), adjoint(white)).reshape(count, regions, -1, regions)
    return Others(
        columns=jnp.repeat(before, rows.shape[2], axis=2),
        rows=product(rows.reshape(count, -1, regions), adjoint(white)),
        matrices=jnp.concatenate([laws, errors[:, :, None]], axis=2),
    )


def _among(first: Pair, second: Pair) -> Array:
    """(target, source, target, source)"""
    (left, right), (other_left, other_right) = first, second
    crossed = _real("wli,wjk->ijkl", product(other_right, left), product(right, other_left))
    alike = _real("wki,wjl->ijkl", product(adjoint(other_left), left), product(right, adjoint(other_right)))
    return 2 * (crossed + alike)


def _real(subscripts: str, first: Array, second: Array) -> Array:
    """The real part of an einsum that sums over the first axis, as one real product."""
    return jnp.einsum(
        subscripts, jnp.concatenate([first.real, -first.imag]), jnp.concatenate([second.real, second.imag])
    )
