"""The observation model that GFA and mDLAG share, with its variational posterior.

    y_i = c_i' x + d_i + noise of precision phi_i,    c_ij ~ N(0, 1 / (alpha_mj w_i)) for feature i of group m

q(alpha) is always the best one for q(C), so it is derived and not stored.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers
from vbjax.gfa.groups import Groups

FLAT = 1e-12  # the authors' value of every hyperprior
# How far above or below its group's median a feature's standard deviation may lie, before the units count as mixed.
WIDEST, NARROWEST = 10, 1e-3


@dataclass(frozen=True, eq=False)
class Priors:
    """phi ~ Gamma(FLAT, rate) and alpha ~ Gamma(FLAT, rate), with a rate for each feature and each group."""

    noise_rate: Floats
    relevance_rate: Floats
    offset_precision: Floats
    weights: Floats  # w: one, unless a group's features are in mixed units

    @classmethod
    def flat(cls, groups: Groups, means: Floats, variances: Floats) -> "Priors":
        """Flat whatever the units: the rates follow the data's scale, and an offset's prior widens if it must."""
        typical = np.array([np.median(variances[columns]) for columns in groups.columns.values()])
        ratios = variances / typical[groups.group_of_feature]
        is_mixed = ((ratios > WIDEST**2) | (ratios < NARROWEST**2)) @ groups.membership > 0
        weights = np.where(is_mixed[groups.group_of_feature], 1 / ratios, 1)
        return cls(FLAT * variances, FLAT * typical, np.minimum(FLAT, 1e-6 / (means**2 + variances)), weights)


@dataclass(frozen=True, eq=False)
class Cohorts:
    """Sets of features that are in one group and have the same gaps, and so see the same latents."""

    of_feature: Integers
    group: Integers  # of each cohort

    @classmethod
    def of(cls, groups: Groups) -> "Cohorts":
        group, gaps = groups.group_of_feature, np.packbits(np.isnan(groups.values), axis=0).T
        first, of_feature = distinct_rows(np.column_stack([group[:, None].view(np.uint8), gaps]))
        return cls(of_feature, group[first])

    @cached_property
    def members(self) -> list[Any]:
        order = np.argsort(self.of_feature, kind="stable")
        sets = np.split(order, np.cumsum(np.bincount(self.of_feature))[:-1])
        return [slice(own[0], own[-1] + 1) if own[-1] - own[0] == len(own) - 1 else own for own in sets]

    @cached_property
    def sizes(self) -> Integers:
        return np.bincount(self.of_feature)

    @cached_property
    def in_group(self) -> Floats:
        """(groups, cohorts), to sum over the cohorts of each group."""
        return np.eye(self.group.max() + 1)[:, self.group]

    @cached_property
    def group_sizes(self) -> Floats:
        return self.in_group @ self.sizes

    def times(self, rows: Floats, matrices: Floats) -> Floats:
        """Each feature's row, times its cohort's matrix."""
        product = np.empty((len(rows), matrices.shape[-1]))
        for members, own in zip(self.members, matrices, strict=True):
            product[members] = rows[members] @ own
        return product

    def sums(self, rows: Floats) -> Floats:
        return np.array([rows[members].sum(axis=0) for members in self.members])

    def products(self, left: Floats, right: Floats) -> Floats:
        """Each cohort's sum of the outer products of its features' rows."""
        return np.array([left[members].T @ right[members] for members in self.members])


@dataclass(frozen=True, eq=False)
class Observation:
    """q(C) q(d) q(phi) q(alpha). Row i of C has covariance `axes diag(spreads[i]) axes'`, with its cohort's axes."""

    cohorts: Cohorts
    priors: Priors
    loadings: Floats  # (features, latents)
    axes: Floats  # (cohorts, latents, latents)
    spreads: Floats  # (features, latents)
    offsets: Floats
    offset_variances: Floats
    precisions: Floats  # E[phi]

    @property
    def latents(self) -> int:
        return self.loadings.shape[1]

    def covariance_sums(self, weights: Floats) -> Floats:
        """Each cohort's weighted sum of the covariances of its rows."""
        return (self.axes * self.cohorts.sums(weights[:, None] * self.spreads)[:, None]) @ self.axes.mT

    def second_moments(self, weights: Floats) -> Floats:
        """Each cohort's weighted sum of E[c c']."""
        return self.cohorts.products(weights[:, None] * self.loadings, self.loadings) + self.covariance_sums(weights)

    @cached_property
    def squared_means(self) -> Floats:
        """(groups, latents), summed over each group's features with the weights w, as are the next two."""
        return self.cohorts.in_group @ self.cohorts.sums(self.priors.weights[:, None] * self.loadings**2)

    @cached_property
    def variances(self) -> Floats:
        spreads = self.cohorts.sums(self.priors.weights[:, None] * self.spreads)
        return self.cohorts.in_group @ np.einsum("hjk,hk->hj", self.axes**2, spreads)

    @property
    def squared_loadings(self) -> Floats:
        return self.squared_means + self.variances

    @property
    def shares(self) -> Floats:
        """(groups, latents): of each group's squared loadings."""
        return self.squared_loadings / self.squared_loadings.sum(axis=1, keepdims=True)

    @cached_property
    def relevance(self) -> Floats:
        """E[alpha]: the precision of each group's loadings on each latent."""
        shape = FLAT + self.cohorts.group_sizes[:, None] / 2
        return shape / (self.priors.relevance_rate[:, None] + self.squared_loadings / 2)

    @cached_property
    def strengths(self) -> Floats:
        """(groups, latents): what one sample of each group says about each latent, as a precision."""
        return self.cohorts.in_group @ self.cohorts.sums(self.precisions[:, None] * self.loadings**2)

    @property
    def log_bayes_factors(self) -> Floats:
        """(groups, latents): roughly the evidence that the loadings are not all zero, with the latents held."""
        excess = self.squared_means / self.variances
        return self.cohorts.group_sizes[:, None] * (excess - np.log1p(excess)) / 2

    def transformed(self, matrices: Floats) -> "Observation":
        """q(C R), with one matrix R or one for each cohort."""
        matrices = np.broadcast_to(matrices, self.axes.shape)
        return replace(self, loadings=self.cohorts.times(self.loadings, matrices), axes=matrices.mT @ self.axes)


def distinct_rows(rows: Any) -> tuple[Integers, Integers]:
    """Where each distinct row first is, and which of them each row is."""
    places: dict[bytes, int] = {}
    kinds = np.array([places.setdefault(row.tobytes(), len(places)) for row in rows])
    return np.unique(kinds, return_index=True)[1], kinds
