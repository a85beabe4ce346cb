"""Sources: how each stream of observations scatters about its prediction."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import numpyro.distributions as dist

from vbjax.core.arrays import Floats
from vbjax.core.noise import Precision


@dataclass(frozen=True, eq=False)
class Gaussian:
    """Independent Gaussian noise, with one precision (1 / variance) for the whole source.

    `precision` is a number, a NumPyro `Gamma` or a NumPyro `LogNormal`. By default it is estimated under a wide
    log-normal prior centred on the scale of the data.
    """

    precision: Any = None

    def __post_init__(self) -> None:
        self.stated_prior  # noqa: B018 (refuse a bad prior where it is written)

    @cached_property
    def stated_prior(self) -> Precision | None:
        given = self.precision
        if given is None:
            return None
        if isinstance(given, dist.Distribution) and not isinstance(given, dist.Gamma | dist.LogNormal):
            raise ValueError(f"A precision is a number, a Gamma or a LogNormal; got {type(given).__name__}.")
        if (given.shape() if isinstance(given, dist.Distribution) else np.shape(given)) != ():
            raise ValueError("A Gaussian source has one precision; use several sources for several precisions.")
        if isinstance(given, dist.Gamma):
            prior = Precision("gamma", (float(given.concentration), float(given.rate)))
        elif isinstance(given, dist.LogNormal):
            prior = Precision("log_normal", (float(given.loc), float(given.scale) ** 2))
        else:
            prior = Precision("fixed", (float(given), 0.0))
        if not ((prior.family == "fixed" or prior.parameters[1] > 0) and 0 < prior.value < np.inf):
            raise ValueError(f"A precision must be positive and finite; got {prior}.")
        return prior

    def prior(self, name: str, values: Floats) -> Precision:
        if self.stated_prior is not None:
            return self.stated_prior
        observed = values[~np.isnan(values)]
        if observed.size == 0 or np.ptp(observed) == 0:
            raise ValueError(
                f"Source {name!r} is {'constant' if observed.size else 'all missing'}, so its noise has no scale; "
                "check the data, or give vb.Gaussian a precision."
            )
        return Precision.from_scale(float(observed.var()))
