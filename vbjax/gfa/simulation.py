"""Observations drawn from given parameters and latents."""

from collections.abc import Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, Shape, as_floats
from vbjax.core.errors import require_known
from vbjax.gfa.groups import joined


class Truth(NamedTuple):
    loadings: dict[Hashable, Floats]
    offsets: dict[Hashable, Floats]
    noise_sd: dict[Hashable, Floats]

    @classmethod
    def of(cls, parameters: Mapping[str, Any], others: Collection[str] = ()) -> "Truth":
        """Offsets are 0 and noise_sd is 1 unless given: as one number, or by group."""
        require_known(parameters, [*cls._fields, *others], "parameter", "parameters")
        given = parameters.get("loadings")
        if not isinstance(given, Mapping) or not given:
            raise ValueError("parameters needs 'loadings': by group, an array of (features, latents).")
        loadings = {name: as_floats(values, f"The loadings of {name!r}") for name, values in given.items()}
        shapes = {name: values.shape for name, values in loadings.items()}
        if any(len(shape) != 2 for shape in shapes.values()) or len({shape[1] for shape in shapes.values()}) > 1:
            raise ValueError(f"Each group's loadings are (features, latents), with the same latents; got {shapes}.")

        def by_group(parameter: str, default: float) -> dict[Hashable, Floats]:
            own = parameters.get(parameter, default)
            own = own if isinstance(own, Mapping) else dict.fromkeys(loadings, own)
            require_known(own, shapes, "group", parameter)
            return {
                name: shaped(own.get(name, default), shape[:1], f"{parameter} of {name!r}")
                for name, shape in shapes.items()
            }

        finite = {name: shaped(values, values.shape, f"The loadings of {name!r}") for name, values in loadings.items()}
        return cls(finite, by_group("offsets", 0.0), by_group("noise_sd", 1.0))

    @property
    def latents(self) -> int:
        return next(iter(self.loadings.values())).shape[1]

    def observed(self, latents: Floats, lengths: Any, random: np.random.Generator) -> dict[Hashable, Any]:
        """`latents` is (samples, groups or 1, latents)."""
        parts = {}
        for group, (name, loadings) in enumerate(self.loadings.items()):
            signal = latents[:, group % latents.shape[1]] @ loadings.T
            parts[name] = signal + self.offsets[name] + self.noise_sd[name] * random.standard_normal(signal.shape)
        groups = joined(parts, {}, lengths)
        return groups.split(groups.values.copy())


def shaped(values: Any, shape: Shape, name: str) -> Floats:
    """A finite array of this shape, or one number for all of it."""
    values = as_floats(values, name)
    if values.shape not in ((), shape):
        raise ValueError(f"{name} has shape {values.shape}; expected {shape}.")
    if not np.isfinite(values).all():
        raise ValueError(f"{name} must be finite.")
    return np.broadcast_to(values, shape)
