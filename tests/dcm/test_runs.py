import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from tests.support import INPUTS, REGIONS, TRUTH, dense_bold, events, network


def design(scans, **options):
    """The last block lasts until the end, so that activity would carry over."""
    table = pd.concat([events(scans), pd.DataFrame({"onset": [2 * scans - 8], "duration": 8, "trial_type": "attend"})])
    return vb.dcm.design(
        REGIONS, scans, 2.0, table, **{"inputs": INPUTS, "centre": False, "slice_times": [0, 1, 2]} | options
    )


@pytest.mark.parametrize("options", [{}, {"gates": {"SPC": ["V1 -> V5"]}, "integration": "spm"}])
def test_each_run_starts_from_rest(options):
    model, runs = network(**options), [design(40), design(55), design(40)]
    truth = TRUTH | ({"A": TRUTH["A"] / 2, "D": 1.0 * model.d} if options else {})
    separately = np.concatenate([vb.predict(model, truth, run)["bold"] for run in runs])
    np.testing.assert_allclose(vb.predict(model, truth, runs)["bold"], separately, atol=1e-9)


def test_runs_joined_as_in_spm_carry_activity_over():
    joined = vb.dcm.join([design(40), design(55)], restart=False)
    found = vb.predict(network(), TRUTH, joined)["bold"]
    np.testing.assert_allclose(found, dense_bold(TRUTH | {"transit": 0, "decay": 0, "epsilon": 0}, joined), atol=1e-6)
    assert found[40, 0] > 1
    assert joined.confounds.shape == (95, 2)


def test_runs_share_one_scale_and_one_centre_but_not_their_baselines(tmp_path):
    simulated = vb.simulate(network(), TRUTH, [design(80), design(120)], snr=4, seed=1)
    assert [run.steps for run in simulated] == [80, 120]
    tables = [pd.DataFrame(100 + 50 * index + 3 * run.bold, columns=REGIONS) for index, run in enumerate(simulated)]
    tables[1] = tables[1][REGIONS[::-1]]
    runs = [vb.dcm.prepare(table, 2.0, events(len(table)), inputs=INPUTS) for table in tables]
    assert runs[0].scale != runs[1].scale
    fit = vb.fit(network(), runs)
    raw = np.concatenate([(table - table.mean())[REGIONS] for table in tables])
    np.testing.assert_allclose(fit.data.bold, raw * 4 / np.ptp(raw))
    assert len(np.unique(fit.data.inputs["photic"].round(12))) == 2
    assert fit.data.inputs["photic"].mean() == pytest.approx(0)
    study = vb.fit_many(network(), {"both": runs, "one": runs[0]})
    assert study["both", "model"].free_energy == pytest.approx(fit.free_energy, abs=1e-5)
    assert (fit.posterior.sd["B"] <= study["one", "model"].posterior.sd["B"]).all()
    vb.save(fit, tmp_path / "fit.nc")
    loaded = vb.load(tmp_path / "fit.nc")
    np.testing.assert_allclose(
        vb.predict(network(), fit.posterior.mean, loaded.data)["bold"], fit.prediction["bold"], atol=1e-6
    )
    assert "80, 120 scans" in repr(loaded.data)


def test_an_input_that_a_run_lacks_is_zero_there():
    joined = vb.dcm.join([design(40, inputs={"photic": ["attend"]}), design(40)])
    assert not joined.inputs["attention"][:640].any()
    assert joined.inputs["attention"][640:].any()


def test_the_order_of_the_inputs_does_not_depend_on_what_the_first_run_lacks():
    runs = [design(40, inputs={"attention": ["attend"]}), design(40)]
    assert list(vb.dcm.join(runs).inputs) == list(INPUTS)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda: vb.dcm.design(REGIONS, 40, 1.5, events(30)), "Run 1 differs from run 0 in its TR"),
        (lambda: design(40, slice_times=1), "slice times"),
        (lambda: design(40, echo_time=0.03), "echo time"),
        (lambda: design(40, centre=True), "centring"),
        (lambda: vb.dcm.design(["V1"], 40, 2, events(40)), "Run 1 has the regions 'V1'"),
        (lambda: vb.dcm.join([design(40)] * 2), "already several runs"),
        (lambda: vb.Data({"y": [1.0]}), "a list of recordings"),
    ],
)
def test_runs_that_disagree_are_refused(other, message):
    with pytest.raises((ValueError, TypeError), match=message):
        vb.fit(network(), [design(40), other()])
