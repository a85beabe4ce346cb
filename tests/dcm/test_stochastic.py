from functools import cache

import jax
import numpy as np
import pytest
from scipy.linalg import expm, solve_continuous_lyapunov
from scipy.stats import Covariance, multivariate_normal

import vbjax as vb
from tests.dcm import independent
from tests.support import INPUTS, REGIONS, TRUTH, events, network
from vbjax.dcm.priors import parameter_prior
from vbjax.dcm.tasks import DCMTasks

MODEL = network(stochastic=True)
VALUES = parameter_prior(MODEL).mean | TRUTH
STATE_PRECISION, NOISE_SD = 4000.0, 0.1


def design(scans):
    return vb.dcm.design(REGIONS, scans, 2.0, events(scans + 10), inputs=INPUTS)


def system(u):
    """The rates of (z, s, f, v, q) and of a last state that is always 1."""

    def rates(x):
        vascular = independent.vascular(VALUES, x[:3], x[3:].reshape(4, 3), full=False)
        return np.r_[independent.neural(VALUES, u, x[:3], two_state=False), np.ravel(vascular)]

    drive = rates(np.zeros(15))
    return np.pad(np.column_stack([*(rates(unit) - drive for unit in np.eye(15)), drive]), [(0, 1), (0, 0)])


def bin_by_bin(data):
    """Each bin's transition and noise covariance, by Van Loan's method, and the covariance at rest."""
    diffusion = np.diag(np.arange(16) < 3) / STATE_PRECISION

    @cache
    def one(u):
        rates = system(np.array(u))
        both = expm(np.block([[-rates, diffusion], [0 * rates, rates.T]]) * data.bin_width)
        return both[16:, 16:].T, both[16:, 16:].T @ both[:16, 16:]

    at_rest = solve_continuous_lyapunov(system(np.zeros(2))[:15, :15], -diffusion[:15, :15])
    return [one(tuple(u)) for u in data.input_matrix], np.pad(at_rest, (0, 1))


def test_the_filter_gives_the_density_of_one_dense_gaussian():
    run = design(30)
    transitions, covariance = bin_by_bin(run)
    mean, means, joint = np.eye(16)[-1], [], np.zeros((30, 16, 30, 16))
    earlier = np.zeros((0, 16, 16))  # the state's covariance with those at the scans so far
    for index, (flow, spread) in enumerate(transitions):
        if index % 16 == 7:
            earlier, scan = np.concatenate([earlier, covariance[None]]), len(means)
            joint[scan, :, : scan + 1], joint[: scan + 1, :, scan] = earlier.swapaxes(0, 1), earlier.swapaxes(1, 2)
            means.append(mean)
        mean, covariance, earlier = flow @ mean, flow @ covariance @ flow.T + spread, flow @ earlier

    def bold(states):
        return independent.signal(VALUES, states[..., 9:12], states[..., 12:15])

    means = np.array(means)
    slopes = bold(means[:, None] + 1e-20j * np.eye(16)).imag / 1e-20
    covariance = np.einsum("tir,tiuj,ujs->trus", slopes, joint, slopes).reshape(90, 90) + NOISE_SD**2 * np.eye(90)
    covariance += 1e8 * np.kron(np.ones((30, 30)), np.eye(3))

    runs = vb.simulate(MODEL, TRUTH, [run, run], precision=NOISE_SD**-2, state_precision=STATE_PRECISION)
    runs[1] = runs[1].replace(observations={"bold": np.where(np.arange(90).reshape(30, 3) % 7, runs[1].bold, np.nan)})
    expected = 0
    for errors in ((own.bold - bold(means)).ravel() for own in runs):
        seen = ~np.isnan(errors)
        root = np.linalg.cholesky(covariance[np.ix_(seen, seen)])
        expected += multivariate_normal(cov=Covariance.from_cholesky(root)).logpdf(errors[seen])

    task = DCMTasks()(MODEL, runs)
    logs = np.log([*[NOISE_SD**-2] * 3, STATE_PRECISION]) - task.nuisance.vector
    point = np.r_[(task.prior.layout.join(VALUES) - task.prior.vector)[task.prior.free], logs]
    point, problem = np.pad(point, (0, len(task.problem.variances) - len(point))), task.problem
    found = jax.jit(type(problem.predictor).predict)(problem.predictor, point, problem.design)
    assert float(found.value) == pytest.approx(expected, abs=2e-3)


def independently_simulated(data, seed):
    random, (transitions, at_rest) = np.random.default_rng(seed), bin_by_bin(data)
    roots = {id(spread): np.linalg.eigh(spread) for _, spread in transitions}
    path = [random.multivariate_normal(np.eye(16)[-1], at_rest)]
    for flow, spread in transitions:
        sizes, directions = roots[id(spread)]
        path.append(flow @ path[-1] + directions @ (np.sqrt(abs(sizes)) * random.normal(size=16)))
    states = np.array(path)[7::16]
    bold = independent.signal(VALUES, states[:, 9:12], states[:, 12:15]) + random.normal(0, NOISE_SD, (data.steps, 3))
    return data.replace(observations={"bold": bold}), states[:, :3]


def test_states_connections_and_both_kinds_of_noise_are_recovered(tmp_path):
    runs, activity = zip(*(independently_simulated(design(160), seed) for seed in range(8)), strict=True)
    fits = list(vb.fit_many(MODEL, runs).fits("model").values())
    truth = np.r_[fits[0].prior.layout.join(VALUES)[fits[0].prior.free], np.log([*[NOISE_SD**-2] * 3, STATE_PRECISION])]
    means = np.array([np.r_[fit.posterior.vector[fit.posterior.free], fit.nuisance.vector] for fit in fits])
    sds = np.sqrt([np.r_[np.diag(fit.posterior.covariance), np.diag(fit.nuisance.covariance)] for fit in fits])
    for part in slice(0, 9), slice(-4, None):  # the connections, and the precisions
        assert np.mean((abs(means - truth) < 1.6449 * sds)[:, part]) > 0.8
    assert sds[:, -4:].max() < 0.25
    errors = np.array([fit.states for fit in fits]) - activity
    assert (errors.std(axis=(0, 1)) < 0.55 * np.std(activity, axis=(0, 1))).all()
    assert np.mean(abs(errors) < 1.6449 * np.array([fit.state_sd for fit in fits])) == pytest.approx(0.9, abs=0.05)

    fit, data = fits[0], runs[0]
    assert fit.summary().loc["B[V5,V1,attention]", "lower"] > 0
    np.testing.assert_allclose([*fit.precisions, fit.state_noise.value], np.exp(fit.nuisance.vector))
    assert fit.free_energy > vb.fit(network(), data).free_energy + 10
    assert not vb.diagnose(fit).flags.keys() - {"correlated_regions"}
    assert vb.reduce(fit, {"unmodulated": ["B"]}).relative["unmodulated"] < -3
    vb.save(fit, tmp_path / "fit.nc")
    np.testing.assert_array_equal(vb.load(tmp_path / "fit.nc").states, fit.states)


def test_simulated_fluctuations_have_the_stationary_variance_without_any_input():
    model = vb.dcm.DCM(REGIONS, ["V1 <-> V5", "V5 <-> SPC"], stochastic=True)
    rest = vb.dcm.design(REGIONS, 4000, 2.0)
    bold = vb.simulate(model, {"A": TRUTH["A"]}, rest, precision=np.inf, state_precision=STATE_PRECISION).bold
    states = np.random.default_rng(0).multivariate_normal(np.zeros(16), bin_by_bin(design(30))[1], 20_000)
    np.testing.assert_allclose(
        bold.std(axis=0), independent.signal(VALUES, states[:, 9:12], states[:, 12:15]).std(axis=0), rtol=0.08
    )


def test_what_a_stochastic_model_cannot_take_is_refused():
    with pytest.raises(vb.UnsupportedModelError, match="stochastic=True cannot be combined with a prior on 'autocorr"):
        MODEL.with_priors({"autocorrelation": 0.3})
    with pytest.raises(ValueError, match="needs a DCM with stochastic=True"):
        vb.simulate(network(), TRUTH, design(30), state_precision=1.0)
