"""The VBA toolbox's cases, against its results where they are right and against independent answers everywhere."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import vbjax as vb
from benchmarks import vba_cases
from vbjax.diagnostics import goodness, kernels


@cache
def solved(number):
    case, model, data = vba_cases.load(number)
    return case, vb.fit(model, data)


def stacked(case, fit):
    """The posterior means and deviations of the free parameters in VBA's order, which goes run by run."""
    mean, sd = fit.posterior.mean, fit.posterior.sd
    names = [name for name in mean if sd[name].any()]
    if "sessions" not in case:
        return np.array([[part[name] for name in names] for part in (mean, sd)])
    rows = {"Phi": [], "Theta": [], "X0": []}
    for run in range(len(fit.data.run_lengths)):
        for name in names:
            if mean[name].ndim or run == 0:
                rows[name[:-1]].append([np.atleast_1d(part[name])[run] for part in (mean, sd)])
    return np.concatenate(list(rows.values())).T


@pytest.mark.parametrize("number", ["01", "02", "02b", "03", "04", "05", "06", "09", "09b", "13"])
def test_deterministic_cases(number):
    case, fit = solved(number)
    (mean, sd), laplace, exact = stacked(case, fit), case["independent"]["fisher_laplace"], case["exact"]
    assert fit.free_energy == pytest.approx(laplace["F"], abs=1e-4)
    np.testing.assert_allclose(mean, laplace["mean"], atol=1e-4, rtol=0)
    np.testing.assert_allclose(sd, np.sqrt(np.diag(laplace["cov"])), rtol=1e-4)
    np.testing.assert_allclose([own.parameters[1] for own in fit.noise.values()], laplace["b_sigma"], rtol=1e-4)
    assert fit.free_energy == pytest.approx(case["exact_log_evidence"], abs=1 if number == "09" else 0.3)
    assert (abs(mean - exact["mean"]) / np.sqrt(np.diag(exact["cov"]))).max() < (0.7 if number == "09" else 0.5)


@pytest.mark.parametrize("number", ["01", "06", "13"])
def test_gaussian_cases_give_vbas_own_answer(number):
    case, fit = solved(number)
    vba, found = case["vba"], vb.diagnose(fit)
    assert fit.free_energy == pytest.approx(vba["F"], abs=1e-4)
    expected = np.concatenate([vba[f"mu{block}"] or [] for block in ("Phi", "Theta", "X0")])
    np.testing.assert_allclose(fit.posterior.vector, expected, atol=1e-5, rtol=0)
    assert found.aic["y0"] == pytest.approx(-2 * vba["fit"]["AIC"][0], abs=1e-3)
    assert found.bic["y0"] == pytest.approx(-2 * vba["fit"]["BIC"][0], abs=1e-3)
    lower, upper = fit.interval("y0", level=0.682689492, noise=True)
    np.testing.assert_allclose(((upper - lower) / 2)[-len(case["y"]) :] ** 2, vba["prediction_variance"], rtol=1e-3)
    if case["f"]:
        np.testing.assert_allclose(fit.state_sd[1:] ** 2, vba["varX"], rtol=1e-3, atol=1e-12)


def test_predictions_and_scores_at_vbas_posterior_with_four_sources():
    case, fit = solved("05")
    vba = case["vba"]
    values = dict(zip(fit.posterior.mean, vba["muPhi"] + vba["muTheta"] + vba["muX0"], strict=True))
    predicted = vb.predict(fit.model, values, fit.data)
    np.testing.assert_allclose(np.hstack(list(predicted.values()))[1:], vba["predictions"], atol=1e-9, rtol=0)
    table = vb.diagnose(replace(fit, prediction=predicted)).summary()
    np.testing.assert_allclose(table.r_squared, vba["fit"]["R2"], atol=1e-9)
    np.testing.assert_allclose(table.observations, vba["fit"]["ny"])
    np.testing.assert_allclose(table.log_likelihood, case["independent"]["log_likelihood"], atol=1e-3)
    np.testing.assert_allclose(table.accuracy[2:], [vba["fit"]["acc"][2], case["independent"]["argmax_accuracy"]])
    assert table.balanced_accuracy["y2"] == pytest.approx(vba["fit"]["bacc"][2], abs=1e-9)


@pytest.mark.parametrize("number", ["02", "03", "04"])
def test_the_null_model_of_choices_is_vbas(number):
    case, fit = solved(number)
    assert vb.diagnose(fit).null_log_evidence["y0"] == pytest.approx(case["vba"]["LLH0"], abs=1e-9)


def test_noise_priors_from_explained_variance():
    case, fit = solved("05")
    rule = case["informed_hyperpriors"]
    for name, shares, *expected in zip(fit.noise, rule["explained_variance"], rule["a"], rule["b"], strict=True):
        np.testing.assert_allclose(
            vb.Gaussian(explained_variance=shares).prior(name, fit.data[name]).parameters, expected, rtol=1e-10
        )


def test_the_linear_smoother_is_exact():
    case, fit = solved("07a")
    exact = case["exact"]
    assert fit.free_energy == pytest.approx(case["exact_log_evidence"], abs=1e-8)
    for ours, name in (fit.states, "muX"), (fit.state_covariance, "covX"), (fit.lagged_state_covariance, "lagged_covX"):
        np.testing.assert_allclose(ours[1:], exact[name], atol=1e-8, rtol=0)
    np.testing.assert_allclose(fit.state_covariance[0], exact["SigmaX0"], atol=1e-8, rtol=0)
    loadings = np.array([[1, 0], [0.5, 1]])
    np.testing.assert_allclose(
        fit.prediction_sd["y0"][1:] ** 2, np.einsum("ij,tjk,ik->ti", loadings, exact["covX"], loadings)
    )


@pytest.mark.parametrize(("number", "nats", "deviations"), [("07b", 2.5, 0.5), ("08", 3, 0.75)])
def test_stochastic_cases_with_unknown_parameters(number, nats, deviations):
    case, fit = solved(number)
    exact, mean = case["exact"], fit.posterior.mean
    assert fit.free_energy == pytest.approx(case["exact_log_evidence"], abs=nats)
    ours = np.array([mean["Theta0"], mean["Theta1"], np.log(fit.state_noise.value), np.log(fit.noise["y0"].value)])
    assert (abs(ours - exact["mean"]) / np.sqrt(np.diag(exact["cov"]))).max() < deviations
    errors = (fit.states[1:] - exact["muX"]) / np.sqrt(np.diagonal(exact["covX"], axis1=1, axis2=2))
    assert abs(errors).max() < 0.5 if number == "07b" else np.sqrt(np.mean(errors**2)) < 0.2


def test_kernels_and_residual_autocorrelation():
    case, fit = solved("13")
    vba, u, y = case["vba"], np.array(case["u"]), np.array(case["y"])
    # Without the added first row, inputs and series line up as in VBA.
    aligned = replace(
        fit, data=vb.Data({"y0": y}, {"u": u}), prediction={"y0": fit.prediction["y0"][1:]}, states=fit.states[1:]
    )
    found = vb.kernels(aligned, lags=12)
    for ours, name in (found.observed, "y"), (found.predicted, "g"), (found.states, "x"):
        np.testing.assert_allclose(
            np.hstack([own.mean for own in ours.values()]), vba["kernels"][name]["mean"], atol=1e-5, rtol=0
        )
    residuals = (y - vba["predictions"])[:, 0]
    np.testing.assert_allclose(
        goodness.autocorrelation(residuals, [slice(0, 150)]), vba["residual_autocorrelation"][:150], atol=1e-10
    )
    in_other_units = kernels.regress(1000 * y[:, 0], kernels.past(u, 12)).mean
    np.testing.assert_allclose(in_other_units / 1000, found.observed["y0[0]"].mean, atol=5e-3)
