"""Exact propagators of the linear system, carried together with their derivatives.

Each region has one or two neural states and then four haemodynamic states (s, f, v, q). A linear map of the whole
system keeps only its non-zero blocks. The last axis of most arrays holds "lanes": the value, its derivatives by each
region's own decay and transit, and then those by the connections. Putting them last lets every operation vectorise
over them. Sums are written out, so that XLA makes one loop of each function.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

HAEMODYNAMIC_STATES = 4
HAEMODYNAMIC_LANES = 3  # value, decay, transit

# A Taylor series of this order is good to 5e-9 on a generator of this norm.
TAYLOR_ORDER, TAYLOR_NORM = 8, 0.5
MOST_SQUARINGS = 24


class Map(NamedTuple):
    """How the next value of (state, region) depends on each source."""

    neural: Any  # (sources + 1, states, regions, lanes): on each neural state, and then on the constant 1
    haemodynamic: Any  # (HAEMODYNAMIC_LANES, HAEMODYNAMIC_STATES, states, regions): on the region's own states

    def apply(self, states: Array, constant: float | np.ndarray) -> Array:
        """Map `states` (..., states, regions, lanes), with the product rule in the derivative lanes."""
        lane, (activity, own) = np.arange(states.shape[-1]), _sources(states)
        both_ways = sum(self.neural[j, ..., :1] * z + self.neural[j] * z[..., :1] for j, z in enumerate(activity))
        result = both_ways * np.where(lane == 0, 0.5, 1.0) + constant * self.neural[-1]
        result += sum(self.haemodynamic[0, j, ..., None] * x for j, x in enumerate(own))
        for derivative in range(1, HAEMODYNAMIC_LANES):
            forcing = sum(self.haemodynamic[derivative, j, ..., None] * x[..., :1] for j, x in enumerate(own))
            result += forcing * (lane == derivative).astype(float)
        return result

    def after(self, first: "Map") -> "Map":
        after, before = self.haemodynamic, first.haemodynamic[:, :, -HAEMODYNAMIC_STATES:, None]
        both_ways = sum(
            after[0, j] * before[:, :, j] + after[:, None, j] * before[0, :, j] for j in range(HAEMODYNAMIC_STATES)
        )
        once_in_value = np.where(np.arange(HAEMODYNAMIC_LANES) == 0, 0.5, 1.0)
        is_constant = np.eye(len(first.neural))[-1, :, None, None, None]
        return Map(self.apply(first.neural, is_constant), both_ways * once_in_value[:, None, None, None])


def _sources(states: Array) -> tuple[list[Array], list[Array]]:
    """Each neural state of the network, and each haemodynamic state of all regions together."""
    count, regions = states.shape[-3:-1]
    rows = [states[..., state : state + 1, :, :] for state in range(count)]
    activity = [row[..., region : region + 1, :] for row in rows[:-HAEMODYNAMIC_STATES] for region in range(regions)]
    return activity, rows[-HAEMODYNAMIC_STATES:]


def exponentials(generators: Map) -> Map:
    """exp of each of a stack of generators, by scaling and squaring."""
    row_sums = jnp.abs(generators.neural[:, :-1, ..., 0]).sum(1) + jnp.abs(generators.haemodynamic[:, 0]).sum(1)
    needed = jnp.ceil(jnp.log2(lax.stop_gradient(row_sums).max() / TAYLOR_NORM))
    squarings = jnp.clip(jnp.nan_to_num(needed), 0, MOST_SQUARINGS).astype(int)

    identity, compose = Map(*(np.zeros(part.shape[1:]) for part in generators)), jax.vmap(Map.after)
    sources = np.arange(len(identity.neural) - 1)
    identity.neural[sources, *np.divmod(sources, identity.neural.shape[-2]), 0] = 1
    identity.haemodynamic[0, range(HAEMODYNAMIC_STATES), range(-HAEMODYNAMIC_STATES, 0)] = 1

    def one_plus(term: Map, order: Array | int) -> Map:
        return jax.tree.map(lambda one, part: one + part * (0.5**squarings / order), identity, term)

    def horner(done: Array, total: Map) -> Map:
        return one_plus(compose(generators, total), TAYLOR_ORDER - done)

    small = lax.fori_loop(1, TAYLOR_ORDER, horner, one_plus(generators, TAYLOR_ORDER))
    return lax.fori_loop(0, squarings, lambda _, power: compose(power, power), small)


def tabulate(one_bin: Any, products: Array, steps: Array) -> tuple[Any, Array]:
    """A schedule's table, from any maps that have `after`, and each step's row."""
    values = len(one_bin[0])
    products, steps = (jnp.where(rows < 0, -1 - rows, values + rows) for rows in (products, steps))

    def factors(table: Any, index: Array | int) -> tuple[Any, Any]:
        return row(table, products[index, 0]), row(table, products[index, 1])

    # The next factors are read after the update. Read before it, they would make XLA copy the table for each product.
    def multiply(index: Array, carry: tuple[Any, tuple[Any, Any]]) -> tuple[Any, tuple[Any, Any]]:
        table, (second, first) = carry
        table = jax.tree.map(
            lambda rows, own: lax.dynamic_update_index_in_dim(rows, own, values + index, 0), table, second.after(first)
        )
        return table, factors(table, jnp.minimum(index + 1, len(products) - 1))

    table = jax.tree.map(lambda rows: jnp.pad(rows, [(0, len(products))] + [(0, 0)] * (rows.ndim - 1)), one_bin)
    return lax.fori_loop(0, len(products), multiply, (table, factors(table, 0)))[0], steps


def walk(one_bin: Map, products: Array, steps: Array) -> Array:
    """Follow a schedule from rest. Gives (steps, 2, regions, lanes): v and q before each step."""
    table, rows = tabulate(one_bin, products, steps)
    rest = jnp.zeros(table.neural.shape[2:])
    return lax.scan(lambda states, at: (row(table, at).apply(states, 1.0), states[-2:]), rest, rows)[1]


def row(table: Any, index: Array) -> Any:
    return jax.tree.map(
        partial(lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False), table
    )
