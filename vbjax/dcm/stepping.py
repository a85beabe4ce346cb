"""The variants that are not linear between changes of input, or that have further states, by Runge-Kutta steps.

Arrays end in an axis of points, so that every operation vectorises; the Jacobian is one derivative along each.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import pad, padded_size
from vbjax.core.belief import Layout
from vbjax.dcm import equations
from vbjax.dcm.network import Network, padded_values, positions
from vbjax.dcm.predictor import Report, read
from vbjax.dcm.propagators import HAEMODYNAMIC_STATES, row
from vbjax.dcm.recording import Recording
from vbjax.dcm.runs import sampled, timeline
from vbjax.dcm.schedule import stretches
from vbjax.inference.points import at_one_point
from vbjax.inference.problem import Axes, Linearisation, Prediction

LONGEST_STEP = 0.5  # s


class Steps(NamedTuple):
    values: Any  # the distinct rows of the input
    rows: Any  # (steps,): which of them holds during each step
    durations: Any  # (steps,)
    restarts: Any  # (steps,): whether it returns to rest instead
    renews: Any  # (steps,): whether SPM's scheme reads the gating activity afresh
    readings: Any  # (regions, scans): how many steps precede each
    trials: Any  # (trials,): the same for the responses
    scanner: Any

    @classmethod
    def of(cls, recording: Recording, integration: str) -> "Steps":
        line = timeline(recording)
        stops = [line.readings.ravel(), line.trials]
        if integration == "spm":  # it also stops about once a second, in step with the first region
            runs = zip(
                np.r_[0, line.restarts + 1], recording.run_bins or [recording.bins], recording.run_slices, strict=True
            )
            per_scan = int(max(recording.tr, 1) + 0.5)
            stops += [first + sampled(recording, bins, run.stop - run.start, per_scan)[0] for first, bins, run in runs]
        halts, values, rows = stretches(line.inputs, np.concatenate(stops), line.restarts)
        seconds, is_restart = np.diff(halts) * recording.bin_width, np.isin(halts[:-1], line.restarts)
        counts = np.where(is_restart, 1, np.ceil(seconds / LONGEST_STEP - 1e-9)).astype(int)
        before = np.cumsum([0, *counts]).astype(np.int32)
        by_step = [np.repeat(part, counts) for part in (rows.astype(np.int32), seconds / counts, is_restart)]
        by_step.append(np.isin(np.arange(before[-1]), before))
        rows, durations, restarts, renews = (pad(part, (padded_size(len(part) + 1),)) for part in by_step)
        readings, trials = (
            pad(before[np.searchsorted(halts, bins)], (*bins.shape[:-1], padded_size(bins.shape[-1])))
            for bins in (line.readings, line.trials)
        )
        return cls(padded_values(values), rows, durations, restarts, renews, readings, trials, recording.scanner)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Scheme:
    integration: str
    choices: int  # the responses that come first
    response_times: int


class Readout(NamedTuple):
    of_regions: Axes  # -> (responses, regions)
    of_inputs: Axes  # -> (responses, columns of the values)
    leak: Axes  # -> (responses,)
    bias: Axes


class States(NamedTuple):
    neural: Any  # (populations, regions, points)
    haemodynamic: Any  # (HAEMODYNAMIC_STATES, regions, points), zero at rest
    decisions: Any  # (responses, points), or None


class Stepper(NamedTuple):
    scheme: Scheme
    network: Network
    gates: Axes | None  # -> (gating region, source, target)
    readout: Readout | None

    @classmethod
    def of(cls, network: Network, layout: Layout, axes: Axes, scheme: Scheme) -> "Stepper":
        index, readout, regions = positions(layout), None, network.size.regions
        if "readout" in index:
            of_inputs = axes.of(index["readout"][:, regions:])
            spare = padded_values(index["C"]).shape[1] - index["C"].shape[1] - 1
            of_inputs = Axes(*(np.pad(part, [(0, 0), (1, spare), (0, 0)][: part.ndim]) for part in of_inputs))
            readout = Readout(
                axes.of(index["readout"][:, :regions]), of_inputs, axes.of(index["leak"]), axes.of(index["bias"])
            )
        gates = axes.of(index["D"].T) if "D" in index else None
        return cls(scheme, network, gates, readout)

    def predict(self, coordinates: Array, design: Steps) -> Prediction:
        report = _outputs(self, coordinates, design)
        return Prediction((report.bold,), jnp.zeros(()), report)

    def linearise(self, coordinates: Array, design: Steps) -> Linearisation:
        report, slopes = self.with_jacobian(coordinates, design)
        return Linearisation((report.bold,), (slopes.bold,), extras=report)

    def report(self, coordinates: Array, covariance: Array, report: Report, design: Steps) -> Report:
        return report

    def with_jacobian(self, coordinates: Array, design: Steps) -> tuple[Report, Report]:
        size = len(coordinates)
        points = jnp.broadcast_to(coordinates[:, None], (size, size))
        report, slopes = jax.jvp(lambda at: self.predict_many(at, design), (points,), (jnp.eye(size),))
        return jax.tree.map(lambda leaf: leaf[..., 0], report), slopes

    def predict_many(self, points: Array, design: Steps) -> Report:
        size, integration = self.network.size, self.scheme.integration
        epsilon, decay, transit = self.network.haemodynamics.at(points).swapaxes(0, 1)
        constants = equations.Vessels.of(decay, transit)
        table, gating = self.network.rates_at(points, design.values), self._gating(points)
        at_rest = self.network.rates_at(points, jnp.zeros_like(design.values[:1]))[0, : size.regions]
        readout = jax.tree.map(lambda axes: axes.at(points), self.readout, is_leaf=lambda part: isinstance(part, Axes))
        from_inputs = readout and jnp.einsum("vk,rkp->vrp", design.values, readout.of_inputs)
        leak = readout and jnp.exp(readout.leak)

        def step(carry: tuple[States, Array], now: tuple[Array, ...]) -> tuple[tuple[States, Array], Any]:
            (states, held), (index, duration, restarts, renews) = carry, now
            linear, direct = row((table, from_inputs), index)
            if integration == "spm":
                held = jnp.where(renews, states.neural[0], held)
                linear = _as_in_spm(linear, at_rest, gating, held)

            def rates(at: States) -> States:
                activity, sources = at.neural[0], at.neural.reshape(-1, 1, 1, points.shape[-1])
                matrix = (
                    linear[:-1] if gating is None or integration == "spm" else linear[:-1] + _weigh(gating, activity)
                )
                vessels = equations.balloon_rates if integration == "full" else equations.linear_rates
                return States(
                    linear[-1] + sum(matrix[source] * value for source, value in enumerate(sources)),
                    vessels(activity + held if integration == "spm" else activity, at.haemodynamic, constants),
                    readout and equations.decision_rates(at.decisions, activity, readout.of_regions, direct, leak),
                )

            moved = jax.tree.map(lambda part: jnp.where(restarts, 0, part), _runge_kutta(rates, states, duration))
            return (moved, held), (states.haemodynamic[-2:], states.decisions)

        shape = size.regions, points.shape[-1]
        rest = States(
            jnp.zeros((size.populations, *shape)), jnp.zeros((HAEMODYNAMIC_STATES, *shape)), readout and 0 * leak
        )
        sequence = design.rows, design.durations, design.restarts, design.renews
        path, decisions = lax.scan(step, (rest, jnp.zeros(shape)), sequence)[1]
        volume, deoxyhaemoglobin = (
            jnp.log1p(part) if integration == "full" else part for part in read(path, design.readings)
        )
        return Report(
            equations.bold(volume, deoxyhaemoglobin, epsilon[:, None], design.scanner),
            readout and (decisions[design.trials] + readout.bias).swapaxes(0, 1),
        )

    def _gating(self, points: Array) -> Any:
        """(gating region, sources, populations, regions, points): what a unit of its activity adds to the rates."""
        if self.gates is None:
            return None

        def effect(connections: Array, gates: Array) -> Array:
            rates = self.network.rates_under(connections, jnp.pad(gates, [(0, 1), (0, 1), (0, 0)]))
            return (rates[:-1] - rates[-1])[:, :-1]

        return jax.vmap(effect, -1, -1)(self.network.connections.at(points), self.gates.at(points))

    def working_bytes(self, design: Steps) -> int:
        size, lanes = self.network.size, self.network.connections.directions.shape[-1]
        table = len(design.values) * (size.regions + 1) * size.populations**2
        return 16 * size.regions * lanes * (4 * table + 2 * len(design.rows) + 6 * design.readings.shape[1])


def _weigh(rows: Array, activity: Array) -> Any:
    return sum(rows[region] * value for region, value in enumerate(activity))


def _as_in_spm(linear: Array, at_rest: Array, gating: Array, held: Array) -> Array:
    """The rates over one of SPM's coarse steps.

    SPM adds, at the held activity, the system's first derivative and the whole of its second. So A, D and the drive of
    the haemodynamics act about twice as strongly as the equations say, while B and C do not.
    """
    by_gate = _weigh(gating.swapaxes(0, 1), held)
    by_gate = jnp.pad(by_gate, [(0, gating.shape[1] - len(by_gate)), (0, 0), (0, 0), (0, 0)])
    return linear + jnp.concatenate([_weigh(gating, held) + by_gate, _weigh(at_rest, held)[None]])


def _runge_kutta(rates: Any, states: States, duration: Array) -> States:
    def ahead(slopes: States, share: float) -> States:
        return jax.tree.map(lambda state, slope: state + share * duration * slope, states, slopes)

    first = rates(states)
    second = rates(ahead(first, 0.5))
    third = rates(ahead(second, 0.5))
    fourth = rates(ahead(third, 1.0))
    return ahead(jax.tree.map(lambda a, b, c, d: a + 2 * (b + c) + d, first, second, third, fourth), 1 / 6)


_outputs = at_one_point(Stepper.predict_many, Stepper.with_jacobian)
