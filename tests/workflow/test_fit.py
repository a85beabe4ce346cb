import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest

import vbjax as vb
from tests.support import line, line_data, network, recording

TIME = np.linspace(0, 6, 30)
WAVE = vb.Data({"y": np.sin(2.5 * TIME)}, inputs={"t": TIME})


def wave(observe=lambda x, p, u: {"y": jnp.sin(p["frequency"] * u["t"])}):
    return vb.Model(observe=observe, priors={"frequency": dist.Normal(0.5, 2)}, sources={"y": vb.Gaussian(25)})


def test_several_starts_escape_a_local_mode_repeatably():
    single, several = vb.fit(wave(), WAVE), vb.fit(wave(), WAVE, starts=24, seed=3)
    assert several.free_energy > single.free_energy + 100
    assert several.posterior.mean["frequency"] == pytest.approx(2.5, abs=1e-3)
    assert vb.fit(wave(), WAVE, starts=24, seed=3).free_energy == several.free_energy


def test_a_start_in_natural_units_chooses_the_mode():
    assert vb.fit(wave(), WAVE, start={"frequency": 2.4}).posterior.mean["frequency"] == pytest.approx(2.5, abs=1e-3)
    with pytest.raises(ValueError, match=r"'slope' in start is -1.*range"):
        vb.fit(line(slope=dist.LogNormal(0, 1)), line_data(), start={"slope": -1})


def test_a_warm_start_from_the_answer_stays_there():
    cold = vb.fit(network(), recording(), search="mode")
    warm = vb.fit(network(), recording(), search="mode", start=cold)
    assert warm.iterations <= 2 < cold.iterations
    assert warm.free_energy == pytest.approx(cold.free_energy, abs=0.01)


def test_the_iteration_limit_is_a_status_and_a_warning():
    with pytest.warns(vb.FitWarning, match="after 3 iterations"):
        fit = vb.fit(wave(), WAVE, max_iterations=3)
    assert (fit.status, fit.converged, fit.iterations) == ("iteration_limit", False, 3)


def test_a_failed_fit_offers_no_number_and_names_the_step():
    with pytest.warns(vb.FitWarning, match="'y' is not finite at step 5"):
        fit = vb.fit(wave(lambda x, p, u: {"y": p["frequency"] * jnp.log(1 - u["t"])}), WAVE)
    assert fit.status == "failed"
    assert np.isnan([fit.free_energy, *fit.posterior.vector, *fit.summary().to_numpy().ravel()]).all()


@pytest.mark.parametrize("search", ["mode", "spm"])
def test_steps_into_an_undefined_region_are_rejected(search):
    model = vb.Model(
        observe=lambda x, p, u: {"y": jnp.log(p["w"])}, priors={"w": dist.Normal(1, 1)}, sources={"y": vb.Gaussian(100)}
    )
    fit = vb.fit(model, vb.Data({"y": [-4.0]}), search=search)
    assert fit.posterior.mean["w"] == pytest.approx(np.exp(-4), rel=0.15)


def test_a_jump_stalls_the_search_and_says_so():
    model = vb.Model(
        observe=lambda x, p, u: {"y": p["w"] + 100 * (p["w"] > 0.5)},
        priors={"w": dist.Normal(0, 1)},
        sources={"y": vb.Gaussian(100)},
    )
    with pytest.warns(vb.FitWarning, match="kink or a jump"):
        assert vb.fit(model, vb.Data({"y": [1.0]})).status == "stalled"


@pytest.mark.parametrize(
    ("options", "message"), [({"search": "fast"}, "Unknown search 'fast'"), ({"starts": 0}, "starts")]
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(line(), line_data(), **options)


def test_simulation_is_seeded_and_keeps_the_design():
    template = vb.Data({"y": [1, np.nan, 3]}, {"x": [1.0, 2, 3]})
    first, again, other = (vb.simulate(line(), {"slope": 2, "base": 1}, template, seed=seed)["y"] for seed in (0, 0, 1))
    np.testing.assert_array_equal(first, again)
    assert first[0] != other[0]
    clean = vb.simulate(line(), {"slope": 2, "base": 1}, template, precision=np.inf)
    np.testing.assert_array_equal(clean["y"], [3, np.nan, 7])
    with pytest.raises(ValueError, match="no value for 'base'"):
        vb.simulate(line(), {"slope": 2}, template)


def test_a_study_that_starts_no_fit_is_refused():
    study = vb.fit_many({"first": line()}, [line_data()])
    with pytest.raises(ValueError, match="has none of these; its models are 'first'"):
        vb.fit_many({"second": line()}, [line_data()], start=study)
