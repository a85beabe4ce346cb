"""Looks for each latent in the other groups at every lag.

A delay that is longer than the timescale has no gradient from zero, so the climb leaves such a latent out of the later
group, or gives that group a copy of its own. Cross-correlation finds it.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, pad
from vbjax.gfa.groups import Groups
from vbjax.gfa.observation import Observation
from vbjax.mdlag.kernels import Processes

MINOR_SHARE = 0.02  # of a group's signal
ALIKE = 0.8  # the cosine between loadings that may be one latent's
RIDGE = 0.01


class Echo(NamedTuple):
    significance: float
    loadings: Floats
    processes: Processes


def echoes(groups: Groups, centred: Floats, observation: Observation, processes: Processes, reach: float) -> list[Echo]:
    """For each latent that shows elsewhere than the fit has it, the parameters with it moved; the clearest first."""
    homes, columns = observation.strengths.argmax(axis=0), list(groups.columns.values())
    filters: Any = np.linalg.inv(
        observation.second_moments(observation.precisions) + RIDGE * np.eye(observation.latents)
    )
    weights = observation.cohorts.times(observation.precisions[:, None] * observation.loadings, filters)
    signals = centred @ (weights * groups.membership[:, homes])  # each latent, as its strongest group shows it
    lags, covariances, variances = _cross_covariances(centred, signals, int(reach))
    surprise = np.einsum("lij,im->mjl", covariances**2 / variances, groups.membership)
    roots, found = np.sqrt(observation.precisions), []
    for latent, home in enumerate(homes):
        loadings, delays, significance = observation.loadings.copy(), processes.delays.copy(), 0.0
        for group, best in _elsewhere(groups, observation, processes, latent, lags, surprise[:, latent]):
            rows = columns[group]
            seen, own = covariances[best, rows, latent] * roots[rows], loadings[rows] * roots[rows, None]
            if seen @ seen > MINOR_SHARE * np.sum(own**2):
                loadings[rows] *= np.abs(seen @ own) < ALIKE * np.linalg.norm(seen) * np.linalg.norm(own, axis=0)
                loadings[rows, latent], delays[group, latent] = seen / roots[rows], delays[home, latent] + lags[best]
                significance += surprise[group, latent, best]
        if significance:
            delays[:, latent] -= (delays[:, latent].max() + delays[:, latent].min()) / 2
            found.append(Echo(significance, loadings, replace(processes, delays=delays.clip(-reach / 2, reach / 2))))
    return sorted(found, key=lambda echo: -echo.significance)


def _elsewhere(
    groups: Groups, observation: Observation, processes: Processes, latent: int, lags: Floats, surprise: Floats
) -> Iterator[tuple[int, int]]:
    """Each group in which the latent clearly shows, but is absent or at another delay; and the place of that lag."""
    home, near = observation.strengths[:, latent].argmax(), max(1.0, processes.timescales[latent] / 2)
    for group, best in enumerate(surprise.argmax(axis=1)):
        delay = processes.delays[group, latent] - processes.delays[home, latent]
        is_known = observation.shares[group, latent] > MINOR_SHARE and abs(lags[best] - delay) <= near
        if group != home and not is_known and surprise[group, best] > 2 * groups.sizes[group] + 25:
            yield group, best


def _cross_covariances(values: Floats, signals: Floats, reach: int) -> tuple[Floats, Floats, Floats]:
    """The lags; cov(values(t + lag), signals(t)) by [lag, feature, latent]; and its variance if they are unrelated.

    Trials run on into each other here, which only adds a little noise.
    """
    size = 4 * max(reach, 8)
    pieces = -(-len(values) // size)
    left, right = (
        np.fft.rfft(pad(own, (pieces * size, own.shape[1])).reshape(pieces, size, -1).swapaxes(0, 1), axis=0)
        for own in (values, signals)
    )
    lags = np.arange(-reach, reach + 1)
    covariances = np.fft.irfft(left.mT @ right.conj(), axis=0)[lags] / len(values)
    left, right = (np.sum(np.abs(own) ** 2, axis=1) / len(values) for own in (left, right))
    return lags.astype(float), covariances, 2 * left.T @ right / (size * len(values))
