"""Autocorrelated noise, and the exact densities that a sampler uses."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.stats import multivariate_normal, norm

import vbjax as vb
from tests.support import INPUTS, REGIONS, TRUTH, events, network
from vbjax.dcm.tasks import DCMTasks
from vbjax.inference import density

RHO = np.array([0.6, -0.3, 0.0])


def runs(scans=40, **options):
    """Two runs with gaps, which differ in length and in their confounds."""
    drift = pd.DataFrame({"drift": np.linspace(-1, 1, scans)})
    design = vb.dcm.design(REGIONS, scans, 2.0, events(scans), drift, inputs=INPUTS)
    longer = vb.dcm.design(REGIONS, scans + 13, 2.0, events(scans), inputs=INPUTS, high_pass=scans + 10)
    data = vb.dcm.join(vb.simulate(network(), TRUTH, [design, longer], snr=1, autocorrelation=RHO, **options))
    bold = data.bold.copy()
    bold[[0, 7, 20, 21, 22, scans], 0] = bold[[scans - 1, 50], 1] = np.nan
    return data.replace(observations={"bold": bold})


def noise_covariance(data, rho, precision):
    steps, run = np.arange(data.steps), np.repeat(np.arange(len(data.run_lengths)), data.run_lengths)
    return (run[:, None] == run) * rho ** abs(steps[:, None] - steps) / (1 - rho**2) / precision


def dense_log_likelihood(data, prediction, rhos, precisions):
    """With confound weights of variance 1e8, by Woodbury's identity so that no digit is lost."""
    total = 0
    for errors, rho, precision in zip((data.bold - prediction).T, rhos, precisions, strict=True):
        seen = ~np.isnan(errors)
        covariance, confounds = noise_covariance(data, rho, precision)[np.ix_(seen, seen)], data.confounds[seen]
        weighted = np.linalg.solve(covariance, confounds).T
        certainty, pull = weighted @ confounds + 1e-8 * np.eye(confounds.shape[1]), weighted @ errors[seen]
        total += multivariate_normal(cov=covariance).logpdf(errors[seen])
        total += (pull @ np.linalg.solve(certainty, pull) - np.linalg.slogdet(1e8 * certainty)[1]) / 2
    return total


def point_at(task, rhos, precisions):
    shifts = np.r_[(task.prior.vector_with(TRUTH, "") - task.prior.vector)[task.prior.free], np.arctanh(rhos)]
    return np.r_[np.pad(shifts, (0, len(task.problem.variances) - len(shifts))), np.log(precisions)]


@pytest.mark.parametrize("rhos", [RHO, np.zeros(0)])
def test_the_log_joint_is_that_of_a_dense_gaussian(rhos):
    data, precisions = runs(), np.array([2.0, 3.0, 9.0])
    task = DCMTasks()(network() if len(rhos) else network().with_priors({"autocorrelation": 0}), data)
    point, variances = point_at(task, rhos, precisions), task.problem.variances
    expected = dense_log_likelihood(
        data, vb.predict(network(), TRUTH, data)["bold"], np.r_[rhos, 0, 0, 0][:3], precisions
    )
    expected += norm.logpdf(point[:-3][variances > 0], 0, np.sqrt(variances[variances > 0])).sum()
    means, spreads = np.transpose([prior.parameters for prior in task.noise_prior.values()])
    expected += norm.logpdf(point[-3:], means, np.sqrt(spreads)).sum()
    assert jax.jit(density.log_joint)(task.problem, point) == pytest.approx(expected, abs=1e-5)


def test_the_search_follows_the_gradient_of_that_density():
    task = DCMTasks()(network(), runs())
    problem, point = jax.device_put(task.problem), point_at(task, [0.4, 0.0, -0.5], np.ones(3))
    found = jax.jit(problem.predictor.linearise)(point[:-3], problem.design)
    gradient = -np.einsum("gt,gtp->p", found.predictions[0], found.jacobians[0]) + found.terms[0].gradient
    gradient -= point[:-3] / np.where(problem.variances > 0, problem.variances, 1)
    np.testing.assert_allclose(gradient, jax.jit(jax.grad(density.log_joint, 1))(problem, point)[:-3], atol=1e-5)


@pytest.mark.parametrize("rhos", [RHO, np.zeros(0)])
def test_replicates_have_the_noise_and_the_confounds_uncertainty(rhos):
    data, precisions = runs(), np.array([2.0, 3.0, 9.0])
    task = DCMTasks()(network() if len(rhos) else network().with_priors({"autocorrelation": 0}), data)
    point, keys = point_at(task, rhos, precisions), jax.random.split(jax.random.key(0), 8000)

    def both(key):
        return density.replicate(task.problem, point, key)[0][0], density.pointwise(task.problem, point, key)[0][0]

    drawn, logs = map(np.array, jax.jit(jax.vmap(both))(keys))
    seen, errors = ~np.isnan(data.bold[:, 0]), (data.bold - vb.predict(network(), TRUTH, data)["bold"])[:, 0]
    covariance, confounds = noise_covariance(data, np.r_[rhos, 0][0], 2.0)[np.ix_(seen, seen)], data.confounds[seen]
    weighted = np.linalg.solve(covariance, confounds).T
    spread = confounds @ np.linalg.inv(weighted @ confounds)
    np.testing.assert_allclose(np.cov(drawn[:, : data.steps][:, seen].T), covariance + spread @ confounds.T, atol=0.06)
    at_best = multivariate_normal(spread @ weighted @ errors[seen], covariance).logpdf(errors[seen])
    assert logs.sum(axis=1).mean() == pytest.approx(at_best - confounds.shape[1] / 2, abs=0.08)


def test_coefficients_and_precisions_are_recovered_and_reported():
    data = runs(scans=300)
    fit, white = vb.fit(network(), data), vb.fit(network().with_priors({"autocorrelation": 0}), data)
    np.testing.assert_allclose(fit.autocorrelation, RHO, atol=0.1)
    assert fit.free_energy > white.free_energy + 50
    assert not white.autocorrelation.any()
    np.testing.assert_allclose(list(fit.noise_shares.values()), 1, rtol=0.05)
    row = fit.summary().loc["autocorrelation[V1]"]
    assert row["median"] == pytest.approx(fit.autocorrelation[0])
    assert row.sd == pytest.approx(np.sqrt((1 - 0.6**2) / 600), rel=0.15)
    assert np.nansum(fit.log_likelihood["bold"]) > np.nansum(white.log_likelihood["bold"]) + 50
    assert np.array_equal(np.isnan(fit.log_likelihood["bold"]), np.isnan(data.bold))
    again = vb.fit(network(), data, start=fit, max_iterations=5)
    np.testing.assert_allclose(again.autocorrelation, fit.autocorrelation, atol=1e-3)


@pytest.mark.parametrize("given", [1.0, [0.1, 0.2], {"V2": 0.1}])
def test_a_bad_coefficient_is_refused(given):
    with pytest.raises(ValueError, match="autocorrelation"):
        vb.simulate(network(), TRUTH, runs(), autocorrelation=given)
