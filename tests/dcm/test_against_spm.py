"""Agreement with SPM's own fits. SPM differentiates numerically, so nothing matches to rounding error."""

import numpy as np
import pytest

import vbjax as vb
from benchmarks import laterality


def assert_agrees(stored):
    fit = vb.fit(stored.model, stored.data, search="spm")
    assert fit.free_energy == pytest.approx(stored.fit.free_energy, abs=0.1)
    for name, sd in stored.fit.posterior.sd.items():
        assert (abs(fit.posterior.mean[name] - stored.fit.posterior.mean[name]) <= 0.25 * sd).all()
        np.testing.assert_allclose(fit.posterior.sd[name], sd, rtol=0.03)
    np.testing.assert_allclose(fit.precisions, stored.fit.precisions, rtol=0.01)


def test_an_event_related_design_with_staggered_slices(action):
    assert_agrees(action)


@pytest.mark.parametrize("file", ["files/attention/DCM_mod_fwd", "files/attention/DCM_mod_bwd", "spm/DCM_full_37"])
def test_real_files(reference, file):
    assert_agrees(vb.io.read_dcm(reference / f"{file}.mat"))


def test_a_prior_confined_to_modes(action):
    """The figure is that of SPM under Octave for this file with `options.maxnodes = 3`."""
    fit = vb.fit(action.model.replace(modes=3), action.data, search="spm")
    assert fit.free_energy == pytest.approx(-2973.668, abs=0.1)
    assert "confined to 3 modes" in fit.summary().priors.iloc[0]


def test_spm12s_prediction_and_priors(reference):
    stored = vb.io.read_dcm(reference / "files/attention/DCM_spm12_bwd.mat")
    assert not np.diag(stored.fit.prior.mean["A"]).any()
    expected = stored.fit.prediction["bold"]
    ours = vb.predict(stored.model, stored.fit.posterior.mean, stored.data)["bold"]
    assert abs(ours - expected).max() < 0.002 * abs(expected).max()


@pytest.fixture(scope="module")
def agreement(reference):
    return laterality.agreement(reference)


def test_sixty_predictions_at_spms_estimates(agreement):
    assert (agreement.prediction_error < 0.01).sum() >= 57
    assert agreement.scale_error.max() < 1e-12


def test_sixty_fits_by_spms_ascent(agreement):
    assert (agreement.spm_gap.abs() < 0.1).sum() >= 54
    assert agreement.spm_gap.abs().max() < 2
    assert (agreement.parameter_error < 0.2).sum() >= 54


def test_the_default_search_is_never_worse_and_often_better(agreement):
    assert agreement.default_gap.min() > -1
    assert (agreement.default_gap > 3).sum() >= 6
    gain = agreement.default_gap - agreement.spm_gap
    assert (gain[agreement.kept == "mode"] > 1).all()
    np.testing.assert_allclose(gain[agreement.kept == "spm"], 0, atol=1e-5)
