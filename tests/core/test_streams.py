import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import vbjax as vb


def test_streams_meet_on_one_grid():
    data = vb.align(
        {"bold": ([0, 2, 4], [[1, 2], [3, 4], [5, 6]]), "press": pd.Series([1, 0, np.nan], index=[2.9, 1.1, np.nan])},
        {"cue": ([1], [2]), "context": ([1, 3], [0.5, 7])},
        dt=1,
        hold=["context"],
    )
    np.testing.assert_array_equal(data["bold"][:, 0], [1, np.nan, 3, np.nan, 5])
    np.testing.assert_array_equal(data["press"], [np.nan, 0, np.nan, 1, np.nan])
    np.testing.assert_array_equal(data["context"], [0, 0.5, 0.5, 7, 7])
    assert data["cue"].tolist() == [0, 2, 0, 0, 0]
    assert data["cue"].dtype.kind == "i"


@given(st.lists(st.floats(0, 50), min_size=1, max_size=12), st.floats(0.05, 3))
def test_every_sample_lands_within_half_a_step_or_is_refused(times, dt):
    try:
        placed = vb.align({"y": (times, times)}, dt=dt)["y"]
    except ValueError as error:
        assert "would share step" in str(error)
        assert np.diff(np.sort(times)).min() < dt
    else:
        assert sorted(placed[~np.isnan(placed)]) == sorted(times)
        assert np.nanmax(abs(placed - dt * np.arange(len(placed)))) <= dt / 2 + 1e-9


@pytest.mark.parametrize(
    ("times", "message"),
    [([2.1, 1.9], "at 1.9 and 2.1 would share step 2"), ([-3, 1], "at -3"), ([0, 1e12], "at most")],
)
def test_samples_that_have_no_step_of_their_own_are_named(times, message):
    with pytest.raises(ValueError, match=message):
        vb.align({"y": (times, [1, 2])}, dt=1)
