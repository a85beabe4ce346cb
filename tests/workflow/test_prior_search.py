from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy.linalg import block_diag
from scipy.stats import lognorm, multivariate_normal

import vbjax as vb
from tests import support
from tests.dcm.spectral import resting
from tests.support import line, line_data


def exact(data, slope_variance, base_variance):
    x = data.inputs["x"]
    return multivariate_normal(cov=slope_variance * np.outer(x, x) + base_variance + np.eye(len(x)) / 4).logpdf(
        data["y"]
    )


def test_evidences_are_exact_for_a_linear_model():
    data = {seed: line_data(seed) for seed in range(4)}
    search = vb.search_priors(vb.fit_many(line(), data))
    assert search.best == {"slope": 1 / 16, "base": 1 / 16}
    assert 0 < search.evidence["reduced"].mean() < 1
    for choice, total in zip(search.tried, search.by_subject.sum(), strict=True):
        slope, base = 4 * dict(choice).get("slope", 1), dict(choice).get("base", 1)
        assert total == pytest.approx(
            sum(exact(own, slope, base) - exact(own, 4, 1) for own in data.values()), abs=1e-6
        )
    assert vb.fit(search.model, data[0]).free_energy == pytest.approx(exact(data[0], 1 / 4, 1 / 16))


def test_conclusions_that_a_prior_changes_are_listed():
    search = vb.search_priors(vb.fit(line(), line_data()), {"base": [1e-4, 4]})
    assert search.conclusions.loc["base"].to_dict() == {"as fitted": "+", "base x 1/10000": "?", "base x 4": "+"}
    assert search.sensitive.loc["base", "changed_by"] == ("base x 1/10000",)
    assert list(search.sensitive.index) == ["base"]
    assert "1 of 2 conclusions depend" in repr(search)
    assert vb.plot.prior_search(search).axes[0].lines[0].get_ydata().max() == 0
    plt.close("all")


def test_a_wide_prior_hands_the_comparison_to_the_smaller_model():
    study = vb.fit_many({"full": line(), "null": line(base=0.0)}, {seed: line_data(seed) for seed in range(6)})
    design = pd.DataFrame({"age": [20, 50, 31, 44, 27, 60]})
    conclusions = vb.search_priors(study, {"base": [1e12]}, design=design).conclusions
    assert conclusions.loc["best model"].tolist() == ["full", "null"]
    assert conclusions.loc["intercept: slope"].tolist() == ["+", "+"]


@pytest.mark.parametrize("factor", [1 / 16, 1])
def test_a_study_finds_the_self_connection_prior_that_made_it(factor):
    random, model = np.random.default_rng(0), support.network(priors="spm")
    design, data = vb.dcm.design(support.REGIONS, 160, 2.0, support.events(), inputs=support.INPUTS), []
    for seed in range(24):
        between = support.TRUTH["A"] * (1 - np.eye(3))
        truth = support.TRUTH | {"A": between + np.diag(random.normal(1 / 128, np.sqrt(factor / 64), 3))}
        data.append(vb.simulate(model, truth | {"transit": random.normal(0, 1 / 16, 3)}, design, seed=seed))
    search = vb.search_priors(vb.fit_many(model, data), {"self_connections": [1 / 16, 16]})
    assert search.best == {"self_connections": factor}
    assert np.diag(vb.fit(search.model, data[0]).prior.sd["A"]) ** 2 == pytest.approx(factor / 64)


def test_the_default_grid_finds_that_spms_noise_prior_is_wrong_for_noisy_data():
    fit = vb.fit(support.network(priors="spm"), support.recording(snr=0.5))
    search = vb.search_priors(fit)
    assert list(search.grid) == ["noise", "self_connections", "connections", "haemodynamics"]
    assert search.best["noise"] == "white"
    gain = vb.fit(search.model, fit.data).free_energy - fit.free_energy
    assert search.profile("noise")["white"] == pytest.approx(gain, abs=1.5)


def test_reduction_agrees_with_refitting_on_spectra():
    fits = [vb.fit(resting.network(), resting.resting(seed)) for seed in range(2)]
    quick, slow = (vb.search_priors(fits, method=method) for method in ("auto", "refit"))
    assert quick.evidence["reduced"].any() and not slow.evidence["reduced"].any()
    assert "regional_noise" in quick.grid
    assert (quick.by_subject - slow.by_subject).abs().max().max() < 0.5


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"grid": {"slop": [2]}}, "Did you mean 'slope'"),
        ({"grid": {"connections": [2]}}, "No fit estimates 'connections'"),
        ({"grid": {"slope": [0]}}, "positive factors"),
        ({"grid": {}}, "grid must map"),
        ({"threshold": 95}, "probability between"),
        ({"method": "guess"}, "Unknown method"),
        ({"design": pd.DataFrame({"age": [1]})}, "two people"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        vb.search_priors(vb.fit(line(), line_data()), **options)


def test_what_cannot_be_searched_is_named(action_fit):
    with pytest.raises(ValueError, match="Unknown noise model 'pink'"):
        vb.search_priors(action_fit, {"noise": ["pink"]})
    with pytest.raises(ValueError, match="not a Gaussian"):
        vb.search_priors(vb.fit(line(base=dist.StudentT(3)), line_data()))
    with pytest.raises(TypeError, match="needs a fit"):
        vb.search_priors(line())


def test_the_best_model_states_its_priors_and_keeps_them_through_a_change():
    covariance = np.array([[1.0, 0.5], [0.5, 2.0]])
    model = vb.Model(
        observe=lambda x, p, u: {"y": p["gain"] * u["x"] + p["pair"].sum() + p["rates"].mean() / 100},
        priors={
            "gain": dist.LogNormal(0, 30),
            "pair": dist.MultivariateNormal(np.zeros(2), 900 * covariance),
            "rates": vb.LogitNormal(0, 1).expand([2]),
        },
        sources={"y": vb.Gaussian(4.0)},
    )
    search = vb.search_priors(vb.fit(model, line_data()), {"gain": [1 / 900], "pair": [1 / 900], "rates[0]": [4]})
    assert search.best == {"gain": 1 / 900, "pair": 1 / 900, "rates[0]": 1}
    prior = vb.fit(search.model.with_priors(rates=np.full(2, 0.5)), line_data()).prior
    np.testing.assert_allclose(prior.covariance, block_diag(1, covariance))
    assert float(search.model.priors["gain"].log_prob(2.0)) == pytest.approx(lognorm(1).logpdf(2))


def test_a_per_run_prior_is_searched_in_every_run():
    model, runs = replace(line(), per_run=["base"]), [line_data(0), line_data(1)]
    search = vb.search_priors(fit := vb.fit(model, runs), {"base": [1 / 4, 4]})
    for factor in 1 / 4, 4:
        changed = vb.fit(model.with_priors(base=dist.Normal(0, factor**0.5)), runs)
        found = search.by_subject.iloc[0]["base x 1/4" if factor < 1 else "base x 4"]
        assert found == pytest.approx(changed.free_energy - fit.free_energy, abs=1e-6)


def test_fits_under_a_groups_prior_are_refused():
    group = vb.peb(vb.fit_many(line(), [line_data(seed) for seed in range(4)]).fits("model"))
    with pytest.raises(ValueError, match="group's prior"):
        vb.search_priors(vb.refit(group))
