import arviz as az
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import vbjax as vb
from benchmarks import vba_cases
from tests import support

GROUPS = "posterior", "prior", "observed_data", "log_likelihood", "posterior_predictive", "prior_predictive"
IS_OLD = az.__version__.startswith("0.")


def elpd(export):
    found = az.loo(export)
    return found.elpd_loo if IS_OLD else found.elpd


def use(export, parameter, source):
    assert np.isfinite(az.summary(export, round_to="none")["mean"]).all() and np.isfinite(elpd(export))
    az.plot_trace(export, var_names=[parameter])
    if IS_OLD:
        az.plot_ppc(export, var_names=[source], num_pp_samples=10)
    else:
        az.plot_ppc_dist(export, var_names=[source], num_samples=10)
    plt.close("all")


@pytest.mark.parametrize("sampled", [False, True])
def test_loo_of_a_line_equals_the_closed_form(sampled):
    data = support.line_data()
    fit, design = vb.fit(support.line(), data), np.column_stack([2 * data["x"], np.ones(data.steps)])
    export = vb.to_arviz(vb.sample(fit) if sampled else fit, draws=4000)
    inverse = np.linalg.inv(design @ design.T + np.eye(data.steps) / 4)
    exact = stats.norm.logpdf(inverse @ data["y"] / np.diag(inverse), 0, np.diag(inverse) ** -0.5).sum()
    assert elpd(export) == pytest.approx(exact, abs=0.15)
    drawn = export.posterior_predictive["y"]
    np.testing.assert_allclose(drawn.mean(["chain", "draw"]), fit.prediction["y"], atol=0.04)
    np.testing.assert_allclose(drawn.std(["chain", "draw"]), np.hypot(fit.prediction_sd["y"], 0.5), rtol=0.06)
    np.testing.assert_allclose(
        export.prior_predictive["y"].std(["chain", "draw"]), np.sqrt(4 * data["x"] ** 2 + 1.25), rtol=0.06
    )
    use(export, "slope", "y")


@pytest.mark.parametrize("number", ["05", "09", "07b"])
def test_gaps_runs_and_hidden_states(number, tmp_path):
    fit = vb.fit(*vba_cases.load(number)[1:])
    export = vb.to_arviz(fit, draws=400)
    use(export, "Theta0", "y0")
    table, summary = az.summary(export, round_to="none"), fit.summary()
    assert list(table.index) == list(summary.index)
    assert (abs(table["mean"] - summary["mean"]) < 0.25 * summary.sd).all()
    (pointwise,), at_the_mean = export.log_likelihood.data_vars.values(), list(fit.log_likelihood.values())
    assert pointwise[0, 0].size == sum(np.isfinite(own).sum() for own in at_the_mean)
    if number != "07b":  # averaging over the posterior costs about half a nat for each unknown
        assert 0 < sum(map(np.nansum, at_the_mean)) - pointwise.sum() / 400 < 1.5 * len(summary)
    export.to_netcdf(str(tmp_path / "export.nc"))


def test_names_that_arviz_or_the_noise_also_use_stay_apart():
    model = vb.Model(
        observe=lambda x, p, u: {"a/b": p["draw"] + p["precision"]},
        priors={"draw": dist.Normal(0, 1), "precision": dist.Gamma(3, 2)},
        sources={"a/b": vb.Gaussian()},
    )
    export = vb.to_arviz(vb.fit(model, vb.Data({"a/b": support.line_data()["y"]})), draws=4000)
    assert list(export.posterior.data_vars) == ["draw_", "precision", "noise_precision"]
    assert stats.kstest(export.prior["precision"][0], stats.gamma(3, scale=0.5).cdf).pvalue > 0.001


def test_a_fit_loaded_without_its_model_gives_what_it_can(tmp_path):
    vb.save(vb.fit(support.line(), support.line_data()), tmp_path / "fit.nc")
    with pytest.warns(vb.FitWarning, match="model="):
        assert len(az.summary(vb.to_arviz(vb.load(tmp_path / "fit.nc")))) == 2


def test_a_dcm_has_named_regions_and_the_units_of_its_summary():
    fit = vb.fit(support.network(), support.recording())
    export, summary = vb.to_arviz(fit, draws=400), fit.summary()
    use(export, "B", "bold")
    table = az.summary(export, round_to="none")
    assert (abs(table["mean"] - summary["mean"]) < 0.25 * summary.sd).all()
    assert all(list(export[group]["bold"].region) == support.REGIONS for group in GROUPS[2:])
    assert float(export.posterior_predictive["bold"].std()) == pytest.approx(fit.data.bold.std(), rel=0.1)


def test_new_responses_of_a_diffusion_model_follow_its_prediction():
    model = vb.Model(
        observe=lambda x, p, u: {"response": jnp.array([p["drift"], 1.5, 0.5, 0.2])},
        priors={"drift": dist.Normal(0, 2)},
        sources={"response": vb.behaviour.Wiener()},
    )
    fit = vb.fit(model, vb.simulate(model, {"drift": 1.0}, vb.Data({"response": np.full((60, 2), np.nan)})))
    drawn = vb.to_arviz(fit, draws=200).posterior_predictive["response"].mean(["chain", "draw", "step"])
    np.testing.assert_allclose(drawn, fit.prediction["response"][0], atol=0.025)


def test_a_fit_from_spms_file_keeps_its_stored_noise(action):
    export = vb.to_arviz(action.fit, draws=100)
    cost = np.nansum(action.fit.log_likelihood["bold"]) - float(export.log_likelihood["bold"].sum()) / 100
    assert 0 < cost < 2 * (len(action.fit.posterior.free) + action.data.confounds.shape[1] * len(action.data.regions))
    assert np.isfinite(export.posterior_predictive["bold"]).all()
