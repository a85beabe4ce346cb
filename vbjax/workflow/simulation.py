"""`predict` and `simulate`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, frozen
from vbjax.core.data import Data
from vbjax.core.errors import listed, require_known
from vbjax.dcm import tasks
from vbjax.dcm.priors import noise_prior
from vbjax.dcm.recording import SOURCE
from vbjax.workflow.families import is_dcm

ByName = float | Mapping[str, float] | None


def predict(model: Any, parameters: Mapping[str, Any], data: Any) -> dict[str, Floats]:
    """Each source's prediction without noise. `parameters` are as for `simulate`; `evolve` reads the data's sources."""
    if is_dcm(model):
        return {SOURCE: tasks.predict(model, parameters, data)[1]}
    from vbjax.inference.user_model import run_forward

    return run_forward(model, _vector(model, parameters), data, {}, seed=None)


def simulate(
    model: Any,
    parameters: Mapping[str, Any],
    data: Data,
    *,
    seed: int = 0,
    precision: ByName = None,
    snr: float | None = None,
) -> Data:
    """New observations for the design of `data`, with gaps where it has them.

    Args:
        parameters: in natural units. A `vb.Model` needs all that it does not fix. A DCM takes those in
            `fit.posterior.mean`, and any left out are at their prior mean.
        data: the design. It needs no observations: `vb.Data({}, inputs=...)` or `vb.dcm.design(...)` will do.
        precision: of the noise: one number, or by source (by region, for a DCM). Infinity gives no noise. The default
            is the centre of the noise prior.
        snr: for a DCM, in place of `precision`: each region's signal over its noise, as standard deviations. It is 1
            if neither the model nor the data give the noise a scale.
    """
    if is_dcm(model):
        return _simulate_dcm(model, parameters, data, seed, precision, snr)
    from vbjax.inference.user_model import run_forward

    if snr is not None:
        raise ValueError("snr is for a DCM; give this model's noise as precision.")
    sd = _given_sd(precision, list(model.sources), "source")
    for name, source in model.sources.items():
        if name not in sd and source.stated_prior is None and name not in data.observations:
            raise ValueError(f"The noise of {name!r} has no scale; give simulate a precision.")
        if name not in sd:
            sd[name] = source.prior(name, data.observations.get(name)).value ** -0.5
    drawn = run_forward(model, _vector(model, parameters), data, sd, seed)
    return Data({name: _like(values, data.observations.get(name), name) for name, values in drawn.items()}, data.inputs)


def _simulate_dcm(
    model: Any, parameters: Mapping[str, Any], data: Any, seed: int, precision: ByName, snr: float | None
) -> Data:
    if snr is not None and (precision is not None or not snr > 0):
        raise ValueError("Give either precision or a positive snr.")
    recording, signal = tasks.predict(model, parameters, data)
    signal = _like(signal, recording.bold, SOURCE)
    if snr is None and (model.priors == "spm" or not np.isnan(recording.bold).all()):
        centres = noise_prior(model.priors, model.stored_noise_prior, recording)
        sd = {region: prior.value**-0.5 for region, prior in centres.items()}
    else:
        sd = dict(zip(recording.regions, np.nanstd(signal, axis=0) / (snr or 1), strict=True))
    sd |= _given_sd(precision, recording.regions, "region")
    noise = np.random.default_rng(seed).standard_normal(signal.shape) * list(sd.values())
    # Not rescaled, so that a fit recovers the parameters as they were given.
    return replace(recording, observations={SOURCE: frozen(signal + noise)}, scale=1.0)


def _vector(model: Any, parameters: Mapping[str, Any]) -> Floats:
    prior = model.converted_priors.gaussian
    vector = prior.vector_with(parameters, "parameters")
    if absent := [name for name, sd in prior.sd.items() if sd.any() and name not in parameters]:
        raise ValueError(f"parameters has no value for {listed(absent)}.")
    return vector


def _given_sd(precision: ByName, names: Sequence[str], kind: str) -> dict[str, float]:
    given = (
        precision if isinstance(precision, Mapping) else {} if precision is None else dict.fromkeys(names, precision)
    )
    require_known(given, names, kind, "precision")
    if not all(value > 0 for value in given.values()):
        raise ValueError(f"A precision must be positive; got {precision}.")
    return {name: value**-0.5 for name, value in given.items()}


def _like(drawn: Floats, template: Floats | None, name: str) -> Floats:
    """With the template's gaps. A template with no observations at all only gives the design."""
    gaps = np.zeros(drawn.shape, bool) if template is None or np.isnan(template).all() else np.isnan(template)
    if len(bad := np.argwhere(~np.isfinite(drawn) & ~gaps)):
        raise ValueError(
            f"The simulated {name!r} is not finite at step {bad[0, 0]}: the model is unstable or undefined there."
        )
    return np.where(gaps, np.nan, drawn)
