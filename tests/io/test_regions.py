import sys

import nibabel
import numpy as np
import pandas as pd
import pymatreader
import pytest
from hypothesis import given
from hypothesis import strategies as st
from nilearn.glm.first_level import compute_regressor
from nilearn.maskers import NiftiSpheresMasker
from scipy import linalg, signal

import vbjax as vb
from vbjax.io import Region
from vbjax.io.voxels import LinearModel

SCANS, SHAPE = 160, (10, 9, 8)
AFFINE = np.array([[-3.0, 0, 0, 12], [0, 3, 0, -12], [0, 0, 4, -8], [0, 0, 0, 1]])
FINER = np.array([[1 / 3, 0, 0, -1 / 3], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
EVENTS = pd.DataFrame({"onset": np.arange(10.0, 300, 40), "duration": 16.0, "trial_type": "go"})
RESPONSE = compute_regressor([EVENTS.onset, EVENTS.duration, [1] * 8], "spm", 1 + 2.0 * np.arange(SCANS))[0][:, 0]


@pytest.fixture
def saved(tmp_path):
    def save(values, name="run.nii.gz", affine=AFFINE):
        nibabel.Nifti1Image(np.asarray(values, np.float32), affine).to_filename(tmp_path / name)
        return tmp_path / name

    return save


def noise(correlation=0.0):
    return signal.lfilter([1], [1, -correlation], np.random.default_rng(0).normal(size=(*SHAPE, SCANS)))


def test_the_eigenvariate_is_spms(reference):
    paths = sorted(reference.glob("files/*/VOI_*.mat"))
    assert len(paths) == 8
    for path in paths:
        stored = pymatreader.read_mat(path, variable_names=["xY"])["xY"]
        np.testing.assert_allclose(vb.io.eigenvariate(stored["y"]), stored["u"], atol=1e-11)


@given(st.integers(2, 30), st.integers(1, 30), st.integers(0, 100))
def test_the_eigenvariate_is_the_scaled_singular_vector(scans, count, seed):
    voxels = np.random.default_rng(seed).normal(size=(scans, count))
    left, sizes, right = np.linalg.svd(voxels)
    expected = left[:, 0] * sizes[0] * np.sign(right[0].sum()) / np.sqrt(count)
    np.testing.assert_allclose(vb.io.eigenvariate(voxels), expected, atol=1e-9)


def test_a_sphere_holds_the_voxels_that_nilearn_takes(saved):
    values = 100 + noise()
    path, centre = saved(values), (1.0, 2.0, 5.0)
    positions = nibabel.affines.apply_affine(AFFINE, np.indices(SHAPE).transpose(1, 2, 3, 0))
    inside = np.linalg.norm(positions - centre, axis=-1) <= 7
    voxels = values.astype(np.float32)[inside].T.astype(float)
    mean = NiftiSpheresMasker([centre], 7, standardize=None).fit_transform(path)[:, 0]
    np.testing.assert_allclose(voxels.mean(axis=1), mean, atol=1e-4)
    atlas = saved(np.repeat(np.where(inside, 17, 3), 3, axis=0), "atlas.nii", AFFINE @ FINER)
    regions = {
        "sphere": Region(centre=centre, radius=7),
        "mask": Region(mask=saved(inside, "mask.nii")),
        "atlas": Region(atlas=atlas, label=17),
    }
    series = vb.io.read_regions(path, regions, tr=2, scale=False)
    for name in regions:
        np.testing.assert_allclose(series[name], vb.io.eigenvariate(voxels - voxels.mean(axis=0)), atol=1e-9)
        assert series.attrs["regions"][name]["voxels"] == inside.sum()


def test_confounds_go_and_the_task_stays_even_where_they_correlate(saved):
    motion = RESPONSE + np.random.default_rng(1).normal(size=SCANS)
    values = 5000 + 50 * (2 * RESPONSE + 3 * motion + 0.01 * noise())
    confounds = pd.DataFrame({"x": motion, "again": 2 * motion})
    regions = {"a": Region(centre=(0, 0, 0))}
    series = vb.io.read_regions(saved(values), regions, tr=2, events=EVENTS, confounds=confounds)
    np.testing.assert_allclose(series.a, 100 / values.mean() * 100 * (RESPONSE - RESPONSE.mean()), atol=0.02)


def test_the_centre_moves_to_the_nearest_active_voxel(saved):
    values, statistic = 100 + noise(), np.zeros(SHAPE)
    values[7:9, 4, 2] += 3 * RESPONSE
    statistic[7:9, 4, 2] = 5
    path, sphere = saved(values), {"centre": (0, 0, 0), "radius": 4, "threshold": 4.9}
    regions = {"own": Region(**sphere, contrast="go"), "map": Region(**sphere, statistic=saved(statistic, "t.nii"))}
    for found in vb.io.read_regions(path, regions, tr=2, events=EVENTS).attrs["regions"].values():
        assert [found[key] for key in ("voxels", "x", "y", "z", "moved")] == [2, -9, 0, 0, 9]
    faulty = {"near": Region(**sphere, contrast="go", reach=6), "none": Region(**sphere, contrast={"go": -1})}
    with pytest.raises(ValueError, match=r"'near'.*9.0 mm away.*\n.*'none': No voxel is above 4.9"):
        vb.io.read_regions(path, faulty, tr=2, events=EVENTS)


def test_whitening_finds_the_correlation_and_gives_calibrated_t():
    voxels = noise(0.5).reshape(-1, SCANS).T
    confounds = np.cos(np.pi * np.outer(np.arange(SCANS) + 0.5, np.arange(12)) / SCANS)
    model = LinearModel(RESPONSE[:, None], confounds).with_correlation_of(voxels)
    assert model.correlation == pytest.approx(0.5, abs=0.015)
    root = model.whitened(np.eye(SCANS))
    np.testing.assert_allclose(
        root @ linalg.toeplitz(model.correlation ** np.arange(SCANS)) @ root, np.eye(SCANS), atol=1e-9
    )
    assert model.fit(voxels).t(np.ones(1)).std() == pytest.approx(1, abs=0.07)


def test_whitening_is_asked_for(saved):
    path, regions = saved(100 + noise(0.6)), {"a": Region(centre=(0, 0, 0), radius=0), "b": Region(centre=(0, 0, 8))}
    found = [vb.io.read_regions(path, regions, tr=2, whiten=whiten).a.autocorr() for whiten in (False, True)]
    assert found == pytest.approx([0.6, 0], abs=0.15)


def test_faulty_images_are_named(saved, monkeypatch):
    path, regions = saved(100 + noise()), {"a": Region(centre=(0, 0, 0))}
    with pytest.raises(ValueError, match="same space"):
        vb.io.read_regions(path, {"a": Region(centre=(90, 0, 0))}, tr=2)
    with pytest.raises(ValueError, match="4D image"):
        vb.io.read_regions(saved(np.ones(SHAPE), "mean.nii"), regions, tr=2)
    with pytest.raises(ValueError, match="switch scale off"):
        vb.io.read_regions(saved(noise(), "centred.nii"), regions, tr=2)
    for file in path, saved(100 + noise(), "run.nii"):
        file.write_bytes(file.read_bytes()[:100_000])
        with pytest.raises(ValueError, match="truncated"):
            vb.io.read_regions(file, regions, tr=2)
    monkeypatch.setitem(sys.modules, "nibabel", None)
    with pytest.raises(ImportError, match=r'pip install "\.\[images\]"'):
        vb.io.read_regions(path, regions, tr=2)
