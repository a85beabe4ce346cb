"""What SPM derives from an estimate for its review: impulse responses, and a spectral DCM's neural spectra."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.linalg import expm

from vbjax.core.arrays import Floats
from vbjax.dcm import equations
from vbjax.dcm.spectral.predictor import Band
from vbjax.dcm.spectral.smoothing import Autoregression, Grid
from vbjax.dcm.spectral.transfer import SLOWEST_DECAY
from vbjax.inference.compilation import compiled

KERNEL_STEP = 0.5  # s


def kernels(
    parameters: dict[str, Floats], drives: Floats, two_state: bool, scanner: Floats, steps: int
) -> dict[str, Floats]:
    """The neural and BOLD responses to an impulse of each input, from rest: (steps, regions, inputs)."""
    arguments = {name: parameters[name] for name in ("A", "transit", "decay", "epsilon")}, scanner
    rates, readout = map(np.array, compiled(_linear_system, (two_state,), *arguments)(*arguments))
    state, states = np.zeros((len(rates), drives.shape[1])), []
    state[: len(drives)], step = equations.DRIVE_SCALE * drives, expm(rates * KERNEL_STEP)
    for _ in range(steps):
        states.append(state := step @ state)
    return {"K1": np.array(states)[:, : len(drives)], "H1": readout @ np.array(states)}


def _linear_system(two_state: bool, parameters: dict[str, Array], scanner: Array) -> tuple[Array, Array]:
    """The rates and the BOLD signal of all states, the neural ones first, linearised about rest."""
    baseline, regions = jnp.pad(parameters["A"].T, [(0, 1), (0, 0)]), len(parameters["A"])
    neural = (equations.two_state_rates if two_state else equations.neural_rates)(baseline, 0 * baseline)[:-1]
    vessels = equations.Vessels.of(parameters["decay"], parameters["transit"])

    def flow_and_signal(states: Array) -> tuple[Array, Array]:
        activity, blood = states[: len(neural)], states[len(neural) :].reshape(4, regions)
        rates = activity @ neural.reshape(len(neural), -1), equations.linear_rates(activity[:regions], blood, vessels)
        return jnp.concatenate([part.ravel() for part in rates]), equations.bold(
            blood[2], blood[3], parameters["epsilon"], scanner
        )

    return jax.jacfwd(flow_and_signal)(jnp.zeros(len(neural) + 4 * regions))


def neural_spectra(rates: Floats, fluctuations: Floats, frequencies: Floats, order: int) -> dict[str, Any]:
    """The transfer functions, cross-spectra, coherences, delays and cross-covariances of the neural activity."""
    values, vectors = np.linalg.eig(rates)
    if values.real.max() > -SLOWEST_DECAY:
        rates = vectors * (np.minimum(values.real, -SLOWEST_DECAY) + 1j * values.imag) @ np.linalg.inv(vectors)
    transfer = equations.DRIVE_SCALE * np.linalg.inv(
        2j * np.pi * frequencies[:, None, None] * np.eye(len(rates)) - rates
    )
    band, grid = Band(frequencies, frequencies, None), Grid.of(frequencies, order)
    arguments = transfer @ transfer.conj().mT, np.pad(fluctuations, (0, 2 + len(rates))), band, grid
    spectra = np.array(compiled(_smoothed, (), *arguments)(*arguments))
    power, lags = np.einsum("wii->wi", spectra).real, int(np.ceil(frequencies[-1] / (frequencies[1] - frequencies[0])))
    return {
        "dtf": transfer,
        "Hs": spectra,
        "coh": np.abs(spectra) ** 2 / (power[:, :, None] * power[:, None]),
        "fsd": np.unwrap(np.angle(spectra), axis=0) / (2 * np.pi * frequencies[:, None, None]),
        "ccf": np.tensordot(Grid.of(frequencies, lags + 1).to_lags, np.stack([spectra.real, spectra.imag], axis=1), 2),
        "pst": np.arange(-lags, lags + 1) / (2 * frequencies[-1]),
    }


def _smoothed(squared_transfer: Array, laws: Array, band: Band, grid: Grid) -> Array:
    return Autoregression.of(band.power_laws(laws)[0][:, None, None] * squared_transfer, grid).spectra
