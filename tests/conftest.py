import os
from pathlib import Path

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".pytest_cache" / "compiled"))

import pytest
from hypothesis import settings

import vbjax as vb
from tests import support

settings.register_profile("quick", max_examples=20, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def reference():
    folder = Path(__file__).parents[2] / "shared" / "reference"
    if not folder.is_dir():
        pytest.skip("needs the reference data in ../shared/reference, which may not be redistributed")
    return folder


@pytest.fixture(scope="session")
def action():
    return vb.io.read_dcm(support.ACTION)


@pytest.fixture(scope="session")
def action_fit(action):
    return vb.fit(action.model, action.data, search="spm")
