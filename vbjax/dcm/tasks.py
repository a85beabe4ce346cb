"""A DCM and a recording as a problem for the driver."""

from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, padded_size
from vbjax.core.belief import Belief
from vbjax.core.errors import UnsupportedModelError
from vbjax.core.noise import Precision
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.dcm.predictor import Design, Predictor, working_bytes
from vbjax.dcm.prior_changes import Change, changed_precisions
from vbjax.dcm.recording import SOURCE, Recording
from vbjax.dcm.result import DCMFit
from vbjax.inference.compilation import compiled
from vbjax.inference.precisions import PrecisionPriors
from vbjax.inference.problem import Block, Problem, Start, Task


class DCMTasks:
    """Builds the tasks of one call, preparing each model and each recording once however many pairs they are in."""

    def __init__(self) -> None:
        self._named, self._select = cache(named), cache(Recording.select)
        self._prior, self._predictor = cache(priors.parameter_prior), cache(Predictor.of)
        self._design, self._blocks, self._noise = cache(Design.of), cache(_blocks), cache(_noise)
        self._used_inputs, self._empty_inputs = cache(_used_inputs), cache(_empty_inputs)
        self._spectral = cache(lambda: import_module("vbjax.dcm.spectral.tasks").SpectralTasks())
        self._starts: dict[tuple[int, int], Start] = {}

    def __call__(self, model: DCM, recording: Recording) -> Task:
        _require_supported(model, recording)
        model = self._named(model, recording.regions, tuple(recording.inputs))
        recording = self._select(recording, model.regions, model.inputs)
        if model.spectral:
            return self._spectral()(model, recording)
        blocks, prior = self._blocks(recording), self._prior(model)
        if empty := self._used_inputs(prior) & self._empty_inputs(recording):
            raise ValueError(f"Input {min(empty)!r} is empty: it is zero throughout the run.")
        if model.modes is not None and model.is_confined_to_modes:
            prior = priors.confined_to_modes(prior, recording, model.modes)
        (predictor, variances), design = self._predictor(prior), self._design(recording)
        noise_prior, precision_priors = self._noise(
            model.priors, model.stored_noise_prior, model.prior_changes, recording
        )
        start = Start(np.zeros_like(variances), precision_priors.centre)
        start = self._starts.setdefault((len(variances), id(precision_priors)), start)
        problem = Problem(predictor, design, blocks, variances, precision_priors, start)
        return Task(
            problem, prior, noise_prior, working_bytes(predictor, design), False, partial(_finish, model, recording)
        )


def named(model: DCM, regions: tuple[str, ...], inputs: tuple[str, ...]) -> DCM:
    """The model, taking from the data any names that it lacks."""
    if model.regions is not None and model.inputs is not None:
        return model
    inputs = inputs if model.inputs is None else model.inputs
    if (len(model.regions or regions), len(inputs)) != model.c.shape:
        raise ValueError(
            f"The model has {len(model.c)} regions and {model.c.shape[1]} inputs, but the data have the regions "
            f"{list(regions)} and the inputs {list(inputs)}; give from_matrices the names to use."
        )
    return model.replace(regions=model.regions or regions, inputs=inputs)


def predict(model: DCM, parameters: Any, recording: Recording) -> tuple[Recording, Floats]:
    """The part of the recording that the model covers, and its BOLD signal. Absent parameters take their prior mean."""
    _require_supported(model, recording)
    model = named(model, recording.regions, tuple(recording.inputs))
    recording = recording.select(*model.names)
    prior = priors.parameter_prior(model)
    vector = prior.vector_with(parameters, "parameters")
    predictor, variances = Predictor.of(Belief(prior.layout, vector, prior.free, prior.covariance))
    arguments = predictor, np.zeros_like(variances), Design.of(recording)
    return recording, np.array(compiled(_prediction, (), *arguments)(*arguments))[:, : recording.steps].T


def _prediction(predictor: Predictor, coordinates: Any, design: Design) -> Any:
    return predictor.linearise(coordinates, design).predictions[0]


def _require_supported(model: DCM, recording: Any) -> None:
    if set(model.variants) - {"spectral"}:
        raise UnsupportedModelError(f"This is a {', '.join(model.variants)} DCM, which vbjax cannot fit yet.")
    if recording is None:
        raise ValueError("There are no data: the file holds only a model, as a template does.")
    if not isinstance(recording, Recording):
        raise TypeError(f"A DCM needs data from vb.dcm.prepare or a reader in vb.io; got {type(recording).__name__}.")


def _used_inputs(prior: Belief) -> set[str]:
    sd = prior.sd
    if not (sd["C"].any() or prior.mean["C"].any()):
        raise ValueError("No input drives any region, so the model predicts nothing.")
    used = sd["B"].any(axis=(0, 1)) | sd["C"].any(axis=0)
    return {prior.layout.axes["C"][1][index] for index in np.flatnonzero(used)}


def _empty_inputs(recording: Recording) -> set[str]:
    return {name for name, values in recording.inputs.items() if not (np.abs(values) > 1e-12).any()}


def _blocks(recording: Recording) -> tuple[Block]:
    recording.require_signal()
    return (Block.of(recording.bold.T, padded_size(recording.steps), recording.confounds),)


def _noise(
    prior_set: str, stored: tuple[Precision, ...] | None, changes: tuple[Change, ...], recording: Recording
) -> tuple[dict[str, Precision], PrecisionPriors]:
    noise_prior = changed_precisions(priors.noise_prior(prior_set, stored, recording), changes)
    return noise_prior, PrecisionPriors.of(list(noise_prior.values()), np.isfinite(recording.bold).sum(axis=0).tolist())


def _finish(model: DCM, recording: Recording, prediction: Any, **fields: Any) -> DCMFit:
    return DCMFit(model=model, data=recording, prediction={SOURCE: prediction[:, : recording.steps].T}, **fields)
