"""The result of mDLAG."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import stdtr, stdtrit

from vbjax.core.arrays import Floats
from vbjax.core.errors import require_count
from vbjax.core.links import half_width
from vbjax.gfa.groups import Groups
from vbjax.gfa.result import GFAFit
from vbjax.mdlag.bootstrap import standard_errors
from vbjax.mdlag.kernels import KERNELS, Processes
from vbjax.mdlag.landscape import latent_means

if TYPE_CHECKING:
    import pandas as pd

NEAR_LIMIT = 0.99


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MDLAGFit(GFAFit):
    """As `GFAFit`, with each latent's timescale and delays in the unit of the bin width.

    Attributes:
        processes: the same in bins, with delays for all groups, even those that take no part.
    """

    processes: Processes

    @property
    def bin_width(self) -> float:
        return self.data.bin_width or 1.0

    @property
    def timescales(self) -> "pd.Series":
        return self._by_latent(self.processes.timescales * self.bin_width, "timescale")

    @property
    def frequencies(self) -> "pd.Series":
        """In cycles per unit of time; zero unless the kernel oscillates."""
        return self._by_latent(self.processes.frequencies / self.bin_width, "frequency")

    @property
    def delays(self) -> "pd.DataFrame":
        """Latents x groups: how much later than the first group that takes part; NaN where a group takes none."""
        return self._table(self._delays())

    @property
    def parameters(self) -> dict[str, Any]:
        delays = self._table(self.processes.delays * self.bin_width)
        return super().parameters | {"timescales": self.timescales, "frequencies": self.frequencies, "delays": delays}

    def latents(self, data: Any = None) -> dict[Hashable, Any]:
        """By group, the posterior mean of its own delayed copy of the latents, as (trials, time, latents)."""
        groups = self._matched(data)
        means = self._means(groups, np.ones(len(groups.sizes), bool))
        return {name: groups.by_trial(means[:, group]) for group, name in enumerate(groups.names)}

    def simulate(self, design: Any = None, *, seed: int = 0) -> dict[Hashable, Any]:
        """New trials from the posterior means, in bins of the fitted width; by default as many as were fitted."""
        model = replace(self.model, bin_width=self.bin_width)
        return model.simulate(self.parameters, self.data if design is None else design, seed)

    def bootstrap(
        self, resamples: int = 200, *, level: float = 0.9, seed: int = 0, progress: bool | None = None
    ) -> "pd.DataFrame":
        """The delay between each two groups that share a latent, with an interval and a test against zero.

        Each resample of the trials is refitted from this fit. Their spread gives the standard error `sd`, and the
        interval and `p_value` come from Student's t, which allows for few trials and for few resamples.
        """
        import pandas as pd

        half_width(level)
        require_count("resamples", resamples, 20)
        involved, names = self._involved.T, self.data.names
        latent, first, second = np.nonzero(np.triu(involved[:, :, None] & involved[:, None], 1))

        def gaps(delays: Floats) -> Floats:
            return (delays[..., second, latent] - delays[..., first, latent]) * self.bin_width

        estimate = gaps(self.processes.delays)
        sd, freedom = standard_errors(self, gaps, resamples, seed, progress) if len(latent) else (estimate, 1.0)
        reach = sd * stdtrit(freedom, (1 + level) / 2)
        columns = {"latent": latent, "from": [names[at] for at in first], "to": [names[at] for at in second]}
        columns |= {"delay": estimate, "sd": sd, "lower": estimate - reach, "upper": estimate + reach}
        return pd.DataFrame(columns | {"p_value": 2 * stdtr(freedom, -np.abs(estimate) / sd)})

    def limits_reached(self) -> str:
        """A sentence on the estimates that rest against a limit, if any do."""
        limits, text = self.model.limits(self.data), ""
        is_slow = self._involved.any(axis=0) & (self.processes.timescales > NEAR_LIMIT * limits.timescale)
        delays = np.ma.array(self.processes.delays, mask=~self._involved)
        is_late = np.ma.filled(delays.max(axis=0) - delays.min(axis=0), 0) > NEAR_LIMIT * limits.delay
        for name, reached in ("max_timescale", is_slow), ("max_delay", is_late):
            text += f" The latents {np.flatnonzero(reached).tolist()} have reached {name}." * bool(reached.any())
        return text

    def _delays(self) -> Floats:
        first = self.processes.delays[self._involved.argmax(axis=0), np.arange(self.latent_count)]
        return np.where(self._involved, (self.processes.delays - first) * self.bin_width, np.nan)

    def _means(self, groups: Groups, is_seen: Any) -> Floats:
        return latent_means(self.observation, self.processes, self.model.kernel, groups, is_seen)

    def _columns(self) -> dict[str, Any]:
        by_latent = [self.timescales, self.frequencies][: 1 + KERNELS[self.model.kernel][1]]
        repeated = {own.name: np.broadcast_to(own.to_numpy(), self._involved.shape) for own in by_latent}
        return super()._columns() | repeated | {"delay": self._delays()}

    def _by_latent(self, values: Floats, name: str) -> "pd.Series":
        import pandas as pd

        return pd.Series(values, pd.RangeIndex(self.latent_count, name="latent"), name=name)
