import math
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import vbjax as vb
from tests.support import line, line_data
from vbjax.inference import compilation

GAIN = 1.0
TABLE = np.ones(2000)


def loop_body(_, value):
    return GAIN * value


@jax.jit
def jitted(value):
    return GAIN * value


def static(observe, **priors):
    return vb.Model(observe=observe, priors=priors or {"w": dist.Normal(0, 100)}, sources={"y": vb.Gaussian(4)})


@pytest.mark.parametrize(
    "observe",
    [
        lambda x, p, u: {"y": GAIN * p["w"] * u["x"]},
        lambda x, p, u: {"y": jax.lax.cond(u["x"] < 100, lambda: GAIN * p["w"] * u["x"], lambda: 0.0)},
        lambda x, p, u: {"y": jax.lax.fori_loop(0, 1, loop_body, p["w"] * u["x"])},
        lambda x, p, u: {"y": jitted(p["w"] * u["x"])},
    ],
)
def test_editing_a_global_changes_the_next_fit(observe, monkeypatch):
    model, data = static(observe), line_data()
    before = vb.fit(model, data).posterior.mean["w"]
    monkeypatch.setitem(globals(), "GAIN", 2.0)
    assert vb.fit(model, data).posterior.mean["w"] == pytest.approx(before / 2, rel=1e-5)
    assert vb.fit_many(model, [data])[0, "model"].posterior.mean["w"] == pytest.approx(before / 2, rel=1e-5)


def test_editing_the_middle_of_a_global_array_changes_the_next_fit():
    model, data = static(lambda x, p, u: {"y": (p["w"] * u["x"] * TABLE)[1000]}), line_data()
    before = vb.fit(model, data).posterior.mean["w"]
    TABLE[1000] *= 2
    assert vb.fit(model, data).posterior.mean["w"] == pytest.approx(before / 2, rel=1e-5)


def test_new_data_and_new_prior_values_compile_nothing():
    vb.fit(line(), line_data())
    before = compilation._compile.cache_info().misses
    vb.fit(line(dist.Gamma(1, 1), slope=dist.Normal(1, 5)), line_data(seed=1, steps=27))
    assert compilation._compile.cache_info().misses == before


@pytest.mark.parametrize(
    ("observe", "error", "message"),
    [
        (lambda x, p, u: {"y": p["w"] * jnp.ones(3)}, ValueError, r"shape \(3,\) for 'y'; expected \(\)"),
        (lambda x, p, u: {"z": p["w"]}, ValueError, "keys 'y', but returned the keys 'z'"),
        (lambda x, p, u: p["w"], ValueError, "must return a dict"),
        (lambda x, p, u: {"y": p["W"]}, ValueError, "Unknown parameter 'W' in observe.*Did you mean 'w'"),
        (lambda x, p, u: {"y": u["y"]}, ValueError, "Unknown input 'y' in observe"),
        (lambda x, p, u: {"y": np.exp(p["w"])}, TypeError, "pure JAX"),
        (lambda x, p, u: {"y": math.exp(p["w"])}, TypeError, "pure JAX"),
        (lambda x, p, u: {"y": 1.0 if p["w"] > 0 else 0.0}, TypeError, "pure JAX"),
    ],
)
def test_a_faulty_function_is_explained(observe, error, message):
    with pytest.raises(error, match=message):
        vb.fit(static(observe), line_data())


def tracker(evolve=lambda x, p, u: x + p["rate"] * (u["y"] - x)):
    return vb.Model(
        observe=lambda x, p, u: {"y": x},
        evolve=evolve,
        initial=0.0,
        priors={"rate": vb.LogitNormal(0, 1)},
        sources={"y": vb.Gaussian(1.0)},
    )


def test_evolve_must_keep_the_states_shape():
    with pytest.raises(ValueError, match=r"evolve returned shape \(2,\); expected \(\)"):
        vb.fit(tracker(lambda x, p, u: x * jnp.ones(2)), vb.Data({"y": [1.0, 2.0]}))


def test_the_model_observes_then_moves_and_holds_its_state_over_a_gap():
    data = vb.Data({"y": [2.0, np.nan, 3.0, 1.0]})
    np.testing.assert_allclose(vb.predict(tracker(), {"rate": 0.5}, data)["y"], [0, 1, 1, 2])
    fit = vb.fit(tracker(), data)
    assert fit.held_steps == 1
    assert fit.states[1] == fit.states[2] != 0


def test_simulation_feeds_its_draws_to_evolve_and_is_recovered():
    drawn = vb.simulate(tracker(), {"rate": 0.3}, vb.Data({"y": np.full(2000, np.nan)}), seed=1)
    assert np.std(drawn["y"] - vb.predict(tracker(), {"rate": 0.3}, drawn)["y"]) == pytest.approx(1, abs=0.05)
    assert vb.fit(tracker(), drawn).summary().loc["rate", "mean"] == pytest.approx(0.3, abs=0.04)


def test_a_fresh_process_gets_float64_and_a_private_cache(tmp_path):
    script = (
        "import sys, vbjax as vb; assert 'jax' not in sys.modules\n"
        "import jax; assert jax.numpy.zeros(1).dtype == 'float64'\n"
        "from tests.support import line, line_data; vb.fit(line(), line_data())\n"
        "print(jax.config.jax_compilation_cache_dir)"
    )
    environment = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    environment |= {"XDG_CACHE_HOME": str(tmp_path), "HOME": str(tmp_path)}
    folder = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True, check=True)
    assert folder.stdout.startswith(str(tmp_path))
    assert list(tmp_path.rglob("*-cache"))


def test_a_loop_whose_length_is_an_input():
    def observe(x, p, u):
        return {"y": jax.lax.while_loop(lambda s: s[0] < u["n"], lambda s: (s[0] + 1, s[1] + p["a"]), (0, 0.0))[1]}

    model = vb.Model(observe=observe, priors={"a": vb.Normal(0, 10)}, sources={"y": vb.Gaussian(100.0)})
    fit = vb.fit(model, vb.Data({"y": 0.5 * np.arange(6)}, {"n": np.arange(6)}))
    assert fit.posterior.mean["a"] == pytest.approx(0.5, abs=1e-4)
