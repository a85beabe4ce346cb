"""A model of the user's own."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from vbjax.core.data import Data
from vbjax.core.errors import require_known
from vbjax.core.noise import Precision
from vbjax.core.priors import Priors, convert, describe
from vbjax.core.sources import Source, precision_prior


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Model:
    """At step t, `y[t] ~ observe(x[t], p, u[t])`, and then `x[t + 1] = evolve(x[t], p, u[t])`.

    Args:
        observe: (state, parameters, this step's inputs) -> each source's prediction, by name.
        sources: how each source scatters about its prediction.
        priors: by parameter, a NumPyro distribution, a `vb.Normal`, or a number that fixes it.
        evolve: (state, parameters, this step's inputs and observations) -> the next state. A static model has none.
        initial: the first state, as an array or a function of the parameters.
        state_precision: makes the dynamics stochastic, with noise of this precision added to each element of the state
            at each step. It is a number, a `Gamma` or a `LogNormal`.
        per_run: parameters that take their own value in each run. The others are shared.
        prepare: data -> the data to fit, for a model that recodes or checks them.
        start: (data, the parameters at the prior mean) -> other starting values, if the model is undefined there.
    """

    observe: Callable[[Any, dict[str, Any], Mapping[str, Any]], Mapping[str, Any]]
    sources: Mapping[str, Source]
    priors: Mapping[str, Any] = field(default_factory=dict)
    evolve: Callable[[Any, dict[str, Any], Mapping[str, Any]], Any] | None = None
    initial: Any = None
    state_precision: Any = None
    per_run: Sequence[str] = ()
    prepare: Callable[[Data], Data] | None = None
    start: Callable[[Data, dict[str, Any]], Mapping[str, Any]] | None = None
    # A built-in model's name and settings, by which it is saved. Any change to the model drops them.
    recipe: tuple[str, dict[str, Any]] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        if not callable(self.observe) or not (self.evolve is None or callable(self.evolve)):
            raise TypeError("observe and evolve must be functions of (x, p, u).")
        if (self.evolve is None) != (self.initial is None):
            raise ValueError("A dynamic model needs both evolve and initial, and a static model neither.")
        if not isinstance(self.sources, Mapping) or not self.sources:
            raise ValueError("sources must name at least one source, as in {'y': vb.Gaussian()}.")
        for name, source in self.sources.items():
            if not isinstance(source, Source):
                raise TypeError(f"Source {name!r} must be a source such as vb.Gaussian(); got {source!r}.")
        if self.state_noise_prior is not None and self.evolve is None:
            raise ValueError("state_precision needs a state: give evolve and initial.")
        per_run = (self.per_run,) if isinstance(self.per_run, str) else tuple(self.per_run)
        require_known(per_run, self.priors, "parameter", "per_run")
        vars(self).update(sources=dict(self.sources), priors=dict(self.priors), per_run=per_run)
        self.converted_priors  # noqa: B018 (refuse a bad prior where it is written)

    @cached_property
    def converted_priors(self) -> Priors:
        """Those of one run."""
        return convert(self.priors)

    @cached_property
    def state_noise_prior(self) -> Precision | None:
        return None if self.state_precision is None else precision_prior(self.state_precision)

    def with_priors(self, **priors: Any) -> "Model":
        """The same model with these priors changed. A number fixes a parameter."""
        require_known(priors, self.priors, "parameter", "with_priors")
        return replace(self, priors={**self.priors, **priors})

    def __repr__(self) -> str:
        kind = "static" if self.evolve is None else "dynamic" if self.state_precision is None else "stochastic"
        sources = ", ".join(f"{name} ({type(source).__name__})" for name, source in self.sources.items())
        lines = [
            f"  {name}: {describe(prior)}{', in each run' * (name in self.per_run)}"
            for name, prior in self.priors.items()
        ]
        return "\n".join([f"Model ({self.recipe[0] if self.recipe else kind}) of {sources}", *lines])
