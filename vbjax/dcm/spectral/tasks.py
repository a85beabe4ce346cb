"""A spectral DCM and a recording as a problem for the driver."""

from functools import cache, partial
from typing import Any

import numpy as np

from vbjax.core.belief import Belief
from vbjax.core.errors import UnsupportedModelError
from vbjax.core.noise import Precision
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.dcm.prior_changes import changed_precisions, is_of_noise
from vbjax.dcm.recording import Recording
from vbjax.dcm.spectral.autoregression import autoregressive_spectra
from vbjax.dcm.spectral.features import FREQUENCIES, SPECTRA, Spectra, frequency_grid
from vbjax.dcm.spectral.misfit import Misfit
from vbjax.dcm.spectral.periodogram import periodogram
from vbjax.dcm.spectral.predictor import Likelihood, Predictor
from vbjax.dcm.spectral.result import SpectralFit
from vbjax.dcm.spectral.whittle import Whittle
from vbjax.inference.precisions import PrecisionPriors
from vbjax.inference.problem import Block, Problem, Start, Task

SPM_SPECTRAL_NOISE = Precision("log_normal", (8.0, 1 / 128))
BYTES_PER_ELEMENT = 4 * 2 * FREQUENCIES * 8  # of regions x regions x parameters: a few complex Jacobians
MOST_BYTES = 8 * 2**30
MOST_REGIONS = 64


class SpectralTasks:
    """Builds the tasks of one call, preparing each model and each recording once however many pairs they are in."""

    def __init__(self) -> None:
        self._prior, self._predictor, self._observed = cache(spectral_prior), cache(Predictor.of), cache(_observed)

    def __call__(self, model: DCM, recording: Recording) -> Task:
        """For a model whose regions are named, and are those of the recording."""
        _require_size(model)
        prior, noise = self._prior(model), noise_prior(model)
        estimator = (model.order, model.shrinkage) if model.priors == "spm" else None
        spectra, likelihood, blocks = self._observed(recording, model.frequencies, estimator)
        if model.modes is not None and model.is_confined_to_modes:
            prior = priors.confined_to_modes(prior, recording, model.modes)
        predictor, variances = self._predictor(prior)
        precision_priors = PrecisionPriors.of(list(noise.values()), [spectra.values.size] * len(noise))
        start = Start(np.zeros_like(variances), precision_priors.centre)
        problem = Problem(predictor, likelihood, blocks, variances, precision_priors, start)
        size = BYTES_PER_ELEMENT * model.a.size * len(variances)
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
    for name, *_ in filter(is_of_noise, model.prior_changes):
        if model.priors != "spm" or not name.startswith("noise"):
            raise ValueError(
                f"This spectral DCM has no prior called {name!r}. Its noise is described by 'shared_noise' and "
                "'regional_noise', and under SPM's priors by 'noise' as well."
            )
    if model.priors != "spm":
        return {}
    return changed_precisions({SPECTRA: (model.stored_noise_prior or (SPM_SPECTRAL_NOISE,))[0]}, model.prior_changes)


def _require_size(model: DCM) -> None:
    regions = len(model.a)
    connections = min(int(model.a.sum()), model.modes**2) if model.modes else int(model.a.sum())
    if regions > MOST_REGIONS:
        raise ValueError(f"A spectral DCM takes up to {MOST_REGIONS} regions; this one has {regions}.")
    if (needed := BYTES_PER_ELEMENT * regions**2 * (connections + 2 * regions)) > MOST_BYTES:
        raise ValueError(
            f"A spectral DCM of {regions} regions and {connections} connections needs {needed / 2**30:.0f} GiB, "
            f"over the limit of {MOST_BYTES // 2**30}. Use fewer of either, or confine the connections with modes=."
        )


def _observed(
    recording: Recording, limits: tuple[float, float] | None, estimator: tuple[int, bool] | None
) -> tuple[Spectra, Likelihood, tuple[Block, ...]]:
    """`estimator` is the order and shrinkage of SPM's autoregression, or None for the periodogram."""
    if estimator is None:
        spectra = periodogram(recording, limits)
        return spectra, Whittle.of(spectra, frequency_grid(recording, limits), recording.scanner), ()
    spectra = autoregressive_spectra(recording, limits, *estimator)
    misfit = Misfit.of(spectra, estimator[0], recording.scanner)
    values = misfit.whitened.reshape(1, -1)
    return spectra, misfit, (Block(values, np.ones(values.shape, bool), np.zeros((*values.shape, 0))),)


def _finish(model: DCM, recording: Recording, spectra: Spectra, predicted: Any, **fields: Any) -> SpectralFit:
    predicted = predicted[: len(spectra.frequencies)]
    fields |= {
        "prediction": {SPECTRA: spectra.smoothed(predicted)},
        "expected": None if spectra.counts is None else predicted,
    }
    return SpectralFit(model=model, data=recording, spectra=spectra, **fields)
