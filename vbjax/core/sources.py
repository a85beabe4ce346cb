"""Sources: how each stream of observations scatters about its prediction."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import Array

from vbjax.core.arrays import Floats, Shape
from vbjax.core.errors import some_of
from vbjax.core.noise import Precision


def precision_prior(given: Any) -> Precision:
    """From a number, a NumPyro `Gamma` or a NumPyro `LogNormal`."""
    if isinstance(given, dist.Distribution) and not isinstance(given, dist.Gamma | dist.LogNormal):
        raise ValueError(f"A precision is a number, a Gamma or a LogNormal; got {type(given).__name__}.")
    if (given.shape() if isinstance(given, dist.Distribution) else np.shape(given)) != ():
        raise ValueError("A precision is one number; use several sources for several precisions.")
    if isinstance(given, dist.Gamma):
        prior = Precision("gamma", (float(given.concentration), float(given.rate)))
    elif isinstance(given, dist.LogNormal):
        prior = Precision("log_normal", (float(given.loc), float(given.scale) ** 2))
    else:
        prior = Precision("fixed", (float(given), 0.0))
    if not ((prior.family == "fixed" or prior.parameters[1] > 0) and 0 < prior.value < np.inf):
        raise ValueError(f"A precision must be positive and finite; got {prior}.")
    return prior


class Source(ABC):
    """Subclass this as a frozen dataclass for a likelihood of your own. Compilation is keyed on its equality.

    The methods are JAX functions of arrays with any leading axes. One observation has `data_axes` trailing axes, and
    its prediction has `prediction_axes`.
    """

    family: ClassVar[str] = "custom"
    prediction_axes: ClassVar[int] = 0
    data_axes: ClassVar[int] = 0
    is_discrete: ClassVar[bool] = False

    @abstractmethod
    def log_likelihood(self, prediction: Array, value: Array) -> Array:
        """Of each observation."""

    @abstractmethod
    def draw(self, key: Array, prediction: Array) -> Array: ...

    def expectation(self, prediction: Array) -> Array:
        """What `fit.prediction` shows."""
        return prediction

    def data_shape(self, prediction: Shape) -> Shape:
        return prediction

    def check(self, values: Floats, prediction: Shape) -> None:
        """Raise a ValueError that says what the source needs, if the observed `values` do not suit it."""
        return

    def score(self, prediction: Array, value: Array) -> Array:
        return jax.grad(lambda at: self.log_likelihood(at, value).sum())(prediction)

    def information_root(self, prediction: Array, value: Array, jacobian: Array) -> Array:
        """Rows whose Gram matrix is the curvature along the last axis of `jacobian`: by default, the scores."""
        rows = self.score(prediction, value)[..., None] * jacobian
        return rows.sum(tuple(range(-1 - self.prediction_axes, -1)))


@dataclass(frozen=True)
class Gaussian(Source):
    """Independent Gaussian noise, with one precision (1 / variance) for the whole source.

    Args:
        precision: a number, a NumPyro `Gamma` or a NumPyro `LogNormal`. By default it is estimated under a wide
            log-normal prior centred on the scale of the data.
        explained_variance: instead, the range in which you expect the share of explained variance, such as (0.1, 0.9).
    """

    # Priors reach a compiled program as data. The methods are for unit precision, and the callers scale them.
    precision: Any = field(default=None, compare=False)
    explained_variance: tuple[float, float] | None = field(default=None, compare=False)
    family: ClassVar[str] = "gaussian"

    def __post_init__(self) -> None:
        shares = self.explained_variance
        if shares is not None and self.stated_prior is not None:
            raise ValueError("Give a precision or a range of explained variance, not both.")
        if shares is not None and not (np.shape(shares) == (2,) and 0 <= shares[0] < shares[1] < 1):
            raise ValueError(f"explained_variance is (low, high), with 0 <= low < high < 1; got {shares}.")
        self.stated_prior  # noqa: B018 (refuse a bad prior where it is written)

    @cached_property
    def stated_prior(self) -> Precision | None:
        return None if self.precision is None else precision_prior(self.precision)

    def prior(self, name: str, values: Floats) -> Precision:
        if self.stated_prior is not None:
            return self.stated_prior
        observed = values[~np.isnan(values)]
        if observed.size == 0 or np.ptp(observed) == 0:
            raise ValueError(
                f"Source {name!r} is {'constant' if observed.size else 'all missing'}, so its noise has no scale; "
                "check the data, or give vb.Gaussian a precision."
            )
        if self.explained_variance is None:
            return Precision.from_scale(float(observed.var()))
        # VBA's rule: a Gamma centred between the two precisions, with half the variance of a uniform between them.
        low, high = 1 / (observed.var(ddof=1) * (1 - np.array(self.explained_variance)))
        mean, variance = (low + high) / 2, (high - low) ** 2 / 24
        return Precision("gamma", (float(mean**2 / variance), float(mean / variance)))

    def log_likelihood(self, prediction: Array, value: Array) -> Array:
        return -((value - prediction) ** 2 + jnp.log(2 * jnp.pi)) / 2

    def draw(self, key: Array, prediction: Array) -> Array:
        return prediction + jax.random.normal(key, prediction.shape)


@dataclass(frozen=True)
class Bernoulli(Source):
    """Data are 0 or 1, and the prediction is the logit of a 1."""

    family: ClassVar[str] = "bernoulli"
    is_discrete: ClassVar[bool] = True

    def log_likelihood(self, prediction: Array, value: Array) -> Array:
        return jax.nn.log_sigmoid((2 * value - 1) * prediction)

    def score(self, prediction: Array, value: Array) -> Array:
        return value - jax.nn.sigmoid(prediction)

    def draw(self, key: Array, prediction: Array) -> Array:
        return jax.random.bernoulli(key, jax.nn.sigmoid(prediction))

    def expectation(self, prediction: Array) -> Array:
        return jax.nn.sigmoid(prediction)

    def check(self, values: Floats, prediction: Shape) -> None:
        _require_indices(values, 2)

    def information_root(self, prediction: Array, value: Array, jacobian: Array) -> Array:
        """Fisher's, sqrt(p (1 - p)), in a form that cannot overflow."""
        half = jnp.exp(-jnp.abs(prediction) / 2)
        return (half / (1 + half**2))[..., None] * jacobian


@dataclass(frozen=True)
class Categorical(Source):
    """Data are class indices from 0, and the prediction has one logit per class. A logit of -inf rules a class out."""

    family: ClassVar[str] = "categorical"
    prediction_axes: ClassVar[int] = 1
    is_discrete: ClassVar[bool] = True

    def log_likelihood(self, prediction: Array, value: Array) -> Array:
        is_chosen = value[..., None] == jnp.arange(prediction.shape[-1])
        return jnp.where(is_chosen, jax.nn.log_softmax(prediction), 0).sum(-1)

    def draw(self, key: Array, prediction: Array) -> Array:
        return jax.random.categorical(key, prediction)

    def expectation(self, prediction: Array) -> Array:
        return jax.nn.softmax(prediction)

    def data_shape(self, prediction: Shape) -> Shape:
        if not prediction or prediction[-1] < 2:
            raise ValueError("a logit for each of two or more classes")
        return prediction[:-1]

    def check(self, values: Floats, prediction: Shape) -> None:
        _require_indices(values, prediction[-1])

    def information_root(self, prediction: Array, value: Array, jacobian: Array) -> Array:
        """Fisher's: the covariance of the logits' gradients under the predicted probabilities."""
        root = jnp.exp(jax.nn.log_softmax(prediction) / 2)[..., None]
        return root * (jacobian - jnp.sum(root**2 * jacobian, axis=-2, keepdims=True))


def _require_indices(values: Floats, classes: int) -> None:
    is_bad = (values < 0) | (values >= classes) | (values > np.floor(values))
    if is_bad.any():
        raise ValueError(
            f"{'0 or 1' if classes == 2 else f'class indices from 0 to {classes - 1}'}, but it holds "
            f"{some_of(values)}, first out of range at step {np.argwhere(is_bad)[0, 0]}"
        )
