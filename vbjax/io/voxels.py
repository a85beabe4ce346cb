"""From the voxels of a region to one series: whitening, adjustment and the first eigenvariate."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, optimize

from vbjax.core.arrays import Floats, as_floats

LARGEST_CORRELATION = 0.95
POOLED_VOXELS = 500
SPANNED = 1e-9


def eigenvariate(voxels: Any) -> Floats:
    """The first singular vector in time of (scans, voxels), with SPM's sign and scale.

    For y = u s v', it is u s / sqrt(voxels), signed so that the weights v sum to more than zero. Identical voxels thus
    give their own series. The voxels are not centred first.
    """
    values = as_floats(voxels, "The voxels")
    values = values[:, None] if values.ndim == 1 else values
    if values.ndim != 2 or not values.size or not np.isfinite(values).all():
        raise ValueError(f"The voxels must be finite, with a row per scan and a column per voxel; got {values.shape}.")
    shorter = values if len(values) < values.shape[1] else values.T
    leading = linalg.eigh(shorter @ shorter.T, subset_by_index=[len(shorter) - 1] * 2)[1][:, 0]
    weights = leading @ values if shorter is values else leading
    size = np.copysign(np.linalg.norm(weights) or 1, weights.sum())
    return values @ weights / (size * np.sqrt(len(weights)))


@dataclass(frozen=True)
class LinearModel:
    """Voxels as `task` times its weights, plus confounds, plus noise whose neighbouring scans correlate."""

    task: Floats  # (scans, conditions), which may be none
    confounds: Floats
    correlation: float = 0.0

    def with_correlation_of(self, voxels: Floats) -> "LinearModel":
        """One AR(1) coefficient for all, by restricted maximum likelihood, with each voxel's own variance."""
        design = _basis(np.column_stack([self.task, self.confounds]))
        voxels = voxels[:, :: -(-voxels.shape[1] // POOLED_VOXELS)]
        voxels = voxels - design @ (design.T @ voxels)

        def deviance(correlation: float) -> float:
            edge = np.sqrt(1 - correlation**2)
            x, y = (np.vstack([edge * own[:1], own[1:] - correlation * own[:-1]]) for own in (design, voxels))
            basis, triangle = np.linalg.qr(x)
            squares = np.maximum(np.sum((y - basis @ (basis.T @ y)) ** 2, axis=0), np.finfo(float).tiny)
            determinants = np.log(np.abs(np.diag(triangle))).sum() - np.log(edge)
            return float((len(x) - x.shape[1]) * np.log(squares).mean() + 2 * determinants)

        bounds = -LARGEST_CORRELATION, LARGEST_CORRELATION
        best = optimize.minimize_scalar(deviance, bounds=bounds, options={"xatol": 1e-4})
        return LinearModel(self.task, self.confounds, float(best.x))

    def whitened(self, values: Floats) -> Floats:
        """By the symmetric root of the inverse correlation matrix, which shifts nothing in time."""
        if not self.correlation:
            return values
        diagonal = np.full(len(values), 1 + self.correlation**2)
        diagonal[[0, -1]] = 1
        scales, axes = linalg.eigh_tridiagonal(diagonal, np.full(len(values) - 1, -self.correlation))
        return (axes * np.sqrt(scales / (1 - self.correlation**2))) @ (axes.T @ values)

    def fit(self, voxels: Floats) -> "VoxelFit":
        parts = [self.task, self.confounds, voxels]
        task, confounds, voxels = np.split(
            self.whitened(np.column_stack(parts)), np.cumsum([part.shape[1] for part in parts[:2]]), axis=1
        )
        nuisance = _basis(confounds)
        own_task, own_voxels = (values - nuisance @ (nuisance.T @ values) for values in (task, voxels))
        inverse: Any = np.linalg.pinv(own_task, rtol=SPANNED)
        weights = inverse @ own_voxels
        residuals = own_voxels - own_task @ weights
        freedom = len(voxels) - nuisance.shape[1] - round(np.trace(inverse @ own_task))
        if freedom < 1:
            raise ValueError(f"{len(voxels) - freedom} confounds and conditions leave nothing of {len(voxels)} scans.")
        adjusted = residuals + task @ weights
        return VoxelFit(adjusted - adjusted.mean(axis=0), weights, inverse, np.sum(residuals**2, axis=0) / freedom)


@dataclass(frozen=True)
class VoxelFit:
    """`adjusted` has lost only what the confounds explain beside the task, as under SPM's effects of interest."""

    adjusted: Floats
    weights: Floats
    inverse: Floats
    variance: Floats

    def t(self, contrast: Floats) -> Floats:
        error = np.linalg.norm(contrast @ self.inverse) * np.sqrt(self.variance)
        return contrast @ self.weights / np.maximum(error, np.finfo(float).tiny ** 0.5)


def _basis(columns: Floats) -> Floats:
    """Orthonormal, whatever the columns' units, and without those that repeat others."""
    sizes = np.linalg.norm(columns, axis=0)
    return linalg.orth(columns[:, sizes > 0] / sizes[sizes > 0], rcond=SPANNED)
