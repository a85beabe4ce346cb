"""Stochastic DCM: white noise drives each region's activity, and a Kalman filter integrates it out.

The bilinear system is linear between changes of input, so its transitions are exact. The BOLD signal is linearised
about the path without noise. Each run starts from the fluctuations that A alone sustains. The confounds go through the
filter beside the data, and are then integrated out too. The curvature is the forecasts' Fisher information.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Floats
from vbjax.dcm import equations, kalman
from vbjax.dcm.predictor import Bilinear, Design, Report
from vbjax.dcm.propagators import HAEMODYNAMIC_STATES, row, tabulate
from vbjax.dcm.recording import Recording
from vbjax.inference.curvature import sweep
from vbjax.inference.problem import CONFOUND_PRECISION, Axes, Linearisation, Prediction, Terms
from vbjax.inference.runs import Runs, block_with_shared_columns
from vbjax.inference.smoothing import smooth

TAYLOR_ORDER, SQUARINGS = 6, 4  # good to 1e-5 for rates of up to 4 per bin
SETTLING_TIME, SETTLING_SQUARINGS = 64.0, 9  # s before a run


class Transition(NamedTuple):
    """next = flow @ state + offset + noise with covariance `spread`. States run over (state, region)."""

    flow: Any
    offset: Any
    spread: Any

    def after(self, first: "Transition") -> "Transition":
        spread = self.flow @ first.spread @ self.flow.T + self.spread
        return Transition(self.flow @ first.flow, self.flow @ first.offset + self.offset, spread)

    @classmethod
    def of(cls, rates: Array, drive: Array, diffusion: Array, squarings: int) -> "Transition":
        """Over unit time, by a Taylor series and squaring."""
        rates, drive, diffusion = (part / 2**squarings for part in (rates, drive, diffusion))
        identity = jnp.eye(len(rates))

        def horner(total: Transition, order: Array) -> tuple[Transition, None]:
            half = rates @ total.spread
            terms = rates @ total.flow, rates @ total.offset + drive, half + half.T + diffusion
            return cls(identity + terms[0] / order, terms[1] / order, terms[2] / order), None

        small = lax.scan(horner, cls(identity, 0 * drive, 0 * identity), jnp.arange(TAYLOR_ORDER, 0, -1.0))[0]
        return lax.scan(lambda power, _: (power.after(power), None), small, length=squarings)[0]


class Samples(NamedTuple):
    """The data by step of the walk."""

    observed: Any  # (steps, regions)
    values: Any  # (steps, regions)
    confounds: Any  # (steps, regions, confounds), in columns that the runs share
    runs: Runs  # of steps

    @classmethod
    def of(cls, recording: Recording, design: Design) -> "Samples":
        block = block_with_shared_columns(recording.bold.T, recording.confounds, recording.run_slices)
        regions, scans = np.nonzero(block.observed)
        parts, real = [], block.confounds.any(axis=(0, 1))  # each confound costs a column of the filter for each region
        for by_scan in block.observed, block.values, block.confounds[..., : max(real.sum(), 1)]:
            parts.append(np.zeros((len(design.steps), len(by_scan), *by_scan.shape[2:]), by_scan.dtype))
            parts[-1][design.readings[regions, scans], regions] = by_scan[regions, scans]
        if parts[0].sum() < len(scans):
            raise ValueError("A stochastic DCM needs its inputs to have at least one time bin for each scan.")
        firsts = [design.readings[:, run.start].min() for run in recording.run_slices[1:]]
        lengths = np.diff([0, *firsts, len(design.steps)]).tolist()
        return cls(parts[0], parts[1], parts[2], Runs.of(lengths, len(design.steps)))


class System(NamedTuple):
    table: Transition
    rows: Array  # (steps,)
    settled: Array  # the covariance at the start of a run
    path: Array  # (steps, states, regions), without noise
    bold: Array  # (steps, regions) along that path
    slopes: Array  # (steps, 2, regions): by v and q
    variances: Array  # (regions,): of the measurement noise

    def filtering(self, columns: Array) -> kalman.Filter:
        return kalman.Filter(self.table.flow, self.table.spread, self.settled, self.slopes, self.variances, columns)


class Stochastic(NamedTuple):
    """Its design is the bilinear model's and the `Samples`."""

    mean: Bilinear
    log_precisions: Axes  # -> each region's, and then the states'

    def system(self, coordinates: Array, design: Design) -> System:
        regions, variances = self.mean.network.size.regions, jnp.exp(-self.log_precisions(coordinates))
        at_rest = design._replace(values=jnp.concatenate([design.values, jnp.zeros_like(design.values[:1])]))
        rates, drives = jax.vmap(_dense)(self.mean.generators(coordinates, at_rest))
        diffusion = jnp.diag(jnp.arange(rates.shape[-1]) < regions) * variances[-1] * design.bin_width
        one_bin = jax.vmap(partial(Transition.of, diffusion=diffusion, squarings=SQUARINGS))(rates[:-1], drives[:-1])
        bins = SETTLING_TIME / design.bin_width
        settled = Transition.of(rates[-1] * bins, drives[-1], diffusion * bins, SETTLING_SQUARINGS).spread
        table, rows = tabulate(one_bin, design.products, design.steps)

        def move(states: Array, index: Array) -> tuple[Array, Array]:
            return row(table.flow, index) @ states + row(table.offset, index), states.reshape(-1, regions)

        path, epsilon = lax.scan(move, 0 * drives[0], rows)[1], self.mean.network.haemodynamics(coordinates)[:, 0]
        bold, pull_back = jax.vjp(lambda at: equations.bold(at[:, 0], at[:, 1], epsilon, design.scanner), path[:, -2:])
        return System(table, rows, settled, path, bold, pull_back(jnp.ones_like(bold))[0], variances[:-1])

    def _forecasts(self, coordinates: Array, design: tuple[Design, Samples]) -> tuple[Array, Array]:
        """The errors of the data's and each confound's forecasts, (regions, steps, columns), and their variances."""
        system, samples = self.system(coordinates, design[0]), design[1]
        steps, regions = samples.observed.shape
        confounds = (np.eye(regions)[..., None] * samples.confounds[:, :, None]).reshape(steps, regions, -1)
        columns = jnp.concatenate([(samples.values - system.bold)[..., None], confounds], axis=-1)
        errors, variances, _ = kalman.forecasts(system.filtering(columns), system.rows, samples.observed)
        return errors.swapaxes(0, 1), variances.T

    def predict(self, coordinates: Array, design: tuple[Design, Samples]) -> Prediction:
        return Prediction((), _evidence(*self._forecasts(coordinates, design), design[1])[0])

    def pointwise(self, coordinates: Array, design: tuple[Design, Samples]) -> Array:
        """(regions, scans): each sample's log density given those before it, at the best confound weights."""
        (errors, variances), samples = self._forecasts(coordinates, design), design[1]
        weights = _evidence(errors, variances, samples)[1][0][samples.runs.run]
        left = errors[..., 0] - jnp.sum(errors[..., 1:] * weights, axis=-1)
        logs = -(left**2 / variances + jnp.log(2 * np.pi * variances)) / 2
        return _by_scan(jnp.where(samples.observed, logs.T, 0), design[0])

    def linearise(self, coordinates: Array, design: tuple[Design, Samples]) -> Linearisation:
        """Only the series less their best confounds get a lane for each coordinate. The confounds' own columns, which
        grow with the length of the run, go through the filter once forwards and once backwards.
        """
        samples, runs = design[1], design[1].runs

        def evidence(at: Array) -> tuple[Array, Any]:
            forecasts = self._forecasts(at, design)
            value, best = _evidence(*forecasts, samples)
            return value, (*forecasts, *best)

        (value, found), gradient = jax.value_and_grad(evidence, has_aux=True)(coordinates)
        errors, variances, weights, inverse = found

        def filtering(at: Array) -> tuple[kalman.Filter, tuple[kalman.Filter, Array]]:
            system = self.system(at, design[0])
            given = system.filtering(_left(system, samples, weights))
            return given, (given, system.rows)

        changes, (given, walk) = jax.jacfwd(filtering, has_aux=True)(coordinates)
        slopes = [part.swapaxes(0, 1) for part in kalman.derivatives(given, changes, walk, samples.observed)]
        sd = jnp.sqrt(variances)[..., None]
        of_means = slopes[0][:, :, 0] / sd
        coupling = jnp.einsum("grtc,grtp->rcp", runs.split(errors[..., 1:] / sd), runs.split(of_means))
        rows = jnp.concatenate([of_means, slopes[1] / sd**2 / np.sqrt(2)]).reshape(-1, len(coordinates))
        information = rows.T @ rows - jnp.sum(coupling.mT @ inverse @ coupling, axis=0)
        return Linearisation((), (), (Terms(value, gradient, information),), weights)

    def report(self, coordinates: Array, covariance: Array, weights: Array, design: tuple[Design, Samples]) -> Report:
        """The smoother's moments, given the parameters and the confound weights."""
        system, samples = self.system(coordinates, design[0]), design[1]
        given = system.filtering(_left(system, samples, weights))
        filtered = kalman.forecasts(given, system.rows, samples.observed, with_moments=True)[2]
        means, covariances, _ = smooth(filtered)
        means, sd = means.reshape(system.path.shape), jnp.sqrt(jnp.diagonal(covariances, axis1=1, axis2=2))
        bold = system.bold + jnp.sum(system.slopes * means[:, -2:], axis=1)
        bold, activity, sd = (_by_scan(part, design[0]) for part in (bold, (system.path + means)[:, 0], sd))
        return Report(bold, states=activity, state_sd=sd)

    def working_bytes(self, design: tuple[Design, Samples]) -> int:
        size, (steps, regions, confounds) = self.mean.network.size, design[1].confounds.shape
        states, lanes = regions * (size.populations + HAEMODYNAMIC_STATES), self.log_precisions.directions.shape[1]
        table = 8 * len(design[0].values) + 4 * len(design[0].products)
        by_step = (states + 4 * regions) * regions * confounds + 6 * states**2 + 6 * lanes * regions
        return 8 * (lanes * table * states**2 + steps * by_step)


def _left(system: System, samples: Samples, weights: Array) -> Array:
    """One column for the filter: the data, less the path without noise and the weighted confounds."""
    confounds = jnp.sum(samples.confounds * weights[samples.runs.run].reshape(samples.confounds.shape), axis=-1)
    return (samples.values - system.bold - confounds)[..., None]


def _by_scan(by_step: Array, design: Design) -> Array:
    return by_step[design.readings, np.arange(len(design.readings))[:, None]]


def _dense(generator: Array) -> tuple[Array, Array]:
    neural, drive, own = jnp.split(
        generator, [len(generator) - HAEMODYNAMIC_STATES - 1, len(generator) - HAEMODYNAMIC_STATES]
    )
    own = own[:, None] * np.eye(generator.shape[-1])[:, None]
    return jnp.concatenate([part.reshape(-1, drive.size) for part in (neural, own)]).T, drive.ravel()


def _evidence(errors: Array, variances: Array, samples: Samples) -> tuple[Array, tuple[Array, Array]]:
    """The log density of the data; and by run, the confound weights' posterior mean and covariance."""
    white = samples.runs.split(errors / jnp.sqrt(variances)[..., None])
    gram = jnp.einsum("grti,grtj->rij", white, white)
    overlaps = gram[:, 0, 1:]
    inverse, log_determinants = jax.vmap(sweep)(gram[:, 1:, 1:] + CONFOUND_PRECISION * jnp.eye(overlaps.shape[1]))
    weights = jnp.einsum("rij,rj->ri", inverse, overlaps)
    misfit = jnp.sum(gram[:, 0, 0] + log_determinants) - jnp.sum(weights * overlaps + np.log(CONFOUND_PRECISION))
    return -(misfit + jnp.log(variances).sum() + samples.observed.sum() * np.log(2 * np.pi)) / 2, (weights, inverse)


def drawn_path(system: System, random: np.random.Generator) -> Floats:
    """(steps, states, regions) with fresh fluctuations. `system` is on the host."""
    flows, _, spreads = system.table
    spreads = np.where(flows.any(axis=(1, 2), keepdims=True), spreads, system.settled)
    sizes, directions = np.linalg.eigh(np.concatenate([spreads, system.settled[None]]))
    roots = directions * np.sqrt(np.maximum(sizes, 0))[:, None]
    shocks = np.einsum(
        "tij,tj->ti",
        roots[np.r_[-1, system.rows[:-1]]],
        random.standard_normal((len(system.rows), len(system.settled))),
    )
    for step, index in enumerate(system.rows[:-1]):
        shocks[step + 1] += flows[index] @ shocks[step]
    return np.asarray(system.path) + shocks.reshape(system.path.shape)
