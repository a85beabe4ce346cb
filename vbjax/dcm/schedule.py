"""Plans the walk through a run: which propagators to build, and in what order to apply them.

The system is linear between changes of input, so one propagator carries it exactly over any
stretch of constant input. Propagators live in a table. Its first rows cover one time bin under
each distinct input value, and each later row is the product of two earlier ones.
"""

from collections import Counter
from typing import NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, Integers

# A product of two propagators costs about as much as this many steps of the state.
STEPS_PER_PRODUCT = 6


class Schedule(NamedTuple):
    """A walk through one run. Row r of the table is written -1 - r for an input value."""

    values: Floats  # (values, inputs): the distinct rows of the input
    products: Integers  # (products, 2): the two factors of each product
    steps: Integers  # (steps,): the propagator applied at each step
    readings: Integers  # (regions, scans): how many steps precede each reading


def stretches(inputs: Floats, stops: Integers, restarts: Integers) -> tuple[Integers, Floats, Integers]:
    """The bins at which a walk halts, the distinct rows of `inputs`, and which of them holds after each halt."""
    changes = 1 + np.flatnonzero((inputs[1:] != inputs[:-1]).any(axis=1))
    halts = np.unique(np.concatenate([[0], changes[changes < stops.max()], stops.ravel(), restarts, restarts + 1]))
    values, value_index = np.unique(inputs[halts[:-1]], axis=0, return_inverse=True)
    return halts, values, value_index.ravel()


def plan(inputs: Floats, reading_bins: Integers, restarts: Integers) -> Schedule:
    """Plan a walk over `inputs` (bins, inputs) that halts after each of `reading_bins` bins.

    Each bin in `restarts` returns the states to rest.
    """
    halts, values, value_index = stretches(inputs, reading_bins, restarts)
    spans = list(zip(value_index.tolist(), np.diff(halts).tolist(), strict=True))

    lengths_by_value: list[Counter[int]] = [Counter() for _ in values]
    for value, length in spans:
        lengths_by_value[value][length] += 1
    products: list[tuple[int, int]] = []
    routes = [_routes(-1 - value, lengths, products) for value, lengths in enumerate(lengths_by_value)]

    walk = [routes[value][length] for value, length in spans]
    if len(restarts):  # a table starts as zeros, so a row that is its own square stays zero
        products.append((len(products), len(products)))
    for span in np.searchsorted(halts, restarts):
        walk[span] = [len(products) - 1]
    steps_before = np.cumsum([0, *map(len, walk)])
    return Schedule(
        values=values,
        products=np.array(products, dtype=np.int32).reshape(-1, 2),
        steps=np.array([row for route in walk for row in route], dtype=np.int32),
        readings=steps_before[np.searchsorted(halts, reading_bins)].astype(np.int32),
    )


def _routes(one_bin: int, lengths: Counter[int], products: list[tuple[int, int]]) -> dict[int, list[int]]:
    """The rows that cover each length under one input value. Adds the products that pay."""
    rows = {1: one_bin}

    def multiply(first: int, second: int) -> int:
        if first + second not in rows:
            rows[first + second] = len(products)
            products.append((rows[first], rows[second]))
        return first + second

    def pieces(length: int) -> list[int]:
        found: list[int] = []
        for piece in sorted(rows, reverse=True):
            times, length = divmod(length, piece)
            found += [piece] * times
        return found

    power = 1
    while sum(length // (2 * power) * count for length, count in lengths.items()) >= STEPS_PER_PRODUCT:
        power = multiply(power, power)
    for length, count in sorted(lengths.items()):
        if count >= STEPS_PER_PRODUCT:
            covered, *rest = pieces(length)
            for piece in rest:
                covered = multiply(covered, piece)
    return {length: [rows[piece] for piece in pieces(length)] for length in lengths}
