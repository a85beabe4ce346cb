"""Every verb on every family, with the same arguments: it works, or says why it cannot."""

from functools import cache
from typing import NamedTuple

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import numpyro.distributions as dist
import pytest

import vbjax as vb
from tests import support

REGIONS = ["V1", "V5"]
NETWORK = {"A": np.array([[0, 0], [0.3, 0]])}
LOADINGS = {"loadings": {"a": np.ones((3, 1)), "b": np.ones((3, 1))}}


def stochastic():
    model = vb.Model(
        observe=lambda x, p, u: {"y": x[0]},
        evolve=lambda x, p, u: p["memory"] * x,
        initial=jnp.ones(1),
        priors={"memory": dist.Normal(0.5, 0.2)},
        sources={"y": vb.Gaussian(dist.Gamma(8, 1))},
        state_precision=dist.Gamma(4, 1),
    )
    return model, {"memory": 0.6}, vb.Data({"y": np.full(20, np.nan)})


def task(**options):
    design = vb.dcm.design(REGIONS, 64, 2.0, support.events(64), inputs={"photic": ["attend", "passive"]})
    model = vb.dcm.DCM(REGIONS, ["V1 -> V5"], {"photic": ["V1"]}, **options)
    return model, NETWORK | {"C": np.array([[0.8], [0]])}, design


def spectral(**options):
    return vb.dcm.DCM(REGIONS, ["V1 -> V5"], spectral=True, **options), NETWORK, vb.dcm.design(REGIONS, 200, 2.0)


LAPLACE = {
    "static": lambda: (support.line(), {"slope": 1.0, "base": 0.0}, support.line_data()),
    "stochastic": stochastic,
    "task DCM": task,
    "gated DCM": lambda: task(gates={"V1": ["V1 -> V5"]}, priors="spm"),
    "stochastic DCM": lambda: task(stochastic=True),
    "spectral DCM": lambda: spectral(priors="spm"),
}
LATENT = {
    "GFA": lambda: (vb.gfa.GFA(2), LOADINGS, 60),
    "mDLAG": lambda: (vb.mdlag.MDLAG(1), LOADINGS | {"timescales": 3}, [10] * 10),
}


class Case(NamedTuple):
    model: object
    truth: dict
    design: object
    data: list
    fit: object
    study: vb.Study


@cache
def case(family):
    model, truth, design = (LAPLACE | LATENT)[family]()
    data = [vb.simulate(model, truth, design, seed=seed) for seed in range(3)]
    return Case(model, truth, design, data, vb.fit(model, data[0]), vb.fit_many({"one": model, "same": model}, data))


@pytest.mark.parametrize("family", LAPLACE | LATENT)
def test_fits_are_batched_saved_drawn_and_reported(family, tmp_path):
    model, truth, design, data, fit, study = case(family)
    assert study[0, "one"].free_energy == pytest.approx(fit.free_energy, abs=1e-6)
    assert vb.fit(model, data[0], start=fit, starts=2, seed=1).free_energy > fit.free_energy - 0.5
    vb.save(fit, tmp_path / "fit.nc")
    assert vb.load(tmp_path / "fit.nc", model=model).summary().equals(fit.summary())
    assert vb.plot.fit(fit).axes
    plt.close("all")
    vb.report(study.select(subjects=0, models="one"), tmp_path / "report.html")
    assert (tmp_path / "report.html").stat().st_size
    for verb, arguments in (vb.fit, (model, data[0])), (vb.simulate, (model, truth, design)):
        with pytest.raises(ValueError, match="seed must be a whole number"):
            verb(*arguments, seed=None)


@pytest.mark.parametrize("family", LAPLACE)
def test_laplace_fits_are_compared_reduced_and_planned(family):
    model, truth, design, data, fit, study = case(family)
    assert vb.predict(model, truth, data[0]).keys() == fit.prediction.keys()
    assert len(vb.diagnose(study)) == 6
    np.testing.assert_allclose(vb.compare(study, method="variational").frequency, 0.5)
    assert vb.reduce(fit, {"same": model}).relative["same"] == pytest.approx(0, abs=1e-6)
    assert np.isfinite(vb.peb(study.fits("one")).free_energy)
    assert np.isfinite(vb.search_priors(fit, {next(iter(truth)): [0.25]}).evidence["log_evidence"]).sum() == 2
    assert vb.planning.confusion({"one": model, "same": model}, design, 2, parameters=truth).accuracy == 0.5


@pytest.mark.parametrize("family", [family for family in LAPLACE if family != "task DCM"])
def test_sampling_confirms_a_small_fit_and_it_is_exported(family):
    fit = case(family).fit
    found, export = vb.check(fit), vb.to_arviz(fit, draws=16)
    assert found.log_evidence == pytest.approx(fit.free_energy, abs=0.5)
    assert list(found.summary().index) == list(fit.summary().index)
    assert all(np.isfinite(own).all() for own in export.log_likelihood.data_vars.values())


def test_a_fit_from_an_spm_file_is_checked_against_the_files_model(tmp_path):
    vb.io.write_dcm(case("task DCM").fit, tmp_path / "DCM.mat")  # the file has no autocorrelation, and our F has
    stored = vb.io.read_dcm(tmp_path / "DCM.mat")
    found = vb.check(stored.fit)
    assert found.log_evidence == pytest.approx(vb.fit(stored.model, stored.fit.data).free_energy, abs=0.5)
    assert "modes" not in found.findings
    vb.io.write_dcm(case("stochastic DCM").fit, tmp_path / "stochastic.mat")
    with pytest.raises(ValueError, match="stored fit does not hold"):
        vb.check(vb.io.read_dcm(tmp_path / "stochastic.mat").fit)


NEED_LAPLACE = {
    "predict": lambda own: vb.predict(own.model, own.truth, own.data[0]),
    "diagnose": lambda own: vb.diagnose(own.fit),
    "check": lambda own: vb.check(own.study),
    "sample": lambda own: vb.sample(own.model, own.data[0]),
    "to_arviz": lambda own: vb.to_arviz(own.fit),
    "compare": lambda own: vb.compare(own.study),
    "reduce": lambda own: vb.reduce(own.fit, [own.model]),
    "peb": lambda own: vb.peb(own.study.fits("one")),
    "search_priors": lambda own: vb.search_priors(own.study),
    "recovery": lambda own: vb.planning.recovery(own.model, own.design),
    "power": lambda own: vb.planning.power(own.model, own.design, 4, effect={"loadings": 1}),
}


@pytest.mark.parametrize("verb", NEED_LAPLACE)
@pytest.mark.parametrize("family", LATENT)
def test_latent_models_are_refused_by_name(family, verb):
    with pytest.raises(TypeError, match=r"GFA|MDLAG"):
        NEED_LAPLACE[verb](case(family))
