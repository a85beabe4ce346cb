import os
import subprocess
from dataclasses import replace

import numpy as np
import pytest
import scipy.io

import vbjax as vb
from benchmarks.octave import OWN_FUNCTIONS
from tests import support
from tests.dcm.spectral import resting

SPM = os.environ.get("VBJAX_SPM")
KINDS = ["task", "two_state", "nonlinear", "stochastic", "spectral", "whittle"]


@pytest.fixture(scope="module")
def studies():
    """Four subjects of each kind, fitted when they are first needed."""
    models = {
        "task": support.network(),
        "two_state": support.network(two_state=True),
        "nonlinear": support.network(gates={"SPC": ["V1 -> V5"]}, priors="spm"),
        "stochastic": vb.dcm.DCM(support.REGIONS, ["V1 -> V5 -> SPC"], stochastic=True),
        "spectral": resting.network(priors="spm"),
        "whittle": resting.network(),
    }

    class Studies(dict):
        def __missing__(self, kind):
            data = support.recording if models[kind].c.any() else resting.resting
            self[kind] = vb.fit_many(models[kind], [data(seed) for seed in range(4)])
            return self[kind]

    return Studies()


@pytest.mark.parametrize("kind", KINDS)
def test_a_written_fit_is_read_back(studies, kind, tmp_path):
    fit = studies[kind][0, "model"]
    vb.io.write_dcm(fit, tmp_path / "DCM.mat")
    stored = vb.io.read_dcm(tmp_path / "DCM.mat")
    assert (stored.model.variants, stored.fit.free_energy) == (fit.model.variants, fit.free_energy)
    for ours, theirs in (fit.prior, stored.fit.prior), (fit.posterior, stored.fit.posterior):
        assert ours.labels == theirs.labels
        np.testing.assert_array_equal(ours.vector, theirs.vector)
        np.testing.assert_array_equal(ours.covariance, theirs.covariance)
    assert vb.diagnose(stored.fit).variance_explained == pytest.approx(vb.diagnose(fit).variance_explained, abs=0.5)
    if fit.model.priors == "spm":
        assert vb.fit(stored.model, stored.fit.data).free_energy == pytest.approx(fit.free_energy, abs=0.05)


def test_a_study_becomes_a_gcm(tmp_path):
    null = vb.dcm.DCM(support.REGIONS, ["V1 -> V5 -> SPC"], {"photic": ["V1"]})
    study = vb.fit_many({"full": support.network(), "null": null}, [support.recording(seed) for seed in range(3)])
    vb.io.write_dcm(study, tmp_path / "GCM.mat")
    again = vb.io.read_gcm(tmp_path / "GCM.mat").study
    assert again.models == ["full", "null"]
    np.testing.assert_array_equal(vb.compare(again).log_evidence, study.free_energy)


@pytest.mark.parametrize(
    ("file", "fields", "tolerance"),
    [
        ("spm/DCM_full_37", "K1 H1 ID Pp Vp Cp", 0.01),  # SPM's kernels come from finite differences
        ("spm/DCM_two_state", "K1 H1", 0.01),
        ("files/rest/DCM_rsDMN", "K1 H1 Hs dtf coh fsd ccf pst Pp Hc Rc Cp", 1e-6),
    ],
)
def test_derived_fields_are_spms(reference, tmp_path, file, fields, tolerance):
    vb.io.write_dcm(vb.io.read_dcm(reference / f"{file}.mat").fit, tmp_path / "DCM.mat")
    ours, theirs = (
        support.dense(scipy.io.loadmat(path, simplify_cells=True)["DCM"])
        for path in (tmp_path / "DCM.mat", reference / f"{file}.mat")
    )
    for field in fields.split():
        found, expected = (own[field]["A"] if field in ("Pp", "Vp") else own[field] for own in (ours, theirs))
        np.testing.assert_allclose(found, expected, atol=tolerance * np.nanmax(np.abs(expected)), err_msg=field)


def test_nothing_is_lost_or_half_written(action_fit, tmp_path):
    path = tmp_path / "DCM.mat"
    path.write_text("precious")
    with pytest.raises(FileExistsError, match="overwrite=True"):
        vb.io.write_dcm(action_fit, path)
    failed = replace(action_fit, status=vb.Status.FAILED)
    with pytest.raises(ValueError, match="to 'bad': A failed fit"):
        vb.io.write_dcm({"good": action_fit, "bad": failed}, path, overwrite=True)
    with pytest.raises(ValueError, match="Unknown region 'PM' in coordinates"):
        vb.io.write_dcm(action_fit, path, coordinates={"PFC": (0, 0, 0)}, overwrite=True)
    with pytest.raises(TypeError, match="needs a DCM's fit"):
        vb.io.write_dcm(path, action_fit)
    assert path.read_text() == "precious"


SCRIPT = """
warning('off', 'all'); spm_get_defaults('cmdline', true); load GCM.mat;
checked = spm_dcm_fmri_check('DCM.mat', true); checks = checked.diagnostics; name = checked.xY(2).name;
PEB = spm_dcm_peb(GCM, struct('Q', 'all', 'X', ones(4, 1), 'maxit', 256), {'A'}); effects = full(PEB.Ep);
DCM = GCM{1}; predicted = [];
if ~DCM.options.stochastic, predicted = full(spm_vec(feval(DCM.M.IS, DCM.Ep, DCM.M, DCM.U))); end
save('-v7', 'out.mat', 'checks', 'effects', 'predicted', 'name');
"""


@pytest.mark.skipif(not SPM, reason="needs Octave, and SPM's folder in VBJAX_SPM")
@pytest.mark.parametrize("kind", KINDS)
def test_spm_checks_our_fits_and_runs_peb_on_them(studies, kind, tmp_path):
    study, fit = studies[kind], studies[kind][0, "model"]
    vb.io.write_dcm(study, tmp_path / "GCM.mat")
    vb.io.write_dcm(fit, tmp_path / "DCM.mat")
    paths = ["--path", SPM, "--path", f"{SPM}/toolbox/spectral", "--path", OWN_FUNCTIONS]
    run = subprocess.run(["octave", "--no-gui", "--quiet", *paths, "--eval", SCRIPT], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stderr.decode()
    found, checks = scipy.io.loadmat(tmp_path / "out.mat", squeeze_me=True), vb.diagnose(fit)
    assert found["name"] == "V5"
    assert found["checks"][0] == pytest.approx(checks.variance_explained, abs=0.5 if kind == "whittle" else 1e-6)
    assert found["checks"][1] == pytest.approx(checks.largest_connection * (8 if kind == "two_state" else 1))
    assert found["checks"][2] == pytest.approx(2 * checks.estimable_parameters, rel=0.01)
    group = vb.peb(study, parameters="A")
    gaps = (group.effects["intercept"]["A"].T[fit.model.a.T] - found["effects"]) / group.sd["intercept"]["A"].T[
        fit.model.a.T
    ]
    assert np.abs(gaps).max() < 0.1
    if kind not in ("stochastic", "whittle"):  # SPM's own equations, run from the file
        (ours,) = fit.prediction.values()
        np.testing.assert_allclose(found["predicted"], ours.ravel("F"), atol=0.01 * np.abs(ours).max())
