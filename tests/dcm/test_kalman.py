import jax
import numpy as np

from vbjax.dcm import kalman

REGIONS, STATES, STEPS = 2, 10, 12


def test_the_lanes_carry_the_derivatives_of_autodiff_through_gaps_and_restarts():
    random = np.random.default_rng(0)
    shapes = [(3, STATES, STATES)] * 2 + [(STATES, STATES), (STEPS, 2, REGIONS), (REGIONS,), (STEPS, REGIONS, 2)]
    parts = [random.normal(0, 0.3, (*shape, 4)) for shape in shapes]
    rows, observed = np.array([0, 1, 1, 0, 0, 2, 1, 0, 0, 1, 1, 0]), random.random((STEPS, REGIONS)) < 0.7

    def given(at):
        flows, spreads, settled, slopes, variances, columns = (own[..., 0] + own[..., 1:] @ at for own in parts)
        flows = flows.at[2].set(0)  # a restart
        return kalman.Filter(flows, spreads @ spreads.mT, settled @ settled.T, slopes, 1 + variances**2, columns)

    at = jax.numpy.zeros(3)
    expected = jax.jacfwd(lambda at: kalman.forecasts(given(at), rows, observed)[:2])(at)
    found = kalman.derivatives(given(at), jax.jacfwd(given)(at), rows, observed)
    for ours, theirs in zip(found, expected, strict=True):
        assert np.abs(theirs).max() > 0.1
        np.testing.assert_allclose(ours, theirs, atol=1e-12)
