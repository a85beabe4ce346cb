"""A `vb.Model` as a problem for the driver, with derivatives by forward-mode autodiff."""

import math
from collections import OrderedDict
from collections.abc import Mapping
from functools import cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.core.data import Data
from vbjax.core.errors import listed
from vbjax.core.fit import Fit, Status
from vbjax.core.model import Model
from vbjax.core.priors import log_density
from vbjax.inference.compilation import compiled
from vbjax.inference.precisions import PrecisionPriors
from vbjax.inference.problem import Axes, Block, Linearisation, PriorTerms, Problem, Start, Task, search_space
from vbjax.inference.tracing import Traced, trace
from vbjax.inference.user_functions import Frozen, Functions, Signature, freeze


class Design(NamedTuple):
    inputs: dict[str, Any]
    observations: dict[str, Any]  # as `evolve` sees them
    moves: Any  # false where the state is held


def roll_out(functions: Functions, parameters: Array, design: Design, noise: Any = None) -> tuple[Any, Any]:
    """The predictions and the states. With `noise` by source, `evolve` sees the draws, which are returned."""

    def step(state: Any, row: tuple[Design, Any]) -> tuple[Any, tuple[Any, Any]]:
        (inputs, observations, moves), errors = row
        predictions = functions.observe(state, parameters, inputs)
        if errors is not None:
            predictions = tuple(
                prediction + error for prediction, error in zip(predictions, errors.values(), strict=True)
            )
            observations = dict(zip(errors, predictions, strict=True))
        if state is None:
            return None, (predictions, None)
        # Safe values go in first: a `where` afterwards would leave NaN in reverse-mode gradients.
        values = {
            name: jnp.where(moves, value, jnp.zeros_like(value)) for name, value in (inputs | observations).items()
        }
        return jnp.where(moves, functions.evolve(state, parameters, values), state), (predictions, state)

    state = functions.initial(parameters)
    if state is None:
        return jax.vmap(partial(step, None))((design, noise))[1]
    return lax.scan(step, state, (design, noise))[1]


class UserPredictor(NamedTuple):
    functions: Functions
    axes: Axes
    density: Traced | None  # the log density of the priors that are not Gaussian
    stand_ins: Any  # (coordinates,): the variance that stands in for each of those; zero elsewhere

    def linearise(self, coordinates: Array, design: Design) -> Linearisation:
        def predict(coordinates: Array) -> tuple[tuple[Array, ...], tuple[tuple[Array, ...], Any]]:
            predictions, states = roll_out(self.functions, self.axes(coordinates), design)
            rows = tuple(prediction.reshape(1, -1) for prediction in predictions)
            return rows, (rows, states)

        jacobians, (predictions, states) = jax.jacfwd(predict, has_aux=True)(coordinates)
        return Linearisation(predictions, jacobians, states)

    def adjust_prior(self, coordinates: Array, gaussian: PriorTerms) -> PriorTerms:
        if (density := self.density) is None:
            return gaussian
        precision = jnp.where(self.stand_ins > 0, 1 / self.stand_ins, 0)
        stand_in = jnp.where(precision > 0, jnp.log(precision / (2 * jnp.pi)) - precision * coordinates**2, 0).sum() / 2
        value, gradient = jax.value_and_grad(lambda at: density(self.axes(at)))(coordinates)
        # A heavy tail is convex, and a Gaussian cannot follow that; there the prior adds no curvature.
        sizes, directions = jnp.linalg.eigh(-jax.hessian(lambda at: density(self.axes(at)))(coordinates))
        curvature = (directions * jnp.maximum(sizes, 0)) @ directions.T
        return PriorTerms(
            gaussian.value - stand_in + value,
            gaussian.gradient + precision * coordinates + gradient,
            gaussian.curvature - jnp.diag(precision) + curvature,
        )


class UserTasks:
    """Builds the tasks of one call. A model is traced once for all the data of one form."""

    def __init__(self) -> None:
        self._predictor = cache(_predictor)

    def __call__(self, model: Model, data: Data) -> Task:
        if type(data) is not Data:
            raise TypeError(f"A vb.Model needs vb.Data({{source: values}}); got {type(data).__name__}.")
        if absent := [name for name in model.sources if name not in data.observations]:
            raise ValueError(f"The data have no source {listed(absent)}; they have {listed(data.observations)}.")
        if unused := [name for name in data.observations if name not in model.sources]:
            raise ValueError(
                f"The model has no source {listed(unused)}; leave it out of the data, or make it an input."
            )
        if empty := [name for name, values in data.observations.items() if np.isnan(values).all()]:
            raise ValueError(f"Source {listed(empty)} is all missing.")
        frozen, predictor, variances = self._predictor(model, _signature(data.inputs), _signature(data.observations))
        design = _design(frozen, data, data.observations)
        series = [data.observations[name] for name in model.sources]
        blocks = tuple(Block.of(values.reshape(1, -1), len(design.moves) * values[0].size) for values in series)
        noise_prior = {name: source.prior(name, data.observations[name]) for name, source in model.sources.items()}
        precision_priors = PrecisionPriors.of(list(noise_prior.values()), [block.observed.sum() for block in blocks])
        start = Start(np.zeros_like(variances), precision_priors.centre)
        return Task(
            problem=Problem(predictor, design, blocks, variances, precision_priors, start),
            prior=model.converted_priors.gaussian,
            noise_prior=noise_prior,
            working_bytes=32 * (len(variances) + 4) * (sum(block.values.size for block in blocks) + len(variances)),
            finish=partial(_finish, model, data, frozen, int(data.steps - design.moves.sum())),
        )


def run_forward(
    model: Model, vector: Floats, data: Data, noise_sd: Mapping[str, float], seed: int | None
) -> dict[str, Floats]:
    """Draw observations; or with no `seed`, predict them, with `evolve` reading those in the data."""
    observed = {name: values for name, values in data.observations.items() if name in model.sources}
    frozen = freeze(model, _signature(data.inputs), {name: values.shape[1:] for name, values in observed.items()})
    blank = {name: np.zeros((data.steps, *shape)) for name, shape in frozen.shapes.items()}
    if seed is None and (absent := frozen.read_by_evolve & blank.keys() - observed.keys()):
        raise ValueError(f"evolve reads {listed(sorted(absent))}, which the data lack; use vb.simulate to draw it.")
    if seed is not None:  # a source with no observations at all is to be drawn in full
        observed = {name: values for name, values in observed.items() if not np.isnan(values).all()}
    design, noise = _design(frozen, data, blank | observed), None
    if seed is not None:
        random, noise = np.random.default_rng(seed), OrderedDict()  # a plain dict's keys would be sorted
        for name, shape in frozen.shapes.items():
            noise[name] = pad(random.normal(0, noise_sd[name], blank[name].shape), (len(design.moves), *shape))
    arguments = frozen.functions, vector, design, noise
    outputs, _ = compiled(roll_out, (), *arguments)(*arguments)
    return {name: np.array(values)[: data.steps] for name, values in zip(model.sources, outputs, strict=True)}


def _signature(arrays: Mapping[str, Any]) -> Signature:
    return tuple((name, values.shape[1:], values.dtype) for name, values in sorted(arrays.items()))


def _predictor(model: Model, inputs: Signature, observations: Signature) -> tuple[Frozen, UserPredictor, Floats]:
    frozen = freeze(model, inputs, {name: shape for name, shape, _ in observations})
    prior, densities = model.converted_priors
    axes, variances = search_space(prior, multiple=1)

    def total_density(vector: Array) -> Any:
        values = prior.layout.split(vector)
        return sum(log_density(density, values[name]) for name, density in densities.items())

    has_density = prior.layout.join({name: name in densities for name in prior.layout.shapes})
    stand_ins = np.where(has_density @ axes.directions**2 > 0.5, variances, 0)
    density = trace(total_density, prior.vector) if densities else None
    return frozen, UserPredictor(frozen.functions, axes, density, stand_ins), variances


def _missing(values: Floats) -> Any:
    return np.isnan(values).reshape(len(values), -1).any(axis=1)


def _design(frozen: Frozen, data: Data, observations: Mapping[str, Floats]) -> Design:
    values, moves = {**data.inputs, **observations}, np.ones(data.steps, bool)
    for name in frozen.read_by_evolve:
        moves &= ~_missing(values[name])
    steps = padded_size(data.steps, multiple=32)
    return jax.tree.map(
        lambda series: pad(series, (steps, *series.shape[1:])), Design(data.inputs, dict(observations), moves)
    )


def _finish(model: Model, data: Data, frozen: Frozen, held_steps: int, rows: Any, states: Any, **fields: Any) -> Fit:
    prediction = {
        name: row[0, : data.steps * math.prod(shape)].reshape(data.steps, *shape)
        for (name, shape), row in zip(frozen.shapes.items(), rows, strict=True)
    }
    if fields["status"] is Status.FAILED:
        fields["reason"] = _first_bad_prediction(data, frozen, prediction) or fields["reason"]
    return Fit(
        model=model,
        data=data,
        prediction=prediction,
        states=None if states is None else states[: data.steps],
        held_steps=held_steps,
        non_gaussian_priors=tuple(model.converted_priors.densities),
        **fields,
    )


def _first_bad_prediction(data: Data, frozen: Frozen, prediction: dict[str, Floats]) -> str | None:
    for name, predicted in prediction.items():
        if len(bad := np.argwhere(~np.isfinite(predicted) & ~np.isnan(data.observations[name]))):
            step = bad[0, 0]
            gaps = sorted(key for key in frozen.read_by_observe if _missing(data.inputs[key])[step])
            cause = (
                f"the input {listed(gaps)} is missing there" if gaps else "the model overflows or is undefined there"
            )
            return f"At the starting point the prediction of {name!r} is not finite at step {step}: {cause}."
    return None
