import json
from dataclasses import replace
from itertools import compress, product

import numpy as np
import numpyro.distributions as dist
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import softmax

import vbjax as vb
from tests.support import DATA, REGIONS, line, line_data, network, recording

CASE = json.loads((DATA / "case12_averaging.json").read_text())


class Regression:
    """y = X w + unit noise, solved in the space of the data."""

    def __init__(self, seed, weights, rows=40):
        self.random, self.names = np.random.default_rng(seed), [f"w{at}" for at in range(len(weights))]
        self.x = self.random.normal(size=(rows, len(weights))) + self.random.normal(0, 0.5, (rows, 1))
        self.y = self.x @ weights + self.random.normal(size=rows)

    def under(self, mean, covariance):
        scatter = self.x @ covariance @ self.x.T + np.eye(len(self.y))
        gain = covariance @ self.x.T @ np.linalg.inv(scatter)
        posterior = mean + gain @ (self.y - self.x @ mean), covariance - gain @ self.x @ covariance
        evidence = stats.multivariate_normal.logpdf(self.y, self.x @ mean, scatter)
        return vb.Estimate.from_arrays(self.names, *posterior, mean, covariance, evidence)


@given(st.integers(0, 10**6), st.lists(st.booleans(), min_size=1, max_size=6))
def test_reduction_is_exact_for_any_prior_of_a_linear_model(seed, on):
    size = len(on)
    problem = Regression(seed, np.ones(size))
    means, roots = problem.random.normal(size=(2, size)), problem.random.normal(size=(2, size, size + 2))
    full = problem.under(means[0], roots[0] @ roots[0].T)
    exact = problem.under(means[1], roots[1] @ roots[1].T * np.outer(on, on))
    reduced = vb.reduce(full, {"smaller": exact.prior})["smaller"]
    assert reduced.free_energy == pytest.approx(exact.free_energy, abs=1e-7)
    np.testing.assert_allclose(reduced.posterior.vector, exact.posterior.vector, atol=1e-8)
    np.testing.assert_allclose(reduced.posterior.full_covariance, exact.posterior.full_covariance, atol=1e-8)


def test_every_way_of_naming_a_model_agrees_with_refitting():
    fit = vb.fit(line(), line_data())
    models = {
        "model": line(slope=0),
        "list": ["slope"],
        "value": {"slope": 0.5},
        "narrow": line(base=dist.Normal(1, 0.1)),
    }
    reduction = vb.reduce(fit, models)
    refits = [vb.fit(model, line_data()) for model in (line(slope=0), line(slope=0), line(slope=0.5), models["narrow"])]
    np.testing.assert_allclose(reduction.free_energy, [own.free_energy for own in refits], atol=1e-8, rtol=0)
    assert vb.check_reduction(reduction)[["error", "parameter_error"]].abs().max(axis=None) < 1e-6


def test_one_value_for_a_whole_axis_is_shared_along_it():
    def model(base):
        return replace(line(base=base), observe=lambda x, p, u: {"y": p["slope"] * u["x"] + p["base"].mean()})

    reduced = vb.reduce(vb.fit(model(vb.Normal(np.zeros(2), 1)), line_data()), [model(vb.Normal(0, 1))])[0]
    assert reduced.free_energy == pytest.approx(vb.fit(line(), line_data()).free_energy, abs=1e-8)


def test_a_fixed_number_is_read_in_natural_units():
    fit = vb.fit(line(slope=dist.LogNormal(0, 1)), line_data())
    assert vb.reduce(fit, [line(slope=0.7)])[0].posterior.mean["slope"] == pytest.approx(np.log(0.7))
    with pytest.raises(ValueError, match="edge"):
        vb.reduce(fit, [line(slope=0)])


def test_what_is_not_a_reduction_is_refused():
    fit = vb.fit(line(base=0), line_data())
    other = replace(line(base=0), observe=lambda x, p, u: {"y": p["slope"] * u["x"] ** 2})
    cases = [(line(), "frees or moves 'base'"), (line(base=1), "frees or moves 'base'"), (other, "'observe'")]
    cases += [(line(9.0, base=0), "'sources'"), (["slop"], "Did you mean 'slope'"), (["base"], "fixed in this model")]
    for model, message in [*cases, (line(base=0, slope=dist.StudentT(4.0)), "'slope' is not a Gaussian")]:
        with pytest.raises(ValueError, match=message):
            vb.reduce(fit, {"other": model})
    heavy = replace(fit, non_gaussian_priors=("slope",))
    for call in lambda: vb.reduce(heavy, [["slope"]]), lambda: vb.peb([heavy] * 3), lambda: vb.prune(heavy):
        with pytest.raises(ValueError, match="prior on 'slope' that is not a Gaussian"):
            call()


def test_a_dcm_is_matched_by_name_and_checked_by_refitting():
    fit = vb.fit(network(), recording(snr=0.7))
    null = vb.dcm.DCM(REGIONS[::-1], ["V1 <-> V5", "V5 <-> SPC"], {"photic": ["V1"]})
    reduction = vb.reduce(fit, {"null": null, "pattern": ["B[*,*,attention]"], "forward": ["A[V5,SPC]"]})
    assert reduction.relative["null"] == pytest.approx(reduction.relative["pattern"], abs=1e-9)
    check = vb.check_reduction(reduction, ["null", "forward"])
    assert check.refitted["null"] == pytest.approx(vb.fit(null, fit.data).free_energy - fit.free_energy, abs=0.1)
    assert abs(check.error["forward"]) < 0.5
    both = vb.average_models({"full": fit, "null": vb.fit(null, fit.data)}, {"full": 1, "null": 3})
    assert both.posterior.mean["B"][1, 0, 1] == pytest.approx(fit.posterior.mean["B"][1, 0, 1] / 4)
    assert both.inclusion["B[V5,V1,attention]"] == 0.25


@pytest.mark.parametrize("size", [4, 12])
def test_the_search_finds_the_best_of_all_models(size):
    problem = Regression(size, np.resize([1, 0, 0.3, 0], size))
    full, switches = problem.under(np.zeros(size), np.eye(size)), np.array(list(product([False, True], repeat=size)))
    every = vb.reduce(full, [list(compress(problem.names, off)) for off in switches]).relative.to_numpy()
    found, off = vb.prune(full), switches[every.argmax()]
    assert found.removed == tuple(compress(problem.names, off))
    assert found.best.free_energy == pytest.approx(problem.under(np.zeros(size), np.diag(1.0 * ~off)).free_energy)
    np.testing.assert_allclose(found.inclusion, softmax(every) @ ~switches, atol=1e-9 if size == 4 else 0.01)


def test_vbas_averages_and_reductions():
    def model(mask):
        return vb.Model(
            observe=lambda x, p, u: {"y": p["phi"] @ u["u"]},
            priors={"phi": vb.Normal(0, np.array(mask))},
            sources={"y": vb.Gaussian(dist.Gamma(2, 1))},
        )

    models, data = list(map(model, CASE["masks"])), [vb.Data({"y": y}, {"u": CASE["u"]}) for y in np.array(CASE["y"]).T]
    study, theirs = vb.fit_many(models, data), CASE["vba"]

    def check(ours, expected, tolerance):
        np.testing.assert_allclose(ours.posterior.vector, expected["muPhi"], atol=tolerance, rtol=0)
        np.testing.assert_allclose(ours.posterior.full_covariance, expected["SigmaPhi"], atol=tolerance, rtol=0)

    reduction = vb.reduce(study[0, 0], models[1:])
    for name, expected in enumerate(theirs["savage_dickey"]):
        check(reduction[name], expected, 1e-3)
        assert reduction[name].free_energy == pytest.approx(expected["F"], abs=1e-3)
    check(vb.average_parameters(study.fits(0)), CASE["independent"]["fixed_effects_average"], 1e-6)
    group = vb.average_models(study)
    check(group.subjects[0], theirs["bma"], 1e-6)
    np.testing.assert_allclose(
        group.posterior.vector, np.mean([own.posterior.vector for own in group.subjects.values()], 0)
    )
    comparison = vb.compare(study)
    np.testing.assert_allclose(vb.average_models(study, comparison).weights, comparison.attribution.mean())

    stored = {}
    for name, own in enumerate(theirs["models"]):
        fit = study[0, name]
        posterior = fit.posterior.from_full(fit.prior.layout, np.array(own["muPhi"]), np.array(own["SigmaPhi"]))
        noise = {"y": replace(fit.noise["y"], parameters=(own["a_sigma"], own["b_sigma"]))}
        stored[name] = replace(fit, posterior=posterior, noise=noise, free_energy=own["F"])
    average = vb.average_models(stored)
    check(average, theirs["bma"], 1e-10)
    np.testing.assert_allclose(average.noise["y"].parameters, [theirs["bma"][f"{k}_sigma"] for k in "ab"], atol=1e-10)
