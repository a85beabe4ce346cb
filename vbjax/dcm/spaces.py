"""A model space: every combination of the levels of named factors."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np

from vbjax.core.errors import require_known, require_unique
from vbjax.dcm.model import DCM

if TYPE_CHECKING:
    import pandas as pd


class ModelSpace(Mapping[str, Any]):
    """Models by name, as `vb.fit_many` and `vb.reduce` take them, which know their families.

    Args:
        build: takes one level of each factor, by keyword, and returns a DCM or a `vb.Model`; or None to leave that
            combination out.
        factors: for each factor, its levels; or a mapping from each level's name to what `build` is given for it.
        name: a format such as "{set}{site}", or a function of the levels' names. By default they are listed.
        extra: further models, such as a null model. Each is a family of its own.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        factors: Mapping[str, Mapping[Hashable, Any] | Sequence[Hashable]],
        *,
        name: str | Callable[..., str] | None = None,
        extra: Mapping[str, Any] | None = None,
    ) -> None:
        values = {factor: _levels(factor, levels) for factor, levels in factors.items()}
        naming = name.format if isinstance(name, str) else name or _listing
        rows = []
        for combination in product(*values.values()):
            levels = dict(zip(values, combination, strict=True))
            try:
                model = build(**{factor: values[factor][level] for factor, level in levels.items()})
            except Exception as error:
                error.add_note(f"(while building the model with {_listing(**levels)})")
                raise
            if model is not None:
                rows.append((naming(**levels), model, levels))
        rows += [(label, model, dict.fromkeys(values, label)) for label, model in (extra or {}).items()]
        if not values or not rows:
            raise ValueError("A model space needs at least one factor and one model.")
        require_unique((label for label, _, _ in rows), "model")
        self.factors = tuple(values)
        self._models = {label: model for label, model, _ in rows}
        self._levels = {label: levels for label, _, levels in rows}
        _require_distinct(self._models)

    def families(self, *factors: str) -> dict[Hashable, list[str]]:
        """The models at each level of a factor, or each combination of several, as `vb.compare` takes them."""
        require_known(factors or [""], self.factors, "factor", "families")
        families: dict[Hashable, list[str]] = {}
        for label, levels in self._levels.items():
            own = [levels[factor] for factor in factors]
            families.setdefault(own[0] if len(own) == 1 else ", ".join(map(str, own)), []).append(label)
        return families

    @property
    def table(self) -> "pd.DataFrame":
        """Each model's level of each factor."""
        import pandas as pd

        return pd.DataFrame.from_dict(self._levels, orient="index").rename_axis("model")

    def __getitem__(self, name: str) -> Any:
        return self._models[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._models)

    def __len__(self) -> int:
        return len(self._models)

    def __repr__(self) -> str:
        return f"ModelSpace({len(self)} models; factors: {', '.join(self.factors)})"


def _levels(factor: str, levels: Any) -> Mapping[Hashable, Any]:
    if isinstance(levels, str) or not len(levels):
        raise ValueError(f"Factor {factor!r} needs a list or a mapping of levels; got {levels!r}.")
    require_unique(list(levels), f"level of {factor!r}")
    return levels if isinstance(levels, Mapping) else {level: level for level in levels}


def _listing(**levels: Hashable) -> str:
    return ", ".join(f"{factor}={level}" for factor, level in levels.items())


def _require_distinct(models: Mapping[str, Any]) -> None:
    """A model that appears twice would get twice the prior, and split its subjects with its twin."""
    seen: dict[Hashable, str] = {}
    for label, model in models.items():
        if isinstance(model, DCM):
            values = (getattr(model, field.name) for field in fields(model))
            identity = tuple(value.tobytes() if isinstance(value, np.ndarray) else value for value in values)
            if seen.setdefault(identity, label) != label:
                raise ValueError(f"{seen[identity]!r} and {label!r} are the same model; return None for one.")
