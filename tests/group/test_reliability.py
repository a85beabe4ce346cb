from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import vbjax as vb
from tests.support import line, line_data

# Two of the judges in Shrout and Fleiss's table 2.
SLOPES = np.array([[9, 6, 8, 7, 10, 6], [2, 1, 4, 1, 5, 2]]).T - 3.0
ODD = r"$\oops{$"


@pytest.fixture(scope="module")
def study():
    models = {"line": line(), ODD: line(slope=0), "origin": line(base=0), "nothing": line(slope=0, base=0)}
    fitted = vb.fit_many(models, {(n, visit): line_data(2 * n + at) for n in range(6) for at, visit in enumerate("xy")})
    entries = dict(fitted.entries)
    for (key, fit), slope in zip(fitted.fits("line").items(), SLOPES.ravel(), strict=True):
        entries[key, "line"] = replace(
            fit, posterior=replace(fit.posterior, vector=np.r_[slope, fit.posterior.vector[1]])
        )
    return vb.Study(entries)


def test_retest_agrees_with_an_analysis_of_variance(study):
    result, centred = vb.retest(study, "line"), SLOPES - SLOPES.mean()
    people, visits = 2 * (centred.mean(axis=1) ** 2).sum(), 6 * (centred.mean(axis=0) ** 2).sum()
    between, error, row = people / 5, ((centred**2).sum() - people - visits) / 5, result.parameters.loc["slope"]
    assert row.icc == pytest.approx((between - error) / (between + error + 2 * (visits - error) / 6))
    assert row.icc_consistency == pytest.approx((between - error) / (between + error))
    assert row.correlation == pytest.approx(np.corrcoef(SLOPES.T)[0, 1])
    assert (row.sign_agreement, row.change_rank_p) == (pytest.approx(2 / 6), pytest.approx(2 / 2**6))
    table = study.free_energy
    expected = [stats.spearmanr(table.loc[n, "x"], table.loc[n, "y"]).statistic for n in range(6)]
    np.testing.assert_allclose(result.subjects.evidence_correlation, expected)
    expected = np.mean([study[n, "y", "line"].posterior.correlation for n in range(6)], axis=0)
    np.testing.assert_allclose(result.correlations["y"], expected)
    with pytest.raises(ValueError, match="subjects 5 are in only one"):
        vb.retest(vb.Study({key: fit for key, fit in study.entries.items() if key[0] != (5, "y")}))


def test_differences_count_each_person_once(study):
    means, fits = SLOPES.mean(axis=1), study.fits("line")
    row = vb.differences(fits, dict(enumerate("aaabbb"))).loc["slope"]
    assert (row.t, row.p) == pytest.approx(tuple(stats.ttest_ind(means[3:], means[:3], equal_var=False)))
    row = vb.differences(fits, dict(enumerate("aabbcc"))).loc["slope"]
    assert row.rank_p == pytest.approx(stats.kruskal(*means.reshape(3, 2)).pvalue)
    with pytest.raises(ValueError, match="more than one group"):
        vb.differences(fits, {key: key[1] for key in fits})


def test_figures_show_the_results_and_keep_names_as_text(study, action_fit):
    result = vb.compare(study, visits="sum", families={ODD: ["line", "origin"], "flat": [ODD, "nothing"]})
    random, belief = np.random.default_rng(0), action_fit.posterior
    shifts = random.normal(0, 0.05, (8, len(belief.vector))) * (np.diag(belief.full_covariance) > 0)
    fits = [replace(action_fit, posterior=replace(belief, vector=belief.vector + shift)) for shift in shifts]
    group = vb.peb(fits, pd.DataFrame({ODD: random.normal(size=8)}))
    prediction, reliability = group.leave_one_out(), vb.retest(study, "line")
    figures = [
        vb.plot.comparison(result),
        vb.plot.families(result),
        vb.plot.effects(group),
        vb.plot.effect_network(group, ODD),
        vb.plot.leave_one_out(prediction),
        vb.plot.effect_models(group.compare({"all": [], "no B": ["B"]})),
    ]
    for figure in figures:
        figure.canvas.draw()
        assert any("oops" in text.get_text() for text in figure.findobj(plt.Text))
    np.testing.assert_allclose([bar.get_width() for bar in figures[0].axes[1].patches], result.frequency)
    limits = np.array(figures[2].axes[1].collections[0].get_segments())[..., 0]
    np.testing.assert_allclose(limits, group.summary().loc[ODD, ["lower", "upper"]])
    assert f"{group.effects[ODD]['A'][1, 0]:+.2f}" in [text.get_text() for text in figures[3].axes[0].texts]
    np.testing.assert_allclose(figures[4].axes[0].collections[1].get_offsets()[:, 1], prediction.mean)
    (axes,) = [axes for axes in vb.plot.retest(reliability).axes if axes.get_label() == "parameters"]
    np.testing.assert_allclose(axes.collections[1].get_offsets()[:, 0], reliability.parameters.icc)
    plt.close("all")
