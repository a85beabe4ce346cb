"""The BOLD signal of a bilinear DCM, with its Jacobian, by exact propagators."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import pad, padded_size
from vbjax.dcm import equations, propagators, walks
from vbjax.dcm.network import Network, fills_vectors, padded_values
from vbjax.dcm.propagators import HAEMODYNAMIC_LANES, HAEMODYNAMIC_STATES, Map
from vbjax.dcm.recording import Recording
from vbjax.dcm.runs import timeline
from vbjax.dcm.schedule import plan
from vbjax.inference.problem import Linearisation, Prediction


class Design(NamedTuple):
    """A `Schedule`, padded."""

    values: Any
    products: Any
    steps: Any
    readings: Any
    bin_width: Any
    scanner: Any

    @classmethod
    def of(cls, recording: Recording) -> "Design":
        line = timeline(recording)
        values, products, steps, readings = plan(line.inputs, line.readings, line.restarts)
        return cls(
            values=padded_values(values),
            products=pad(products, (padded_size(len(products)), 2)),
            steps=pad(steps, (padded_size(len(steps) + 1),)),  # the last reading comes before one more step
            readings=pad(readings, (len(readings), padded_size(readings.shape[1]))),
            bin_width=np.asarray(recording.bin_width),
            scanner=recording.scanner,
        )


class Report(NamedTuple):
    """What a fit keeps of any variant's prediction."""

    bold: Any  # (regions, scans)
    responses: Any = None  # (responses, trials): logits and log seconds
    states: Any = None  # (regions, scans): neural activity
    state_sd: Any = None


class Bilinear(NamedTuple):
    network: Network
    lanes: Any  # (lanes, coordinates): picks the coordinates that move a connection, which each get a lane

    @classmethod
    def of(cls, network: Network) -> "Bilinear":
        moves = network.connections.directions.any(axis=0)
        return cls(network, pad(np.eye(len(moves))[moves], (fills_vectors(int(moves.sum())), len(moves))))

    def predict(self, coordinates: Array, design: Design) -> Prediction:
        path = walks.walk(self.generators(coordinates, design), design.products, design.steps)
        epsilon = self.network.haemodynamics(coordinates)[:, :1]
        bold = equations.bold(*read(path, design.readings), epsilon, design.scanner)
        return Prediction((bold,), jnp.zeros(()), Report(bold))

    def generators(self, coordinates: Array, design: Design) -> Array:
        """The system's matrix under each input value, times a bin's width, in the form that `walks` describes."""
        local = equations.haemodynamic_matrix(*self.network.haemodynamics(coordinates).T[1:])[..., None]
        neural = self.network.rates(self.network.connections(coordinates), design.values)[..., None]
        return jnp.concatenate(self._system(neural, local[:, 0], local[:, 1:]), axis=1)[..., 0] * design.bin_width

    def one_bin(self, coordinates: Array, design: Design) -> Map:
        """The propagator over one bin under each input value, with its derivatives."""
        _, decay, transit = self.network.haemodynamics(coordinates).T
        generators = self._with_derivatives(self.network.connections(coordinates), decay, transit, design.values)
        return propagators.exponentials(jax.tree.map(lambda rates: rates * design.bin_width, generators))

    def linearise(self, coordinates: Array, design: Design) -> Linearisation:
        one_bin, epsilon = self.one_bin(coordinates, design), self.network.haemodynamics(coordinates)[:, 0]
        volume, deoxyhaemoglobin = read(propagators.walk(one_bin, design.products, design.steps), design.readings)

        at = volume[..., 0], deoxyhaemoglobin[..., 0], jnp.broadcast_to(epsilon[:, None], design.readings.shape)
        prediction, pull_back = jax.vjp(partial(equations.bold, scanner=design.scanner), *at)
        by_volume, by_deoxyhaemoglobin, by_epsilon = (
            slope[..., None] for slope in pull_back(jnp.ones_like(prediction))
        )
        # The value's lane is free now, and takes the derivative by epsilon.
        is_first = np.arange(volume.shape[-1]) == 0
        lanes = jnp.where(is_first, by_epsilon, by_volume * volume + by_deoxyhaemoglobin * deoxyhaemoglobin)
        shared = jnp.broadcast_to(self.lanes, (len(lanes), *self.lanes.shape))
        jacobian = lanes @ jnp.concatenate([self.network.haemodynamics.directions, shared], axis=1)
        return Linearisation((prediction,), (jacobian,), extras=Report(prediction))

    def report(self, coordinates: Array, covariance: Array, report: Report, design: Design) -> Report:
        return report

    def _with_derivatives(self, connections: Array, decay: Array, transit: Array, values: Array) -> Map:
        """The system's matrix under each input value."""

        def neural(shift: Array) -> Array:
            return self.network.rates(connections + self.network.connections.directions @ (shift @ self.lanes), values)

        def haemodynamic(shift: Array) -> Array:
            return equations.haemodynamic_matrix(decay + shift[0], transit + shift[1])

        of_activity = _with_lanes(neural, len(self.lanes), skipped=HAEMODYNAMIC_LANES - 1)
        local = _with_lanes(haemodynamic, HAEMODYNAMIC_LANES - 1)
        is_value = np.arange(of_activity.shape[-1]) == 0  # activity feeds the signal at a rate that has no parameter
        neural_part, own = self._system(of_activity, local[:, 0, :, :1] * is_value, local[:, 1:])
        return Map(neural_part, jnp.moveaxis(own, -1, 1))

    def _system(self, neural: Array, feed: Array, own: Array) -> tuple[Array, Array]:
        """Joins the neural rates to the haemodynamics' [changing state, (source state,) region, lane]."""
        size = self.network.size
        feed = jnp.eye(neural.shape[1], size.regions)[:, None, :, None] * feed
        own = jnp.pad(own.swapaxes(0, 1), [(0, 0), (size.populations, 0), (0, 0), (0, 0)])
        feed, own = (jnp.broadcast_to(part, (len(neural), *part.shape)) for part in (feed, own))
        return jnp.concatenate([neural, feed], axis=2), own

    def working_bytes(self, design: Design) -> int:
        size, lanes = self.network.size, len(self.lanes) + HAEMODYNAMIC_LANES
        entries = (size.populations * size.regions + 1) * (size.populations + HAEMODYNAMIC_STATES)
        table = (4 * len(design.values) + 2 * len(design.products)) * entries
        return 8 * size.regions * lanes * (table + 2 * len(design.steps) + 6 * design.readings.shape[1])


def read(path: Array, readings: Array) -> tuple[Array, Array]:
    """Each region's v and q at its own readings, from (steps, 2, regions, ...)."""
    region = np.arange(len(readings))[:, None]
    volume, deoxyhaemoglobin = (path.at[readings, state, region].get(mode="promise_in_bounds") for state in (0, 1))
    return volume, deoxyhaemoglobin


def _with_lanes(function: Callable[[Array], Array], count: int, skipped: int = 0) -> Array:
    """Along a new last axis: the value at zero, `skipped` empty lanes, and the derivative by each argument."""
    slopes, value = jax.jacfwd(lambda shift: (function(shift),) * 2, has_aux=True)(jnp.zeros(count))
    return jnp.concatenate([value[..., None], jnp.zeros((*value.shape, skipped)), slopes], axis=-1)
