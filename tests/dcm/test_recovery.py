import numpy as np

import vbjax as vb
from benchmarks import action_study, coverage
from tests.support import TRUTH, network, recording


def test_clean_data_give_back_the_truth_and_the_noise():
    data = recording(snr=50)
    fit = vb.fit(network(), data)
    for name, values in TRUTH.items():
        assert (abs(fit.posterior.mean[name] - values) <= 3 * fit.posterior.sd[name]).all()
    noise = data.bold - vb.predict(network(), TRUTH, data)["bold"]
    np.testing.assert_allclose(fit.precisions * noise.var(axis=0), 1, rtol=0.05)


def test_default_intervals_cover_the_true_modulations_in_heavy_autocorrelated_noise():
    cases = coverage.simulated(100, action_study.parameters, seed=0, snr=0.5, autocorrelation=0.4)
    assert coverage.measure("estimated_noise", cases)["covers B"] >= 0.85
