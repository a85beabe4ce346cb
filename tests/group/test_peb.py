import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize, stats

import vbjax as vb
from benchmarks.group_calibration import measured, null_studies

NAMES = [f"sub-{n:02}" for n in range(40)]


def simulated(seed=0):
    """Age raises a, and patients have a lower b."""
    random = np.random.default_rng(seed)
    design = pd.DataFrame({"age": random.normal(50, 10, 40), "group": np.resize(["patient", "control"], 40)}, NAMES)
    expected = np.c_[0.5 + 0.04 * (design.age - 50), -0.8 * (design.group == "patient"), np.zeros(40)]
    scatter = random.normal(0, 0.2, expected.shape)
    x = np.c_[np.ones(40), expected[:, :2]]
    scatter -= x @ np.linalg.lstsq(x, scatter)[0]  # so that chance adds no effect of its own
    return measured(NAMES, expected + scatter, 0.15, random), design


FITS, DESIGN = simulated()


def test_between_sd_is_the_true_scatter_without_the_measurement_error():
    random = np.random.default_rng(0)
    truths = random.normal(0, [0.1, 0.5, 0.3], (400, 3))
    fits = measured(range(400), truths, 0.2, random)
    names = list(fits[0].prior.layout.shapes)
    group = vb.peb(fits, parameters=names[:2])
    assert list(group.between_sd) == names[:2]
    np.testing.assert_allclose(list(group.between_sd.values()), truths.std(axis=0)[:2], atol=0.04)
    np.testing.assert_array_equal(list(group.between_sd.values()), group.spread["between_subjects"])


def test_repeated_visits_match_one_dense_gaussian_model():
    random = np.random.default_rng(1)
    keys = [(person, visit) for person in range(30) for visit in ["off", "on", "again"][: 1 + person % 3]]
    same = np.equal.outer(*[[person for person, _ in keys]] * 2)
    truth = random.normal(0, 0.6, 30)[[person for person, _ in keys]] + random.normal(0, 0.3, len(keys))
    fits = measured(keys, truth[:, None], 0.1, random)
    group = vb.peb(fits, pd.DataFrame({"age": random.normal(size=30)}), formula="age + visit")
    variance, mean = np.array([(own.posterior.covariance[0, 0], own.posterior.vector[0]) for own in fits.values()]).T
    values, noise, x = mean / (1 - variance), np.diag(variance / (1 - variance)), group.design.matrix.to_numpy()
    prior = np.diag(1 / (x**2).mean(axis=0))

    def scatter(logs):
        return np.exp(logs[0]) * same + np.exp(logs[1]) * np.eye(len(keys)) + noise + x @ prior @ x.T

    def log_joint(logs):
        return (
            stats.multivariate_normal.logpdf(values, cov=scatter(logs)) + stats.norm.logpdf(logs, np.log(0.25), 3).sum()
        )

    mode = optimize.minimize(lambda logs: -log_joint(logs), [-1, -1]).x
    np.testing.assert_allclose(np.log(group.variances.ravel()), mode, atol=1e-3)
    grid = mode + 0.25 * (np.indices((15, 15)).reshape(2, -1).T - 7)
    masses = np.exp([log_joint(point) for point in grid])
    assert group.free_energy == pytest.approx(np.log(masses.sum() * 0.25**2), abs=0.15)
    gains = np.array([prior @ x.T @ np.linalg.inv(scatter(point)) for point in grid])
    means, weights = gains @ values, masses / masses.sum()
    variances = weights @ (np.diagonal(prior - gains @ x @ prior, axis1=1, axis2=2) + (means - weights @ means) ** 2)
    np.testing.assert_allclose(group.summary().sd, np.sqrt(variances), rtol=0.03)
    assert np.abs((group.posterior.vector - weights @ means) / np.sqrt(variances)).max() < 0.05


@pytest.mark.parametrize(
    ("people", "visits", "spread", "priors"),
    [(20, 1, 1.0, "estimated"), (12, 2, 0.5, "estimated"), (20, 1, 0.25, "spm")],
)
def test_intervals_exclude_an_absent_effect_as_often_as_chance_allows(people, visits, spread, priors):
    result = null_studies(200, people, visits, spread, 0.2, priors)
    assert stats.binom.ppf(0.005, 400, 0.05) <= 400 * result["excluded"] <= stats.binom.ppf(0.995, 400, 0.05)
    assert result["estimated spread"] == pytest.approx(spread, rel=0.1)


def test_the_cheaper_quadrature_for_many_parameters_agrees(monkeypatch):
    exact = vb.peb(FITS, DESIGN).summary()
    monkeypatch.setattr("vbjax.group.hierarchy.EXACT_PROFILES", 0)
    np.testing.assert_allclose(vb.peb(FITS, DESIGN).summary().sd, exact.sd, rtol=0.01)


def test_the_result_says_when_spms_prior_holds_the_spread_down():
    random = np.random.default_rng(0)
    narrow, wide = (measured(NAMES, random.normal(0, spread, (40, 1)), 0.1, random) for spread in (0.25, 1))
    assert not vb.peb(narrow, priors="spm").held_down
    assert vb.peb(wide, priors="spm").held_down == ["a"]
    assert "too narrow" in repr(vb.peb(wide, priors="spm"))


def test_effects_contrasts_and_centring():
    group = vb.peb(FITS, DESIGN)
    assert group.effects["age"]["a"] == pytest.approx(0.04, abs=0.01)
    assert group.effects["group[T.patient]"]["b"] == pytest.approx(-0.8, abs=0.2)
    assert group.design.centres["age"] == pytest.approx(DESIGN.age.mean())
    np.testing.assert_allclose(vb.peb(FITS, DESIGN, formula="age + group").summary(), group.summary())
    patients = group.contrast({"intercept": 1, "group[T.patient]": 0.5})
    assert patients["mean"]["b"] == pytest.approx(-0.8, abs=0.15)
    assert group.contrast({("age", "a"): 10}).sd.item() == pytest.approx(10 * group.sd["age"]["a"])
    uncentred = vb.peb(FITS, DESIGN[["group"]], centre=False)
    assert uncentred.effects["intercept"]["b"] == pytest.approx(0, abs=0.15)
    assert "not centred" in repr(uncentred)
    crossed = vb.peb(FITS, DESIGN, formula="age * group")  # the main effect is at the mean age
    assert crossed.effects["group[T.patient]"]["b"] == pytest.approx(group.effects["group[T.patient]"]["b"], abs=0.02)
    logged = vb.peb(FITS, DESIGN, formula="np.log(age) + C(group)")
    assert logged.effects["np.log(age)"]["a"] == pytest.approx(0.04 * 50, rel=0.3)


@given(st.permutations(NAMES), st.permutations(NAMES), st.floats(1e-3, 1e3))
def test_order_and_units_change_nothing(rows, subjects, unit):
    expected = vb.peb(FITS, DESIGN).summary().probability
    design = DESIGN.loc[rows].assign(age=DESIGN.age * unit + 7).reset_index(names="subject")
    np.testing.assert_allclose(vb.peb({name: FITS[name] for name in subjects}, design).summary().probability, expected)


@pytest.mark.parametrize(
    ("design", "formula", "message"),
    [
        (DESIGN.assign(age=DESIGN.age.drop("sub-03")), None, "'age' has a gap.*'sub-03'"),
        (DESIGN.assign(group=DESIGN.group.drop("sub-03")), "C(group)", "'group' has a gap.*'sub-03'"),
        (DESIGN.assign(months=12 * DESIGN.age + 1), None, "'months' repeats 'age'"),
        (DESIGN[["age", "age"]], None, "'age' appears more than once"),
        (DESIGN.assign(mean=1), None, "'mean' is constant"),
        (DESIGN.assign(site="x"), "age + site", "'site' has the same value"),
        (DESIGN.drop("sub-05"), None, "no row for 'sub-05'"),
        (DESIGN.rename({"sub-05": "sub-99"}), None, "rows for 'sub-99'"),
        (DESIGN.rename({"sub-05": "sub-06"}), None, "more than one row for 'sub-06'"),
        (DESIGN, "agee", "Did you mean 'age'"),
        (DESIGN, "0 + age", "intercept"),
        (DESIGN, "age +* (", "Cannot use the formula"),
    ],
)
def test_a_bad_design_is_refused_by_name(design, formula, message):
    with pytest.raises(ValueError, match=message):
        vb.peb(FITS, design, formula=formula)


def test_second_level_models_find_the_effects_that_are_there():
    group = vb.peb(FITS, DESIGN)
    models = {"all": [], "a": ["b", "c"], "b": ["a", "c"], "ab": ["c"], "none": ["a", "b", "c"]}
    result = group.compare(models, group.covariates)
    assert list(result.probability.idxmax()) == ["ab", "a", "b"] == list(result.joint.idxmax())
    assert result.families({"with a": ["all", "a", "ab"], "without": ["b", "none"]})["age"]["with a"] > 0.99
    for average in result.average, group.prune():
        assert list(average.summary().inclusion > 0.5) == [1, 1, 0, 1, 0, 0, 0, 1, 0]
    with pytest.raises(ValueError, match="'all' and 'ab' switch off the same"):
        vb.peb(FITS, DESIGN, parameters=["a", "b"]).compare(models)


def test_prediction_never_sees_the_value_it_predicts():
    group = vb.peb(FITS, DESIGN)
    prediction, changed = group.leave_one_out("age"), DESIGN.copy()
    changed.loc["sub-07", "age"] = 200
    assert vb.peb(FITS, changed).leave_one_out("age").mean["sub-07"] == pytest.approx(
        prediction.mean["sub-07"], abs=1e-3
    )
    assert prediction.correlation > 0.7
    assert 0.7 < ((prediction.mean - DESIGN.age) / prediction.sd).std() < 1.3
    assert group.leave_one_out("age", "c").p_value > 0.05
    classes = group.leave_one_out("group[T.patient]", folds=10)
    assert ((classes.probability > 0.5) == (DESIGN.group == "patient")).mean() > 0.85
    with pytest.raises(ValueError, match="give it away"):
        vb.peb(FITS, DESIGN, formula="age * group").leave_one_out("age")


def test_prediction_leaves_out_all_of_a_persons_visits():
    random, keys = np.random.default_rng(0), [(name, visit) for name in NAMES for visit in ("off", "on")]
    truth = np.c_[np.repeat(random.normal(0.04 * (DESIGN.age - 50), 0.2), 2), np.resize([0, 0.8], 80)]
    group = vb.peb(measured(keys, truth, 0.15, random), DESIGN, formula="age + visit")
    age, visit = group.leave_one_out("age"), group.leave_one_out("visit[T.on]")
    assert age.folds == 40
    assert age.correlation > 0.7
    np.testing.assert_array_equal(age.mean[:, "on"], age.mean[:, "off"])
    assert ((visit.probability > 0.5) == visit.actual).mean() > 0.9
