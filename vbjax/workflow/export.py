"""`to_arviz`: a fit or samples, for ArviZ's summaries, plots and cross-validation."""

import math
import warnings
from collections.abc import Iterator
from importlib.metadata import version
from typing import Any

import numpy as np
import xarray as xr

import vbjax
from vbjax.core.arrays import Floats, Shape
from vbjax.core.errors import FitWarning, require_count
from vbjax.core.fit import Fit
from vbjax.core.threads import on_one_thread
from vbjax.inference.sampling.target import Target
from vbjax.workflow.draws import Draws
from vbjax.workflow.reopening import require_answer, require_fit, task_of
from vbjax.workflow.replicates import replicates
from vbjax.workflow.sampling import Samples

CHAINS = 4  # a fit's draws are independent, and are split only because ArviZ's diagnostics need several chains
MOST_VALUES = 2**27  # draws x observations
SAMPLING = ("chain", "draw")


@on_one_thread
def to_arviz(result: Any, *, draws: int = 1000, seed: int = 0, predictive: bool = True) -> Any:
    """An `InferenceData` under ArviZ 0.x, and a `DataTree` under 1.x.

    It holds the posterior and the prior in the units of `summary`, the observed data, predictive draws from both, and
    the pointwise log likelihood. Fixed elements and missing observations are left out.

    Args:
        result: a fit, or the result of `vb.sample`.
        draws: how many to take from the prior, and from a fit's Gaussian posterior.
        predictive: whether to include the groups that have a value for every draw and observation.
    """
    require_count("draws", draws, 4 * CHAINS)
    random, groups, fit = np.random.default_rng(seed), {}, result.fit if isinstance(result, Samples) else result
    require_fit(fit, "to_arviz")
    require_answer(fit)
    if isinstance(result, Samples):
        posterior = result.draws
        groups["sample_stats"] = xr.Dataset({name: (SAMPLING, own) for name, own in result.statistics.items()})
    else:
        posterior = Draws.of_laplace(fit, (CHAINS, draws // CHAINS), random)
    groups |= {"posterior": _parameters(posterior), "observed_data": _by_source(fit, fit.data.observations, ())}

    if fit.model is None:
        warnings.warn(
            "Only the posterior and the data are exported; for the rest, load the fit with vb.load(path, model=...).",
            FitWarning,
            stacklevel=3,
        )
        return _for_arviz(groups)
    task, shape = task_of(fit), posterior.vectors.shape[:2]
    prior = Draws.of_prior(fit, task, (1, draws), random)
    groups["prior"] = _parameters(prior)
    if predictive:
        if (
            size := max(draws, math.prod(shape)) * sum(own.size for own in fit.data.observations.values())
        ) > MOST_VALUES:
            raise ValueError(
                f"Predictive draws would hold {size:,} values, over the limit of {MOST_VALUES:,}; take fewer draws, or "
                "pass predictive=False."
            )
        target = Target(task)
        after, before = (replicates(own.flattened(), target, random, own is posterior) for own in (posterior, prior))
        groups["log_likelihood"] = _log_likelihood(fit, after.log_likelihood, shape)
        groups["posterior_predictive"] = _by_source(fit, after.values, shape)
        groups["prior_predictive"] = _by_source(fit, before.values, (1, draws))
    return _for_arviz(groups)


def _for_arviz(groups: dict[str, xr.Dataset]) -> Any:
    for name, group in groups.items():
        numbered = group.assign_coords({axis: np.arange(group.sizes[axis]) for axis in SAMPLING if axis in group.dims})
        groups[name] = numbered.assign_attrs(inference_library="vbjax", inference_library_version=vbjax.__version__)
    if not version("arviz").startswith("0."):
        return xr.DataTree.from_dict(groups)
    import arviz  # takes seconds

    return arviz.InferenceData(**groups)  # type: ignore[arg-type, unused-ignore]


def _parameters(draws: Draws) -> xr.Dataset:
    """A variable per parameter. Its estimated elements lie along one dimension, under their labels in the summary."""
    names, grouped = draws.fit.posterior.layout.shapes, {}  # type: ignore[var-annotated]
    for label, values in draws.elements.items():
        name, _, place = (label, "", "") if label in names else label.removesuffix("]").partition("[")
        # A user's parameter may be called "precision", as the noise's is.
        is_noise = name == "precision" and place in draws.noise and name in names
        grouped.setdefault("noise_precision" if is_noise else _variable(name), {})[place] = values
    return xr.Dataset(
        {
            name: xr.DataArray(own[""], dims=SAMPLING)
            if "" in own
            else xr.DataArray(
                np.stack(list(own.values()), -1), {f"{name}_element": list(own)}, (*SAMPLING, f"{name}_element")
            )
            for name, own in grouped.items()
        }
    )


def _variable(name: str) -> str:
    """netCDF takes a slash for a folder, and a variable cannot share its name with a dimension."""
    return name.replace("/", "_") + "_" * (name in SAMPLING)


def _axes(fit: Fit, name: str, shape: Shape) -> dict[str, Any]:
    """The coordinates of one source's values."""
    data: Any = fit.data
    if name not in data.observations:
        return {"frequency": fit.frequencies}  # type: ignore[attr-defined]
    if hasattr(data, "regions"):
        return (
            {"scan": np.arange(shape[0]), "region": list(data.regions)}
            if len(shape) == 2
            else {"trial": np.arange(shape[0])}
        )
    names = ["step", *(f"{_variable(name)}_axis{index}" for index in range(1, len(shape)))]
    return dict(zip(names, map(np.arange, shape), strict=True))


def _seen(fit: Fit, name: str, shape: Shape) -> Any:
    """Which of the first `shape` axes of a source hold an observation."""
    if name not in fit.data.observations:
        return np.ones(shape, bool)
    return ~np.isnan(fit.data.observations[name]).reshape(*shape, -1).any(axis=-1)


def _labels(axes: dict[str, Any], seen: Any) -> list[str]:
    return [",".join(str(own[at]) for own, at in zip(axes.values(), place, strict=True)) for place in np.argwhere(seen)]


def _arrays(fit: Fit, by_source: dict[str, Floats], leading: Shape) -> Iterator[tuple[str, xr.DataArray]]:
    """ArviZ cannot skip a gap, so a source that has any gets a dimension of its own, over what was observed."""
    for name, values in by_source.items():
        shape = values.shape[bool(leading) :]
        axes, seen, values = _axes(fit, name, shape), _seen(fit, name, shape), values.reshape(*leading, *shape)
        if not seen.all():
            rows = seen.reshape(len(seen), -1)
            (first, steps), *others = axes.items()
            if (rows == rows[:, :1]).all():
                axes = {f"{_variable(name)}_{first}": steps[rows[:, 0]], **dict(others)}
                values = values.compress(rows[:, 0], len(leading))
            else:
                axes, values = {f"{_variable(name)}_observation": _labels(axes, seen)}, values[..., seen]
        yield _variable(name) + "_" * (name in axes), xr.DataArray(values, axes, (*SAMPLING[: len(leading)], *axes))


def _by_source(fit: Fit, by_source: dict[str, Floats], leading: Shape) -> xr.Dataset:
    """Discrete sources are integers, which is how ArviZ tells them."""
    kinds = [fit.families.get(name) in ("bernoulli", "categorical") for name in by_source]
    arrays = zip(_arrays(fit, by_source, leading), kinds, strict=True)
    return xr.Dataset(
        {name: own.astype(int) if is_discrete else own.where(np.isfinite(own)) for (name, own), is_discrete in arrays}
    )


def _log_likelihood(fit: Fit, by_source: dict[str, Floats], leading: Shape) -> xr.Dataset:
    """ArviZ cross-validates one variable, so several sources are joined."""
    if len(by_source) == 1:
        return xr.Dataset(dict(_arrays(fit, by_source, leading)))
    parts, labels, sources = [], [], []
    for name, values in by_source.items():
        seen = _seen(fit, name, values.shape[1:])
        parts.append(values[:, seen])
        labels += [f"{name}[{label}]" for label in _labels(_axes(fit, name, seen.shape), seen)]
        sources += [name] * int(seen.sum())
    joined = np.concatenate(parts, axis=1).reshape(*leading, -1)
    return xr.Dataset(
        {"all": ((*SAMPLING, "observation"), joined)}, {"observation": labels, "source": ("observation", sources)}
    )
