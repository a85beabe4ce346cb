"""The ELBO and the latents against dense linear algebra, and against the authors' own fits."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import block_diag

import vbjax as vb
from benchmarks import latent_cases
from vbjax.gfa import bound
from vbjax.gfa.bound import Message
from vbjax.gfa.landscape import Static
from vbjax.gfa.observation import Cohorts, Observation, Priors
from vbjax.mdlag.chart import Chart
from vbjax.mdlag.kernels import KERNELS, Processes
from vbjax.mdlag.landscape import latent_means


def kernel_matrix(kernel, bins, timescale, frequency, delays):
    """One latent's covariance over [time, group], written from the paper."""
    times = (np.arange(bins)[:, None] - delays).ravel()
    gaps = times[:, None] - times
    shape = np.exp(-(gaps**2) / (2 * timescale**2) if kernel in ("rbf", "sg") else -np.abs(gaps) / timescale)
    return 0.999 * shape * np.cos(2 * np.pi * frequency * gaps) + 0.001 * np.eye(len(times))


def dense_posterior(observation, processes, kernel, groups, is_seen):
    count, latents = processes.delays.shape
    precisions = observation.second_moments(observation.precisions) * is_seen[:, None, None]
    weighted = (groups.values - observation.offsets) * observation.precisions
    inputs = np.einsum("si,ij,im->smj", weighted, observation.loadings, groups.membership * is_seen)
    evidence, means = 0.0, []
    for trial in np.split(inputs, np.cumsum(groups.lengths)[:-1]):
        prior = sum(
            np.kron(kernel_matrix(kernel, len(trial), *own), np.diag(np.eye(latents)[latent]))
            for latent, own in enumerate(
                zip(processes.timescales, processes.frequencies, processes.delays.T, strict=True)
            )
        )
        system = np.eye(len(prior)) + prior @ block_diag(*[*precisions] * len(trial))
        mean = np.linalg.solve(system, prior @ trial.ravel())
        evidence += (trial.ravel() @ mean - np.linalg.slogdet(system)[1]) / 2
        means.append(mean.reshape(-1, count, latents))
    return evidence, np.concatenate(means)


def random_point(kernel, lengths, seed, method="time", longest=4.0):
    random = np.random.default_rng(seed)
    model = vb.mdlag.MDLAG(kernel=kernel, max_delay=100, max_timescale=100)
    trials = {name: [random.normal(1, 1, (bins, size)) for bins in lengths] for name, size in [("a", 3), ("b", 2)]}
    landscape = model.landscape(model.prepare(trials), 3, method)  # one more than the latents, as after a deletion
    frequencies = random.uniform(0.05, 0.3, 2) * KERNELS[kernel][1]
    processes = Processes(random.uniform(0.5, longest, 2), frequencies, random.uniform(-3, 3, (2, 2)))
    observation = landscape._around(random.normal(size=(5, 2)), random.normal(size=5), random.uniform(0.5, 2, 5))
    return landscape, landscape.at(observation, processes)


@pytest.mark.parametrize("kernel", KERNELS)
@given(seed=st.integers(0, 10**6))
def test_unequal_trials_match_dense_algebra(kernel, seed):
    landscape, point = random_point(kernel, [9, 4, 1, 9, 9, 14, 2], seed)
    arguments = point.observation, point.processes, kernel, landscape.groups
    assert point.statistics.evidence == pytest.approx(dense_posterior(*arguments, np.ones(2))[0], abs=1e-8)
    is_seen = np.array([seed % 3 != 0, seed % 3 != 1])
    assert np.allclose(latent_means(*arguments, is_seen), dense_posterior(*arguments, is_seen)[1], atol=1e-8)


def test_long_trials_stay_exact_once_the_predictors_settle():
    landscape, point = random_point("rbf", [200, 150, 30], 0, longest=1.5)
    arguments = point.observation, point.processes, "rbf", landscape.groups, np.ones(2, bool)
    evidence, means = dense_posterior(*arguments)
    assert point.statistics.evidence == pytest.approx(evidence, abs=1e-6)
    assert np.allclose(latent_means(*arguments), means, atol=1e-6)


@pytest.mark.parametrize("kernel", ["rbf", "expcos"])
def test_the_frequency_method_is_exact_for_a_process_that_wraps_round(kernel):
    """With odd lengths, the circulant covariance that has the paper's spectral density is real."""
    lengths = [7] * 9 + [11, 5]
    landscape, point = random_point(kernel, lengths, 1, "frequency")
    own, (timescales, centres, delays) = point.observation, vars(point.processes).values()
    message = Message.of(own, own.offsets)
    inputs = np.einsum(
        "si,ij,im->smj", landscape.groups.values - own.offsets, message.weights, landscape.groups.membership
    )
    evidence = 0.0
    for trial in np.split(inputs, np.cumsum(lengths)[:-1]):
        frequencies, prior = np.fft.fftfreq(len(trial)), 0
        for latent, timescale in enumerate(timescales):
            apart = frequencies + np.array([[1], [-1]]) * centres[latent]
            smooth = np.sqrt(2 * np.pi) * timescale * np.exp(-2 * (np.pi * apart * timescale) ** 2)
            density = smooth if kernel == "rbf" else 2 * timescale / (1 + (2 * np.pi * apart * timescale) ** 2)
            times = (np.arange(len(trial))[:, None] - delays[:, latent]).ravel()
            waves = np.cos(2 * np.pi * frequencies * (times[:, None] - times)[..., None])
            prior += np.kron(waves @ (0.999 * density.mean(axis=0) + 0.001) / len(trial), np.diag(np.eye(2)[latent]))
        system = np.eye(len(prior)) + prior @ block_diag(*[*message.precisions] * len(trial))
        evidence += (trial.ravel() @ np.linalg.solve(system, prior @ trial.ravel()) - np.linalg.slogdet(system)[1]) / 2
    assert point.statistics.evidence == pytest.approx(evidence, abs=1e-8)


@pytest.mark.parametrize(("kernel", "method"), [("sg", "time"), ("exp", "time"), ("expcos", "frequency")])
def test_gradients_match_finite_differences(kernel, method):
    landscape, point = random_point(kernel, [9, 4, 1, 9, 9, 14, 2], 2, method)
    landscape.weigh(np.array([2.0, 0, 1, 1, 3, 1, 1]))
    own = replace(point.observation, priors=replace(point.observation.priors, weights=np.linspace(0.5, 3, 5)))
    chart = Chart(landscape.at(own, point.processes), landscape.totals, kernel, landscape.limits)
    place = np.random.default_rng(0).normal(0, 0.2, chart.size)
    rises = [
        landscape.at(*chart.place(place + step)).elbo - landscape.at(*chart.place(place - step)).elbo
        for step in 1e-5 * np.eye(chart.size)
    ]
    assert np.allclose(chart.gradient(place, landscape.at(*chart.place(place))), np.array(rises) / 2e-5, atol=1e-5)


@pytest.mark.parametrize("method", ["time", "frequency"])
def test_a_trial_that_counts_twice_equals_two_copies(method):
    landscape, point = random_point("rbf", [9, 4, 1, 9, 9, 14, 2], 3, method)
    counts, groups = [2, 0, 1, 1, 3, 1, 1], landscape.groups
    landscape.weigh(np.array(counts, float))
    copies = {name: [groups[name][trial] for trial in np.repeat(range(7), counts)] for name in groups.names}
    other = vb.mdlag.MDLAG().landscape(vb.mdlag.prepare(copies), 3, method)
    place = point.observation, point.processes
    assert landscape.at(*place).elbo == pytest.approx(other.at(*place).elbo, abs=1e-8)


@given(seed=st.integers(0, 10**6))
def test_gaps_are_integrated_out_sample_by_sample(seed):
    random = np.random.default_rng(seed)
    values = random.normal(size=(12, 5))
    values[[0, 1, 1, 5, 7, 7, 7], [0, 0, 3, 4, 0, 1, 2]] = np.nan
    landscape = Static(vb.gfa.prepare(latent_cases.split(values, [3, 2])), 2)
    own = landscape._around(random.normal(size=(5, 2)), random.normal(size=5), random.uniform(0.5, 2, 5))
    moments, evidence = own.loadings[:, :, None] * own.loadings[:, None] + own.spreads[..., None] * np.eye(2), 0.0
    for sample in values:
        weights = own.precisions * ~np.isnan(sample)
        precision = np.eye(2) + np.tensordot(weights, moments, 1)
        inputs = (weights * np.nan_to_num(sample - own.offsets)) @ own.loadings
        evidence += (inputs @ np.linalg.solve(precision, inputs) - np.linalg.slogdet(precision)[1]) / 2
    assert landscape.at(own).statistics.evidence == pytest.approx(evidence, abs=1e-9)


def authors_fit(file, model, groups):
    """Their posterior, in which each feature is a cohort with its own covariance."""
    means = file["fit_C_mean"]
    features, flat = len(means), np.full(len(means), 1e-12)
    observation = Observation(
        Cohorts(np.arange(features), groups.group_of_feature),
        Priors(flat, flat[: len(groups.sizes)], flat, np.ones(features)),
        means,
        np.linalg.cholesky(file["fit_C_moment"] - means[:, :, None] * means[:, None]),
        np.ones_like(means),
        file["fit_d_mean"],
        file["fit_d_var"],
        file["fit_phi_a"] / file["fit_phi_b"],
    )
    fields = {"free_energy": np.nan, "status": vb.Status.STORED, "reason": "", "kept": "", "trace": np.zeros(0)}
    fields |= {"model": model, "data": groups, "observation": observation, "latent_trace": np.zeros(0)}
    if "fit_tau_ms" not in file:
        return vb.gfa.GFAFit(**fields)
    processes = Processes(file["fit_tau_ms"] / 20, np.zeros(means.shape[1]), file["fit_delay_ms"] / 20)
    return vb.mdlag.MDLAGFit(processes=processes, **fields)


def in_one_cohort_per_group(own):
    """The same sums over each group's features, which is all that the latents see."""
    members, weights = own.cohorts.in_group, own.precisions
    covariances = np.tensordot(members, own.covariance_sums(weights), 1) / (members @ weights)[:, None, None]
    cohorts = Cohorts(own.cohorts.group, np.arange(len(members)))
    return replace(own, cohorts=cohorts, axes=np.linalg.cholesky(covariances))


@pytest.mark.parametrize("name", ["gfa_demo", "mdlag_demo", "mdlag_sim1", "mdlag_v1v2"])
def test_the_authors_parameters_give_their_results(reference, name):
    file = np.load(reference / "latents" / f"{name}.npz")
    model = vb.gfa.GFA() if name == "gfa_demo" else vb.mdlag.MDLAG(bin_width=20.0)
    data, scored = (
        latent_cases.recording(reference) if "v1v2" in name else [latent_cases.stored(reference, name).groups] * 2
    )
    fit = authors_fit(file, model, model.prepare(data))
    grouped = replace(fit, observation=in_one_cohort_per_group(fit.observation))
    if name == "gfa_demo":
        landscape, means = Static(fit.data, fit.latent_count), fit.latents()
        lowest, highest = file["fit_elbo"] - 1e-6, file["fit_elbo"] + 1e-6
    else:
        landscape = model.landscape(fit.data, fit.latent_count, "time")
        means = np.stack(list(grouped.latents(scored).values()), axis=2)[:3]
        lowest, highest = file["fit_elbo"], file["fit_elbo_continued"][0]
    evidence = landscape.at(grouped.observation, getattr(fit, "processes", None)).statistics.evidence
    assert lowest <= bound.elbo(fit.observation, landscape.totals, evidence) <= highest
    assert np.abs(means - file["fit_x_mean"]).max() < 1e-8
    assert grouped.score(scored) == pytest.approx(file["fit_lgo_r2"], abs=1e-10)
    assert np.allclose(fit.shared_variance.T, file["fit_shared_variance"], atol=1e-9)
    assert np.allclose(fit.signal_to_noise, file["fit_snr"])
    assert (file["fit_significant"] == fit.involvement.T).all(axis=None)
