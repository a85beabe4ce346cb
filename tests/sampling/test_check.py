from dataclasses import replace

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import logsumexp

import vbjax as vb
from benchmarks import vba_cases
from tests import support
from vbjax.inference.sampling import evidence
from vbjax.inference.sampling.weights import pareto_k

PLANE = {"a": dist.Normal(0, 1), "b": dist.Normal(0, 1)}


def planar(function, value, precision):
    """One observation of a function of two parameters: its fit, and the evidence and means by quadrature."""
    model = vb.Model(
        observe=lambda x, p, u: {"y": function(p["a"], p["b"])}, priors=PLANE, sources={"y": vb.Gaussian(precision)}
    )
    a, b = np.meshgrid(*[np.linspace(-6, 6, 1501)] * 2)
    logs = stats.norm.logpdf(value, function(a, b), precision**-0.5) + stats.norm.logpdf(a) + stats.norm.logpdf(b)
    weights = np.exp(logs - logsumexp(logs))
    exact = logsumexp(logs) + 2 * np.log(12 / 1500)
    return vb.fit(model, vb.Data({"y": [value]})), exact, [np.sum(weights * a), np.sum(weights * b)]


@pytest.fixture
def chains_only(monkeypatch):
    monkeypatch.setattr(evidence, "by_importance", lambda *_: None)


@pytest.mark.parametrize("number", ["01", "02", "03", "04", "05", "06", "09", "09b", "13", "07b", "08"])
def test_evidence_and_moments_match_the_exact_ones(number):
    case, model, data = vba_cases.load(number)
    found = vb.check(vb.fit(model, data))
    assert found.pareto_k < 0.7
    assert found.log_evidence == pytest.approx(case["exact_log_evidence"], abs=0.05)
    assert ("particle" in found.method) == (number == "08")
    if number in ("01", "02", "03", "04", "05", "06", "13"):
        posterior, sd = found.posterior, np.sqrt(np.diag(case["exact"]["cov"]))
        assert np.abs((posterior.vector[posterior.free] - case["exact"]["mean"]) / sd).max() < 0.1
        np.testing.assert_allclose(np.sqrt(np.diag(posterior.covariance)), sd, rtol=0.1)


def test_a_linear_gaussian_fit_is_trusted_and_the_error_is_honest():
    data = support.line_data()
    fit, design = vb.fit(support.line(), data), np.column_stack([2 * data["x"], np.ones(data.steps)])
    exact = stats.multivariate_normal.logpdf(data["y"], cov=design @ design.T + np.eye(data.steps) / 4)
    checks = [vb.check(fit, seed=seed) for seed in range(30)]
    assert all(own.trusted and own.verdict == "trusted" for own in checks)
    scores = [(own.log_evidence - exact) / own.standard_error for own in checks]
    assert 0.6 < np.sqrt(np.mean(np.square(scores))) < 1.5
    np.testing.assert_allclose(checks[0].summary()[fit.summary().columns], fit.summary(), atol=0.01)
    assert vb.check(fit).log_evidence == checks[0].log_evidence


@pytest.mark.parametrize("forced", [False, True])
def test_a_second_mode_is_found_and_weighed(request, forced):
    if forced:
        request.getfixturevalue("chains_only")
    fit, exact, means = planar(lambda a, b: (a - 0.2) ** 2 + 0.05 * b, 2.0, 100.0)
    found = vb.check(fit)
    assert found.verdict == "flagged" and "modes" in found.findings
    assert abs(found.log_evidence - exact) < 4 * found.standard_error < 0.3
    np.testing.assert_allclose(found.summary()["mean"], means, atol=0.15)
    lesser = vb.fit(fit.model, fit.data, start={"a": 1.6})
    assert vb.fit(fit.model, fit.data, start=vb.check(lesser).best_mode).free_energy > lesser.free_energy + 0.3


@pytest.mark.parametrize("forced", [False, True])
def test_a_curved_ridge_is_flagged(request, forced):
    if forced:
        request.getfixturevalue("chains_only")
    fit, exact, means = planar(lambda a, b: b + a**2, 0.0, 100.0)
    found = vb.check(fit)
    assert found.verdict == "flagged" and "shape" in found.findings and "curved" in repr(found)
    assert abs(found.log_evidence - exact) < 4 * found.standard_error < 0.3
    np.testing.assert_allclose(found.summary()["mean"], means, atol=0.1)


def test_chains_run_where_a_missing_input_spoils_the_reverse_gradient(chains_only):
    data = support.line_data()
    fit = vb.fit(support.line(), vb.Data({"y": np.append(data["y"], np.nan)}, {"x": np.append(data["x"], np.nan)}))
    assert vb.check(fit).log_evidence == pytest.approx(fit.free_energy, abs=0.05)


def test_a_prior_that_is_not_gaussian_gives_the_beta_binomial_evidence():
    model = vb.Model(
        observe=lambda x, p, u: {"y": jnp.log(p["q"] / (1 - p["q"]))},
        priors={"q": dist.Beta(2, 3)},
        sources={"y": vb.Bernoulli()},
    )
    found = vb.check(vb.fit(model, vb.Data({"y": [1, 0, 0, np.nan, 0]})))
    assert found.log_evidence == pytest.approx(stats.betabinom.logpmf(1, 4, 2, 3) - np.log(4), abs=0.01)
    np.testing.assert_allclose(found.summary().loc["q", ["lower", "upper"]], stats.beta.interval(0.9, 3, 6), atol=0.015)


def test_a_model_with_no_unknowns_has_its_likelihood_as_evidence():
    fit = vb.fit(support.line(slope=0.5, base=0.0), support.line_data())
    found = vb.check(fit)
    assert found.trusted and found.log_evidence == pytest.approx(fit.free_energy)


def test_what_cannot_be_checked_offers_no_number(chains_only):
    fit, *_ = planar(lambda a, b: jnp.cos(9 * a) + 0 * b, 0.5, 400.0)
    for found in vb.check(fit), vb.check(replace(fit, status=vb.Status.FAILED)):
        assert found.verdict == "unchecked" and not found.usable and not found.trusted
        assert np.isnan([found.log_evidence, found.standard_error]).all() and "Log evidence" not in repr(found)
        with pytest.raises(ValueError, match="could not be checked"):
            found.summary()


def test_a_dcm_with_strong_signal_is_confirmed_in_the_units_of_its_summary():
    fit = vb.fit(support.network(), support.recording())
    found, expected = vb.check(fit), fit.summary()
    assert found.log_evidence == pytest.approx(fit.free_energy, abs=0.5)
    assert (abs(found.summary()["mean"] - expected["mean"]) < 0.5 * expected.sd).all()
    assert len(vb.plot.posteriors(found).axes) == 25 and len(vb.plot.posteriors(found, "B").axes) == 1
    plt.close("all")


def test_a_loaded_fit_needs_its_own_model(tmp_path):
    scale = [1.0]
    model = replace(support.line(), observe=lambda x, p, u: {"y": scale[0] * p["slope"] * u["x"] + p["base"]})
    fit = vb.fit(model, support.line_data())
    vb.save(fit, tmp_path / "fit.nc")
    assert vb.check(vb.load(tmp_path / "fit.nc", model=model)).log_evidence == vb.check(fit).log_evidence
    with pytest.raises(ValueError, match="model="):
        vb.check(vb.load(tmp_path / "fit.nc"))
    scale[0] = 2.0
    with pytest.raises(ValueError, match="not the model that was fitted"):
        vb.check(fit)


def test_data_are_not_prepared_twice():
    model = replace(support.line(), prepare=lambda data: vb.Data({"y": 2 * data["y"]}, data.inputs))
    fit = vb.fit(model, support.line_data())
    assert vb.check(fit).log_evidence == pytest.approx(fit.free_energy, abs=0.02)


def test_a_study_says_when_the_winner_changes():
    # F sees one of the square's two modes, and so is log 2 too low. The line is 0.3 nats worse than the square.
    square, line = (
        vb.Model(observe=observe, priors={"a": dist.Normal(0, sd)}, sources={"y": vb.Gaussian(400.0)})
        for observe, sd in ((lambda x, p, u: {"y": p["a"] ** 2}, 1), (lambda x, p, u: {"y": p["a"]}, 2))
    )
    data = {("s1", 1): vb.Data({"y": [1.0]}), ("s1", 2): vb.Data({"y": [1.02]}), ("s2", 1): vb.Data({"y": [0.98]})}
    study = vb.fit_many({"square": square, "line": line}, data)
    study = vb.Study(dict(study.entries) | {(("s3", 1), name): "unreadable" for name in study.models})
    found = vb.check(study)
    assert found.winner_changes and "changes from 'line' to 'square'" in repr(found)
    assert found.winners.changed.all() and found.winners.sure.all() and len(found.winners) == 3
    assert found.log_evidence.loc["s3"].isna().all(axis=None) and "unreadable" in repr(found["s3", 1, "line"])
    assert found.log_evidence.loc[("s2", 1), "line"] == vb.check(study["s2", 1, "line"]).log_evidence
    assert list(found.summary().verdict[:2]) == ["flagged", "trusted"]
    assert vb.check(study.select(models="line")).winner_changes is None


def test_latent_models_and_other_input_are_refused():
    model, random = vb.gfa.GFA(latents=1), np.random.default_rng(0)
    shared = random.normal(size=(60, 1))
    fit = vb.fit(model, {name: shared + random.normal(size=(60, 3)) for name in "ab"})
    for call in (vb.check, vb.sample, vb.to_arviz, lambda _: vb.planning.recovery(model, None)):
        with pytest.raises(TypeError, match="GFA and mDLAG"):
            call(fit)
    with pytest.raises(TypeError, match="needs a fit"):
        vb.check(support.line())
    with pytest.raises(ValueError, match="effort"):
        vb.check(fit, effort=0)


@given(st.floats(-0.3, 1.2, allow_subnormal=False), st.floats(-500, 500))
def test_pareto_k_recovers_the_shape_of_the_tail(shape, offset):
    weights = stats.genpareto.ppf((np.arange(20_000) + 0.5) / 20_000, shape)
    assert pareto_k(np.log(weights) + offset) == pytest.approx(shape, abs=0.04)
