"""A spectral DCM's parameters as arrays, and from them the network's spectra with their derivatives.

The spectra are G = g T T' + N. T is the transfer function, g a power law of the neural fluctuations, and N one of the
observation noise, which has a part that all regions share and a part that is each region's own.
"""

from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.dcm import equations
from vbjax.dcm.network import VECTOR_WIDTH, Size, haemodynamic_positions, positions
from vbjax.dcm.spectral.matrices import adjoint, as_real, product, stacked, times
from vbjax.dcm.spectral.transfer import Haemodynamics, Resolvent
from vbjax.inference.problem import Axes, Linearisation, Prediction, search_space

POWER_LAWS = ("fluctuations", "shared_noise", "regional_noise")


class Band(NamedTuple):
    frequencies: Any  # at which to predict
    grid: Any  # over which each power law sums to its amplitude
    scanner: Any

    def power_laws(self, parameters: Array) -> tuple[Array, Array]:
        """The spectra of the fluctuations (frequencies,) and of the noise (frequencies, regions, regions)."""
        amplitudes, exponents = jnp.exp(parameters[:4:2]), jnp.exp(parameters[1:4:2, None]) * jnp.array([[1], [1 / 2]])
        totals = jax.nn.logsumexp(-exponents * jnp.log(self.grid), axis=1, keepdims=True)
        neural, noise = jnp.exp(-exponents * jnp.log(self.frequencies) - totals)
        return amplitudes[0] * neural, noise[:, None, None] * (amplitudes[1] + jnp.diag(jnp.exp(parameters[4:])))


def neural_rates(connections: Array) -> Array:
    """J[target, source] from A."""
    padded = jnp.pad(connections.T, [(0, 1), (0, 0)])
    return equations.neural_rates(padded, jnp.zeros_like(padded))[:-1].T


class Expansion(NamedTuple):
    """G at one point, and what its derivatives are made of. Directions in the search space are along a last axis."""

    spectra: Array
    resolvent: Resolvent
    haemodynamics: Haemodynamics
    closing: Array  # g T', so that a change in T moves G by dT @ closing and its adjoint
    by_haemodynamics: Array  # (frequencies, regions, 3, regions): each row of T, by its own region's parameters
    by_laws: Array  # (frequencies, regions, 4 + regions, regions): G, by the parameters of the power laws
    directions: tuple[Array, Array, Array]  # of J, the haemodynamics and the power laws

    def halves(self) -> Array:
        """X, where G moves by X + X': (frequencies, real and imaginary, regions, regions, directions)."""
        (count, regions, _), (of_rates, of_haemodynamics, of_laws) = self.spectra.shape, self.directions

        def by_rates(left: Array, right: Array) -> Array:
            inner = stacked(product(right, self.closing).mT) @ of_rates.swapaxes(0, 1).reshape(regions, -1)
            return times(as_real(left), inner.reshape(count, 2, regions, regions, -1).swapaxes(2, 3))

        def columns(parts: Array) -> Array:
            return stacked(parts.reshape(count, -1, regions)).reshape(count, 2, regions, -1, regions).mT

        own_row = columns(product(self.by_haemodynamics.reshape(count, -1, regions), self.closing))
        own_row = own_row[..., None, :] * jnp.eye(regions)[:, None, :, None]
        others = jnp.concatenate([own_row.reshape(count, 2, regions, regions, -1), columns(self.by_laws)], axis=-1)
        directions = jnp.concatenate([of_haemodynamics.reshape(3 * regions, -1), of_laws / 2])
        return self.resolvent.sum_over_changes(self.haemodynamics, by_rates) + others @ directions


class Likelihood(Protocol):
    """Observed spectra, and how G is set against them. Its extras are the predicted spectra."""

    @property
    def band(self) -> Band: ...

    def predict(self, spectra: Array) -> Prediction: ...

    def linearise(self, expansion: Expansion) -> Linearisation: ...


class Predictor(NamedTuple):
    size: Size
    connections: Axes  # -> (regions, regions)
    haemodynamics: Axes  # -> (regions, 3): epsilon, decay, transit
    power_laws: Axes  # -> (4 + regions,)

    @classmethod
    def of(cls, prior: Belief) -> tuple["Predictor", Floats]:
        """The predictor, and the prior variance of each of its coordinates."""
        axes, variances = search_space(prior, multiple=VECTOR_WIDTH)
        # The cost grows with the square of this size, so it is padded no further than to fill a register.
        size = -(-max(int(np.count_nonzero(variances)), 1) // VECTOR_WIDTH) * VECTOR_WIDTH
        index = positions(prior.layout)
        places = (
            index["A"],
            haemodynamic_positions(index),
            np.concatenate([index[name] for name in POWER_LAWS]),
        )
        parts = (Axes(axes.offset[place], axes.directions[place, :size]) for place in places)
        return cls(Size(len(index["A"]), 1), *parts), variances[:size]

    def predict(self, coordinates: Array, design: Likelihood) -> Prediction:
        return design.predict(self.spectra(coordinates, design.band))

    def linearise(self, coordinates: Array, design: Likelihood) -> Linearisation:
        return design.linearise(self.expand(coordinates, design.band))

    def report(self, coordinates: Array, covariance: Array, extras: Any, design: Likelihood) -> Any:
        return extras

    def spectra(self, coordinates: Array, band: Band) -> Array:
        """G, which autodiff can differentiate once."""
        rates = neural_rates(self.connections(coordinates))
        resolvent = Resolvent.of(rates, band.frequencies)
        haemodynamics = Haemodynamics(self.haemodynamics(coordinates), band.scanner)
        change = rates - resolvent.rates + 0j  # zero, but not its derivative
        transfer = resolvent.transfer(resolvent.gains(haemodynamics)) + resolvent.sum_over_changes(
            lax.stop_gradient(haemodynamics), lambda left, right: product(product(left, change), right)
        )
        neural, noise = band.power_laws(self.power_laws(coordinates))
        return neural[:, None, None] * product(transfer, adjoint(transfer)) + noise

    def expand(self, coordinates: Array, band: Band) -> Expansion:
        connections = self.connections(coordinates)
        rates, slopes = jax.jvp(neural_rates, (connections,), (jnp.ones_like(connections),))
        resolvent = Resolvent.of(rates, band.frequencies)
        haemodynamics = Haemodynamics(self.haemodynamics(coordinates), band.scanner)

        # A region's haemodynamics change only its own row of T, so three derivatives serve all regions.
        def shifted(shift: Array) -> tuple[Any, Any]:
            return (resolvent.gains(haemodynamics._replace(parameters=haemodynamics.parameters + shift)),) * 2

        slopes_of_gains, gains = jax.jacfwd(shifted, has_aux=True)(jnp.zeros(3))
        transfer, by_haemodynamics = resolvent.transfer(gains), jax.vmap(resolvent.transfer, -1, 2)(slopes_of_gains)
        squared = product(transfer, adjoint(transfer))

        def with_laws(laws: Array) -> tuple[Array, tuple[Array, Array]]:
            neural, noise = band.power_laws(laws)
            spectra = neural[:, None, None] * squared + noise
            return spectra, (spectra, neural)

        by_laws, (spectra, neural) = jax.jacfwd(with_laws, has_aux=True)(self.power_laws(coordinates))
        of_rates = slopes[..., None] * self.connections.directions
        directions = of_rates, self.haemodynamics.directions, self.power_laws.directions
        closing = neural[:, None, None] * adjoint(transfer)
        return Expansion(spectra, resolvent, haemodynamics, closing, by_haemodynamics, by_laws.mT, directions)
