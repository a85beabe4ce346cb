"""A DCM and a recording's design as arrays, and from them the predicted BOLD signal with its Jacobian."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.core.belief import Belief
from vbjax.dcm import equations, propagators
from vbjax.dcm.propagators import HAEMODYNAMIC_LANES, STATES, Map
from vbjax.dcm.recording import Recording
from vbjax.dcm.schedule import plan
from vbjax.inference.problem import Axes, Linearisation, search_space

VECTOR_WIDTH = 8  # float64 lanes in the widest CPU register


class Design(NamedTuple):
    """A `Schedule`, padded. Its values get a first column of ones, which weighs A."""

    values: Any
    products: Any
    steps: Any
    readings: Any
    bin_width: Any
    scanner: Any

    @classmethod
    def of(cls, recording: Recording) -> "Design":
        values, products, steps, readings = plan(recording.input_matrix, recording.reading_bins)
        values = np.column_stack([np.ones(len(values)), values])
        return cls(
            values=pad(values, tuple(padded_size(size, multiple=4) for size in values.shape)),
            products=pad(products, (padded_size(len(products)), 2)),
            steps=pad(steps, (padded_size(len(steps) + 1),)),  # the last reading comes before one more step
            readings=pad(readings, (len(readings), padded_size(readings.shape[1]))),
            bin_width=np.asarray(recording.bin_width),
            scanner=recording.scanner,
        )


@jax.tree_util.register_static
class Regions(int):
    """Keeps networks of different sizes out of one batch: regions cannot be padded."""


class Predictor(NamedTuple):
    """Lists only the elements of A, B and C that are free or not zero, so models differ in data alone."""

    regions: Regions
    connections: Axes  # -> (connections,)
    places: Any  # (connections, regions + 1, regions): a one at each connection's [source, target]; drives come last
    inputs: Any  # (connections,): the column of the design's values that weighs each
    haemodynamics: Axes  # -> (regions, 3): epsilon, decay, transit
    lanes: Any  # (lanes, coordinates): picks the coordinates that move a connection, which each get a lane

    @classmethod
    def of(cls, prior: Belief) -> tuple["Predictor", Floats]:
        """The predictor, and the prior variance of each of its coordinates."""
        axes, variances = search_space(prior, multiple=VECTOR_WIDTH)
        index = prior.layout.split(np.arange(len(prior.vector)))
        regions, inputs = index["C"].shape
        grid = np.full((1 + inputs, regions + 1, regions), -1)  # [column of values, source, target]
        grid[0, :regions], grid[1:, :regions], grid[1:, regions] = index["A"].T, index["B"].T, index["C"].T
        matters = (axes.offset != 0) | axes.directions.any(axis=1)
        columns, sources, targets = np.nonzero((grid >= 0) & matters[grid])
        count = _fills_vectors(len(columns))
        places = np.zeros((count, regions + 1, regions))
        places[np.arange(len(columns)), sources, targets] = 1
        chosen = grid[columns, sources, targets]
        connections = Axes(*(pad(part[chosen], (count, *part.shape[1:])) for part in axes))
        by_region = np.column_stack(np.broadcast_arrays(index["epsilon"], index["decay"], index["transit"]))
        haemodynamics = Axes(*(part[by_region] for part in axes))
        lanes = np.eye(len(variances))[connections.directions.any(axis=0)]
        lanes = pad(lanes, (_fills_vectors(len(lanes)), len(variances)))
        return cls(Regions(regions), connections, places, pad(columns, (count,)), haemodynamics, lanes), variances

    def linearise(self, coordinates: Array, design: Design) -> Linearisation:
        epsilon, decay, transit = self.haemodynamics(coordinates).T
        generators = self._generators(self.connections(coordinates), decay, transit, design.values)
        one_bin = propagators.exponentials(jax.tree.map(lambda rates: rates * design.bin_width, generators))
        path = propagators.walk(one_bin, design.products, design.steps)
        region = np.arange(self.regions)[:, None]
        volume, deoxyhaemoglobin = (
            path.at[design.readings, state, region].get(mode="promise_in_bounds") for state in (0, 1)
        )

        at = volume[..., 0], deoxyhaemoglobin[..., 0], jnp.broadcast_to(epsilon[:, None], design.readings.shape)
        prediction, pull_back = jax.vjp(partial(equations.bold, scanner=design.scanner), *at)
        by_volume, by_deoxyhaemoglobin, by_epsilon = (
            slope[..., None] for slope in pull_back(jnp.ones_like(prediction))
        )
        # The value's lane is free now, and takes the derivative by epsilon.
        is_first = np.arange(path.shape[-1]) == 0
        lanes = jnp.where(is_first, by_epsilon, by_volume * volume + by_deoxyhaemoglobin * deoxyhaemoglobin)
        shared = jnp.broadcast_to(self.lanes, (self.regions, *self.lanes.shape))
        jacobian = lanes @ jnp.concatenate([self.haemodynamics.directions, shared], axis=1)
        return Linearisation((prediction,), (jacobian,), extras=prediction)

    def report(self, coordinates: Array, covariance: Array, prediction: Array, design: Design) -> Array:
        return prediction

    def _generators(self, connections: Array, decay: Array, transit: Array, values: Array) -> Map:
        """The system's matrix under each input value."""
        is_baseline = self.inputs == 0
        weights = values[:, self.inputs] * ~is_baseline

        def neural(shift: Array) -> Array:
            moved = connections + self.connections.directions @ (shift @ self.lanes)
            baseline, change = (jnp.tensordot(moved * weight, self.places, 1) for weight in (is_baseline, weights))
            return equations.neural_rates(baseline, change)

        def haemodynamic(shift: Array) -> Array:
            return equations.haemodynamic_rates(jnp.eye(STATES)[..., None], decay + shift[0], transit + shift[1])

        of_activity = _with_lanes(neural, len(self.lanes), skipped=HAEMODYNAMIC_LANES - 1)
        local = _with_lanes(haemodynamic, HAEMODYNAMIC_LANES - 1)  # [changing state, source state, region, lane]
        # A region's z feeds its own haemodynamics, at a rate that has no parameter.
        is_own, is_value = np.eye(self.regions + 1, self.regions), np.arange(of_activity.shape[-1]) == 0
        feed = is_own[:, None, :, None] * local[:, 0, :, :1] * is_value
        own = jnp.pad(local[:, 1:].transpose(3, 1, 0, 2), [(0, 0), (0, 0), (1, 0), (0, 0)])
        feed, own = (jnp.broadcast_to(part, (len(values), *part.shape)) for part in (feed, own))
        return Map(jnp.concatenate([of_activity[:, :, None], feed], axis=2), own)


def _with_lanes(function: Callable[[Array], Array], count: int, skipped: int = 0) -> Array:
    """Along a new last axis: the value at zero, `skipped` empty lanes, and the derivative by each argument."""
    slopes, value = jax.jacfwd(lambda shift: (function(shift),) * 2, has_aux=True)(jnp.zeros(count))
    return jnp.concatenate([value[..., None], jnp.zeros((*value.shape, skipped)), slopes], axis=-1)


def _fills_vectors(count: int) -> int:
    return padded_size(count + HAEMODYNAMIC_LANES, VECTOR_WIDTH) - HAEMODYNAMIC_LANES


def working_bytes(predictor: Predictor, design: Design) -> int:
    regions, lanes = int(predictor.regions), len(predictor.lanes) + HAEMODYNAMIC_LANES
    table = (4 * len(design.values) + 2 * len(design.products)) * (regions + 1) * STATES
    return 8 * regions * lanes * (table + 2 * len(design.steps) + 6 * design.readings.shape[1])
