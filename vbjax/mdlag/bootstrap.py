"""Refits to resampled trials. A resample is a count for each trial, so all of them share one compiled program."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.progress import shown
from vbjax.core.threads import on_one_thread
from vbjax.gfa.search import Search

FEWEST_TRIALS = 10
TOLERANCE = 0.1
ROUNDS = 50
RESOLUTION = 1e-3  # of a bin: under an exponential kernel, every refit may rest on one kink and differ only by rounding


@on_one_thread
def standard_errors(
    fit: Any, gaps: Callable[[Floats], Floats], resamples: int, seed: int, progress: bool | None
) -> tuple[Floats, float]:
    """Of the gaps that the delays (groups, latents) give, with their degrees of freedom by Satterthwaite's rule."""
    # The segments of one trial are not independent, so they are drawn together where there are trials enough.
    is_enough = len(set(fit.data.origins or ())) >= FEWEST_TRIALS
    units = np.array(fit.data.origins) if is_enough else np.arange(len(fit.data.lengths))
    count, random = units.max() + 1, np.random.default_rng(seed)
    if count < FEWEST_TRIALS:
        raise ValueError(
            f"The bootstrap resamples trials, and needs at least {FEWEST_TRIALS}; the fit has {count}. "
            "Cut long ones with prepare(..., segment=bins)."
        )
    landscape = fit.model.landscape(fit.data, fit.latent_count, fit.model.method)
    landscape.tolerance, draws = TOLERANCE, []
    for _ in shown(range(resamples), resamples, progress):
        landscape.weigh(random.multinomial(count, np.full(count, 1 / count))[units].astype(float))
        point = Search(ROUNDS).peak(landscape, landscape.at(fit.observation, fit.processes), prune=False)
        draws.append(gaps(point.processes.delays))
    # Resampling n trials gives (n - 1) / n of the variance.
    variances = np.var(draws, axis=0, ddof=1) * count / (count - 1)
    return np.maximum(np.sqrt(variances), RESOLUTION * fit.bin_width), 1 / (1 / (count - 1) + 1 / (resamples - 1))
