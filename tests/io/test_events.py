import json
from functools import partial

import hdf5storage
import numpy as np
import pandas as pd
import pytest
import scipy.io
import scipy.sparse

import vbjax as vb

KEYS = "name", "param", "poly"
EVENTS = "onset,duration,trial_type,gain\n0,0,a,1\n10,2,a,5\n10,2,a,5\n20,2,n/a,9\n30,2,b,n/a\n40,1,a,n/a\n"


def test_events_follow_the_stated_rules(tmp_path):
    (path := tmp_path / "events.csv").write_text(EVENTS)
    with pytest.warns(UserWarning, match="1 without a condition, 1 repeated, 1 without a modulator's value"):
        events = vb.io.read_events(path, modulators=["Gain"])
    assert events.to_numpy().tolist() == [
        *([0, 0, "a", 1], [10, 2, "a", 1], [30, 2, "b", 1], [40, 1, "a", 1]),
        *([0, 0, "a x Gain", -2], [10, 2, "a x Gain", 2]),
    ]
    with pytest.warns(UserWarning, match="1 of the 3 events of input 'a' lie outside"):
        design = vb.dcm.design(["V1"], 18, 2.0, events, centre=False)
    assert design.inputs["a"].sum() * design.bin_width == 1 + 2  # an impulse of unit area, and one block


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("30,2", "30,n/a", "'duration' has no value in row 6"),
        ("30,2", "30,-2", "row 6 has the duration -2"),
        ("30,2", "about 30,x", "'about 30' in row 6.*\n.*'x' in row 6"),
        ("trial_type", "kind", "no column 'trial_type'.*'kind'"),
    ],
)
def test_faulty_events_are_named(tmp_path, old, new, cause):
    (path := tmp_path / "events.csv").write_text(EVENTS.replace(old, new))
    with pytest.raises(ValueError, match=cause):
        vb.io.read_events(path)


def test_a_duration_can_be_given(tmp_path):
    (path := tmp_path / "events.tsv").write_text("Onset\tduration\trt\n1\tn/a\t0.5\n")
    assert vb.io.read_events(path, condition=None, duration=0).to_numpy().tolist() == [[1, 0, "event", 1]]
    assert vb.io.read_events(path, condition=None, duration="rt").duration.tolist() == [0.5]


def cell(*members):
    array = np.empty((1, len(members)), object)
    for place, member in enumerate(members):
        array[0, place] = member
    return array


def test_only_the_needed_events_must_have_times(tmp_path):
    (path := tmp_path / "events.csv").write_text("onset,duration,trial_type,gain\n0,1,a,1\n2,n/a,key,2\n4,1,a,3\n")
    with pytest.warns(UserWarning, match="1 unused and without a time"):
        assert vb.io.read_events(path, needed=["a"]).onset.tolist() == [0, 4]
    with pytest.raises(ValueError, match="'duration' has no value in row 3"):
        vb.io.read_events(path, modulators=["gain"], needed=["key x gain"])


@pytest.mark.parametrize("save", [scipy.io.savemat, partial(hdf5storage.savemat, store_python_metadata=False)])
def test_an_only_condition_that_is_empty_gives_no_event(tmp_path, save):
    names, onsets = np.array([["a"]], object), np.empty((1, 1), object)
    onsets[0, 0] = np.zeros((0, 0))
    save(str(tmp_path / "onsets.mat"), {"names": names, "onsets": onsets})
    with pytest.raises(ValueError, match="it holds no events"):
        vb.io.read_onsets(tmp_path / "onsets.mat", units="seconds", duration=1)


@pytest.mark.parametrize("save", [partial(scipy.io.savemat, do_compression=True), hdf5storage.savemat])
def test_an_onset_file_may_not_unpack_past_its_limit(tmp_path, save):
    save(str(tmp_path / "small.mat"), {"a": np.arange(3.0)})
    save(str(tmp_path / "large.mat"), {"a": np.zeros(2 * 10**6)})
    read = partial(vb.io.read_onsets, units="seconds", conditions=["a"], duration=0)
    assert read(tmp_path / "small.mat").onset.tolist() == [0, 1, 2]
    with pytest.raises(ValueError, match="unpacks to over the limit of 10 MB"):
        read(tmp_path / "large.mat")


def test_spm_onsets_with_modulators(tmp_path):
    def saved(*modulators, **more):
        pmod = np.array([tuple(modulators_of) for modulators_of in modulators], [(key, object) for key in KEYS])
        onsets = cell([1.0, 5.0, 9.0], [3.0, 7.0, 11.0])
        scipy.io.savemat(
            path, {"names": cell("a", "b"), "onsets": onsets, "durations": cell(0, 2), "pmod": pmod} | more
        )
        return vb.io.read_onsets(path, units="scans", tr=2.0).groupby("trial_type").agg(list)

    path, x, y = tmp_path / "onsets.mat", [1.0, 2.0, 3.0], [1.0, 4.0, 9.0]
    events = saved((cell("x"), cell(x), cell(1)), (cell("y"), cell(y), cell(1)), orth=cell(1, 0))
    assert events.onset["b"] == [6, 14, 22]
    assert events.duration["b"] == [4, 4, 4]
    assert events.modulation["a x x"] == pytest.approx([-1, 0, 1])
    assert events.modulation["b x y"] == y
    events = saved((cell("x", "y"), cell(x, y), cell(1, 1)), tmod=cell(0, 1))
    assert events.modulation["a x y"] == pytest.approx([1 / 3, -2 / 3, 1 / 3])
    assert events.modulation["b x time"] == pytest.approx([-8 / 60, 0, 8 / 60])


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"onsets": cell(scipy.sparse.csc_array(([1.0], ([0], [0])), (2 * 10**9, 1)))}, "a sparse matrix"),
        ({"names": cell(1.0)}, "names holds no text"),
        ({"pmod": {"name": cell(1.0), "param": cell([1.0, 2.0])}}, "pmod.name for 'a' holds no text"),
    ],
)
def test_what_an_onset_file_cannot_hold_is_named(tmp_path, change, cause):
    scipy.io.savemat(
        tmp_path / "a.mat", {"names": cell("a"), "onsets": cell([1.0, 5.0]), "durations": cell(0)} | change
    )
    with pytest.raises(ValueError, match=cause):
        vb.io.read_onsets(tmp_path / "a.mat", units="seconds")


def test_conditions_that_are_spelt_alike_are_named(tmp_path):
    (path := tmp_path / "events.csv").write_text("onset,duration,trial_type\n0,1,go\n2,1,stop\n4,1,Go\n")
    with pytest.warns(UserWarning, match="'go', 'Go' are spelt alike"):
        assert vb.io.read_events(path).trial_type.tolist() == ["go", "stop", "Go"]


def test_a_sparse_scan_is_sampled_before_its_silence(tmp_path):
    (path := tmp_path / "bold.json").write_text('{"RepetitionTime": 8, "DelayTime": 6, "SliceTimingCorrected": false}')
    assert vb.io.read_sidecar(path).sampled_at == 1


def test_sidecars_are_inherited(tmp_path):
    (folder := tmp_path / "sub-01" / "func").mkdir(parents=True)
    files = {
        tmp_path / "task-a_bold.json": {"RepetitionTime": 2, "EchoTime": 0.03, "SliceTiming": [0, 0.6, 1.2]},
        tmp_path / "task-b_bold.json": {"MagneticFieldStrength": 7},
        folder / "sub-01_task-a_run-01_bold.json": {"EchoTime": 0.025},
        folder / "sub-01_task-a_run-02_bold.json": {"StartTime": 0.9},
    }
    for path, fields in files.items():
        path.write_text(json.dumps(fields))
    first, second = (vb.io.read_sidecar(folder / f"sub-01_task-a_run-{run}_bold.nii.gz") for run in (1, 2))
    assert (first.tr, first.echo_time, first.field_strength, first.sampled_at) == (2, 0.025, None, 0.6)
    assert (second.echo_time, second.sampled_at) == (0.03, 0.9)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('{"RepetitionTime": 2000}', "milliseconds"),
        ('{"RepetitionTime": "2 s"}', "RepetitionTime must be a number"),
        ('{"RepetitionTime": 2, "SliceTiming": [0, 500]}', "SliceTiming must be seconds"),
        ('{"VolumeTiming": [0, 3]}', "constant RepetitionTime"),
        ('{"RepetitionTime": 2,}', "not valid JSON"),
        ("[" * 10**5, "not valid JSON"),
    ],
    ids=range(6),
)
def test_faulty_sidecars_are_named(tmp_path, text, cause):
    (path := tmp_path / "bold.json").write_text(text)
    with pytest.raises(ValueError, match=f"bold.json: .*{cause}"):
        vb.io.read_sidecar(path)


def test_the_bids_files_of_the_reference(reference):
    def read(pattern, **options):
        (path,) = reference.glob(f"files/bids/*{pattern}*events.tsv")
        return vb.io.read_events(path, **options).trial_type.value_counts().to_dict()

    with pytest.warns(UserWarning, match="6 without a condition"):
        assert read("face*run-01", condition="stim_type") == {"FAMOUS": 31, "UNFAMILIAR": 30, "SCRAMBLED": 32}
    with pytest.warns(UserWarning, match="6 without a condition"):
        assert sum(read("face*run-02", condition="stim_type").values()) == 92
    assert sorted(read("balloon", modulators=["pumps_demean", "cash_demean"]).values()) == [9, 9, 10, 52, 87, 87]
    assert read("gambles", modulators=["gain"]) == {"parametric gain": 86, "parametric gain x gain": 86}
    with pytest.raises(ValueError, match="'parametric loss' has no value"):
        read("gambles", modulators=["parametric loss"])
    sidecar = vb.io.read_sidecar(reference / "files/bids/task-facerecognition_bold.json")
    assert (sidecar.tr, sidecar.echo_time, sidecar.field_strength, len(sidecar.slice_times)) == (2, 0.03, 3, 33)
    assert vb.io.read_sidecar(reference / "files/bids/test-v21_desc-confounds_timeseries.json") == vb.io.Sidecar()


def test_the_gambles_of_the_reference_are_choice_data_too(reference):
    table = vb.io.read_table(next(reference.glob("files/bids/*gambles*"))).assign(subject="01")
    data = vb.behaviour.prepare(vb.behaviour.prospect_theory(), table, columns={"choice": "RespCat"}, missed=[-1])
    assert pd.Series(data["01"]["choice"]).fillna(-1).value_counts().to_dict() == {1: 68, 0: 17, -1: 1}


def test_spm_onsets_are_those_in_spms_design(reference):
    folder = reference / "files/language"
    events = vb.io.read_onsets(folder / "sub-01_task-semantic_run-all_events.mat", units="seconds")
    for stored in scipy.io.loadmat(folder / "SPM.mat", simplify_cells=True)["SPM"]["Sess"]["U"]:
        own = events[events.trial_type == stored["name"]]
        np.testing.assert_array_equal(own[["onset", "duration"]].T, [stored["ons"], stored["dur"]])
    options = {"units": "scans", "tr": 3.22, "duration": 10, "conditions": ["att", "natt", "stat"]}
    blocks = vb.io.read_onsets(reference / "files/attention/factors.mat", **options)
    assert (len(blocks), blocks.onset[0], blocks.duration[0]) == (20, 32.2, 32.2)
