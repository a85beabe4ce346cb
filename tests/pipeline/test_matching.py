"""Which file goes with which subject and run, and what is said about the rest."""

import shutil
from pathlib import Path

import pandas as pd

from tests.pipeline.support import TWO_PEOPLE, checked, edit, faults
from vbjax.pipeline.findings import told

SPACE = "MNI152NLin2009cAsym"


def notes(study):
    return "\n".join(told(study.findings.notes))


def copy_as(files, old, new, move=shutil.copy):
    for file in list(files):
        move(file, file.with_name(file.name.replace(old, new)))


def test_subjects_are_not_taken_for_runs(example):
    data = example("task", ("{subject}_", "{subject}_{run}_"))
    for file in data.glob("sub-*"):
        file.rename(file.with_name(file.name.replace("_", "_1_").replace("sub-", "HC_")))
    assert "in two ways, as {'subject': 'HC', 'run': '01_1'} and as {'subject': 'HC_01', 'run': '1'}" in faults()[0]


def test_a_path_of_events_matches_bids_runs_however_it_spells_them(example):
    data = example("bids", *TWO_PEOPLE, ("[files]", '[files]\nevents = "example_data/s{subject}_r{run}.tsv"'))
    for run in "01", "02":
        copy_as(data.glob("derivatives/*/sub-01/func/*attention_[ds]*"), "attention", f"attention_run-{run}")
    for file in data.glob("derivatives/*/sub-01/func/*attention_[ds]*"):
        file.unlink()
    for subject, run in ("01", "01"), ("01", "02"), ("02", "01"):
        shutil.copy(next(data.glob(f"sub-{subject}/func/*")), data / f"s{subject}_r{run}.tsv")
    for name in "attention_run-02", "attention_run-03", "rest_run-01":
        (data / f"sub-01/func/sub-01_task-{name}_bold.nii.gz").touch()
    study = checked()
    assert [row.get("run") for row in study.regions[::3]] == ["1", "2", None]
    assert "sub-01_task-attention_run-03_bold.nii.gz: In the raw data, but" in notes(study).splitlines()[0]
    assert notes(study).count("_bold.nii.gz") == 1
    assert "Confounds: trans_x, trans_y, trans_z, rot_x, rot_y, rot_z, white_matter, csf." in notes(study)


def test_one_centre_is_not_used_in_subjects_own_spaces(example):
    data = example("bids", *TWO_PEOPLE, (f', space = "{SPACE}"', ""))
    copy_as(data.rglob(f"*{SPACE}*"), SPACE, "T1w")
    copy_as(data.rglob(f"*{SPACE}*"), f"_space-{SPACE}", "")
    assert f'space = "{SPACE}"' in faults()[0]
    edit(Path("study.toml"), '"attention" }', '"attention", space = "T1w" }')
    assert "[regions.SPC]: The images are in each subject's own space (T1w)" in faults()[0]
    edit(Path("study.toml"), '"T1w"', '""')
    assert "names give no space" in notes(checked())


def test_what_may_be_a_slip_is_noted(example):
    data = example("task", ('# confounds = "example_data/{subject}_', 'confounds = "example_data/'))
    pd.DataFrame({"drift": range(200)}).to_csv(data / "confounds.tsv", index=False)
    events = pd.read_csv(data / "sub-02_events.tsv", sep="\t")
    events.assign(onset=events.onset / 2, duration=10).to_csv(data / "sub-02_events.tsv", sep="\t", index=False)
    edit(data / "sub-03_events.tsv", "trial_type\n", "trial_type\n5\tn/a\tbutton\n")
    edit(data / "participants.tsv", "participant_id", "Subject ID")
    found = notes(checked())
    assert "These confounds serve 12 runs" in found
    assert "sub-02: The events end at 195 s of 400 s" in found
    assert "1 unused and without a time" in found
    assert "column 'age' counts as a quantity" in found


def test_a_file_of_trials_for_each_subject_and_run(example):
    data = example("behaviour", ("trials.tsv", "{subject}_*.csv"), ("# exclude", "exclude"))
    for subject, table in pd.read_csv(data / "trials.tsv", sep="\t").groupby("subject"):
        for run, trials in (2, 20), (10, 30):
            table[["choice", "reward"]][:trials].to_csv(data / f"{subject}_{run}.csv", index=False)
    (data / "sub-03_2.csv").write_text("")
    assert "Several files match" in faults()[0]
    edit(Path("study.toml"), "_*.csv", "_{run}.csv")
    study = checked()
    assert len(study.data) == 11
    assert study.data["sub-01"].run_lengths == (20, 30)


def test_the_rows_of_an_excluded_subject_have_no_say(example):
    data = example("behaviour", ("# exclude", "exclude"))
    expected = {subject: own.fingerprint for subject, own in checked().data.items()}
    table = pd.read_csv(data / "trials.tsv", sep="\t", dtype=str)
    table.loc[table.subject == "sub-03", ["trial", "choice", "reward"]] = "1", "escape", "void"
    table.to_csv(data / "trials.tsv", sep="\t", index=False)
    assert {subject: own.fingerprint for subject, own in checked().data.items()} == expected
    assert len(expected) == 11
