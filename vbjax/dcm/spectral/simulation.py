"""Series that have a spectral DCM's spectra."""

from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.dcm.model import DCM
from vbjax.dcm.recording import Recording
from vbjax.dcm.spectral.features import frequency_grid
from vbjax.dcm.spectral.predictor import Band, Predictor, neural_rates
from vbjax.dcm.spectral.smoothing import Autoregression, Grid
from vbjax.dcm.spectral.tasks import spectral_prior
from vbjax.dcm.spectral.transfer import Haemodynamics
from vbjax.inference.compilation import compiled


def predict(model: DCM, parameters: Mapping[str, Any], recording: Recording) -> Any:
    """The spectra at 32 evenly spaced frequencies: as SPM predicts them under its priors, or else the network's own."""
    frequencies = frequency_grid(recording, model.frequencies)
    smoothing = Grid.of(frequencies, model.order) if model.priors == "spm" else None
    arguments = *_held_at(model, parameters), Band(frequencies, frequencies, recording.scanner), smoothing
    return np.array(compiled(_spectra, (), *arguments)(*arguments))


def signal_and_noise(
    model: DCM, parameters: Mapping[str, Any], recording: Recording, random: np.random.Generator
) -> tuple[Floats, Floats]:
    """Each (scans, regions). Both power laws are level below the fitted frequencies, and go on above them.

    The series come from the linear system itself, without the steps that SPM adds to its prediction.
    """
    length, grid = 2 * recording.steps, frequency_grid(recording, model.frequencies)  # so that the ends do not join up
    frequencies = np.fft.rfftfreq(length, recording.tr)
    arguments = (
        *_held_at(model, parameters),
        frequencies,
        Band(np.maximum(frequencies, grid[0]), grid, recording.scanner),
    )
    rates, response, neural, noise = map(np.array, compiled(_parts, (), *arguments)(*arguments))
    if (growth := np.linalg.eigvals(rates).real.max()) >= 0:
        raise ValueError(f"The network is unstable, so it has no spectra: one of its modes grows at {growth:.3g} Hz.")
    # White noise of unit one-sided density.
    white = np.fft.rfft(random.standard_normal((2, length, len(rates), 1)), axis=1) / np.sqrt(2 * recording.tr)
    resolvent = np.linalg.inv(2j * np.pi * frequencies[:, None, None] * np.eye(len(rates)) - rates)
    filters = np.stack([(np.sqrt(neural)[:, None] * response)[..., None] * resolvent, np.linalg.cholesky(noise)])
    signal, disturbance = np.fft.irfft((filters @ white)[..., 0], length, axis=1)[:, : recording.steps]
    return signal, disturbance


def _held_at(model: DCM, parameters: Mapping[str, Any]) -> tuple[Predictor, Floats]:
    prior = spectral_prior(model)
    vector = prior.vector_with(parameters, "parameters")
    predictor, variances = Predictor.of(Belief.from_full(prior.layout, vector, np.zeros_like(vector)))
    return predictor, np.zeros_like(variances)


def _spectra(predictor: Predictor, origin: Array, band: Band, smoothing: Grid | None) -> Array:
    spectra = predictor.spectra(origin, band)
    return spectra if smoothing is None else Autoregression.of(spectra, smoothing).spectra


def _parts(predictor: Predictor, origin: Array, frequencies: Array, band: Band) -> tuple[Array, ...]:
    response = Haemodynamics(predictor.haemodynamics(origin), band.scanner).response(2j * jnp.pi * frequencies)
    return neural_rates(predictor.connections(origin)), response, *band.power_laws(predictor.power_laws(origin))
