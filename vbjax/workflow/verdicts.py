"""What a check found, in words."""

from dataclasses import dataclass
from enum import StrEnum

import numpy as np
import pandas as pd
from scipy.linalg import eigvalsh

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.fit import Fit
from vbjax.group.evidences import is_relative, some
from vbjax.workflow.draws import Draws

EVIDENCE_ERROR = 1.0  # nats
MEAN_ERROR = 0.5  # of the sampled standard deviation
SD_RATIO, COMBINATION_RATIO = 1.5, 2.0  # of one parameter's width, and of any combination's
ELSEWHERE = 0.1  # the share of the posterior in other modes

ADVICE = {
    "modes": "Fit again with start=check.best_mode or starts=16; if no mode dominates, use check.summary(), or make "
    "the model identifiable with its priors.",
    "evidence": "Compare models by check.log_evidence, not by F.",
    "means": "Report check.summary() in place of fit.summary().",
    "widths": "Report check.summary() in place of fit.summary().",
    "shape": "Treat model reduction and PEB with caution, since they assume a Gaussian; vb.plot.posteriors shows it.",
}


class Verdict(StrEnum):
    TRUSTED = "trusted"  # sampling confirms the fit
    FLAGGED = "flagged"  # sampling worked, and differs from the fit
    UNCHECKED = "unchecked"  # sampling gave no reliable answer


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Check:
    """A fit beside the posterior that sampling finds.

    Attributes:
        log_evidence, standard_error: in nats. Both are NaN if the fit is unchecked.
        pareto_k: the tail of the importance weights. Over 0.7 their plain mean is unreliable, so chains are run too.
        findings: how the fit is wrong, by kind: "modes", "evidence", "means", "widths" or "shape". Or under
            "unchecked", why that is not known.
        runs: each independent run's log evidence, if chains were needed.
        best_mode: the parameters at the highest mode found, as `vb.fit` takes a start.
    """

    findings: dict[str, str]
    free_energy: float = np.nan
    log_evidence: float = np.nan
    standard_error: float = np.nan
    pareto_k: float = np.nan
    method: str = ""
    runs: tuple[float, ...] = ()
    best_mode: dict[str, Floats] | None = None
    draws: Draws | None = None

    @property
    def verdict(self) -> Verdict:
        return Verdict.UNCHECKED if self.draws is None else Verdict.FLAGGED if self.findings else Verdict.TRUSTED

    @property
    def usable(self) -> bool:
        """Whether the sampled numbers can be relied on, whatever they say of the fit."""
        return self.draws is not None

    @property
    def trusted(self) -> bool:
        return self.verdict is Verdict.TRUSTED

    @property
    def advice(self) -> str:
        if not self.usable and "modes" in self.findings:
            return "No sampled number is offered. Do not rely on the fit; fit again with start=check.best_mode."
        if not self.usable:
            return "No sampled number is offered, and the fit is neither confirmed nor refuted."
        return " ".join(dict.fromkeys(map(ADVICE.__getitem__, self.findings))) or "Use the fit as it is."

    @property
    def posterior(self) -> Belief:
        """The corrected mean and covariance, in unconstrained space like `fit.posterior`."""
        return self.usable_draws().belief

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """The corrected rows of `fit.summary()`, beside the fit's own mean and standard deviation."""
        return self.usable_draws().summary(level)

    def usable_draws(self) -> Draws:
        if self.draws is None:
            raise ValueError(f"The fit could not be checked. {self.findings['unchecked']}")
        return self.draws

    def __repr__(self) -> str:
        numbers = (
            f" Log evidence {self.log_evidence:.2f} ± {self.standard_error:.2g} by {self.method} "
            f"(Pareto k {self.pareto_k:.2f}); F is {self.free_energy:.2f}."
        )
        lines = [f"  - {text}" for text in self.findings.values()]
        return "\n".join([f"Check: {self.verdict}.{numbers * self.usable}", *lines, self.advice])


def shortfall(lead: float) -> dict[str, str]:
    """What the searches show, even if sampling fails. `lead` is the best mode's F less the fit's."""
    if not lead > EVIDENCE_ERROR:
        return {}
    return {"modes": f"The fit missed a mode whose F is {lead:.1f} nats higher."}


def findings(fit: Fit, log_evidence: float, sampled: Belief, elsewhere: float, lead: float) -> dict[str, str]:
    """`elsewhere` is the posterior's share in other modes than the fit's."""
    found, laplace = shortfall(lead), fit.posterior
    if elsewhere > ELSEWHERE:
        text = f"The posterior has more than one mode, and {elsewhere:.0%} of it lies outside the fit's."
        found["modes"] = " ".join([text, *found.values()])
    if not is_relative(fit) and abs(gap := fit.free_energy - log_evidence) > EVIDENCE_ERROR:
        found["evidence"] = f"F is {abs(gap):.1f} nats too {'high' if gap > 0 else 'low'}."
    if not len(laplace.free):
        return found

    sd, labels = np.sqrt(np.diag(sampled.covariance)), np.array(laplace.labels, object)
    shifts = np.abs(sampled.vector - laplace.vector)[laplace.free] / sd
    if shifts.max() > MEAN_ERROR:
        found["means"] = f"Means are off by up to {shifts.max():.1f} sd: {_worst(labels, shifts, MEAN_ERROR)}."
    ratios = sd / np.sqrt(np.diag(laplace.covariance))
    if (factors := np.maximum(ratios, 1 / ratios)).max() > SD_RATIO:
        found["widths"] = f"Intervals are {_times(ratios)}: {_worst(labels, factors, SD_RATIO)}."
    directions = fit.prior.principal_axes[0]
    within = (directions.T @ own.covariance_of(fit.prior.free) @ directions for own in (sampled, laplace))
    ratios = np.sqrt(np.abs(eigvalsh(*within)))
    if np.abs(np.log(ratios)).max() > np.log(COMBINATION_RATIO):
        found["shape"] = (
            f"The posterior is curved or skewed: along one combination of parameters the fit is {_times(ratios)}."
        )
    return found


def _worst(labels: np.ndarray, errors: Floats, bound: float) -> str:
    return some(labels[np.argsort(-errors)[: np.count_nonzero(errors > bound)]])


def _times(ratios: Floats) -> str:
    worst = ratios[np.abs(np.log(ratios)).argmax()]
    return f"up to {max(worst, 1 / worst):.1f} times too {'narrow' if worst > 1 else 'wide'}"
