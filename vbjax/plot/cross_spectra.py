"""A spectral DCM's predicted and observed spectra."""

from collections.abc import Sequence

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from vbjax.core.errors import require_known
from vbjax.dcm.checks import check
from vbjax.dcm.spectral.features import SPECTRA
from vbjax.dcm.spectral.result import SpectralFit
from vbjax.plot.style import BLUE, GREY, open_frame, plain, require

MOST_REGIONS = 8


def spectra(fit: SpectralFit, regions: Sequence[str] | None = None) -> Figure:
    """Each region's spectrum on the diagonal, with the cross-spectra's real parts above it and imaginary parts below.

    Args:
        regions: those to show; by default the first eight.
    """
    require(fit, SpectralFit, "the fit of a DCM with spectral=True")
    names = fit.regions[:MOST_REGIONS] if regions is None else [regions] if isinstance(regions, str) else regions
    require_known(names, fit.regions, "region", "plot.spectra")
    if not len(names):
        raise ValueError("plot.spectra needs at least one region.")
    places, count = [fit.regions.index(name) for name in names], len(names)
    size = max(1.9 * count + 1, 7), max(1.5 * count + 1.3, 4.5)
    figure, grid = plt.subplots(count, count, figsize=size, sharex=True, squeeze=False, layout="constrained")
    curves = {"observed": (fit.observed(SPECTRA), {"color": GREY, "marker": ".", "markersize": 3, "linewidth": 0.6})}
    if fit.prediction:
        curves["predicted"] = fit.prediction[SPECTRA], {"color": BLUE, "linewidth": 1.4}
    for (row, column), axes in np.ndenumerate(grid):
        for label, (values, style) in curves.items():
            pair = values[:, places[row], places[column]]
            axes.plot(fit.frequencies, pair.imag if row > column else pair.real, label=label, **style)
        axes.axhline(0, color="black", linewidth=0.4)
        part = "imaginary" if row > column else "real"
        title = names[row] if row == column else f"{names[row]}, {names[column]} ({part})"
        axes.set_title(plain(title), fontsize=8, fontweight="bold" if row == column else None)
        axes.locator_params(axis="x", nbins=3)
        axes.tick_params(labelsize=7)
        open_frame(axes)
    grid[0, -1].legend(frameon=False, fontsize=8)
    figure.supxlabel("Frequency (Hz)", fontsize=10)
    figure.supylabel("Spectral density of the standardised series (1 / Hz)", fontsize=10)
    explained = f"; {check(fit).variance_explained:.1f}% explained" if fit.prediction else ""
    shown = f"; {count} of {len(fit.regions)} regions" if count < len(fit.regions) else ""
    figure.suptitle(plain(f"F = {fit.free_energy:.2f}{explained}; priors: {fit.prior_set}{shown}"), fontsize=11)
    return figure
