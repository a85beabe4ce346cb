"""The results of GFA, and the part of them that mDLAG shares."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from vbjax.core.arrays import Floats, Integers
from vbjax.core.fit import Result
from vbjax.gfa import bound
from vbjax.gfa.groups import Groups
from vbjax.gfa.landscape import latent_means
from vbjax.gfa.observation import Observation

if TYPE_CHECKING:
    import pandas as pd

# The first two are the authors'. The third keeps out loadings that noise alone would give in a small data set.
LEAST_SHARED_VARIANCE, LEAST_SIGNAL_TO_NOISE, LEAST_LOG_BAYES_FACTOR = 0.02, 1e-3, 3.0


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GFAFit(Result):
    """Latents are numbered from 0, in order of their shared variance summed over the groups.

    Attributes:
        free_energy: the ELBO as the authors define it. To compare fits, use `adjusted_free_energy`.
        trace, latent_trace: the ELBO and the number of latents after each round.
        observation: the posterior of the loadings, offsets and noise precisions.
    """

    model: Any
    data: Groups
    observation: Observation
    latent_trace: Integers

    @property
    def fingerprint(self) -> str:
        return self.data.fingerprint

    @property
    def latent_count(self) -> int:
        return self.observation.latents

    @property
    def adjusted_free_energy(self) -> float:
        """The ELBO without the 27.6 nats that its flat prior charges for each group and latent, used or not."""
        return self.free_energy + self.latent_count * bound.charge_per_latent(self.observation.cohorts.group_sizes)

    @property
    def shared_variance(self) -> "pd.DataFrame":
        """Latents x groups: each latent's share of the variance that the latents give a group."""
        return self._table(self.observation.shares)

    @property
    def signal_to_noise(self) -> "pd.Series":
        import pandas as pd

        return pd.Series(self._signal_to_noise, self._group_index, name="signal_to_noise")

    @property
    def involvement(self) -> "pd.DataFrame":
        """Latents x groups: whether the latent counts for the group."""
        return self._table(self._involved)

    @property
    def dimensionality(self) -> "pd.Series":
        return self.involvement.sum().astype(int).rename("dimensionality")

    @property
    def loadings(self) -> dict[Hashable, "pd.DataFrame"]:
        """By group, the posterior means as features x latents."""
        return self._by_feature(self.observation.loadings)

    @property
    def loading_sd(self) -> dict[Hashable, "pd.DataFrame"]:
        own = self.observation
        return self._by_feature(np.sqrt(own.cohorts.times(own.spreads, own.axes.mT**2)))

    @property
    def offsets(self) -> dict[Hashable, "pd.Series"]:
        return self._by_feature(self.observation.offsets)

    @property
    def noise_sd(self) -> dict[Hashable, "pd.Series"]:
        return self._by_feature(self.observation.precisions**-0.5)

    @property
    def parameters(self) -> dict[str, Any]:
        """As `vb.simulate` takes them."""
        return {"loadings": self.loadings, "offsets": self.offsets, "noise_sd": self.noise_sd}

    def summary(self) -> "pd.DataFrame":
        """One row for each latent and group."""
        import pandas as pd

        index = pd.MultiIndex.from_product([range(self.latent_count), self._group_index], names=["latent", "group"])
        return pd.DataFrame({name: values.T.ravel() for name, values in self._columns().items()}, index)

    def latents(self, data: Any = None) -> Any:
        """The posterior means as (samples, latents), for the fitted data or for new data."""
        return self._means(self._matched(data), np.ones(len(self.data.sizes), bool))[:, 0]

    def predict(self, data: Any = None, *, leave_out: bool = True) -> dict[Hashable, Any]:
        """Each group as the other groups predict it. Without `leave_out`, as all do, which fills any gaps."""
        groups = self._matched(data)
        return groups.split(self._predicted(groups, leave_out))

    def score(self, data: Any = None, *, by_group: bool = False) -> Any:
        """Leave-group-out R2, pooled over all features, so that groups in larger units weigh more."""
        import pandas as pd

        groups = self._matched(data)
        counts = np.maximum(np.sum(~np.isnan(groups.values), axis=0), 1)
        errors, deviations = (
            np.bincount(groups.group_of_feature, np.nansum((groups.values - predicted) ** 2, axis=0))
            for predicted in (self._predicted(groups, True), np.nansum(groups.values, axis=0) / counts)
        )
        if not deviations.any():
            raise ValueError("R2 needs data that vary; give more than one sample.")
        if by_group:
            return 1 - pd.Series(errors, self._group_index, name="r2") / deviations
        return float(1 - errors.sum() / deviations.sum())

    def simulate(self, design: Any = None, *, seed: int = 0) -> dict[Hashable, Any]:
        """New data from the posterior means; by default as many as were fitted."""
        return self.model.simulate(self.parameters, self.data if design is None else design, seed)

    def _matched(self, data: Any) -> Groups:
        if data is None:
            return self.data
        return self.model.prepare(data, like=self.data).matching(self.data, isinstance(data, Groups))

    def _predicted(self, groups: Groups, leave_out: bool) -> Floats:
        count = len(groups.sizes)
        if leave_out and count == 1:
            raise ValueError("Leaving a group out needs at least two groups.")
        means = None if leave_out else self._means(groups, np.ones(count, bool))
        parts = []
        for group, columns in enumerate(groups.columns.values()):
            own = self._means(groups, np.arange(count) != group) if means is None else means
            parts.append(own[:, group] @ self.observation.loadings[columns].T)
        return np.concatenate(parts, axis=1) + self.observation.offsets

    def _means(self, groups: Groups, is_seen: Any) -> Floats:
        """(samples, groups, latents), given only the groups that are seen."""
        means = latent_means(self.observation, groups, is_seen)
        return np.broadcast_to(means[:, None], (len(means), len(is_seen), self.latent_count))

    def _columns(self) -> dict[str, Any]:
        own = self.observation
        return {"involved": self._involved, "shared_variance": own.shares, "log_bayes_factor": own.log_bayes_factors}

    @cached_property
    def _signal_to_noise(self) -> Floats:
        noise = np.bincount(self.data.group_of_feature, self.observation.priors.weights / self.observation.precisions)
        return self.observation.squared_loadings.sum(axis=1) / noise

    @cached_property
    def _involved(self) -> Any:
        return (
            (self.observation.shares > LEAST_SHARED_VARIANCE)
            & (self._signal_to_noise[:, None] > LEAST_SIGNAL_TO_NOISE)
            & (self.observation.log_bayes_factors > LEAST_LOG_BAYES_FACTOR)
        )

    @property
    def _group_index(self) -> "pd.Index":
        import pandas as pd

        return pd.Index(self.data.names, name="group", tupleize_cols=False)

    def _table(self, by_group: Any) -> "pd.DataFrame":
        import pandas as pd

        return pd.DataFrame(by_group.T, pd.RangeIndex(self.latent_count, name="latent"), self._group_index, copy=True)

    def _by_feature(self, values: Floats) -> dict[Hashable, Any]:
        import pandas as pd

        kind = pd.Series if values.ndim == 1 else pd.DataFrame
        return {
            name: kind(
                values[self.data.columns[name]], pd.Index(labels, name="feature", tupleize_cols=False), copy=True
            )
            for name, labels in self.data.features.items()
        }

    def __repr__(self) -> str:
        counts = ", ".join(f"{name}: {count}" for name, count in self.dimensionality.items())
        return (
            f"{type(self).__name__}(ELBO={self.free_energy:.3f}, {self.status}, {self.iterations} rounds, "
            f"{self.latent_count} latents; dimensionality {counts}). {self.reason}"
        )
