import hdf5storage
import numpy as np
import pytest
import scipy.io
from scipy import sparse
from scipy.linalg import block_diag

import vbjax as vb
from tests.support import ACTION, DATA, action_structure, cell, dense, write


def read(tmp_path, dcm, **options):
    return vb.io.read_dcm(write(tmp_path / "DCM.mat", DCM=dcm), **options)


def test_estimates_land_on_their_own_elements(action):
    dcm = action_structure()
    for name, sd in action.fit.posterior.sd.items():
        np.testing.assert_array_equal(action.fit.posterior.mean[name], np.squeeze(dense(dcm["Ep"])[name]))
        np.testing.assert_allclose(sd**2, np.squeeze(dense(dcm["Vp"])[name]))
    assert action.fit.free_energy == pytest.approx(-2970.523, abs=1e-3)
    assert action.model.prior_description == "spm"


def test_version_7_3_reads_like_version_5(tmp_path, action):
    hdf5storage.savemat(str(tmp_path / "DCM.mat"), {"DCM": dense(action_structure())}, store_python_metadata=False)
    stored = vb.io.read_dcm(tmp_path / "DCM.mat")
    assert (repr(stored.model), repr(stored.data)) == (repr(action.model), repr(action.data))
    np.testing.assert_array_equal(stored.fit.posterior.covariance, action.fit.posterior.covariance)
    assert vb.diagnose(stored.fit) == vb.diagnose(action.fit)


def test_an_unestimated_file_fits_like_the_estimated_one(tmp_path, action_fit):
    dcm = action_structure(estimated=False)
    dcm["Y"]["y"] = dcm["Y"]["y"] / dcm["Y"].pop("scale") + 50
    stored = read(tmp_path, dcm)
    assert stored.fit is None
    assert stored.data.fingerprint == action_fit.fingerprint
    assert vb.fit(stored.model, stored.data, search="spm").free_energy == pytest.approx(
        action_fit.free_energy, abs=1e-6
    )


def test_one_input_whose_trailing_dimension_matlab_dropped(tmp_path):
    dcm = action_structure(estimated=False)
    dcm |= {"b": sparse.csc_array(dcm["b"][..., 1]), "c": dcm["c"][:, :1], "a": sparse.csc_array(dcm["a"])}
    dcm["U"] |= {"u": dcm["U"]["u"][:, [0]], "name": cell(["task"])}
    model = read(tmp_path, dcm).model
    assert (model.b.shape, model.inputs) == ((4, 4, 1), ("task",))
    np.testing.assert_array_equal(model.b[..., 0], dcm["b"].toarray())


def test_stored_priors_are_used(tmp_path):
    dcm = action_structure()
    dcm["M"]["pE"]["A"][1, 0], dcm["M"]["pC"][1, 1], dcm["options"]["hE"] = 0.25, 0, np.arange(2.0, 6)
    stored = read(tmp_path, dcm)
    fit = vb.fit(stored.model, stored.data)
    assert (fit.posterior.mean["A"][1, 0], fit.posterior.sd["A"][1, 0]) == (0.25, 0)
    assert fit.noise_prior["PM"].parameters == (3, 1 / 128)
    assert "its own parameter priors" in fit.prior_set
    estimated = vb.fit(stored.model.with_priors("estimated_noise"), stored.data)
    assert estimated.noise_prior["PM"].parameters[1] == 8
    assert estimated.posterior.mean["A"][1, 0] == 0.25


def in_hertz(a):
    return a - np.diag(np.diag(a) + np.exp(np.diag(a)) / 2)


def test_dcm10_keeps_self_connections_in_hertz(tmp_path, action, action_fit):
    dcm = action_structure()
    del dcm["version"]
    for values in dcm["Ep"], dcm["M"]["pE"]:
        values["decay"] = np.resize(dense(values)["decay"], (4, 1))
    dcm["Ep"]["A"] = in_hertz(dcm["Ep"]["A"])
    np.fill_diagonal(dcm["M"]["pE"]["A"], -0.5)
    dcm["Cp"], dcm["M"]["pC"] = (block_diag(full, np.eye(3) / 256) for full in (dcm["Cp"].toarray(), dcm["M"]["pC"]))
    stored = read(tmp_path, dcm)
    assert stored.fit.convention == "DCM10"
    np.testing.assert_allclose(stored.fit.self_connections(), action.fit.self_connections())
    assert stored.fit.summary().loc["A[PM,PM]", "mean"] == dcm["Ep"]["A"][1, 1]
    assert "excitatory_self_connection" not in vb.diagnose(stored.fit).flags
    assert vb.fit(stored.model, stored.data, search="spm").free_energy == action_fit.free_energy


@pytest.mark.parametrize("whole", [True, False])
def test_dcm8_keeps_estimates_in_other_fields(tmp_path, action, whole):
    modern = action_structure()
    a, b, c = modern["Ep"]["A"] * (1 - np.eye(4)) - np.eye(4), modern["Ep"]["B"].copy(), modern["Ep"]["C"] / 16
    b[0, 0, 1] = 1.25
    dcm = {name: modern[name] for name in ("a", "b", "c", "U", "Y", "delays", "y", "R", "F")} | {"A": a, "B": b, "C": c}
    dcm["Ce"] = sparse.diags_array(np.repeat(modern["Ce"], 150)).tocsc()
    if whole:
        vector = np.r_[0.1, a.ravel("F"), b.ravel("F"), c.ravel("F"), np.ones(24)]
        dcm |= {"Ep": vector, "Cp": np.eye(81) / 100, "M": {"pE": vector, "pC": np.eye(81)}}
    fit = read(tmp_path, dcm).fit
    checks, expected = vb.diagnose(fit), vb.diagnose(action.fit)
    assert fit.convention == "DCM8"
    np.testing.assert_array_equal(fit.posterior.mean["B"], b)
    np.testing.assert_allclose(fit.precisions, action.fit.precisions)
    assert (checks.variance_explained, checks.largest_connection) == (
        expected.variance_explained,
        expected.largest_connection,
    )
    assert "PFC (+0.25 Hz under chosen)" in checks.flags["excitatory_self_connection"]
    np.testing.assert_allclose(
        checks.estimable_parameters, 81 * (np.log(100) - 0.99) / 2 / np.log(150) if whole else np.nan
    )
    assert fit.summary().loc["A[PM,PM]", "mean"] == -1


@pytest.mark.parametrize(
    ("part", "changes", "kind"),
    [
        ("options", {"induced": 1}, "spectral=True cannot be combined with drives"),
        ("options", {"analysis": "CSD", "two_state": 1}, "spectral=True cannot be combined with two_state"),
        ("options", {"backwards": 1}, "backwards"),
        ("options", {"hidden": 2}, "hidden regions"),
        ("Y", {"Q": cell([sparse.eye_array(600).tocsc()])}, "noise"),
        (None, {"M": {"f": "my_equations"}}, "my_equations"),
        (None, {"a": [], "options": {"analysis": "ERP"}}, "EEG"),
    ],
)
def test_other_kinds_are_refused_by_name(tmp_path, part, changes, kind):
    dcm = action_structure(estimated=False)
    (dcm[part] if part else dcm).update(changes)
    with pytest.raises(vb.UnsupportedModelError, match=kind):
        stored = read(tmp_path, dcm)
        vb.fit(stored.model, stored.data)


def test_an_echo_time_in_milliseconds_is_refused_until_one_is_given(tmp_path, action_fit):
    dcm = action_structure(estimated=False) | {"TE": 30}
    with pytest.raises(ValueError, match=r"DCM.TE is 30.*milliseconds"):
        read(tmp_path, dcm)
    stored = read(tmp_path, dcm, echo_time=0.04)
    assert vb.fit(stored.model, stored.data, search="spm").free_energy == action_fit.free_energy


@pytest.mark.parametrize("length", [0, 60, 128, 200, 20_000, -1])
def test_a_truncated_file_is_named(tmp_path, length):
    (tmp_path / "cut.mat").write_bytes(ACTION.read_bytes()[:length])
    with pytest.raises(ValueError, match=r"cut\.mat.*truncated"):
        vb.io.read_dcm(tmp_path / "cut.mat")


def test_files_without_a_usable_dcm_are_explained(tmp_path):
    with pytest.raises(ValueError, match=r"other\.mat: it holds no DCM.*'SPM'"):
        vb.io.read_dcm(write(tmp_path / "other.mat", SPM=1))
    with pytest.raises(FileNotFoundError, match="absent"):
        vb.io.read_dcm(tmp_path / "absent.mat")
    dcm = action_structure()
    dcm["Y"]["y"] = dcm["Y"]["y"].T
    with pytest.raises(ValueError, match=r"DCM\.Y\.y has size 4 x 150; expected any x 4"):
        read(tmp_path, dcm)


def test_matlabs_own_files(reference):
    stored = vb.io.read_dcm(reference / "files/attention/DCM_HDM.mat")
    assert (stored.model.regions, stored.model.b.shape, stored.fit) == (("V5",), (1, 1, 3), None)
    assert stored.model.stochastic
    assert vb.fit(stored.model.replace(stochastic=False), stored.data).converged
    for file, explained in (
        ("attention/DCM_spm12_bwd", 86.92),
        ("attention/DCM_mod_bwd", 80.48),
        ("language/DCM_m1", 26.46),
    ):
        checks = vb.diagnose(vb.io.read_dcm(reference / f"files/{file}.mat").fit)
        assert checks.variance_explained == pytest.approx(explained, abs=0.005)
    checks = vb.diagnose(vb.io.read_dcm(reference / "files/rest/DCM_rsDMN.mat").fit)
    assert checks.largest_connection == pytest.approx(0.5011, abs=1e-4)
    assert vb.io.read_dcm(reference / "spm/DCM_two_state.mat").model.prior_description == "spm"


@pytest.mark.parametrize(
    ("changes", "variants"),
    [
        ({"options": {"two_state": 1}}, ("two-state",)),
        ({"options": {"stochastic": 1}}, ("stochastic",)),
        ({"c": np.zeros((4, 2))}, ("stochastic",)),
        ({"c": [], "b": [], "U": {"u": []}}, ("stochastic",)),
        ({"c": [], "U": {"u": np.zeros(150), "name": "null"}, "options": {"analysis": "CSD"}}, ("spectral",)),
        ({"c": np.zeros((4, 2)), "options": {"induced": 1}}, ("spectral",)),
        ({"d": np.ones((4, 4, 4)), "options": {"two_state": 1}}, ("two-state", "nonlinear")),
    ],
)
def test_variants_are_read_as_spm_would_fit_them(tmp_path, changes, variants):
    model = read(tmp_path, action_structure(estimated=False) | changes).model
    assert (model.variants, model.prior_description) == (variants, "spm")


def test_gates_beyond_the_last_one_set_are_off(tmp_path):
    d = np.zeros((4, 4, 2))  # as MATLAB grows it for d(4, 2, 2) = 1
    d[3, 1, 1] = 1
    model = read(tmp_path, action_structure(estimated=False) | {"d": d}).model
    assert np.argwhere(model.d).tolist() == [[3, 1, 1]]
    assert (model.d.shape, model.integration) == ((4, 4, 4), "spm")


@pytest.mark.parametrize("name", ["nonlinear", "two_state"])
def test_the_estimates_of_variants_land_on_their_own_elements(name):
    stored, dcm = (
        vb.io.read_dcm(DATA / f"DCM_{name}.mat"),
        scipy.io.loadmat(DATA / f"DCM_{name}.mat", simplify_cells=True)["DCM"],
    )
    assert stored.model.prior_description == "spm"
    for parameter, sd in stored.fit.posterior.sd.items():
        np.testing.assert_allclose(sd**2, np.squeeze(dense(dcm["Vp"])[parameter]))


def test_an_older_spectral_model_is_named(tmp_path):
    dcm = action_structure() | {"c": [], "options": {"analysis": "CSD"}}
    dcm["M"]["pE"] |= {name: np.zeros((2, 4)) for name in "abc"}
    with pytest.raises(vb.UnsupportedModelError, match="not those of today's spectral DCM"):
        read(tmp_path, dcm)


def test_edited_matrices_that_stored_priors_overrule_are_reported(tmp_path, action):
    dcm = action_structure()
    dcm["b"][3, 1, 1], dcm["options"]["maxnodes"] = 1, np.inf
    dcm["M"]["pE"]["A"][1, 0] = 0.25
    with pytest.warns(UserWarning, match=r"DCM\.b disagrees with the priors"):
        np.testing.assert_array_equal(read(tmp_path, dcm).model.b, action.model.b)
