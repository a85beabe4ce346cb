"""The loop against closed forms and quadrature."""

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize, stats

import vbjax as vb
from tests.support import line, line_data


@given(seed=st.integers(0, 10_000), steps=st.integers(2, 32), log_precision=st.floats(-4, 6), gaps=st.booleans())
def test_a_linear_gaussian_model_is_exact(seed, steps, log_precision, gaps):
    random, precision = np.random.default_rng(seed), np.exp(log_precision)
    x, root, mean = random.normal(size=(steps, 3)), random.normal(size=(3, 3)), random.normal(size=3)
    covariance = root @ root.T + 0.1 * np.eye(3)
    y = x @ random.normal(size=3) + random.normal(size=steps) / np.sqrt(precision)
    seen = np.arange(steps) % 3 != 1 if gaps else np.ones(steps, bool)
    model = vb.Model(
        observe=lambda _, p, u: {"y": u["x"] @ p["w"]},
        priors={"w": dist.MultivariateNormal(mean, covariance)},
        sources={"y": vb.Gaussian(precision)},
    )
    fit = vb.fit(model, vb.Data({"y": np.where(seen, y, np.nan)}, inputs={"x": x}))

    x, y = x[seen], y[seen]
    marginal = x @ covariance @ x.T + np.eye(len(y)) / precision
    gain = covariance @ x.T @ np.linalg.inv(marginal)
    assert fit.free_energy == pytest.approx(stats.multivariate_normal(x @ mean, marginal).logpdf(y), abs=1e-8)
    np.testing.assert_allclose(fit.posterior.mean["w"], mean + gain @ (y - x @ mean), atol=1e-8, rtol=0)
    np.testing.assert_allclose(fit.posterior.covariance, covariance - gain @ x @ covariance, atol=1e-8, rtol=0)
    assert fit.trace[-1] == fit.free_energy


def test_each_source_has_its_own_precision_and_gaps():
    random = np.random.default_rng(0)
    wide, narrow = 1 + random.normal(0, 0.5, (20, 2)), 2 + random.normal(0, 0.1, 20)
    wide[3, 0] = narrow[::2] = np.nan
    model = vb.Model(
        observe=lambda x, p, u: {"wide": p["m"] * jnp.ones(2), "narrow": 2 * p["m"]},
        priors={"m": dist.Normal(0, 1)},
        sources={"wide": vb.Gaussian(4), "narrow": vb.Gaussian(100)},
    )
    fit = vb.fit(model, vb.Data({"narrow": narrow, "wide": wide}))
    y, weights = np.r_[wide[~np.isnan(wide)], narrow[1::2]], np.repeat([1, 2], [39, 10])
    marginal = np.outer(weights, weights) + np.diag(np.repeat([1 / 4, 1 / 100], [39, 10]))
    assert fit.free_energy == pytest.approx(stats.multivariate_normal(0 * y, marginal).logpdf(y), abs=1e-8)
    expected = stats.norm(fit.prediction["narrow"], 0.1).logpdf(narrow)
    np.testing.assert_allclose(fit.log_likelihood["narrow"], expected)


def test_a_model_with_no_free_parameter_has_its_likelihood_as_evidence():
    data = line_data()
    fit = vb.fit(line(slope=0.7, base=0.3), data)
    assert fit.free_energy == pytest.approx(stats.norm(0.7 * data["x"] + 0.3, 0.5).logpdf(data["y"]).sum(), abs=1e-9)


@pytest.mark.parametrize("search", ["mode", "spm"])
@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (dist.Gamma(2.0, 1.0), lambda h: stats.gamma(2).pdf(np.exp(h)) * np.exp(h)),
        (dist.LogNormal(1.0, 2.0), stats.norm(1, 2).pdf),
    ],
)
def test_an_unknown_precision_matches_quadrature(prior, density, search):
    data = line_data(steps=60)
    fit = vb.fit(line(prior), data, search=search)
    signal = 4 * np.outer(data["x"], data["x"]) + 1

    def joint(h):
        likelihood = stats.multivariate_normal(np.zeros(60), signal + np.exp(-h) * np.eye(60)).logpdf(data["y"])
        return np.exp(likelihood - fit.free_energy) * density(h)

    assert np.log(integrate.quad(joint, -1, 4)[0]) == pytest.approx(0, abs=0.05)


@pytest.mark.parametrize(
    ("prior", "density", "bounds"),
    [
        (dist.Gamma(3.0, 2.0), stats.gamma(3, scale=0.5).pdf, (0, 3)),
        (dist.Uniform(0.0, 2.0), stats.uniform(0, 2).pdf, (0, 2)),
        (dist.StudentT(4.0), stats.t(4).pdf, (-2, 3)),
        (dist.LogNormal(0.0, 1.0), stats.lognorm(1).pdf, (0, 3)),
        (vb.LogitNormal(0.0, 1.0), lambda x: stats.norm.pdf(np.log(x / (1 - x))) / (x * (1 - x)), (0, 1)),
    ],
)
def test_any_prior_gives_the_evidence_and_mean_of_quadrature(prior, density, bounds):
    data = line_data(steps=200)
    fit = vb.fit(line(slope=prior, base=0.3), data)
    grid = np.linspace(*bounds, 4001)[1:-1]
    likelihood = stats.norm(np.outer(grid, data["x"]) + 0.3, 0.5).logpdf(data["y"]).sum(axis=1)
    joint = np.exp(likelihood - fit.free_energy) * density(grid)
    assert np.log(np.trapezoid(joint, grid)) == pytest.approx(0, abs=0.05)
    assert fit.summary().loc["slope", "mean"] == pytest.approx(np.average(grid, weights=joint), abs=0.005)


def test_the_default_noise_prior_ignores_the_units():
    def in_units(unit):
        data = line_data()
        model = line(None, slope=dist.Normal(0, 2 * unit), base=dist.Normal(0, unit))
        return vb.fit(model, vb.Data({"y": data["y"] * unit}, data.inputs))

    seconds, milliseconds = in_units(1.0), in_units(1000.0)
    assert milliseconds.free_energy == pytest.approx(seconds.free_energy - 30 * np.log(1000), abs=1e-6)
    np.testing.assert_allclose(milliseconds.posterior.vector, 1000 * seconds.posterior.vector, rtol=1e-6)


def test_the_mode_of_a_curved_valley_is_found():
    model = vb.Model(
        observe=lambda x, p, u: {"y": jnp.array([10 * (p["b"] - p["a"] ** 2), p["a"]])},
        priors={"a": dist.Normal(-1.2, 3), "b": dist.Normal(1, 3)},
        sources={"y": vb.Gaussian(100)},
    )
    fit = vb.fit(model, vb.Data({"y": [[0.0, 1.0]]}))
    exact = optimize.least_squares(
        lambda w: [100 * (w[1] - w[0] ** 2), 10 * (w[0] - 1), (w[0] + 1.2) / 3, (w[1] - 1) / 3], [1, 1], xtol=1e-14
    )
    np.testing.assert_allclose(fit.posterior.vector, exact.x, atol=1e-6)


def test_a_correlated_prior_in_very_different_units_is_exact():
    x = np.random.default_rng(0).normal(size=(20, 3))

    def in_units(sizes):
        model = vb.Model(
            observe=lambda _, p, u: {"y": u["x"] @ p["w"]},
            priors={"w": dist.MultivariateNormal(np.zeros(3), (np.eye(3) + 1) / 2 * np.outer(sizes, sizes))},
            sources={"y": vb.Gaussian(4)},
        )
        return vb.fit(model, vb.Data({"y": x @ [1, -0.5, 0.2]}, {"x": x / sizes}))

    plain, mixed = in_units(np.ones(3)), in_units(sizes := np.array([1, 1e-5, 1e4]))
    assert mixed.free_energy == pytest.approx(plain.free_energy, abs=1e-8)
    np.testing.assert_allclose(mixed.posterior.vector / sizes, plain.posterior.vector, atol=1e-8)


def test_a_saddle_at_the_prior_mean_is_left():
    x = np.linspace(-2, 2, 30)
    model = vb.Model(
        observe=lambda _, p, u: {"y": p["a"] * jnp.tanh(p["b"] * u["x"])},
        priors={"a": dist.Normal(0, 3), "b": dist.Normal(0, 3)},
        sources={"y": vb.Gaussian(100)},
    )
    fit = vb.fit(model, vb.Data({"y": 2 * np.tanh(2 * x)}, {"x": x}))
    np.testing.assert_allclose(abs(fit.posterior.vector), 2, atol=0.01)
