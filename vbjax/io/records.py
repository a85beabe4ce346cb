"""Results as JSON records and one vector of numbers. Whatever several fits share is stored once.

The names of the record types and of their fields are the saved format, which docs/saved-files.md describes.
"""

import dataclasses
import json
import math
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, frozen
from vbjax.core.fit import Fit, Result, Status
from vbjax.core.study import Study

FORMAT_VERSION = 1

# The only types that a file may name, and the module of each, which is imported when it is needed.
RECORD_TYPES = {
    "Study": "core.study",
    "Fit": "core.fit",
    "Belief": "core.belief",
    "Layout": "core.belief",
    "Link": "core.links",
    "Precision": "core.noise",
    "Data": "core.data",
    "DCM": "dcm.model",
    "DCMFit": "dcm.result",
    "Recording": "dcm.recording",
    "SpectralFit": "dcm.spectral.result",
    "Spectra": "dcm.spectral.features",
    "GFA": "gfa.model",
    "GFAFit": "gfa.result",
    "Groups": "gfa.groups",
    "Observation": "gfa.observation",
    "Cohorts": "gfa.observation",
    "Priors": "gfa.observation",
    "MDLAG": "mdlag.model",
    "MDLAGFit": "mdlag.result",
    "Processes": "mdlag.kernels",
}
ARRAY_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}
MOST_AXES = 32
DAMAGE = (ValueError, LookupError, TypeError, AttributeError, RuntimeError, ArithmeticError)


class LaterFormatError(ValueError):
    """A sound file from a later release, which must not be taken for a damaged one."""


@contextmanager
def reading(path: object, complaint: str) -> Iterator[None]:
    """Damage surfaces as almost any error. `complaint` says what it means, with {} for the error's own words."""
    try:
        yield
    except LaterFormatError as error:
        raise LaterFormatError(f"{path}: {error}") from None
    except (OSError, *DAMAGE) as error:
        raise ValueError(f"{path}: {complaint.format(error)}") from error


def require_readable(version: Any) -> None:
    if version > FORMAT_VERSION:
        raise LaterFormatError(
            f"it has format version {version}, and this vbjax reads up to {FORMAT_VERSION}; upgrade vbjax."
        )


def _record_type(name: str) -> Any:
    return getattr(import_module(f"vbjax.{RECORD_TYPES[name]}"), name)


def encode(result: Result | Study) -> tuple[str, Floats]:
    records: list[Any] = []
    arrays = [np.zeros(0)]
    seen: dict[int, Any] = {}
    length = 0

    def visit(value: Any) -> Any:
        nonlocal length
        if isinstance(value, Status):
            return {"status": str(value)}
        if isinstance(value, np.generic):
            return visit(value.item())
        if value is None or isinstance(value, bool | int | float | str):
            return value
        if isinstance(value, tuple | list):
            return list(map(visit, value))
        if isinstance(value, dict):
            return {"dict": [[visit(key), visit(member)] for key, member in value.items()]}
        if id(value) in seen:
            return seen[id(value)]
        if isinstance(value, np.ndarray) and value.dtype.kind == "c":
            parts = np.stack([value.real, value.imag])
            seen[id(value)] = {"complex": [length, parts.shape]}
            arrays.append(parts.ravel())
            length += parts.size
        elif isinstance(value, np.ndarray) and (kind := value.dtype.kind.replace("u", "i")) in ARRAY_TYPES:
            seen[id(value)] = {"array": [length, value.shape, kind]}
            arrays.append(value.ravel())
            length += value.size
        elif type(value).__name__ in RECORD_TYPES and type(value) is _record_type(type(value).__name__):
            # A plain fit's model is the user's functions, which are not saved.
            names = [field.name for field in dataclasses.fields(value) if (type(value), field.name) != (Fit, "model")]
            records.append([type(value).__name__, {name: visit(getattr(value, name)) for name in names}])
            seen[id(value)] = {"record": len(records) - 1}
        else:
            raise TypeError(f"Cannot save {value!r}: name subjects, visits and models with strings or numbers.")
        return seen[id(value)]

    visit(result)
    return json.dumps(records, separators=(",", ":")), np.concatenate(arrays, dtype=float)


def _plain_key(key: Any) -> Any:
    if isinstance(key, dict):  # records that refer to each other could take for ever to hash
        raise ValueError("a key is not a name or a number")
    return tuple(map(_plain_key, key)) if isinstance(key, list) else key


def decode(text: str, numbers: Floats) -> Any:
    """Each record refers only to earlier ones, and the last is the result."""
    built: list[Any] = []
    unread = len(numbers)

    @cache
    def array(first: int, shape: tuple[int, ...], kind: str) -> Any:
        """Each is made once, and together they cannot outgrow the numbers, whatever a crafted file asks for."""
        nonlocal unread
        if not all(type(size) is int and size >= 0 for size in (first, *shape)) or len(shape) > MOST_AXES:
            raise ValueError("an array has no valid place and shape")
        if (unread := unread - math.prod(shape)) < 0:
            raise ValueError("its arrays hold more numbers than it has")
        values = numbers[first : first + math.prod(shape)].reshape(shape)
        return frozen(values[0] + 1j * values[1] if kind == "c" else values.astype(ARRAY_TYPES[kind], copy=False))

    def build(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(build, value))
            case {"status": name}:
                return Status(name)
            case {"dict": items}:
                return {_plain_key(key): build(member) for key, member in items}
            case {"array": [first, shape, kind]}:
                return array(first, tuple(shape), kind)
            case {"complex": [first, shape]}:
                return array(first, tuple(shape), "c")
            case {"record": index}:
                return built[index]
        return value

    for name, fields in json.loads(text):
        record: Any = object.__new__(_record_type(name))
        if unknown := sorted(fields.keys() - record.__dataclass_fields__.keys()):
            raise LaterFormatError(f"it has the field {name}.{unknown[0]}, which this vbjax lacks; upgrade vbjax.")
        for field in dataclasses.fields(record):  # a field that is newer than the file
            if field.default_factory is not dataclasses.MISSING:
                vars(record)[field.name] = field.default_factory()
        vars(record).update({field: build(value) for field, value in fields.items()})
        built.append(record)
    return built[-1]
