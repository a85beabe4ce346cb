"""A DCM and a recording as a problem for the driver."""

from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, padded_size
from vbjax.core.belief import Belief
from vbjax.core.noise import Precision
from vbjax.dcm import priors, responses
from vbjax.dcm.fluctuations import Samples, Stochastic
from vbjax.dcm.model import DCM
from vbjax.dcm.network import VECTOR_WIDTH
from vbjax.dcm.noise import NoiseModel
from vbjax.dcm.predictor import Report
from vbjax.dcm.recording import SOURCE, Recording
from vbjax.dcm.result import DCMFit
from vbjax.dcm.spectral.tasks import SpectralTasks
from vbjax.dcm.variants import Dynamics, as_recording, named
from vbjax.inference.autocorrelation import Autocorrelated, Series
from vbjax.inference.precisions import PrecisionPriors
from vbjax.inference.problem import Block, Problem, Start, Task, nuisance_axes, search_space


class _Observations(NamedTuple):
    """A recording as the driver sees it under one model of the noise."""

    design: Any
    blocks: tuple[Block, ...]
    noise_prior: dict[str, Precision]
    precision_priors: PrecisionPriors
    nuisance: Belief | None
    state_noise_prior: Precision | None = None


class DCMTasks:
    """Builds the tasks of one call, preparing each model and each recording once however many pairs they are in."""

    def __init__(self) -> None:
        self._joined, self._named, self._select = cache(as_recording), cache(named), cache(Recording.select)
        self._prior, self._predictor = cache(priors.parameter_prior), cache(_predictor)
        self._parts = cache(lambda model: (Dynamics.of(model), NoiseModel.of(model)))
        self._design, self._observations = cache(Dynamics.design), cache(self._observe)
        self._autocorrelation = cache(NoiseModel.autocorrelation)
        self._used_inputs, self._empty_inputs = cache(_used_inputs), cache(_empty_inputs)
        self._spectral = SpectralTasks()
        self._starts: dict[tuple[int, int], Start] = {}

    def __call__(self, model: DCM, data: Any) -> Task:
        is_runs = isinstance(data, list | tuple) and all(isinstance(run, Recording) for run in data)
        recording = self._joined(tuple(data)) if is_runs else as_recording(data)
        model = self._named(model, recording.regions, tuple(recording.inputs))
        recording = self._select(recording, model.regions, model.inputs, model.response_names)
        if model.spectral:
            return self._spectral(model, recording)
        if model.responses:
            responses.require_onsets(model, recording)
            responses.require_valid(model, recording)
        (dynamics, noise), prior = self._parts(model), self._prior(model)
        seen = self._observations(dynamics, noise, recording)
        if empty := self._used_inputs(prior, model.stochastic) & self._empty_inputs(recording):
            raise ValueError(f"Input {min(empty)!r} is empty: it is zero throughout the run.")
        if model.modes is not None and model.is_confined_to_modes:
            prior = priors.confined_to_modes(prior, recording, model.modes)
        core, predictor, variances = self._predictor(dynamics, prior, seen.nuisance, model.stochastic)
        start = Start(np.zeros_like(variances), seen.precision_priors.centre)
        start = self._starts.setdefault((len(variances), id(seen.precision_priors)), start)
        return Task(
            problem=Problem(predictor, seen.design, seen.blocks, variances, seen.precision_priors, start),
            prior=prior,
            noise_prior=seen.noise_prior if seen.blocks else {},
            working_bytes=core.working_bytes(seen.design if model.stochastic else self._design(dynamics, recording)),
            is_small=False,
            finish=partial(_finish, model, recording, seen),
            nuisance=seen.nuisance,
        )

    def _observe(self, dynamics: Dynamics, noise: NoiseModel, recording: Recording) -> _Observations:
        recording.require_signal()
        design, noise_prior = self._design(dynamics, recording), noise.precisions(recording)
        if noise.stochastic:
            of_states = noise.state_precision(float(np.nanvar(recording.adjusted_bold)))
            design, nuisance = (design, Samples.of(recording, design)), noise.log_precisions(noise_prior, of_states)
            return _Observations(design, (), noise_prior, PrecisionPriors.of([], []), nuisance, of_states)
        if recording.responses and dynamics.scheme:
            design = design, responses.Choices.of(recording, dynamics.scheme.choices)
        if autocorrelation := self._autocorrelation(noise):
            design = design, Series.of(recording.bold.T, recording.confounds, recording.run_slices)
            bold, counts = design[1].whitened_block()
        else:
            bold = Block.of(recording.bold.T, padded_size(recording.steps), recording.confounds)
            counts = bold.observed.sum(axis=1).tolist()
        blocks = [bold]
        if noise.response_times:
            blocks.append(responses.log_times(recording, len(noise.response_times)))
            counts += blocks[1].observed.sum(axis=1).tolist()
        precision_priors = PrecisionPriors.of(list(noise_prior.values()), counts)
        return _Observations(design, tuple(blocks), noise_prior, precision_priors, autocorrelation)


def _predictor(dynamics: Dynamics, prior: Belief, nuisance: Belief | None, stochastic: bool) -> tuple[Any, Any, Floats]:
    """The predictor of the states, the same wrapped as the data need, and each coordinate's prior variance."""
    # Exact propagators have lanes of their own. The others spend one on every coordinate, so padding costs more.
    multiple = VECTOR_WIDTH // 2 if dynamics.scheme or stochastic else VECTOR_WIDTH
    axes, variances = search_space(prior, multiple, spare=len(nuisance.free) if nuisance else 0)
    core = dynamics.predictor(prior.layout, axes)
    predictor = responses.Behavioural(core) if "readout" in prior.layout.shapes else core
    if nuisance is None:
        return core, predictor, variances
    of_noise, variances = nuisance_axes(nuisance, variances, len(prior.principal_axes[1]))
    if stochastic:
        return Stochastic(core, of_noise), Stochastic(core, of_noise), variances
    return core, Autocorrelated(predictor, of_noise), variances


def _used_inputs(prior: Belief, stochastic: bool) -> set[str]:
    sd = prior.sd
    if not (stochastic or sd["C"].any() or prior.mean["C"].any()):
        raise ValueError("No input drives any region, so the model predicts nothing.")
    used = sd["B"].any(axis=(0, 1)) | sd["C"].any(axis=0)
    return {prior.layout.axes["C"][1][index] for index in np.flatnonzero(used)}


def _empty_inputs(recording: Recording) -> set[str]:
    return {name for name, values in recording.inputs.items() if not (np.abs(values) > 1e-12).any()}


def _finish(model: DCM, recording: Recording, seen: _Observations, report: Report, **fields: Any) -> DCMFit:
    prediction = {SOURCE: report.bold[:, : recording.steps].T}
    if model.responses:
        prediction |= responses.expected(model, recording, report.responses)
        fields |= responses.fit_fields(model, recording, report.responses, fields["noise"])
    if model.stochastic:
        every, found = [*seen.noise_prior.values(), seen.state_noise_prior], fields["nuisance"]
        for element, variance in zip(found.free, np.diag(found.covariance).tolist(), strict=True):
            every[element] = Precision("log_normal", (float(found.vector[element]), variance))
        fields |= {
            "noise_prior": seen.noise_prior,
            "noise": dict(zip(recording.regions, every[:-1], strict=True)),
            "state_noise_prior": seen.state_noise_prior,
            "state_noise": every[-1],
            "states": report.states[:, : recording.steps].T,
            "state_sd": report.state_sd[:, : recording.steps].T,
        }
    return DCMFit(model=model, data=recording, prediction=prediction, nuisance_prior=seen.nuisance, **fields)
