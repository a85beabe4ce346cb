"""Results as JSON records and one vector of numbers. Whatever several fits share is stored once.

The names of the record types and of their fields are the saved format: renaming one needs a migration.
"""

import dataclasses
import json
import math
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, frozen
from vbjax.core.belief import Belief, Layout
from vbjax.core.data import Data
from vbjax.core.fit import Fit, Status
from vbjax.core.links import Link
from vbjax.core.noise import Precision
from vbjax.core.study import Study
from vbjax.dcm.model import DCM
from vbjax.dcm.recording import Recording
from vbjax.dcm.result import DCMFit

RECORD_TYPES = {
    kind.__name__: kind for kind in (Study, Fit, DCMFit, Belief, Layout, Link, Precision, Data, Recording, DCM)
}
ARRAY_TYPES = {"f": np.float64, "i": np.int64, "b": np.bool_}


def encode(result: Fit | Study) -> tuple[str, Floats]:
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
        if isinstance(value, tuple):
            return list(map(visit, value))
        if isinstance(value, dict):
            return {"dict": [[visit(key), visit(member)] for key, member in value.items()]}
        if id(value) in seen:
            return seen[id(value)]
        if isinstance(value, np.ndarray):
            seen[id(value)] = {"array": [length, value.shape, value.dtype.kind]}
            arrays.append(value.ravel())
            length += value.size
        elif type(value) in RECORD_TYPES.values():
            # A plain fit's model is the user's functions, which are not saved.
            names = [field.name for field in dataclasses.fields(value) if (type(value), field.name) != (Fit, "model")]
            records.append([type(value).__name__, {name: visit(getattr(value, name)) for name in names}])
            seen[id(value)] = {"record": len(records) - 1}
        else:
            raise TypeError(f"Cannot save {value!r}: name subjects, visits and models with strings or numbers.")
        return seen[id(value)]

    visit(result)
    return json.dumps(records, separators=(",", ":")), np.concatenate(arrays, dtype=float)


def decode(text: str, numbers: Floats) -> Any:
    """Each record refers only to earlier ones, and the last is the result."""
    built: list[Any] = []

    def build(value: Any) -> Any:
        match value:
            case list():
                return tuple(map(build, value))
            case {"status": name}:
                return Status(name)
            case {"dict": items}:
                return {build(key): build(member) for key, member in items}
            case {"array": [first, shape, kind]}:
                return frozen(
                    numbers[first : first + math.prod(shape)].astype(ARRAY_TYPES[kind], copy=False).reshape(shape)
                )
            case {"record": index}:
                return built[index]
        return value

    for name, fields in json.loads(text):
        record: Any = object.__new__(RECORD_TYPES[name])
        for field in dataclasses.fields(record):  # a field that is newer than the file
            if field.default_factory is not dataclasses.MISSING:
                vars(record)[field.name] = field.default_factory()
        vars(record).update({field: build(value) for field, value in fields.items()})
        built.append(record)
    return built[-1]
