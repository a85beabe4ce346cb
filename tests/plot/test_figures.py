import matplotlib.pyplot as plt
import numpy as np
import pytest

import vbjax as vb
from benchmarks import vba_cases
from tests.support import events, line, line_data


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_a_fit_shows_its_series_intervals_and_correlations(action_fit):
    figure = vb.plot.fit(action_fit)
    figure.canvas.draw()
    intervals, correlations = figure.axes[4:6]
    np.testing.assert_array_equal(figure.axes[2].lines[1].get_ydata(), action_fit.prediction["bold"][:, 2])
    row = [label.get_text() for label in intervals.get_yticklabels()].index("PFC → PM (Hz)")
    expected = action_fit.summary().loc["A[PM,PFC]", ["lower", "upper"]].astype(float)
    np.testing.assert_allclose(intervals.collections[0].get_segments()[row][:, 0], expected)
    np.testing.assert_array_equal(correlations.images[0].get_array(), action_fit.posterior.correlation)


def test_the_network_has_an_arrow_and_a_strength_for_each_connection(action_fit):
    (axes,) = vb.plot.network(action_fit).axes
    assert len(axes.patches) == action_fit.model.a.sum()
    assert f"{action_fit.posterior.mean['A'][1, 0]:+.2f}" in [text.get_text() for text in axes.texts]


def test_names_that_look_like_formulas_stay_text():
    name = r"$\oops{$"
    model = vb.dcm.DCM([name], drives={name: [name]})
    data = vb.simulate(model, {"C": 1}, vb.dcm.design([name], 160, 2, events().assign(trial_type=name)))
    study = vb.fit_many({name: model}, [data])
    for figure in vb.plot.fit(study[0, name]), vb.plot.network(model), vb.plot.evidence(study):
        figure.canvas.draw()
        assert any("oops" in text.get_text() for text in figure.findobj(plt.Text))


def test_a_users_model_is_drawn_too():
    fit = vb.fit(line(), line_data())
    np.testing.assert_allclose(vb.plot.fit(fit).axes[0].lines[0].get_ydata(), fit.data["y"])


def test_evidences_of_different_data_are_not_drawn_together():
    study = vb.Study({("s", seed): vb.fit(line(), line_data(seed)) for seed in (0, 1)})
    with pytest.raises(ValueError, match="different data"):
        vb.plot.evidence(study)


def test_every_report_on_a_model_with_four_sources_is_drawn():
    _, model, data = vba_cases.load("05")
    fit = vb.fit(model, data)
    found = vb.kernels(fit)
    figures = vb.plot.fit(fit), vb.plot.states(fit), vb.plot.diagnostics(fit), vb.plot.kernels(found)
    for figure in figures:
        figure.canvas.draw()
    band = figures[0].axes[3].collections[0].get_paths()[0].vertices[:, 1]
    assert 0 < band.min() < band.max() < 1
    np.testing.assert_array_equal(figures[1].axes[0].lines[0].get_ydata(), fit.states[:, 0])
    np.testing.assert_array_equal(
        figures[2].axes[5].lines[0].get_ydata(), vb.diagnose(fit).autocorrelation["y1"][1:31, 0]
    )
    np.testing.assert_array_equal(figures[3].axes[-1].lines[1].get_ydata(), found.states["x[0]"].mean[:, 0])


def test_a_diffusion_s_choices_and_times_are_named_and_never_share_an_axis():
    model, truth = vb.behaviour.drift_diffusion(), {"drift": 1, "boundary": 2.5, "bias": 0.5, "non_decision": 1}
    fit = vb.fit(model, vb.simulate(model, truth, vb.Data({}, {"trial": np.arange(40)})))
    assert [axes.get_ylabel().split("\n")[1] for axes in vb.plot.fit(fit).axes[:2]] == ["choice", "time (s)"]
    figure = vb.plot.diagnostics(fit)
    assert figure.axes[0].lines[0].get_ydata().mean() == pytest.approx(fit.data["response"][:, 0].mean())
    assert "nan" not in figure.get_suptitle()


@pytest.mark.parametrize("name", sorted(set(vb.plot.__all__) - {"evidence", "families"}))
def test_every_figure_says_what_it_needs(name):
    with pytest.raises(TypeError, match=r"This figure needs .*; got dict"):
        getattr(vb.plot, name)({})
