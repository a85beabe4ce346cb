"""The manual's code, the notebooks and the examples run as they are written, and the site builds."""

import os
import re
import runpy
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
from tests.support import ACTION

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
MANUAL = {page: page.read_text() for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
PAGES = [page for page, text in MANUAL.items() if BLOCK.search(text)]
COMMANDS = {
    page: found
    for page, text in MANUAL.items()
    if (
        found := re.findall(
            r"^vbjax [a-z]+ .*|^vbjax demo$", "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL)), re.MULTILINE
        )
    )
}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_to_converged_fits(page, tmp_path, monkeypatch):
    shutil.copy(ACTION, tmp_path / "DCM_full.mat")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(BLOCK.findall(page.read_text())), names)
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
    script = "\n".join([f'vbjax() {{ "{sys.executable}" -m vbjax "$@"; }}', *COMMANDS[page]])
    subprocess.run(["bash", "-ec", script], cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(ROOT)}, check=True)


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
