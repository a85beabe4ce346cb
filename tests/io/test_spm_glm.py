import numpy as np
import pytest

import vbjax as vb
from tests.support import cell, write


@pytest.fixture
def folder(tmp_path):
    """Two sessions. The first has one condition; the second has two, one with a parametric modulator."""
    random = np.random.default_rng(0)
    conditions = np.zeros((1, 2), dtype=[("name", object), ("dt", object), ("u", object)])
    conditions[0, 0] = cell(["go", "goxRT^1"]), 0.125, np.arange(352.0)[:, None] * [1, -1]
    conditions[0, 1] = cell(["stop"]), 0.125, np.arange(352.0)[:, None] % 2
    sessions = np.zeros((1, 2), dtype=[("U", object)])
    sessions[0, 0], sessions[0, 1] = (conditions[:, :1],), (conditions,)
    write(tmp_path / "SPM.mat", SPM={"Sess": sessions, "xY": {"RT": 2.0}})
    for region, session in ("a", 1), ("a", 2), ("b", 2):
        voi = {"name": region, "Sess": session, "u": random.normal(size=(20, 1)), "X0": np.ones((20, 1))}
        write(tmp_path / f"VOI_{region}_{session}.mat", xY=voi)
    return tmp_path


def test_sessions_and_parametric_modulators(folder):
    second = vb.io.read_spm(folder, ["a", "b"], session=2, centre=False)
    assert list(second.inputs) == ["go", "goxRT^1", "stop"]
    np.testing.assert_array_equal(second["goxRT^1"], -np.arange(32, 352))
    assert list(vb.io.read_spm(folder / "SPM.mat", ["VOI_a_1.mat"]).inputs) == ["go", "goxRT^1"]
    assert list(vb.io.read_spm(folder, ["b"], inputs=["stop", "go"]).inputs) == ["stop", "go"]


@pytest.mark.parametrize(
    ("regions", "options", "message"),
    [
        (["a"], {}, "in 2 sessions"),
        (["VOI_a_1.mat", "b"], {}, "one session"),
        (["b"], {"inputs": ["Stop"]}, "Unknown condition 'Stop'"),
        (["c"], {}, r"VOI_c_1\.mat: no such file"),
    ],
)
def test_ambiguous_or_absent_parts_are_named(folder, regions, options, message):
    with pytest.raises((ValueError, FileNotFoundError), match=message):
        vb.io.read_spm(folder, regions, **options)


def test_the_data_are_those_that_spm_put_in_its_dcm(reference):
    folder = reference / "files/language"
    theirs = vb.io.read_dcm(folder / "DCM_m1.mat").data
    inputs = {"Pictures": ["Pictures"], "Words": ["Words"], "Task": ["Pictures", "Words"]}
    ours = vb.io.read_spm(folder, theirs.regions, inputs=inputs)
    assert ours.fingerprint == theirs.fingerprint
    assert ours.scale == pytest.approx(0.292188, abs=1e-6)
    for name in "input_matrix", "confounds", "delays":
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), atol=1e-12)
