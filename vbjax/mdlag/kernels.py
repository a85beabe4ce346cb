"""The Gaussian processes of mDLAG, with the four kernels of Gokcen et al. (2025). Time is counted in bins.

cov(x_mj(t), x_nj(u)) = (1 - WHITE) k((t - D_mj) - (u - D_nj)) + WHITE [m = n and t = u]
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from vbjax.core.arrays import pad

WHITE = 1e-3
# Whether each is a squared exponential or an exponential, and whether it is multiplied by cos(2 pi frequency s).
KERNELS = {"rbf": (True, False), "exp": (False, False), "sg": (True, True), "expcos": (False, True)}


@jax.tree_util.register_dataclass
@dataclass(frozen=True, eq=False)
class Processes:
    timescales: Any  # (latents,)
    frequencies: Any  # (latents,), in cycles per bin; zero if the kernel does not oscillate
    delays: Any  # (groups, latents); only differences between groups matter

    def keeping(self, kept: Any) -> "Processes":
        return Processes(self.timescales[kept], self.frequencies[kept], self.delays[:, kept])

    def padded(self, latents: int) -> "Processes":
        shape = (len(self.delays), latents)
        return Processes(
            pad(self.timescales - 1, shape[1:]) + 1, pad(self.frequencies, shape[1:]), pad(self.delays, shape)
        )

    def covariances(self, kernel: str, bins: int) -> Array:
        """[lag, m, n, latent] = cov(x_m(t + lag), x_n(t)), for the lags from 0."""
        is_smooth, oscillates = KERNELS[kernel]
        xp = self.timescales.__array_namespace__()  # NumPy in a simulation, which then compiles nothing
        lags = xp.arange(bins)[:, None, None, None]
        gaps = lags - (self.delays[:, None] - self.delays)
        scaled = gaps / self.timescales
        # The sign gives the kink a slope of zero, so a delay that starts at zero is not pushed one way.
        shape = xp.exp(-(scaled**2) / 2 if is_smooth else -scaled * xp.sign(scaled))
        if oscillates:
            shape *= xp.cos(2 * xp.pi * self.frequencies * gaps)
        return (1 - WHITE) * shape + WHITE * (lags == 0) * xp.eye(len(self.delays))[..., None]

    def gains(self, kernel: str, frequencies: Array) -> Array:
        """[frequency, group, latent]: the root of each latent's spectral density, with each group's shift of phase."""
        is_smooth, _ = KERNELS[kernel]
        at = frequencies[:, None, None]

        def density(offsets: Array) -> Array:
            squared = (2 * jnp.pi * offsets * self.timescales) ** 2
            return self.timescales * (jnp.sqrt(2 * jnp.pi) * jnp.exp(-squared / 2) if is_smooth else 2 / (1 + squared))

        spectrum = (1 - WHITE) * (density(at - self.frequencies) + density(at + self.frequencies)) / 2 + WHITE
        angles = 2 * jnp.pi * at * self.delays
        return jnp.sqrt(spectrum) * jax.lax.complex(jnp.cos(angles), -jnp.sin(angles))
