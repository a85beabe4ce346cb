"""Figures. Each function returns a Matplotlib figure."""

from vbjax.plot.diagnoses import diagnostics, kernels, states
from vbjax.plot.evidences import evidence
from vbjax.plot.fits import fit
from vbjax.plot.networks import network

__all__ = ["diagnostics", "evidence", "fit", "kernels", "network", "states"]
