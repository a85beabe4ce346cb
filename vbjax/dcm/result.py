"""A fitted DCM."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import ndtr

from vbjax.core.arrays import Floats
from vbjax.core.fit import Fit
from vbjax.core.links import Link, Marginals
from vbjax.core.noise import log_normal_marginals
from vbjax.dcm.equations import SELF_INHIBITION
from vbjax.dcm.model import DCM
from vbjax.dcm.recording import SOURCE, Recording

if TYPE_CHECKING:
    import pandas as pd

LOG_SCALE = "log scaling"
UNITS = {"A": "Hz", "B": "Hz per unit input", "C": "1/16 Hz per unit input", "rate_scale": "log scaling of A and B"}
SELF_MODULATION_UNIT = "share of self-inhibition per unit input"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class DCMFit(Fit):
    """`posterior.mean` is in SPM's parameterisation: A[target, source], B[target, source, input], C[target, input].

    `prediction["bold"]` is (scans, regions) and leaves out the confounds. `noise` is by region.

    Attributes:
        convention: "DCM12", where A's diagonal scales -0.5 Hz on a log scale. A file from "DCM8" or "DCM10" holds Hz.
        stored_residuals: those in an SPM file, if it has them.
    """

    data: Recording
    model: DCM
    convention: str = "DCM12"
    stored_residuals: Floats | None = None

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
        return {SOURCE: self.data.without_confounds(self.data.bold - self.prediction[SOURCE])}

    @property
    def precisions(self) -> Floats:
        """Each region's noise precision."""
        return np.array([self.noise[region].value if self.noise else np.nan for region in self.regions])

    @property
    def noise_shares(self) -> dict[str, float]:
        """Each fitted noise variance over the mean square of the residuals that it should match."""
        shares = 1 / (self.precisions * np.nanmean(self.residuals[SOURCE] ** 2, axis=0))
        return dict(zip(self.regions, shares.tolist(), strict=True))

    def _precision_of(self, source: str) -> Floats:
        return self.precisions

    def self_connections(self, inputs: Floats | None = None) -> Floats:
        """In Hz at the posterior mean: (regions,) with no input, or (rows, regions) under each row of `inputs`."""
        mean = self.posterior.mean
        baseline = np.diag(mean["A"])
        change = 0.0 if inputs is None else inputs @ np.diagonal(mean["B"])
        return -SELF_INHIBITION * np.exp(baseline) * (1 + change) if self.convention == "DCM12" else baseline + change

    def summary(self, level: float = 0.9) -> "pd.DataFrame":
        """Each estimated parameter with its source, target, input, unit and central interval.

        Self-connections are in Hz. `probability` is that of the parameter's having the sign of its mean.
        """
        import pandas as pd

        belief, layout = self.posterior, self.posterior.layout
        places = [(name, index) for name, shape in layout.shapes.items() for index in np.ndindex(shape)]
        rows: dict[str, tuple[Any, ...]] = {}
        for element, variance in zip(belief.free, np.diag(belief.covariance), strict=True):
            (name, index), mean = places[element], belief.vector[element]
            named = [axis[at] for axis, at in zip(layout.axes[name], index, strict=True)]
            target = named[0] if named else ""
            source = named[1] if name in ("A", "B", "C") else ""
            unit, probability = self._unit(name), ndtr(abs(mean) / np.sqrt(variance))
            marginals = Link().marginals(mean, np.array([[variance]]), level)
            if self.convention == "DCM12" and name in ("A", "B") and source == target:
                if name == "B":
                    unit = SELF_MODULATION_UNIT
                else:
                    rate = log_normal_marginals(mean + np.log(SELF_INHIBITION), variance, level)
                    marginals, probability = (
                        Marginals(-rate.mean, rate.sd, -rate.median, -rate.upper, -rate.lower),
                        np.nan,
                    )
            driver = named[-1] if name in ("B", "C") else ""
            rows[layout.labels[element]] = (name, source, target, driver, *map(float, marginals), probability, unit)
        for region, noise in self.noise.items():
            marginals = noise.marginals(level)
            rows[f"precision[{region}]"] = ("precision", "", region, "", *map(float, marginals), np.nan, "1 / signal^2")
        columns = ["kind", "source", "target", "input", *Marginals._fields, "probability", "unit"]
        table = pd.DataFrame.from_dict(rows, orient="index", columns=columns)
        return table.assign(priors=self.prior_set).rename_axis("parameter")

    def _unit(self, name: str) -> str:
        if self.convention == "DCM8" and name in ("C", "haemodynamics"):
            return "Hz per unit input" if name == "C" else "as stored"
        return UNITS.get(name, LOG_SCALE)

    def __repr__(self) -> str:
        return f"{super().__repr__()} Priors: {self.prior_set}."
