"""The prediction against dense state-space algebra, and the derivatives against finite differences."""

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbjax as vb
from tests.dcm.spectral.resting import REGIONS, resting
from vbjax.dcm.spectral.matrices import inverse, whitener
from vbjax.dcm.spectral.simulation import predict
from vbjax.inference.compilation import compiled
from vbjax.workflow.families import Tasks

NETWORKS = {
    "stable": [[0.1, 0.2, -0.1], [0.3, -0.2, 0], [0, 0.4, 0.3]],
    "one slow mode": [[0, 0.6, 0], [0.45, 0, 0.1], [0, 0.1, 0]],
    "two slow modes that oscillate": [[-3, 0.4, 0], [-0.4, -3, 0.05], [0.1, 0, 0]],
}
OTHERS = {
    "transit": np.array([0.1, -0.2, 0.05]),
    "decay": 0.1,
    "epsilon": -0.2,
    "fluctuations": np.array([0.3, -0.2]),
    "shared_noise": np.array([-0.5, 0.2]),
    "regional_noise": np.array([0.2, 0, -0.3]),
}


def full(priors="estimated_noise"):
    return vb.dcm.DCM.from_matrices(np.ones((3, 3)), regions=REGIONS, spectral=True, priors=priors)


def dense_spectra(a, frequencies, cap=True):
    """From all 15 states, sharing no code with the library."""
    z, s, f, v, q = np.arange(15).reshape(5, 3)
    tau, ratio = 2 * np.exp(OTHERS["transit"]), np.exp(OTHERS["epsilon"])
    m, readout = np.zeros((15, 15)), np.zeros((3, 15))
    m[:3, :3] = a
    m[z, z] = -np.exp(np.diag(a)) / 2
    m[s, z], m[s, s], m[s, f], m[f, s] = 1, -0.64 * np.exp(OTHERS["decay"]), -0.32, 1
    m[v, f], m[v, v] = 1 / tau, -1 / (0.32 * tau)
    m[q, f], m[q, v], m[q, q] = (1 + 1.5 * np.log(0.6)) / tau, -(1 / 0.32 - 1) / tau, -1 / tau
    k1, k2 = 4.3 * 40.3 * 0.4 * 0.04, 25 * 0.4 * ratio * 0.04
    readout[z, v], readout[z, q] = 4 * (k2 - 1 + ratio), -4 * (k1 + k2)
    if cap:
        values, vectors = np.linalg.eig(m)
        m = vectors * (np.minimum(values.real, -1 / 32) + 1j * values.imag) @ np.linalg.inv(vectors)
    transfer = readout @ np.linalg.inv(2j * np.pi * frequencies[:, None, None] * np.eye(15) - m)[..., :3] / 16
    (strength, slope), (shared, noise_slope) = np.exp(OTHERS["fluctuations"]), np.exp(OTHERS["shared_noise"])
    neural, noise = (law[:, None, None] / law.sum() for law in (frequencies**-slope, frequencies ** (-noise_slope / 2)))
    own = np.diag(np.exp(OTHERS["regional_noise"]))
    return strength * neural * transfer @ transfer.conj().mT + noise * (shared + own)


@pytest.mark.parametrize("name", [*NETWORKS, "a chain, which has too few eigenvectors"])
def test_the_spectra_are_those_of_the_whole_linear_system(name):
    a = np.array(NETWORKS.get(name, np.eye(3, k=-1) * 0.4))
    expected = dense_spectra(a, np.linspace(1 / 128, 1 / 8, 32), cap=name in NETWORKS)
    np.testing.assert_allclose(predict(full(), OTHERS | {"A": a}, resting()), expected, rtol=1e-7)


def linearised(problem, point):
    return problem.predictor.linearise(point, problem.design)


def predicted(problem, point):
    return problem.predictor.predict(point, problem.design)


def pulled_back(problem, point):
    return jax.grad(lambda point: predicted(problem, point).value)(point)


def at(priors, name, data):
    """The linearisation, and the prediction's central differences."""
    problem, prior = (task := Tasks()(full(priors), data)).problem, task.prior
    point = np.zeros_like(problem.variances)
    point[: len(prior.free)] = prior.vector_with(OTHERS | {"A": np.array(NETWORKS[name])}, "") - prior.vector
    value = compiled(predicted, (), problem, point)
    steps = [value(problem, point + step * sign) for step in 1e-6 * np.eye(len(point)) for sign in (1, -1)]
    slopes = jax.tree.map(lambda *parts: np.subtract(parts[::2], parts[1::2]) / 2e-6, *steps)
    return problem, point, compiled(linearised, (), problem, point)(problem, point), slopes


@pytest.mark.parametrize("name", NETWORKS)
def test_the_gram_matrix_of_spms_misfit(name):
    problem, _, found, slopes = at("spm", name, resting())
    jacobian, errors = slopes.predictions[0][:, 0], (problem.blocks[0].values - found.predictions[0])[0]
    gram = found.jacobians[0]
    np.testing.assert_allclose(gram.jacobian[0], jacobian @ jacobian.T, atol=1e-6 * np.abs(gram.jacobian).max())
    np.testing.assert_allclose(gram.score[0], jacobian @ errors, atol=1e-6 * np.abs(gram.score).max())


@pytest.mark.parametrize("name", NETWORKS)
def test_the_gradient_and_information_of_whittles_likelihood(name):
    problem, point, found, slopes = at("estimated_noise", name, resting())
    relative = np.linalg.inv(found.extras) @ slopes.extras
    information = np.einsum("w,iwab,jwba->ij", problem.design.counts, relative, relative).real
    np.testing.assert_allclose(found.terms[0].gradient, slopes.value, atol=1e-4)
    np.testing.assert_allclose(found.terms[0].curvature, information, atol=1e-6 * information.max())
    np.testing.assert_allclose(compiled(pulled_back, (), problem, point)(problem, point), slopes.value, atol=1e-4)


def test_the_gains_of_filtered_series_are_at_their_best():
    problem, _, found, slopes = at("estimated_noise", "stable", resting(passed=(0.01, 0.1)))
    assert problem.design.is_filtered
    np.testing.assert_allclose(found.terms[0].gradient, slopes.value, atol=1e-4)
    # Scaling all three amplitudes alike changes nothing that the gains do not undo.
    amplitudes = np.isin(np.arange(len(problem.variances)), [14, 16, 18, 19, 20])
    np.testing.assert_allclose(found.terms[0].curvature @ amplitudes, 0, atol=1e-8)


@given(st.integers(0, 2**32 - 1))
def test_small_matrices_without_lapack(seed):
    roots = np.random.default_rng(seed).normal(size=(3, 4, 8, 2)) @ [1, 1j]
    matrices = roots @ roots.conj().mT
    np.testing.assert_allclose(jax.jit(inverse)(matrices), np.linalg.inv(matrices), atol=1e-10)
    np.testing.assert_allclose(jax.jit(whitener)(matrices), np.linalg.inv(np.linalg.cholesky(matrices)), atol=1e-10)
