"""A smaller model as a prior on the full model's parameters."""

from collections.abc import Collection, Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from vbjax.core.belief import Belief, Layout
from vbjax.core.errors import listed
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.dcm.prior_changes import is_of_noise
from vbjax.dcm.prior_sets import ABSENT_LOG_CONNECTION
from vbjax.group.estimates import same_link, select
from vbjax.group.evidences import some
from vbjax.group.gaussians import Fixing

TWO_STATE_CONNECTIONS = (
    "A two-state DCM holds the logarithms of its connections, so an absent one lies far outside the full model's prior "
    "and reduction cannot reach it. Fit the smaller network with vb.fit_many."
)


def named_models(models: Any) -> dict[Hashable, Any]:
    models = dict(enumerate(models)) if isinstance(models, list | tuple) else models
    if not isinstance(models, Mapping) or not models:
        raise TypeError(f"Expected the reduced models by name, as in {{'null': model}}; got {models!r:.60}.")
    return dict(models)


def reduced_prior(full: Belief, name: Hashable, model: Any) -> Belief:
    """`model` is a DCM, a `vb.Model`, a prior, names to fix at zero, or a mapping of parameters to fixed values."""
    try:
        if isinstance(model, DCM):
            return _dcm_prior(model, full)
        if isinstance(model, Belief):
            return aligned(model, full.layout)
        if isinstance(model, Mapping):
            elements = select(full, list(model))
            return Fixing(elements, full.vector_with(model, "its values")[elements]).applied_to(full)
        if isinstance(model, str | list | tuple):
            elements = select(full, model)
            return Fixing(elements, np.zeros(len(elements))).applied_to(full)
        if not hasattr(model, "converted_priors"):
            raise TypeError(f"Model {name!r} must be a model or a list of parameters; got {type(model).__name__}.")
        if model.converted_priors.densities:
            raise ValueError(f"Its prior on {listed(model.converted_priors.densities)} is not a Gaussian.")
        return aligned(model.converted_priors.gaussian, full.layout, getattr(model, "per_run", ()))
    except ValueError as error:
        raise ValueError(f"Model {name!r} is not a reduction of the fitted model. {error}") from error


def _dcm_prior(model: DCM, full: Belief) -> Belief:
    if "C" not in full.layout.axes:
        raise ValueError("It is a DCM, and the fit is not.")
    prior = aligned(_own_prior(model, *full.layout.axes["C"]), full.layout)
    if model.two_state and (prior.vector[full.free] == ABSENT_LOG_CONNECTION).any():
        raise ValueError(TWO_STATE_CONNECTIONS)
    if not model.is_confined_to_modes or np.count_nonzero(full.covariance) == len(full.free):
        return prior
    # The full prior on A depends on the subject's data, so connections are removed from that prior itself.
    if len(extra := np.setdiff1d(prior.free, full.free)):
        raise ValueError(f"It frees {some(full.layout.labels[element] for element in extra)}.")
    removed = np.setdiff1d(full.free, prior.free)
    in_a = np.isin(removed, range(len(full.vector))[full.layout.slices["A"]])
    if in_a.any() and not np.array_equal(prior.vector, full.vector):
        raise ValueError("A is confined to the data's modes, so connections cannot be removed; fit with modes=None.")
    return Fixing(removed[~in_a], prior.vector[removed[~in_a]]).applied_to(full)


@lru_cache(maxsize=4096)
def _own_prior(model: DCM, regions: tuple[str, ...], inputs: tuple[str, ...]) -> Belief:
    if (len(model.regions or regions), len(model.inputs or inputs)) != model.c.shape:
        raise ValueError(f"It has no names, and its matrices do not fit {listed(regions)} and {listed(inputs)}.")
    if set(model.regions or regions) != set(regions):
        raise ValueError(f"Its regions are {listed(model.names[0])}, and the fit's are {listed(regions)}.")
    return priors.parameter_prior(model.replace(regions=model.regions or regions, inputs=model.inputs or inputs))


def aligned(belief: Belief, layout: Layout, per_run: Collection[str] = ()) -> Belief:
    """The same belief, with its elements where `layout` has them.

    Along a further leading axis, as for runs, a parameter has one shared value unless it is among `per_run`.
    """
    own = belief.layout
    if own is layout or (own.axes and own.axes == layout.axes):
        return belief
    if own.axes and layout.axes:
        return _by_label(belief, layout)
    if odd := sorted(own.shapes.keys() ^ layout.shapes.keys()):
        raise ValueError(
            f"Only one of the models has {listed(odd)}. To leave a parameter out, give it a number as its prior."
        )
    means, origins = belief.mean, own.split(np.arange(len(belief.vector)))
    for name, shape in layout.shapes.items():
        if not same_link(own.link(name), layout.link(name)):
            if np.isin(origins[name], belief.free).any():
                raise ValueError(f"The models transform {name!r} differently.")
            with np.errstate(all="ignore"):
                natural = np.broadcast_to(own.link(name)(means[name]), layout.link(name).natural_shape(shape))
                means[name] = np.asarray(layout.link(name).inverse(natural))
            if not np.isfinite(means[name]).all():
                raise ValueError(f"It fixes {name!r} at or beyond the edge of the other's prior; fit it instead.")
            origins[name] = np.full(shape, origins[name].flat[0])
        elif own.shapes[name] != shape[len(shape) - len(own.shapes[name]) :]:
            raise ValueError(f"{name!r} has shape {own.shapes[name]} in one model and {shape} in the other.")
    order = layout.join(origins).astype(int)
    copy = layout.join(
        {name: _copy_numbers(shape, origins[name].size) * (name in per_run) for name, shape in layout.shapes.items()}
    )
    covariance = belief.covariance_of(order) * (copy[:, None] == copy)
    return Belief.from_full(layout, layout.join(means), covariance)


def _copy_numbers(shape: tuple[int, ...], size: int) -> Any:
    return np.arange(np.prod(shape, dtype=int)).reshape(shape) // max(size, 1)


def _by_label(belief: Belief, layout: Layout) -> Belief:
    """For DCMs, where a model that does not mention an input has zeros for it."""
    places = {label: place for place, label in enumerate(belief.layout.labels)}
    used = [*belief.labels, *np.compress(belief.vector != 0, belief.layout.labels).tolist()]
    if extra := sorted(set(used) - set(layout.labels)):
        raise ValueError(f"The other model has no {some(extra)}.")
    order = [places.get(label, -1) for label in layout.labels]
    covariance = block_diag(belief.full_covariance, 0)
    return Belief.from_full(layout, np.r_[belief.vector, 0][order], covariance[np.ix_(order, order)])


def require_same_equations(full: Any, name: Hashable, model: Any) -> None:
    """Reduction changes priors alone, so a model with other functions or noise would get another model's evidence."""
    parts = []
    if isinstance(full, DCM) and isinstance(model, DCM):
        parts = _dcm_differences(full, model)
    elif hasattr(full, "observe") and hasattr(model, "observe"):
        parts = _model_differences(full, model)
    if parts:
        raise ValueError(
            f"Model {name!r} is not a reduction of the fitted model: it differs in {listed(parts)}, and not only in "
            "its priors. Fit it with vb.fit_many."
        )


def in_prior_set_of(full: Any, model: Any) -> Any:
    """The sets differ in the noise, and a reduction keeps the full fit's."""
    is_other = isinstance(full, DCM) and isinstance(model, DCM) and model.spectral and model.priors != full.priors
    return model.replace(priors=full.priors) if is_other else model


def _dcm_differences(full: DCM, model: DCM) -> list[str]:
    fields = ["two_state", "stochastic", "spectral", "order", "frequencies", "response_names", "integration"]
    parts = [field for field in fields if getattr(full, field) != getattr(model, field)]
    noise = [set(filter(is_of_noise, own.prior_changes)) for own in (full, model)]
    return parts + ["noise"] * (not noise[1] <= noise[0])


def _model_differences(full: Any, model: Any) -> list[str]:
    parts = [part for part in ("observe", "evolve", "initial") if not _alike(getattr(full, part), getattr(model, part))]
    noise = [
        {source: (type(kind), getattr(kind, "stated_prior", None)) for source, kind in own.sources.items()}
        for own in (full, model)
    ]
    parts += ["sources"] * (noise[0] != noise[1])
    if getattr(full, "state_noise_prior", None) != getattr(model, "state_noise_prior", None):
        parts.append("state_precision")
    if not set(getattr(model, "per_run", ())) <= set(getattr(full, "per_run", ())):
        parts.append("per_run")
    return parts


def _alike(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if not (callable(first) and callable(second)):
        return not callable(first) and not callable(second) and np.array_equal(first, second)
    return hasattr(first, "__code__") and hasattr(second, "__code__") and _recipe(first) == _recipe(second)


def _recipe(function: Any) -> tuple[Any, ...]:
    """The code, with the plain values that it has captured."""
    code = function.__code__
    captured = [*(cell.cell_contents for cell in function.__closure__ or ()), *(function.__defaults__ or ())]
    constants = [getattr(value, "co_code", value) for value in code.co_consts]
    return code.co_code, constants, code.co_names, [value for value in captured if np.isscalar(value)]
