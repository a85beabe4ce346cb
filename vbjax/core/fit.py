"""The result of one inversion."""

import copy
from dataclasses import dataclass, field
from enum import StrEnum
from html import escape
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

import vbjax
from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.data import Data
from vbjax.core.errors import require_known
from vbjax.core.links import Marginals, half_width
from vbjax.core.noise import Precision

if TYPE_CHECKING:
    import pandas as pd

SHOWN_ROWS, SHOWN_COLUMNS = 40, 14


def as_html(text: str, table: "pd.DataFrame | None") -> str:
    """For a notebook: a paragraph, and the corners of a table."""
    paragraph = f'<p style="white-space: pre-wrap">{escape(text)}</p>'
    if table is None:
        return paragraph
    return paragraph + table.to_html(
        max_rows=SHOWN_ROWS, max_cols=SHOWN_COLUMNS, float_format="{:.3f}".format, na_rep="", border=0
    )


class Status(StrEnum):
    CONVERGED = "converged"
    ITERATION_LIMIT = "iteration_limit"
    STALLED = "stalled"
    FAILED = "failed"
    STORED = "stored"  # read from another program's file, which does not say how its search ended


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result:
    """What the fits of every family have.

    Attributes:
        free_energy: the approximate log evidence in nats, with every constant. NaN if the fit failed.
        status, reason: how the search ended, and the same in words.
        trace: the free energy of the answer held after each iteration.
        kept: the search whose answer this is, such as "spm" or "mode".
    """

    free_energy: float
    status: Status
    reason: str
    trace: Floats
    kept: str
    settings: dict[str, Any] = field(default_factory=dict)
    version: str = vbjax.__version__

    @property
    def converged(self) -> bool:
        return self.status is Status.CONVERGED

    @property
    def iterations(self) -> int:
        return len(self.trace)

    def _repr_html_(self) -> str:
        return as_html(repr(self), None if self.status is Status.FAILED else self.summary())  # type: ignore[attr-defined]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Fit(Result):
    """A Gaussian posterior from variational Laplace, and what is needed to interpret it.

    Attributes:
        prior, posterior: Gaussians in unconstrained space.
        noise_prior, noise: the noise precisions, before and after the data.
        state_noise_prior, state_noise: the same for the precision of a stochastic model's state noise.
        prediction, states: at the posterior mean, with time first. A discrete source's prediction is a probability.
        prediction_sd, state_sd: their posterior standard deviations, by linearisation.
        state_covariance, lagged_state_covariance: in a stochastic model, Cov(x[t]) and Cov(x[t], x[t + 1]).
        held_steps: how often the state was held because `evolve` read a missing value.
        model: the model. A user's functions are not saved, so it may be None after loading.
    """

    prior: Belief
    posterior: Belief
    noise_prior: dict[str, Precision]
    noise: dict[str, Precision]
    data: Data
    prediction: dict[str, Floats]
    prediction_sd: dict[str, Floats] = field(default_factory=dict)
    families: dict[str, str] = field(default_factory=dict)  # of the sources that are not Gaussian
    non_gaussian_log_likelihood: dict[str, Floats] = field(default_factory=dict)
    states: Floats | None = None
    state_sd: Floats | None = None
    state_covariance: Floats | None = None
    lagged_state_covariance: Floats | None = None
    state_noise_prior: Precision | None = None
    state_noise: Precision | None = None
    held_steps: int = 0
    non_gaussian_priors: tuple[str, ...] = ()  # for these, `prior` is only a stand-in
    recipe: tuple[str, dict[str, Any]] | None = None  # a built-in model's name and settings
    model: Any = None

    @property
    def fingerprint(self) -> str:
        return self.data.fingerprint

    @property
    def residuals(self) -> dict[str, Floats]:
        return {name: self.observed(name) - predicted for name, predicted in self.prediction.items()}

    def observed(self, source: str) -> Floats:
        """A source's data in the shape of its prediction: classes become rows of 0 and 1."""
        values = self.data.observations[source]
        if self.families.get(source) != "categorical":
            return values
        return np.where(
            np.isnan(values[..., None]), np.nan, values[..., None] == np.arange(self.prediction[source].shape[-1])
        )

    def interval(self, source: str, level: float = 0.9, noise: bool = False) -> tuple[Floats, Floats]:
        """A central interval for each prediction; or with `noise`, for a new observation of a Gaussian source."""
        if self.prediction and not self.prediction_sd:
            raise TypeError("A DCM's fit has no intervals on its predictions; summary() has those on its parameters.")
        require_known([source], self.prediction_sd, "source", "interval")
        mean, sd, width = self.prediction[source], self.prediction_sd[source], half_width(level)
        if self.families.get(source) not in ("bernoulli", "categorical"):
            sd = np.sqrt(sd**2 + 1 / self._precision_of(source)) if noise and source in self.noise else sd
            return mean - width * sd, mean + width * sd
        # Symmetric in the logit, so that it stays between 0 and 1.
        spread = width * sd / np.maximum(mean * (1 - mean), np.finfo(float).eps)
        return expit(logit(mean) - spread), expit(logit(mean) + spread)

    @property
    def log_likelihood(self) -> dict[str, Floats]:
        """Of each observation, at the posterior mean; NaN where nothing was observed."""
        found = {}
        for name in self.prediction:
            if name in self.families:
                found[name] = self.non_gaussian_log_likelihood[name]
            else:
                precision = self._precision_of(name)
                found[name] = (np.log(precision / (2 * np.pi)) - precision * self.residuals[name] ** 2) / 2
        return found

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
        precisions = {f"precision[{name}]": precision for name, precision in self.noise.items()}
        for label, precision in (precisions | {"state_precision": self.state_noise}).items():
            if precision is not None and precision.family != "fixed":
                rows[label] = np.array(precision.marginals(level))
        return pd.DataFrame.from_dict(rows, orient="index", columns=list(Marginals._fields)).rename_axis("parameter")

    def __repr__(self) -> str:
        held = f" The state was held at {self.held_steps} steps, where a value was missing." if self.held_steps else ""
        return (
            f"{type(self).__name__}(F={self.free_energy:.3f}, {self.status}, {self.iterations} "
            f"iteration{'s' * (self.iterations != 1)}, {len(self.posterior.free)} free parameters). {self.reason}{held}"
            + "".join(f" {text}" for text in self.data.coding.values() if text)
        )


def with_model(fit: Any, model: Any) -> Any:
    """A copy. A user's functions are left out of a fit that is stored or sent, and put back afterwards."""
    changed = copy.copy(fit)
    vars(changed)["model"] = model
    return changed
