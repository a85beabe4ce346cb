"""The manual's code, the notebooks and the examples run as they are written, and the site builds."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import matplotlib.pyplot as plt
import nbformat
import numpy as np
import pytest
from nbclient import NotebookClient
from scipy.io import savemat

import vbjax as vb
from tests.support import ACTION, cell, write

ROOT = Path(__file__).parents[1]
FENCED = re.compile(r"^[ >]*(```+|~~~+)(.*?)\n(.*?)^[ >]*\1$", re.DOTALL | re.MULTILINE)
MANUAL = {page: FENCED.findall(page.read_text()) for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
RUN_ELSEWHERE = {("clusters.md", "py")}  # by tests/workflow/test_fit_cluster.py


def blocks(page, language):
    return [code for _, own, code in MANUAL[page] if own == language]


def commands(page):
    lines = "".join(blocks(page, "sh")).splitlines()
    return [command for line in lines for part in line.split("&&") if (command := part.partition(" #")[0].strip())]


def beginning(start):
    found = {page: [command for command in commands(page) if command.startswith(start)] for page in MANUAL}
    return {page: own for page, own in found.items() if own}


PAGES = [page for page in MANUAL if blocks(page, "python")]
COMMANDS = beginning(("vbjax ", ".venv/bin/vbjax "))
SUITE = beginning("python -m benchmarks.suite")


@pytest.mark.parametrize("page", MANUAL, ids=lambda page: page.name)
def test_every_block_is_run_here_or_by_the_ci_script(page):
    assert 2 * len(MANUAL[page]) == len(re.findall("```+|~~~+", page.read_text()))
    assert {(page.name, own) for _, own, _ in MANUAL[page] if own not in ("python", "sh")} <= RUN_ELSEWHERE
    in_ci = (ROOT / ".ci/run").read_text().replace(" --quiet ", " ").splitlines()
    tested = [command for kind in (COMMANDS, SUITE) for command in kind.get(page, ())]
    assert set(commands(page)) <= {*in_ci, *tested}


def write_glm(folder):
    """The smallest SPM.mat and VOI files that have the conditions and regions of docs/spm.md."""
    conditions, block = np.zeros((1, 2), [(field, object) for field in ("name", "dt", "u")]), np.arange(672) // 64 % 4
    for place, name in enumerate(["Pictures", "Words"]):
        conditions[0, place] = cell([name]), 0.125, 1.0 * (block[:, None] == 2 * place + 1)
    write(folder / "SPM.mat", SPM={"Sess": {"U": conditions}, "xY": {"RT": 2.0}})
    for region, series in zip(["lvF", "ldF"], np.random.default_rng(0).normal(size=(2, 40, 1)), strict=True):
        write(folder / f"VOI_{region}_1.mat", xY={"name": region, "u": series})


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_to_converged_fits(page, tmp_path, monkeypatch):
    shutil.copy(ACTION, tmp_path / "DCM_full.mat")
    write_glm(tmp_path / "GLM" / "sub-01")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(blocks(page, "python")), names)
    plt.close("all")
    if "recovered" in names:  # planning keeps no fits
        assert names["recovered"].summary()["correlation"].min() > 0.5
    else:
        assert names["fit"].converged if "fit" in names else not names["study"].failures


@pytest.mark.parametrize("page", COMMANDS, ids=lambda page: page.name)
def test_a_page_s_commands_succeed(page, tmp_path):
    (tmp_path / "GLM" / "sub-01").mkdir(parents=True)
    shutil.copy(ACTION, tmp_path / "GLM" / "sub-01" / "DCM_full.mat")
    savemat(tmp_path / "GCM_full.mat", {"GCM": np.array([["GLM/sub-01/DCM_full.mat"]], object)})
    lines = [command.removeprefix(".venv/bin/") for command in COMMANDS[page]]
    script = "\n".join([f'vbjax() {{ "{sys.executable}" -m vbjax "$@"; }}', *lines])
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


@pytest.mark.parametrize("command", [command for own in SUITE.values() for command in own])
def test_the_suite_takes_the_manual_s_options(command, tmp_path, monkeypatch):
    """The whole suite takes hours, and tests/test_suite.py runs its quick cases."""
    from benchmarks.suite.__main__ import parse

    for folder in re.findall(r"~/(\S+)", command):
        (tmp_path / folder).mkdir()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", shlex.split(command.replace("~/", ""))[2:])
    assert parse().cases


@pytest.mark.parametrize("path", sorted(ROOT.glob("docs/notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_runs_and_draws(path, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, 4)
    NotebookClient(notebook, timeout=500, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output["text"] for output in outputs if "Warning:" in output.get("text", "")]


def test_the_site_builds_with_no_broken_link_and_every_public_name(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    page = (tmp_path / "reference.html").read_text()
    packages = [vb, *(member for name in vb.__all__ if isinstance(member := getattr(vb, name), ModuleType))]
    public = [
        f"{package.__name__}.{name}"
        for package in packages
        for name in package.__all__
        if not isinstance(getattr(package, name), ModuleType)
    ]
    assert [name for name in public if f'id="{name}"' not in page] == []


def test_the_dcm_example_finds_the_model_that_made_its_data():
    names = runpy.run_path(str(ROOT / "examples" / "dcm_from_tables.py"))
    assert names["best"].model is names["models"]["forward"]
