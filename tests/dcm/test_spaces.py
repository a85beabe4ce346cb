import numpy as np
import pytest

import vbjax as vb
from examples import action_selection
from tests.support import network


def test_the_48_models_and_their_families():
    space = action_selection.models()
    assert list(space) == [f"{letter}{number}" for letter in "ABCDEF" for number in range(1, 9)]
    assert [space[name].a.sum() - 4 for name in ("A1", "C1", "F1")] == [6, 10, 10]
    assert [space[name].b.sum() for name in ("A1", "C7", "C8", "E1", "F8")] == [1, 4, 6, 2, 10]
    assert np.argwhere(space["E2"].b).tolist() == [[0, 2, 1], [2, 0, 1]]
    assert space.families("driven")[True] == [name for name in space if space[name].c.sum() == 2]
    assert space.families("sets", "site")["EF, 2"] == ["E2", "F2"]
    assert list(space.table.loc["D3"]) == ["CD", True, 3]


def test_combinations_can_be_left_out_but_not_repeated():
    factors = {"priors": ["spm", "estimated_noise"], "unused": [1, 2]}
    with pytest.raises(ValueError, match="'priors=spm, unused=1' and 'priors=spm, unused=2' are the same model"):
        vb.ModelSpace(lambda priors, unused: network(priors=priors), factors)
    space = vb.ModelSpace(
        lambda priors, unused: network(priors=priors) if unused == 1 else None, factors, name="{priors}"
    )
    assert list(space) == factors["priors"]
    with pytest.raises(ValueError, match="Did you mean 'priors'"):
        space.families("prior")
