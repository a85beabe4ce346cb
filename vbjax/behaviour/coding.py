"""Maps choices, as users code them, to the indices that a source needs, and says how."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbjax.core.arrays import frozen
from vbjax.core.data import Data
from vbjax.core.errors import listed, require_unique

BOUNDARIES = ("lower", "upper")  # what a diffusion's choices mean


@dataclass(frozen=True)
class Choices:
    """A model's `prepare`. `options` lists the user's code for each meaning, where the data do not settle it."""

    meanings: tuple[str, ...]
    are_interchangeable: bool = False
    options: Sequence[Any] | None = None

    def __call__(self, data: Data) -> Data:
        if "choice" in data.coding or "choice" not in data.observations:
            return data
        values, words = data.observations["choice"], data.words.get("choice")
        is_seen = ~np.isnan(values)
        distinct, position = np.unique(values[is_seen], return_inverse=True)
        if not len(distinct):
            return data
        found = [plain(words[int(value)] if words else value) for value in distinct]
        options = self._options(list(dict.fromkeys(found)))
        indices = np.full(values.shape, np.nan)
        indices[is_seen] = np.array([options.index(value) for value in found])[position]
        how = ", ".join(f"{option!r} is {meaning}" for option, meaning in zip(options, self.meanings, strict=False))
        return data.replace(
            observations=data.observations | {"choice": frozen(indices)},
            words={name: own for name, own in data.words.items() if name != "choice"},
            coding=data.coding | {"choice": f"Choices: {how}."},
        )

    def _options(self, found: list[Any]) -> list[Any]:
        count = len(self.meanings)
        if self.options is not None:
            options = list(map(plain, self.options))
            require_unique(options, "option")
            if len(options) != count or not set(found) <= set(options):
                raise ValueError(
                    f"options must give a code for each of {listed(self.meanings)}; it is {options}, "
                    f"and the choices are {listed(found[:8])}."
                )
            return options
        # A fraction or a negative number is likelier to be a mistake, or a code for a miss, than an option.
        is_odd = [not isinstance(value, str) and (value % 1 or value < 0) for value in found]
        if len(found) > count or (any(is_odd) and not (count == 2 and set(found) <= {-1, 1})):
            raise ValueError(
                f"The model has {count} options, but the choices are {listed(found[:8])}. Mark a missed trial with NaN."
            )
        usual: list[list[Any]] = [list(range(count)), list(range(1, count + 1)), list(self.meanings)]
        fitting = [options for options in usual + [[-1, 1]] * (count == 2) if set(found) <= set(options)]
        if len(fitting) == 1 or self.are_interchangeable:
            return [*fitting, found][0]
        raise ValueError(
            f"Cannot tell which of the choices {listed(found)} means {self.meanings[-1]!r}; give a ready model "
            f"options=[...], with your codes for {listed(self.meanings)} in that order, or recode them from 0."
        )


@dataclass(frozen=True)
class TimedChoices(Choices):
    """Also joins `choice` and `rt` into the one source `response`."""

    def __call__(self, data: Data) -> Data:
        if "choice" not in data.observations:
            return data
        data = super().__call__(data)
        if "rt" not in data.observations | data.inputs or "rt" in data.words:
            raise ValueError("The model needs numeric response times named 'rt', beside 'choice'.")
        response = np.column_stack([data["choice"], data["rt"]])
        response[np.isnan(response).any(axis=1)] = np.nan
        others, inputs = (
            {name: own for name, own in part.items() if name not in ("choice", "rt", "response")}
            for part in (data.observations, data.inputs)
        )
        return data.replace(observations=others | {"response": frozen(response)}, inputs=inputs)


def plain(value: Any) -> Any:
    """1, 1.0 and "1" are one code, and so are "Left" and "left"."""
    try:
        number = float(value)
    except ValueError:
        return value.strip().lower()
    return int(number) if number.is_integer() else number
