"""Figures. Each function returns a Matplotlib figure."""

from vbjax.plot.comparisons import comparison, effect_models, families
from vbjax.plot.diagnoses import diagnostics, kernels, states
from vbjax.plot.evidences import evidence
from vbjax.plot.fits import fit
from vbjax.plot.group_effects import effect_network, effects, leave_one_out
from vbjax.plot.networks import network
from vbjax.plot.reliability import retest

__all__ = ["diagnostics", "evidence", "fit", "kernels", "network", "states"]
__all__ += ["comparison", "effect_models", "effect_network", "effects", "families", "leave_one_out", "retest"]
