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
from vbjax.dcm.spectral import tasks as spectral
from vbjax.dcm.spectral.features import SPECTRA
from vbjax.dcm.spectral.result import SpectralFit
from vbjax.io.matlab import lookup, matrix, number, numbers, texts
from vbjax.io.spm_parameters import belief, joined, matlab_order
from vbjax.io.spm_spectra import cross_spectra, stored_spectra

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


def _dcm8_beliefs(dcm: dict[str, Any], model: DCM) -> tuple[Belief, Belief]:
    """The prior and posterior. A file without the long vectors gives A, B and C alone, and NaN for what it lacks."""
    axes = priors.layout(*model.names).axes
    connections = {name: axes[name] for name in CONNECTIONS}
    whole = {"rate_scale": (), **connections, "haemodynamics": (*axes["transit"], DCM8_HAEMODYNAMICS)}
    short, long = (
        Layout({name: tuple(map(len, names)) for name, names in part.items()}, axes=part)
        for part in (connections, whole)
    )
    stated = joined(dcm, short, "DCM")
    layout = long if numbers(lookup(dcm, "Ep", []), "DCM.Ep").size == len(long.labels) else short
    order, size = matlab_order(layout), len(layout.labels)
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
        variances = joined({name: lookup(dcm, f"v{name}") for name in CONNECTIONS}, short, "DCM.v")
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
    fields = _of_spectra(dcm, model, data) if model.spectral else _of_series(dcm, model, data, release)
    version = " ".join(texts([lookup(dcm, "version.SPM.version"), lookup(dcm, "version.SPM.revision")]))
    reason = f"Estimated by {version or 'SPM'} ({release})."
    if not fields["prediction"]:
        reason += " The file has no prediction, as after model reduction, so its F may be relative to another model's."
    if release == "DCM8":
        reason += " A and B are as DCM8 reports them, before they are multiplied by exp(rate_scale)."
    return (SpectralFit if model.spectral else DCMFit)(
        free_energy=number(lookup(dcm, "F", np.nan), "DCM.F"),
        status=Status.STORED,
        reason=reason,
        trace=np.zeros(0),
        kept="spm",
        prior=prior,
        posterior=posterior,
        data=data,
        settings={"estimated_by": version or "SPM"},
        model=model,
        convention=release,
        **fields,
    )


def _of_series(dcm: dict[str, Any], model: DCM, data: Recording, release: str) -> dict[str, Any]:
    prediction, residuals = (
        None if lookup(dcm, name) is None else matrix(lookup(dcm, name), data.bold.shape, f"DCM.{name}")
        for name in "yR"
    )
    variances = lookup(dcm, "Ce")
    if np.shape(variances) == (data.bold.size,) * 2:  # older files hold the covariance of every sample
        variances = variances.diagonal()[:: data.steps]
    return {
        "noise_prior": priors.noise_prior("spm", model.stored_noise_prior, data) if release == "DCM12" else {},
        "noise": _noise(variances, data.regions),
        "prediction": {} if prediction is None else {SOURCE: prediction},
        "stored_residuals": residuals,
    }


def _of_spectra(dcm: dict[str, Any], model: DCM, data: Recording) -> dict[str, Any]:
    return {
        "noise_prior": spectral.noise_prior(model),
        "noise": _noise(lookup(dcm, "Ce"), (SPECTRA,)),
        "prediction": {} if lookup(dcm, "Hc") is None else {SPECTRA: cross_spectra(dcm, "Hc", data)},
        "spectra": stored_spectra(dcm, model, data),
    }


def _noise(stored: Any, names: tuple[str, ...]) -> dict[str, Precision]:
    variances = numbers([] if stored is None else stored, "DCM.Ce").ravel()
    if len(variances) != len(names) or not (variances > 0).all():
        return {}
    # The file has no uncertainty for these.
    return {
        name: Precision("log_normal", (-math.log(value), math.nan))
        for name, value in zip(names, variances, strict=True)
    }
