"""A Gaussian over named parameters: a prior or a posterior, in unconstrained space."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
from scipy.linalg.lapack import dgejsv

from vbjax.core.arrays import Floats, Integers, Shape, as_floats
from vbjax.core.errors import require_known
from vbjax.core.links import Link


@dataclass(frozen=True, eq=False)
class Layout:
    """Where each named parameter lies in one flat vector, in the user's order."""

    shapes: dict[str, Shape]
    links: dict[str, Link] = field(default_factory=dict)
    axes: dict[str, tuple[tuple[str, ...], ...]] = field(default_factory=dict)  # names along each axis, if any

    @cached_property
    def slices(self) -> dict[str, slice]:
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        return {name: slice(ends[index], ends[index + 1]) for index, name in enumerate(self.shapes)}

    @cached_property
    def labels(self) -> list[str]:
        return [label for name, shape in self.shapes.items() for label in self.element_labels(name, shape)]

    def element_labels(self, name: str, shape: Shape) -> list[str]:
        axes = self.axes.get(name) or [list(map(str, range(size))) for size in shape]
        places = (",".join(axis[at] for axis, at in zip(axes, index, strict=True)) for index in np.ndindex(shape))
        return [f"{name}[{place}]" if shape else name for place in places]

    def matching(self, name: str) -> list[int]:
        """The elements that a name ("B"), a label ("B[V5,V1,motion]") or a pattern ("B[*,*,motion]") picks out."""
        if name in self.slices:
            return list(range(len(self.labels))[self.slices[name]])
        pattern = re.compile(re.escape(str(name)).replace(r"\*", ".*").replace(r",\ ", ", ?"))
        return [element for element, label in enumerate(self.labels) if pattern.fullmatch(label)]

    def link(self, name: str) -> Link:
        return self.links.get(name, Link())

    def split(self, vector: Any) -> dict[str, Any]:
        return {name: vector[self.slices[name]].reshape(shape) for name, shape in self.shapes.items()}

    def join(self, values: Mapping[str, Any]) -> Floats:
        parts = [np.broadcast_to(values[name], shape).ravel() for name, shape in self.shapes.items()]
        return np.concatenate([np.zeros(0), *parts])

    def natural(self, vector: Any) -> dict[str, Any]:
        return {name: self.link(name)(value) for name, value in self.split(vector).items()}


@dataclass(frozen=True, eq=False, repr=False)
class Belief:
    """`vector` is the mean of every element. `covariance` covers those listed in `free`; the rest are fixed."""

    layout: Layout
    vector: Floats
    free: Integers
    covariance: Floats

    @classmethod
    def from_full(cls, layout: Layout, vector: Floats, covariance: Floats) -> "Belief":
        """From a covariance over every element, or from their variances."""
        free = np.flatnonzero(covariance if covariance.ndim == 1 else np.diag(covariance))
        return cls(
            layout, vector, free, np.diag(covariance[free]) if covariance.ndim == 1 else covariance[free][:, free]
        )

    @property
    def mean(self) -> dict[str, Floats]:
        return self.layout.split(self.vector.copy())

    @property
    def sd(self) -> dict[str, Floats]:
        return self.layout.split(np.sqrt(self.variances))

    @property
    def variances(self) -> Floats:
        """Of every element."""
        variances = np.zeros(len(self.vector))
        variances[self.free] = np.diag(self.covariance)
        return variances

    @property
    def labels(self) -> list[str]:
        """The names of the free elements, in the order of `covariance`."""
        return [self.layout.labels[index] for index in self.free]

    @property
    def correlation(self) -> Floats:
        sd = np.sqrt(np.diag(self.covariance))
        return self.covariance / np.outer(sd, sd)

    @property
    def full_covariance(self) -> Floats:
        return self.covariance_of(np.arange(len(self.vector)))

    def covariance_of(self, elements: Integers) -> Floats:
        """Of these elements, fixed or free. In a large network most are fixed, and `full_covariance` is huge."""
        rows = np.full(len(self.vector), -1)
        rows[self.free] = np.arange(len(self.free))
        rows, found = rows[elements], np.zeros((len(elements), len(elements)))
        found[np.ix_(rows >= 0, rows >= 0)] = self.covariance[np.ix_(rows[rows >= 0], rows[rows >= 0])]
        return found

    @cached_property
    def principal_axes(self) -> tuple[Floats, Floats]:
        """Orthonormal directions (free elements, directions) in which the parameters vary, and each one's variance."""
        variances = np.diag(self.covariance)
        if np.count_nonzero(self.covariance) == len(variances):
            return np.eye(len(variances)), variances
        # By way of the correlations and a Jacobi SVD, which stay accurate however much the parameters' units differ.
        sizes, directions = np.linalg.eigh(self.correlation)
        root = (np.sqrt(variances)[:, None] * directions * np.sqrt(np.abs(sizes)))[:, sizes > 1e-12 * sizes[-1]]
        lengths, directions, _, scaling, *_ = dgejsv(root, joba=2, jobv=3)
        return directions[:, : root.shape[1]], (lengths * scaling[0] / scaling[1]) ** 2

    def divergence_from(self, prior: "Belief") -> float:
        """KL(self | prior), within the directions that the prior leaves free."""
        directions, variances = prior.principal_axes
        whiten = directions / np.sqrt(variances)
        covariance = whiten.T @ self.covariance_of(prior.free) @ whiten
        shift = (self.vector - prior.vector)[prior.free] @ whiten
        return float(np.trace(covariance) + shift @ shift - len(shift) - np.linalg.slogdet(covariance)[1]) / 2

    def vector_with(self, parameters: Mapping[str, Any], where: str) -> Floats:
        """The mean, with `parameters` (in natural units) put in their places."""
        if not isinstance(parameters, Mapping):
            raise TypeError(f"{where} must map parameter names to values; got {type(parameters).__name__}.")
        require_known(parameters, self.layout.shapes, "parameter", where)
        values = self.mean
        for name, given in parameters.items():
            value, link = as_floats(given, f"Parameter {name!r}"), self.layout.link(name)
            expected = link.natural_shape(self.layout.shapes[name])
            if value.shape not in (expected, ()):
                raise ValueError(f"Parameter {name!r} in {where} has shape {value.shape}; expected {expected}.")
            with np.errstate(all="ignore"):
                values[name] = np.asarray(link.inverse(np.broadcast_to(value, expected)))
            if not np.isfinite(values[name]).all():
                raise ValueError(f"Parameter {name!r} in {where} is {given}, which is not inside its prior's range.")
        return self.layout.join(values)

    def __repr__(self) -> str:
        return f"Belief({len(self.free)} free elements of {self.layout.shapes})"
