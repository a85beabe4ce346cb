"""Priors on parameters, and their conversion to one Gaussian in unconstrained space."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
import numpyro.distributions as dist
from scipy.linalg import block_diag

from vbjax.core.arrays import Floats, as_floats
from vbjax.core.belief import Belief, Layout
from vbjax.core.links import Link

STAND_IN_DRAWS = 4096
MOST_SHOWN = 8  # elements of a prior's argument
NORMAL_INTERQUARTILE_RANGE = 1.349


@dataclass(frozen=True, eq=False)
class Normal:
    """Independent Gaussians with mean `loc` and standard deviation `scale`. A scale of zero fixes an element."""

    loc: Any = 0.0
    scale: Any = 1.0


class LogitNormal(dist.TransformedDistribution):
    """A value in (0, 1) whose logit is Gaussian."""

    def __init__(self, loc: Any = 0.0, scale: Any = 1.0) -> None:
        super().__init__(dist.Normal(loc, scale), dist.transforms.SigmoidTransform())


class Priors(NamedTuple):
    gaussian: Belief  # for a name in `densities`, only a stand-in that gives the search a start and a scale
    densities: dict[str, dist.Distribution]  # the priors that are not a transform of a Gaussian


def convert(priors: Mapping[str, Any]) -> Priors:
    means, covariances, links, densities = {}, [np.zeros((0, 0))], {}, {}
    for name, prior in priors.items():
        try:
            moments = _gaussian(prior)
            if moments is None:
                moments, densities[name] = _stand_in(prior), prior
            means[name], covariance, links[name] = moments
            if not (np.isfinite(means[name]).all() and np.isfinite(covariance).all()):
                raise ValueError("its mean and variance must be finite")
        except (ValueError, NotImplementedError) as error:
            raise ValueError(f"The prior of {name!r} cannot be used: {error}.") from error
        covariances.append(covariance)
    layout = Layout({name: mean.shape for name, mean in means.items()}, links)
    return Priors(Belief.from_full(layout, layout.join(means), block_diag(*covariances)), densities)


def _gaussian(prior: Any) -> tuple[Floats, Floats, Link] | None:
    """The mean, the covariance of the flattened elements and the link, if the prior is a transformed Gaussian."""
    if isinstance(prior, Normal | dist.Normal):
        mean, sd = np.broadcast_arrays(as_floats(prior.loc, "its mean"), as_floats(prior.scale, "its scale"))
        if (sd < 0).any():
            raise ValueError("its scale is negative")
        return mean, np.diag(sd.ravel() ** 2), Link()
    if not isinstance(prior, dist.Distribution):
        value = as_floats(prior, "a prior that is not a distribution")
        return value, np.zeros((value.size, value.size)), Link()
    if isinstance(prior, dist.MultivariateNormal):
        size = prior.event_shape[0]
        factors = np.broadcast_to(np.asarray(prior.scale_tril, float), (*prior.shape(), size)).reshape(-1, size, size)
        return np.broadcast_to(np.asarray(prior.loc, float), prior.shape()), block_diag(*factors @ factors.mT), Link()
    if not isinstance(prior, dist.TransformedDistribution | dist.Independent | dist.ExpandedDistribution):
        return None
    if (base := _gaussian(prior.base_dist)) is None:
        return None
    mean, covariance, link = base
    if isinstance(prior, dist.TransformedDistribution):
        return mean, covariance, Link(link.steps + Link.of(prior.transforms).steps)
    if isinstance(prior, dist.ExpandedDistribution):
        event = mean.shape[len(prior.base_dist.batch_shape) :]
        origin = np.broadcast_to(np.arange(mean.size).reshape(mean.shape), prior.batch_shape + event).ravel()
        member = np.arange(origin.size) // np.prod(event, dtype=int)
        independent_copies = covariance[np.ix_(origin, origin)] * (member[:, None] == member)
        return mean.ravel()[origin].reshape(prior.batch_shape + event), independent_copies, link
    return base


def _stand_in(prior: dist.Distribution) -> tuple[Floats, Floats, Link]:
    if prior.support.is_discrete:
        raise ValueError("it is discrete, and variational Laplace needs continuous parameters")
    if isinstance(prior, dist.ImproperUniform):
        raise ValueError("it is improper, so the model has no evidence")
    base = prior
    while hasattr(base, "base_dist"):
        base = base.base_dist
    if isinstance(base, dist.Laplace | dist.AsymmetricLaplace):
        raise ValueError("its peak is a kink, which no Gaussian describes; a StudentT or a SoftLaplace is smooth")
    link = Link.of([dist.biject_to(prior.support)])
    draws = np.asarray(link.inverse(prior.sample(jax.random.key(0), (STAND_IN_DRAWS,))))
    # Quartiles, since the moments of a heavy tail may not exist.
    lower, median, upper = np.quantile(draws, [0.25, 0.5, 0.75], axis=0)
    return np.asarray(median), np.diag(np.ravel((upper - lower) / NORMAL_INTERQUARTILE_RANGE) ** 2), link


def describe(prior: Any) -> str:
    """Such as "Normal(loc=0, scale=1)". NumPyro itself prints only an address."""
    if not isinstance(prior, Normal | dist.Distribution):
        return f"fixed at {_brief(prior)}"
    source = prior.base_dist if isinstance(prior, LogitNormal) else prior
    names = ("loc", "scale") if isinstance(source, Normal) else source.arg_constraints
    arguments = [f"{name}={_brief(getattr(source, name))}" for name in names if hasattr(source, name)]
    if hasattr(prior, "base_dist") and {*names} <= {"low", "high"}:  # it wraps or truncates another
        arguments.insert(0, describe(prior.base_dist))
    return f"{type(prior).__name__}({', '.join(arguments)})"


def _brief(values: Any) -> str:
    values = np.asarray(values, float)
    if values.size > MOST_SHOWN:
        return f"an array of shape {values.shape}"
    return np.array2string(values, separator=", ", formatter={"all": "{:.4g}".format}).replace("\n", "")


def log_density(prior: dist.Distribution, unconstrained: jax.Array) -> jax.Array:
    """The prior's own density in unconstrained space, Jacobian included."""
    transform = dist.biject_to(prior.support)
    value = transform(unconstrained)
    return prior.log_prob(value).sum() + transform.log_abs_det_jacobian(unconstrained, value).sum()
