import json

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import vbjax as vb
from benchmarks import checkpoints
from tests.support import DATA, line, line_data, network, recording


def test_mixed_effects_reach_the_mean_field_solution_of_vbas_case():
    case = json.loads((DATA / "case10_mfx.json").read_text())
    model = vb.Model(
        observe=lambda x, p, u: {"y": p["phi"] @ u["u"]},
        priors={"phi": vb.Normal(np.zeros(2), 2)},
        sources={"y": vb.Gaussian(dist.Gamma(2, 0.5))},
    )
    data = [vb.Data({"y": np.array(case["y"])[:, n]}, {"u": np.array(case["u"])[:, n]}) for n in range(8)]
    result = vb.mixed_effects(vb.fit_many(model, data), precision=dist.Gamma(2, 0.5))
    fits = result.fits.values()
    ours = {
        "F": result.free_energy,
        "muPhi": result.posterior.vector,
        "SigmaPhi": result.posterior.covariance,
        "a_vPhi": result.spread["shape"],
        "b_vPhi": result.spread["rate"],
        "subject_muPhi": [fit.posterior.vector for fit in fits],
        "subject_SigmaPhi": [fit.posterior.covariance for fit in fits],
        "subject_b_sigma": [fit.noise["y"].parameters[1] for fit in fits],
    }
    for name, values in ours.items():
        np.testing.assert_allclose(values, case["independent"]["mean_field"][name], atol=1e-4, rtol=0, err_msg=name)
    assert abs(result.free_energy - case["exact_log_evidence"]) < 1


def test_mixed_effects_settle_where_whole_steps_would_swing():
    """Learning rates near 1 make the likelihoods far from Gaussian. The checks are the mean-field equations."""
    fits = vb.fit_many(vb.behaviour.q_learning(), [checkpoints.read(2 * subject) for subject in range(12)])
    result = vb.mixed_effects(fits, precision=dist.Gamma(0.5, 0.005))
    beliefs, variances = [fit.posterior for fit in result.fits.values()], result.spread.between_subjects**2
    gaps = np.array([own.vector - result.posterior.vector for own in beliefs])[:, result.prior.free]
    pull = np.linalg.solve(result.prior.covariance, (result.posterior.vector - result.prior.vector)[result.prior.free])
    np.testing.assert_allclose(gaps.sum(axis=0) / variances, pull, atol=0.02)
    squares = (gaps**2).sum(axis=0) + np.diag(sum(own.covariance + result.posterior.covariance for own in beliefs))
    np.testing.assert_allclose((0.005 + squares / 2) / (0.5 + 12 / 2), variances, rtol=0.01)


def test_the_groups_prior_brings_subjects_nearer_the_truth():
    random, design = np.random.default_rng(0), line_data(steps=4)
    slopes = random.normal(1, 0.2, 80)
    data = [vb.simulate(line(), {"slope": own, "base": 0}, design, seed=n) for n, own in enumerate(slopes)]
    fits = vb.fit_many(line(), data).fits("model")
    group = vb.peb(fits)
    alone, refitted, reduced = (
        np.array([fit.posterior.mean["slope"] for fit in own.values()])
        for own in (fits, vb.refit(group), group.subjects)
    )
    np.testing.assert_allclose(refitted, reduced, atol=1e-6)
    assert np.std(refitted - slopes) < 0.5 * np.std(alone - slopes)


def test_dcms_are_refitted_under_the_population():
    fits = vb.fit_many(network(), [recording(seed) for seed in range(5)]).fits("model")
    result = vb.mixed_effects(fits, parameters="B")
    assert result.summary()["mean"].item() == pytest.approx(0.4, abs=0.1)
    assert result.fits[0].prior.sd["B"].max() == pytest.approx(result.spread.between_subjects.item())
    np.testing.assert_array_equal(result.fits[0].prior.sd["A"], fits[0].prior.sd["A"])


def wave(frequency):
    return vb.Model(
        observe=lambda x, p, u: {"y": p["size"] * jnp.sin(p["frequency"] * u["t"])},
        priors={"size": dist.Normal(1, 1), "frequency": frequency},
        sources={"y": vb.Gaussian(4.0)},
    )


def test_a_fit_that_a_sibling_shows_to_be_short_is_restarted(tmp_path):
    models = {"free": wave(dist.Normal(1, 2)), "fixed": wave(3.05)}
    data = [vb.simulate(models["free"], {"size": 2, "frequency": 3}, vb.Data({}, {"t": np.linspace(0, 12, 60)}))]
    alone, study = vb.fit_many(models, data, restart=False), vb.fit_many(models, data)
    assert alone.free_energy.loc[0].idxmax() == "fixed"
    assert study.free_energy.loc[0].idxmax() == "free"
    assert study[0, "free"].posterior.mean["frequency"] == pytest.approx(3, abs=0.03)
    assert study[0, "fixed"].free_energy == alone[0, "fixed"].free_energy
    vb.save(study, tmp_path / "study.nc")
    assert vb.load(tmp_path / "study.nc")[0, "free"].settings["restarted_from"] == "fixed"
    assert vb.fit_many(models, data, search="spm").free_energy.loc[0].idxmax() == "fixed"


def test_refitting_does_not_prepare_the_data_twice():
    def doubled(data):
        return data.replace(observations={"y": 2 * data["y"]})

    model = vb.Model(
        observe=lambda x, p, u: {"y": p["level"]},
        priors={"level": dist.Normal(0, 3)},
        sources={"y": vb.Gaussian(100.0)},
        prepare=doubled,
    )
    study = vb.fit_many({"m": model}, [vb.Data({"y": np.full(20, level)}) for level in (0.9, 1.0, 1.1)])
    again = vb.refit(vb.peb(study.fits("m")))[1]
    assert again.posterior.mean["level"] == pytest.approx(2, abs=0.01) and again.model.prepare is doubled
    assert vb.search_priors(study).best == {"level": 1.0}
