"""A `vb.Model` and its data as a task."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.model import Model
from vbjax.core.noise import Precision
from vbjax.core.runs import per_run_prior
from vbjax.core.sources import Gaussian
from vbjax.inference import starts
from vbjax.inference.curvature import SMALL
from vbjax.inference.precisions import PrecisionPriors
from vbjax.inference.problem import Axes, Block, Problem, Start, Task, search_space
from vbjax.inference.user import design as designs
from vbjax.inference.user.densities import Densities
from vbjax.inference.user.design import Design
from vbjax.inference.user.deterministic import Deterministic
from vbjax.inference.user.functions import Frozen, Signature, freeze
from vbjax.inference.user.results import finish
from vbjax.inference.user.stochastic import LogPrecisions, Stochastic

# The search starts this many prior standard deviations from the prior mean, which is often a saddle: a product of two
# parameters that are centred on zero has no gradient there.
NUDGE = 1e-3
UNIT_PRECISION = Precision("fixed", (1.0, 0.0))
NO_PRECISIONS = PrecisionPriors.of([], [])


class _Space(NamedTuple):
    """What all the data of one form and one number of runs share."""

    prior: Belief
    predictor: Deterministic
    variances: Floats
    start: Start


class UserTasks:
    """Builds the tasks of one call. A model is traced once for all the data of one form."""

    def __init__(self) -> None:
        self._frozen, self._space = cache(_frozen), cache(self._new_space)

    def __call__(self, model: Model, given: Any) -> Task:
        data = designs.prepared(model, given)
        designs.require_sources(model, data)
        form = designs.signature(data.inputs), designs.signature(data.observations)
        frozen = self._frozen(model, *form)
        designs.require_valid_values(frozen, data)
        if empty := [
            name for name in frozen.read_by_evolve & data.inputs.keys() if designs.missing(data.inputs[name]).all()
        ]:
            raise ValueError(f"Input {min(empty)!r} is missing at every step, so the state could never move.")
        prior, deterministic, variances, start = self._space(model, *form, len(data.run_lengths))
        design = Design.of(frozen, data, data.observations)
        noise = {
            name: source.prior(name, data.observations[name])
            for name, source in model.sources.items()
            if isinstance(source, Gaussian)
        }
        width = sum(values[0, 0].size for values in design.values.values()) + frozen.state_size
        if model.state_noise_prior is None:
            blocks = tuple(_block(design, name) for name in noise)
            precisions = (
                PrecisionPriors.of(list(noise.values()), [block.observed.sum() for block in blocks])
                if noise
                else NO_PRECISIONS
            )
            problem = Problem(
                deterministic,
                design,
                blocks,
                variances,
                precisions,
                Start(start.coordinates, precisions.centre) if noise else start,
            )
        else:
            priors = [noise.get(name, UNIT_PRECISION) for name in model.sources] + [model.state_noise_prior]
            log_precisions, variances = LogPrecisions.of(priors, variances, len(prior.principal_axes[1]))
            problem = Problem(Stochastic(*deterministic, log_precisions), design, (), variances, NO_PRECISIONS, start)
            width = 4 * width**2
        task = Task(
            problem=problem,
            prior=prior,
            noise_prior=noise if problem.blocks else {},
            working_bytes=32 * (len(variances) + 2) * (design.moves.size * width + len(variances)),
            is_small=max(len(variances), frozen.state_size) <= SMALL and deterministic.densities is None,
            finish=partial(finish, model, data, frozen, noise, data.steps - int(np.count_nonzero(design.moves))),
        )
        return starts.warm(task, model.start(data, prior.layout.natural(prior.vector))) if model.start else task

    def _new_space(self, model: Model, inputs: Signature, observations: Signature, runs: int) -> _Space:
        gaussian, densities = model.converted_priors
        prior, by_run = per_run_prior(gaussian, model.per_run, runs)
        spare = 0 if model.state_noise_prior is None else len(model.sources) + 1
        axes, variances = search_space(prior, multiple=1, spare=spare)
        predictor = Deterministic(
            self._frozen(model, inputs, observations).functions,
            Axes(axes.offset[by_run], axes.directions[by_run]),
            Densities.of(densities, prior, axes, variances) if densities else None,
        )
        nudge = NUDGE * np.sqrt(np.minimum(variances, 1)) * (1 + np.cos(np.arange(len(variances))) / 2)
        return _Space(prior, predictor, variances, Start(nudge, NO_PRECISIONS.centre))


def _frozen(model: Model, inputs: Signature, observations: Signature) -> Frozen:
    return freeze(model, inputs, {name: shape for name, shape, _ in observations})


def _block(design: Design, name: str) -> Block:
    values, observed = (part[name].reshape(1, len(design.moves), -1) for part in (design.values, design.observed))
    return Block(values, observed, np.zeros((*values.shape, 0)))
