"""Priors that are not Gaussian, as a correction to the Gaussians that stand in for them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.priors import log_density
from vbjax.inference.problem import Axes, Terms
from vbjax.inference.user.tracing import Traced, trace


@jax.tree_util.register_static
@dataclass(frozen=True)
class _Function:
    call: Traced


class Densities(NamedTuple):
    function: _Function  # of the whole unconstrained vector
    axes: Axes
    stand_ins: Any  # (coordinates,): the variance of each stand-in; zero elsewhere

    @classmethod
    def of(cls, densities: dict[str, Any], prior: Belief, axes: Axes, variances: Floats) -> "Densities":
        def total(vector: Array) -> Any:
            values = prior.layout.split(vector)
            return sum(log_density(density, values[name]) for name, density in densities.items())

        has_density = prior.layout.join({name: name in densities for name in prior.layout.shapes})
        stand_ins = np.where(has_density @ axes.directions**2 > 0.5, variances, 0)
        return cls(_Function(trace(total, prior.vector)), axes, stand_ins)

    def terms(self, coordinates: Array) -> tuple[Terms, Terms]:
        density: Callable[[Array], Array] = lambda at: self.function.call(self.axes(at))  # noqa: E731
        # A heavy tail is convex, and a Gaussian cannot follow that; there the prior adds no curvature.
        sizes, directions = jnp.linalg.eigh(-jax.hessian(density)(coordinates))
        curvature = (directions * jnp.maximum(sizes, 0)) @ directions.T
        return Terms(*jax.value_and_grad(density)(coordinates), curvature), without_stand_ins(
            self.stand_ins, coordinates
        )


def without_stand_ins(variances: Array, coordinates: Array) -> Terms:
    """Cancels the Gaussian prior that the driver puts on the coordinates with these variances."""
    precision = jnp.where(variances > 0, 1 / variances, 0)
    density = jnp.where(precision > 0, jnp.log(precision / (2 * jnp.pi)) - precision * coordinates**2, 0).sum() / 2
    return Terms(-density, precision * coordinates, -jnp.diag(precision))
