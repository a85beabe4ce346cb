"""Data as users have them, and as they get them wrong."""

import hdf5storage
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.io import savemat

import vbjax as vb
from benchmarks import latent_cases as cases

MDLAG, GFA = vb.mdlag.MDLAG(3, 20.0), vb.gfa.GFA(3)


def trials(sizes=(6, 9), lengths=(20,) * 40, seed=0):
    return cases.simulated(sizes, 2, list(lengths), seed).groups


def changed(groups, place, value):
    groups["g1"][place] = value
    return groups


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: changed(trials(), np.s_[..., 4], 0), "Silent.*feature 4 of group 'g1'"),
        (lambda: changed(trials(), (3, 7, 2), np.inf), "Infinite.*feature 2 of group 'g1', first in trial 3, bin 7"),
        (lambda: changed(trials(), (3, 7, 2), np.nan), "NaN in feature 2 of group 'g1', first in trial 3, bin 7"),
        (lambda: trials() | {"g1": trials()["g1"][1:]}, "different trials.*40.*39"),
        (lambda: trials() | {"g1": trials()["g1"][:, 1:]}, "different trials: trial 0 has 20 bins in 'g0' and 19"),
        (lambda: {name: y.mT for name, y in trials().items()}, "swapped"),
        (lambda: {name: y.mT for name, y in trials((8, 8)).items()}, "swapped"),
        (lambda: {name: y.T for name, y in trials().items()}, "swapped"),
        (lambda: {name: y.swapaxes(0, 1) for name, y in trials().items()}, "swapped"),
        (lambda: {name: [trial.T for trial in y] for name, y in trials((8, 8), (10, 20)).items()}, "swapped"),
        (lambda: {name: y[0] for name, y in trials().items()}, r"shape \(20, 6\).*One trial"),
        (lambda: {name: y[:, :1] for name, y in trials().items()}, "at least 3 bins"),
    ],
)
def test_bad_trials_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(MDLAG, data())


def samples(sizes=(6, 9), count=200, seed=0):
    return cases.simulated(sizes, 2, count, seed).groups


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (lambda: changed(samples(), np.s_[:, 4], np.nan), "Silent.*feature 4 of group 'g1'"),
        (lambda: changed(samples(), (3, 2), -np.inf), "Infinite.*feature 2 of group 'g1', first in sample 3"),
        (lambda: changed(samples(), (3, 2), 1e300), "range is over 1e50.*feature 2 of group 'g1'"),
        (lambda: samples() | {"g1": samples()["g1"][1:]}, "different samples"),
        (lambda: {name: y.T for name, y in samples().items()}, "swapped"),
        (lambda: {name: y.T for name, y in samples((8, 8)).items()}, "swapped"),
        (lambda: {name: (y - y.mean(axis=0)).T for name, y in samples((8, 8)).items()}, "swapped"),
        (lambda: {name: pd.DataFrame(y).rename(index={0: name}) for name, y in samples().items()}, "indices"),
        (lambda: trials(), r"expected \(samples, features\)"),
    ],
)
def test_bad_samples_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        vb.fit(GFA, data())


@given(seed=st.integers(0, 10**6), size=st.integers(3, 30), count=st.integers(10, 60))
def test_data_the_right_way_round_are_never_called_swapped(seed, size, count):
    assert vb.mdlag.prepare(trials((size, size), (count,) * 30, seed)).lengths == (count,) * 30
    wide = samples((20 * size,) * 2, count, seed)
    for data in wide, {name: y - y.mean(axis=0) for name, y in wide.items()}:
        assert len(vb.gfa.prepare(data).values) == count


def test_every_layout_gives_the_same_data():
    listed = trials(lengths=[5, 9, 7])
    padded = {
        name: np.stack([np.pad(y, [(0, 9 - len(y)), (0, 0)], constant_values=np.nan) for y in own])
        for name, own in listed.items()
    }
    tables = {
        name: [pd.DataFrame(y).iloc[:, :: -1 if at else 1] for at, y in enumerate(own)] for name, own in listed.items()
    }
    turned = vb.mdlag.prepare({name: [y.T for y in own] for name, own in listed.items()}, features_axis=-2)
    rows = vb.mdlag.prepare({name: [y.T for y in own] for name, own in tables.items()}, features_axis=-2)
    assert len({vb.mdlag.prepare(data).fingerprint for data in (listed, padded, tables, turned, rows)}) == 1


def test_tables_are_matched_by_their_labels():
    tables = {name: pd.DataFrame(y).add_prefix(name) for name, y in samples().items()}
    fit = vb.fit(GFA, tables | {"g1": tables["g1"][::-1]})
    assert fit.fingerprint == vb.gfa.prepare(samples()).fingerprint and fit.loadings["g1"].index[0] == "g10"
    assert fit.score({"g1": tables["g1"].iloc[:, ::-1], "g0": tables["g0"]}) == pytest.approx(fit.score(samples()))
    with pytest.raises(ValueError, match="lacks the features 'g10'"):
        fit.score(tables | {"g1": tables["g1"].iloc[:, 1:]})
    with pytest.raises(ValueError, match="lack the group 'g1'"):
        fit.score({"g0": tables["g0"]})


@pytest.mark.parametrize(("dropped", "other"), [(0, 8), (8, 0), (4, 5)])
def test_a_dropped_feature_is_dropped_from_new_data_too_and_shifts_no_other(dropped, other):
    fitted, new = (vb.gfa.prepare(changed(samples(), np.s_[:, at], 1), drop_silent=True) for at in (dropped, other))
    fit = vb.fit(GFA, fitted)
    assert dropped not in fit.loadings["g1"].index and fit.score(samples()) == pytest.approx(fit.score())
    assert fit.score(fit.simulate()) > 0 and list(fitted) == ["g0", "g1"]
    with pytest.raises(ValueError, match=f"lacks the features {other}"):
        fit.score(new)


def test_new_trials_must_be_prepared_as_the_fitted_ones_were():
    random = np.random.default_rng(0)
    rates = np.exp(1 + np.sin(np.arange(12) / 2 + random.uniform(0, 7, (20, 1))))[..., None] * np.ones(4)
    counts = {"a": random.poisson(rates), "b": random.poisson(rates)}
    fit = vb.fit(vb.mdlag.MDLAG(1), vb.mdlag.prepare(counts, square_root=True))
    roots = {name: np.sqrt(own) for name, own in counts.items()}
    assert fit.score(vb.mdlag.prepare(counts, square_root=True)) == fit.score(roots) == pytest.approx(fit.score())
    for new in counts, vb.mdlag.prepare(counts), vb.mdlag.prepare(counts, standardise=True):
        with pytest.raises(ValueError, match="prepared with 'square_root', and the new data with"):
            fit.score(new)


def test_preprocessing():
    counts = np.random.default_rng(0).poisson([3, 0.01, 2], (30, 10, 3))
    options = {"square_root": True, "subtract_psth": True, "subtract_trial_mean": True, "standardise": True}
    groups = vb.mdlag.prepare({"a": counts}, min_mean=0.1, segment=4, **options)
    expected = np.sqrt(counts[..., [0, 2]])
    for axis in 0, 1:
        expected -= expected.mean(axis=axis, keepdims=True)
    assert np.allclose(groups.values, (expected / expected.std(axis=(0, 1))).reshape(-1, 2))
    assert groups.features == {"a": (0, 2)} and groups.lengths == (4, 4, 2) * 30 and groups.origins[:4] == (0, 0, 0, 1)


@given(seed=st.integers(0, 10**6))
def test_spikes_on_the_edges_of_bins_are_counted_once_and_alike_in_any_unit(seed):
    random = np.random.default_rng(seed)
    times, windows = random.integers(0, 1000, 300), np.array([[100, 340], [500, 610]])
    expected = [np.sum((times >= edge) & (times < edge + 20)) for edge in [*range(100, 340, 20), *range(500, 600, 20)]]
    by_trial = [(times - start) / 1000 for start, _ in windows]
    for groups in (
        vb.mdlag.bin_spikes({"a": [times]}, 20, trials=windows),
        vb.mdlag.bin_spikes({"a": {"unit": times / 1000}}, 0.02, trials=windows / 1000),
        vb.mdlag.bin_spikes({"a": [by_trial]}, 0.02, duration=[0.24, 0.11]),
    ):
        assert groups.values[:, 0].tolist() == expected and groups.lengths == (12, 5)


def test_a_table_of_spikes_is_never_misread():
    table = pd.DataFrame({"unit": [7, 9, 7], "time": [0.1, 0.2, 0.7]})
    for group in table, table["time"], table["time"].to_numpy(), pd.DataFrame([[0.1, 0.2], [0.7, np.nan]]):
        with pytest.raises(ValueError, match="an array of times for each unit"):
            vb.mdlag.bin_spikes({"a": group}, 0.5, trials=[(0, 1)])
    groups = vb.mdlag.bin_spikes({"a": table.groupby("unit")["time"].apply(list)}, 0.5, trials=[(0, 1)])
    assert groups.features == {"a": (7, 9)} and groups.values.tolist() == [[1, 1], [1, 0]]


def test_mixed_units_of_time_are_refused():
    with pytest.raises(ValueError, match="less than one bin"):
        vb.mdlag.bin_spikes({"a": [[0.5]]}, 20, trials=[(0, 1)])
    with pytest.raises(ValueError, match="No spike of group 'a'"):
        vb.mdlag.bin_spikes({"a": [[1.5]]}, 20, trials=[(1000, 2000)])
    with pytest.raises(ValueError, match="limit"):
        vb.mdlag.bin_spikes({"a": [[1.5]]}, 1e-3, trials=[(0, 1e9)])
    with pytest.raises(ValueError, match=r"bin_width=20, but the data were binned at 0\.02"):
        vb.fit(MDLAG, vb.mdlag.bin_spikes({"a": [[0.5]]}, 0.02, trials=[(0, 1)]))


def test_a_problem_too_large_for_the_time_domain_is_refused():
    data = dict(enumerate(np.random.default_rng(0).normal(size=(30, 1, 2000, 2))))
    with pytest.raises(ValueError, match=r"GiB.*segment=.*frequency"):
        vb.fit(vb.mdlag.MDLAG(20), data)


def test_the_authors_seq_file(reference):
    groups = vb.io.read_seq(reference / "latents" / "mdlag_demo_data_synthetic.mat")
    assert groups.fingerprint == vb.mdlag.prepare(cases.stored(reference, "mdlag_demo").groups).fingerprint
    assert groups.bin_width == 20 and groups.names == ["group 1", "group 2", "group 3"]


@pytest.mark.parametrize("lengths", [[5], [5, 1, 8]], ids=str)
@pytest.mark.parametrize("write", [lambda path, own: savemat(path, own), hdf5storage.savemat], ids=["v5", "v7.3"])
def test_seq_files_of_both_versions(tmp_path, write, lengths):
    data, path = trials((2, 3), lengths), str(tmp_path / "trials.mat")
    rows = [(float(len(own[0])), np.hstack(own).T) for own in zip(*data.values(), strict=True)]
    write(path, {"seq": np.array([rows], dtype=[("T", object), ("y", object)])})
    assert vb.io.read_seq(path, {"V1": 2, "V2": 3}).fingerprint == vb.mdlag.prepare(data).fingerprint
    with pytest.raises(ValueError, match="no yDims"):
        vb.io.read_seq(path)
    with pytest.raises(ValueError, match=r"seq\(1\)\.y has size 5 x 5; expected 6"):
        vb.io.read_seq(path, [3, 3])
