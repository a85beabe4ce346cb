"""A model of the user's own."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from vbjax.core.priors import Priors, convert
from vbjax.core.sources import Gaussian


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """At step t, `y[t] ~ observe(x[t], p, u[t])`, and then `x[t + 1] = evolve(x[t], p, u[t])`.

    Args:
        observe: (state, parameters, this step's inputs) -> each source's prediction, by name.
        sources: how each source scatters about its prediction.
        priors: by parameter, a NumPyro distribution, a `vb.Normal`, or a number that fixes it.
        evolve: (state, parameters, this step's inputs and observations) -> the next state. A static model has none.
        initial: the first state, as an array or a function of the parameters.
    """

    observe: Callable[[Any, dict[str, Any], Mapping[str, Any]], Mapping[str, Any]]
    sources: Mapping[str, Gaussian]
    priors: Mapping[str, Any] = field(default_factory=dict)
    evolve: Callable[[Any, dict[str, Any], Mapping[str, Any]], Any] | None = None
    initial: Any = None

    def __post_init__(self) -> None:
        if not callable(self.observe) or not (self.evolve is None or callable(self.evolve)):
            raise TypeError("observe and evolve must be functions of (x, p, u).")
        if (self.evolve is None) != (self.initial is None):
            raise ValueError("A dynamic model needs both evolve and initial, and a static model neither.")
        if not isinstance(self.sources, Mapping) or not self.sources:
            raise ValueError("sources must name at least one source, as in {'y': vb.Gaussian()}.")
        for name, source in self.sources.items():
            if not isinstance(source, Gaussian):
                raise TypeError(f"Source {name!r} must be a source such as vb.Gaussian(); got {source!r}.")
        object.__setattr__(self, "sources", dict(self.sources))
        object.__setattr__(self, "priors", dict(self.priors))
        self.converted_priors  # noqa: B018 (refuse a bad prior where it is written)

    @cached_property
    def converted_priors(self) -> Priors:
        return convert(self.priors)
