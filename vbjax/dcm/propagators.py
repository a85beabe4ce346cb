"""Exact propagators of the linear system, carried together with their derivatives.

Each region has a neural state z and four haemodynamic states (s, f, v, q). A linear map of the whole system keeps only
its non-zero blocks. The last axis of most arrays holds "lanes": the value, its derivatives by each region's own decay
and transit, and then those by the connections. Putting them last lets every operation vectorise over them.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

HAEMODYNAMIC_STATES = 4
STATES = 1 + HAEMODYNAMIC_STATES
HAEMODYNAMIC_LANES = 3  # value, decay, transit

# A Taylor series of this order is good to 5e-9 on a generator of this norm.
TAYLOR_ORDER, TAYLOR_NORM = 8, 0.5
MOST_SQUARINGS = 24


class Map(NamedTuple):
    """How the next value of (state, region) depends on each source."""

    neural: Any  # (regions + 1, STATES, regions, lanes): on each region's z, and then on the constant 1
    haemodynamic: Any  # (HAEMODYNAMIC_LANES, HAEMODYNAMIC_STATES, STATES, regions): on the region's own states


def apply(linear: Map, states: Array, constant: float | np.ndarray) -> Array:
    """Map `states` (..., STATES, regions, lanes), with the product rule in the derivative lanes.

    Sums are written out, so that XLA makes one loop of the whole function.
    """
    regions, lanes = states.shape[-2:]
    lane = np.arange(lanes)
    activity = [states[..., :1, region : region + 1, :] for region in range(regions)]
    own = [states[..., state : state + 1, :, :] for state in range(1, STATES)]
    both_ways = sum(linear.neural[j, ..., :1] * z + linear.neural[j] * z[..., :1] for j, z in enumerate(activity))
    result = both_ways * np.where(lane == 0, 0.5, 1.0) + constant * linear.neural[regions]
    result += sum(linear.haemodynamic[0, j, ..., None] * x for j, x in enumerate(own))
    for derivative in range(1, HAEMODYNAMIC_LANES):
        forcing = sum(linear.haemodynamic[derivative, j, ..., None] * x[..., :1] for j, x in enumerate(own))
        result += forcing * (lane == derivative).astype(float)
    return result


def compose(second: Map, first: Map) -> Map:
    is_constant = np.arange(len(first.neural)) == len(first.neural) - 1
    after, before = second.haemodynamic, first.haemodynamic[:, :, 1:, None]
    both_ways = sum(
        after[0, j] * before[:, :, j] + after[:, None, j] * before[0, :, j] for j in range(HAEMODYNAMIC_STATES)
    )
    once_in_value = np.where(np.arange(HAEMODYNAMIC_LANES) == 0, 0.5, 1.0)
    return Map(
        apply(second, first.neural, is_constant.astype(float)[:, None, None, None]),
        both_ways * once_in_value[:, None, None, None],
    )


def exponentials(generators: Map) -> Map:
    """exp of each of a stack of generators, by scaling and squaring."""
    regions = generators.neural.shape[-2]
    row_sums = jnp.abs(generators.neural[:, :regions, ..., 0]).sum(1) + jnp.abs(generators.haemodynamic[:, 0]).sum(1)
    needed = jnp.ceil(jnp.log2(lax.stop_gradient(row_sums).max() / TAYLOR_NORM))
    squarings = jnp.clip(jnp.nan_to_num(needed), 0, MOST_SQUARINGS).astype(int)

    identity = Map(np.zeros(generators.neural.shape[1:]), np.zeros(generators.haemodynamic.shape[1:]))
    identity.neural[range(regions), 0, range(regions), 0] = 1
    identity.haemodynamic[0, range(HAEMODYNAMIC_STATES), range(1, STATES)] = 1

    def one_plus(term: Map, order: Array | int) -> Map:
        return jax.tree.map(lambda one, part: one + part * (0.5**squarings / order), identity, term)

    def horner(done: Array, total: Map) -> Map:
        return one_plus(jax.vmap(compose)(generators, total), TAYLOR_ORDER - done)

    small = lax.fori_loop(1, TAYLOR_ORDER, horner, one_plus(generators, TAYLOR_ORDER))
    return lax.fori_loop(0, squarings, lambda _, power: jax.vmap(compose)(power, power), small)


def walk(one_bin: Map, products: Array, steps: Array) -> Array:
    """Follow a schedule from rest. Gives (steps, 2, regions, lanes): v and q before each step."""
    values = len(one_bin.neural)
    products, steps = (jnp.where(rows < 0, -1 - rows, values + rows) for rows in (products, steps))

    def multiply(index: Array, table: Map) -> Map:
        product = compose(_row(table, products[index, 0]), _row(table, products[index, 1]))
        return jax.tree.map(
            lambda rows, row: lax.dynamic_update_index_in_dim(rows, row, values + index, 0), table, product
        )

    table = jax.tree.map(lambda rows: jnp.pad(rows, [(0, len(products))] + [(0, 0)] * 4), one_bin)
    table = lax.fori_loop(0, len(products), multiply, table)
    rest = jnp.zeros(table.neural.shape[2:])
    return lax.scan(lambda states, row: (apply(_row(table, row), states, 1.0), states[-2:]), rest, steps)[1]


def _row(table: Map, index: Array) -> Map:
    return jax.tree.map(
        partial(lax.dynamic_index_in_dim, index=index, keepdims=False, allow_negative_indices=False), table
    )
