"""The library's own warning and error types, and the wording of its commonest messages."""

from collections import Counter
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral
from typing import Any

import numpy as np


class FitWarning(UserWarning):
    """A fit failed or did not converge, or some input could not be used."""


class UnsupportedModelError(ValueError):
    """The model is valid, but of a kind that this version cannot fit."""


def listed(names: Iterable[object]) -> str:
    return ", ".join(map(repr, names))


def require_known(names: Iterable[str], known: Collection[str], kind: str, where: str) -> None:
    """Raise on the first of `names` that is not `known`, suggesting the nearest name."""
    for name in names:
        if name not in known:
            by_lower_case = {str(other).lower(): other for other in known}
            nearest = get_close_matches(str(name).lower(), by_lower_case, n=1)
            hint = f" Did you mean {by_lower_case[nearest[0]]!r}?" if nearest else ""
            raise ValueError(f"Unknown {kind} {name!r} in {where}; expected one of {listed(known) or '(none)'}.{hint}")


def require_unique(names: Iterable[object], kind: str) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"Each {kind} needs its own name, but {listed(repeated)} appears more than once.")


def require_count(name: str, count: Any, least: int = 1) -> None:
    if not isinstance(count, Integral) or count < least:
        raise ValueError(f"{name} must be a whole number of at least {least}; got {count!r}.")


def some_of(values: Any) -> str:
    """The first few distinct values of a numeric array, for a message."""
    distinct = np.unique(values[~np.isnan(values)])
    return ", ".join(f"{value:g}" for value in distinct[:8]) + ", ..." * (len(distinct) > 8)
