"""MAT files of any version, and their values with the shapes that MATLAB gave them."""

import math
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pymatreader
from scipy import sparse

from vbjax.core.arrays import Floats, Shape, as_floats
from vbjax.core.errors import listed
from vbjax.io.paths import FilePath, require_file


def read_variables(path: FilePath, names: Sequence[str]) -> dict[str, Any]:
    """Those of `names` that the file holds, in their order."""
    require_file(Path(path))
    with _parsing(path):
        variables = pymatreader.read_mat(Path(path), variable_names=list(names))
    return {name: variables[name] for name in names if name in variables}


def read_variable(path: FilePath, names: Sequence[str]) -> tuple[str, Any]:
    """The name and value of the first of `names` that the file holds."""
    for found in read_variables(path, names).items():
        return found
    with _parsing(path):
        present = [name for name, *_ in pymatreader.whosmat(Path(path))]
    raise ValueError(
        f"{path}: it holds no {' or '.join(names)}; its variables are {listed(present) or 'none (truncated?)'}."
    )


@contextmanager
def _parsing(path: FilePath) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about function handles and other objects, which are not used
            yield
    except PermissionError:
        raise
    except Exception as error:  # damage surfaces as whatever the parser was doing at the time
        raise ValueError(
            f"{path}: it is truncated, damaged or not a MAT file ({type(error).__name__}: {error}). Octave writes one "
            "with save -v7."
        ) from error


def cell_shape(path: FilePath, name: str) -> Shape:
    return next(tuple(shape) for variable, shape, _ in pymatreader.whosmat(Path(path)) if variable == name)


def lookup(structure: Any, path: str, default: Any = None) -> Any:
    """The field at a dotted path, or `default` if it is absent or empty."""
    for name in path.split("."):
        if not isinstance(structure, dict) or name not in structure:
            return default
        structure = structure[name]
    is_empty = (
        structure is None or 0 in getattr(structure, "shape", ()) or (isinstance(structure, list) and not structure)
    )
    return default if is_empty else structure


def numbers(value: Any, what: str) -> Floats:
    if value is None:
        raise ValueError(f"{what} is missing or empty.")
    return as_floats(value.toarray() if sparse.issparse(value) else value, what)


def matrix(value: Any, shape: Shape, what: str) -> Floats:
    """`value` with this shape, in which one length may be -1. Readers and MATLAB both drop axes of length one."""
    values = numbers(value, what)
    known = math.prod(length for length in shape if length != -1)
    full = tuple(values.size // max(known, 1) if length == -1 else length for length in shape)
    if values.squeeze().shape != tuple(length for length in full if length != 1):
        expected = " x ".join("any" if length == -1 else str(length) for length in shape) or "one number"
        raise ValueError(f"{what} has size {' x '.join(map(str, values.shape)) or 1}; expected {expected}.")
    return values.reshape(full)


def number(value: Any, what: str) -> float:
    return float(matrix(value, (), what))


def texts(value: Any) -> list[str]:
    """The strings in a string, a character matrix or nested cells."""
    if isinstance(value, str):
        return [value.strip()]
    if isinstance(value, list | np.ndarray) and np.ndim(value if isinstance(value, np.ndarray) else [0]):
        return [text for member in value for text in texts(member)]
    return texts(value.item()) if isinstance(value, np.ndarray) else []


def members(structures: Any, field: str) -> list[dict[str, Any]]:
    """A structure array as a list. The reader gives one list per field, or no list for a single structure.

    `field` is one that never holds a cell itself, and so tells the two apart.
    """
    if isinstance(structures, list):
        return structures
    if not isinstance(lookup(structures, field), list):
        return [structures] if isinstance(structures, dict) else []
    return [dict(zip(structures, values, strict=True)) for values in zip(*structures.values(), strict=True)]
