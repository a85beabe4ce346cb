import numpy as np
import pytest

import vbjax as vb
from benchmarks import vba_cases
from tests import support


@pytest.mark.parametrize("number", ["01", "02", "03", "04", "05"])
def test_nuts_matches_the_exact_posterior_within_its_own_error(number):
    case, model, data = vba_cases.load(number)
    samples = vb.sample(model, data, draws=600, warmup=300)
    rows, sd = samples.summary().loc[samples.posterior.labels], np.sqrt(np.diag(case["exact"]["cov"]))
    assert samples.converged
    assert (np.abs(rows["mean"] - case["exact"]["mean"]) < 4 * rows.error).all()
    np.testing.assert_allclose(rows.sd, sd, rtol=0.1)


def test_the_seed_decides_the_draws_and_poor_mixing_warns():
    fit = vb.fit(support.line(), support.line_data())
    with pytest.warns(vb.FitWarning, match="raise .*draws"):
        first, again, other = (vb.sample(fit, draws=5, warmup=0, seed=seed) for seed in (1, 1, 2))
    assert first.parameters["slope"].shape == (4, 5) and not first.converged
    np.testing.assert_array_equal(first.parameters["slope"], again.parameters["slope"])
    assert not np.allclose(first.parameters["slope"], other.parameters["slope"])


@pytest.mark.parametrize("options", [{"draws": 0}, {"chains": 1.5}, {"warmup": -1}, {"target_accept": 90}])
def test_bad_settings_are_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        vb.sample(support.line(), support.line_data(), **options)
