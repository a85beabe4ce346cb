"""Two-state, nonlinear and full Balloon models."""

import jax
import numpy as np
import pytest

import vbjax as vb
from tests.dcm import independent
from tests.support import DATA, INPUTS, REGIONS, TRUTH, events, network, recording
from vbjax.dcm.priors import parameter_prior
from vbjax.dcm.tasks import DCMTasks
from vbjax.inference.density import log_joint

GATES = {"SPC": ["V1 -> V5", "V5 -> V5"]}


def design(**options):
    return vb.dcm.design(REGIONS, 50, 2.0, events(50), inputs=INPUTS, slice_times=[0.3, 1, 1.9], **options)


def drawn(model):
    prior, random = parameter_prior(model), np.random.default_rng(0)
    values = {
        name: mean + np.minimum(prior.sd[name], 0.5) * random.normal(size=mean.shape)
        for name, mean in prior.mean.items()
    }
    return values | {"C": 1.5 * model.c}


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({"two_state": True}, 1e-6),
        ({"gates": GATES}, 1e-3),
        ({"gates": GATES, "two_state": True, "integration": "full"}, 1e-3),
    ],
)
def test_the_prediction_solves_the_published_equations(options, tolerance):
    model, data = network(**options), design()
    values = drawn(model)
    expected, _ = independent.solve(values, data, model.two_state, model.integration == "full")
    np.testing.assert_allclose(vb.predict(model, values, data)["bold"], expected, atol=tolerance * abs(expected).max())


@pytest.mark.parametrize(("tesla", "constants"), [(2.89, (84.795, 110, 0.46)), (7, (197.855, 325, 0.01))])
def test_field_strength_and_echo_time_take_effect_in_the_full_model(tesla, constants):
    model, data = network(integration="full"), design(field_strength=tesla, echo_time=0.025)
    scanner = dict(zip(("offset", "slope", "ratio"), constants, strict=True), echo_time=0.025)
    expected, _ = independent.solve(drawn(model), data, full=True, **scanner)
    np.testing.assert_allclose(vb.predict(model, drawn(model), data)["bold"], expected, atol=1e-3 * abs(expected).max())
    with pytest.raises(ValueError, match=r"field strength of 1.5, 3.0, 7.0 tesla; got 4"):
        design(field_strength=4)


def test_a_gate_of_zero_leaves_the_bilinear_model():
    expected = vb.predict(network(), TRUTH, design())["bold"]
    found = vb.predict(network(gates=GATES), TRUTH, design())["bold"]
    np.testing.assert_allclose(found, expected, atol=1e-3 * abs(expected).max())


def test_a_gate_is_recovered_compared_reduced_and_pooled(tmp_path):
    model, plain = network(gates={"V1": ["V5 -> SPC"]}), network(gates={"V1": ["V5 -> SPC"]}).with_priors({"D": 0})
    truth = TRUTH | {"D": 2.0 * model.d}
    template = vb.dcm.design(REGIONS, 160, 2.0, events(), inputs=INPUTS, centre=False)
    data = {f"s{seed}": vb.simulate(model, truth, template, seed=seed, snr=12) for seed in range(4)}
    study = vb.fit_many({"gated": model, "plain": plain}, data)
    fit, label = study["s0", "gated"], "D[SPC,V5,V1]"
    row = fit.summary().loc[label]
    assert abs(row["mean"] - 2) < 3 * row.sd < 2
    assert (row.source, row.target, row.input, row.unit) == ("V5", "SPC", "V1", "Hz per unit activity")
    assert vb.compare(study).frequency.idxmax() == "gated"
    assert vb.reduce(fit, {"plain": network()}).relative["plain"] < -3
    assert vb.peb(study.fits("gated"), parameters=["D"]).summary()["mean"].iloc[0] == pytest.approx(2, abs=0.7)
    vb.save(fit, tmp_path / "fit.nc")
    loaded = vb.load(tmp_path / "fit.nc")
    assert loaded.summary().equals(fit.summary())
    assert "V1 gates V5 -> SPC" in repr(loaded.model)


@pytest.mark.parametrize("options", [{"two_state": True}, {"gates": GATES, "integration": "full"}])
def test_the_density_has_the_gradient_that_the_search_follows(options):
    problem = jax.device_put(DCMTasks()(network(priors="spm", **options), recording(scans=50)).problem)
    random, predictor, size = np.random.default_rng(0), problem.predictor, len(problem.variances)
    points = np.c_[0.1 * random.normal(size=(3, size)) * (problem.variances > 0), np.zeros((3, 3))]
    points[:, np.argmax(problem.variances)] += 0.5
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(log_joint, 1), (None, 0)))(problem, points)
    density, direction = jax.jit(log_joint), 1e-6 * random.normal(size=size + 3)
    assert values[1] == pytest.approx(float(density(problem, points[1])), abs=1e-6)
    rise = density(problem, points[1] + direction) - density(problem, points[1] - direction)
    assert gradients[1] @ direction == pytest.approx(float(rise) / 2, rel=1e-5)

    def bold(at):
        return predictor.linearise(at, problem.design).predictions[0]

    (jacobian,) = jax.jit(predictor.linearise)(points[1, :size], problem.design).jacobians
    _, slope = jax.jit(lambda at: jax.jvp(bold, (at,), (direction[:size],)))(points[1, :size])
    np.testing.assert_allclose(jacobian @ direction[:size], slope, atol=1e-14)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"stochastic": True, "gates": GATES}, r"stochastic=True cannot be combined with gates"),
        ({"stochastic": True, "integration": "full"}, 'stochastic=True cannot be combined with integration="full"'),
        ({"stochastic": True, "choices": {"key": ["V5"]}}, "stochastic=True cannot be combined with choices"),
        ({"spectral": True, "two_state": True}, "spectral=True cannot be combined with two_state=True"),
        ({"spectral": True, "stochastic": True}, "spectral=True cannot be combined with stochastic=True"),
        ({"gates": {"PFC": ["V1 -> V5"]}}, "Unknown region 'PFC' in gates"),
        ({"gates": {"V5": ["V1 -> SPC"]}}, "'V5' gates 'V1 -> SPC', which is not among the connections"),
        ({"integration": "ful"}, "Did you mean 'full'"),
        ({"twostate": True}, "Did you mean 'two_state'"),
        ({"order": 4}, "only with spectral=True"),
        ({"order": 4, "spectral": True}, 'only with priors="spm"'),
    ],
)
def test_bad_options_are_refused_by_name(options, message):
    with pytest.raises(ValueError, match=message):
        network(**options)


@pytest.mark.parametrize("name", ["DCM_nonlinear.mat", "DCM_two_state.mat"])
def test_predictions_and_evidence_are_those_of_spm(name):
    stored = vb.io.read_dcm(DATA / name)
    theirs, expected = stored.fit.posterior, stored.fit.prediction["bold"]
    found = vb.predict(stored.model, theirs.mean, stored.data)["bold"]
    np.testing.assert_allclose(found, expected, atol=2e-3 * abs(expected).max())
    fit = vb.fit(stored.model, stored.data, search="spm")
    assert fit.free_energy == pytest.approx(stored.fit.free_energy, abs=0.05)
    assert (abs(fit.posterior.vector - theirs.vector)[theirs.free] < 0.1 * np.sqrt(np.diag(theirs.covariance))).all()


def test_the_two_state_fit_of_a_real_subject_is_that_of_spm(reference):
    stored = vb.io.read_dcm(reference / "spm" / "DCM_two_state.mat")
    fit = vb.fit(stored.model, stored.data, search="spm")
    assert fit.free_energy == pytest.approx(-4861.354, abs=0.1)
    table, logs = fit.summary(), fit.posterior.mean["A"]
    assert table.loc["A[ldF,lvF]", "median"] == pytest.approx(np.exp(logs[1, 0]) / 8)
    assert table.loc["A[lvF,lvF]", "median"] == pytest.approx(-np.exp(logs[0, 0]) / 8)
    assert vb.diagnose(fit).largest_connection == pytest.approx(np.exp(logs[~np.eye(4, dtype=bool)].max()) / 8)
