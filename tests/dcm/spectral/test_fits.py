import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from tests.dcm.spectral.resting import REGIONS, TRUTH, network, resting, series, simulated
from vbjax.dcm.spectral.simulation import predict, signal_and_noise

BETWEEN = network().a & ~np.eye(3, dtype=bool)
SETS = ["estimated_noise", "spm"]


@pytest.fixture(scope="module")
def fits():
    return {priors: vb.fit(network(priors=priors), resting()) for priors in SETS}


@pytest.fixture(scope="module")
def study():
    models = {"full": network(), "forward": network(["V1 -> V5 -> SPC"]), "backward": network(["V1 <- V5 <- SPC"])}
    return vb.fit_many(models, {seed: resting(seed) for seed in range(12)})


@pytest.mark.parametrize(
    "file",
    [
        "rest/DCM_rsDMN",
        *(f"spectral_simulated/{name}" for name in ("spm25_demo", "fmri_3regions", "fmri_6regions", "fmri_10regions")),
    ],
)
def test_matlabs_fits(reference, file):
    stored = vb.io.read_dcm(reference / f"files/{file}.mat")
    fit = vb.fit(stored.model, stored.data)
    assert fit.fingerprint == stored.fit.fingerprint  # so the spectra are the file's too
    assert fit.free_energy == pytest.approx(stored.fit.free_energy, abs=0.5)
    gaps = (fit.posterior.vector - stored.fit.posterior.vector)[fit.posterior.free]
    assert np.abs(gaps / np.sqrt(np.diag(stored.fit.posterior.covariance))).max() < 0.25


def test_matlabs_prediction_at_its_own_estimate(reference):
    stored = vb.io.read_dcm(reference / "files/rest/DCM_rsDMN.mat")
    found = predict(stored.model, stored.fit.posterior.mean, stored.data)
    np.testing.assert_allclose(found, stored.fit.prediction["spectra"], atol=1e-10)


def test_intervals_cover_connections_drawn_from_the_prior():
    random = np.random.default_rng(0)
    truths = random.normal(1 / 128, 1 / 8, (40, 3, 3)) * network().a
    study = vb.fit_many(network(), [vb.dcm.prepare(simulated(truth, random, 300), 2.0) for truth in truths])
    beliefs = [fit.posterior for fit in study.fits("model").values()]
    errors = [
        ((own.mean["A"] - truth)[BETWEEN] / own.sd["A"][BETWEEN]) for own, truth in zip(beliefs, truths, strict=True)
    ]
    assert np.mean(np.abs(errors) < 1.645) == pytest.approx(0.9, abs=0.07)


def test_a_study_recovers_the_network(study):
    assert vb.compare(study.select(models=["forward", "backward"])).exceedance["forward"] > 0.95
    group = vb.peb(study.fits("full"))
    np.testing.assert_allclose(group.effects["intercept"]["A"][BETWEEN], TRUTH[BETWEEN], atol=0.08)


def test_reduction_agrees_with_fitting(study):
    reduced = vb.reduce(study.fits("full"), {"forward": network(["V1 -> V5 -> SPC"])}).free_energy["forward"]
    assert np.median(np.abs(reduced - study.free_energy["forward"])) < 0.5


def test_a_batch_gives_the_fits_made_one_by_one(fits):
    models = {priors: network(priors=priors) for priors in SETS} | {"pair": vb.dcm.DCM(REGIONS[:2], spectral=True)}
    study = vb.fit_many(models, {"long": resting(), "short": resting(scans=80)})
    for priors, fit in fits.items():
        assert study["long", priors].free_energy == pytest.approx(fit.free_energy, abs=1e-6)
    assert study["short", "pair"].prediction["spectra"].shape == (19, 2, 2)


@pytest.mark.parametrize("priors", SETS)
def test_a_fit_is_saved_checked_and_drawn(fits, priors, tmp_path):
    vb.save(fits[priors], tmp_path / "fit.nc")
    fit = vb.load(tmp_path / "fit.nc")
    np.testing.assert_array_equal(fit.residuals["spectra"], fits[priors].residuals["spectra"])
    assert vb.diagnose(fit) == vb.diagnose(fits[priors])
    assert vb.diagnose(fit).variance_explained > 50
    assert fit.summary().loc["A[V5,V1]", "mean"] == fit.posterior.mean["A"][1, 0]
    panels = vb.plot.spectra(fit, ["SPC", "V1"]).axes
    np.testing.assert_array_equal(panels[2].lines[1].get_ydata(), fit.prediction["spectra"][:, 0, 2].imag)
    plt.close("all")


@pytest.mark.parametrize("priors", SETS)
def test_f_is_the_log_likelihood_less_the_complexity(fits, priors):
    fit = fits[priors]
    shift, variances = (fit.posterior.vector - fit.prior.vector)[fit.prior.free], np.diag(fit.prior.covariance)
    complexity = (shift**2 @ (1 / variances) - np.linalg.slogdet(fit.posterior.covariance / variances)[1]) / 2
    for name, noise in fit.noise.items():
        (mean, variance), (centre, spread) = noise.parameters, fit.noise_prior[name].parameters
        complexity += ((mean - centre) ** 2 / spread - np.log(variance / spread)) / 2
    assert fit.log_likelihood["spectra"].sum() - complexity == pytest.approx(fit.free_energy, abs=0.1)


def test_evidences_of_different_data_features_are_not_compared(fits):
    with pytest.raises(ValueError, match="different data"):
        vb.compare(fits)


@pytest.mark.parametrize("priors", SETS)
def test_units_offsets_confounds_and_column_order_change_nothing(fits, priors):
    table, drift = series(), pd.DataFrame({"drift": np.linspace(-1, 1, 400) ** 3})
    clean = vb.fit(network(priors=priors), vb.dcm.prepare(table, 2.0, confounds=drift))
    table = (1000 + 70 * table.add(3 * drift["drift"], axis=0))[REGIONS[::-1]]
    fit = vb.fit(network(priors=priors), vb.dcm.prepare(table, 2.0, confounds=drift))
    assert fit.free_energy == pytest.approx(clean.free_energy, abs=1e-6)


@pytest.mark.parametrize("priors", SETS)
def test_scrubbed_scans_are_left_out(fits, priors):
    table = series()
    table.iloc[[0, 50, 51, 52, 200, 310, 399]] = np.nan
    fit = vb.fit(network(priors=priors), vb.dcm.prepare(table, 2.0))
    gaps = (fit.posterior.mean["A"] - fits[priors].posterior.mean["A"])[BETWEEN]
    assert (np.abs(gaps) < fits["estimated_noise"].posterior.sd["A"][BETWEEN]).all()


@pytest.mark.parametrize("passed", [(0.01, 0.1), (0.008, 0.08)])
def test_filtered_series_give_the_same_connections(fits, passed):
    fit, plain = vb.fit(network(), resting(passed=passed)), fits["estimated_noise"]
    assert fit.spectra.is_filtered and not plain.spectra.is_filtered
    assert "filtered" in repr(fit)
    gaps = (fit.posterior.mean["A"] - plain.posterior.mean["A"])[BETWEEN]
    assert (np.abs(gaps) < plain.posterior.sd["A"][BETWEEN]).all()


@pytest.mark.parametrize("priors", SETS)
def test_runs_are_pooled_without_joining_their_ends(priors):
    first, second = series(0), series(1)
    fits = [
        vb.fit(network(priors=priors), [vb.dcm.prepare(run, 2.0) for run in runs])
        for runs in [(first, second), (second + 9, first)]
    ]
    assert fits[0].free_energy == pytest.approx(fits[1].free_energy, abs=1e-6 if priors == "spm" else 1)
    np.testing.assert_allclose(fits[0].posterior.vector, fits[1].posterior.vector, atol=0.03)


def test_simulated_series_have_the_predicted_spectra():
    design, parameters = vb.dcm.design(REGIONS, 2**17, 2.0), {"A": TRUTH, "regional_noise": np.array([-1.0, 0, 1])}
    bold = sum(signal_and_noise(network(), parameters, design, np.random.default_rng(0)))
    frequencies, expected = np.fft.rfftfreq(len(bold), 2.0), predict(network(), parameters, design)
    coefficients = np.fft.rfft(bold, axis=0) * np.sqrt(4 / len(bold))
    for centre, spectra in list(zip(np.linspace(1 / 128, 1 / 8, 32), expected, strict=True))[2::7]:
        near = coefficients[np.abs(frequencies - centre) < 0.003]
        np.testing.assert_allclose(near.T @ near.conj() / len(near), spectra, atol=0.08 * spectra.real.max())


@pytest.mark.parametrize(
    ("priors", "scans", "tr", "message"),
    [
        ("spm", 35, 4.0, "needs at least 36 scans, and there are 35"),
        ("spm", 100, 0.5, "50 s of scans"),
        ("estimated_noise", 30, 2.0, "60 s of scans"),
        ("estimated_noise", 45, 2.0, "10 independent frequencies, and 3 regions need 12"),
    ],
)
def test_a_short_series_is_refused(priors, scans, tr, message):
    with pytest.raises(ValueError, match=f"too short for its spectra.*{message}"):
        vb.fit(network(priors=priors), vb.dcm.prepare(series()[:scans], tr))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (network(frequencies=(0.01, 0.4)), "up to 1 / .2 TR. = 0.25"),
        (network(order=1, priors="spm"), "order must be"),
        (network(drives={"photic": ["V1"]}), "cannot be combined with drives"),
        (network().with_priors({"noise": 4}), "no prior called 'noise'"),
    ],
)
def test_bad_options_are_named(model, message):
    events = pd.DataFrame({"onset": [10], "duration": [20], "trial_type": ["photic"]})
    with pytest.raises(ValueError, match=message):
        vb.fit(model, vb.dcm.prepare(series(), 2.0, events))


def test_a_copied_region_and_a_huge_network_are_refused():
    with pytest.raises(ValueError, match="'V1', 'SPC' are not independent"):
        vb.fit(network(), vb.dcm.prepare(series().assign(SPC=series()["V1"]), 2.0))
    with pytest.raises(ValueError, match="up to 64 regions; this one has 100"):
        data = vb.dcm.prepare(np.random.default_rng(0).normal(size=(200, 100)), 2.0)
        vb.fit(vb.dcm.DCM.from_matrices(np.ones((100, 100)), spectral=True), data)
