import shutil
from functools import cache

import pytest
from typer.testing import CliRunner

from vbjax.cli.main import app
from vbjax.pipeline.examples import write_example


@pytest.fixture(scope="session")
def written(tmp_path_factory):
    return cache(lambda kind: write_example(tmp_path_factory.mktemp(kind), kind).parent)


@pytest.fixture
def example(written, tmp_path, monkeypatch):
    """Copies an example into the working folder, with some of its study file's text replaced."""

    def copy(kind, *changes):
        shutil.copytree(written(kind), tmp_path, dirs_exist_ok=True)
        text = (tmp_path / "study.toml").read_text()
        for old, new in changes:
            assert old in text
            text = text.replace(old, new)
        (tmp_path / "study.toml").write_text(text)
        return tmp_path / "example_data"

    monkeypatch.chdir(tmp_path)
    return copy


@pytest.fixture
def command():
    return lambda *words: CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)
