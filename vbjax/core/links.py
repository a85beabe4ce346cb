"""Links from unconstrained space to a parameter's natural units, held as plain data so that they can be saved."""

from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtri

from vbjax.core.arrays import Floats, Shape

# NumPyro's transforms, with the arguments that rebuild each.
ELEMENTWISE = {
    "ExpTransform": (),
    "SigmoidTransform": (),
    "SoftplusTransform": (),
    "AffineTransform": ("loc", "scale"),
    "PowerTransform": ("exponent",),
}
JOINT = {"StickBreakingTransform": (), "OrderedTransform": (), "CorrCholeskyTransform": ()}
ARGUMENTS = ELEMENTWISE | JOINT
JOINT_DRAWS, HERMITE_NODES = 40_000, 96

_hermite_rule = cache(np.polynomial.hermite_e.hermegauss)


def half_width(level: float) -> float:
    """Of a Gaussian's central interval, in standard deviations."""
    if not 0 < level < 1:
        raise ValueError(f"level is a probability between 0 and 1, such as 0.9; got {level}.")
    return float(ndtri((1 + level) / 2))


class Marginals(NamedTuple):
    """What a summary says of each element, in natural units."""

    mean: Floats
    sd: Floats
    median: Floats
    lower: Floats
    upper: Floats


@dataclass(frozen=True, eq=False)
class Link:
    """A chain of NumPyro transforms, each given by its name and arguments."""

    steps: tuple[tuple[str, tuple[Floats, ...]], ...] = ()

    @classmethod
    def of(cls, transforms: list[Any]) -> "Link":
        steps: list[tuple[str, tuple[Floats, ...]]] = []
        for transform in transforms:
            name = type(transform).__name__
            if name == "ComposeTransform":
                steps += cls.of(transform.parts).steps
            elif name == "IndependentTransform":
                steps += cls.of([transform.base_transform]).steps
            elif name in ARGUMENTS:
                steps.append((name, tuple(np.array(getattr(transform, key), float) for key in ARGUMENTS[name])))
            elif name != "IdentityTransform":
                raise ValueError(f"it uses {name}, and only {', '.join(ARGUMENTS)} are supported")
        return cls(tuple(steps))

    def _transforms(self) -> list[Any]:
        if not self.steps:
            return []
        from numpyro.distributions import transforms  # slow to import, and a DCM never needs it

        classes = {name: getattr(transforms, name) for name in ARGUMENTS}  # a loaded file can name no other
        return [classes[name](*arguments) for name, arguments in self.steps]

    def __call__(self, value: Any) -> Any:
        for transform in self._transforms():
            value = transform(value)
        return value

    def inverse(self, value: Any) -> Any:
        for transform in reversed(self._transforms()):
            value = transform.inv(value)
        return value

    def natural_shape(self, shape: Shape) -> Shape:
        for transform in self._transforms():
            shape = transform.forward_shape(shape)
        return shape

    def marginals(self, mean: Floats, covariance: Floats, level: float) -> Marginals:
        """Moments and a central interval of the linked value, when the unconstrained one is Gaussian."""
        width, tail = half_width(level), (1 - level) / 2
        sd = np.sqrt(np.diag(covariance)).reshape(mean.shape)
        if not self.steps:
            return Marginals(mean, sd, mean, mean - width * sd, mean + width * sd)
        if any(name in JOINT for name, _ in self.steps) and np.isfinite(covariance).all():
            draws = np.random.default_rng(0).multivariate_normal(mean.ravel(), covariance, JOINT_DRAWS)
            values = np.asarray(self(draws.reshape(-1, *mean.shape)))
            return Marginals(values.mean(0), values.std(0), *np.quantile(values, [0.5, tail, 1 - tail], axis=0))
        nodes, weights = _hermite_rule(HERMITE_NODES)
        values = np.asarray(self(mean + np.multiply.outer(np.r_[0, -width, width, nodes], sd)))
        shifts = values[3:] - values[0]
        shift = np.average(shifts, axis=0, weights=weights)
        spread = np.sqrt(np.average((shifts - shift) ** 2, axis=0, weights=weights))
        return Marginals(values[0] + shift, spread, values[0], values[1:3].min(0), values[1:3].max(0))
