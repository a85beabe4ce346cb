"""Keeps the result of a slow step between runs, under a digest of all that made it."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd

import vbjax
from vbjax.io.atomic import write_atomically


def kept(folder: Path, causes: list[Any], compute: Callable[[], Any]) -> Any:
    """What `compute` gave for these causes, through JSON. A path stands for its file's size and times."""
    digest = hashlib.sha256(json.dumps([vbjax.__version__, *causes], default=_described).encode())
    file = folder / f"{digest.hexdigest()[:32]}.json"
    if not file.is_file():
        contents = json.dumps(compute()).encode()
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(file, contents)
    return json.loads(file.read_bytes())


def _described(value: Any) -> Any:
    if isinstance(value, pd.DataFrame):
        return value.to_dict("list")
    status = value.stat()
    return [str(value.resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns]
