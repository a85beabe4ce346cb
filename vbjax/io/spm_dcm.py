"""SPM's DCM structure: its model and data."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from vbjax.core.belief import Belief
from vbjax.core.errors import UnsupportedModelError
from vbjax.core.noise import Precision
from vbjax.dcm.model import DCM, SPM_MODES
from vbjax.dcm.priors import SPM_NOISE, parameter_prior
from vbjax.dcm.recording import LONGEST_ECHO_TIME, Recording
from vbjax.dcm.result import DCMFit
from vbjax.io import spm_estimates
from vbjax.io.matlab import FilePath, lookup, matrix, naming, number, numbers, read_variable, texts


@dataclass(frozen=True, eq=False)
class StoredDCM:
    """What an SPM file holds. `vb.fit(stored.model, stored.data)` fits it afresh."""

    model: DCM
    data: Recording | None  # None in a template, which has only the model
    fit: DCMFit | None  # None if it is not estimated
    path: str
    name: str | None = None


def read_dcm(path: FilePath, *, echo_time: float | None = None) -> StoredDCM:
    """Read a DCM file. The model has SPM's priors, or those that the file stores.

    Args:
        echo_time: in seconds, for new fits. By default it is SPM's 0.04, which SPM uses whatever `DCM.TE` says.
    """
    kind, structure = read_variable(path, ["DCM", "GCM"])
    with naming(path):
        if kind == "GCM":
            raise ValueError("it holds no DCM but a GCM; read it with vb.io.read_gcm.")
        return from_structure(structure, str(path), echo_time)


def from_structure(dcm: Any, path: str, echo_time: float | None) -> StoredDCM:
    if not isinstance(dcm, dict):
        raise ValueError("its DCM is not a structure.")
    if kind := _other_kind(dcm):
        raise UnsupportedModelError(f"it is {kind}, which vbjax cannot read or fit yet.")
    if echo_time is None and (stated := number(lookup(dcm, "TE", 0), "DCM.TE")) > LONGEST_ECHO_TIME:
        raise ValueError(
            f"DCM.TE is {stated:g}, which looks like milliseconds. Give the echo time in seconds, as echo_time= or "
            "--echo-time. SPM ignores DCM.TE and uses 0.04, so that value gives SPM's answer."
        )
    convention = spm_estimates.convention(dcm)
    model = _model(dcm, convention)
    name = next(iter(texts(lookup(dcm, "name"))), None)
    if lookup(dcm, "Y") is None:
        return StoredDCM(model, None, None, path, name)
    data = _recording(dcm, model, echo_time, as_estimated=False)
    model = _with_stored_priors(dcm, model.replace(regions=data.regions, inputs=tuple(data.inputs)), convention)
    fit = None
    if lookup(dcm, "Ep") is not None or lookup(dcm, "A") is not None:
        fit = spm_estimates.stored_fit(dcm, model, _recording(dcm, model, None, as_estimated=True), convention)
    return StoredDCM(model, data, fit, path, name)


def _is_on(dcm: dict[str, Any], path: str) -> bool:
    return bool(numbers(lookup(dcm, path, 0), f"DCM.{path}").any())


def _other_kind(dcm: dict[str, Any]) -> str | None:
    analysis = "".join(texts(lookup(dcm, "options.analysis")))
    functions = " ".join(texts([lookup(dcm, f"M.{name}") for name in ("IS", "f", "g")])).split()
    if lookup(dcm, "a") is None and (analysis or lookup(dcm, "options.model") is not None):
        return f"a DCM for EEG or MEG ({analysis or 'unknown analysis'})"
    if analysis.upper() == "CSD" or _is_on(dcm, "options.induced"):
        return "a spectral DCM (cross-spectral densities)"
    if _is_on(dcm, "options.two_state"):
        return "a two-state DCM"
    # SPM goes by the size of d, not by options.nonlinear; an all-zero d gates nothing but changes its integrator.
    if lookup(dcm, "d") is not None and (
        _is_on(dcm, "d") or _is_on(dcm, "options.nonlinear") or "spm_int_D" in functions
    ):
        return "a nonlinear DCM"
    if lookup(dcm, "options.hidden") is not None:
        return "a DCM with hidden regions"
    if others := set(functions) - {"spm_int", "spm_fx_fmri", "spm_gx_fmri", "spm_fx_dcm", "spm_gx_dcm"}:
        return f"a DCM with other equations ({', '.join(sorted(others))})"
    return None


def _model(dcm: dict[str, Any], convention: str) -> DCM:
    a = numbers(lookup(dcm, "a"), "DCM.a")
    regions = len(np.atleast_1d(a))
    a = matrix(a, (regions, regions), "DCM.a") != 0
    if convention != "DCM12":
        a |= np.eye(regions, dtype=bool)  # self-connections were always estimated
    c = matrix(lookup(dcm, "c", np.zeros(regions)), (regions, -1), "DCM.c")
    b = matrix(lookup(dcm, "b", np.zeros((regions, regions, c.shape[1]))), (regions, regions, c.shape[1]), "DCM.b")
    modes = number(lookup(dcm, "options.maxnodes", lookup(dcm, "options.nmax", SPM_MODES)), "DCM.options.maxnodes")
    model = DCM.from_matrices(a, b, c, priors="spm", modes=int(modes) if np.isfinite(modes) else None)
    # With nothing to drive the network, SPM fits a stochastic model whatever the option says.
    return model.replace(stochastic=_is_on(dcm, "options.stochastic") or not c.any())


def _names(candidates: list[Any], count: int, kind: str) -> list[str]:
    """The first list that names everything. A repeated name gets its position, since SPM allows them."""
    names = next((found for found in map(texts, candidates) if len(found) == count and all(found)), [kind] * count)
    return [name if names.count(name) == 1 else f"{name} {index + 1}" for index, name in enumerate(names)]


def _recording(dcm: dict[str, Any], model: DCM, echo_time: float | None, as_estimated: bool) -> Recording:
    regions, inputs = model.c.shape
    if isinstance(lookup(dcm, "Y.y"), list):
        raise UnsupportedModelError("it is a DCM of several sessions, which vbjax cannot read or fit yet.")
    bold = matrix(lookup(dcm, "Y.y"), (-1, regions), "DCM.Y.y")
    series = matrix(lookup(dcm, "U.u"), (-1, inputs), "DCM.U.u")
    tr = number(lookup(dcm, "Y.dt"), "DCM.Y.dt")
    _require_white_noise(lookup(dcm, "Y.Q"), *bold.shape)
    return Recording.build(
        bold,
        dict(zip(_names([lookup(dcm, "U.name")], inputs, "input"), series.T, strict=True)),
        regions=_names([lookup(dcm, "Y.name"), lookup(dcm, "xY.name")], regions, "region"),
        tr=tr,
        bin_width=number(lookup(dcm, "U.dt", tr if len(series) == len(bold) else None), "DCM.U.dt"),
        delays=numbers(lookup(dcm, "delays", min(1.0, tr)), "DCM.delays"),  # SPM's default is one second
        confounds=matrix(lookup(dcm, "Y.X0", np.ones(len(bold))), (len(bold), -1), "DCM.Y.X0"),
        centre_inputs=_is_on(dcm, "options.centre"),
        echo_time=echo_time,
        scale=number(lookup(dcm, "Y.scale", 1), "DCM.Y.scale"),
        rescale=not as_estimated or lookup(dcm, "y") is None,  # a reduced model's file keeps the raw series
    )


def _require_white_noise(components: Any, scans: int, regions: int) -> None:
    if components is None:
        return
    components = components if isinstance(components, list) else [components]
    expected = (sparse.diags_array(np.repeat(np.eye(regions)[region], scans)) for region in range(regions))
    if len(components) != regions or not all(
        np.shape(found) == wanted.shape and not (sparse.csr_array(found) - wanted).count_nonzero()
        for found, wanted in zip(components, expected, strict=True)
    ):
        raise UnsupportedModelError(
            f"DCM.Y.Q is not one white noise component for each of {regions} regions of {scans} scans, "
            "and vbjax cannot fit other noise models yet."
        )


def _with_stored_priors(dcm: dict[str, Any], model: DCM, convention: str) -> DCM:
    """Keeps what differs from SPM's defaults. Older releases' priors are on other parameters, and cannot be used."""
    if convention != "DCM12":
        return model
    default = parameter_prior(model)
    mean, covariance = (lookup(dcm, f"M.{name}", lookup(dcm, f"options.{name}")) for name in ("pE", "pC"))
    if mean is None and covariance is None and (precision := lookup(dcm, "options.precision")) is not None:
        variances = {name: sd**2 for name, sd in default.sd.items()}
        covariance = variances | {"A": model.a * np.exp(-number(precision, "DCM.options.precision"))}
    if mean is not None or covariance is not None:
        full = {name: sd**2 for name, sd in default.sd.items()} if covariance is None else covariance
        prior = spm_estimates.belief(default.mean if mean is None else mean, full, model, "DCM.M.pE", "DCM.M.pC")
        same = np.array_equal(prior.vector, default.vector) and np.array_equal(
            prior.full_covariance, default.full_covariance
        )
        model = model if same else _following(model.replace(stored_prior=prior), prior)

    regions = len(model.a)
    centre, spread = (
        numbers(lookup(dcm, f"options.{name}", lookup(dcm, f"M.{name}", standard)), f"DCM.options.{name}")
        for name, standard in zip(("hE", "hC"), SPM_NOISE.parameters, strict=True)
    )
    spread = np.diag(spread) if spread.shape == (regions, regions) else spread
    if centre.size not in (1, regions) or spread.size not in (1, regions) or not (spread > 0).all():
        raise ValueError("DCM.options.hE and hC must give each region's noise a mean and a positive variance.")
    noise = tuple(
        Precision("log_normal", pair)
        for pair in zip(*(np.resize(part, regions).tolist() for part in (centre, spread)), strict=True)
    )
    return model.replace(stored_noise_prior=None if set(noise) == {SPM_NOISE} else noise)


def _following(model: DCM, prior: Belief) -> DCM:
    """Stored priors overrule a, b and c, as in SPM, so the model should show what is really fitted."""
    switches = {name.lower(): (prior.sd[name] > 0) | (prior.mean[name] != 0) for name in "ABC"}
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
