"""Regional series from a run's image: which voxels make up a region, and their summary."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from vbjax.core.arrays import Floats
from vbjax.core.errors import require_known
from vbjax.core.faults import gathered
from vbjax.dcm.tables import confound_matrix
from vbjax.io import images
from vbjax.io.paths import FilePath, naming
from vbjax.io.voxels import LinearModel, VoxelFit, eigenvariate

GRAND_MEAN = 100.0
ROUNDING = 1e-4  # mm; headers hold positions in single precision
Mask = NDArray[np.bool_]


@dataclass(frozen=True, kw_only=True)
class Region:
    """A sphere, a mask, or parcels of an atlas. Where several are given, the region is their overlap.

    Attributes:
        centre, radius: of a sphere, in the image's millimetres. It always holds the voxel at its centre.
        mask: an image whose voxels above zero count.
        atlas, label: an image of whole numbers, and the number or numbers to take.
        threshold: keep only voxels at which `statistic` or `contrast` is above this.
        statistic: an image, such as a map of t.
        contrast: a trial type, or weights by trial type, for which t is computed from this run.
        reach: if the sphere's centre is not above the threshold, it moves to the nearest voxel that is, but no further
            than this many millimetres.
    """

    centre: Sequence[float] | None = None
    radius: float = 8.0
    mask: FilePath | None = None
    atlas: FilePath | None = None
    label: int | Sequence[int] | None = None
    threshold: float | None = None
    statistic: FilePath | None = None
    contrast: str | Mapping[str, float] | None = None
    reach: float = 16.0

    def __post_init__(self) -> None:
        if self.centre is None and self.mask is None and self.atlas is None:
            raise ValueError("A region needs a centre, a mask or an atlas.")
        if self.centre is not None and (np.shape(self.centre) != (3,) or not np.isfinite(self.centre).all()):
            raise ValueError(f"A centre is x, y and z in millimetres; got {self.centre}.")
        if not (self.radius >= 0 and self.reach >= 0):
            raise ValueError(f"radius and reach must be 0 mm or more; got {self.radius} and {self.reach}.")
        if (self.atlas is None) != (self.label is None):
            raise ValueError("An atlas and its label go together.")
        if (self.statistic is not None) + (self.contrast is not None) != (self.threshold is not None):
            raise ValueError("A threshold goes together with either a statistic or a contrast.")


def read_regions(
    path: FilePath,
    regions: Mapping[str, Region],
    *,
    tr: float,
    events: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
    high_pass: float | None = None,
    slice_time: float | None = None,
    brain_mask: FilePath | None = None,
    whiten: bool = False,
    scale: bool = True,
) -> pd.DataFrame:
    """Each region's first eigenvariate, after adjusting its voxels for the confounds and their mean.

    Give `vb.dcm.prepare` the same confounds and `high_pass`. `attrs["regions"]` has each region's number of voxels,
    its centre, how far that moved, and the per cent of its variance that the series holds.

    Args:
        path: a 4D NIfTI image.
        events: as for `vb.dcm.prepare`. The task is fitted beside the confounds, so that they do not take its effect.
        slice_time: seconds into each scan at which it is sampled. The default is TR / 2.
        brain_mask: an image outside which no voxel counts. Voxels that are constant or have gaps never do.
        whiten: remove the noise's serial correlation, as SPM does. That suits `priors="spm"`, which assumes that there
            is none; the default priors estimate it.
        scale: make the run's grand mean 100, as SPM does. Switch it off for an image that is centred already.
    """
    if not regions or not all(isinstance(region, Region) for region in regions.values()):
        raise TypeError("regions must map names to regions, as in {'V1': vb.io.Region(centre=(0, -90, 0))}.")
    run = images.open_image(path, 4)
    on_grid: Callable[[Any], Floats] = cache(partial(images.on_grid, run=run))
    nuisance = confound_matrix(confounds, run.shape[3], tr, high_pass, constant=True)
    task = _task(events, tr * np.arange(run.shape[3]) + (tr / 2 if slice_time is None else slice_time))
    brain = np.ones(run.shape[:3], bool) if brain_mask is None else on_grid(brain_mask) > 0
    candidates = _each(regions, lambda name: _candidates(regions[name], run.affine, brain, on_grid), path)
    chosen = np.any(list(candidates.values()), axis=0)
    voxels, grand_mean = images.read_voxels(path, chosen)
    usable = np.isfinite(voxels).all(axis=0) & (voxels != voxels[0]).any(axis=0)
    voxels, places = voxels[:, usable], tuple(own[usable] for own in np.nonzero(chosen))
    with naming(path):
        if not usable.any():
            raise ValueError("every voxel of the regions is constant or has gaps. Are they inside the brain?")
        if scale and not (grand_mean > 0 and np.median(voxels.mean(axis=0) / voxels.std(axis=0)) > 1):
            raise ValueError("its voxels vary about zero, so it has no grand mean to scale by; switch scale off.")
        voxels *= GRAND_MEAN / grand_mean if scale else 1
        model = LinearModel(task.to_numpy(), nuisance)
        fit = tested = model.fit(voxels)
        if whiten or any(region.contrast for region in regions.values()):
            model = model.with_correlation_of(voxels)
            tested = model.fit(voxels)
        adjusted = (tested if whiten else fit).adjusted
    positions = np.column_stack(places) @ run.affine[:3, :3].T + run.affine[:3, 3]

    def summarise(name: str) -> tuple[Floats, dict[str, float]]:
        region, inside = regions[name], candidates[name][places]
        if not inside.any():
            raise ValueError("Its voxels are all constant or have gaps. Is it inside the brain?")
        passes = inside.copy()
        if region.threshold is not None:
            values = on_grid(region.statistic)[places] if region.statistic else _t(region, tested, list(task))
            passes &= values > region.threshold
            if not passes.any():
                raise ValueError(
                    f"No voxel is above {region.threshold:g}; the highest is {np.nanmax(values[inside]):.3g}."
                )
        passes, centre, moved = _sphere(region, positions, passes, run.affine)
        series = eigenvariate(own := adjusted[:, passes])
        details = {"voxels": int(passes.sum()), **dict(zip("xyz", centre.tolist(), strict=True)), "moved": moved}
        return series, details | {"variance_explained": float(100 * np.mean(series**2) / np.mean(own**2))}

    summaries = _each(regions, summarise, path)
    table = pd.DataFrame({name: series for name, (series, _) in summaries.items()})
    table.attrs["regions"] = {name: own for name, (_, own) in summaries.items()}
    return table


def _each(regions: Mapping[str, Region], read: Callable[[str], Any], path: FilePath) -> dict[str, Any]:
    def named(name: str) -> Any:
        with naming(f"region {name!r}"):
            return read(name)

    with naming(path):
        return gathered(named, regions)


def _task(events: pd.DataFrame | None, times: Floats) -> pd.DataFrame:
    """Each trial type, convolved with SPM's canonical response."""
    if events is None:
        return pd.DataFrame(index=range(len(times)))
    regressor = images.require_images("nilearn.glm.first_level").compute_regressor
    columns = {}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about events before the run, which vb.dcm.prepare reports
        for kind, own in events.groupby("trial_type"):
            heights = own["modulation"] if "modulation" in own else np.ones(len(own))
            timing = np.array([own["onset"], own["duration"], heights], float)
            columns[str(kind)] = regressor(timing, "spm", times)[0][:, 0]
    return pd.DataFrame(columns, index=range(len(times)))


def _t(region: Region, fit: VoxelFit, conditions: list[str]) -> Floats:
    weights = {region.contrast: 1.0} if isinstance(region.contrast, str) else dict(region.contrast or {})
    require_known(weights, conditions, "trial type", "the contrast")
    return fit.t(np.array([weights.get(condition, 0.0) for condition in conditions]))


def _candidates(region: Region, affine: Floats, brain: Mask, on_grid: Callable[[Any], Floats]) -> Mask:
    """The voxels that the region may hold, wherever its centre moves."""
    inside = brain.copy()
    if region.mask is not None:
        inside &= on_grid(region.mask) > 0
    if region.atlas is not None:
        atlas = on_grid(region.atlas)
        labels = np.round(atlas)
        if np.nanmax(np.abs(atlas - labels)) > 0.01:
            raise ValueError(f"The atlas {region.atlas} holds fractions, not whole numbers.")
        if absent := np.setdiff1d(np.ravel(region.label), labels).tolist():  # type: ignore[arg-type]
            raise ValueError(f"No voxel of the run has the label {absent[0]} in {region.atlas}.")
        inside &= np.isin(labels, region.label)  # type: ignore[arg-type]
    if region.centre is not None:
        furthest = region.radius + (region.reach if region.threshold is not None else 0)
        indices = np.argwhere(inside)
        distances = np.linalg.norm(indices @ affine[:3, :3].T + affine[:3, 3] - region.centre, axis=1)
        inside[inside] = distances <= max(furthest, _voxel_reach(affine)) + ROUNDING
    if not inside.any():
        raise ValueError("It has no voxel inside the image and the brain mask. Are they in the same space?")
    return inside


def _sphere(region: Region, positions: Floats, passes: Mask, affine: Floats) -> tuple[Mask, Floats, float]:
    """The region's voxels, its centre, and how far that moved."""
    if region.centre is None:
        return passes, positions[passes].mean(axis=0), 0.0
    centre, moved = np.array(region.centre, float), 0.0
    distances = np.linalg.norm(positions - centre, axis=1)
    nearest = np.argmin(np.where(passes, distances, np.inf))
    is_at_centre = np.abs(np.linalg.solve(affine[:3, :3], positions[nearest] - centre)).max() <= 0.5 + ROUNDING
    if region.threshold is not None and not is_at_centre:
        centre, moved = positions[nearest], float(distances[nearest])
        if moved > region.reach + ROUNDING:
            raise ValueError(
                f"The nearest voxel above {region.threshold:g} is {moved:.1f} mm away, past the reach of "
                f"{region.reach:g} mm."
            )
        distances = np.linalg.norm(positions - centre, axis=1)
    return passes & (distances <= max(region.radius, distances[nearest]) + ROUNDING), centre, moved


def _voxel_reach(affine: Floats) -> float:
    """From a voxel's centre to its corner."""
    return float(np.linalg.norm(affine[:3, :3]) / 2)
