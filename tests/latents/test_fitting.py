"""Fits from a fresh start, against the truth that made the data."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy.optimize import minimize

import vbjax as vb
from benchmarks import latent_cases as cases

MODEL = vb.mdlag.MDLAG(4, cases.BIN_MS)


def two_groups(seed, **options):
    return cases.simulated([8, 8], 2, [30] * 150, seed, snr=1, **options)


@pytest.fixture(scope="module")
def case():
    return two_groups(0)


@pytest.fixture(scope="module")
def fit(case):
    return vb.fit(MODEL, case.groups)


def assert_recovered(fit, case):
    found = cases.errors(fit, case)
    assert fit.converged and found.is_true_pattern and found.timescale < 5 and found.delay < 5, found


def test_gfa_finds_the_demo_s_pattern_from_every_seed(reference):
    case = cases.stored(reference, "gfa_demo")
    for seed in range(10):
        fit = vb.fit(vb.gfa.GFA(10), case.groups, seed=seed)
        assert cases.errors(fit, case).is_true_pattern
        assert fit.free_energy == pytest.approx(-42175.064, abs=0.1)


@pytest.mark.parametrize("name", ["mdlag_demo", "mdlag_sim1"])
def test_mdlag_recovers_the_authors_simulations(reference, name):
    case = cases.stored(reference, name)
    fit = vb.fit(vb.mdlag.MDLAG(10, 20.0), case.groups)
    assert_recovered(fit, case)
    assert fit.free_energy > np.load(reference / "latents" / f"{name}.npz")["fit_elbo"] - 0.5


def test_the_large_gfa_problem():
    case = cases.large()
    assert case.groups["g0"][0, 0] == pytest.approx(4.99616756)
    fit = vb.fit(vb.gfa.GFA(30), case.groups)
    assert cases.errors(fit, case).is_true_pattern and fit.free_energy > -15691165.92  # what `latents` reaches


@pytest.mark.parametrize("seed", range(3))
def test_gfa_is_the_same_in_any_units(seed):
    units = np.array([1e-9, 1.0, 1e9])
    plain, scaled = (cases.simulated([10, 15, 8], 4, 800, seed, units=own) for own in (1.0, units))
    first, second = (vb.fit(vb.gfa.GFA(7), case.groups) for case in (plain, scaled))
    assert cases.errors(second, scaled).is_true_pattern
    assert np.allclose(first.shared_variance, second.shared_variance, atol=0.01)
    assert np.allclose(first.noise_sd["g0"] * 1e-9, second.noise_sd["g0"], rtol=1e-2, atol=0)
    assert np.all(np.diff(first.trace)[np.diff(first.latent_trace) == 0] > -1e-6)


def test_features_in_mixed_units_fit_as_if_standardised():
    case, units = cases.simulated([8, 8], 3, 500, 0, snr=1), np.geomspace(1e-4, 1e4, 8)
    mixed, even = ({name: y / y.std(axis=0) * own for name, y in case.groups.items()} for own in (units, 1))
    fit, expected = vb.fit(vb.gfa.GFA(5), mixed), vb.fit(vb.gfa.GFA(5), even)
    assert cases.errors(fit, case).is_true_pattern and "differ widely" in fit.reason
    wider_offsets = np.log(fit.observation.priors.offset_precision / 1e-12).sum() / 2  # the units' product is one
    assert fit.free_energy == pytest.approx(expected.free_energy + wider_offsets, abs=0.01)
    assert np.allclose(fit.shared_variance, expected.shared_variance, atol=1e-3)
    assert np.allclose(fit.loadings["g0"] / units[:, None], expected.loadings["g0"], atol=1e-3)
    assert np.allclose(fit.signal_to_noise, expected.signal_to_noise, rtol=1e-3)


def test_gfa_fills_gaps_and_takes_samples_that_lack_a_group():
    case, random = cases.simulated([10, 12], 3, 600, 0, snr=4), np.random.default_rng(0)
    gappy = {name: np.where(random.random(y.shape) < 0.2, np.nan, y) for name, y in case.groups.items()}
    gappy["g1"][:100] = gappy["g0"][0] = np.nan
    fit, whole = (vb.fit(vb.gfa.GFA(6), data) for data in (gappy, case.groups))
    assert cases.errors(fit, case).is_true_pattern
    assert np.allclose(fit.noise_sd["g0"], whole.noise_sd["g0"], rtol=0.2)
    errors = (fit.predict(leave_out=False)["g0"] - case.groups["g0"]) / fit.noise_sd["g0"].to_numpy()
    assert 1 < errors[np.isnan(gappy["g0"])].std() < 1.4
    assert fit.score(case.groups) == pytest.approx(whole.score(), abs=0.01)
    assert vb.fit(vb.gfa.GFA(6), case.groups, start=fit).free_energy == pytest.approx(whole.free_energy, abs=0.5)


def test_a_larger_delay_means_later():
    """The second group is the first's signal two bins on, made without the library's simulator."""
    random = np.random.default_rng(0)
    window = np.exp(-(np.arange(-12, 13) ** 2) / 9)  # gives a timescale of three bins
    signal = np.array([np.convolve(row, window, "valid") for row in random.normal(size=(150, 56))])
    views = {"early": signal[:, 2:], "late": signal[:, :-2]}
    data = {
        name: own[..., None] * random.normal(size=8) + random.normal(0, 3, (150, 30, 8)) for name, own in views.items()
    }
    fit = vb.fit(MODEL, data)
    assert fit.delays.to_numpy() == pytest.approx(np.array([[0, 40]]), abs=2)
    assert fit.timescales[0] == pytest.approx(60, abs=3)
    early, late = fit.latents().values()
    assert np.abs(late[:, 2:] - early[:, :-2]).mean() < 0.3 * np.abs(late - early).mean()
    assert abs(np.corrcoef(early.ravel(), views["early"].ravel())[0, 1]) > 0.9


@pytest.mark.parametrize("options", [{"units": [1e-8, 1e8]}, {"longest_delay": 280}], ids=str)
@pytest.mark.parametrize("seed", [2, 3])
def test_mdlag_recovers_new_simulations(seed, options):
    case = two_groups(seed, **options)
    assert_recovered(vb.fit(MODEL, case.groups), case)


@pytest.mark.parametrize("kernel", ["exp", "sg", "expcos"])
def test_the_other_kernels(kernel):
    case = two_groups(1, kernel=kernel)
    fit = vb.fit(replace(MODEL, kernel=kernel), case.groups)
    assert cases.errors(fit, case).is_true_pattern and cases.errors(fit, case).delay < 2
    assert np.allclose(fit.timescales[cases.matched(fit, case)], case.timescales, rtol=0.15)
    assert fit.frequencies.between(0.003, 0.013).all() == (kernel != "exp")


def test_long_unequal_trials_start_in_the_frequency_domain_and_end_unbiased():
    case = cases.simulated([8, 6, 7], 2, [70, 90, 101, 90] * 15, 0, snr=1)
    assert_recovered(vb.fit(MODEL, case.groups), case)


def whittle_limit(window):
    """The timescale and delay that maximise the expected frequency-domain likelihood, in the next test."""
    bins, frequencies = np.arange(25), np.fft.fftfreq(25)
    times, transform = (
        np.r_[bins, bins - 0.5],
        np.fft.fft(np.eye(25), norm="ortho") * window / np.mean(window**2) ** 0.5,
    )
    true = 2.5 * 0.999 * np.exp(-((times[:, None] - times) ** 2) / 50) + 1.0025 * np.eye(50)
    expected = np.einsum("ft,mtnu,fu->fmn", transform, true.reshape(2, 25, 2, 25), transform.conj())

    def loss(values):
        timescale, delay, power = values
        density = 0.999 * np.sqrt(2 * np.pi) * timescale * np.exp(-2 * (np.pi * frequencies * timescale) ** 2) + 0.001
        gains = np.sqrt(power * density)[:, None] * np.exp(-2j * np.pi * np.outer(frequencies, [0, delay]))
        model = gains[:, :, None] * gains[:, None].conj() + np.eye(2)
        return np.linalg.slogdet(model)[1].sum() + np.einsum("fmm->f", np.linalg.solve(model, expected)).real.sum()

    return 20 * minimize(loss, [4, 0.3, 2.5], method="Nelder-Mead").x[:2]


def test_the_frequency_method_has_the_bias_that_theory_gives_it_and_the_default_has_none():
    truth = {"loadings": dict.fromkeys("ab", np.full((10, 1), 0.5)), "timescales": [100], "delays": {"a": 0, "b": 10}}
    data = vb.simulate(MODEL, truth, [25] * 8000)
    for options, (timescale, delay) in [
        ({"method": "frequency"}, whittle_limit(np.ones(25))),
        ({"method": "frequency", "taper": True}, whittle_limit(np.hamming(26)[:-1])),
        ({}, (100, 10)),
    ]:
        fit = vb.fit(replace(MODEL, latents=1, **options), data)
        assert fit.timescales[0] == pytest.approx(timescale, abs=1.2)  # three standard errors
        assert fit.delays.at[0, "b"] == pytest.approx(delay, abs=0.6)
        assert ("too small on short trials" in fit.reason) == (timescale < 90)


def test_pure_noise_gives_no_latents(tmp_path):
    random = np.random.default_rng(0)
    for model, shape in (vb.gfa.GFA(4), (300, 8)), (MODEL, (150, 30, 8)):
        data = {name: random.normal(size=shape) for name in "ab"}
        fit = vb.fit(model, data)
        assert fit.converged and fit.involvement.shape == (0, 2) and fit.dimensionality.tolist() == [0, 0]
        assert fit.score() == pytest.approx(0, abs=1e-9) and fit.summary().empty
        assert fit.simulate()["a"].std() == pytest.approx(1, abs=0.1)
        vb.save(fit, tmp_path / "fit.nc")
        assert repr(vb.load(tmp_path / "fit.nc")) == repr(fit)
    assert fit.bootstrap().empty and fit.delays.empty and fit.latents()["a"].shape == (150, 30, 0)


def test_a_group_of_noise_takes_no_part():
    for seed in range(5):
        data = cases.simulated([10, 10], 3, 300, seed, snr=2).groups
        fit = vb.fit(vb.gfa.GFA(5), data | {"noise": np.random.default_rng(seed + 9).normal(size=(300, 6))})
        assert fit.dimensionality["noise"] == 0


def test_delays_count_from_the_first_group_that_takes_part():
    random = np.random.default_rng(0)
    loadings = {name: random.normal(size=(6, 2)) * own for name, own in {"a": [0, 1], "b": [1, 0], "c": [1, 0]}.items()}
    truth = {"loadings": loadings, "timescales": [50, 30], "delays": [[0, 10, -15], [0, 0, 0]]}
    fit = vb.fit(replace(MODEL, latents=3), vb.simulate(MODEL, truth, [20] * 100))
    assert fit.delays.to_numpy() == pytest.approx(np.array([[np.nan, 0, -25], [0, np.nan, np.nan]]), abs=2, nan_ok=True)
    table = fit.bootstrap(20)
    assert table[["latent", "from", "to"]].to_numpy().tolist() == [[0, "b", "c"]]
    assert table.lower[0] < table.delay[0] < table.upper[0] < 0 and table.p_value[0] < 1e-6


def test_the_bootstrap_s_spread_is_that_of_new_data():
    case, model = cases.simulated([8, 8], 1, [20] * 40, 0, snr=0.3, longest_delay=0), replace(MODEL, latents=1)
    fit = vb.fit(model, case.groups)
    again = [vb.fit(model, fit.simulate(seed=seed), start=fit).delays.iat[0, 1] for seed in range(30)]
    row = fit.bootstrap(60).iloc[0]
    assert row.sd == pytest.approx(np.std(again), rel=0.35) and row.p_value > 0.05


def test_intervals_from_the_fewest_trials_and_resamples_are_student_s():
    """Percentiles of 20 refits would cover 81% at best."""
    fit = vb.fit(replace(MODEL, latents=1), cases.simulated([8, 8], 1, [20] * 10, 0, longest_delay=0).groups)
    row = fit.bootstrap(20).iloc[0]
    assert (row.upper - row.delay) / row.sd == pytest.approx(1.94, abs=0.01)  # the table's t for 6 degrees of freedom
    edge = fit.bootstrap(20, level=1 - row.p_value).iloc[0]
    assert edge.lower * edge.upper == pytest.approx(0, abs=1e-9)


def test_fits_run_in_a_study_and_save_whole(case, fit, tmp_path):
    silent = {name: y * (np.arange(8) > 0) for name, y in case.groups.items()}
    with pytest.warns(vb.FitWarning, match="Silent"):
        study = vb.fit_many({"delays": MODEL}, {"one": case.groups, "bad": silent}, checkpoint=tmp_path / "run")
    vb.save(study, tmp_path / "study.nc")
    loaded = vb.load(tmp_path / "study.nc")
    assert loaded.free_energy.at["one", "delays"] == pytest.approx(fit.free_energy, abs=1e-6)
    assert loaded["one", "delays"].model == MODEL and list(loaded.failures) == [("bad", "delays")]
    pd.testing.assert_frame_equal(loaded["one", "delays"].summary(), fit.summary())
    assert loaded["one", "delays"].score(case.groups) == pytest.approx(fit.score())


def test_the_best_of_several_starts_is_kept():
    fit = vb.fit(vb.gfa.GFA(2), cases.simulated([6, 6, 6], 5, 300, 0, snr=2).groups, starts=4)
    assert fit.adjusted_free_energy == pytest.approx(max(fit.settings["start_scores"]))
    assert len(fit.settings["start_scores"]) == 4 and "Every latent is in use" in fit.reason


def test_a_start_with_too_few_latents_is_given_more(case, fit):
    static = cases.simulated([10, 10], 4, 500, 0, snr=1).groups
    for model, data, expected in (MODEL, case.groups, fit), (vb.gfa.GFA(8), static, vb.fit(vb.gfa.GFA(8), static)):
        grown = vb.fit(model, data, start=vb.fit(replace(model, latents=1), data))
        assert grown.latent_count == expected.latent_count
        assert grown.free_energy == pytest.approx(expected.free_energy, abs=1)


def test_the_bootstrap_draws_a_trial_s_segments_together():
    """Each trial is one segment four times over, which adds nothing to what is known."""
    groups, model = cases.simulated([8, 8], 1, [20] * 40, 0).groups, replace(MODEL, latents=1)
    repeated = vb.mdlag.prepare({name: np.tile(y, (1, 4, 1)) for name, y in groups.items()}, segment=20)
    once, four_times = (vb.fit(model, data).bootstrap(20).sd[0] for data in (groups, repeated))
    assert four_times == pytest.approx(once, rel=0.1)


def test_a_fit_simulates_in_the_bin_width_that_it_took_from_its_data(fit):
    inherited = replace(fit, model=replace(MODEL, bin_width=None))
    np.testing.assert_array_equal(
        inherited.simulate([30] * 4)["g0"], vb.simulate(MODEL, fit.parameters, [30] * 4)["g0"]
    )


def test_limits_are_reported(case):
    with pytest.warns(vb.FitWarning, match="still rising"):
        assert vb.fit(MODEL, case.groups, max_iterations=1).status == "iteration_limit"
    fit = vb.fit(replace(MODEL, max_timescale=60.0), case.groups)
    assert fit.timescales.max() == pytest.approx(60) and "max_timescale" in fit.reason


def test_the_figures_show_the_fit(fit):
    intervals = fit.bootstrap(20)
    shared = fit.delays["g1"][intervals["latent"]]
    points = vb.plot.delays(fit, intervals).axes[0].collections[0].get_offsets()
    assert np.allclose(points, np.column_stack([shared, fit.timescales[shared.index]]))
    assert len(vb.plot.fit(fit).axes[0].texts) == fit.dimensionality.sum()
    assert np.allclose(vb.plot.elbo(fit).axes[0].lines[0].get_ydata(), fit.trace - fit.free_energy)
    assert vb.plot.loadings(fit).axes[0].images[0].get_array().shape == (8, fit.latent_count)
    assert np.allclose(vb.plot.trajectories(fit).axes[1].lines[0].get_ydata(), fit.latents()["g0"][1, :, 0])
    for number in plt.get_fignums():
        plt.figure(number).canvas.draw()
    plt.close("all")
