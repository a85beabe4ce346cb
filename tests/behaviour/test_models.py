"""Each ready model against a likelihood written separately in NumPy, and against simulated truth."""

import jax
import numpy as np
import pytest
from scipy import integrate, special

import vbjax as vb
from vbjax import behaviour

RANDOM, TRIALS = np.random.default_rng(0), 1000


def choice_probability(logit, choice, lapse=0.0):
    return lapse / 2 + (1 - lapse) * special.expit(np.where(choice == 1, logit, -logit))


def q_likelihood(p, data):
    values, found = np.zeros(3), []
    for choice, reward in zip(data["choice"].astype(int), data["reward"], strict=True):
        lapse, error = p.get("lapse", 0), reward - values[choice]
        found.append(lapse / 3 + (1 - lapse) * special.softmax(p["beta"] * values)[choice])
        values[choice] += p.get("rate", p.get("rate_positive" if error > 0 else "rate_negative")) * error
    return found


def discounting_likelihood(discount):
    def likelihood(p, d):
        later, sooner = (d[f"amount_{when}"] * discount(p["k"] * d[f"delay_{when}"]) for when in ("later", "sooner"))
        return choice_probability(p["beta"] * (later - sooner), d["choice"])

    return likelihood


def prospect_likelihood(p, d):
    up, down = (np.exp(-((-np.log(q)) ** p["weighting"])) for q in (d["probability"], 1 - d["probability"]))
    value = up * d["gain"] ** p["curvature"] - down * p["loss_aversion"] * d["loss"] ** p["curvature"]
    return choice_probability(p["beta"] * value, d["choice"])


def psychometric_likelihood(p, d):
    return choice_probability((d["stimulus"] - p["threshold"]) / p["width"], d["choice"], p["lapse"])


def hgf_likelihood(p, data):
    """In precisions, with the unit-square sigmoid as the response model."""
    mu2, pi2, mu3, pi3, found = 0.0, 10.0, 1.0, 1.0, []
    for outcome, choice in zip(data["outcome"], data["choice"], strict=True):
        m = special.expit(mu2)
        found.append((m if choice else 1 - m) ** p["beta"] / (m ** p["beta"] + (1 - m) ** p["beta"]))
        v = np.exp(mu3 + p["omega"])
        pihat2, pihat3 = 1 / (1 / pi2 + v), 1 / (1 / pi3 + np.exp(p["meta_omega"]))
        r, pi2 = (v - 1 / pi2) * pihat2, pihat2 + m * (1 - m)
        new, w = mu2 + (outcome - m) / pi2, v * pihat2
        delta = (1 / pi2 + (new - mu2) ** 2) * pihat2 - 1
        pi3 = pihat3 + w * (w + r * delta) / 2
        mu2, mu3 = new, mu3 + w * delta / (2 * pi3)
    return found


def diffusion_likelihood(p, data):
    """By the method of images alone, with far more terms than it needs."""
    choice, time = data["response"].T
    drift = (p["drift"] + p["drift_slope"] * data["coherence"]) * np.where(choice, -1, 1)
    start, t = p["boundary"] * np.where(choice, 1 - p["bias"], p["bias"]), np.maximum(time - p["non_decision"], 1e-12)
    images = start + 2 * p["boundary"] * np.arange(-60, 61)[:, None]
    density = (
        (images * np.exp(-(images**2) / (2 * t))).sum(0)
        / np.sqrt(2 * np.pi * t**3)
        * np.exp(-drift * start - drift**2 * t / 2)
    )
    return (1 - p.get("lapse", 0)) * density + p.get("lapse", 0) * np.exp(-time) / 2


def pay(u, key):
    return {"reward": jax.random.bernoulli(key, u["chances"][u["choice"]])}


BANDIT = {"chances": np.repeat(RANDOM.dirichlet([0.7] * 3, TRIALS // 25), 25, axis=0)}
OFFERS = {
    "amount_sooner": RANDOM.uniform(5, 15, TRIALS),
    "delay_sooner": RANDOM.choice([0, 7], TRIALS),
    "amount_later": RANDOM.uniform(10, 40, TRIALS),
    "delay_later": RANDOM.uniform(8, 100, TRIALS),
}
GAMBLES = {
    "gain": RANDOM.integers(0, 40, TRIALS),
    "loss": RANDOM.integers(0, 20, TRIALS),
    "probability": RANDOM.uniform(0.05, 0.95, TRIALS),
}
OUTCOMES = {"outcome": RANDOM.random(TRIALS) < np.repeat(np.resize([0.85, 0.15], TRIALS // 40), 40)}
MOTION = {"coherence": RANDOM.choice([-1, -0.3, 0.3, 1], TRIALS)}
DIFFUSION = {"drift": 0.3, "drift_slope": 1.5, "boundary": 1.6, "bias": 0.4, "non_decision": 0.2}
CASES = {
    "q": (behaviour.q_learning(3), {"rate": 0.3, "beta": 5}, BANDIT, q_likelihood),
    "q two rates": (
        behaviour.q_learning(3, rates=2, lapse=True),
        {"rate_positive": 0.5, "rate_negative": 0.15, "beta": 8, "lapse": 0.1},
        BANDIT,
        q_likelihood,
    ),
    "hyperbolic": (
        behaviour.delay_discounting(),
        {"k": 0.03, "beta": 0.5},
        OFFERS,
        discounting_likelihood(lambda x: 1 / (1 + x)),
    ),
    "exponential": (
        behaviour.delay_discounting("exponential"),
        {"k": 0.01, "beta": 0.5},
        OFFERS,
        discounting_likelihood(lambda x: np.exp(-x)),
    ),
    "prospect": (
        behaviour.prospect_theory(True),
        {"curvature": 0.8, "loss_aversion": 2, "beta": 1, "weighting": 0.65},
        GAMBLES,
        prospect_likelihood,
    ),
    "psychometric": (
        behaviour.psychometric(400, 800, lapse=True),
        {"threshold": 550, "width": 20, "lapse": 0.08},
        {"stimulus": RANDOM.uniform(400, 800, TRIALS)},
        psychometric_likelihood,
    ),
    "hgf": (
        behaviour.hierarchical_gaussian_filter(),
        {"omega": -2.2, "meta_omega": -6, "beta": 2},
        OUTCOMES,
        hgf_likelihood,
    ),
    "diffusion": (behaviour.drift_diffusion("coherence"), DIFFUSION, MOTION, diffusion_likelihood),
    "diffusion lapse": (
        behaviour.drift_diffusion("coherence", lapse=True),
        DIFFUSION | {"lapse": 0.06},
        MOTION,
        diffusion_likelihood,
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_model_recovers_its_parameters_and_has_the_independent_likelihood(name):
    model, truth, inputs, likelihood = CASES[name]
    data = vb.simulate(model, truth, vb.Data({}, inputs), seed=1, feedback=pay if inputs is BANDIT else None)
    fit = vb.fit(model, data)
    table = fit.summary(level=0.999)
    for parameter, value in truth.items():
        assert table.lower[parameter] < value < table.upper[parameter]
        assert parameter == "meta_omega" or fit.posterior.sd[parameter] < 0.5 * fit.prior.sd[parameter]
    (pointwise,) = fit.log_likelihood.values()
    np.testing.assert_allclose(pointwise, np.log(likelihood(table["median"].to_dict(), data)), atol=1e-8)


@pytest.mark.parametrize("prediction", [(0.0, 1.0, 0.5, 0.2), (2.5, 2.0, 0.3, 0.1), (-1.0, 0.7, 0.8, 0.3, 0.2)])
def test_the_wiener_density_integrates_to_its_moments(prediction):
    source, prediction, times = behaviour.Wiener(), np.array(prediction), np.linspace(0, 30, 60001)
    lower, upper = (
        np.exp(source.log_likelihood(prediction, np.column_stack([0 * times + side, times]))) for side in (0, 1)
    )
    moments = [integrate.simpson(values, x=times) for values in (lower + upper, upper, times * (lower + upper))]
    np.testing.assert_allclose(moments, [1, *source.expectation(prediction)], atol=2e-4)


def test_a_lapse_never_picks_an_option_that_is_not_offered():
    model = vb.Model(
        observe=lambda x, p, u: {"choice": np.array([30, 0, -np.inf]) + p["w"]},
        priors={"w": 0},
        sources={"choice": vb.Categorical()},
    )
    predicted = vb.predict(behaviour.with_lapse(model), {"lapse": 0.2}, vb.Data({"choice": [0]}))
    np.testing.assert_allclose(predicted["choice"], [[0.9, 0.1, 0]], atol=1e-12)


def test_a_ready_model_is_saved_by_name_until_it_is_changed(tmp_path):
    model = behaviour.q_learning(rates=2, options=["left", "right"])
    data = vb.Data({"choice": ["left", "right", None, "left"]}, {"reward": [1, 0, np.nan, 1]})
    vb.save(fit := vb.fit(model, data), tmp_path / "fit.nc")
    loaded = vb.load(tmp_path / "fit.nc")
    assert vb.fit(loaded.model, data).free_energy == fit.free_energy
    assert "'left' is arm 0" in repr(loaded)
    assert model.with_priors(beta=1).recipe is None


@pytest.mark.parametrize(
    ("model", "observations", "inputs", "message"),
    [
        (behaviour.drift_diffusion(), {"choice": [0, 1], "rt": [450, 600]}, {}, "in seconds"),
        (behaviour.drift_diffusion(), {"choice": [0, 1], "rt": [0.4, 0]}, {}, "positive response times.*step 1"),
        (behaviour.hierarchical_gaussian_filter(), {"choice": [0, 1]}, {"outcome": [1, 2]}, "'outcome' must be 0 or 1"),
        (
            behaviour.prospect_theory(),
            {"choice": [0, 1]},
            {"gain": [1, 2], "loss": [1, 2], "probability": [50, 50]},
            "from 0 to 1",
        ),
    ],
)
def test_inputs_in_the_wrong_units_are_refused(model, observations, inputs, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(model, vb.Data(observations, inputs))
