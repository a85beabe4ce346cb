"""From the files to the report."""

import re
from pathlib import Path

import pandas as pd
import pytest
from filelock import FileLock

import vbjax as vb
from tests.pipeline.support import TWO_PEOPLE
from vbjax.pipeline import running

ONE_MODEL = '[models.two_rates]\nmodel = "q_learning"\nrates = 2', ""


def table(name):
    return pd.read_csv(f"results/report_tables/{name}.tsv", sep="\t")


def assert_recovered(model, parameter, difference):
    """The model that made the data wins, and the group's interval holds the planted difference but not zero."""
    comparison = table("comparison").set_index("model")
    assert comparison.exceedance[model] > 0.9
    effect = table("effects").set_index(["covariate", "parameter"]).loc["group[T.patient]", parameter]
    assert effect.lower < difference < effect.upper
    assert effect.lower * effect.upper > 0


def test_a_bids_study_goes_from_images_to_a_report_with_the_planted_effect(example, command):
    example("bids")
    assert command("run", "study.toml").exit_code == 0
    assert_recovered("forward", "B[V5,V1,attention]", 0.5)
    assert "B[V5,V1,attention]" in Path("results/report.html").read_text()
    assert len(pd.read_csv("results/regions.tsv", sep="\t")) == 36


def test_resting_state(example, command):
    example("spectral")
    assert command("run").exit_code == 0
    assert_recovered("hub", "A[mPFC,PCC]", -0.3)


def test_the_resting_series_of_the_reference(reference, tmp_path):
    series = (reference / "files/rest/fmri_timeseries.csv").as_posix()
    (tmp_path / "study.toml").write_text(
        f"""kind = "spectral"
        files = {{ series = "{series}", confounds = "{series}" }}
        scans = {{ tr = 1.89, confounds = ["WM", "Vent", "Brain"] }}
        network = {{ regions = ["LPCC", "LAng", "RAng"], connections = "all" }}"""
    )
    fit = running.run(tmp_path / "study.toml").study["fmri_timeseries", "model"]
    assert fit.converged
    assert fit.data.confounds.shape == (250, 1 + 3 + 7)


def test_fits_can_be_checked_by_sampling_once(example, command, monkeypatch):
    example("behaviour", ("check = false", "check = true"), *TWO_PEOPLE, ONE_MODEL)
    assert command("run").exit_code == 0
    fits = table("fits")
    assert fits.sampled_log_evidence.tolist() == pytest.approx(fits.free_energy.tolist(), abs=0.5)
    assert fits.sampled_log_evidence.nunique() == 2
    monkeypatch.setattr("vbjax.check", None)
    assert command("run", "--overwrite").exit_code == 0
    assert table("fits").equals(fits)


def test_a_second_run_replaces_nothing_unasked_and_refits_only_what_changed(example, command):
    data = example("behaviour")
    assert command("run").exit_code == 0
    assert_recovered("one_rate", "rate", -1.73)  # the logit of 0.15 less that of 0.5
    report = Path("results/report.html")
    report.write_text("with my remarks")
    refused = command("run")
    assert (refused.exit_code, report.read_text()) == (2, "with my remarks")
    assert "--overwrite" in refused.stderr
    with FileLock(Path("results") / running.LOCK):
        assert "Another run" in command("run", "--overwrite").stderr
    trials = (data / "trials.tsv").read_text()
    (data / "trials.tsv").write_text(trials[: trials.rindex("sub-12")])
    assert "24 fits, 22 of them reused" in command("run", "--overwrite").stdout
    assert vb.load("results/checkpoint")["sub-12", "one_rate"].data.steps == 199


def test_a_run_that_stopped_while_writing_goes_on_unasked(example, command, monkeypatch):
    example("behaviour", ONE_MODEL)

    def full(*_):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(running, "write_atomically", full)
        stopped = command("run")
    assert (stopped.exit_code, "No space left" in stopped.stderr) == (2, True)
    assert "12 fits, 12 of them reused" in command("run").stdout
    assert command("run").exit_code == 2


def test_names_stay_text(example, command, tmp_path):
    data = example("behaviour", ("[models.two_rates]", '[models."../<script>m"]'), ("A simulated study", "<script>t"))
    names = {"sub-01": "<script>s", "sub-02": "=1+1", "sub-03": "../x"}
    for path in data.iterdir():
        path.write_text(re.sub("sub-0[123]", lambda match: names[match[0]], path.read_text()))
    before = set(tmp_path.rglob("*"))
    assert command("run").exit_code == 0
    assert list(table("fits").subject.unique()[:3]) == ["<script>s", "'=1+1", "../x"]
    page = Path("results/report.html").read_text()
    assert not re.search("<script>[stm]", page)
    assert "&lt;script&gt;s" in page
    made = [path.relative_to(tmp_path).as_posix() for path in set(tmp_path.rglob("*")) - before]
    assert all(re.fullmatch(r"results[\w/.-]*", name) and "/x" not in name for name in made)


def test_names_of_regions_stay_text(example, command):
    changes = [("V1", "=1+1"), ("V5", "<script>r"), ("SPC", "../x")]
    quoted = [(f"\n{old} =", f'\n"{old}" =') for old, _ in changes]
    example("bids", *quoted, *changes, *TWO_PEOPLE)
    assert command("run").exit_code == 0
    assert list(pd.read_csv("results/regions.tsv", sep="\t").region[:3]) == ["'=1+1", "<script>r", "../x"]
    assert "<script>r" not in Path("results/report.html").read_text()


def test_a_cluster_reads_and_fits_the_study(example, command):
    distributed = pytest.importorskip("distributed")
    others = '[models.backward]\nmodulations = { attention = ["SPC -> V5"] }\n\n[models.neither]'
    example("task", *TWO_PEOPLE, (others, ""))
    options = {"n_workers": 1, "threads_per_worker": 1, "processes": False, "protocol": "tcp", "host": "127.0.0.1"}
    with distributed.LocalCluster(dashboard_address="127.0.0.1:0", **options) as cluster:
        result = command("run", "--scheduler", cluster.scheduler_address)
        assert result.exit_code == 0, result.stderr
        assert cluster.workers[0].state.executed_count > 2
    here = running.run("study.toml", output="here").study.summary()
    assert here.free_energy.tolist() == pytest.approx(table("fits").free_energy.tolist(), abs=1e-6)
