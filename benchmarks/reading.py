"""Regions from one run of fMRIPrep's usual size, beside nilearn's sphere masker; and a study's checks by subject.

python -m benchmarks.reading
"""

import shutil
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path

import nibabel
import numpy as np
from nilearn.maskers import NiftiSpheresMasker

import vbjax as vb
from vbjax.pipeline import running
from vbjax.pipeline.examples import write_example

SHAPE, CENTRES, COPIES = (65, 77, 65, 200), [(0, -90, 0), (-42, -72, 6), (-24, -54, 48), (42, 20, 30)], 300


def _measure(name: str, work: Callable[[], object]) -> None:
    began = time.process_time()
    work()
    seconds = time.process_time() - began
    tracemalloc.start()
    work()
    print(f"{name}: {seconds:.1f} s of CPU time, {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at most")
    tracemalloc.stop()


def _images(folder: Path) -> None:
    affine, path = np.array([[3.0, 0, 0, -96], [0, 3, 0, -132], [0, 0, 3, -78], [0, 0, 0, 1]]), folder / "run.nii.gz"
    values = np.random.default_rng(0).integers(8000, 8200, SHAPE, np.int16)
    nibabel.Nifti1Image(values.astype(np.float32), affine).to_filename(path)
    regions = {str(centre): vb.io.Region(centre=centre) for centre in CENTRES}
    _measure("read_regions", lambda: vb.io.read_regions(path, regions, tr=2, high_pass=128))
    _measure("NiftiSpheresMasker", lambda: NiftiSpheresMasker(CENTRES, 8, standardize=None).fit_transform(path))


def _study(folder: Path) -> None:
    path = write_example(folder)
    path.write_text(path.read_text().replace('["group", "age"]', "[]"))
    for file in list(folder.glob("*/sub-01_*")):
        for number in range(13, COPIES + 1):
            shutil.copy(file, file.with_name(file.name.replace("01", str(number))))
    began = time.process_time()
    with running.checked(path, None, False, None):
        print(f"checking a study of tables: {1000 * (time.process_time() - began) / COPIES:.0f} ms a subject")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as name:
        _images(Path(name))
        _study(Path(name))
