import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from tests.support import line


@pytest.mark.parametrize(
    ("observations", "inputs", "message"),
    [
        ({"y": [1, 2, 3]}, {"x": [1, 2]}, "same length.*'y': 3, 'x': 2"),
        ({"y": [1, np.inf]}, None, "'y' is infinite at step 1"),
        ({"y": [1, 2]}, {"x": ["a", "b"]}, "'x' must hold real numbers"),
        ({"y": [1j]}, None, "'y' must hold real numbers"),
        ({"y": []}, None, "one row per step"),
        ({"y": [1]}, {"y": [1]}, "both a source and an input"),
    ],
)
def test_bad_data_are_named(observations, inputs, message):
    with pytest.raises(ValueError, match=message):
        vb.Data(observations, inputs)


def test_every_way_to_write_a_gap_is_one():
    forms = [[1, None, 3], pd.Series([1, pd.NA, 3], dtype="Int64"), np.ma.array([1, 9, 3], mask=[0, 1, 0])]
    assert {vb.Data({"y": form}).fingerprint for form in forms} == {vb.Data({"y": [1, np.nan, 3]}).fingerprint}
    assert vb.Data({"y": [1, 2, 3]}).fingerprint != vb.Data({"y": [1, np.nan, 3]}).fingerprint


def test_data_are_copied_and_integer_inputs_stay_integers():
    values = np.array([1.0, 2.0])
    data = vb.Data({"y": values}, {"arm": [0, 1]})
    values[0] = 9
    assert data["y"][0] == 1
    assert data["arm"].dtype.kind == "i"


@pytest.mark.parametrize(
    ("observations", "message"),
    [
        ({"y": [np.nan] * 3}, "'y' is all missing"),
        ({"y": ["b", "a", "b"]}, "'y' is Gaussian and needs numbers, but it holds the words 'a', 'b'"),
        ({"y": [2, 2, 2]}, "'y' is constant"),
        ({"z": [1, 2, 3]}, "no source 'y'"),
        ({"y": [1, 2, 3], "z": [1, 2, 3]}, "model has no source 'z'"),
    ],
)
def test_data_that_do_not_suit_the_model_are_named(observations, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(line(None), vb.Data(observations, {"x": [1, 2, 3]}))
