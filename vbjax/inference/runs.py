"""Runs that lie end to end, gathered side by side.

Each run has its own confounds, so all runs can share a few columns. Their cost is then linear in the number of runs,
where one block-diagonal matrix would make it cubic.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.inference.problem import Block


def block_with_shared_columns(values: Floats, confounds: Floats, runs: Sequence[slice]) -> Block:
    """As `Block.of`, for block-diagonal confounds. A column then stands for another confound in each run."""
    parts = [Block.of(values[:, run], run.stop - run.start, confounds[run][:, confounds[run].any(0)]) for run in runs]
    width, samples = max(part.confounds.shape[-1] for part in parts), padded_size(values.shape[1])
    parts = [part._replace(confounds=pad(part.confounds, (*part.values.shape, width))) for part in parts]
    joined = (np.concatenate(own, axis=1) for own in zip(*parts, strict=True))
    return Block(*(pad(own, (len(values), samples, *own.shape[2:])) for own in joined))


class Runs(NamedTuple):
    samples: Any  # (runs, positions): which sample lies at each
    is_real: Any  # the same shape; false for padding
    run: Any  # (samples,)
    position: Any  # (samples,)

    @classmethod
    def of(cls, lengths: Sequence[int], samples: int) -> "Runs":
        is_real = np.arange(padded_size(max(lengths))) < np.array(lengths)[:, None]
        run, position = (pad(index, (samples,)) for index in np.nonzero(is_real))
        return cls((np.cumsum(is_real).reshape(is_real.shape) - 1) * is_real, is_real, run, position)

    def split(self, columns: Array) -> Array:
        """From (series, samples, columns) to (series, runs, positions, columns)."""
        if len(self.samples) == 1:
            return columns[:, None]
        gathered = jnp.asarray(columns).at[:, self.samples].get(mode="promise_in_bounds")
        return jnp.where(self.is_real[..., None], gathered, 0)

    def join(self, columns: Array) -> Array:
        """The reverse. Padding repeats the first sample."""
        if len(self.samples) == 1:
            return columns[:, 0]
        return columns.at[:, self.run, self.position].get(mode="promise_in_bounds")
