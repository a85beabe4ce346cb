"""A model's priors: its set's or its file's, with any changes made by name."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from vbjax.core.arrays import Shape
from vbjax.core.belief import Belief, Layout
from vbjax.core.noise import Precision
from vbjax.dcm import prior_sets, switches
from vbjax.dcm.model import DCM
from vbjax.dcm.prior_changes import changed_parameters
from vbjax.dcm.prior_sets import PRIOR_SETS
from vbjax.dcm.recording import Recording

POWER_LAW = ("amplitude", "exponent")


def layout(
    regions: Sequence[str],
    inputs: Sequence[str],
    decay_by_region: bool = False,
    gated: bool = False,
    spectral: bool = False,
    responses: Sequence[str] = (),
) -> Layout:
    """In SPM's order. Releases of SPM before SPM12's later updates give each region its own decay."""
    by_region, by_input, by_response = tuple(regions), tuple(inputs), tuple(responses)
    axes: dict[str, tuple[tuple[str, ...], ...]] = {
        "A": (by_region, by_region),
        "B": (by_region, by_region, by_input),
        "C": (by_region, by_input),
    }
    if gated:
        axes["D"] = (by_region, by_region, by_region)
    axes |= {"transit": (by_region,), "decay": (by_region,) if decay_by_region else (), "epsilon": ()}
    if spectral:
        axes |= {"fluctuations": (POWER_LAW,), "shared_noise": (POWER_LAW,), "regional_noise": (by_region,)}
    if responses:
        axes |= {"readout": (by_response, by_region + by_input), "bias": (by_response,), "leak": (by_response,)}
    shapes: dict[str, Shape] = {name: tuple(map(len, names)) for name, names in axes.items()}
    return Layout(shapes, axes=axes)


def parameter_prior(model: DCM) -> Belief:
    """For a model whose regions and inputs are named."""
    return changed_parameters(model.stored_prior or _default_prior(model), model.prior_changes)


def _default_prior(model: DCM) -> Belief:
    regions, inputs = model.names
    names = layout(regions, inputs, gated=model.d is not None, spectral=model.spectral, responses=model.response_names)
    means: dict[str, Any] = dict.fromkeys(names.shapes, 0.0)
    variances: dict[str, Any] = dict.fromkeys(names.shapes, prior_sets.HAEMODYNAMIC_VARIANCE)
    for name, (mean, variance) in (prior_sets.TWO_STATE if model.two_state else prior_sets.ONE_STATE).items():
        if (is_on := getattr(model, name.lower())) is not None:
            means[name], variances[name] = is_on * mean, is_on * variance
    if model.two_state:
        means["A"] = np.where(model.a, means["A"], prior_sets.ABSENT_LOG_CONNECTION)
    if model.spectral:
        power_law = PRIOR_SETS[model.priors].power_law_variances
        variances |= {"fluctuations": power_law, "shared_noise": power_law, "regional_noise": power_law[0]}
    if model.responses:
        informants = {name: own for name, _, own in model.responses}
        is_on = switches.members(informants, model.response_names, regions + inputs, "region or input", "informants")
        variances["readout"] = is_on * [[prior_sets.READOUT_VARIANCES[kind]] for _, kind, _ in model.responses]
        variances |= {"bias": prior_sets.BIAS_VARIANCE, "leak": prior_sets.LEAK_VARIANCE}
    return Belief.from_full(names, names.join(means), names.join(variances))


def confined_to_modes(prior: Belief, recording: Recording, modes: int) -> Belief:
    """Project the rows and columns of A's prior on to the data's leading spatial modes (Seghier and Friston 2013)."""
    leading = np.linalg.svd(np.nan_to_num(recording.adjusted_bold), full_matrices=False)[2][:modes]
    basis, place = np.kron(leading, leading), prior.layout.slices["A"]
    free = np.union1d(np.arange(place.start, place.stop), prior.free)
    covariance, is_connection = prior.covariance_of(free), (free >= place.start) & (free < place.stop)
    covariance[is_connection] = basis.T @ (basis @ covariance[is_connection])
    covariance[:, is_connection] = covariance[:, is_connection] @ basis.T @ basis
    varies = np.diag(covariance) > 0
    return Belief(prior.layout, prior.vector, free[varies], covariance[np.ix_(varies, varies)])


def noise_prior(priors: str, stored: tuple[Precision, ...] | None, recording: Recording) -> dict[str, Precision]:
    """By region, before any changes by name."""
    if (fixed := PRIOR_SETS[priors].noise) is not None:
        precisions = stored or (fixed,) * len(recording.regions)
    else:
        precisions = tuple(map(Precision.from_scale, np.nanvar(recording.adjusted_bold, axis=0)))
    return dict(zip(recording.regions, precisions, strict=True))
