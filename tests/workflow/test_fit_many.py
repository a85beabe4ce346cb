from dataclasses import replace

import numpy as np
import pytest

import vbjax as vb
from tests.support import REGIONS, line, line_data, network, recording
from vbjax.inference import batching, compilation, vectorised


@pytest.fixture(scope="module", params=["white", "autocorrelated"])
def models(request):
    """Autocorrelated noise is another likelihood, and so another program."""
    null = vb.dcm.DCM(REGIONS, ["V1 -> V5 -> SPC"], {"photic": ["V1"]})
    if request.param == "white":
        return {"full": network().with_priors({"autocorrelation": 0}), "null": null.with_priors("spm")}
    return {"full": network(), "null": null}


@pytest.fixture(scope="module")
def subjects():
    return {
        "a": recording(0),
        "b": recording(1, scans=111, high_pass=64),
        "c": recording(2, 190, slice_times=[0, 1, 2]),
    }


@pytest.fixture(params=["threads", "vectorised"])
def backend(request, monkeypatch):
    """The GPU's path runs here too, narrow enough that places are refilled and the queue is split."""
    if request.param == "vectorised":
        monkeypatch.setattr(batching, "on_cpu", lambda: False)
        monkeypatch.setattr(batching, "GPU_WIDTH", 2)
        monkeypatch.setattr(vectorised, "QUEUE_LENGTH", 2)


@pytest.fixture(scope="module")
def separate(models, subjects):
    return {
        (subject, name): vb.fit(model, data) for subject, data in subjects.items() for name, model in models.items()
    }


def test_a_batch_gives_the_separate_fits_from_one_program(models, subjects, separate, backend):
    before = compilation._compile.cache_info().misses
    study = vb.fit_many(models, subjects, restart=False)  # a restart is a second batch
    assert compilation._compile.cache_info().misses - before <= 1
    for key, fit in separate.items():
        np.testing.assert_allclose(study[key].trace, fit.trace, atol=1e-7, rtol=0)
        np.testing.assert_allclose(study[key].posterior.vector, fit.posterior.vector, atol=1e-8)
        np.testing.assert_allclose(study[key].posterior.covariance, fit.posterior.covariance, atol=1e-9)
        np.testing.assert_allclose(study[key].prediction["bold"], fit.prediction["bold"], atol=1e-8)


def test_users_models_batch_over_unequal_subjects(backend):
    models, data = (
        {"line": line(None), "flat": line(None, slope=0)},
        [line_data(n, steps) for n, steps in enumerate([9, 70, 40])],
    )
    expected = [[vb.fit(model, own).free_energy for model in models.values()] for own in data]
    np.testing.assert_allclose(vb.fit_many(models, data).free_energy, expected, atol=1e-8, rtol=0)


def test_one_unstable_and_one_unusable_subject_are_named_and_the_rest_finish(backend):
    data = {f"sub-{n:02}": recording(n) for n in range(20)}
    data["sub-03"] = replace(
        data["sub-03"], inputs={name: 1e200 * values for name, values in data["sub-03"].inputs.items()}
    )
    data["sub-11"] = replace(data["sub-11"], observations={"bold": np.zeros((160, 3))})
    with pytest.warns(vb.FitWarning, match=r"(?s)sub-03.*not finite.*sub-11.*constant"):
        study = vb.fit_many({"full": network()}, data)
    assert list(study.converged.index[~study.converged["full"]]) == ["sub-03", "sub-11"]
    assert study.free_energy["full"].notna().sum() == 18
    with pytest.raises(KeyError, match="constant"):
        study.fits("full")


def test_a_model_that_suits_nobody_raises(subjects):
    with pytest.raises(ValueError, match="Unknown input 'light'"):
        vb.fit_many({"good": network(), "bad": vb.dcm.DCM(REGIONS, drives={"light": ["V1"]})}, subjects)


def test_tables_keep_the_users_order_and_visits(capsys):
    data = {("z", 2): line_data(0), ("z", 1): line_data(1), ("a", 1): line_data(2)}
    study = vb.fit_many({"line": line(), "flat": line(slope=0)}, data, progress=True)
    assert "6/6" in capsys.readouterr().err
    assert list(study.free_energy.index) == list(data)
    assert list(study.free_energy.columns) == ["line", "flat"]
    table = study.parameters()
    assert list(table.columns) == ["subject", "visit", "model", "parameter", "mean", "sd"]
    assert list(table.iloc[3, :5]) == ["z", 1, "line", "slope", study["z", 1, "line"].posterior.mean["slope"]]
    correlation = np.corrcoef(data["z", 2]["x"], data["z", 2]["y"])[0, 1]
    assert vb.diagnose(study)["r_squared[y]"][0] == pytest.approx(correlation**2, abs=1e-3)


@pytest.mark.timeout(120)
def test_many_threads_do_not_deadlock(monkeypatch):
    monkeypatch.setattr("vbjax.inference.batching._cores", lambda: 8)
    evidences = vb.fit_many(network(), [recording()] * 200).free_energy
    assert evidences["model"].nunique() == 1
