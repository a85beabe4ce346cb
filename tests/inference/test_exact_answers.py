"""The loop against closed forms, quadrature and the VBA toolbox."""

import json

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from jax.nn import sigmoid
from scipy import integrate, optimize, stats

import vbjax as vb
from tests.support import DATA, line, line_data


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


def fitzhugh_nagumo(x, theta, inputs):
    for u in inputs:
        v, w = x
        x = x + 0.1 * jnp.array(
            [v - v**3 / 3 - w + theta[2] * u, jnp.exp(theta[0]) * (v + 0.7 - jnp.exp(theta[1]) * w)]
        )
    return x


def cascade(x, theta, u):
    first, second = sigmoid(theta)
    return jnp.array([first * x[0] + u[0], second * x[1] + (1 - second) * x[0]])


VBA_CASES = {
    "case01_static_gaussian": (None, lambda x, phi, u: phi[0] * jnp.exp(-jnp.exp(phi[1]) * u[0]) + phi[2]),
    "case06_ode_microtime": (fitzhugh_nagumo, lambda x, phi, u: x[0] + phi[0]),
    "case13_kernels": (cascade, lambda x, phi, u: jnp.exp(phi[0]) * jnp.tanh(x[1])),
}


@pytest.mark.parametrize("name", VBA_CASES)
def test_gaussian_models_match_the_vba_toolbox(name):
    case, (f, g) = json.loads((DATA / f"{name}.json").read_text()), VBA_CASES[name]
    y, given, vba = np.ravel(case["y"]), case["priors"], case["vba"]
    names = ["Phi", "Theta", "X0"] if f else ["Phi"]

    def evolve(x, p, u):
        return f(x, p["Theta"], u["u"])

    model = vb.Model(
        observe=lambda x, p, u: {"y": g(evolve(x, p, u) if f else None, p["Phi"], u["u"])},  # VBA steps, then observes
        evolve=evolve if f else None,
        initial=(lambda p: p["X0"]) if f else None,
        priors={
            n: vb.Normal(np.ravel(given[f"mu{n}"]), np.sqrt(np.diag(np.atleast_2d(given[f"Sigma{n}"])))) for n in names
        },
        sources={"y": vb.Gaussian(dist.Gamma(np.ravel(given["a_sigma"])[0], np.ravel(given["b_sigma"])[0]))},
    )
    fit = vb.fit(model, vb.Data({"y": y}, inputs={"u": np.reshape(case["u"], (len(y), -1))}))
    assert fit.free_energy == pytest.approx(vba["F"], abs=1e-4)
    assert fit.noise["y"].parameters[1] == pytest.approx(np.ravel(vba["b_sigma"])[0], rel=1e-4)
    for n in names:
        np.testing.assert_allclose(fit.posterior.mean[n], np.ravel(vba[f"mu{n}"]), atol=1e-5, rtol=0)
        np.testing.assert_allclose(fit.posterior.sd[n], np.sqrt(np.diag(np.atleast_2d(vba[f"Sigma{n}"]))), rtol=1e-4)
