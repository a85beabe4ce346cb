"""NIfTI images, read a few scans at a time so that memory does not grow with the run."""

import importlib
import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbjax.core.arrays import Floats
from vbjax.io.paths import FilePath, naming, require_file

MOST_VOXELS, MOST_SCANS, MOST_CHOSEN_VALUES = 50 * 10**6, 10_000, 10**8
VALUES_AT_ONCE = 2 * 10**6
BRAIN_SHARE = 1 / 8  # SPM counts a voxel towards the global mean if it passes this share of its volume's mean


def require_images(module: str = "nibabel") -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            "Reading images needs the optional extra 'images'. In a checkout of vbjax, run: pip install \".[images]\""
        ) from error


@contextmanager
def _reading(path: FilePath) -> Iterator[None]:
    nibabel = require_images()
    damage = nibabel.filebasedimages.ImageFileError, nibabel.spatialimages.HeaderDataError, EOFError, zlib.error
    with naming(path):
        require_file(Path(path))
        try:
            yield
        except PermissionError:
            raise
        except (*damage, OSError) as error:
            raise ValueError(f"it is truncated, damaged or not a NIfTI image ({error}).") from error


def open_image(path: FilePath, dimensions: int) -> Any:
    """Reads only the header."""
    with _reading(path):
        image = require_images().load(path)
        shape = getattr(image, "shape", ())
        if len(shape) < dimensions or math.prod(shape[dimensions:]) != 1 or not hasattr(image, "affine"):
            kind = "a 4D image with a volume for each scan" if dimensions == 4 else "a 3D image"
            raise ValueError(f"it must be {kind}, but has shape {shape}.")
        if math.prod(shape[:3]) > MOST_VOXELS or math.prod(shape[3:]) > MOST_SCANS:
            raise ValueError(
                f"its shape {shape} is over the limit of {MOST_VOXELS:,} voxels a volume and {MOST_SCANS:,} scans."
            )
        if "sform_code" in image.header and not (image.header["sform_code"] or image.header["qform_code"]):
            raise ValueError("its header gives no position in space (sform_code and qform_code are 0).")
        return image


def stored_tr(image: Any) -> float | None:
    """In seconds, if the header gives a unit. Many programs leave a 1 there whatever the truth."""
    unit = image.header.get_xyzt_units()[1] if "xyzt_units" in image.header else ""
    step = float(image.header.get_zooms()[3])
    return {"sec": step, "msec": step / 1000}.get(unit) if step != 1 else None


def on_grid(path: FilePath, run: Any) -> Floats:
    """A 3D image's value at each voxel of `run`, from the nearest voxel if the grids differ. Outside it is 0."""
    image = open_image(path, 3)
    with _reading(path):
        values = np.asarray(image.dataobj, np.float64).reshape(image.shape[:3])
    if values.shape == run.shape[:3] and np.allclose(image.affine, run.affine, atol=1e-3):
        return values
    source = require_images().Nifti1Image(np.nan_to_num(values, nan=0), image.affine)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)  # about defaults that nilearn changes between versions
        try:
            moved = require_images("nilearn.image").resample_img(
                source, run.affine, run.shape[:3], interpolation="nearest", force_resample=True
            )
        except ValueError as error:
            raise ValueError(f"{path}: it cannot be put on the run's grid; is it in the same space? {error}") from error
    return moved.get_fdata()


def read_voxels(path: FilePath, chosen: NDArray[np.bool_]) -> tuple[Floats, float]:
    """The (scans, voxels) of a mask, in the order of `np.argwhere`, and the run's grand mean as SPM defines it."""
    with _reading(path):
        image = require_images().load(path, keep_file_open=True)  # or each step would unpack from the start
        scans, step = image.shape[3], max(1, VALUES_AT_ONCE // chosen.size)
        if scans * int(chosen.sum()) > MOST_CHOSEN_VALUES:
            raise ValueError(
                f"{chosen.sum():,} voxels by {scans} scans are over the limit of {MOST_CHOSEN_VALUES:,} values."
            )
        places = np.ravel_multi_index(np.nonzero(chosen), chosen.shape, order="F")
        voxels, means = np.empty((scans, len(places))), np.empty(scans)
        for first in range(0, scans, step):
            try:
                volumes = image.dataobj[:, :, :, first : first + step].reshape(chosen.size, -1, order="F").T
            except ValueError as error:
                raise OSError(error) from error
            voxels[first : first + step] = volumes[:, places]
            means[first : first + step] = list(map(_global_mean, volumes))
        return voxels, float(means.mean())


def _global_mean(volume: Any) -> float:
    mean = volume.mean(dtype=np.float64)
    if not np.isfinite(mean):
        volume = volume[np.isfinite(volume)]
        mean = volume.sum(dtype=np.float64) / max(len(volume), 1)
    brain = volume[volume > BRAIN_SHARE * mean]
    return float(brain.sum(dtype=np.float64) / max(len(brain), 1))
