"""The priors on a task DCM's noise: its size, its autocorrelation, and a stochastic model's fluctuations."""

from typing import NamedTuple

import numpy as np

from vbjax.core.belief import Belief, Layout
from vbjax.core.links import Link
from vbjax.core.noise import Precision
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.dcm.options import RESPONSE_TIME
from vbjax.dcm.prior_changes import Change, changed_moments, changed_precisions, is_of_noise
from vbjax.dcm.prior_sets import PRIOR_SETS
from vbjax.dcm.recording import Recording
from vbjax.dcm.switches import Names

EXP = Link((("ExpTransform", ()),))
TANH = Link(
    (
        ("AffineTransform", (np.array(0.0), np.array(2.0))),
        ("SigmoidTransform", ()),
        ("AffineTransform", (np.array(-1.0), np.array(2.0))),
    )
)
# The variance of a lone region's BOLD signal, under SPM's constants, when its fluctuations have unit precision.
BOLD_VARIANCE = 320.0


class NoiseModel(NamedTuple):
    """All that a DCM says of its noise. The models of a study usually agree on it, and then share the work."""

    regions: Names
    response_times: Names
    priors: str
    stored: tuple[Precision, ...] | None
    changes: tuple[Change, ...]
    stochastic: bool

    @classmethod
    def of(cls, model: DCM) -> "NoiseModel":
        times = tuple(name for name, kind, _ in model.responses if kind == RESPONSE_TIME)
        changes = tuple(filter(is_of_noise, model.prior_changes))
        return cls(model.names[0], times, model.priors, model.stored_noise_prior, changes, model.stochastic)

    def precisions(self, recording: Recording) -> dict[str, Precision]:
        """By region, and then of the logarithm of each response time."""
        by_region = changed_precisions(priors.noise_prior(self.priors, self.stored, recording), self.changes)
        logs = {name: np.log(recording.responses[name]) for name in self.response_times}
        return by_region | {name: Precision.from_scale(float(np.nanvar(values))) for name, values in logs.items()}

    def autocorrelation(self) -> Belief | None:
        """Of artanh of each region's coefficient; None for white noise."""
        standard = dict.fromkeys(self.regions, (0.0, PRIOR_SETS[self.priors].autocorrelation_variance))
        means, variances = np.transpose(list(changed_moments("autocorrelation", standard, self.changes).values()))
        if self.stochastic or not (means.any() or variances.any()):
            return None
        layout = Layout(
            {"autocorrelation": means.shape}, {"autocorrelation": TANH}, {"autocorrelation": (self.regions,)}
        )
        return Belief.from_full(layout, np.arctanh(means), variances)

    def state_precision(self, variance: float) -> Precision:
        """Wide, and centred where the fluctuations would give the series about 1/e of their `variance`."""
        centred = {"": Precision.from_scale(variance / BOLD_VARIANCE)}
        return changed_precisions(centred, self.changes, "state_noise")[""]

    def log_precisions(self, by_region: dict[str, Precision], of_states: Precision) -> Belief:
        """A stochastic model's, which it estimates together with its parameters."""
        shapes = {"precision": (len(self.regions),), "state_precision": ()}
        layout = Layout(shapes, dict.fromkeys(shapes, EXP), {"precision": (self.regions,)})
        every = [*by_region.values(), of_states]
        return Belief.from_full(
            layout, np.log([own.value for own in every]), np.array([own.parameters[1] for own in every])
        )
