"""What only the files of spectral DCMs hold."""

from typing import Any

import numpy as np

from vbjax.core.arrays import frozen
from vbjax.core.data import Data
from vbjax.dcm.model import DCM
from vbjax.dcm.options import SPM_ORDER
from vbjax.dcm.recording import Recording
from vbjax.dcm.spectral.autoregression import autoregressive_spectra
from vbjax.dcm.spectral.features import SPECTRA, Complexes, Spectra
from vbjax.io.matlab import lookup, matrix, number, numbers

# Neuroblox's comparison with SPM saves these as variables of their own, with no DCM structure.
LOOSE_VARIABLES = ("data", "dt", "csd", "Hz", "pE", "pC", "hE", "ihC", "Ep", "Cp", "F")
ROUNDING = 1e-6


def from_loose_variables(variables: dict[str, Any]) -> dict[str, Any]:
    """The DCM structure that they stand for."""
    regions = len(np.atleast_1d(numbers(lookup(variables, "pE.A"), "pE.A")))
    variances = np.diag(numbers(variables["pC"], "pC"))[: regions**2]
    return {
        "a": variances.reshape(regions, regions, order="F") > 0,
        "Y": {"y": variables["data"], "dt": variables["dt"], "csd": variables["csd"], "Hz": variables["Hz"]},
        "M": {name: variables[name] for name in ("pE", "pC", "hE")} | {"hC": 1 / number(variables["ihC"], "ihC")},
        "options": {"analysis": "CSD", "maxnodes": np.inf},
        **{name: variables[name] for name in ("Ep", "Cp", "F")},
    }


def spectral_options(dcm: dict[str, Any]) -> dict[str, Any]:
    limits = lookup(dcm, "options.Fdcm")
    return {
        "spectral": True,
        "order": int(number(lookup(dcm, "options.order", lookup(dcm, "Y.p", SPM_ORDER)), "DCM.options.order")),
        "frequencies": None if limits is None else tuple(matrix(limits, (2,), "DCM.options.Fdcm").tolist()),
    }


def with_stored_estimator(dcm: dict[str, Any], model: DCM, data: Recording) -> DCM:
    """SPM shrinks the autoregression of the series. A file whose spectra are those of least squares keeps to that."""
    return model.replace(shrinkage=not _reproduced(dcm, model, data, shrinkage=False))


def stored_spectra(dcm: dict[str, Any], model: DCM, data: Recording) -> Spectra:
    """Those that the file's estimates were fitted to, which another program or release may have computed otherwise."""
    if lookup(dcm, "Y.csd") is None or _reproduced(dcm, model, data, model.shrinkage):
        return autoregressive_spectra(data, model.frequencies, model.order, model.shrinkage)
    values = cross_spectra(dcm, "Y.csd", data)
    frequencies = frozen(matrix(lookup(dcm, "Y.Hz"), (len(values),), "DCM.Y.Hz"))
    return Spectra(frequencies, values, data.scale, Data({SPECTRA: np.abs(values)}).fingerprint)


def cross_spectra(dcm: dict[str, Any], path: str, data: Recording) -> Complexes:
    values, shape = np.asarray(lookup(dcm, path)), (-1, len(data.regions), len(data.regions))
    return frozen(matrix(values.real, shape, f"DCM.{path}") + 1j * matrix(values.imag, shape, f"DCM.{path}"))


def _reproduced(dcm: dict[str, Any], model: DCM, data: Recording, shrinkage: bool) -> bool:
    if lookup(dcm, "Y.csd") is None:
        return False
    stored = cross_spectra(dcm, "Y.csd", data)
    try:
        ours = autoregressive_spectra(data, model.frequencies, model.order, shrinkage).values
    except ValueError:  # the estimates can still be read, and a new fit will say what is wrong
        return False
    return stored.shape == ours.shape and bool(np.abs(stored - ours).max() < ROUNDING * np.abs(stored).max())
