"""The walk of `propagators.py` without derivative lanes, for samplers: many points at once, and a reverse gradient.

Under `vmap` the points move to the last axis, where every operation vectorises over them. The gradient is the adjoint
recursion, written out because autodiff would add a whole table of propagators at each step to change one row.

A linear map is (sources, states, regions, points). Its sources are each neural state of each region (the region
varying fastest), the constant 1, and then the target region's own haemodynamic states.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.custom_batching import custom_vmap

from vbjax.core.arrays import Floats
from vbjax.dcm.propagators import HAEMODYNAMIC_STATES as OWN
from vbjax.dcm.propagators import TAYLOR_NORM, TAYLOR_ORDER

MOST_SQUARINGS = 10  # enough for rates of 500 per bin; the path of a point that needs more is NaN
SERIES = TAYLOR_ORDER - 1  # the products in Horner's rule

_row = partial(lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_put = partial(lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


class Tape(NamedTuple):
    """What the adjoint needs."""

    generators: Array
    squarings: Array
    stages: Array  # (stages, values, *map): the partial sums of the Taylor series, and then their squares
    table: Array  # (values + products, *map)
    path: Array  # (steps, states, regions, points)


@jax.custom_vjp
def walk(generators: Array, products: Array, steps: Array) -> Array:
    """Follow a schedule from rest. Gives (steps, 2, regions): v and q before each step.

    `generators` is (values, sources, states, regions): the system's matrix under each input value, times a bin's width.
    """
    return _taped(generators, products, steps)[0]


def _taped(generators: Array, products: Array, steps: Array) -> tuple[Array, Any]:
    schedule = tuple(jnp.where(rows < 0, -1 - rows, len(generators) + rows) for rows in (products, steps))
    readings, tape = _points_last(_forwards)(schedule, generators)
    return readings, (schedule, tape)


walk.defvjp(_taped, lambda kept, slopes: (_points_last(_backwards)(kept[0], (kept[1], slopes)), None, None))


def _points_last(function: Callable[..., Any]) -> Callable[..., Any]:
    """A function of one point, from one whose second argument and results end in an axis of points."""

    @custom_vmap
    def of_one(schedule: Any, arrays: Any) -> Any:
        return jax.tree.map(
            lambda own: own[..., 0], function(schedule, jax.tree.map(lambda own: own[..., None], arrays))
        )

    @of_one.def_vmap
    def of_many(size: int, batched: Any, schedule: Any, arrays: Any) -> tuple[Any, Any]:
        schedules, arrays = jax.tree.map(
            lambda own, has: own if has else jnp.broadcast_to(own, (size, *own.shape)), [schedule, arrays], batched
        )
        if any(batched[0]):
            results = lax.map(lambda own: of_one(*own), (schedules, arrays))
        else:
            results = function(schedule, jax.tree.map(lambda own: jnp.moveaxis(own, 0, -1), arrays))
            results = jax.tree.map(lambda own: jnp.moveaxis(own, -1, 0), results)
        return results, jax.tree.map(lambda _: True, results)

    return of_one


def _forwards(schedule: tuple[Array, Array], generators: Array) -> tuple[Array, Tape]:
    (products, steps), values = schedule, len(generators)
    constant = generators.shape[1] - OWN - 1
    norms = (jnp.abs(generators).sum(1) - jnp.abs(generators[:, constant])).max((0, 1, 2))
    needed = jnp.ceil(jnp.log2(norms / TAYLOR_NORM))
    is_defined = needed <= MOST_SQUARINGS
    squarings = jnp.where(is_defined, needed, 0).max(initial=0).astype(int)
    generators, identity = generators * 0.5**squarings, _identity(generators.shape[1:])

    def expand(stage: Array, stages: Array) -> Array:
        first, second, factor = _factors(generators, stages, stage)
        return _put(stages, (stage < SERIES) * identity + factor * jax.vmap(_compose)(second, first), stage + 1)

    def multiply(index: Array, table: Array) -> Array:
        return _put(table, _compose(*(_row(table, row) for row in products[index])), values + index)

    stages = _with_room((identity + generators / TAYLOR_ORDER)[None], SERIES + MOST_SQUARINGS)
    stages = lax.fori_loop(0, SERIES + squarings, expand, stages)
    table = lax.fori_loop(0, len(products), multiply, _with_room(_row(stages, SERIES + squarings), len(products)))
    path = lax.scan(lambda now, row: (_apply(_row(table, row), now, 1.0), now), jnp.zeros(table.shape[2:]), steps)[1]
    tape = Tape(generators, jnp.full(norms.shape, squarings), stages, table, path)
    return jnp.where(is_defined, path[:, -2:], jnp.nan), tape


def _backwards(schedule: tuple[Array, Array], given: tuple[Tape, Array]) -> Array:
    (products, steps), ((generators, squarings, stages, table, path), slopes) = schedule, given
    values, squarings = len(generators), squarings[0]

    def add(totals: Array, change: Array, row: Array) -> Array:
        return _put(totals, _row(totals, row) + change, row)

    def unwalk(later: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        return _apply_transposed(_row(table, now[0]), later) + now[1], later

    def collect(totals: Array, now: tuple[Array, ...]) -> tuple[Array, None]:
        row, states, later = now
        return add(totals, _sources(states, 1.0)[:, None] * later, row), None

    def unmultiply(totals: Array, index: Array) -> tuple[Array, None]:
        rows = products[index]
        changes = _decompose(_row(table, rows[0]), _row(table, rows[1]), _row(totals, values + index))
        # A loop, since XLA copies all the totals for two additions written in a row.
        return lax.scan(lambda own, one: (add(own, *one), None), totals, (jnp.stack(changes), rows))

    def unexpand(done: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        stage = SERIES + squarings - 1 - done
        first, second, factor = _factors(generators, stages, stage)
        to_second, to_first = jax.vmap(_decompose)(second, first, factor * carry[0])
        return to_first + (stage >= SERIES) * to_second, carry[1] + (stage < SERIES) * to_second

    slopes = jnp.pad(slopes, [(0, 0), (path.shape[1] - 2, 0), (0, 0), (0, 0)])
    adjoints = lax.scan(unwalk, jnp.zeros(path.shape[1:]), (steps, slopes), reverse=True)[1]
    totals = lax.scan(collect, jnp.zeros_like(table), (steps, path, adjoints))[0]
    totals = lax.scan(unmultiply, totals, jnp.arange(len(products)), reverse=True)[0]
    to_start, to_generators = lax.fori_loop(
        0, SERIES + squarings, unexpand, (totals[:values], jnp.zeros_like(generators))
    )
    return (to_generators + to_start / TAYLOR_ORDER) * 0.5**squarings


def _factors(generators: Array, stages: Array, stage: Array) -> tuple[Array, Array, Array]:
    """The two maps and the number whose product gives the next stage: Horner's rule, and then squaring."""
    latest = _row(stages, stage)
    return latest, jnp.where(stage < SERIES, generators, latest), 1 / jnp.maximum(SERIES - stage, 1)


def _apply(linear: Array, states: Array, constant: Any) -> Any:
    """Map `states` (..., states, regions, points). Sums are written out, so that XLA makes one loop of them."""
    count, regions = states.shape[-3:-1]
    neural = [states[..., k : k + 1, j : j + 1, :] for k in range(count - OWN) for j in range(regions)]
    own = [states[..., k : k + 1, :, :] for k in range(count - OWN, count)]
    return sum(linear[index] * source for index, source in enumerate([*neural, constant, *own]))


def _apply_transposed(linear: Array, slopes: Array) -> Array:
    count, regions, points = slopes.shape[-3:]
    by_target: Any = sum(linear[:, k] * slopes[..., k : k + 1, :, :] for k in range(count))
    neural: Any = sum(by_target[..., : -OWN - 1, j, :] for j in range(regions))
    return jnp.concatenate([neural.reshape(*slopes.shape[:-3], -1, regions, points), by_target[..., -OWN:, :, :]], -3)


def _sources(states: Array, constant: Any) -> Array:
    """(..., sources, regions, points): what each target region reads."""
    *leading, _, regions, points = states.shape
    neural = states[..., :-OWN, :, :].reshape(*leading, -1, 1, points)
    shared = (
        jnp.broadcast_to(part, (*leading, size, regions, points))
        for part, size in ((neural, neural.shape[-3]), (constant, 1))
    )
    return jnp.concatenate([*shared, states[..., -OWN:, :, :]], -3)


def _compose(second: Array, first: Array) -> Array:
    return _apply(second, first, _is_constant(len(first)))


def _decompose(second: Array, first: Array, slopes: Array) -> tuple[Any, Array]:
    """The slopes by each factor, from those by their product."""
    read = _sources(first, _is_constant(len(first)))
    return sum(read[index][:, None] * slopes[index] for index in range(len(first))), _apply_transposed(second, slopes)


def _is_constant(sources: int) -> Floats:
    return np.eye(sources)[-OWN - 1, :, None, None, None]


def _identity(shape: tuple[int, ...]) -> Floats:
    identity = np.zeros((*shape[:-1], 1))
    neural = identity[: -OWN - 1, :-OWN]
    neural[:] = np.eye(len(neural)).reshape(neural.shape)
    identity[range(-OWN, 0), range(-OWN, 0)] = 1
    return identity


def _with_room(rows: Any, more: int) -> Array:
    return jnp.pad(rows, [(0, more)] + [(0, 0)] * (rows.ndim - 1))
