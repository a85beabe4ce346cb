"""Writes a file whole or not at all."""

import os
import uuid
from os import PathLike
from pathlib import Path


def write_atomically(path: str | PathLike[str], contents: bytes | memoryview) -> None:
    """A crash or a full disk leaves any earlier file as it was."""
    target = Path(path).resolve()  # through a link, not over it
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: the folder {target.parent} does not exist.")
    temporary = target.with_name(f".{target.name[:16]}.{uuid.uuid4().hex}.partial")
    try:
        with temporary.open("xb") as file:
            file.write(contents)
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
