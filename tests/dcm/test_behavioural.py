from functools import cache

import jax
import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from scipy.stats import lognorm

import vbjax as vb
from benchmarks import vba_behavioural_dcm
from tests.dcm import independent
from vbjax.dcm.priors import parameter_prior
from vbjax.dcm.tasks import DCMTasks
from vbjax.inference.density import log_joint

REGIONS = ["V1", "M1", "PFC"]
MODEL = vb.dcm.DCM(
    REGIONS,
    ["V1 -> M1", "V1 -> PFC"],
    {"cue": ["V1"]},
    {"go": ["V1 -> M1"]},
    choices={"press": ["M1"]},
    response_times={"rt": ["M1"]},
)
TRUTH = {
    "A": np.array([[0, 0, 0], [0.1, 0, 0], [0.25, 0, 0]]),
    "B": 0.8 * MODEL.b,
    "C": 1.5 * MODEL.c,
    "readout": np.array([[0, 3.0, 0, 0, 0], [0, -0.3, 0, 0, 0]]),
    "bias": np.array([-2.0, -0.4]),
}


def trials(count=80):
    kinds = np.random.default_rng(0).permutation(np.resize(["go", "stop"], count))
    return pd.DataFrame({"onset": 6.0 * np.arange(count), "duration": 3.0, "trial_type": kinds})


def options(table):
    return {"events": table, "inputs": {"cue": ["go", "stop"], "go": ["go"]}, "centre": False}


def design(count=80):
    table = trials(count)
    return vb.dcm.design(REGIONS, 3 * count, 2.0, responses=table[["onset"]] + 2.8, **options(table))


def tables():
    data = vb.simulate(MODEL, TRUTH, design(), snr=4)
    responses = pd.DataFrame({"onset": data.response_onsets, **data.responses})
    responses.loc[[3, 40], ["press", "rt"]] = np.nan
    return pd.DataFrame(data.bold, columns=REGIONS), responses


def prepared(bold, responses):
    return vb.dcm.prepare(bold, 2.0, responses=responses, **options(trials()))


@cache
def fitted():
    return vb.fit(MODEL, vb.simulate(MODEL, TRUTH, prepared(*tables()), snr=4, seed=1))


def test_vbas_case():
    case, model, data = vba_behavioural_dcm.load()
    vba, laplace = case["vba"], case["independent"]["fisher_laplace"]
    theirs = {name: np.array(vba[f"mu{name}"]) for name in ("Phi", "Theta", "X0")}
    predicted = np.column_stack(list(vb.predict(model, theirs, data).values()))
    np.testing.assert_allclose(predicted[1:], vba["predictions"], atol=1e-9, rtol=0)
    fit = vb.fit(model, data)
    assert fit.free_energy == pytest.approx(laplace["F"], abs=1e-2)
    np.testing.assert_allclose(fit.posterior.vector[fit.posterior.free], laplace["mean"], atol=1e-3, rtol=0)
    assert fit.free_energy == pytest.approx(vba["F"], abs=3)
    np.testing.assert_allclose(fit.posterior.vector, np.concatenate(list(theirs.values())), atol=0.03, rtol=0)


def test_responses_are_read_at_their_own_onsets_in_each_run():
    values, run = parameter_prior(MODEL).mean | TRUTH | {"leak": np.array([0.3, -0.2])}, design(12)
    values["readout"] = values["readout"] + [0, 0, 0.2, 0.1, -0.3]
    bold, decisions = (np.tile(part, (2, 1)) for part in independent.solve(values, run))
    found = vb.predict(MODEL, values, [run, run])
    np.testing.assert_allclose(found["bold"], bold, atol=1e-3 * abs(bold).max())
    np.testing.assert_allclose(found["press"], expit(decisions[:, 0]), atol=1e-3)
    np.testing.assert_allclose(found["rt"], np.exp(decisions[:, 1]), rtol=1e-3)
    assert [len(own.responses["rt"]) for own in vb.simulate(MODEL, values, [run, run])] == [12, 12]


def test_the_network_and_its_readouts_are_recovered(tmp_path):
    fit = fitted()
    for name, values in TRUTH.items():
        assert (abs(fit.posterior.mean[name] - values) <= 3 * fit.posterior.sd[name]).all()
    table = fit.summary()
    assert table.loc["readout[press,M1]", "lower"] > 0 > table.loc["readout[rt,M1]", "upper"]
    assert fit.noise["rt"].value == pytest.approx(1 / 0.25**2, rel=0.4)
    assert np.flatnonzero(np.isnan(fit.log_likelihood["press"])).tolist() == [3, 40]
    expected = lognorm.logpdf(fit.data["rt"], fit.noise["rt"].value ** -0.5, scale=fit.prediction["rt"])
    np.testing.assert_allclose(fit.log_likelihood["rt"], expected)
    assert not vb.diagnose(fit).flat_lined
    vb.save(fit, tmp_path / "fit.nc")
    assert vb.load(tmp_path / "fit.nc").summary().equals(table)
    assert vb.reduce(fit, {"unread": ["readout[press,M1]"]}).relative["unread"] < -3


def test_the_evidence_holds_the_responses_densities():
    fit = fitted()
    task = DCMTasks()(MODEL, fit.data)
    shifts = np.r_[(fit.posterior.vector - fit.prior.vector)[fit.prior.free], fit.nuisance.vector]
    point = np.r_[
        np.pad(shifts, (0, len(task.problem.variances) - len(shifts))),
        np.log([own.value for own in fit.noise.values()]),
    ]
    changed = fit.data.replace(
        observations=fit.data.observations
        | {name: np.where(np.arange(80) < 70, values, np.nan) for name, values in fit.data.responses.items()}
    )
    other = DCMTasks()(MODEL, changed).problem
    other = other._replace(
        precision_priors=task.problem.precision_priors._replace(counts=other.precision_priors.counts)
    )
    density = jax.jit(log_joint)
    expected = sum(fit.log_likelihood[name][70:].sum() for name in ("press", "rt"))
    assert float(density(task.problem, point) - density(other, point)) == pytest.approx(expected, abs=1e-6)


def test_a_model_of_bold_alone_is_not_compared_with_it():
    assert fitted().data.select(REGIONS, ["cue", "go"]).fingerprint != fitted().fingerprint


def test_a_lesion_shows_what_a_connection_does():
    fit, conditions = fitted(), trials().trial_type
    cut = vb.dcm.lesion(fit, "V1 -> M1")
    np.testing.assert_allclose(cut.intact["press"][0], fit.prediction["press"], atol=1e-9)
    np.testing.assert_allclose(cut.lesioned["press"][0], expit(fit.posterior.mean["bias"][0]), atol=1e-9)
    table = cut.summary(by=conditions)
    assert table.loc[("press", "go"), "upper"] < -0.4
    assert table.loc[("rt", "go"), "lower"] > 0
    assert table.trials.sum() == 2 * 78
    np.testing.assert_allclose(vb.dcm.lesion(fit, "V1 -> PFC").summary().change, 0, atol=1e-12)
    np.testing.assert_allclose(vb.dcm.lesion(fit, "M1").lesioned["rt"], cut.lesioned["rt"], atol=1e-12)
    assert len(vb.plot.lesion(cut, by=conditions).axes) == 4
    assert "M1 informs press" in [
        label.get_text() for axes in vb.plot.fit(fit).axes for label in axes.get_yticklabels()
    ]
    for removed, message in ("M1 -> V1", "not a connection"), ("V1 -> V1", "not a connection"), ("m1", "Did you mean"):
        with pytest.raises(ValueError, match=message):
            vb.dcm.lesion(fit, removed)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(press=table.press + 1), "'press' must be 0 or 1.*holds 1, 2"),
        (lambda table: table.assign(press="left"), "Column 'press' of responses must hold real numbers"),
        (lambda table: table.assign(rt=1000 * table.rt), "'rt' must be positive, in seconds"),
        (lambda table: table.assign(rt=table.rt.fillna(0)), "'rt' must be positive"),
        (lambda table: table.assign(onset=1000 * table.onset), "row 0 is at 2800 s, outside the run"),
        (lambda table: table.drop(columns="rt"), "no column 'rt'"),
        (lambda table: table.drop(columns="onset"), "needs a column 'onset'"),
        (lambda table: None, "the data have no responses"),
    ],
)
def test_bad_responses_are_explained(change, message):
    bold, responses = tables()
    with pytest.raises(ValueError, match=message):
        vb.fit(MODEL, prepared(bold, change(responses)))
