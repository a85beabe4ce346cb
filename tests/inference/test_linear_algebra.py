import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from vbjax.inference.curvature import Curvature
from vbjax.inference.spm_rule import flow


def example(seed):
    random = np.random.default_rng(seed)
    jacobian = random.normal(size=(40, 6)) * np.exp(random.uniform(-3, 3, 6))
    columns = np.column_stack([jacobian, np.linalg.qr(random.normal(size=(40, 4)))[0] * [1, 2, 5, 30]])
    dense = columns.T @ columns + np.eye(10)
    return Curvature(dense[:6, :6], dense[6:, :6], np.diag(dense)[6:]), dense, random.normal(size=10)


@given(st.integers(0, 10_000))
def test_the_structured_inverse_is_the_dense_one(seed):
    curvature, dense, vector = example(seed)
    inverse = curvature.inverse()
    np.testing.assert_allclose(inverse.dense(), np.linalg.inv(dense), atol=1e-12)
    np.testing.assert_allclose(inverse.times(vector), np.linalg.solve(dense, vector), atol=1e-12)
    np.testing.assert_allclose(inverse.log_determinant, np.linalg.slogdet(dense)[1])


@given(st.integers(0, 10_000), st.floats(-14, 6))
def test_the_flow_is_the_matrix_function(seed, log_time):
    curvature, dense, gradient = example(seed)
    sizes, directions = np.linalg.eigh(dense)
    expected = -np.expm1(-np.exp(log_time) * sizes) / sizes * (gradient @ directions)
    np.testing.assert_allclose(jax.jit(flow)(curvature, gradient, np.exp(log_time)) @ directions, expected, rtol=1e-7)


def test_the_flow_of_many_confounds_is_the_matrix_function():
    random = np.random.default_rng(0)
    confounds = np.linalg.qr(random.normal(size=(400, 300)))[0] * random.uniform(1, 5, 300)
    columns, gradient = np.column_stack([random.normal(size=(400, 6)), confounds]), random.normal(size=306)
    dense = columns.T @ columns + np.eye(306)
    sizes, directions = np.linalg.eigh(dense)
    found = jax.jit(flow)(Curvature(dense[:6, :6], dense[6:, :6], np.diag(dense)[6:]), gradient, 0.3)
    np.testing.assert_allclose(found @ directions, -np.expm1(-0.3 * sizes) / sizes * (gradient @ directions), rtol=1e-6)
