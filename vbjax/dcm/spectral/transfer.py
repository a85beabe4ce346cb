"""How fluctuations in each region's activity reach each region's BOLD signal, at each frequency.

With J the neural rates and h each region's haemodynamic response, T(s) = diag(h(s)) (s - J)^-1 / 16 at s = 2 pi i f.
As in SPM, a mode of J that decays more slowly than 1/32 Hz is given that rate. Only such modes are computed, as a
correction: an eigendecomposition of all of J would fail on a chain of regions, which has too few eigenvectors.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from vbjax.dcm import equations
from vbjax.dcm.spectral.matrices import inverse, product

SLOWEST_DECAY = 1 / 32  # Hz
PAIRS_PER_MODE = 3  # of matrices, by which a slow mode adds to the derivative of T


class Haemodynamics(NamedTuple):
    parameters: Array  # (regions, 3): epsilon, decay, transit
    scanner: Array

    def response(self, points: Array) -> Array:
        """(points, regions): the Laplace transform of the BOLD response to a unit drive, linearised about rest."""
        epsilon, decay, transit = self.parameters.T
        s, rest, one = points[:, None], jnp.zeros_like(decay), jnp.ones_like(decay)
        # [rate of s, f, v, q][on z, s, f, v, q]
        rates = equations.haemodynamic_matrix(decay, transit)
        flow = rates[0, 0] / (s * (s - rates[0, 1]) - rates[0, 2])
        volume = rates[2, 2] * flow / (s - rates[2, 3])
        deoxyhaemoglobin = (rates[3, 2] * flow + rates[3, 3] * volume) / (s - rates[3, 4])
        signal = jax.linearize(lambda v, q: equations.bold(v, q, epsilon, self.scanner), rest, rest)[1]
        return equations.DRIVE_SCALE * (signal(one, rest) * volume + signal(rest, one) * deoxyhaemoglobin)


class Modes(NamedTuple):
    """J's slow modes. The others have zeros for vectors."""

    is_slow: Array
    value: Array
    right: Array  # (modes, regions)
    left: Array  # (modes, regions), with left @ right = 1 for each


class Resolvent(NamedTuple):
    """What T needs of J, held constant under differentiation: `sum_over_changes` gives the derivative."""

    points: Array
    rates: Array
    matrices: Array  # (s - J)^-1
    modes: Modes

    @classmethod
    def of(cls, rates: Array, frequencies: Array) -> "Resolvent":
        rates, points = lax.stop_gradient(rates), 2j * jnp.pi * frequencies
        values, left, right = lax.linalg.eig(rates, compute_left_eigenvectors=True, compute_right_eigenvectors=True)
        is_slow, left, right = values.real > -SLOWEST_DECAY, left.conj().T, right.T
        left = jnp.where(is_slow[:, None], left / jnp.sum(left * right, axis=1, keepdims=True), 0)
        modes = Modes(is_slow, jnp.where(is_slow, values, 1), right * is_slow[:, None], left)
        return cls(points, rates, inverse(points[:, None, None] * jnp.eye(len(rates)) - rates), modes)

    def gains(self, haemodynamics: Haemodynamics) -> tuple[Array, Array]:
        """What the haemodynamics make of the resolvent's rows, and of the slow modes'. T is linear in these."""
        return haemodynamics.response(self.points), self._corrections(haemodynamics, self.modes.value)

    def transfer(self, gains: tuple[Array, Array]) -> Array:
        """(frequencies, signal's region, fluctuation's region)."""
        return gains[0][..., None] * self.matrices + product((gains[1] * self.modes.right).mT, self.modes.left)

    def sum_over_changes(self, haemodynamics: Haemodynamics, apply: Callable[[Array, Array], Array]) -> Array:
        """The sum of `apply(left, right)` over pairs for which dT = sum of left @ dJ @ right."""
        total = apply(*self._first_change(haemodynamics))

        def add(total: Array, mode: Modes) -> Array:
            pairs = self._changes_of(mode, haemodynamics)
            return lax.scan(lambda total, pair: (total + apply(*pair), None), total, pairs)[0]

        def add_if_slow(total: Array, mode: Modes) -> tuple[Array, None]:
            return lax.cond(mode.is_slow, add, lambda total, _: total, total, mode), None

        def add_all(total: Array) -> Array:
            return lax.scan(add_if_slow, total, self.modes)[0]

        return lax.cond(self.modes.is_slow.any(), add_all, lambda total: total, total)

    @property
    def count_of_changes(self) -> Array:
        return 1 + PAIRS_PER_MODE * self.modes.is_slow.sum()

    def change(self, haemodynamics: Haemodynamics, index: Array) -> tuple[Array, Array]:
        """One of those pairs, for a loop that need not be differentiated."""

        def of_mode() -> tuple[Array, Array]:
            rank, pair = jnp.divmod(index - 1, PAIRS_PER_MODE)
            mode = jax.tree.map(lambda part: part[jnp.argmax(jnp.cumsum(self.modes.is_slow) > rank)], self.modes)
            lefts, rights = self._changes_of(mode, haemodynamics)
            return lefts[pair], rights[pair]

        return lax.cond(index == 0, lambda: self._first_change(haemodynamics), of_mode)

    def _first_change(self, haemodynamics: Haemodynamics) -> tuple[Array, Array]:
        return haemodynamics.response(self.points)[..., None] * self.matrices, self.matrices

    def _corrections(self, haemodynamics: Haemodynamics, values: Array) -> Array:
        """(frequencies, modes, regions): the change in each mode's part of T when its pole is moved."""
        s = self.points[:, None]
        change = 1 / (s + SLOWEST_DECAY - 1j * values.imag) - 1 / (s - values)
        return change[..., None] * haemodynamics.response(values)

    def _changes_of(self, mode: Modes, haemodynamics: Haemodynamics) -> tuple[Array, Array]:
        """First-order perturbation: the projector P moves by P dJ S + S dJ P, and the eigenvalue by trace(P dJ)."""
        projector = jnp.outer(mode.right, mode.left)
        shifted = mode.value * jnp.eye(len(projector)) - self.rates + projector
        reduced = inverse(shifted) - projector

        def correction(parts: Array) -> Array:
            return self._corrections(haemodynamics, lax.complex(parts[:1], parts[1:]))[:, 0, :, None]

        parts = jnp.stack([mode.value.real, mode.value.imag])
        size, slopes = correction(parts), jax.jacfwd(correction)(parts)
        # Moving the pole is not holomorphic, so the eigenvalue and its conjugate each have a slope.
        along, across = ((slopes[..., 0] + sign * slopes[..., 1]) / 2 for sign in (-1j, 1j))
        lefts = size * reduced + along * projector, size * projector, across * jnp.outer(mode.right, mode.left.conj())
        rights = jnp.stack([projector, reduced, jnp.outer(mode.right.conj(), mode.left)])
        return jnp.stack(lefts), jnp.broadcast_to(rights[:, None], (PAIRS_PER_MODE, *self.matrices.shape))
