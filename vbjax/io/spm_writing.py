"""`write_dcm`: fits as SPM's DCM structures."""

import io
import math
from collections.abc import Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import scipy.io
from scipy.interpolate import make_interp_spline
from scipy.special import ndtr

import vbjax
from vbjax.core.arrays import Floats, as_floats
from vbjax.core.errors import UnsupportedModelError, require_known
from vbjax.core.fit import Status
from vbjax.core.study import Study
from vbjax.dcm.equations import SPM_ECHO_TIME
from vbjax.dcm.recording import SOURCE
from vbjax.dcm.result import DCMFit
from vbjax.dcm.spectral.features import SPECTRA, frequency_grid
from vbjax.dcm.spectral.result import SpectralFit
from vbjax.io import spm_review
from vbjax.io.atomic import write_atomically
from vbjax.io.paths import FilePath
from vbjax.io.spm_parameters import as_covariance, as_structure

FIXED_VARIANCE = math.exp(-16)  # SPM inverts the variance of a log precision, so it cannot be zero
Places = Mapping[str, Any] | None


def write_dcm(fit: Any, path: FilePath, *, coordinates: Places = None, overwrite: bool = False) -> None:
    """Write a DCM file that SPM can review, check, compare and use in PEB.

    Args:
        fit: one fit. A study, or fits by subject, gives a GCM: a row per subject and a column per model, in order.
        coordinates: each region's (x, y, z) in mm, for SPM's drawings. By default all are at the origin.
        overwrite: whether to replace an existing file.
    """
    if isinstance(fit, Mapping):
        fit = Study({(subject, "model"): own for subject, own in fit.items()})
    if not (isinstance(fit, DCMFit) or (isinstance(fit, Study) and fit.entries)):
        hint = " For an SPM file pass its .fit." * hasattr(fit, "fit")
        raise TypeError(f"write_dcm needs a DCM's fit or a study, and then a path; got {type(fit).__name__}.{hint}")
    if Path(path).exists() and not overwrite:
        raise FileExistsError(f"{path} exists already; pass overwrite=True to replace it.")
    if isinstance(fit, Study):
        cells = np.empty((len(fit.subjects), len(fit.models)), object)
        for row, column in np.ndindex(cells.shape):
            cells[row, column] = _entry(fit, fit.subjects[row], fit.models[column], coordinates)
        variables: dict[str, Any] = {"GCM": cells}
    else:
        structure = _structure(fit, Path(path).stem, coordinates)
        variables = {"DCM": structure} | {name: structure[name] for name in ("F", "Ep", "Cp")}
    contents = io.BytesIO()
    scipy.io.savemat(contents, variables, do_compression=True)
    write_atomically(path, contents.getbuffer())


def _entry(study: Study, subject: Hashable, model: Hashable, coordinates: Places) -> dict[str, Any]:
    try:
        return _structure(study[subject, model], str(model), coordinates) | {"subject": str(subject)}
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"Cannot write the fit of {model!r} to {subject!r}: {error.args[0]}") from error


def _require_writable(fit: Any) -> None:
    if not isinstance(fit, DCMFit):
        raise TypeError(f"SPM's files hold DCMs; got {type(fit).__name__}.")
    if fit.status is Status.FAILED:
        raise ValueError(f"A failed fit has nothing to write. {fit.reason}")
    if fit.model.responses:
        raise UnsupportedModelError("SPM has no behavioural DCM, so it could not read this fit; use vb.save.")
    if fit.convention != "DCM12":
        raise ValueError(f"This fit follows {fit.convention}; fit its model with vb.fit first.")


def _structure(fit: Any, name: str, coordinates: Places) -> dict[str, Any]:
    _require_writable(fit)
    model, data, prior, posterior = fit.model, fit.data, fit.prior, fit.posterior
    # SPM gives a network without inputs one that is always zero, and unless it is spectral, parameters for that.
    inputs = len(fit.inputs) if model.spectral else max(len(fit.inputs), 1)
    drives = data.input_matrix if fit.inputs else np.zeros((data.steps, 1))

    def structure(vector: Floats) -> dict[str, Floats]:
        return as_structure(prior.layout.split(vector), inputs, model.spectral)

    switches = {field: getattr(model, field.lower()) for field in "ABCD" if field != "D" or model.d is not None}
    variances = posterior.variances
    distance = np.abs(posterior.vector - prior.vector) if model.spectral else np.abs(posterior.vector) - prior.vector
    estimated_by = fit.settings.get("estimated_by", f"vbjax {vbjax.__version__}")
    dcm: dict[str, Any] = {
        "name": name,
        **{field.lower(): values for field, values in as_structure(switches, inputs, model.spectral).items()},
        "n": float(len(fit.regions)),
        "v": float(data.steps),
        "TE": data.echo_time or SPM_ECHO_TIME,
        "delays": data.delays[:, None],
        "U": {"u": drives, "dt": data.bin_width if fit.inputs else data.tr, "name": _cell(fit.inputs or ["null"])},
        "Y": {"y": data.bold, "dt": data.tr, "X0": data.confounds, "name": _cell(fit.regions), "scale": data.scale},
        "xY": _regions(fit, coordinates),
        "options": {
            "nonlinear": float(model.d is not None),
            "two_state": float(model.two_state),
            "stochastic": float(model.stochastic),
            "centre": float(data.centred_inputs),
            "induced": float(model.spectral),
            "maxnodes": float(model.modes or len(model.a)),
        },
        "M": {
            "IS": "spm_csd_fmri_mtf" if model.spectral else "spm_int" if model.d is None else "spm_int_D",
            "f": "spm_fx_fmri",
            "g": "spm_gx_fmri",
            "x": np.zeros((len(model.a), 5 + model.two_state)),
            "pE": structure(prior.vector),
            "pC": as_covariance(prior, structure(prior.vector)),
            "m": float(drives.shape[1]),
            "n": float(len(model.a) * (5 + model.two_state)),
            "l": float(len(model.a)),
            "dt": spm_review.KERNEL_STEP,
        },
        "Ep": structure(posterior.vector),
        "Cp": as_covariance(posterior, structure(posterior.vector)),
        "Vp": structure(variances),
        "Pp": structure(ndtr(distance / np.sqrt(np.where(variances > 0, variances, np.nan)))),
        "T": 0.0,
        "F": fit.free_energy,
        "version": {"SPM": {"version": estimated_by, "revision": ""}, "DCM": {"version": "DCM12.5", "revision": ""}},
        "vbjax": {"model": repr(model), "reason": fit.reason},
    }
    if fit.noise_prior:
        centres, spreads = np.array([(math.log(own.value), own.parameters[1]) for own in fit.noise_prior.values()]).T
        for part in "M", "options":
            dcm[part] |= {"hE": centres[:, None], "hC": np.diag(np.maximum(spreads, FIXED_VARIANCE))}
    return _with_spectra(dcm, fit) if isinstance(fit, SpectralFit) else _with_series(dcm, fit)


def _with_series(dcm: dict[str, Any], fit: DCMFit) -> dict[str, Any]:
    steps, size = 64, np.nansum(np.abs(fit.data.bold))
    dcm["M"] |= {"N": float(steps), "ns": float(fit.data.steps), "delays": dcm["delays"], "TE": dcm["TE"]}
    dcm["M"] |= {"nsteps": float(max(math.floor(fit.data.tr + 0.5), 1)), "states": 1.0 + np.arange(len(fit.regions))}
    if fit.prediction:  # a gap has no residual, and a NaN would spoil SPM's sums
        dcm |= {"y": fit.prediction[SOURCE], "R": np.nan_to_num(fit.residuals[SOURCE])}
    if fit.noise:
        dcm["Ce"] = 1 / (fit.precisions * (1 - fit.autocorrelation**2))[:, None]
    dcm["ID"] = size / 10 ** (math.floor(math.log10(size)) - 2)  # by which SPM tells that two models share their data
    return dcm | spm_review.kernels(fit.posterior.mean, dcm["Ep"]["C"], fit.model.two_state, fit.data.scanner, steps)


def _with_spectra(dcm: dict[str, Any], fit: SpectralFit) -> dict[str, Any]:
    steps, model, mean, own = 32, fit.model, fit.posterior.mean, fit.frequencies
    frequencies = own if fit.spectra.counts is None else frequency_grid(fit.data, model.frequencies)

    def on_grid(values: Any) -> Any:
        return make_interp_spline(own, values, k=1)(np.clip(frequencies, own[0], own[-1]))

    # SPM takes no confounds out of a spectral DCM's series.
    series = fit.data.adjusted_bold * (fit.spectra.scale / fit.data.scale)
    dcm["Y"] |= {"y": series, "X0": np.zeros((len(series), 0)), "scale": fit.spectra.scale}
    dcm["Y"] |= {"csd": on_grid(fit.observed()), "Hz": frequencies, "p": float(model.order)}
    dcm["U"]["csd"] = np.zeros((len(frequencies), 1))
    dcm["options"] |= {"analysis": "CSD", "order": float(model.order)}
    if model.frequencies is not None:
        dcm["options"]["Fdcm"] = np.array(model.frequencies, float)
    dcm["M"] |= {"N": float(steps), "Hz": frequencies, "p": float(model.order), "ns": 1 / fit.data.tr}
    dcm["M"]["u"] = np.zeros((len(fit.regions), 1))
    if fit.prediction:
        dcm |= {"Hc": on_grid(fit.prediction[SPECTRA]), "Rc": on_grid(fit.residuals[SPECTRA])}
    if fit.noise:
        dcm["Ce"] = 1 / fit.precisions[0]
    dcm |= spm_review.kernels(mean, np.eye(len(fit.regions)), False, fit.data.scanner, steps) | {
        "Hz": frequencies[:, None]
    }
    return dcm | spm_review.neural_spectra(fit.connections(), mean["fluctuations"], frequencies, model.order)


def _cell(names: Any) -> Any:
    return np.array([list(names)], object)


def _regions(fit: DCMFit, coordinates: Places) -> Any:
    regions = np.empty((1, len(fit.regions)), [(field, object) for field in ("name", "xyz", "XYZmm", "spec", "u")])
    if coordinates is not None:
        require_known(fit.regions, coordinates, "region", "coordinates, which must place every region")
    for index, name in enumerate(fit.regions):
        place = np.zeros(3) if coordinates is None else as_floats(coordinates[name], f"The coordinates of {name!r}")
        if place.shape != (3,):
            raise ValueError(f"The coordinates of {name!r} must be (x, y, z) in mm; got {place}.")
        regions[0, index] = name, place[:, None], place[:, None], 0.0, fit.data.bold[:, [index]] / fit.data.scale
    return regions
