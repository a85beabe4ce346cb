"""One inversion, as arrays. A model family builds these; the driver and the batches see nothing else.

Zeros are harmless in every array here, so problems of different sizes are made alike by padding with zeros.
The search moves in the prior's principal axes, where the prior is N(0, diag(variances)).
"""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.core.belief import Belief
from vbjax.core.noise import Precision
from vbjax.inference.precisions import PrecisionPriors

CONFOUND_PRECISION = 1e-8  # SPM's prior on confound weights, which counts in F


class Terms(NamedTuple):
    """A part of the log joint density that no noise precision of a block weighs."""

    value: Array
    gradient: Array
    curvature: Array


class Linearisation(NamedTuple):
    predictions: tuple[Array, ...]  # per block: (precisions, samples)
    jacobians: tuple[Any, ...]  # per block: (precisions, samples, coordinates), or its `Gram` ready made
    terms: tuple[Terms, ...] = ()  # the rest of the log joint density, such as discrete sources
    extras: Any = None  # whatever the family wants kept from the best point


class Prediction(NamedTuple):
    """A `Linearisation` without the derivatives."""

    predictions: tuple[Array, ...]
    value: Array  # of all the terms
    extras: Any = None


class Predictor(Protocol):
    """A pytree that holds a model."""

    def predict(self, coordinates: Array, design: Any) -> Prediction:
        """Cheap, and differentiable in the coordinates in reverse mode."""

    def linearise(self, coordinates: Array, design: Any) -> Linearisation: ...

    def report(self, coordinates: Array, covariance: Array, extras: Any, design: Any) -> Any:
        """What the family's result needs, computed once at the answer."""


class Block(NamedTuple):
    """Series of equal length, each with its own noise precision and its own weights on the confounds.

    The samples may take several axes, such as runs and steps, each padded on its own.
    """

    values: Any  # (precisions, samples), zero where not observed
    observed: Any  # (precisions, samples)
    confounds: Any  # (precisions, samples, confounds), with orthogonal columns

    @classmethod
    def of(cls, values: Floats, samples: int, confounds: Floats) -> "Block":
        """From series with NaN in their gaps and confounds with time first, both padded to `samples`."""
        observed = ~np.isnan(values)
        by_gaps = {seen.tobytes(): seen for seen in observed}
        bases = {gaps: _orthogonal(confounds * seen[:, None]) for gaps, seen in by_gaps.items()}
        shape = (samples, padded_size(confounds.shape[1], multiple=4))
        rotated = np.stack([pad(bases[seen.tobytes()], shape) for seen in observed])
        shape = (len(values), samples)
        return cls(pad(np.where(observed, values, 0), shape), pad(observed, shape), rotated)

    def flattened(self) -> "Block":
        count, samples = len(self.values), self.values[0].size
        return Block(
            self.values.reshape(count, samples),
            self.observed.reshape(count, samples),
            self.confounds.reshape(count, samples, self.confounds.shape[-1]),
        )


def _orthogonal(confounds: Floats) -> Floats:
    """A rotation, which changes nothing under an isotropic prior. Redundant columns are dropped."""
    left, sizes, _ = np.linalg.svd(confounds, full_matrices=False)
    return (left * sizes)[:, sizes > sizes.max(initial=0) * max(confounds.shape) * np.finfo(float).eps]


class Axes(NamedTuple):
    """The map from coordinates to a family's parameters: `offset + directions @ coordinates`."""

    offset: Any
    directions: Any

    def __call__(self, coordinates: Array) -> Array:
        return self.offset + self.directions @ coordinates

    def at(self, points: Array) -> Array:
        """For (coordinates, points), with the points along a last axis."""
        return self.offset[..., None] + self.directions @ points

    def of(self, elements: Any) -> "Axes":
        return Axes(self.offset[elements], self.directions[elements])


def search_space(prior: Belief, multiple: int, spare: int = 0) -> tuple[Axes, Floats]:
    """The prior's principal axes and their variances, with `spare` more, padded to a multiple of `multiple`."""
    directions, variances = prior.principal_axes
    size = padded_size(len(variances) + spare, multiple)
    placed = np.zeros((len(prior.vector), size))
    placed[prior.free, : len(variances)] = directions
    return Axes(prior.vector, placed), pad(variances, (size,))


def nuisance_axes(nuisance: Belief, variances: Floats, first: int) -> tuple[Axes, Floats]:
    """Gives independent priors the spare coordinates from `first` on. Also gives the variances, with theirs."""
    places, variances = first + np.arange(len(nuisance.free)), variances.copy()
    directions = np.zeros((len(nuisance.vector), len(variances)))
    directions[nuisance.free, places], variances[places] = 1, np.diag(nuisance.covariance)
    return Axes(nuisance.vector, directions), variances


class Start(NamedTuple):
    coordinates: Any
    log_precision: Any


class Problem(NamedTuple):
    """Problems in a study share these parts by identity, and a shared part is prepared and sent once."""

    predictor: Predictor
    design: Any
    blocks: tuple[Block, ...]
    variances: Any  # (coordinates,)
    precision_priors: PrecisionPriors
    start: Start


class Task(NamedTuple):
    """A problem, with what the host needs to schedule it and to name its results."""

    problem: Problem
    prior: Belief
    noise_prior: dict[str, Precision]
    working_bytes: int  # roughly what one evaluation needs; similar sizes are batched together
    is_small: bool  # whether it has no matrix large enough for LAPACK, so that a CPU can vectorise it
    finish: Callable[..., Any]  # (the report, **the fields common to all fits) -> a fit
    # The prior of further coordinates that belong to the noise. Their posterior goes to `finish` under this name.
    nuisance: Belief | None = None
