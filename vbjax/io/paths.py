"""What every reader does first: finds the file, bounds its size, and names it in complaints."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

FilePath = str | PathLike[str]


@contextmanager
def naming(path: FilePath) -> Iterator[None]:
    """Put the file's name on any complaint about its contents."""
    try:
        yield
    except ValueError as error:
        error.args = (f"{path}: {error}",)
        raise
    except (TypeError, LookupError, ArithmeticError, AttributeError) as error:  # one odd file must not end a batch
        raise ValueError(f"{path}: its contents are not laid out as expected ({error!r}).") from error


def require_file(path: Path, largest: float = float("inf")) -> None:
    if not path.is_file():
        cause = "a folder, not a file" if path.is_dir() else "not a plain file" if path.exists() else "no such file"
        raise FileNotFoundError(f"{path}: {cause}.")
    if (size := path.stat().st_size) > largest:
        raise ValueError(f"it has {size / 1e6:,.1f} MB, over the limit of {largest / 1e6:g} MB.")


def read_text(path: Path, largest: int, encoding: str | None = None, remedy: str = "save it as UTF-8") -> str:
    """With accents composed, so that a name saved on macOS equals the same name typed elsewhere."""
    require_file(path, largest)
    try:
        text = path.read_text(encoding or "utf-8-sig")
    except UnicodeError as error:
        raise ValueError(f"it is not {encoding or 'UTF-8'} text ({error}); {remedy}.") from error
    except LookupError as error:
        raise ValueError(f"{encoding!r} is not the name of a text encoding.") from error
    if "\0" in text:
        raise ValueError(f"it holds NUL characters, as UTF-16 text and binary files do; {remedy}.")
    return unicodedata.normalize("NFC", text)
