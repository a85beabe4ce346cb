"""The group tools must not mix DCMs whose parameters or equations differ."""

import numpy as np
import pytest

import vbjax as vb
from tests import support
from tests.dcm.spectral import resting
from tests.support import DATA


@pytest.fixture(scope="module")
def stored():
    return {name: vb.io.read_dcm(DATA / f"DCM_{name}.mat").fit for name in ("two_state", "nonlinear")}


@pytest.mark.parametrize(
    ("kind", "changes", "message"),
    [
        ("two_state", {"two_state": False}, "differs in 'two_state'"),
        ("two_state", {"stochastic": True}, "differs in 'stochastic'"),
        ("two_state", {"a": np.tril(np.ones((3, 3), bool), 0) & ~np.eye(3, k=-2, dtype=bool)}, "logarithms"),
        ("two_state", {"prior_changes": (("noise", 2.0, None),)}, "differs in 'noise'"),
        ("nonlinear", {"d": None}, "differs in 'integration'"),  # SPM integrates a model without gates otherwise
    ],
)
def test_other_equations_are_not_reductions(stored, kind, changes, message):
    with pytest.raises(ValueError, match=message):
        vb.reduce(stored[kind], {"other": stored[kind].model.replace(**changes)})


def test_a_two_state_model_is_pruned_without_its_connections(stored):
    fit = stored["two_state"]
    search = vb.prune(fit)
    assert list(search.inclusion.index) == ["B[V5,V1,attention]"]
    without = vb.reduce(fit, [fit.model.replace(b=np.zeros_like(fit.model.b))]).relative[0]
    assert search.inclusion.iloc[0] == pytest.approx(1 / (1 + np.exp(without)))
    with pytest.raises(ValueError, match="logarithms"):
        vb.prune(fit, "A")


def test_gates_are_among_the_default_parameters(stored):
    assert "D[V5,V1,SPC]" in vb.prune(stored["nonlinear"]).inclusion.index


def test_one_state_and_two_state_fits_are_not_pooled():
    data = support.recording()
    fits = {states: vb.fit(support.network(two_state=states == "two"), data) for states in ("one", "two")}
    for pool in vb.peb, vb.average_parameters, lambda fits: vb.average_models(fits, {"one": 1, "two": 1}):
        with pytest.raises(ValueError, match="'two' is a two-state DCM and 'one' is not"):
            pool(fits)


def test_a_spectral_reduction_keeps_the_fits_prior_set():
    fit = vb.fit(resting.network(priors="spm"), resting.resting())
    assert vb.reduce(fit, [resting.network()]).relative[0] == pytest.approx(0, abs=1e-9)
