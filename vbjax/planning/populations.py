"""Simulated subjects: their true parameters and their data."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.data import Data
from vbjax.core.errors import listed, require_known
from vbjax.workflow.reopening import require_laplace
from vbjax.workflow.simulators import Options, simulator
from vbjax.workflow.vectors import prior_draws, redrawn

FIT_OPTIONS = ("search", "starts", "max_iterations", "progress")
LARGEST_BOLD = 100.0  # per cent; a network that gives more is running away
PATIENCE, LEAST_YIELD = 200, 0.05  # after that many draws, this share of them must have been usable
MOST_SUBJECTS = 1_000_000


class Cohort(NamedTuple):
    vectors: Floats  # (subjects, elements), unconstrained
    data: list[Data]
    redrawn: int  # draws under which the model was unstable or undefined


class Population:
    """Parameters follow the model's priors, but for those in `parameters`. `options` may hold those for fits too."""

    def __init__(
        self, model: Any, design: Any, parameters: Mapping[str, Any] | None, options: Mapping[str, Any]
    ) -> None:
        require_laplace(model, "Planning")
        require_known(options, ["parameters", "seed", *Options._fields, *FIT_OPTIONS], "option", "this plan")
        self.model = model
        given = Options(**{name: options[name] for name in Options._fields if name in options})
        self.simulator = simulator(model, design, given)
        self.prior: Belief = self.simulator.prior
        self.inputs: dict[str, Any] = {}  # that the data keep for other models, though this one does not read them
        if not isinstance(parameters, Mapping | None):
            raise TypeError(f"parameters must map names to values or distributions; got {type(parameters).__name__}.")
        self.parameters = {
            name: given for name, given in (parameters or {}).items() if name in self.prior.layout.shapes
        }

    def draw(self, count: int, random: np.random.Generator, shifts: Any = 0.0, with_noise: bool = False) -> Cohort:
        """`shifts` are added to the unconstrained vectors. `with_noise` draws the noise's size from its prior too."""
        if count > MOST_SUBJECTS:
            raise ValueError(f"A plan simulates up to {MOST_SUBJECTS:,} data sets at a time; this needs {count:,}.")
        vectors, data = np.zeros((count, len(self.prior.vector))), dict[int, Any]()
        shifts, wanted, tried = vectors + shifts, np.arange(count), 0
        while len(wanted):
            drawn = prior_draws(self.model, self.prior, wanted.shape, random)
            vectors[wanted] = redrawn(self.prior, drawn, self.parameters, random) + shifts[wanted]
            found = map(_within_bounds, self.simulator.many(vectors[wanted], random, with_noise))
            data.update(zip(wanted.tolist(), found, strict=True))
            tried, wanted = tried + len(wanted), wanted[[isinstance(data[at], ValueError) for at in wanted.tolist()]]
            if tried >= PATIENCE and count - len(wanted) < LEAST_YIELD * tried:
                raise ValueError(
                    f"Only {count - len(wanted)} of {tried} draws gave usable data; narrow the priors, or give "
                    f"parameters=. {data[wanted[0]]}"
                )
        return Cohort(vectors, [own.replace(inputs=self.inputs | own.inputs) for own in data.values()], tried - count)


def _within_bounds(data: Any) -> Any:
    if hasattr(data, "bold") and np.nanmax(np.abs(data.bold)) > LARGEST_BOLD:
        return ValueError(f"The simulated signal passes {LARGEST_BOLD:g}%.")
    return data


def populations(
    models: Mapping[Hashable, Any], design: Any, parameters: Mapping[str, Any] | None, options: Mapping[str, Any]
) -> dict[Hashable, Population]:
    """One for each model. Each takes those of `parameters` that it has, and gives data that all can fit."""
    found = {name: Population(model, design, parameters, options) for name, model in models.items()}
    estimated = [name for own in found.values() for name, sd in own.prior.sd.items() if sd.any()]
    fixed = [name for own in found.values() for name in own.prior.layout.shapes if name not in estimated]
    if unused := [name for name in parameters or () if name in fixed]:
        raise ValueError(f"The model fixes {listed(unused)}; to simulate another value, change the model.")
    require_known(parameters or (), dict.fromkeys(estimated), "parameter", "parameters")
    inputs = {name: values for own in found.values() for name, values in own.simulator.design.inputs.items()}
    for own in found.values():
        own.inputs = inputs
    return found


def population(model: Any, design: Any, parameters: Mapping[str, Any] | None, options: Mapping[str, Any]) -> Population:
    return populations({"": model}, design, parameters, options)[""]
