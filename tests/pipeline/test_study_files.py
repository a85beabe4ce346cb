"""What a study file and its inputs are checked for. Nothing here is fitted."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.io

import vbjax as vb
from tests.pipeline.support import TWO_PEOPLE, checked, edit, faults
from vbjax.pipeline import imaging, recordings
from vbjax.pipeline.findings import told


def test_all_faults_are_listed_together_before_any_fit(example, command):
    data = example(
        "task",
        ("starts = 1", 'starts = "many"'),
        ("high_pass", "highpass"),
        ('["V1 -> V5"]', '["V1 -> V4", "V2 -> V5"]'),
        ('# families = { modulated = ["forward",', 'families = { modulated = ["forwards",'),
        ('attention = ["attend"]', 'attention = ["attend", "atend"]'),
    )
    edit(data / "sub-02_series.tsv", "V5", "MT")
    edit(data / "sub-02_events.tsv", "\t20\t", "\t-20\t")
    (data / "sub-03_events.tsv").unlink()
    edit(data / "sub-04_events.tsv", "passive", "Passive")
    edit(data / "participants.tsv", "sub-05\tcontrol", "sub-05\tn/a")
    edit(data / "participants.tsv", "sub-06", "sub-66")
    expected = [
        r"\[scans\] highpass: .*Did you mean 'high_pass'",
        r"\[fit\] starts: .*integer; got 'many'",
        r"\[models.forward\]: Unknown region 'V4'",
        r"\[models.forward\]: Unknown region 'V2'",
        r"\[events.inputs\]: Unknown trial type 'atend'",
        r"example_data/sub-02_events.tsv: the event in row 2 has the duration -20",
        r"example_data/sub-02_series.tsv: Unknown column 'V5'",
        r"sub-03: No file matches",
        r"example_data/sub-04_events.tsv: it has the trial type 'Passive'",
        r"\[compare\] families: Unknown model 'forwards'",
        r"sub-06: There is no row",
        r"example_data/participants.tsv: column 'group' has no value in row 6",
    ]
    found = faults()
    assert len(found) == len(expected)
    assert all(map(re.match, expected, found)), found
    result = command("run", "study.toml")
    assert result.exit_code == 2
    assert "12 faults" in result.stderr
    assert not Path("results").exists()


@pytest.mark.parametrize(
    ("kind", "old", "new", "cause"),
    [
        ("task", "tr = 2.0", "tr = 2000", "milliseconds"),
        ("task", "tr = 2.0", "", "time between scans is unknown"),
        ("task", "tr = 2.0", "tr = 0.2", "outside the run"),
        ("task", 'kind = "task"', 'kind = "Task"', "'task', 'spectral' or 'behaviour'"),
        ("task", "{subject}_series", "{subjects}_series", "placeholder 'subjects'"),
        ("task", "{subject}_series.tsv", "{subject}_series.csv", "No file matches"),
        ("task", '# exclude = ["sub-03"]', 'exclude = ["../x"]', "No data were found for '../x'"),
        ("task", '["B"]', '["D"]', "Unknown parameter 'D'"),
        ("task", '"group", "age"', "\"__import__('os').abort()\"", "Unknown column"),
        ("task", "[fit]", "[trials]\n[fit]", "no use where kind is 'task'"),
        ("behaviour", "# lapse = true", 'lapse = "no"', "lapse must be true or false"),
        ("behaviour", "arms = 2", "arms = 1000000000", "from 2 to 1000 arms"),
        ("behaviour", 'model = "q_learning"\narms = 2', 'model = "delay_discounting"', "sooner"),
        ("bids", "[-24, -54, 48]", "[240, 54, 48]", "region 'SPC': It has no voxel"),
        ("bids", 'task = "attention"', 'task = "rest"', "Unknown task 'rest'"),
        ("bids", '"motion",', '"motion24",', "Unknown column 'trans_x_derivative1'"),
    ],
)
def test_a_slip_is_named(example, kind, old, new, cause):
    example(kind, (old, new))
    assert cause in "\n".join(faults())


def test_what_is_not_toml_or_is_too_large_is_refused(example, command):
    example("behaviour", ("arms = 2", "arms = 2,5"))
    assert re.search(r"not valid TOML.*line \d+", command("run").stderr)
    Path("study.toml").write_text("#" * 2_000_000)
    assert "over the limit of 1 MB" in command("run").stderr
    assert "no such file" in command("run", "other.toml").stderr


def test_one_slip_does_not_turn_ages_into_categories(example):
    path = example("behaviour") / "participants.tsv"
    path.write_text(re.sub(r"(sub-03\tcontrol\t\d+)", r"\1 y", path.read_text()))
    assert re.search("'age' needs finite numbers, but has '.. y' in row 4", faults()[0])


def test_confounds_and_late_onsets_are_reported(example):
    data = example("task", ("# confounds =", "confounds ="), ('# exclude = ["sub-03"]', "skip_faulty = true"))
    random = np.random.default_rng(0)
    for number in range(1, 13):
        table = pd.DataFrame(random.normal(size=(200, 250 if number == 2 else 2))).add_prefix("c")
        table = table.assign(twice=2 * table.c0, change=table.c1.diff())
        table.loc[[7] * (number == 3), "c1"] = np.nan
        table.to_csv(data / f"sub-{number:02}_confounds.tsv", sep="\t", index=False, na_rep="n/a")
    with (data / "sub-04_events.tsv").open("a") as file:
        file.write("900\t20\tpassive\n")
    study = checked()
    notes = "\n".join(told(study.findings.notes))
    assert re.search("sub-02: Left out as faulty.*leave nothing of the 200 scans", notes)
    assert re.search("sub-03: Left out as faulty.*column 'c1' has no value in row 9", notes)
    assert "sub-04: 1 of the 11 events of input 'photic' lie outside the run" in notes
    assert len(study.data) == 10


def test_the_data_are_those_of_the_python_interface(example):
    data = example("task", ('_events.tsv"', '_events.mat"'), ("[events]", '[events]\nunits = "scans"'))
    for path in data.glob("*_events.tsv"):
        onsets = dict(list(pd.read_csv(path, sep="\t").groupby("trial_type").onset))
        cells = [
            np.array([*members, None], object)[:-1]
            for members in (onsets, [own.to_numpy() / 2 for own in onsets.values()])
        ]
        scipy.io.savemat(
            path.with_suffix(".mat"), {"names": cells[0], "onsets": cells[1], "durations": np.array([10, 10], object)}
        )
    tables = [pd.read_csv(data / f"sub-07_{name}.tsv", sep="\t") for name in ("series", "events")]
    inputs = {"photic": ["attend", "passive"], "attention": ["attend"]}
    expected, found = (
        vb.dcm.prepare(tables[0], 2.0, tables[1], inputs=inputs, high_pass=128),
        checked().data["sub-07"](),
    )
    for name in "bold", "input_matrix", "confounds", "delays":
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), atol=1e-12)


def test_images_are_read_once_until_something_changes(example, monkeypatch):
    data = example("bids", *TWO_PEOPLE)
    read, original = [], recordings.read_regions
    monkeypatch.setattr(
        recordings, "read_regions", lambda path, *a, **k: read.append(path.name[:6]) or original(path, *a, **k)
    )
    first = checked().data["sub-01"]()
    assert (first.tr, first.delays[0], first.echo_time, first.field_strength) == (2, 0.95, 0.03, 3)
    edit(data / "sub-02/func/sub-02_task-attention_events.tsv", "10\t", "11\t")
    checked()
    assert read == ["sub-01", "sub-02", "sub-02"]


def test_sessions_runs_and_spaces_in_bids(example):
    data = example("bids", (', space = "MNI152NLin2009cAsym"', ""), ('["group", "age"]', '["visit"]'))
    for folder in [*data.glob("sub-*"), *data.glob("derivatives/fmriprep/sub-*")]:
        for file in list(folder.glob("func/*")) if folder.name < "sub-04" else ():
            for visit, run in ("a", 2), ("a", 10), ("b", 1):
                name = file.name.replace("_task-attention", f"_ses-{visit}_task-attention_run-{run}")
                (folder / f"ses-{visit}/func").mkdir(parents=True, exist_ok=True)
                shutil.copy(file, folder / f"ses-{visit}/func" / name)
        shutil.rmtree(folder / "func")
    assert "Two visits are not two people" in "\n".join(faults())
    edit(Path("study.toml"), "[compare]", '[compare]\nvisits = "sum"')
    study = checked()
    assert list(study.data) == [(f"sub-0{number}", f"ses-{visit}") for number in (1, 2, 3) for visit in "ab"]
    assert [row["run"] for row in study.regions[:9:3]] == ["2", "10", "1"]
    image = next(data.rglob("*.nii.gz"))
    shutil.copy(image, image.with_name(image.name.replace("MNI152NLin2009cAsym", "T1w")))
    assert "differ in space" in faults()[0]


def test_runs_need_not_hold_every_input(example):
    data = example("task", ("{subject}_", "{subject}_{run}_"), ('["group", "age"]', "[]"))
    for subject in "sub-01", "sub-02":
        for run, dropped in enumerate(["none", "attend", "attend|passive"]):
            shutil.copy(data / f"{subject}_series.tsv", data / f"{subject}_{run}_series.tsv")
            events = re.sub(dropped, "other", (data / f"{subject}_events.tsv").read_text())
            (data / f"{subject}_{run}_events.tsv").write_text(events)
    joined = vb.dcm.join(checked().data["sub-02"]())
    assert np.ptp(joined.input_matrix.reshape(3, -1, 2), axis=1).tolist() == [[1, 1], [1, 0], [0, 0]]


def test_reading_on_all_cores_finds_the_same(example, monkeypatch):
    edit(example("task") / "sub-02_series.tsv", "V5", "MT")
    expected = faults()
    monkeypatch.setattr(imaging, "WORTH_PROCESSES", 0)
    assert faults() == expected


def test_the_study_file_overrules_a_sidecar_and_says_so(example):
    data = example("task", ("# sidecar =", "sidecar ="))
    (data / "bold.json").write_text(json.dumps({"RepetitionTime": 2.5, "StartTime": 0.5}))
    study = checked()
    assert study.data["sub-01"]().delays[0] == 0.5
    assert "tr is 2, and overrules the sidecar's 2.5" in "".join(told(study.findings.notes))


def test_init_overwrites_nothing_unasked(command, tmp_path):
    (tmp_path / "study.toml").write_text("mine")
    assert command("init", tmp_path, "--kind", "behaviour").exit_code == 2
    assert [path.read_text() for path in tmp_path.iterdir()] == ["mine"]
    assert command("init", tmp_path, "--kind", "behaviour", "--overwrite").exit_code == 0
    assert command("run", tmp_path / "study.toml", "--dry-run").exit_code == 0
