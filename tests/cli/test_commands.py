import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import vbjax as vb
from tests.support import ACTION, DATA, action_structure, write
from vbjax.cli.main import app


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


def test_fit_prints_saves_and_is_checked(run, action_fit):
    result = run("fit", ACTION, "--search", "spm", "-o", "study.nc", "--table", "t.tsv", "--parameters", "p.tsv")
    assert result.exit_code == 0
    assert "-2970.52" in result.stdout
    assert vb.load("study.nc").free_energy.iloc[0, 0] == action_fit.free_energy
    assert pd.read_csv("t.tsv", sep="\t").free_energy[0] == pytest.approx(action_fit.free_energy)
    assert len(pd.read_csv("p.tsv", sep="\t")) == len(action_fit.summary())
    checked = run("check", "study.nc", ACTION)
    assert (checked.exit_code, checked.stdout.count("85.03")) == (0, 2)


def test_priors_can_be_changed_over(run):
    assert "estimated_noise" in run("fit", ACTION, "--priors", "estimated_noise").stdout


def test_one_unreadable_file_in_twenty_is_named_and_the_rest_finish(run, tmp_path):
    files = [tmp_path / f"sub-{number:02}" / "DCM.mat" for number in range(20)]
    for number, file in enumerate(files):
        file.parent.mkdir()
        file.write_bytes(ACTION.read_bytes()[: 5000 if number == 7 else None])
    result = run("fit", *files, "--search", "spm", "-o", "study.nc")
    assert result.exit_code == 2
    assert "sub-07" in result.stderr
    assert "truncated" in result.stderr
    assert vb.load("study.nc").converged["DCM"].sum() == 19


def test_poor_fits_exit_with_one(run, tmp_path):
    dcm = action_structure()
    result = run("check", write(tmp_path / "flat.mat", DCM=dcm | {"y": np.zeros_like(dcm["y"])}))
    assert result.exit_code == 1
    assert "under 10%" in result.stdout
    assert run("fit", ACTION, "--search", "spm", "--max-iterations", 2).exit_code == 1


def test_a_file_without_estimates_cannot_be_checked(run, tmp_path):
    result = run("check", write(tmp_path / "new.mat", DCM=action_structure(estimated=False)))
    assert result.exit_code == 2
    assert "not estimated" in result.stderr


def test_nothing_is_overwritten_unasked_and_names_stay_text(run, tmp_path):
    shutil.copy(ACTION, "=1+1.mat")
    (tmp_path / "t.tsv").write_text("mine")
    assert run("check", "=1+1.mat", "--table", "t.tsv").exit_code == 2
    assert run("check", "=1+1.mat", "--table", "=1+1.mat", "--overwrite").exit_code == 2
    assert (tmp_path / "t.tsv").read_text() == "mine"
    assert run("check", "=1+1.mat", "--table", "t.tsv", "--overwrite").exit_code == 0
    assert pd.read_csv("t.tsv", sep="\t").model[0] == "'=1+1"


def test_the_demo_finds_the_model_that_made_its_data(run, tmp_path):
    result = run("demo")
    assert "'forward' beats" in result.stdout
    assert (tmp_path / "vbjax-demo.png").read_bytes().startswith(b"\x89PNG")


def test_help_does_not_import_jax():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "vbjax", "--help"], capture_output=True, text=True, check=True
    )
    assert "Fit DCM files" in result.stdout
    assert "jaxlib" not in result.stderr


def test_check_names_a_saved_fit_that_has_no_checks_and_goes_on():
    files = [str(DATA / "format_1" / name) for name in ("gfa.nc", "own.nc", "study.nc", "task.nc")]
    result = CliRunner().invoke(app, ["check", *files], catch_exceptions=False)
    assert result.exit_code == 2
    assert "gfa.nc: GFA and mDLAG have no such checks" in result.output
    assert "estimated_noise" in result.output and "None" not in result.output
