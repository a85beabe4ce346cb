"""A fitted DCM."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.fit import Fit
from vbjax.dcm.equations import SELF_INHIBITION, TWO_STATE_RATE
from vbjax.dcm.model import DCM
from vbjax.dcm.recording import SOURCE, Recording
from vbjax.inference.autocorrelation import innovations

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DCMFit(Fit):
    """`posterior.mean` is in SPM's parameterisation: A[target, source], B[target, source, input], C[target, input].

    `prediction["bold"]` is (scans, regions) and leaves out the confounds. `noise` is by region. A choice's prediction
    is the probability of a 1, and a response time's is its median. A stochastic model's `states` are its neural
    activity, as (scans, regions).

    Attributes:
        convention: "DCM12", where A's diagonal scales -0.5 Hz on a log scale. A file from "DCM8" or "DCM10" holds Hz.
        stored_residuals: those in an SPM file, if it has them.
        nuisance_prior, nuisance: what was estimated of the noise together with the parameters, such as artanh of each
            region's AR(1) coefficient. `posterior` has these integrated out.
    """

    data: Recording
    model: DCM
    convention: str = "DCM12"
    stored_residuals: Floats | None = None
    nuisance_prior: Belief | None = None
    nuisance: Belief | None = None

    @property
    def regions(self) -> tuple[str, ...]:
        return self.data.regions

    @property
    def inputs(self) -> tuple[str, ...]:
        return tuple(self.data.inputs)

    @property
    def prior_set(self) -> str:
        return self.model.prior_description if self.convention == "DCM12" else f"{self.convention}, from the file"

    @cached_property
    def residuals(self) -> dict[str, Floats]:
        """Data less prediction, with the confounds regressed out."""
        if not self.prediction:
            return {}
        if self.stored_residuals is not None:
            return {SOURCE: self.stored_residuals}
        found = {name: self.observed(name) - predicted for name, predicted in self.prediction.items()}
        return found | {SOURCE: self.data.without_confounds(found[SOURCE])}

    @property
    def autocorrelation(self) -> Floats:
        """Each region's AR(1) coefficient, as a posterior median; zero if the noise is taken to be white."""
        return np.tanh(
            (self.nuisance.mean if self.nuisance else {}).get("autocorrelation", np.zeros(len(self.regions)))
        )

    @property
    def precisions(self) -> Floats:
        """Each region's noise precision: of the innovations, if the noise is autocorrelated."""
        return np.array([self.noise[region].value if self.noise else np.nan for region in self.regions])

    @property
    def noise_shares(self) -> dict[str, float]:
        """Each fitted noise variance over the mean square of the residuals that it should match."""
        shares = 1 / (self.precisions * (1 - self.autocorrelation**2) * np.nanmean(self.residuals[SOURCE] ** 2, axis=0))
        return dict(zip(self.regions, shares.tolist(), strict=True))

    def _precision_of(self, source: str) -> Any:
        return self.precisions if source == SOURCE else super()._precision_of(source)

    @property
    def log_likelihood(self) -> dict[str, Floats]:
        """Of each observation at the posterior mean, given the scan before if the noise is autocorrelated."""
        found = super().log_likelihood
        if self.autocorrelation.any() and found:
            errors = self.data.bold - self.prediction[SOURCE]
            white, scale = innovations(errors, self.data.confounds, self.data.run_slices, self.autocorrelation)
            found[SOURCE] = (np.log(self.precisions * scale**2 / (2 * np.pi)) - self.precisions * white**2) / 2
        return found

    @property
    def rate_scales(self) -> Floats:
        """For each element of `posterior.vector`: s if it stands for s exp(element) Hz, and otherwise zero."""
        own, layout = np.eye(len(self.regions)), self.posterior.layout
        scales = TWO_STATE_RATE * (1 - 2 * own) if self.model.two_state else -SELF_INHIBITION * own
        return layout.join(dict.fromkeys(layout.shapes, 0.0) | {"A": scales * (self.convention == "DCM12")})

    def in_summary_units(self, vectors: Floats) -> Floats:
        """Values like `posterior.vector`, with any leading axes, in the units of `summary`."""
        scales = self.rate_scales
        return np.where(scales != 0, scales * np.exp(vectors * (scales != 0)), vectors)

    def connections(self) -> Floats:
        """A in Hz at the posterior mean, as [target, source]."""
        return self.posterior.layout.split(self.in_summary_units(self.posterior.vector))["A"]

    def self_connections(self, inputs: Floats | None = None) -> Floats:
        """In Hz at the posterior mean: (regions,) with no input, or (rows, regions) under each row of `inputs`.

        With two states these are the inhibitory populations' connections to the excitatory.
        """
        baseline = np.diag(self.connections())
        change = 0.0 if inputs is None else inputs @ np.diagonal(self.posterior.mean["B"])
        return baseline * (1 + change) if self.convention == "DCM12" else baseline + change

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each estimated parameter with its source, target, input, unit and central interval.

        A is in Hz. `probability` is that of the parameter's having the sign of its mean.
        """
        from vbjax.dcm.summary import tabulate

        return tabulate(self, level)

    def __repr__(self) -> str:
        return f"{super().__repr__()} Priors: {self.prior_set}."
