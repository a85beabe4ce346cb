"""The priors in SPM's DCM structure. Only what differs from SPM's defaults is kept in the model."""

import warnings
from typing import Any

import numpy as np

from vbjax.core.belief import Belief
from vbjax.core.noise import Precision
from vbjax.dcm.model import DCM
from vbjax.dcm.prior_sets import ABSENT_LOG_CONNECTION, SPM_NOISE
from vbjax.dcm.priors import parameter_prior
from vbjax.dcm.spectral.tasks import SPM_SPECTRAL_NOISE
from vbjax.io.matlab import lookup, number, numbers
from vbjax.io.spm_parameters import FIELDS, belief


def with_stored_priors(dcm: dict[str, Any], model: DCM) -> DCM:
    return _with_parameter_prior(dcm, model).replace(stored_noise_prior=_noise_prior(dcm, model))


def _with_parameter_prior(dcm: dict[str, Any], model: DCM) -> DCM:
    default = parameter_prior(model)
    means = {FIELDS[name]: mean for name, mean in default.mean.items()}
    variances = {FIELDS[name]: sd**2 for name, sd in default.sd.items()}
    if (precision := lookup(dcm, "options.precision")) is not None:
        variances["A"] = model.a * np.exp(-number(precision, "DCM.options.precision"))
    mean, covariance = (
        lookup(dcm, f"M.{name}", lookup(dcm, f"options.{name}", own))
        for name, own in (("pE", means), ("pC", variances))
    )
    prior = belief(mean, covariance, model, "DCM.M.pE", "DCM.M.pC")
    same = (
        np.array_equal(prior.vector, default.vector)
        and np.array_equal(prior.free, default.free)
        and np.allclose(prior.covariance, default.covariance, rtol=1e-14, atol=0)
    )
    return model if same else _following(model.replace(stored_prior=prior), prior)


def _noise_prior(dcm: dict[str, Any], model: DCM) -> tuple[Precision, ...] | None:
    # SPM's two estimators look in these places in opposite orders.
    first, second = ("M", "options") if model.spectral else ("options", "M")
    standard, count = (SPM_SPECTRAL_NOISE, 1) if model.spectral else (SPM_NOISE, len(model.a))
    centre, spread = (
        numbers(lookup(dcm, f"{first}.{name}", lookup(dcm, f"{second}.{name}", own)), f"DCM.{first}.{name}")
        for name, own in zip(("hE", "hC"), standard.parameters, strict=True)
    )
    spread = np.diag(spread) if spread.shape == (count, count) else spread
    if centre.size not in (1, count) or spread.size not in (1, count) or not (spread > 0).all():
        whose = "the spectra's" if model.spectral else "each region's"
        raise ValueError(f"DCM.{first}.hE and hC must give {whose} noise a mean and a positive variance.")
    pairs = zip(*(np.resize(part, count).tolist() for part in (centre, spread)), strict=True)
    noise = tuple(Precision("log_normal", pair) for pair in pairs)
    return None if set(noise) == {standard} else noise


def _following(model: DCM, prior: Belief) -> DCM:
    """Stored priors overrule a, b, c and d, as in SPM, so the model should show what is really fitted."""
    absent = {"A": ABSENT_LOG_CONNECTION * model.two_state}
    switches = {
        name.lower(): (prior.sd[name] > 0) | (prior.mean[name] != absent.get(name, 0))
        for name in "ABCD"
        if name in prior.layout.shapes
    }
    # A prior confined to modes frees all of A, and older releases estimate self-connections whatever a says.
    checked = ~np.eye(len(model.a), dtype=bool) & (not model.is_confined_to_modes)
    switches["a"] = np.where(checked, switches["a"], model.a)
    if differing := [name for name, values in switches.items() if (values != getattr(model, name)).any()]:
        warnings.warn(
            f"DCM.{' and DCM.'.join(differing)} disagrees with the priors in the file, which are used, as in SPM. "
            "If you edited the matrices, remove DCM.M from the file.",
            stacklevel=2,
        )
    return model.replace(**switches)
