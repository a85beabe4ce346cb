import dataclasses
import os

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import vbjax as vb
from tests.support import line, line_data


def assert_same(first, second):
    assert isinstance(first, type(second)) or isinstance(second, type(first))
    if dataclasses.is_dataclass(first):
        for field in dataclasses.fields(first):
            if not isinstance(getattr(first, field.name), vb.Model):
                assert_same(getattr(first, field.name), getattr(second, field.name))
    elif isinstance(first, dict):
        assert_same(tuple(first.items()), tuple(second.items()))
    elif isinstance(first, tuple):
        for pair in zip(first, second, strict=True):
            assert_same(*pair)
    else:
        np.testing.assert_equal(first, second)


@pytest.fixture(scope="module")
def model():
    return line(dist.Gamma(1, 1), slope=dist.Uniform(0, 2))


@pytest.fixture(scope="module")
def fit(model):
    return vb.fit(model, line_data())


def test_fits_come_back_whole(tmp_path, fit, action, action_fit):
    for original in fit, action.fit, action_fit:
        vb.save(original, tmp_path / "fit.nc")
        loaded = vb.load(tmp_path / "fit.nc")
        assert_same(original, loaded)
        pd.testing.assert_frame_equal(loaded.summary(), original.summary())
        assert repr(vb.diagnose(loaded)) == repr(vb.diagnose(original))
    assert vb.fit(loaded.model, loaded.data, search="spm").free_energy == action_fit.free_energy


@given(name=st.text(st.characters(exclude_categories=["Cs"])), visit=st.integers(0, 9) | st.just("../=1+1"))
def test_a_study_keeps_its_names_and_failures(tmp_path_factory, fit, name, visit):
    path = tmp_path_factory.mktemp("study") / "study.nc"
    study = vb.Study({((name, visit), "a/b"): fit, ((name, "later"), "a/b"): "unreadable"})
    vb.save(study, path)
    assert_same(study, vb.load(path))


def test_other_programs_can_read_the_headline_results(tmp_path, action_fit):
    vb.save(vb.Study({("sub-01", "full"): action_fit}), tmp_path / "study.nc")
    with xr.open_dataset(tmp_path / "study.nc") as dataset:
        assert dataset.attrs["format_version"] == 1
        assert dataset["mean"].sel(parameter="A[PM,PFC]").item() == action_fit.posterior.mean["A"][1, 0]
        assert dataset["subject"].item() == "sub-01"


def test_a_model_given_to_load_is_checked(tmp_path, model, fit):
    vb.save(fit, tmp_path / "fit.nc")
    assert vb.load(tmp_path / "fit.nc").model is None
    assert vb.load(tmp_path / "fit.nc", model=model).model is model
    edited = dataclasses.replace(model, observe=lambda x, p, u: {"y": p["slope"] * u["x"] - p["base"]})
    with pytest.raises(ValueError, match="prediction of 'y' differs"):
        vb.load(tmp_path / "fit.nc", model=edited)
    vb.save(vb.Study({("a", "line"): fit}), tmp_path / "study.nc")
    with pytest.raises(ValueError, match=r"model 'line': .* differs.* model=\{name"):
        vb.load(tmp_path / "study.nc", model=edited)


def test_a_failed_write_leaves_the_old_file(tmp_path, fit, action_fit, monkeypatch):
    def full_disk(_):
        raise OSError("No space left on device")

    vb.save(fit, tmp_path / "fit.nc")
    monkeypatch.setattr(os, "fsync", full_disk)
    with pytest.raises(OSError, match="No space"):
        vb.save(action_fit, tmp_path / "fit.nc")
    assert [file.name for file in tmp_path.iterdir()] == ["fit.nc"]
    assert vb.load(tmp_path / "fit.nc").free_energy == fit.free_energy


def test_damaged_and_foreign_files_are_explained(tmp_path, fit):
    path = tmp_path / "fit.nc"
    vb.save(fit, path)
    whole = path.read_bytes()
    flipped = whole.replace(fit.data["y"].tobytes(), fit.data["x"].tobytes())
    for contents in whole[:-100], flipped, b"text", bytes(xr.Dataset({"a": 1}).to_netcdf(engine="h5netcdf")):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"fit\.nc: it is truncated, damaged or not"):
            vb.load(path)
