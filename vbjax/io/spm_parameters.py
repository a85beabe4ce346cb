"""Between named parameters and SPM's structures of them, whose covariances follow MATLAB's order of elements."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers, pad
from vbjax.core.belief import Belief, Layout
from vbjax.core.errors import UnsupportedModelError
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.io.matlab import lookup, matrix, numbers

POWER_LAWS = {"fluctuations": "a", "shared_noise": "b", "regional_noise": "c"}
# In the order that SPM writes them, which a file of version 7.3 does not keep.
FIELDS = {name: name for name in ("A", "B", "C", "D", "transit", "decay", "epsilon")} | POWER_LAWS
BY_INPUT_OR_GATE = ("B", "C", "D")  # SPM may give these a shorter last axis, or one for an input that is not there


def belief(mean: Any, covariance: Any, model: DCM, mean_name: str, covariance_name: str) -> Belief:
    """From a structure of means, and a covariance in the order of its fields or a structure of variances."""
    if not isinstance(mean, dict):
        raise ValueError(f"{mean_name} is not a structure of parameters.")
    sizes = {name: numbers(lookup(mean, field, []), f"{mean_name}.{field}").size for name, field in FIELDS.items()}
    if model.spectral and [sizes[name] for name in POWER_LAWS] != [2, 2, len(model.a)]:
        raise UnsupportedModelError(
            f"{mean_name}.a, b and c are not those of today's spectral DCM, which has two, two and one per region. "
            "To fit the same network under today's model, remove DCM.M and DCM.Ep from the file."
        )
    layout = priors.layout(
        *model.names, decay_by_region=sizes["decay"] > 1, gated=model.d is not None, spectral=model.spectral
    )
    vector = joined(mean, layout, mean_name)
    if isinstance(covariance, dict):
        return Belief.from_full(layout, vector, joined(covariance, layout, covariance_name))
    order, size = matlab_order(layout, sizes), sum(sizes.values())
    full = np.pad(matrix(covariance, (size, size), covariance_name), (0, 1))
    return Belief.from_full(layout, vector, full[np.ix_(order, order)])


def joined(structure: dict[str, Any], layout: Layout, what: str) -> Floats:
    values = {}
    for name, shape in layout.shapes.items():
        field = FIELDS.get(name, name)
        if name in BY_INPUT_OR_GATE:
            values[name] = along_last_axis(lookup(structure, field), shape, f"{what}.{field}")
        else:
            values[name] = matrix(lookup(structure, field), shape, f"{what}.{field}")
    return layout.join(values)


def along_last_axis(value: Any, shape: tuple[int, ...], what: str) -> Floats:
    """`value` with this shape, its last axis filled out with zeros. Where the shape is empty, so is the result."""
    if value is None or 0 in shape:
        return np.zeros(shape)
    values = matrix(value, (*shape[:-1], -1), what)
    return pad(values, shape) if values.shape[-1] < shape[-1] else matrix(values, shape, what)


def matlab_order(layout: Layout, sizes: Mapping[str, int] | None = None) -> Integers:
    """Where each of the layout's elements lies in a vector that MATLAB flattened column by column; -1 if nowhere.

    Args:
        sizes: of that vector's parts in order, if they are not the layout's.
    """
    order, first = {}, 0
    for name, size in (sizes or {name: math.prod(shape) for name, shape in layout.shapes.items()}).items():
        if name in layout.shapes:
            places = np.arange(math.prod(layout.shapes[name])).reshape(layout.shapes[name], order="F")
            order[name] = np.where(places < size, first + places, -1)
        first += size
    return layout.join(order).astype(int)


def as_structure(values: Mapping[str, Any], inputs: int, spectral: bool) -> dict[str, Floats]:
    """The fields in SPM's order and shapes, with B and C for this many inputs. Spectral models have no B."""
    regions = len(values["A"])
    full = {
        "A": values["A"],
        "B": np.zeros((regions, regions, 0)) if spectral else pad(values["B"], (regions, regions, inputs)),
        "C": pad(values["C"], (regions, inputs)),
        "D": values.get("D", np.zeros((regions, regions, 0))),
    }
    full |= {name: values[name].reshape(-1, 1) for name in FIELDS if name in values and name not in full}
    return {FIELDS[name]: (own.T if name == "regional_noise" else own).astype(float) for name, own in full.items()}


def as_covariance(belief: Belief, structure: Mapping[str, Floats]) -> Floats:
    """In the order of the elements of `structure`, which `as_structure` made."""
    sizes = {name: structure[field].size for name, field in FIELDS.items() if field in structure}
    places, covariance = matlab_order(belief.layout, sizes)[belief.free], np.zeros((sum(sizes.values()),) * 2)
    covariance[np.ix_(places, places)] = belief.covariance
    return covariance
