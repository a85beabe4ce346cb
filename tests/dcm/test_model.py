import numpy as np
import pytest

import vbjax as vb
from tests.support import REGIONS, TRUTH, network, recording


def test_arrows_run_from_source_to_target():
    model = vb.dcm.DCM(["a", "b", "c"], ["a -> b<-c"], {"go": "a"}, {"cue": ["a -> b", "c -> c"]})
    np.testing.assert_array_equal(model.a, [[1, 0, 0], [1, 1, 1], [0, 0, 1]])
    np.testing.assert_array_equal(np.argwhere(model.b), [[1, 0, 1], [2, 2, 1]])
    np.testing.assert_array_equal(np.argwhere(model.c), [[0, 0]])


def test_matrices_and_names_give_the_same_fit():
    named, data = network(), recording()
    plain = vb.dcm.DCM.from_matrices(named.a, named.b, named.c)
    assert vb.fit(plain, data).free_energy == vb.fit(named, data).free_energy


def test_regions_and_inputs_are_matched_by_name():
    data = recording()
    other = vb.dcm.DCM(
        REGIONS[::-1],
        ["V1 <-> V5 <-> SPC"],
        {"photic": ["V1"]},
        {"attention": ["V1 -> V5"]},
        inputs=["attention", "photic"],
    )
    first, second = vb.fit(network(), data), vb.fit(other, data)
    assert second.free_energy == pytest.approx(first.free_energy, abs=1e-6)
    assert second.fingerprint == first.fingerprint
    np.testing.assert_allclose(second.posterior.mean["B"][::-1, ::-1, ::-1], first.posterior.mean["B"], atol=1e-7)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"connections": ["V1 -> v5"]}, "Unknown region 'v5'.*Did you mean 'V5'"),
        ({"connections": ["V1 to V5"]}, "Cannot read the connection"),
        ({"drives": {"photic": ["V2"]}}, "Unknown region 'V2'"),
        ({"drives": {}}, "No input drives"),
        ({"modulations": {"attention": ["V1 -> SPC"]}}, "not among the connections"),
        ({"regions": ["V1", "V5", "V1"]}, "'V1' appears more than once"),
        ({"priors": "SPM"}, "Unknown prior set 'SPM'"),
        ({"drives": {"light": ["V1"]}}, "Unknown input 'light'"),
        ({"regions": ["V1", "V5", "PFC"]}, "Unknown region 'PFC'"),
    ],
)
def test_a_bad_model_is_explained(changes, message):
    arguments = {"regions": REGIONS, "connections": ["V1 -> V5"], "drives": {"photic": ["V1"]}} | changes
    with pytest.raises(ValueError, match=message):
        vb.fit(vb.dcm.DCM(**arguments), recording())


def test_bad_matrices_are_explained():
    model = network()
    with pytest.raises(ValueError, match=r"b has shape \(2, 3, 3\); expected \(3, 3, 2\)"):
        vb.dcm.DCM.from_matrices(model.a, model.b.T, model.c)
    with pytest.raises(ValueError, match="only 0 and 1"):
        vb.dcm.DCM.from_matrices(TRUTH["A"], None, model.c)
    with pytest.raises(ValueError, match="3 regions and 1 inputs"):
        vb.fit(vb.dcm.DCM.from_matrices(model.a, None, model.c[:, 0]), recording())


def test_the_summary_names_source_target_unit_and_priors():
    fit = vb.fit(network(), recording())
    table, mean, sd = fit.summary(), fit.posterior.mean, fit.posterior.sd
    row = table.loc["B[V5,V1,attention]"]
    assert (row.source, row.target, row.input, row.unit) == ("V1", "V5", "attention", "Hz per unit input")
    assert row.upper == pytest.approx(mean["B"][1, 0, 1] + 1.6449 * sd["B"][1, 0, 1], rel=1e-4)
    own = table.loc["A[V5,V5]"]
    assert own.unit == "Hz"
    assert own["median"] == pytest.approx(-np.exp(mean["A"][1, 1]) / 2)
    assert own.lower == pytest.approx(-np.exp(mean["A"][1, 1] + 1.6449 * sd["A"][1, 1]) / 2, rel=1e-4)
    assert set(table.priors) == {"estimated_noise"}
