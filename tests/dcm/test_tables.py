import numpy as np
import pandas as pd
import pytest

import vbjax as vb
from tests.support import INPUTS, REGIONS, events, network, recording


@pytest.fixture(scope="module")
def bold():
    return pd.DataFrame(recording().bold, columns=REGIONS)


def test_tables_rebuild_an_spm_file(action):
    stored, rows = action.data, []
    for name, values in stored.inputs.items():
        rows += [(index * stored.bin_width, 1.0, name) for index in np.flatnonzero(np.diff(values, prepend=0) > 0)]
    data = vb.dcm.prepare(
        pd.DataFrame(100 + 3 * stored.bold, columns=stored.regions),
        tr=2,
        events=pd.DataFrame(rows, columns=["onset", "duration", "trial_type"]),
        confounds=pd.DataFrame(stored.confounds),
        slice_times=dict(zip(stored.regions, stored.delays, strict=True)),
        centre=False,
    )
    assert data.scale == pytest.approx(1 / 3)
    assert vb.fit(action.model, data, search="spm").free_energy == pytest.approx(action.fit.free_energy, abs=0.1)


def test_the_defaults_are_applied_and_printed(bold):
    data = vb.dcm.prepare(bold / 10 + 5, tr=2, events=events())
    assert list(data.inputs) == ["attend", "passive"]
    np.testing.assert_allclose(data.bold, (bold - bold.mean()) / 10, atol=1e-12)
    np.testing.assert_allclose(data.input_matrix.mean(axis=0), 0, atol=1e-12)
    for choice in "V5 1 s", "; centred", "SPM's constant", "start of the first scan":
        assert choice in repr(data)


def test_events_become_boxcars_and_impulses():
    table = pd.DataFrame(
        {"onset": [1, 1.5, 4, -1], "duration": [1, 1, 0, 1.5], "trial_type": "a", "modulation": [1, 2, 3, 5]}
    )
    (values,) = vb.dcm.design(["r"], 4, 2.0, table, centre=False).inputs.values()
    np.testing.assert_array_equal(values, np.repeat([5, 0, 1, 3, 2, 0, 3 / 0.125, 0], [4, 4, 4, 4, 4, 12, 1, 31]))


def test_the_high_pass_is_the_one_in_spms_file(action):
    ours = vb.dcm.design(["r"], 150, 2.0, events(150), high_pass=128).confounds
    np.testing.assert_allclose(ours[:, 1:], action.data.confounds[:, 1:], atol=1e-12)


def test_redundant_confounds_do_not_change_the_posterior(bold):
    drift = pd.DataFrame({"drift": np.linspace(9000, 10000, len(bold))})
    fits = [
        vb.fit(network(), vb.dcm.prepare(bold, 2, events(), table, inputs=INPUTS), search="mode")
        for table in (drift, drift.assign(again=drift.drift, nothing=0))
    ]
    np.testing.assert_allclose(fits[0].posterior.vector, fits[1].posterior.vector, atol=1e-6)


def test_missing_scans_add_nothing(bold):
    def fit(table):
        data = vb.dcm.prepare(table / 2, 2, events(140), inputs=INPUTS, centre=False)
        return vb.fit(network(priors="spm"), data, search="spm")

    assert fit(bold.where(bold.index.to_series() < 140, axis=0)).free_energy == pytest.approx(
        fit(bold[:140]).free_energy, abs=1e-6
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda b: {"bold": b.assign(V5=3.3)}, "'V5' is constant"),
        (lambda b: {"bold": b.assign(SPC=np.nan)}, "'SPC' is all missing"),
        (lambda b: {"bold": b.assign(V1=np.inf)}, "'V1' is not finite in row 0"),
        (lambda b: {"bold": b.assign(V1="1,5")}, "Column 'V1' of bold must hold real numbers"),
        (lambda b: {"echo_time": 30}, "TE.*milliseconds: give 0.03"),
        (lambda b: {"tr": 2000}, "TR.*milliseconds"),
        (lambda b: {"slice_times": 900}, "slice time from 0 to 2 s"),
        (lambda b: {"slice_times": {"V2": 1}}, "Unknown region 'V2'"),
        (lambda b: {"inputs": {"photic": ["atend"]}}, "Unknown trial type 'atend'.*Did you mean 'attend'"),
        (lambda b: {"inputs": {"photic": []}}, "'photic' is empty"),
        (lambda b: {"events": events().assign(onset=lambda e: e.onset * 1000)}, "outside the run.*empty.*seconds"),
        (lambda b: {"events": events().drop(columns="duration")}, "no column 'duration'"),
        (lambda b: {"events": events().assign(duration=-1)}, "negative duration"),
        (lambda b: {"events": events().assign(duration=np.nan)}, "'duration' of events has no finite value in row 0"),
        (lambda b: {"events": events()[:0]}, "inputs are empty"),
        (lambda b: {"confounds": b[:-1]}, "159 rows, but there are 160 scans"),
        (
            lambda b: {"confounds": b.where(b.index.to_series() != 7, axis=0)},
            "'V1' of confounds has no finite value in row 7",
        ),
        (lambda b: {"confounds": np.eye(160)}, "160 confounds leave nothing"),
    ],
)
def test_bad_tables_are_explained(bold, change, message):
    with pytest.raises(ValueError, match=message):
        vb.dcm.prepare(**{"bold": bold, "tr": 2, "events": events()} | change(bold))


def test_a_few_late_events_are_counted(bold):
    with pytest.warns(UserWarning, match="1 of the 4 events of input 'passive' lie outside"):
        vb.dcm.prepare(bold[:140], 2, events())


def test_an_input_that_centring_empties_is_refused(bold):
    always = pd.DataFrame({"onset": [0], "duration": [320], "trial_type": ["on"]})
    with pytest.raises(ValueError, match="'on' is empty"):
        vb.fit(vb.dcm.DCM(["V1"], drives={"on": ["V1"]}), vb.dcm.prepare(bold, 2, always))


def test_a_column_that_the_model_leaves_out_changes_nothing(bold):
    fits = [
        vb.fit(network(), vb.dcm.prepare(table, 2, events(), inputs=INPUTS))
        for table in (3 * bold, (3 * bold).reset_index())
    ]
    assert fits[1].data.scale == pytest.approx(fits[0].data.scale)
    assert fits[1].free_energy == pytest.approx(fits[0].free_energy, abs=1e-6)


def test_numeric_and_blank_trial_types(bold):
    table = events().assign(trial_type=[10, 2, 1, np.nan] * 2)
    assert list(vb.dcm.prepare(bold, 2, table).inputs) == ["1", "2", "10"]
    assert list(vb.dcm.prepare(bold, 2, table, inputs={7: 10, "x": [1, "2"]}).inputs) == ["7", "x"]
    assert list(vb.dcm.prepare(bold, 2, events().assign(trial_type=["a", "n/a", "", "a "] * 2)).inputs) == ["a"]


def test_durations_that_are_not_seconds_are_reported(bold):
    with pytest.warns(UserWarning, match="Up to 4 events.*seconds"):
        vb.dcm.prepare(bold, 2, events().assign(duration=500))
    with pytest.raises(ValueError, match="time spans"):
        vb.dcm.prepare(bold, 2, events().assign(duration=pd.Timedelta(seconds=20)))
