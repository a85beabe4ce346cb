"""Writes a file whole or not at all."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path
from typing import BinaryIO


@contextmanager
def writing(path: str | PathLike[str]) -> Iterator[BinaryIO]:
    """A file that takes this name once the block ends. A crash or a full disk leaves any earlier file as it was."""
    target = Path(path).resolve()  # through a link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    temporary = target.with_name(f".{target.name[:16]}.{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)


def write_atomically(path: str | PathLike[str], contents: bytes | memoryview) -> None:
    with writing(path) as file:
        file.write(contents)
