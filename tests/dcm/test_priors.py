import numpy as np
import pytest

import vbjax as vb
from tests.support import network, recording
from vbjax.dcm.priors import confined_to_modes, parameter_prior


def test_the_named_sets_are_frozen():
    """Results cite these by name. A change needs a new name, not a new expectation."""
    data = recording()
    default, spm = vb.fit(network(), data), vb.fit(network(priors="spm"), data)
    for fit in default, spm:
        assert fit.prior.vector[fit.prior.free].tolist() == [1 / 128] * 7 + [0] * 7
        assert np.diag(fit.prior.covariance).tolist() == [1 / 64] * 7 + [1] * 2 + [1 / 256] * 5
    assert {prior.parameters for prior in spm.noise_prior.values()} == {(6, 1 / 128)}
    assert default.noise_prior["V5"].parameters == pytest.approx((1 - np.log(data.bold[:, 1].var()), 8))
    assert spm.nuisance_prior is None
    assert default.nuisance_prior.sd["autocorrelation"].tolist() == [0.5] * 3


def test_priors_change_by_class_name_label_and_pattern():
    model = network().with_priors(
        "spm", {"self_connections": {"variance": 1 / 256}, "connections": vb.Normal(0, 0.5), "haemodynamics": 0}
    )
    model = model.with_priors({"A[V5, V1]": {"mean": 0.3}, "B[*,*,attention]": {"sd": 2}, "C": {"mean": 1}})
    prior = parameter_prior(model)
    np.testing.assert_allclose(prior.sd["A"], [[1 / 16, 0.5, 0], [0.5, 1 / 16, 0.5], [0, 0.5, 1 / 16]])
    np.testing.assert_allclose(prior.mean["A"], np.eye(3) / 128 + [[0, 0, 0], [0.3, 0, 0], [0, 0, 0]])
    np.testing.assert_array_equal(prior.sd["B"], 2 * model.b)
    np.testing.assert_array_equal(prior.mean["C"], model.c)
    assert len(prior.free) == 9
    assert model.prior_description.startswith("spm (self_connections: variance 0.00390625; connections: mean 0, var")
    assert model.with_priors("estimated_noise").prior_changes == model.prior_changes


def test_a_fit_uses_and_records_its_changes(tmp_path):
    changes = {"B": vb.Normal(0, 0.5), "noise[V1]": 1.5, "autocorrelation[V5]": 0.3}
    fit, usual = (vb.fit(model, recording()) for model in (network().with_priors(changes), network()))
    assert fit.precisions[0] == pytest.approx(np.exp(1.5))
    assert fit.autocorrelation[1] == pytest.approx(0.3)
    assert "autocorrelation[V5]" not in fit.summary().index
    vb.save(fit, tmp_path / "fit.nc")
    assert vb.load(tmp_path / "fit.nc").prior_set == fit.prior_set != usual.prior_set
    narrower = network().with_priors({"B": vb.Normal(0, 0.5)})
    reduced = vb.reduce(usual, {"narrower": narrower}).relative["narrower"]
    assert reduced == pytest.approx(vb.fit(narrower, recording()).free_energy - usual.free_energy, abs=0.1)


def test_a_files_power_laws_follow_the_set():
    """Whittle's likelihood needs wide amplitudes, whatever else the file's prior changes."""
    plain = vb.dcm.DCM(["V1", "V5"], ["V1 -> V5"], spectral=True, priors="spm")
    edited = plain.with_priors({"connections": {"sd": 0.5}})
    stored = plain.replace(stored_prior=parameter_prior(edited)).with_priors("estimated_noise")
    np.testing.assert_allclose(
        parameter_prior(stored).variances, parameter_prior(edited.with_priors("estimated_noise")).variances
    )
    np.testing.assert_allclose(parameter_prior(stored.with_priors("spm")).variances, parameter_prior(edited).variances)


def test_confining_to_modes_is_a_projection_of_the_whole_covariance():
    prior, data = parameter_prior(network()), recording()
    leading = np.linalg.eigh(np.cov(data.bold.T))[1][:, 1:]
    projection = np.eye(len(prior.vector))
    projection[:9, :9] = np.kron(leading @ leading.T, leading @ leading.T)
    expected = projection @ np.diag(prior.layout.join(prior.sd) ** 2) @ projection
    np.testing.assert_allclose(confined_to_modes(prior, data, 2).full_covariance, expected, atol=1e-12)


def test_a_whole_new_prior_overrules_changes_to_the_parameters():
    given = parameter_prior(network())
    model = network().with_priors({"B": 0, "noise": 1}).replace(stored_prior=given)
    assert parameter_prior(model) is given
    assert model.prior_changes == (("noise", 1, 0),)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"self_connection": 0}, "Did you mean 'self_connections'"),
        ({"A[SPC,V1]": {"sd": 1}}, "switched off or fixed"),
        ({"noise[V2]": 1}, r"Unknown prior 'noise\[V2\]'"),
        ({"A": (0, 1)}, "must be a vb.Normal"),
        ({"A": {"sd": 1, "variance": 1}}, "must be a vb.Normal"),
        ({"A": {"var": 1}}, "Unknown key 'var'"),
        ({"A": {"sd": -1}}, "at least zero"),
        ({"autocorrelation": 1}, "between -1 and 1"),
        ({"state_noise": 1}, "needs stochastic=True"),
    ],
)
def test_a_bad_change_is_explained(changes, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(network().with_priors(changes), recording())
