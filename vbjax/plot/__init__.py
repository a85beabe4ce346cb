"""Figures. Each function returns a Matplotlib figure."""

from vbjax.plot.evidences import evidence
from vbjax.plot.fits import fit
from vbjax.plot.networks import network

__all__ = ["evidence", "fit", "network"]
