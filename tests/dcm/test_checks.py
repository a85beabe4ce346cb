from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import vbjax as vb
from tests.support import network, recording


def with_bold(bold):
    return replace(recording(), observations={"bold": bold})


def test_the_attention_model_passes_until_its_scans_are_shuffled(reference):
    stored = vb.io.read_dcm(reference / "files/attention/DCM_mod_fwd.mat")
    for fit in stored.fit, vb.fit(stored.model, stored.data):
        checks = vb.diagnose(fit)
        assert checks.variance_explained == pytest.approx(80.57, abs=0.005)
        assert not checks.flat_lined
    shuffled = replace(stored.data, observations={"bold": np.random.default_rng(0).permutation(stored.data.bold)})
    checks = vb.diagnose(vb.fit(stored.model, shuffled))
    assert checks.flat_lined
    assert "low_variance_explained" in checks.flags


def test_pure_noise_trips_all_three_of_fristons_checks():
    checks = vb.diagnose(vb.fit(network(), with_bold(np.random.default_rng(0).normal(size=(160, 3)))))
    assert set(checks.flags) == {"low_variance_explained", "weak_connections", "few_estimable_parameters"}


def test_a_healthy_fit_has_no_flag_and_its_figures_follow_their_definitions():
    fit = vb.fit(network(), recording(snr=1.5))
    checks, prior, posterior = vb.diagnose(fit), fit.prior, fit.posterior
    assert checks.flags == {}
    assert checks.largest_connection == abs(posterior.mean["A"][~np.eye(3, dtype=bool)]).max()
    q, p = (stats.multivariate_normal(belief.vector[belief.free], belief.covariance) for belief in (posterior, prior))
    divergence = -q.entropy() - p.logpdf(q.rvs(100_000, random_state=0)).mean()
    assert checks.estimable_parameters == pytest.approx(divergence / np.log(160), rel=0.005)


def test_spms_noise_prior_is_flagged_where_it_understates_the_noise():
    data = recording(snr=0.7)
    assert "noise_underestimated" in vb.diagnose(vb.fit(network(priors="spm"), data)).flags
    assert "noise_underestimated" not in vb.diagnose(vb.fit(network(), data)).flags


def test_correlated_regions_are_named():
    data = with_bold(recording(snr=1).bold @ [[1, 0, 0], [0, 1, 1], [0, 0, 0.1]])
    assert "V5 and SPC (r = 1.00)" in vb.diagnose(vb.fit(network(), data)).flags["correlated_regions"]


def test_a_self_connection_that_turns_excitatory_is_named(action):
    def flags(modulation):
        mean = action.fit.posterior.mean
        mean["B"][1, 1, 1] = modulation
        posterior = replace(action.fit.posterior, vector=action.fit.posterior.layout.join(mean))
        return vb.diagnose(replace(action.fit, posterior=posterior)).flags

    assert "excitatory_self_connection" not in flags(-0.99)
    assert "PM (+0.00 Hz under chosen)" in flags(-1.001)["excitatory_self_connection"]


def test_two_state_connections_are_weak_only_far_below_their_prior_mean():
    fit = vb.fit(network(), recording())
    for log_connection, is_weak in (-0.5, False), (-2.5, True):
        vector = fit.posterior.vector_with({"A": log_connection}, "")
        changed = replace(fit, model=network(two_state=True), posterior=replace(fit.posterior, vector=vector))
        assert ("weak_connections" in vb.diagnose(changed).flags) == is_weak
