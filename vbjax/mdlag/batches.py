"""Trials in batches of one length, padded to one shape, from the shortest to the longest."""

from typing import Any, NamedTuple

import numpy as np
from scipy.fft import next_fast_len

from vbjax.core.arrays import Floats, Integers

BATCH_BINS = 4096  # small enough for a core's cache


class Batches(NamedTuple):
    trials: Integers  # (batches, width); -1 is padding
    lengths: Integers  # (batches,)
    rows: Integers  # (batches, bins, width): the sample in each place; -1 is padding

    @classmethod
    def of(cls, lengths: Any) -> "Batches":
        lengths = np.asarray(lengths)
        bins = next_fast_len(int(lengths.max()), real=True)
        kinds = [np.flatnonzero(lengths == length) for length in np.unique(lengths)]
        mean = -(-len(lengths) // len(kinds))
        width = -(-mean // -(-mean * bins // max(BATCH_BINS, 32 * bins)))
        sets = [own[first : first + width] for own in kinds for first in range(0, len(own), width)]
        trials = np.array([np.pad(own, (0, width - len(own)), constant_values=-1) for own in sets])
        own_lengths, steps = lengths[trials[:, 0]], np.arange(bins)[:, None]
        is_real = (trials[:, None] >= 0) & (steps < own_lengths[:, None, None])
        return cls(trials, own_lengths, np.where(is_real, (np.cumsum(lengths) - lengths)[trials][:, None] + steps, -1))

    def gathered(self, values: Floats) -> Floats:
        """(samples, features) as (batches, bins, width, features)."""
        return np.where(self.rows[..., None] >= 0, values[self.rows], 0)

    def scattered(self, values: Any) -> Floats:
        """The inverse of `gathered`."""
        is_real = self.rows >= 0
        return np.asarray(values)[is_real][np.argsort(self.rows[is_real])]

    def weights(self, of_trials: Floats) -> Floats:
        return np.where(self.trials >= 0, of_trials[self.trials], 0.0)
