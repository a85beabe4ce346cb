"""The committed files of each format version open whole, and those of a later version are refused."""

import dataclasses
import hashlib
import json
import math
import shutil

import h5py
import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from tests.io.samples import results
from tests.support import DATA, line, line_data
from vbjax.io import checkpoints, records

CURRENT, LATER = DATA / f"format_{records.FORMAT_VERSION}", records.FORMAT_VERSION + 1
EXPECTED = {
    file.with_name(name): own
    for file in sorted(DATA.glob("format_*/expected.json"))
    for name, own in json.loads(file.read_text()).items()
}


def stored(path):
    with h5py.File(path) as file:
        return json.loads(file["records"][()].tobytes()), file["numbers"][()]


def assert_whole(loaded, listed, numbers):
    """Reads the records as docs/saved-files.md describes them, with none of the library's code."""

    def same(value, written):
        match written:
            case list():
                assert type(value) is tuple
                for pair in zip(value, written, strict=True):
                    same(*pair)
            case {"dict": items}:
                same(tuple(value.items()), items)
            case {"status": status}:
                assert value is vb.Status(status)
            case {"record": place}:
                assert type(value).__name__ == listed[place][0]
                for field, member in listed[place][1].items():
                    same(getattr(value, field), member)
            case {"complex": [first, shape]}:
                same(np.stack([value.real, value.imag]), {"array": [first, shape, "f"]})
            case {"array": [first, shape, kind]}:
                assert (value.shape, value.dtype.kind) == (tuple(shape), kind)
                np.testing.assert_array_equal(value.ravel(), numbers[first : first + math.prod(shape)])
            case _:
                assert repr(value) == repr(written)

    same(loaded, {"record": -1})


@pytest.mark.parametrize("path", EXPECTED, ids=lambda path: f"{path.parent.name}/{path.name}")
def test_a_file_opens_whole_and_gives_the_results_that_were_saved(path, tmp_path):
    loaded = vb.load(path)
    if path.is_file():
        assert_whole(loaded, *stored(path))
    found = results(loaded)
    assert list(found) == list(EXPECTED[path])
    for key, expected in EXPECTED[path].items():
        if isinstance(expected, str):
            assert found[key] == expected
        else:
            for column, values in expected.items():
                assert found[key][column] == pytest.approx(values, rel=1e-6, nan_ok=True)
    vb.report(loaded, tmp_path / "report.html")
    fits = pd.read_csv(tmp_path / "report_tables/fits.tsv", sep="\t")
    evidences = [own["F"] for own in EXPECTED[path].values() if not isinstance(own, str)]
    assert fits.free_energy.dropna().tolist() == pytest.approx(evidences)


def test_a_checkpoint_opens_whole():
    folder = DATA / "format_1/checkpoint"
    fit = vb.load(folder)["sub-01", "model"]
    index, _, body = next(folder.glob("chunk-*")).read_bytes().partition(b"\n")
    ((bounds, headline),) = json.loads(index)["fits"].values()
    assert headline == [fit.free_energy, fit.status, fit.iterations, fit.kept, fit.reason]
    for loaded, (start, stop) in (dataclasses.replace(fit, data=None), bounds[:2]), (fit.data, bounds[2:]):
        text, _, numbers = body[start:stop].partition(b"\0")
        assert_whole(loaded, json.loads(text), np.frombuffer(numbers, "<f8"))


@pytest.mark.parametrize("name", ["task", "ready"])
def test_a_saved_model_is_still_the_one_that_was_fitted(name):
    fit = vb.load(DATA / f"format_1/{name}.nc")
    assert vb.fit(fit.model, fit.data).free_energy == pytest.approx(fit.free_energy, abs=0.01)


def test_the_records_are_those_of_the_current_version_s_files():
    """If this fails, see "Changing the format" in docs/saved-files.md."""
    written = {name: set(fields) for path in CURRENT.glob("*.nc") for name, fields in stored(path)[0]}
    written["Fit"].add("model")  # a user's functions
    assert written == {name: set(records._record_type(name).__dataclass_fields__) for name in records.RECORD_TYPES}


def test_a_later_file_is_refused(tmp_path):
    path = shutil.copy(CURRENT / "own.nc", tmp_path)
    with h5py.File(path, "r+") as file:
        text = file["records"][()].tobytes().replace(b'"held_steps"', b'"held_stops"')
        del file["records"]
        file["records"] = np.frombuffer(text, np.uint8)
    with pytest.raises(ValueError, match=r"own\.nc: it has the field Fit\.held_stops, .* upgrade vbjax"):
        vb.load(path)
    with h5py.File(path, "r+") as file:
        file.attrs["format_version"] = LATER
    with pytest.raises(ValueError, match=rf"own\.nc: it has format version {LATER}, .* upgrade vbjax"):
        vb.load(path)


@pytest.mark.parametrize("pattern", [checkpoints.CHUNKS, checkpoints.LATEST])
def test_a_later_checkpoint_is_refused(pattern, tmp_path):
    folder = shutil.copytree(CURRENT / "checkpoint", tmp_path / "fits")
    head, _, rest = (file := next(folder.glob(pattern))).read_bytes().partition(b"\n")
    later = json.dumps(json.loads(head) | {"format_version": LATER}).encode() + b"\n" + rest
    file.unlink()
    (folder / pattern.replace("*", hashlib.sha256(later).hexdigest()[:32])).write_bytes(later)
    with pytest.raises(ValueError, match=rf"vbjax: it has format version {LATER}, .* upgrade vbjax"):
        vb.load(folder)
    if pattern == checkpoints.CHUNKS:
        with pytest.raises(ValueError, match="upgrade vbjax"):
            vb.fit_many(line(), {"a": line_data()}, checkpoint=folder)


def test_a_list_that_is_cut_short_is_refused(tmp_path):
    latest = shutil.copytree(CURRENT / "checkpoint", tmp_path / "fits") / checkpoints.LATEST
    latest.write_text("".join(latest.read_text().splitlines(keepends=True)[:-1]))
    with pytest.raises(ValueError, match="lists 1 of its 2 entries"):
        vb.load(latest.parent)


def test_an_earlier_release_s_study_outlasts_a_new_run(tmp_path, monkeypatch):
    folder = shutil.copytree(DATA / "format_1/checkpoint", tmp_path / "fits")
    (earlier,), before = folder.glob("version-*"), results(vb.load(folder))
    monkeypatch.setattr(checkpoints, "OF_THIS_RELEASE", "version-next.vbjax")
    vb.fit_many(line(), {"a": line_data()}, checkpoint=folder)
    assert vb.load(folder).subjects == ["a"]
    np.testing.assert_equal(results(vb.load(earlier)), before)
