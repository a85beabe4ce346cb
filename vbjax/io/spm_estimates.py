"""The estimates in SPM's DCM structure, in each release's own terms.

DCM12 keeps them in the structure `Ep`. So does DCM10, but with self-connections in Hz. DCM8 keeps `A`, `B` and `C`
beside one long vector `Ep`, which starts with a log scaling of A and B and ends with six haemodynamic values a region.
"""

import math
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief, Layout
from vbjax.core.fit import Status
from vbjax.core.noise import Precision
from vbjax.dcm import priors
from vbjax.dcm.model import DCM
from vbjax.dcm.recording import SOURCE, Recording
from vbjax.dcm.result import DCMFit
from vbjax.io.matlab import lookup, matrix, number, numbers, texts

DCM8_HAEMODYNAMICS = ("decay", "autoregulation", "transit", "stiffness", "extraction", "epsilon")
CONNECTIONS = ("A", "B", "C")


def convention(dcm: dict[str, Any]) -> str:
    if not isinstance(lookup(dcm, "Ep"), dict) and lookup(dcm, "A") is not None:
        return "DCM8"
    version = " ".join(texts([lookup(dcm, path) for path in ("version", "version.SPM", "version.DCM.version")]))
    if "DCM12.5" in version:
        return "DCM12"
    # DCM10 recorded no version, but centred every self-connection on the same negative rate.
    mean = np.atleast_2d(numbers(lookup(dcm, "M.pE.A", 0), "DCM.M.pE.A"))
    in_hertz = set(np.diag(mean)) in ({-0.5}, {-1.0})
    return "DCM10" if in_hertz or "DCM10" in version or lookup(dcm, "A") is not None else "DCM12"


def belief(mean: Any, covariance: Any, model: DCM, mean_name: str, covariance_name: str) -> Belief:
    """From a structure of means, and a covariance in the order of its fields or a structure of variances."""
    if not isinstance(mean, dict):
        raise ValueError(f"{mean_name} is not a structure of parameters.")
    by_region = numbers(lookup(mean, "decay", 0), f"{mean_name}.decay").size > 1
    layout = priors.layout(*model.names, decay_by_region=by_region)
    vector = _joined(mean, layout, mean_name)
    if isinstance(covariance, dict):
        return Belief.from_full(layout, vector, _joined(covariance, layout, covariance_name))
    # Version 7.3 does not keep the order of fields, so this is the one that SPM writes.
    gating = numbers(lookup(mean, "D", []), f"{mean_name}.D").size
    order, size = _matlab_order(layout, gap_after_c=gating), len(vector) + gating
    return Belief.from_full(layout, vector, matrix(covariance, (size, size), covariance_name)[np.ix_(order, order)])


def _joined(structure: dict[str, Any], layout: Layout, what: str) -> Floats:
    return layout.join(
        {name: matrix(lookup(structure, name), shape, f"{what}.{name}") for name, shape in layout.shapes.items()}
    )


def _matlab_order(layout: Layout, gap_after_c: int = 0) -> Any:
    """Where each of the layout's elements lies in a vector that MATLAB flattened column by column."""
    order, first = [], 0
    for name, shape in layout.shapes.items():
        order.append(first + np.arange(math.prod(shape)).reshape(shape, order="F").ravel())
        first += math.prod(shape) + (gap_after_c if name == "C" else 0)
    return np.concatenate(order)


def _dcm8_beliefs(dcm: dict[str, Any], model: DCM) -> tuple[Belief, Belief]:
    """The prior and posterior. A file without the long vectors gives A, B and C alone, and NaN for what it lacks."""
    axes = priors.layout(*model.names).axes
    connections = {name: axes[name] for name in CONNECTIONS}
    whole = {"rate_scale": (), **connections, "haemodynamics": (*axes["transit"], DCM8_HAEMODYNAMICS)}
    short, long = (
        Layout({name: tuple(map(len, names)) for name, names in part.items()}, axes=part)
        for part in (connections, whole)
    )
    stated = _joined(dcm, short, "DCM")
    layout = long if numbers(lookup(dcm, "Ep", []), "DCM.Ep").size == len(long.labels) else short
    order, size = _matlab_order(layout), len(layout.labels)
    unknown = layout.join(
        dict.fromkeys(layout.shapes, np.nan)
        | {name: np.where(getattr(model, name.lower()), np.nan, 0) for name in CONNECTIONS}
    )

    def read(mean_path: str, covariance_path: str, variances: Floats) -> Belief:
        mean, covariance = (numbers(lookup(dcm, path, []), f"DCM.{path}") for path in (mean_path, covariance_path))
        vector = mean.ravel()[order] if mean.size == size else np.full(size, np.nan)
        if mean_path == "Ep":
            vector[layout.slices["A"].start : layout.slices["C"].stop] = stated
        return Belief.from_full(
            layout, vector, covariance[np.ix_(order, order)] if covariance.shape == (size, size) else variances
        )

    variances = unknown
    if layout is short and lookup(dcm, "vA") is not None:
        variances = _joined({name: lookup(dcm, f"v{name}") for name in CONNECTIONS}, short, "DCM.v")
    return read("M.pE", "M.pC", unknown), read("Ep", "Cp", variances)


def stored_fit(dcm: dict[str, Any], model: DCM, data: Recording, release: str) -> DCMFit:
    if release == "DCM8":
        prior, posterior = _dcm8_beliefs(dcm, model)
    else:
        posterior = belief(lookup(dcm, "Ep"), lookup(dcm, "Cp"), model, "DCM.Ep", "DCM.Cp")
        if release == "DCM12":
            prior = priors.parameter_prior(model)
        else:
            prior = belief(lookup(dcm, "M.pE"), lookup(dcm, "M.pC"), model, "DCM.M.pE", "DCM.M.pC")
    prediction, residuals = (
        None if lookup(dcm, name) is None else matrix(lookup(dcm, name), data.bold.shape, f"DCM.{name}")
        for name in "yR"
    )
    version = " ".join(texts([lookup(dcm, "version.SPM.version"), lookup(dcm, "version.SPM.revision")]))
    reason = f"Estimated by {version or 'SPM'} ({release})."
    if prediction is None:
        reason += " The file has no prediction, as after model reduction, so its F may be relative to another model's."
    if release == "DCM8":
        reason += " A and B are as DCM8 reports them, before they are multiplied by exp(rate_scale)."
    return DCMFit(
        free_energy=number(lookup(dcm, "F", np.nan), "DCM.F"),
        status=Status.STORED,
        reason=reason,
        trace=np.zeros(0),
        kept="spm",
        prior=prior,
        posterior=posterior,
        noise_prior=priors.noise_prior("spm", model.stored_noise_prior, data) if release == "DCM12" else {},
        noise=_noise(dcm, data),
        data=data,
        prediction={} if prediction is None else {SOURCE: prediction},
        settings={"estimated_by": version or "SPM"},
        model=model,
        convention=release,
        stored_residuals=residuals,
    )


def _noise(dcm: dict[str, Any], data: Recording) -> dict[str, Precision]:
    """`Ce` holds each region's noise variance, or in older files the covariance of every sample."""
    stored = lookup(dcm, "Ce")
    if np.shape(stored) == (data.bold.size,) * 2:
        stored = stored.diagonal()[:: data.steps]
    variances = numbers([] if stored is None else stored, "DCM.Ce").ravel()
    if len(variances) != len(data.regions) or not (variances > 0).all():
        return {}
    # The file has no uncertainty for these.
    return {
        region: Precision("log_normal", (-math.log(value), math.nan))
        for region, value in zip(data.regions, variances, strict=True)
    }
