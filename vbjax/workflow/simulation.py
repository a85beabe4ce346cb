"""`predict` and `simulate`."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from vbjax.core import runs
from vbjax.core.arrays import Floats
from vbjax.core.data import Data
from vbjax.core.draws import ByName, given_sd, with_gaps_of
from vbjax.core.errors import listed
from vbjax.core.latent import LatentModel
from vbjax.dcm import simulation as dcm_simulation
from vbjax.workflow.families import is_dcm


def predict(model: Any, parameters: Mapping[str, Any], data: Any) -> dict[str, Floats]:
    """Each source's prediction without noise. `parameters` are as for `simulate`; `evolve` reads the data's sources."""
    if is_dcm(model):
        return dcm_simulation.predict(model, parameters, data)
    from vbjax.inference.user import design, simulation

    data = design.prepared(model, data)
    return simulation.predict(model, _vector(model, parameters, data), data)


def simulate(
    model: Any,
    parameters: Mapping[str, Any],
    data: Any,
    *,
    seed: int = 0,
    precision: ByName = None,
    state_precision: float | None = None,
    snr: float | None = None,
    autocorrelation: Any = None,
    feedback: Callable[[Mapping[str, Any], Any], Mapping[str, Any]] | None = None,
    replay: bool = False,
) -> Any:
    """New observations for the design of `data`, with gaps where it has them. A list of runs gives a list.

    Args:
        parameters: in natural units. A `vb.Model` needs all that it does not fix. A DCM takes those in
            `fit.posterior.mean`, and any left out are at their prior mean.
        data: the design. It needs no observations: `vb.Data({}, inputs=...)` or `vb.dcm.design(...)` will do.
        precision: of the noise: one number, or by source (by region, for a DCM). Infinity gives no noise. The default
            is the centre of the noise prior.
        state_precision: the same for the state noise of a stochastic model.
        snr: for a DCM, in place of `precision`: each region's signal over its noise, as standard deviations. It is 1
            if neither the model nor the data give the noise a scale.
        autocorrelation: for a DCM, the noise's AR(1) coefficient: one number, or one per region by name or in order.
            `precision` is then that of the innovations, as in a fit. The default is the centre of its prior.
        feedback: (this step's inputs and drawn observations, a JAX random key) -> the inputs that depend on them, such
            as a reward. `evolve` sees those, and they are returned with the data.
        replay: states that no input depends on the choices, so that the inputs can be used again without feedback.
    """
    if isinstance(model, LatentModel):
        if replay or any(option is not None for option in (precision, state_precision, snr, autocorrelation, feedback)):
            raise TypeError("GFA and mDLAG take only a seed; their noise is the parameter 'noise_sd'.")
        return model.simulate(parameters, data, seed)
    if is_dcm(model):
        if feedback is not None:
            raise ValueError("A DCM takes no feedback.")
        return dcm_simulation.simulate(model, parameters, data, seed, precision, snr, autocorrelation, state_precision)
    from vbjax.inference.user import design, simulation

    if snr is not None or autocorrelation is not None:
        raise ValueError("snr and autocorrelation are for a DCM; give this model's noise as precision.")
    template = design.prepared(model, data)
    frozen = simulation.frozen_for(model, template, feedback)
    choices = [
        name for name in frozen.read_by_evolve & model.sources.keys() if model.sources[name].family != "gaussian"
    ]
    if (
        choices
        and (replayed := frozen.read_by_evolve & template.inputs.keys())
        and not (replay or frozen.read_by_evolve.intersection(frozen.feedback_names))
    ):
        warnings.warn(
            f"The model makes new choices, but the input {listed(sorted(replayed))} is replayed from the data. If it "
            "depends on the choice, as a reward does, return it from a feedback function; if not, pass replay=True.",
            stacklevel=2,
        )
    if state_precision is None:
        state_precision = np.inf if model.state_noise_prior is None else model.state_noise_prior.value
    state_sd = given_sd(state_precision, ["state"], "state")["state"]
    vector = _vector(model, parameters, template)
    drawn, fed = simulation.draw(model, frozen, vector, template, _noise_sd(model, precision, template), state_sd, seed)
    observations = {name: with_gaps_of(values, template.observations.get(name), name) for name, values in drawn.items()}
    result = Data(observations, template.inputs | fed).replace(run_lengths=template.run_lengths)
    # Drawn choices are indices already, even if one option was never chosen.
    result = result.replace(coding=dict.fromkeys(drawn, "") | template.coding) if model.prepare else result
    return runs.split(result) if isinstance(data, list | tuple) else result


def _noise_sd(model: Any, precision: ByName, data: Data) -> dict[str, float]:
    gaussians = {name: source for name, source in model.sources.items() if source.family == "gaussian"}
    sd = given_sd(precision, list(gaussians), "Gaussian source")
    for name in gaussians.keys() - sd.keys():
        if gaussians[name].stated_prior is None and name not in data.observations:
            raise ValueError(f"The noise of {name!r} has no scale; give simulate a precision.")
        sd[name] = gaussians[name].prior(name, data.observations.get(name)).value ** -0.5
    return sd


def _vector(model: Any, parameters: Mapping[str, Any], data: Data) -> Floats:
    prior, _ = runs.per_run_prior(model.converted_priors.gaussian, model.per_run, len(data.run_lengths))
    vector = prior.vector_with(parameters, "parameters")
    if absent := [name for name, sd in prior.sd.items() if sd.any() and name not in parameters]:
        raise ValueError(f"parameters has no value for {listed(absent)}.")
    return vector
