import pytest

from vbjax.pipeline import running
from vbjax.pipeline.findings import StudyError

TWO_PEOPLE = ('# exclude = ["sub-03"]', "subjects = ['01', '02']"), ('["group", "age"]', "[]")


def checked():
    with running.checked("study.toml", None, False, None) as (study, _):
        return study


def faults():
    with pytest.raises(StudyError) as caught:
        checked()
    return caught.value.faults


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))
