"""Array types, and the padding that lets problems of different sizes share one compiled program."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.integer[Any]]
Shape = tuple[int, ...]


def as_floats(values: Any, name: str) -> Floats:
    """A float64 copy of a user's array, or an error that says which array is not numeric."""
    try:
        if np.iscomplexobj(values):
            raise TypeError("the values are complex")
        if getattr(getattr(values, "dtype", None), "kind", None) in ("m", "M"):
            raise TypeError("the values are dates or time spans; convert them to seconds")
        if hasattr(values, "to_numpy") and hasattr(values, "isna"):
            return values.to_numpy(dtype=np.float64, na_value=np.nan, copy=True)
        return np.ma.filled(np.ma.array(values, dtype=np.float64, copy=True), np.nan)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error


def frozen(values: NDArray[Any]) -> NDArray[Any]:
    """The same array, read-only: many results share it."""
    values.setflags(write=False)
    return values


def padded_size(size: int, multiple: int = 8, per_doubling: int = 4) -> int:
    """The next size on a grid that has `per_doubling` sizes between one power of two and the next."""
    spacing = max(multiple, (1 << max(size - 1, 1).bit_length()) // (2 * per_doubling))
    return max(1, -(-size // spacing)) * spacing


def pad(values: NDArray[Any], shape: Shape) -> NDArray[Any]:
    """`values` in the leading corner of an array of zeros."""
    if values.shape == shape:
        return values
    padded = np.zeros(shape, values.dtype)
    padded[tuple(map(slice, values.shape))] = values
    return padded


def elements(series: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """Arrays with time first, as one series for each element: "y", or "y[0]" and "y[1]"."""
    return {
        f"{name}[{','.join(map(str, index))}]" if index else name: values[:, *index]
        for name, values in series.items()
        for index in np.ndindex(values.shape[1:])
    }
