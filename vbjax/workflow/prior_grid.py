"""The priors that a search tries. Each is the fitted prior with some variances multiplied, or with other noise."""

from collections.abc import Mapping, Sequence
from fractions import Fraction
from numbers import Real
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers
from vbjax.core.belief import Belief
from vbjax.core.errors import require_known
from vbjax.core.fit import Fit
from vbjax.core.noise import DEFAULT_LOG_PRECISION_VARIANCE
from vbjax.dcm.model import DCM
from vbjax.dcm.prior_changes import CLASSES, Change, changed_parameters, is_of_noise
from vbjax.dcm.prior_sets import DEFAULT_PRIORS
from vbjax.dcm.priors import parameter_prior

Value = float | str  # a factor on a variance, or the name of a noise model
Choice = tuple[tuple[str, Value], ...]  # what differs from the fitted prior, in the grid's order
Grid = dict[str, tuple[Value, ...]]

AS_FITTED = "as fitted"
FACTORS = (1 / 16, 1 / 4, 1.0, 4.0, 16.0)
DCM_CLASSES = ("self_connections", "connections", "haemodynamics")
POWER_LAWS = ("shared_noise", "regional_noise")
NOISE = "noise"


def grid_for(fits: Sequence[Fit], given: Mapping[str, Any] | None) -> Grid:
    """Every axis includes the value that leaves the fitted prior alone."""
    first = fits[0].model
    if given is None:
        names = DCM_CLASSES if isinstance(first, DCM) else [name for fit in fits for name in fit.prior.layout.shapes]
        given = {NOISE: list(_noise_models(first))} if _noise_models(first) else {}
        given |= dict.fromkeys([*names, *POWER_LAWS * getattr(first, "spectral", False)], FACTORS)
        given = {name: values for name, values in given.items() if _is_noise(first, name) or _is_free(fits, name)}
    if not isinstance(given, Mapping) or not given:
        raise ValueError(f"grid must map priors to factors on their variance, as in {{'B': [0.25, 4]}}; got {given!r}.")
    grid: Grid = {}
    for name, listed_values in given.items():
        values: list[Any] = [listed_values] if np.isscalar(listed_values) else list(listed_values)
        if _is_noise(first, name):
            require_known(values, _noise_models(first), "noise model", "the grid")
            grid[name] = (AS_FITTED, *(value for value in dict.fromkeys(values) if not _has_noise(first, value)))
            continue
        if not _is_free(fits, name):
            changed_parameters(fits[0].prior, [(name, None, None)] * (isinstance(first, DCM) or name not in CLASSES))
            raise ValueError(f"No fit estimates {name!r}, so it has no prior to search over.")
        if not values or not all(isinstance(value, Real) and 0 < float(value) < np.inf for value in values):
            raise ValueError(f"The grid of {name!r} must list positive factors on its variance; got {listed_values!r}.")
        grid[name] = tuple(sorted({1.0, *map(float, values)}))
    return grid


def moved(choice: Choice, grid: Grid, name: str, value: Value) -> Choice:
    values = dict(choice) | {name: value}
    return tuple((axis, values[axis]) for axis in grid if values.get(axis, 1.0) not in (1.0, AS_FITTED))


def describe(value: Value) -> str:
    if isinstance(value, str):
        return value
    return f"1/{1 / value:g}" if value < 1 and Fraction(1 / value).denominator == 1 else f"{value:g}"


def label(choice: Choice) -> str:
    parts = (f"{name}{': ' if isinstance(value, str) else ' x '}{describe(value)}" for name, value in choice)
    return ", ".join(parts) or AS_FITTED


def model_under(fit: Fit, choice: Choice) -> Any:
    """The fit's model with these priors."""
    model = fit.model
    for name, value in choice:
        if isinstance(value, str):
            model = _with_noise(model, value)
        elif isinstance(model, DCM):
            changes = _scaled(parameter_prior(model), name, value)
            model = model.replace(prior_changes=model.prior_changes + changes) if changes else model
        else:
            model = _with_scaled(model, name, value)
    return model


def _with_scaled(model: Any, name: str, factor: float) -> Any:
    """A `vb.Model` whose `priors` say what it now assumes, so that it can be read and changed like any other."""
    prior = model.converted_priors.gaussian
    factors = np.ones(len(prior.vector))
    factors[elements(prior, name)] = np.sqrt(factor)
    changed = {own: scales for own, scales in prior.layout.split(factors).items() if (scales != 1).any()}
    return model.with_priors(**{own: _widened(model.priors[own], scales) for own, scales in changed.items()})


def _widened(prior: Any, factors: Floats) -> Any:
    """A Gaussian, or a transform of one, with each element's standard deviation multiplied."""
    import numpyro.distributions as dist  # which a DCM does without

    if isinstance(prior, dist.TransformedDistribution):
        return dist.TransformedDistribution(_widened(prior.base_dist, factors), prior.transforms)
    if isinstance(prior, dist.Independent | dist.ExpandedDistribution):
        return _widened(prior.base_dist, factors)
    if isinstance(prior, dist.MultivariateNormal):
        return dist.MultivariateNormal(prior.loc, scale_tril=factors[..., None] * prior.scale_tril)
    return type(prior)(prior.loc, prior.scale * factors)


def own_prior(fit: Fit) -> Belief:
    """Of one run, and before any confinement to the data's modes."""
    return parameter_prior(fit.model) if isinstance(fit.model, DCM) else fit.model.converted_priors.gaussian


def elements(prior: Belief, name: str) -> Integers:
    """The free ones that a class, a parameter, a label or a pattern picks out."""
    if not (prior.layout.matching(name) or (name in CLASSES and "A" in prior.layout.axes)):
        return np.zeros(0, int)
    if name in prior.layout.labels and name not in prior.labels:
        return np.zeros(0, int)
    return np.setdiff1d(prior.free, changed_parameters(prior, [(name, None, 0.0)]).free)


def _is_free(fits: Sequence[Fit], name: str) -> bool:
    return any(len(elements(own_prior(fit), name)) for fit in fits)


def _scaled(prior: Belief, name: str, factor: float) -> tuple[Change, ...]:
    """One change if the elements share a variance, and otherwise one for each."""
    chosen = elements(prior, name)
    variances = (prior.variances[chosen] * factor).tolist()
    if len(set(variances)) == 1:
        return ((name, None, variances[0]),)
    return tuple((prior.layout.labels[at], None, variance) for at, variance in zip(chosen, variances, strict=True))


def _is_noise(model: Any, name: str) -> bool:
    return name == NOISE and isinstance(model, DCM)


def _noise_models(model: Any) -> dict[str, tuple[str, dict[str, Any]]]:
    """By name, a prior set and changes to it. All give evidences for the same data."""
    if not isinstance(model, DCM) or (model.spectral and model.priors != "spm"):
        return {}
    if model.spectral:
        return {"spm": ("spm", {}), "estimated": ("spm", {NOISE: {"variance": DEFAULT_LOG_PRECISION_VARIANCE}})}
    if model.stochastic:
        return {"spm": ("spm", {}), "estimated": (DEFAULT_PRIORS, {})}
    return {
        "spm": ("spm", {}),
        "white": (DEFAULT_PRIORS, {"autocorrelation": 0}),
        "autocorrelated": (DEFAULT_PRIORS, {}),
    }


def _with_noise(model: DCM, name: str) -> DCM:
    kept = tuple(change for change in model.prior_changes if not is_of_noise(change))
    return model.replace(prior_changes=kept, stored_noise_prior=None).with_priors(*_noise_models(model)[name])


def _has_noise(model: DCM, name: str) -> bool:
    described = [
        (own.priors, own.priors == "spm" and own.stored_noise_prior, set(own.prior_changes))
        for own in (model, _with_noise(model, name))
    ]
    return described[0] == described[1]
