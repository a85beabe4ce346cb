"""`predict` and `simulate`."""

from collections.abc import Mapping
from typing import Any

from vbjax.core import runs
from vbjax.core.arrays import Floats
from vbjax.core.draws import ByName
from vbjax.core.errors import require_count
from vbjax.core.latent import LatentModel
from vbjax.dcm import simulation as dcm_simulation
from vbjax.workflow.families import is_dcm, prior_of
from vbjax.workflow.simulators import Feedback, Options, complete_vector, simulator


def predict(model: Any, parameters: Mapping[str, Any], data: Any) -> dict[str, Floats]:
    """Each source's prediction without noise. `parameters` are as for `simulate`; `evolve` reads the data's sources."""
    if isinstance(model, LatentModel):
        raise TypeError("GFA and mDLAG predict each group from the others' data: use fit.predict(data).")
    if is_dcm(model):
        return dcm_simulation.predict(model, parameters, data)
    from vbjax.inference.user import design, simulation

    data = design.prepared(model, data)
    return simulation.predict(model, complete_vector(prior_of(model, data), parameters), data)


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
    feedback: Feedback = None,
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
    require_count("seed", seed, 0)
    options = Options(precision, state_precision, snr, autocorrelation, feedback, replay)
    if isinstance(model, LatentModel):
        if any(given is not default for given, default in zip(options, Options(), strict=True)):
            raise TypeError("GFA and mDLAG take only a seed; their noise is the parameter 'noise_sd'.")
        return model.simulate(parameters, data, seed)
    result = simulator(model, data, options).one(parameters, seed)
    return runs.split(result) if isinstance(data, list | tuple) and not is_dcm(model) else result
