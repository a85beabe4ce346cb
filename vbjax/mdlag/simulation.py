"""Trials drawn from an mDLAG model."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, as_floats
from vbjax.gfa.simulation import Truth, shaped
from vbjax.mdlag.kernels import KERNELS, Processes

DECAY = 25  # timescales after which every kernel has vanished


def simulate(
    parameters: Mapping[str, Any], lengths: Any, bin_width: float, kernel: str, seed: int
) -> dict[Hashable, Any]:
    truth = Truth.of(parameters, others=("timescales", "frequencies", "delays"))
    lengths = np.asarray(lengths)
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu" or not (lengths > 0).all():
        raise ValueError("The design is some data, or a list of each trial's bins, such as [25] * 100.")
    processes, random = _processes(parameters, truth, bin_width, kernel), np.random.default_rng(seed)
    latents = np.empty((lengths.sum(), len(truth.loadings), truth.latents))
    for latent in range(truth.latents):
        latents[..., latent] = _draw(processes.keeping([latent]), kernel, lengths, random)
    return truth.observed(latents, tuple(lengths.tolist()), random)


def _processes(parameters: Mapping[str, Any], truth: Truth, bin_width: float, kernel: str) -> Processes:
    count, names = truth.latents, list(truth.loadings)
    timescales = shaped(parameters.get("timescales", 0), (count,), "timescales")
    if not (timescales > 0).all():
        raise ValueError("parameters needs 'timescales': a positive number for each latent.")
    frequencies = shaped(parameters.get("frequencies", 0), (count,), "frequencies")
    if frequencies.any() and not KERNELS[kernel][1]:
        raise ValueError(f"The kernel {kernel!r} has no frequencies; use 'sg' or 'expcos'.")
    delays = parameters.get("delays", 0)
    if hasattr(delays, "keys"):  # a table or a mapping, by group
        if absent := [name for name in names if name not in delays]:
            raise ValueError(f"delays lacks the group {absent[0]!r}.")
        delays = np.column_stack([np.broadcast_to(delays[name], count) for name in names])
    delays = as_floats(delays, "delays")
    delays = shaped(np.where(np.isnan(delays), 0, delays), (count, len(names)), "delays (latents, groups)")
    return Processes(timescales / bin_width, frequencies * bin_width, delays.T / bin_width)


def _draw(process: Processes, kernel: str, lengths: Any, random: np.random.Generator) -> Floats:
    """(samples, groups), cut from a circular process whose period is so long that no trial can tell."""
    half = int(lengths.max() + np.ptp(process.delays) + DECAY * process.timescales[0]) + 1
    ahead = np.array(process.covariances(kernel, half))[..., 0]
    ahead[0] /= 2
    spectrum = np.fft.rfft(ahead, 2 * half, axis=0)
    powers, axes = np.linalg.eigh(spectrum + spectrum.mT.conj())
    root = (axes * np.sqrt(np.maximum(powers, 0))[:, None]) @ axes.mT.conj()
    waves = (np.fft.rfft(random.standard_normal((2 * half, len(ahead[0]), 1)), axis=0) for _ in lengths)
    return np.concatenate(
        [np.fft.irfft(root @ wave, axis=0)[:length, :, 0] for wave, length in zip(waves, lengths, strict=True)]
    )
