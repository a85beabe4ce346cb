"""A spectral DCM and a recording as a problem for the driver."""

from functools import cache, partial
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.errors import UnsupportedModelError
from vbjax.core.noise import DEFAULT_LOG_PRECISION_VARIANCE, Precision
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.dcm.prior_changes import changed_precisions
from vbjax.dcm.recording import Recording
from vbjax.dcm.spectral.features import SPECTRA, Spectra, observed_spectra
from vbjax.dcm.spectral.predictor import Design, Predictor
from vbjax.dcm.spectral.result import SpectralFit
from vbjax.inference.precisions import PrecisionPriors
from vbjax.inference.problem import Block, Problem, Start, Task

SPM_SPECTRAL_NOISE = Precision("log_normal", (8.0, 1 / 128))
# The series are standardised, so unlike a task DCM's wide prior this one need not follow their scale.
WIDE_NOISE = Precision("log_normal", (5.0, DEFAULT_LOG_PRECISION_VARIANCE))
MOST_REGIONS, MOST_PARAMETERS = 64, 2048


class SpectralTasks:
    """Builds the tasks of one call, preparing each model and each recording once however many pairs they are in."""

    def __init__(self) -> None:
        self._prior, self._predictor = cache(spectral_prior), cache(Predictor.of)
        self._spectra, self._design = cache(observed_spectra), cache(_design)

    def __call__(self, model: DCM, recording: Recording) -> Task:
        """For a model whose regions are named, and are those of the recording."""
        _require_size(model)
        prior, spectra = self._prior(model), self._spectra(recording, model.order, model.frequencies, model.shrinkage)
        if model.modes is not None and model.is_confined_to_modes:
            prior = priors.confined_to_modes(prior, recording, model.modes)
        (predictor, variances), (design, blocks) = self._predictor(prior), self._design(spectra, recording)
        noise = noise_prior(model)
        precision_priors = PrecisionPriors.of([noise[SPECTRA]], [spectra.values.size])
        start = Start(np.zeros_like(variances), precision_priors.centre)
        problem = Problem(predictor, design, blocks, variances, precision_priors, start)
        size = 8 * 8 * (2 * model.order * len(model.a) ** 2 + len(variances)) * (len(model.a) ** 2 + len(variances))
        return Task(problem, prior, noise, size, False, partial(_finish, model, recording, spectra))


def spectral_prior(model: DCM) -> Belief:
    prior = priors.parameter_prior(model)
    if any(prior.sd[name].any() or prior.mean[name].any() for name in "BC"):
        raise UnsupportedModelError(
            "spectral=True cannot be combined with drives or modulations: a spectral DCM explains the series by "
            "fluctuations alone. Leave them out, and give the task's regressors as confounds."
        )
    return prior


def noise_prior(model: DCM) -> dict[str, Precision]:
    (chosen,) = model.stored_noise_prior or (SPM_SPECTRAL_NOISE,) if model.priors == "spm" else (WIDE_NOISE,)
    return changed_precisions({SPECTRA: chosen}, model.prior_changes)


def _require_size(model: DCM) -> None:
    connections = model.modes**2 if model.modes and model.is_confined_to_modes else int(model.a.sum())
    if len(model.a) > MOST_REGIONS or connections > MOST_PARAMETERS:
        raise ValueError(
            f"A spectral DCM takes up to {MOST_REGIONS} regions and {MOST_PARAMETERS} free connections; this one has "
            f"{len(model.a)} and {connections}. Use fewer regions, or confine the connections with modes=."
        )


def _design(spectra: Spectra, recording: Recording) -> tuple[Design, tuple[Block]]:
    design = Design.of(spectra, recording.scanner)
    values: Floats = design.whitened.reshape(1, -1)
    return design, (Block(values, np.ones(values.shape, bool), np.zeros((*values.shape, 0))),)


def _finish(model: DCM, recording: Recording, spectra: Spectra, prediction: Any, **fields: Any) -> SpectralFit:
    return SpectralFit(model=model, data=recording, spectra=spectra, prediction={SPECTRA: prediction}, **fields)
