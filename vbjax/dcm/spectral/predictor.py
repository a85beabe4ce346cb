"""A spectral DCM as arrays, and from them the predicted spectra with the Gram matrix of their Jacobian.

The spectra are G = g T T' + N. T is the transfer function, g a power law of the neural fluctuations, and N one of the
observation noise, which has a part that all regions share and a part that is each region's own.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.dcm import equations
from vbjax.dcm.predictor import VECTOR_WIDTH, Regions
from vbjax.dcm.spectral.features import Spectra
from vbjax.dcm.spectral.matrices import adjoint, product
from vbjax.dcm.spectral.metric import Metric
from vbjax.dcm.spectral.smoothing import Autoregression, Grid
from vbjax.dcm.spectral.transfer import Haemodynamics, Network
from vbjax.inference.evaluation import Gram
from vbjax.inference.problem import Axes, Linearisation, Terms, search_space

POWER_LAWS = ("fluctuations", "shared_noise", "regional_noise")


@jax.tree_util.register_static
class Order(int):
    """Keeps autoregressions of different orders out of one batch: lags cannot be padded."""


class Design(NamedTuple):
    order: Order
    grid: Grid
    metric: Metric
    whitened: Any  # the observed spectra
    scanner: Any

    @classmethod
    def of(cls, spectra: Spectra, scanner: Floats) -> "Design":
        metric, grid = Metric.of(spectra.values), Grid.of(spectra.frequencies, spectra.order)
        return cls(Order(spectra.order), grid, metric, metric.whiten(spectra.values), scanner)


def power_laws(parameters: Array, frequencies: Array, band: Array) -> tuple[Array, Array]:
    """The spectra of the fluctuations (frequencies,) and of the noise (frequencies, regions, regions).

    Each law sums to its amplitude over the fitted frequencies, `band`.
    """
    amplitudes, exponents = jnp.exp(parameters[:4:2]), jnp.exp(parameters[1:4:2]) * jnp.array([1, 1 / 2])
    totals = jax.nn.logsumexp(-exponents[:, None] * jnp.log(band), axis=1, keepdims=True)
    neural, noise = jnp.exp(-exponents[:, None] * jnp.log(frequencies) - totals)
    return amplitudes[0] * neural, noise[:, None, None] * (amplitudes[1] + jnp.diag(jnp.exp(parameters[4:])))


def neural_rates(connections: Array) -> Array:
    """J[target, source] from A."""
    padded = jnp.pad(connections.T, [(0, 1), (0, 0)])
    return equations.neural_rates(padded, jnp.zeros_like(padded))[:-1].T


class Predictor(NamedTuple):
    regions: Regions
    connections: Axes  # -> (regions, regions)
    haemodynamics: Axes  # -> (regions, 3): epsilon, decay, transit
    power_laws: Axes  # -> (4 + regions,)

    @classmethod
    def of(cls, prior: Belief) -> tuple["Predictor", Floats]:
        """The predictor, and the prior variance of each of its coordinates."""
        axes, variances = search_space(prior, multiple=VECTOR_WIDTH)
        # The cost grows with the square of this size, so it is padded no further than to fill a register.
        size = -(-max(np.count_nonzero(variances), 1) // VECTOR_WIDTH) * VECTOR_WIDTH
        index = prior.layout.split(np.arange(len(prior.vector)))
        places = (
            index["A"],
            np.column_stack(np.broadcast_arrays(index["epsilon"], index["decay"], index["transit"])),
            np.concatenate([index[name] for name in POWER_LAWS]),
        )
        parts = (Axes(axes.offset[place], axes.directions[place, :size]) for place in places)
        return cls(Regions(len(index["A"])), *parts), variances[:size]

    def unsmoothed(self, coordinates: Array, frequencies: Array, scanner: Array) -> Array:
        """G, which autodiff can differentiate once."""
        rates = neural_rates(self.connections(coordinates))
        network = Network.of(rates, frequencies)
        haemodynamics = Haemodynamics(self.haemodynamics(coordinates), scanner)
        change = rates - network.rates + 0j  # zero, but not its derivative
        transfer = network.transfer(network.gains(haemodynamics)) + network.sum_over_changes(
            jax.lax.stop_gradient(haemodynamics), lambda left, right: product(product(left, change), right)
        )
        neural, noise = power_laws(self.power_laws(coordinates), frequencies, frequencies)
        return neural[:, None, None] * product(transfer, adjoint(transfer)) + noise

    def spectra(self, coordinates: Array, grid: Grid, scanner: Array) -> Array:
        return Autoregression.of(
            grid.covariances(self.unsmoothed(coordinates, grid.frequencies, scanner)), grid
        ).spectra

    def linearise(self, coordinates: Array, design: Design) -> Linearisation:
        covariances, changes = self._covariances(coordinates, design)
        smoothed = Autoregression.of(covariances, design.grid)
        whitened = design.metric.whiten(smoothed.spectra)
        errors, size = design.whitened - whitened, len(coordinates)
        jacobian, score = design.metric.gram(
            smoothed.transfer, smoothed.changes(changes), smoothed.responses(design.grid), errors
        )
        none = jnp.zeros((1, 0))
        gram = Gram(jacobian[None], jnp.zeros((1, 0, size)), none, score[None], none, jnp.sum(errors**2)[None, None])
        constant = Terms(design.metric.log_determinant / 2, jnp.zeros(size), jnp.zeros((size, size)))
        return Linearisation((whitened.reshape(1, -1),), (gram,), (constant,), smoothed.spectra)

    def report(self, coordinates: Array, covariance: Array, extras: Any, design: Design) -> Any:
        return extras

    def _covariances(self, coordinates: Array, design: Design) -> tuple[Array, Array]:
        """G as covariances (lags both ways, regions, regions), and their derivatives along a last axis."""
        grid, regions, connections = design.grid, int(self.regions), self.connections(coordinates)
        rates, slopes = jax.jvp(neural_rates, (connections,), (jnp.ones_like(connections),))
        network = Network.of(rates, grid.frequencies)
        haemodynamics = Haemodynamics(self.haemodynamics(coordinates), design.scanner)

        # A region's haemodynamics change only its own row of T, so three derivatives serve all regions.
        def shifted(shift: Array) -> tuple[Any, Any]:
            return (network.gains(haemodynamics._replace(parameters=haemodynamics.parameters + shift)),) * 2

        # The barrier keeps XLA from repeating the gains' complex divisions for every element of T.
        slopes_of_gains, gains = jax.lax.optimization_barrier(jax.jacfwd(shifted, has_aux=True)(jnp.zeros(3)))
        transfer, by_haemodynamics = network.transfer(gains), jax.vmap(network.transfer, -1, 2)(slopes_of_gains)
        squared = product(transfer, adjoint(transfer))

        def with_laws(laws: Array) -> tuple[Array, tuple[Array, Array]]:
            neural, noise = power_laws(laws, grid.frequencies, grid.frequencies)
            covariances = grid.covariances(neural[:, None, None] * squared + noise)
            return covariances, (covariances, neural)

        by_laws, (covariances, neural) = jax.jacfwd(with_laws, has_aux=True)(self.power_laws(coordinates))
        closing = neural[:, None, None] * adjoint(transfer)  # dG = dT @ closing, plus its adjoint
        rows = product(by_haemodynamics.reshape(len(closing), -1, regions), closing)
        rows = grid.covariances(rows).reshape(-1, regions, 3, regions, 1)
        half = jnp.sum(rows * self.haemodynamics.directions[:, :, None], axis=2)

        weights = jax.lax.complex(*jnp.split(grid.to_lags, 2, axis=1)).conj()

        def outer(left: Array, right: Array) -> Array:
            """Each element of J changes T by an outer product, so one matrix product sums them over frequencies."""
            left, right = left.reshape(len(left), -1), product(right, closing).reshape(len(left), -1)
            left = weights[:, None] * left.T
            return jnp.concatenate([left.real, -left.imag], axis=2) @ jnp.concatenate([right.real, right.imag])

        by_rates = network.sum_over_changes(haemodynamics, outer).reshape(-1, *(regions,) * 4)
        by_rates = jnp.moveaxis(by_rates, 4, 2).reshape(-1, regions**2)
        directions = (slopes[..., None] * self.connections.directions).reshape(regions**2, -1)
        half += (by_rates @ directions + by_laws.reshape(len(by_rates), -1) @ self.power_laws.directions / 2).reshape(
            half.shape
        )
        return covariances, half + half[::-1].swapaxes(1, 2)
