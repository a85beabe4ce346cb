import jax
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbjax as vb
from tests.support import dense_bold
from vbjax.dcm.priors import parameter_prior
from vbjax.dcm.schedule import plan
from vbjax.dcm.variants import Dynamics
from vbjax.inference.problem import search_space


@given(st.integers(0, 10_000))
def test_a_schedule_covers_exactly_the_bins_before_each_reading(seed):
    random = np.random.default_rng(seed)
    inputs = np.repeat(random.integers(0, 2, (60, 2)), random.integers(1, 40, 60), axis=0).astype(float)
    bins = np.arange(0, len(inputs) - 16, 16) + random.integers(0, 16, (3, 1))
    schedule = plan(inputs, bins, np.zeros(0, int))

    def covered(row):
        return [-1 - row] if row < 0 else [value for factor in schedule.products[row] for value in covered(factor)]

    walked = [covered(row) for row in schedule.steps]
    np.testing.assert_array_equal(schedule.values[np.concatenate(walked)], inputs[: bins.max()])
    np.testing.assert_array_equal(np.cumsum([0, *map(len, walked)])[schedule.readings], bins)


def example(regions, kind, **options):
    random, names = np.random.default_rng(regions), [f"r{index}" for index in range(regions)]
    events = pd.DataFrame({"onset": random.uniform(0, 70, 12), "duration": 0.0 if kind == "impulses" else 3.0})
    events["trial_type"] = np.resize(["x", "y"], 12)
    if kind == "graded":
        events["modulation"] = random.uniform(0.5, 2, 12) * np.resize([1, 30], 12)
    data = vb.dcm.design(names, 40, 2.0, events, slice_times=random.uniform(0, 2, regions), centre=False, **options)
    full = np.ones((regions, regions))
    model = vb.dcm.DCM.from_matrices(
        full, np.dstack([full, np.eye(regions)]), np.ones((regions, 2)), regions=names, inputs=["x", "y"]
    )
    values = {name: random.normal(0, 0.1, mean.shape) for name, mean in parameter_prior(model).mean.items()}
    values["B"] = abs(values["B"]) * model.b * [0.3, 10]
    return model, values, data


@pytest.mark.parametrize(("regions", "kind"), [(1, "blocks"), (3, "blocks"), (3, "impulses"), (2, "graded")])
def test_the_prediction_is_that_of_dense_matrix_exponentials(regions, kind):
    model, values, data = example(regions, kind)
    expected = dense_bold(values, data)
    np.testing.assert_allclose(vb.predict(model, values, data)["bold"], expected, atol=1e-7 * abs(expected).max())


def test_a_given_echo_time_takes_effect():
    model, values, data = example(3, "blocks", echo_time=0.025)
    np.testing.assert_allclose(vb.predict(model, values, data)["bold"], dense_bold(values, data, 0.025), atol=1e-7)


@pytest.mark.parametrize("kind", ["blocks", "graded"])
def test_the_jacobian_is_that_of_autodiff_and_of_the_dense_model(kind):
    model, values, data = example(2, kind)
    prior, design = parameter_prior(model), jax.device_put(Dynamics.of(model).design(data))
    axes, variances = search_space(prior, multiple=8)
    predictor = jax.device_put(Dynamics.of(model).predictor(prior.layout, axes))
    vector = prior.layout.join(values)
    point = np.pad((vector - prior.vector)[prior.free], (0, len(variances) - len(prior.free)))
    (jacobian,) = jax.jit(predictor.linearise)(point, design).jacobians
    automatic = jax.jit(jax.jacfwd(lambda at: predictor.linearise(at, design).predictions[0]))(point)
    np.testing.assert_allclose(jacobian, automatic, atol=1e-10)
    for column, step in enumerate(1e-5 * np.eye(len(vector))[prior.free]):
        up, down = (dense_bold(prior.layout.split(vector + sign * step), data) for sign in (1, -1))
        np.testing.assert_allclose(jacobian[:, :40, column].T, (up - down) / 2e-5, atol=1e-5)
