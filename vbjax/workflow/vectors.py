"""Many parameter vectors at once: drawn from a belief or a prior, and put in natural units."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from vbjax.core.arrays import Floats, Shape
from vbjax.core.belief import Belief
from vbjax.core.noise import Precision


def shifted(belief: Belief, shifts: Floats) -> Floats:
    vectors = np.tile(belief.vector, (*shifts.shape[:-1], 1))
    vectors[..., belief.free] += shifts
    return vectors


def natural(belief: Belief, vectors: Floats) -> dict[str, Floats]:
    layout, leading = belief.layout, vectors.shape[:-1]
    return {
        name: np.asarray(layout.link(name)(vectors[..., layout.slices[name]].reshape(leading + shape)))
        for name, shape in layout.shapes.items()
    }


def by_element(belief: Belief, vectors: Floats) -> dict[str, Floats]:
    """Every element in natural units, under its label."""
    found, leading = dict[str, Floats](), vectors.shape[:-1]
    for name, values in natural(belief, vectors).items():
        labels = belief.layout.element_labels(name, values.shape[len(leading) :])
        found |= dict(zip(labels, np.moveaxis(values.reshape(*leading, -1), -1, 0), strict=True))
    return found


def gaussian_draws(belief: Belief, shape: Shape, random: np.random.Generator) -> Floats:
    directions, variances = belief.principal_axes
    return shifted(belief, random.standard_normal((*shape, len(variances))) * np.sqrt(variances) @ directions.T)


def precision_draws(precision: Precision, shape: Shape, random: np.random.Generator) -> Floats:
    first, second = precision.parameters
    if precision.family == "gamma":
        # A vague Gamma puts much of its mass under the smallest float.
        return np.maximum(random.gamma(first, 1 / second, shape), np.finfo(float).tiny ** 0.5)
    # SPM's files hold no variance for a precision, which then stays at its estimate.
    return precision.value * np.exp(np.sqrt(np.nan_to_num(second)) * random.standard_normal(shape))


def prior_draws(model: Any, prior: Belief, shape: Shape, random: np.random.Generator) -> Floats:
    """Unconstrained vectors from the model's own priors, for some of which `prior` may hold only a stand-in."""
    densities = model.converted_priors.densities if hasattr(model, "converted_priors") else {}
    return redrawn(prior, gaussian_draws(prior, shape, random), densities, random)


def redrawn(prior: Belief, vectors: Floats, wanted: Mapping[str, Any], random: np.random.Generator) -> Floats:
    """With these parameters drawn afresh, each from a distribution or a value in natural units. Fixed elements stay."""
    layout, leading, changed = prior.layout, vectors.shape[:-1], vectors.copy()
    for name, given in wanted.items():
        link, place = layout.link(name), layout.slices[name]
        shape = (*leading, *link.natural_shape(layout.shapes[name]))
        try:
            if hasattr(given, "event_shape"):
                batch = shape[len(leading) : len(shape) - len(given.event_shape)]
                values = given.expand(batch).sample(jax.random.key(random.integers(2**62)), leading)
            elif hasattr(given, "loc") and hasattr(given, "scale"):
                values = given.loc + given.scale * random.standard_normal(shape)
            else:
                values = np.broadcast_to(np.asarray(given, float), shape[len(leading) :]) + np.zeros(shape)
            with np.errstate(all="ignore"):
                changed[..., place] = np.asarray(link.inverse(values.reshape(shape))).reshape(*leading, -1)
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"Parameter {name!r} has shape {shape[len(leading) :]}, and cannot be drawn: {error}"
            ) from None
        if not np.isfinite(changed[..., np.intersect1d(prior.free, np.arange(place.start, place.stop))]).all():
            raise ValueError(f"Some values given for {name!r} are not inside its prior's range.")
    return shifted(prior, (changed - prior.vector)[..., prior.free])
