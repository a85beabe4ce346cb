"""q(X) as if each trial wrapped round, which makes its Fourier coefficients independent (Gokcen et al. 2025).

The cost is linear in the bins and in the groups. It is another model, whose timescales and delays are too small on
short trials.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Floats, pad
from vbjax.gfa.bound import Message
from vbjax.mdlag.kernels import Processes

CHUNK = 64  # frequencies at a time


class Coefficients(NamedTuple):
    """One row for each frequency of each length of trial, in chunks. Real data need no negative frequencies."""

    values: Any  # (chunks, rows, trials, features + 1); the last feature is a constant, which carries the offsets
    frequencies: Any  # (chunks, rows)
    counts: Any  # (chunks, rows): the coefficients that each row stands for
    membership: Any  # (features, groups)

    @classmethod
    def of(cls, centred: Floats, lengths: Any, weights: Floats, membership: Floats) -> "Coefficients":
        lengths, extended = np.asarray(lengths), np.column_stack([centred, np.ones(len(centred))])
        width = min(-(-len(lengths) // len(set(lengths))), extended.shape[1])
        rows = []
        for length in np.unique(lengths):
            own = lengths == length
            trials = extended[np.repeat(own, lengths)].reshape(own.sum(), length, -1) * np.sqrt(
                weights[own, None, None]
            )
            frequencies = np.fft.rfftfreq(length)
            copies = np.where(2 * frequencies % 1 == 0, 1.0, 2.0)
            waves: Any = np.fft.rfft(trials.swapaxes(0, 1), axis=0, norm="ortho") * np.sqrt(copies)[:, None, None]
            if own.sum() > extended.shape[1]:  # only their inner products matter
                waves = np.linalg.qr(waves, mode="r")
            for first in range(0, waves.shape[1], width):
                part = pad(waves[:, first : first + width], (len(waves), width, waves.shape[2]))
                rows.append((part, frequencies, copies * weights[own].sum() * (first == 0)))
        parts = [np.concatenate(column) for column in zip(*rows, strict=True)]
        chunks = -(-len(parts[0]) // CHUNK)
        size = -(-len(parts[0]) // chunks)
        values, frequencies, counts = (
            pad(part, (chunks * size, *part.shape[1:])).reshape(chunks, size, *part.shape[1:]) for part in parts
        )
        return cls(values, frequencies, counts, membership)

    def evidence(self, kernel: str, message: Message, processes: Processes) -> tuple[Array, Any]:
        """With its gradients by the message and the processes."""

        def add(sums: Any, chunk: Any) -> tuple[Any, None]:
            values, frequencies, counts = chunk
            (weights, precision), pull_back = jax.vjp(
                lambda *given: self._whitened(kernel, frequencies, *given), message, processes
            )
            factor = jnp.linalg.cholesky(precision)
            identity = jnp.broadcast_to(jnp.eye(factor.shape[-1], dtype=complex), factor.shape)
            root = lax.linalg.triangular_solve(factor, identity, left_side=True, lower=True)
            covariance = root.mT.conj() @ root
            inputs = values @ weights
            means = inputs @ covariance.mT
            log_determinants = 2 * jnp.log(jnp.diagonal(factor, axis1=1, axis2=2).real).sum(axis=1)
            value = (jnp.sum(inputs.conj() * means).real - counts @ log_determinants) / 2
            moments = counts[:, None, None] * covariance.mT + means.mT.conj() @ means
            return jax.tree.map(jnp.add, sums, (value, pull_back((values.mT @ means.conj(), -moments / 2)))), None

        zeros = jnp.zeros(()), jax.tree.map(jnp.zeros_like, (message, processes))
        return lax.scan(add, zeros, (self.values, self.frequencies, self.counts))[0]

    def _whitened(self, kernel: str, frequencies: Array, message: Message, processes: Processes) -> tuple[Array, Array]:
        """For latents scaled to a unit prior: the weights that give h, and the posterior precision."""
        gains = processes.gains(kernel, frequencies)
        constant = -jnp.sum(gains.conj() * message.shifts, axis=1, keepdims=True)
        weights = jnp.concatenate([self.membership @ gains.conj() * message.weights, constant], axis=1)
        seen = jnp.sum(gains.conj()[..., None] * message.precisions * gains[:, :, None], axis=1)
        return weights, jnp.eye(gains.shape[-1]) + seen


def tapered(centred: Floats, lengths: Any) -> Floats:
    """Each trial times a periodic Hamming window that keeps its variance."""
    windows = [np.hamming(length + 1)[:-1] for length in lengths]
    return centred * np.concatenate([own / np.sqrt(np.mean(own**2)) for own in windows])[:, None]
