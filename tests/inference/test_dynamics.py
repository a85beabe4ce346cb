"""Differential equations, runs, state noise, discrete sources and feedback."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import special, stats

import vbjax as vb
from vbjax.inference import batching, compilation


def decay(**options):
    return vb.Model(
        observe=lambda x, p, u: {"y": x},
        evolve=vb.ode(lambda x, p, u: u["drive"] - p["rate"] * x, dt=0.5, substeps=4, fine_inputs=["drive"], **options),
        initial=lambda p: p["start"],
        priors={"rate": dist.LogNormal(0, 1), "start": dist.Normal(0, 3)},
        sources={"y": vb.Gaussian(1e4)},
    )


@pytest.mark.parametrize(("method", "tolerance"), [("euler", 0.2), ("rk4", 1e-4), ("adaptive", 1e-7)])
def test_an_ode_follows_its_closed_form_and_is_recovered(method, tolerance):
    drive, exact = np.random.default_rng(0).normal(size=(30, 4)), [2.0]
    for value in drive.ravel():
        exact.append(value / 1.5 + (exact[-1] - value / 1.5) * np.exp(-1.5 * 0.125))
    data, model = vb.Data({"y": exact[:-1:4]}, {"drive": drive}), decay(method=method)
    np.testing.assert_allclose(vb.predict(model, {"rate": 1.5, "start": 2}, data)["y"], data["y"], atol=tolerance)
    np.testing.assert_allclose(vb.fit(model, data).summary()["median"], [1.5, 2], atol=max(tolerance, 1e-3))
    before = compilation._compile.cache_info().misses
    vb.fit(model, data)
    assert compilation._compile.cache_info().misses == before


def test_a_fine_input_needs_a_value_for_each_micro_step():
    with pytest.raises(ValueError, match=r"'drive' has shape \(\) at each step; expected \(4, ...\)"):
        vb.fit(decay(), vb.Data({"y": [1.0]}, {"drive": [1.0]}))


def leak(**options):
    defaults = {"sources": {"y": vb.Gaussian(4)}, "priors": {"keep": vb.LogitNormal(0, 1), "base": dist.Normal(0, 1)}}
    return vb.Model(
        observe=lambda x, p, u: {"y": x + p["base"]},
        evolve=lambda x, p, u: p["keep"] * x + u["push"],
        initial=0.0,
        **defaults | options,
    )


def pushes(steps, seed=0):
    return vb.Data({}, {"push": np.random.default_rng(seed).normal(size=steps)})


@pytest.mark.parametrize("state_precision", [None, 3.0])
def test_runs_with_nothing_shared_are_separate_fits(state_precision):
    model = leak(per_run=["keep", "base"], state_precision=state_precision)
    runs = vb.simulate(model, {"keep": [0.3, 0.8], "base": [-1, 1]}, [pushes(25), pushes(60, 1)])
    joint, separate = vb.fit(model, runs), [vb.fit(model, run) for run in runs]
    assert joint.free_energy == pytest.approx(sum(fit.free_energy for fit in separate), abs=1e-5)
    np.testing.assert_allclose(
        joint.posterior.mean["keep"], [fit.posterior.mean["keep"] for fit in separate], atol=1e-5
    )
    np.testing.assert_allclose(joint.states, np.concatenate([fit.states for fit in separate]), atol=1e-5)


def test_subjects_with_different_runs_share_a_batch():
    model, truth = leak(per_run=["base"]), {"keep": 0.5, "base": 0.3}
    data = [
        vb.simulate(model, truth, [pushes(steps, steps) for steps in lengths])
        for lengths in ([20], [40, 9], [15, 15, 30])
    ]
    expected = [vb.fit(model, runs).free_energy for runs in data]
    np.testing.assert_allclose(vb.fit_many(model, data).free_energy["model"], expected, atol=1e-7)


def test_vanishing_state_noise_gives_the_deterministic_evidence():
    data = vb.simulate(leak(), {"keep": 0.7, "base": 0.5}, pushes(80))
    assert vb.fit(leak(state_precision=1e10), data).free_energy == pytest.approx(
        vb.fit(leak(), data).free_energy, abs=1e-5
    )


@pytest.mark.parametrize("noisy", [True, False])
def test_the_evidence_tells_whether_there_is_state_noise(noisy):
    stochastic, deterministic = (
        leak(sources={"y": vb.Gaussian()}, state_precision=own) for own in (dist.LogNormal(1, 2), None)
    )
    data = vb.simulate(
        stochastic, {"keep": 0.8, "base": 0.5}, pushes(400), precision=4, state_precision=3 if noisy else np.inf
    )
    fit = vb.fit(stochastic, data)
    assert (fit.free_energy > vb.fit(deterministic, data).free_energy) == noisy
    if noisy:
        row = fit.summary(level=0.99).loc["state_precision"]
        assert row.lower < 3 < row.upper < 6


def test_state_noise_with_mixed_sources_matches_a_grid_smoother():
    logits = np.array([1.0, 0, -1])
    model = vb.Model(
        observe=lambda x, p, u: {"yes": 1.5 * x, "level": x, "kind": x * logits},
        evolve=lambda x, p, u: 0.9 * x,
        initial=0.0,
        state_precision=5.0,
        sources={"yes": vb.Bernoulli(), "level": vb.Gaussian(2), "kind": vb.Categorical()},
    )
    time = np.arange(120)
    template = {
        name: np.where(time % every == 0, 0.0, np.nan) for name, every in (("yes", 1), ("level", 4), ("kind", 3))
    }
    data = vb.simulate(model, {}, vb.Data(template), seed=2)
    fit, grid = vb.fit(model, data), np.linspace(-6, 6, 601)
    transition, likelihoods = stats.norm(0.9 * grid[:, None], 5**-0.5).pdf(grid) * 0.02, np.ones((120, 601))
    for step, (yes, level, kind) in enumerate(zip(*data.observations.values(), strict=True)):
        likelihoods[step] *= special.expit((2 * yes - 1) * 1.5 * grid)
        likelihoods[step] *= 1 if np.isnan(level) else stats.norm(grid, 2**-0.5).pdf(level)
        likelihoods[step] *= 1 if np.isnan(kind) else special.softmax(np.outer(grid, logits), axis=1)[:, int(kind)]
    forward, backward = [np.eye(601)[300] * likelihoods[0]], [np.ones(601)]
    for step in range(1, 120):
        forward.append(forward[-1] @ transition * likelihoods[step])
        backward.insert(0, transition @ (likelihoods[-step] * backward[0]))
    posterior = np.multiply(forward, backward) / forward[-1].sum()
    mean = posterior @ grid
    sd = np.sqrt(posterior @ grid**2 - mean**2)[1:]
    assert fit.free_energy == pytest.approx(np.log(forward[-1].sum()), abs=1)
    assert (abs(fit.states - mean)[1:] / sd).max() < 0.3
    np.testing.assert_allclose(fit.state_sd[1:], sd, rtol=0.1)


def learner():
    return vb.Model(
        observe=lambda x, p, u: {"choice": p["beta"] * (x[1] - x[0])},
        evolve=lambda x, p, u: x.at[u["arm" if "arm" in u else "choice"]].add(
            p["rate"] * (u["reward"] - x[u["choice"]])
        ),
        initial=jnp.zeros(2),
        priors={"rate": vb.LogitNormal(0, 1), "beta": dist.LogNormal(0, 1)},
        sources={"choice": vb.Bernoulli()},
    )


def test_an_agent_plays_a_task_through_feedback_and_is_never_replayed_silently():
    def pay(u, key):
        return {"reward": jax.random.bernoulli(key, u["chances"][u["choice"]])}

    truth, task = {"rate": 0.2, "beta": 6}, vb.Data({}, {"chances": np.tile([0.1, 0.9], (600, 1))})
    played = vb.simulate(learner(), truth, task, feedback=pay)
    assert played["choice"].mean() > 0.9
    assert played["reward"][played["choice"] == 1].mean() == pytest.approx(0.9, abs=0.04)
    with pytest.warns(UserWarning, match="'reward' is replayed"):
        vb.simulate(learner(), truth, played)


@pytest.mark.parametrize(
    ("choices", "message"),
    [([1, 2, 1], "needs 0 or 1, but it holds 1, 2.*step 1"), (["l", "r", "l"], "the words 'l', 'r'")],
)
def test_raw_codes_are_refused_with_the_values_found(choices, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(learner(), vb.Data({"choice": choices}, {"reward": [1, 0, 1]}))


def test_an_index_out_of_range_is_named_with_its_step():
    good, bad = (
        vb.Data({"choice": [0, 1, 1, 0]}, {"reward": [1, 0, 1, 1], "arm": arms})
        for arms in ([0, 1, 1, 0], [1, 1, 2, 1])
    )
    with pytest.raises(ValueError, match=r"index out of range at step 2 \(arm = 2"):
        vb.fit(learner(), bad)
    with pytest.raises(ValueError, match="step 2 of run 1"):
        vb.fit(learner(), [good, bad])
    with pytest.warns(vb.FitWarning, match="bad, model: .*out of range"):
        assert vb.fit_many(learner(), {"good": good, "bad": bad})["good", "model"].converged


def test_a_state_that_overflows_is_named_with_its_step():
    model = vb.Model(
        observe=lambda x, p, u: {"y": x},
        evolve=lambda x, p, u: p["w"] * x**2,
        initial=10.0,
        priors={"w": dist.Normal(1, 1)},
        sources={"y": vb.Gaussian(1)},
    )
    with pytest.warns(vb.FitWarning, match="the state is not finite at step 9"):
        assert vb.fit(model, vb.Data({"y": np.ones(20)})).status == "failed"


@pytest.mark.timeout(120)
def test_small_models_vectorised_on_many_threads_give_the_separate_fits(monkeypatch):
    monkeypatch.setattr(batching, "_cores", lambda: 8)
    random = np.random.default_rng(0)
    data = [
        vb.Data({"choice": random.integers(0, 2, n)}, {"reward": random.random(n)})
        for n in random.integers(20, 32, 1500)
    ]
    study = vb.fit_many(learner(), data)
    for subject in 0, 700, 1499:
        assert study[subject, "model"].free_energy == pytest.approx(
            vb.fit(learner(), data[subject]).free_energy, abs=1e-8
        )


def test_the_state_noise_behind_choices_matches_a_grid_filter():
    model = vb.Model(
        observe=lambda x, p, u: {"c": x},
        evolve=lambda x, p, u: 0.9 * x,
        initial=0.0,
        sources={"c": vb.Bernoulli()},
        state_precision=dist.LogNormal(0, 2),
    )
    data = vb.simulate(model, {}, vb.Data({"c": np.full(600, np.nan)}), seed=1, state_precision=0.5)
    grid, logs, joint = np.linspace(-30, 30, 241), np.linspace(-3, 2, 21), []
    for log_precision in logs:
        transition = special.softmax(-np.exp(log_precision) * (grid - 0.9 * grid[:, None]) ** 2 / 2, axis=1)
        belief = np.eye(241)[120]
        for choice in data["c"]:
            belief = 2 * belief * special.expit((2 * choice - 1) * grid) @ transition
        joint.append(np.log(belief.sum()) - 600 * np.log(2) + stats.norm(0, 2).logpdf(log_precision))
    weights, fit = special.softmax(joint), vb.fit(model, data)
    mean = weights @ logs
    sd = np.sqrt(weights @ (logs - mean) ** 2)
    assert fit.state_noise.parameters[0] == pytest.approx(mean, abs=0.5 * sd)
    assert np.sqrt(fit.state_noise.parameters[1]) == pytest.approx(sd, rel=0.25)
    assert fit.free_energy == pytest.approx(special.logsumexp(joint, b=0.25), abs=1)


@pytest.mark.parametrize(("states", "classes"), [(2, 3), (4, 3), (6, 6)])
def test_one_choice_updates_a_state_of_any_size_as_sampling_does(states, classes):
    random = np.random.default_rng(0)
    loadings, draws = random.normal(size=(classes, states)) / np.sqrt(states), random.normal(size=(400_000, states))
    model = vb.Model(
        observe=lambda x, p, u: {"c": loadings @ x},
        evolve=lambda x, p, u: x,
        initial=np.zeros(states),
        sources={"c": vb.Categorical()},
        state_precision=1.0,
    )
    fit, weights = vb.fit(model, vb.Data({"c": [np.nan, 1]})), special.softmax(draws @ loadings.T, axis=1)[:, 1]
    assert fit.free_energy == pytest.approx(np.log(weights.mean()), abs=0.01)
    np.testing.assert_allclose(fit.states[1], np.average(draws, 0, weights), atol=0.02)
    np.testing.assert_allclose(fit.state_covariance[1], np.cov(draws.T, aweights=weights), atol=0.05)


def test_feedback_is_checked_too():
    task = vb.Data({}, {"chances": np.ones((20, 1)), "reward": np.ones(20)})
    with pytest.raises(ValueError, match=r"out of range.*choice = 1"):
        vb.simulate(
            learner(), {"rate": 0.2, "beta": 0.1}, task, feedback=lambda u, key: {"reward": u["chances"][u["choice"]]}
        )
    with pytest.warns(UserWarning, match="'reward' is replayed"):
        vb.simulate(learner(), {"rate": 0.2, "beta": 1}, task, feedback=lambda u, key: {"rewrd": 0.0})
