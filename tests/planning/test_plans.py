import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import vbjax as vb
from tests import support

X = np.tile([-1.0, 1.0], 10)
DESIGN = vb.Data({}, {"x": X})


def bandit(u, key):
    return {"reward": jax.random.bernoulli(key, jnp.where(u["choice"] == u["better"], 0.8, 0.2)).astype(float)}


def drawn(figure):
    figure.canvas.draw()
    plt.close(figure)
    return [axes for axes in figure.axes if axes.get_visible()]


def test_prior_predictive_has_the_prior_variance_and_follows_its_seed():
    model = support.line(dist.Gamma(5, 4))  # the noise's mean variance is 1
    result = vb.planning.prior_predictive(model, DESIGN, 4000)
    assert result.observations["y"].var() == pytest.approx(4 + 1 + 1, rel=0.06)
    np.testing.assert_allclose(np.polyfit(X, result.observations["y"].T, 1)[0], result.parameters["slope"], atol=1.6)
    row = result.summary().loc["y", "mean"]
    assert abs(row["mean"]) < 4 * row.error and row.upper == pytest.approx(1.645 * 1.05**0.5, rel=0.06)
    first, again, other = (vb.planning.prior_predictive(model, DESIGN, 5, seed=seed).observations for seed in (1, 1, 2))
    assert np.array_equal(first["y"], again["y"]) and not np.allclose(first["y"], other["y"])
    assert len(drawn(vb.plot.prior_predictive(result))) == 2


def test_recovery_of_a_line_matches_the_closed_form():
    result = vb.planning.recovery(support.line(0.25), DESIGN, 2000)
    table, variances = result.summary(), np.array([4, 1])
    posterior = 1 / (1 / variances + 0.25 * len(X))
    expected = {"rmse": posterior**0.5, "correlation": (1 - posterior / variances) ** 0.5, "coverage": 0.9, "bias": 0}
    for name, value in expected.items():
        assert (abs(table[name] - value) < 4 * table[f"{name}_error"]).all()
    np.testing.assert_allclose(table.correlation_error, posterior / variances / 2000**0.5, rtol=0.2)
    assert abs(result.trade_offs.loc["slope", "base"]) < 0.1 and "±" in repr(result)
    assert len(drawn(vb.plot.recovery(result))) == 2


def test_learners_with_runs_and_feedback_are_recovered():
    model, run = vb.behaviour.q_learning(per_run=["beta"]), vb.Data({}, {"better": np.arange(150) // 25 % 2})
    people = {"beta": dist.LogNormal(1.5, 0.5)}
    result = vb.planning.recovery(model, [run, run], 60, parameters=people, feedback=bandit)
    assert list(result.truth) == ["rate", "beta[0]", "beta[1]"] and (result.summary().rank_correlation > 0.6).all()
    assert not np.allclose(result.truth["beta[0]"], result.truth["beta[1]"])
    data = result.study[0, "model"].data
    assert data["reward"][data["choice"] == data["better"]].mean() == pytest.approx(0.8, abs=0.1)
    with pytest.warns(UserWarning, match="replayed"):
        vb.planning.prior_predictive(model, data, 2)


@pytest.mark.parametrize(
    ("assumed", "true", "passes"), [(4.0, None, True), (dist.Gamma(3, 1), None, True), (9.0, 4.0, False)]
)
def test_calibration_fails_only_if_the_noise_is_taken_too_small(assumed, true, passes):
    result = vb.planning.calibration(support.line(assumed), DESIGN, precision=true)
    assert result.passed is passes and ("failed for" in repr(result)) is not passes
    row = result.summary().loc["slope"]
    coverage = 0.9 if passes else 2 * stats.norm.cdf(1.645 * 2 / 3) - 1
    assert abs(row.coverage - coverage) < 4 * row.coverage_error
    assert len(drawn(vb.plot.calibration(result))) == 3


def test_calibration_fails_for_truths_from_another_prior():
    generator = support.line(0.1, slope=dist.LogNormal(1, 0.3))
    assert not vb.planning.calibration(support.line(0.1), DESIGN, generator=generator).summary().passed["slope"]


def test_confusion_of_nested_lines_matches_the_closed_form():
    models = {"slope": support.line(1.0, slope=dist.Normal(0, 0.5)), "$flat$": support.line(1.0, slope=0.0)}
    result, gain = vb.planning.confusion(models, DESIGN, 1000), 0.25 * len(X)
    bound = np.sqrt((1 + gain) / gain * np.log(1 + gain))  # of the slope's z-score, where the evidences are equal
    expected = 2 * stats.norm.sf(bound / np.sqrt([1 + gain, 1]))
    assert (abs(result.matrix["slope"] - expected) < 4 * result.error["slope"]).all()
    np.testing.assert_allclose([result.matrix.sum(axis=1), result.inversion.sum()], 1)
    drawn(vb.plot.confusion(result))
    twins = vb.planning.confusion(dict.fromkeys("ab", models["slope"]), DESIGN, 10)
    np.testing.assert_allclose(twins.matrix, 0.5)


@pytest.mark.parametrize(("covariate", "effect"), [("groups", 0.5), ("mean", 0.25), ("continuous", 0.0)])
def test_power_for_an_effect_matches_the_t_test(covariate, effect):
    model, people = support.line(1.0), {"slope": dist.Normal(0, 0.4)}
    options = {"effect": {"slope": effect}, "covariate": covariate, "parameters": people}
    result = vb.planning.power(
        model, DESIGN, [20, 40], trials=[4, 20] if effect == 0.5 else None, repeats=150, **options
    )
    table, groups = result.table, 1 + (covariate == "groups")
    shift = effect * np.sqrt(table.subjects / (0.16 + 1 / table.trials)) / groups
    freedom = table.subjects - 1 - (covariate != "mean")
    expected = stats.nct.sf(stats.t.isf(0.025, freedom), freedom, shift) * (1 if effect else 2)
    assert (abs(table.power - expected) < 3.5 * np.sqrt(expected * (1 - expected) / 150)).all()
    if effect == 0.5:
        assert result.needed(0.8)["slope", 20] == 40 and np.isnan(result.needed(0.8)["slope", 4])
        assert len(drawn(vb.plot.power(result))) == 1


def test_power_for_a_comparison_matches_the_closed_form():
    # The log Bayes factor of two fixed slopes is Gaussian, with mean m = trials x gap^2 / 2 and variance 2 m.
    models = {"steep": support.line(1.0, slope=0.2), "flat": support.line(1.0, slope=0.0)}
    result = vb.planning.power(models, DESIGN, [4, 16], truth="steep", repeats=200)
    table = result.table.set_index(["test", "subjects"])
    mean = np.array([4, 16]) * len(X) * 0.2**2 / 2
    fixed = table.loc["fixed effects"]
    assert (abs(fixed.power - stats.norm.sf(np.log(19), mean, np.sqrt(2 * mean))) < 4 * fixed.error).all()
    assert (table.power["protected exceedance"] <= table.power["exceedance"]).all() and "±" in repr(result)


def test_dcms_with_different_inputs_are_told_apart():
    plain = vb.dcm.DCM(support.REGIONS, ["V1 <-> V5", "V5 <-> SPC"], {"photic": ["V1"]})
    design = vb.dcm.design(support.REGIONS, 160, 2.0, support.events(), inputs=support.INPUTS)
    people = {"A": support.TRUTH["A"], "B": vb.Normal(0.5, 0.05), "C": 0.8}
    result = vb.planning.confusion(
        {"modulated": support.network(), "plain": plain}, design, 5, parameters=people, snr=2
    )
    assert result.accuracy == 1
    expected = vb.planning.prior_predictive(support.network(), design, 30)
    assert list(expected.series) == support.REGIONS and np.abs(expected.observations["bold"]).max() < 100


def test_undefined_draws_are_replaced_and_counted():
    model = vb.Model(
        observe=lambda x, p, u: {"y": jnp.log(p["a"]) * u["x"]},
        priors={"a": dist.Normal(0, 1)},
        sources={"y": vb.Gaussian(1.0)},
    )
    result = vb.planning.prior_predictive(model, DESIGN, 100)
    assert (result.parameters["a"] > 0).all() and 60 < result.redrawn < 150 and "replaced" in repr(result)
    with pytest.raises(ValueError, match="usable data"):
        vb.planning.prior_predictive(model, DESIGN, parameters={"a": -1})


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda m: vb.planning.recovery(m, DESIGN, parameters={"slop": 1}), "Did you mean 'slope'"),
        (lambda m: vb.planning.recovery(m, DESIGN, parameters={"slope": [1, 2]}), "has shape"),
        (lambda m: vb.planning.recovery(m.with_priors(base=0), DESIGN, parameters={"base": 1}), "fixes 'base'"),
        (lambda m: vb.planning.recovery(m, DESIGN, precison=1), "Did you mean 'precision'"),
        (lambda m: vb.planning.recovery(support.line(None), DESIGN), "no scale"),
        (lambda m: vb.planning.recovery(m, DESIGN, 10**9), "up to 1,000,000"),
        (lambda m: vb.planning.confusion({"only": m}, DESIGN), "at least two"),
        (lambda m: vb.planning.power(m, DESIGN, [10]), "Give either"),
        (lambda m: vb.planning.power(m, DESIGN, [], effect={"slope": 1}), "subjects must"),
        (lambda m: vb.planning.power(m, DESIGN, 10, trials=50, effect={"slope": 1}), "only 20 steps"),
        (lambda m: vb.planning.power({"a": m, "b": m}, DESIGN, 10, truth={"a": 0.5}), "sum to 1"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(support.line())


def test_models_of_different_data_are_not_compared():
    pair = vb.dcm.DCM(["V1", "V5"], ["V1 -> V5"], spectral=True, priors="spm")
    models, design = {"eighth": pair, "fourth": pair.replace(order=4)}, vb.dcm.design(["V1", "V5"], 200, 2.0)
    with pytest.raises(ValueError, match="fitted to different data"):
        vb.planning.confusion(models, design, 1)
