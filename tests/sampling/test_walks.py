import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.scipy.linalg import expm

from vbjax.dcm.walks import walk

REGIONS = 2
PRODUCTS, STEPS = np.array([[-1, -1], [0, -1], [-2, -2]]), np.array([-1, 0, -2, 1, 2, -1, 2, 0])
BINS = [[0], [0, 0], [1], [0, 0, 0], [1, 1], [0], [1, 1], [0, 0]]  # the input value in each bin of each step


def dense_walk(generators):
    states = generators.shape[2]
    size, neural = states * REGIONS, (states - 4) * REGIONS
    own = jnp.einsum("vksr,rq->vsrkq", generators[:, -4:], np.eye(REGIONS)).reshape(2, size, -1)
    shared = generators[:, :-4].reshape(2, -1, size).mT
    matrices = jnp.pad(jnp.concatenate([shared[..., :neural], own, shared[..., -1:]], -1), [(0, 0), (0, 1), (0, 0)])
    propagators, now, path = [expm(matrix) for matrix in matrices], np.eye(size + 1)[-1], []
    for values in BINS:
        path.append(now[:-1].reshape(states, REGIONS)[-2:])
        for value in values:
            now = propagators[value] @ now
    return jnp.stack(path)


@pytest.mark.parametrize("neural", [1, 2])
def test_values_and_gradients_of_a_batch_equal_those_of_dense_exponentials(neural):
    random = np.random.default_rng(neural)
    generators = random.normal(size=(3, 2, neural * REGIONS + 5, neural + 4, REGIONS)) * 0.2
    generators[:, :, -4:, :neural] = 0  # haemodynamics do not act on neurons
    generators[2] *= 1e5
    weights = random.normal(size=(len(STEPS), 2, REGIONS))

    def batched(function):
        return jax.jit(jax.vmap(jax.value_and_grad(lambda own: (function(own) * weights).sum())))

    values, gradients = batched(lambda own: walk(own, PRODUCTS, STEPS))(generators)
    expected, slopes = batched(dense_walk)(generators[:2])
    assert np.isnan(values[2])
    np.testing.assert_allclose(values[:2], expected, rtol=1e-6)
    np.testing.assert_allclose(
        gradients[:2] * (generators[:2] != 0), slopes * (generators[:2] != 0), rtol=1e-5, atol=1e-6
    )
