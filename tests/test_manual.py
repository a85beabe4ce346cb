"""The manual's Python blocks and the examples run as they are written."""

import re
import runpy
import shutil
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from tests.support import ACTION

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"```python\n(.*?)```", re.DOTALL)
PAGES = [page for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))] if BLOCK.search(page.read_text())]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_page_runs_to_converged_fits(page, tmp_path, monkeypatch):
    shutil.copy(ACTION, tmp_path / "DCM_full.mat")
    monkeypatch.chdir(tmp_path)
    names = {}
    exec("\n".join(BLOCK.findall(page.read_text())), names)
    plt.close("all")
    assert names["fit"].converged if "fit" in names else not names["study"].failures


def test_the_dcm_example_finds_the_model_that_made_its_data():
    names = runpy.run_path(str(ROOT / "examples" / "dcm_from_tables.py"))
    assert names["best"].model is names["models"]["forward"]
