import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats

import vbjax as vb
from tests.support import line, line_data


def test_the_gaussian_null_is_a_student_t():
    y = line_data()["y"]
    expected = stats.multivariate_t(np.full(30, y.mean()), y.var() * (np.eye(30) + 1), df=1).logpdf(y)
    assert vb.diagnose(vb.fit(line(), line_data())).null_log_evidence["y"] == pytest.approx(expected)


def test_the_null_probability_ignores_the_units_and_flags_noise():
    data = line_data()

    def diagnosed(y, unit):
        model = line(None, slope=dist.Normal(0, 2 * unit), base=dist.Normal(0, unit))
        return vb.diagnose(vb.fit(model, vb.Data({"y": y * unit}, data.inputs)))

    assert diagnosed(data["y"], 1000).null_probability == pytest.approx(
        diagnosed(data["y"], 1).null_probability, rel=1e-5
    )
    assert diagnosed(data["y"], 1).flags == {}
    assert "no_better_than_null" in diagnosed(line_data(seed=5)["y"], 1).flags


def test_information_criteria_count_only_free_parameters():
    found = vb.diagnose(vb.fit(line(base=0.3), line_data()))
    assert found.aic["y"] == pytest.approx(2 - 2 * found.log_likelihood["y"])
    assert found.bic["y"] == pytest.approx(np.log(30) - 2 * found.log_likelihood["y"])


def test_chance_is_among_the_classes_on_offer():
    model = vb.Model(
        observe=lambda x, p, u: {"c": u["offer"] + p["w"]}, priors={"w": 0}, sources={"c": vb.Categorical()}
    )
    data = vb.Data({"c": [0, 2, np.nan]}, {"offer": [[0, 0, -1e9]] * 1 + [[0, 0, 0]] * 2})
    assert vb.diagnose(vb.fit(model, data)).null_log_evidence["c"] == pytest.approx(-np.log(6))
