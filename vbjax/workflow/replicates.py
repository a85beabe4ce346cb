"""For each draw of the unknowns, every observation's log likelihood and a new draw of the data."""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.core.noise import Precision
from vbjax.dcm import responses
from vbjax.dcm.options import CHOICE
from vbjax.dcm.recording import SOURCE
from vbjax.inference import density
from vbjax.inference.problem import Problem
from vbjax.inference.sampling import observations
from vbjax.inference.sampling.target import Target
from vbjax.inference.user.design import end_to_end
from vbjax.workflow.draws import Draws
from vbjax.workflow.families import is_dcm
from vbjax.workflow.simulation import simulate


class Replicates(NamedTuple):
    """By source, with the draws on the first axis. What lies in a gap of the data means nothing."""

    log_likelihood: dict[str, Floats]
    values: dict[str, Floats]


def replicates(draws: Draws, target: Target, random: np.random.Generator, is_posterior: bool) -> Replicates:
    """`draws` have one leading axis."""
    fit, points = draws.fit, draws.points(target.task)
    seeds = random.integers(2**62, size=len(points))
    if is_dcm(fit.model):
        return _of_dcm(draws, target.each(_dcm_at, points, seeds), random)
    found = target.each(observations.after_the_data if is_posterior else observations.before_the_data, points, seeds)
    joined = jax.tree.map(lambda padded: np.moveaxis(end_to_end(np.moveaxis(padded, 0, -1), fit.data), -1, 0), found)
    return Replicates(*({name: joined[name][part] for name in fit.model.sources} for part in (0, 1)))


def _dcm_at(problem: Problem, point: Array, seed: Array) -> tuple[Any, ...]:
    predictor: Any = problem.predictor
    coordinates, key = point[: len(problem.variances)], jax.random.key(seed)
    if hasattr(predictor, "pointwise"):
        return predictor.pointwise(coordinates, problem.design), None, None
    extras = predictor.predict(coordinates, problem.design).extras
    if not hasattr(extras, "bold"):
        return None, None, extras
    return density.pointwise(problem, point, key)[0], density.replicate(problem, point, key)[0], extras.responses


def _of_dcm(draws: Draws, found: tuple[Any, ...], random: np.random.Generator) -> Replicates:
    fit: Any = draws.fit
    (logs, values, extras), count = found, len(draws.vectors)
    noises = [{name: Precision("fixed", (own[at], 0.0)) for name, own in draws.noise.items()} for at in range(count)]
    series = {SOURCE: _simulated(draws, random) if values is None else values[..., : fit.data.steps].mT}
    if fit.model.spectral:
        ((name, predicted),) = fit.prediction.items()
        fits = (
            replace(fit, prediction={name: own[: len(predicted)]}, noise=noise)
            for own, noise in zip(extras, noises, strict=True)
        )
        with np.errstate(all="ignore"):
            return Replicates({name: np.array([own.log_likelihood[name] for own in fits])}, series)
    logs = {SOURCE: logs[..., : fit.data.steps].mT}
    if fit.model.responses:
        with np.errstate(all="ignore"):
            fields = [responses.fit_fields(fit.model, fit.data, *pair) for pair in zip(extras, noises, strict=True)]
            centres = responses.expected(fit.model, fit.data, extras.swapaxes(0, 1))
        for name, kind, _ in fit.model.responses:
            logs[name], centre = np.array([own["non_gaussian_log_likelihood"][name] for own in fields]), centres[name]
            if kind == CHOICE:
                series[name] = random.random(centre.shape) < centre
            else:
                series[name] = centre * random.lognormal(0, draws.noise[name][:, None] ** -0.5, centre.shape)
    return Replicates(logs, series)


def _simulated(draws: Draws, random: np.random.Generator) -> Floats:
    """New series of a DCM that has fluctuations of its own, with the data's confounds. NaN where it is unstable."""
    fit: Any = draws.fit
    parameters, series = draws.parameters, np.full((len(draws.vectors), *fit.data.bold.shape), np.nan)
    for at, seed in enumerate(random.integers(2**31, size=len(series))):
        noise: Any = {}
        if draws.state_noise is not None:
            noise = {
                "precision": {name: own[at] for name, own in draws.noise.items()},
                "state_precision": draws.state_noise[at],
            }
        try:
            drawn = simulate(
                fit.model, {name: own[at] for name, own in parameters.items()}, fit.data, seed=seed, **noise
            )
        except ValueError:
            continue
        series[at] = fit.data.without_confounds(drawn.bold)
    return series + fit.data.bold - fit.data.adjusted_bold
