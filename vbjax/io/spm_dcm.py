"""SPM's DCM structure: its model and data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from vbjax.core.errors import UnsupportedModelError
from vbjax.dcm.model import DCM
from vbjax.dcm.options import SPM_MODES
from vbjax.dcm.recording import LONGEST_ECHO_TIME, Recording
from vbjax.dcm.result import DCMFit
from vbjax.io import spm_estimates
from vbjax.io.matlab import lookup, matrix, number, numbers, read_variable, read_variables, texts
from vbjax.io.paths import FilePath, naming
from vbjax.io.spm_parameters import along_last_axis
from vbjax.io.spm_priors import with_stored_priors
from vbjax.io.spm_spectra import LOOSE_VARIABLES, from_loose_variables, spectral_options, with_stored_estimator

KNOWN_FUNCTIONS = {"spm_int", "spm_int_D", "spm_csd_fmri_mtf", "spm_fx_fmri", "spm_gx_fmri", "spm_fx_dcm", "spm_gx_dcm"}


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
    kind, structure = read_structure(path)
    with naming(path):
        if kind == "GCM":
            raise ValueError("it holds no DCM but a GCM; read it with vb.io.read_gcm.")
        return from_structure(structure, str(path), echo_time)


def read_structure(path: FilePath) -> tuple[str, Any]:
    """ "DCM" or "GCM", whichever the file holds, and its value."""
    variables = read_variables(path, ["DCM", "GCM"])
    if not variables and len(loose := read_variables(path, LOOSE_VARIABLES)) == len(LOOSE_VARIABLES):
        with naming(path):
            return "DCM", from_loose_variables(loose)
    return next(iter(variables.items()), None) or read_variable(path, ["DCM", "GCM"])


def from_structure(dcm: Any, path: str, echo_time: float | None) -> StoredDCM:
    if not isinstance(dcm, dict):
        raise ValueError("its DCM is not a structure.")
    if kind := _other_kind(dcm):
        raise UnsupportedModelError(f"it is {kind}, which vbjax cannot read or fit.")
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
    model = model.replace(regions=data.regions, inputs=tuple(data.inputs))
    if convention == "DCM12":  # older releases' priors are on other parameters
        model = with_stored_priors(dcm, model)
    if model.spectral:
        model = with_stored_estimator(dcm, model, data)
    fit = None
    if lookup(dcm, "Ep") is not None or lookup(dcm, "A") is not None:
        fit = spm_estimates.stored_fit(dcm, model, _recording(dcm, model, None, as_estimated=True), convention)
    return StoredDCM(model, data, fit, path, name)


def _is_on(dcm: dict[str, Any], path: str) -> bool:
    return bool(numbers(lookup(dcm, path, 0), f"DCM.{path}").any())


def _functions(dcm: dict[str, Any]) -> set[str]:
    named = [
        lookup(dcm, f"M.{name}{suffix}") for name in ("IS", "f", "g") for suffix in ("", ".function_handle.function")
    ]
    return set(" ".join(texts(named)).split())


def _analysis(dcm: dict[str, Any]) -> str:
    return "".join(texts(lookup(dcm, "options.analysis")))


def _other_kind(dcm: dict[str, Any]) -> str | None:
    if lookup(dcm, "a") is None and (_analysis(dcm) or lookup(dcm, "options.model") is not None):
        return f"a DCM for EEG or MEG ({_analysis(dcm) or 'unknown analysis'})"
    if lookup(dcm, "options.hidden") is not None:
        return "a DCM with hidden regions"
    if _is_on(dcm, "options.backwards") or _is_on(dcm, "M.symmetry"):
        return "a DCM with options.backwards or M.symmetry"
    if isinstance(lookup(dcm, "Y.y"), list):
        return "a DCM of several sessions"
    if others := _functions(dcm) - KNOWN_FUNCTIONS:
        return f"a DCM with other equations ({', '.join(sorted(others))})"
    return None


def _model(dcm: dict[str, Any], convention: str) -> DCM:
    a = numbers(lookup(dcm, "a"), "DCM.a")
    regions = len(np.atleast_1d(a))
    a = matrix(a, (regions, regions), "DCM.a") != 0
    if convention != "DCM12":
        a |= np.eye(regions, dtype=bool)  # self-connections were always estimated
    c = matrix(lookup(dcm, "c", np.zeros(regions)), (regions, -1), "DCM.c")
    modes = number(lookup(dcm, "options.maxnodes", lookup(dcm, "options.nmax", SPM_MODES)), "DCM.options.maxnodes")
    options: dict[str, Any] = {
        "priors": "spm",
        "modes": int(modes) if np.isfinite(modes) else None,
        "two_state": _is_on(dcm, "options.two_state"),
    }
    # Without U, a file with data has no inputs; a template may still take them by position.
    has_inputs = lookup(dcm, "Y") is None or _is_on(dcm, "U.u")
    if _analysis(dcm).upper() == "CSD" or _is_on(dcm, "options.induced"):
        # SPM's spectral estimator drops b, d and options.stochastic.
        return DCM.from_matrices(a, None, c if c.any() and has_inputs else None, **options, **spectral_options(dcm))
    b = matrix(lookup(dcm, "b", np.zeros((regions, regions, c.shape[1]))), (regions, regions, c.shape[1]), "DCM.b")
    d = None
    if lookup(dcm, "d") is not None and (
        _is_on(dcm, "d") or _is_on(dcm, "options.nonlinear") or "spm_int_D" in _functions(dcm)
    ):
        d = along_last_axis(lookup(dcm, "d"), (regions,) * 3, "DCM.d")
    # With nothing to drive the network, SPM fits a stochastic model whatever the option says.
    stochastic = _is_on(dcm, "options.stochastic") or not c.any()
    if stochastic and not has_inputs:
        return DCM.from_matrices(a, None, None, d, stochastic=True, **options)
    return DCM.from_matrices(a, b, c, d, stochastic=stochastic, **options)


def _names(candidates: list[Any], count: int, kind: str) -> list[str]:
    """The first list that names everything. A repeated name gets its position, since SPM allows them."""
    names = next((found for found in map(texts, candidates) if len(found) == count and all(found)), [kind] * count)
    return [name if names.count(name) == 1 else f"{name} {index + 1}" for index, name in enumerate(names)]


def _recording(dcm: dict[str, Any], model: DCM, echo_time: float | None, as_estimated: bool) -> Recording:
    regions, inputs = model.c.shape
    bold = matrix(lookup(dcm, "Y.y"), (-1, regions), "DCM.Y.y")
    series = matrix(lookup(dcm, "U.u"), (-1, inputs), "DCM.U.u") if inputs else np.zeros((len(bold), 0))
    tr = number(lookup(dcm, "Y.dt"), "DCM.Y.dt")
    confounds = np.ones((len(bold), 1))
    if not model.spectral:  # SPM takes only the mean out of a spectral DCM's series, and replaces Y.Q
        confounds = matrix(lookup(dcm, "Y.X0", confounds), (len(bold), -1), "DCM.Y.X0")
        _require_white_noise(lookup(dcm, "Y.Q"), *bold.shape)
    return Recording.build(
        bold,
        dict(zip(_names([lookup(dcm, "U.name")], inputs, "input"), series.T, strict=True)),
        regions=_names([lookup(dcm, "Y.name"), lookup(dcm, "xY.name")], regions, "region"),
        tr=tr,
        bin_width=number(lookup(dcm, "U.dt", tr if len(series) == len(bold) else None), "DCM.U.dt"),
        delays=numbers(lookup(dcm, "delays", min(1.0, tr)), "DCM.delays"),  # SPM's default is one second
        confounds=confounds,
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
            "and vbjax cannot fit other noise models."
        )
