"""The result of one inversion."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import TYPE_CHECKING, Any

import numpy as np

import vbjax
from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.data import Data
from vbjax.core.links import Marginals
from vbjax.core.noise import Precision

if TYPE_CHECKING:
    import pandas as pd


class Status(StrEnum):
    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    STALLED = "stalled"
    FAILED = "failed"
    STORED = "stored"  # read from another program's file, which does not say how its search ended


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit:
    """A Gaussian posterior, the free energy, and what is needed to interpret them.

    Attributes:
        free_energy: the approximate log evidence in nats, with every constant. NaN if the fit failed.
        status, reason: how the search ended, and the same in words.
        trace: the free energy of the answer held after each iteration.
        kept: the step rule whose answer this is, "spm" or "mode".
        prior, posterior: Gaussians in unconstrained space.
        noise_prior, noise: the noise precisions, before and after the data.
        prediction, states: at the posterior mean, with time first.
        held_steps: how often the state was held because `evolve` read a missing value.
        model: the model. A user's functions are not saved, so it may be None after loading.
    """

    free_energy: float
    status: Status
    reason: str
    trace: Floats
    kept: str
    prior: Belief
    posterior: Belief
    noise_prior: dict[str, Precision]
    noise: dict[str, Precision]
    data: Data
    prediction: dict[str, Floats]
    states: Floats | None = None
    held_steps: int = 0
    non_gaussian_priors: tuple[str, ...] = ()  # for these, `prior` is only a stand-in
    settings: dict[str, Any] = field(default_factory=dict)
    version: str = vbjax.__version__
    model: Any = None

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    @property
    def iterations(self) -> int:
        return len(self.trace)

    @property
    def fingerprint(self) -> str:
        return self.data.fingerprint

    @property
    def residuals(self) -> dict[str, Floats]:
        return {name: self.data.observations[name] - predicted for name, predicted in self.prediction.items()}

    @property
    def log_likelihood(self) -> dict[str, Floats]:
        """Of each observation, at the posterior mean; NaN where nothing was observed."""
        precisions = {name: self._precision_of(name) for name in self.prediction}
        return {
            name: (np.log(precisions[name] / (2 * np.pi)) - precisions[name] * residuals**2) / 2
            for name, residuals in self.residuals.items()
        }

    def _precision_of(self, source: str) -> Any:
        return self.noise[source].value

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each estimated parameter and noise precision in natural units, with a central interval."""
        import pandas as pd

        layout, covariance = self.posterior.layout, self.posterior.full_covariance
        rows: dict[str, Any] = {}
        for name, mean in self.posterior.mean.items():
            place = layout.slices[name]
            marginals = layout.link(name).marginals(mean, covariance[place, place], level)
            labels = layout.element_labels(name, marginals.mean.shape)
            elements = np.reshape(marginals, (len(marginals), -1)).T
            rows |= {label: row for label, row in zip(labels, elements, strict=True) if row[1] != 0}
        for name, precision in self.noise.items():
            if precision.family != "fixed":
                rows[f"precision[{name}]"] = np.array(precision.marginals(level))
        return pd.DataFrame.from_dict(rows, orient="index", columns=list(Marginals._fields)).rename_axis("parameter")

    def __repr__(self) -> str:
        held = f" The state was held at {self.held_steps} steps, where a value was missing." if self.held_steps else ""
        return (
            f"{type(self).__name__}(F={self.free_energy:.3f}, {self.status}, {self.iterations} iterations, "
            f"{len(self.posterior.free)} free parameters). {self.reason}{held}"
        )
