"""A DCM's parameters as arrays, and from them the rates of its neural states. Every variant's predictor holds one."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.core.belief import Layout
from vbjax.dcm import equations
from vbjax.dcm.propagators import HAEMODYNAMIC_LANES
from vbjax.inference.problem import Axes

VECTOR_WIDTH = 8  # float64 lanes in the widest CPU register


@jax.tree_util.register_static
@dataclass(frozen=True)
class Size:
    """Keeps networks of different sizes out of one batch: these cannot be padded."""

    regions: int
    populations: int


class Network(NamedTuple):
    """Lists only the elements of A, B and C that are free or not zero, so models differ in data alone."""

    size: Size
    connections: Axes  # -> (connections,)
    places: Any  # (connections, regions + 1, regions): a one at each connection's [source, target]; drives come last
    inputs: Any  # (connections,): the column of the design's values that weighs each
    haemodynamics: Axes  # -> (regions, 3): epsilon, decay, transit

    @classmethod
    def of(cls, layout: Layout, axes: Axes, two_state: bool) -> "Network":
        index = positions(layout)
        regions, inputs = index["C"].shape
        grid = np.full((1 + inputs, regions + 1, regions), -1)  # [column of values, source, target]
        grid[0, :regions], grid[1:, :regions], grid[1:, regions] = index["A"].T, index["B"].T, index["C"].T
        matters = (axes.offset != 0) | axes.directions.any(axis=1)
        columns, sources, targets = np.nonzero((grid >= 0) & matters[grid])
        count = fills_vectors(len(columns))
        places = np.zeros((count, regions + 1, regions))
        places[np.arange(len(columns)), sources, targets] = 1
        chosen = axes.of(grid[columns, sources, targets])
        connections = Axes(*(pad(part, (count, *part.shape[1:])) for part in chosen))
        haemodynamics = axes.of(haemodynamic_positions(index))
        return cls(Size(regions, 1 + two_state), connections, places, pad(columns, (count,)), haemodynamics)

    def rates(self, connections: Array, values: Array) -> Array:
        """(values, sources + 1, populations, regions): of each neural state on each, and then on 1."""
        return self.rates_under(connections, jnp.tensordot(connections * self._weights(values), self.places, 1))

    def rates_under(self, connections: Array, change: Array) -> Array:
        baseline = jnp.tensordot(connections * (self.inputs == 0), self.places, 1)
        if self.size.populations == 2:
            return equations.two_state_rates(baseline, change)
        return equations.neural_rates(baseline, change)[..., None, :]

    def rates_at(self, points: Array, values: Array) -> Array:
        """The same for (coordinates, points), with the points along a last axis."""
        return jax.vmap(self.rates, (-1, None), -1)(self.connections.at(points), values)

    def _weights(self, values: Array) -> Array:
        return values[:, self.inputs] * (self.inputs != 0)


def positions(layout: Layout) -> dict[str, Any]:
    """Where each element of each parameter lies in the flat vector."""
    return layout.split(np.arange(sum(place.stop - place.start for place in layout.slices.values())))


def haemodynamic_positions(index: dict[str, Any]) -> Any:
    """(regions, 3), from `positions`: epsilon, decay and transit, whether the regions share them or not."""
    return np.column_stack(np.broadcast_arrays(index["epsilon"], index["decay"], index["transit"]))


def padded_values(values: Floats) -> Floats:
    """The distinct rows of the input, after a first column of ones that stands for A."""
    values = np.column_stack([np.ones(len(values)), values])
    return pad(values, tuple(padded_size(size, multiple=4) for size in values.shape))


def fills_vectors(count: int) -> int:
    return padded_size(count + HAEMODYNAMIC_LANES, VECTOR_WIDTH) - HAEMODYNAMIC_LANES
