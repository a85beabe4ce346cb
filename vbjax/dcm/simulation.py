"""Runs a DCM forwards: its prediction without noise, or new data."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any

import jax
import numpy as np

from vbjax.core.arrays import Floats, as_floats, frozen
from vbjax.core.belief import Belief
from vbjax.core.draws import ByName, given_sd, with_gaps_of
from vbjax.core.errors import require_known
from vbjax.dcm import equations, priors, responses
from vbjax.dcm.fluctuations import Stochastic, drawn_path
from vbjax.dcm.model import DCM
from vbjax.dcm.network import VECTOR_WIDTH
from vbjax.dcm.noise import NoiseModel
from vbjax.dcm.options import CHOICE
from vbjax.dcm.predictor import Report
from vbjax.dcm.recording import SOURCE, Recording
from vbjax.dcm.spectral import simulation as spectral
from vbjax.dcm.variants import Dynamics, as_recording, named
from vbjax.inference.compilation import compiled
from vbjax.inference.problem import Axes, search_space

# Where there are no data to give these a scale.
SERIES_VARIANCE, LOG_RESPONSE_TIME_SD = 0.5, 0.25
Parameters = Mapping[str, Any]


def predict(model: DCM, parameters: Parameters, data: Any) -> dict[str, Any]:
    """Absent parameters take their prior mean. Runs come end to end."""
    model, recording = _covered(model, data)
    if model.spectral:
        return {"spectra": spectral.predict(model, parameters, recording)}
    report = _report(model, parameters, recording)
    found = responses.expected(model, recording, report.responses) if model.responses else {}
    return {SOURCE: report.bold[:, : recording.steps].T} | found


def simulate(
    model: DCM,
    parameters: Parameters,
    data: Any,
    seed: int,
    precision: ByName,
    snr: float | None,
    autocorrelation: Any,
    state_precision: float | None,
) -> Any:
    if snr is not None and (precision is not None or not snr > 0):
        raise ValueError("Give either precision or a positive snr.")
    if state_precision is not None and not model.stochastic:
        raise ValueError("A state precision needs a DCM with stochastic=True.")
    (model, recording), random, drawn = _covered(model, data), np.random.default_rng(seed), {}
    noise_model, noise = NoiseModel.of(model), None
    given = given_sd(precision, [*recording.regions, *noise_model.response_times], "region")
    if model.spectral:
        signal, noise = spectral.signal_and_noise(model, parameters, recording, random)
    elif model.stochastic:
        signal = _fluctuating(model, parameters, recording, state_precision, random)
    else:
        report = _report(model, parameters, recording)
        signal = report.bold[:, : recording.steps].T
        drawn = _drawn_responses(model, recording, report.responses, given, random) if model.responses else {}
    signal = with_gaps_of(signal, recording.bold, SOURCE)
    if noise is None or any(option is not None for option in (precision, snr, autocorrelation)):
        noise = _noise(model, recording, signal, given, snr, autocorrelation, random)
    # Not rescaled, so that a fit recovers the parameters as they were given.
    result = replace(recording, observations={SOURCE: frozen(signal + noise)} | drawn, scale=1.0)
    return _as_runs(result, data) if isinstance(data, list | tuple) else result


def _covered(model: DCM, data: Any) -> tuple[DCM, Recording]:
    recording = as_recording(data)
    model = named(model, recording.regions, tuple(recording.inputs))
    if model.responses:
        responses.require_onsets(model, recording)
    return model, recording.select(*model.names, model.response_names)


def _held_at(model: DCM, parameters: Parameters) -> tuple[Any, Floats]:
    """A predictor whose origin is at the parameters, and that origin."""
    prior = priors.parameter_prior(model)
    axes, variances = search_space(
        Belief(prior.layout, prior.vector_with(parameters, "parameters"), prior.free, prior.covariance), VECTOR_WIDTH
    )
    return Dynamics.of(model).predictor(prior.layout, axes), np.zeros_like(variances)


def _report(model: DCM, parameters: Parameters, recording: Recording) -> Report:
    arguments = *_held_at(model, parameters), Dynamics.of(model).design(recording)
    return jax.tree.map(np.array, compiled(_extras, (), *arguments)(*arguments))


def _extras(predictor: Any, coordinates: Any, design: Any) -> Any:
    return predictor.predict(coordinates, design).extras


def _fluctuating(
    model: DCM, parameters: Parameters, recording: Recording, state_precision: float | None, random: np.random.Generator
) -> Floats:
    if state_precision is None:
        variance = SERIES_VARIANCE if np.isnan(recording.bold).all() else float(np.nanvar(recording.adjusted_bold))
        state_precision = NoiseModel.of(model).state_precision(variance).value
    given_sd(state_precision, ["state"], "state")
    (mean, origin), design, regions = _held_at(model, parameters), Dynamics.of(model).design(recording), len(model.a)
    logs = Axes(np.full(regions + 1, np.log(state_precision)), np.zeros((regions + 1, len(origin))))
    arguments = Stochastic(mean, logs), origin, design
    system = jax.device_get(compiled(Stochastic.system, (), *arguments)(*arguments))
    if not np.isfinite(system.settled).all():
        raise ValueError("The network is unstable, so its fluctuations grow without bound.")
    at_scans: Any = drawn_path(system, random)[design.readings[:, : recording.steps].T, :, np.arange(regions)]
    epsilon = mean.network.haemodynamics.offset[:, 0]
    return np.array(equations.bold(at_scans[..., -2], at_scans[..., -1], epsilon, design.scanner))


def _drawn_responses(
    model: DCM, recording: Recording, decisions: Floats, given: dict[str, float], random: np.random.Generator
) -> dict[str, Floats]:
    drawn, kinds = {}, {name: kind for name, kind, _ in model.responses}
    for name, centre in responses.expected(model, recording, decisions).items():
        template = recording.responses[name]
        if kinds[name] == CHOICE:
            values = np.where(np.isnan(centre), np.nan, random.random(len(centre)) < centre)
        else:
            values = centre * random.lognormal(0, given.get(name, LOG_RESPONSE_TIME_SD), len(centre))
        drawn[name] = frozen(with_gaps_of(values, template, name))
    return drawn


def _noise(
    model: DCM,
    recording: Recording,
    signal: Floats,
    given: dict[str, float],
    snr: float | None,
    autocorrelation: Any,
    random: np.random.Generator,
) -> Floats:
    noise_model, regions = NoiseModel.of(model)._replace(response_times=()), recording.regions
    if autocorrelation is None:
        autocorrelation = np.tanh(prior.vector) if (prior := noise_model.autocorrelation()) else 0.0
    if isinstance(autocorrelation, Mapping):
        require_known(autocorrelation, regions, "region", "autocorrelation")
        autocorrelation = [autocorrelation.get(region, 0.0) for region in regions]
    rho = as_floats(autocorrelation, "autocorrelation")
    if rho.shape not in ((), (len(regions),)) or not (np.abs(rho) < 1).all():
        raise ValueError(f"autocorrelation is one number, or one per region, between -1 and 1; got {autocorrelation}.")
    rho = np.broadcast_to(rho, len(regions))
    share = np.sqrt(1 - rho**2)  # of the noise's standard deviation that each innovation has
    if snr is None and not model.spectral and (model.priors == "spm" or not np.isnan(recording.bold).all()):
        sd = np.array([prior.value**-0.5 for prior in noise_model.precisions(recording).values()])
    else:
        sd = share * np.nanstd(signal, axis=0) / (snr or 1)
    noise = random.standard_normal(signal.shape) * [given.get(*pair) for pair in zip(regions, sd, strict=True)]
    for run in recording.run_slices:
        noise[run.start] /= share
        for scan in range(run.start + 1, run.stop) if rho.any() else ():
            noise[scan] += rho * noise[scan - 1]
    return noise


def _as_runs(joined: Recording, runs: Any) -> list[Recording]:
    if len(runs) == 1:
        return [joined]
    trials, found = [slice(*ends) for ends in pairwise([0, *accumulate(joined.run_trials)])], []
    for run, scans, own in zip(runs, joined.run_slices, trials, strict=True):
        run = run.select(joined.regions, [name for name in joined.inputs if name in run.inputs])
        drawn = {SOURCE: joined.bold[scans]} | {name: values[own] for name, values in joined.responses.items()}
        found.append(replace(run, observations=drawn, scale=1.0))
    return found
