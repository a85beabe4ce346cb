"""`save` and `load`: fits and studies as versioned netCDF."""

from collections.abc import Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import vbjax
from vbjax.core.fit import Fit, Status
from vbjax.core.study import Study
from vbjax.dcm.result import DCMFit
from vbjax.io import records
from vbjax.io.atomic import write_atomically

FORMAT, FORMAT_VERSION = "vbjax", 1
PREDICTION_TOLERANCE = 1e-6  # of the largest prediction


def save(result: Fit | Study, path: str | PathLike[str]) -> None:
    """Write a fit or a study, replacing any file of that name only once the new one is whole."""
    if not isinstance(result, Fit | Study):
        raise TypeError(f"save needs a fit or a study, and then a path; got {type(result).__name__}.")
    text, numbers = records.encode(result)
    dataset = _tables(result if isinstance(result, Study) else Study({("", ""): result}))
    dataset["records"] = "byte", np.frombuffer(text.encode(), np.uint8)
    dataset["numbers"] = "number", numbers
    dataset.attrs = {"format": FORMAT, "format_version": FORMAT_VERSION, "vbjax_version": vbjax.__version__}
    encoding = {"records": {"zlib": True, "fletcher32": True}, "numbers": {"fletcher32": bool(numbers.size)}}
    write_atomically(path, dataset.to_netcdf(engine="h5netcdf", encoding=encoding))


def _tables(study: Study) -> xr.Dataset:
    """The headline results with labels, for any program that reads netCDF. `load` does not use them."""
    table = study.summary()
    beliefs = {row: entry.posterior for row, entry in enumerate(study.entries.values()) if isinstance(entry, Fit)}
    columns = {
        label: column
        for column, label in enumerate(dict.fromkeys(label for belief in beliefs.values() for label in belief.labels))
    }
    mean, sd = np.full((2, len(table), len(columns)), np.nan)
    for row, belief in beliefs.items():
        place = row, [columns[label] for label in belief.labels]
        mean[place], sd[place] = belief.vector[belief.free], np.sqrt(np.diag(belief.covariance))
    text = {
        name: ("fit", table[name].fillna("").to_numpy(dtype=str)) for name in ("subject", "visit", "model", "status")
    }
    return xr.Dataset(
        {
            "free_energy": ("fit", table["free_energy"].to_numpy(float)),
            "mean": (("fit", "parameter"), mean),
            "sd": (("fit", "parameter"), sd),
        },
        coords=text | {"parameter": ("parameter", np.array(list(columns), dtype=str))},
    )


def load(path: str | PathLike[str], *, model: Any = None) -> Any:
    """Read a fit or a study. No code in the file is run.

    Args:
        model: a user's functions are not saved. Give the `vb.Model` (for a study, one or several by name) to put it
            back in `fit.model`; it must reproduce the stored prediction.
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"{path}: no such file.")
    try:
        with xr.open_dataset(path, engine="h5netcdf", decode_cf=False) as dataset:
            if dataset.attrs.get("format") != FORMAT:
                raise ValueError("it has no vbjax format mark")
            version = dataset.attrs["format_version"]
            result = None
            if version <= FORMAT_VERSION:
                result = records.decode(dataset["records"].to_numpy().tobytes().decode(), dataset["numbers"].to_numpy())
    except (OSError, ValueError, LookupError, RuntimeError) as error:
        raise ValueError(f"{path}: it is truncated, damaged or not a file from vb.save ({error}).") from error
    if result is None:
        raise ValueError(
            f"{path}: it has format version {version}, and this vbjax reads up to {FORMAT_VERSION}; upgrade it."
        )
    if model is None:
        return _with_built_in_models(result)
    if isinstance(result, Fit):
        return _with_model(result, model)
    models = model if isinstance(model, Mapping) else dict.fromkeys(result.models, model)
    if unknown := [name for name in models if name not in result.models]:
        raise ValueError(f"{path}: it has no model {unknown[0]!r}; its models are {result.models}.")
    return Study(
        {
            key: _with_model(entry, models[key[1]]) if isinstance(entry, Fit) and key[1] in models else entry
            for key, entry in result.entries.items()
        }
    )


def _with_built_in_models(result: Fit | Study) -> Fit | Study:
    built: dict[str, Any] = {}

    def restored(entry: Fit | str) -> Any:
        if isinstance(entry, str) or entry.recipe is None:
            return entry
        from vbjax.behaviour.models import READY

        name, settings = entry.recipe
        if repr(entry.recipe) not in built:
            built[repr(entry.recipe)] = READY[name](**settings)
        return replace(entry, model=built[repr(entry.recipe)])

    return (
        restored(result)
        if isinstance(result, Fit)
        else Study({key: restored(entry) for key, entry in result.entries.items()})
    )


def _with_model(fit: Fit, model: Any) -> Fit:
    if isinstance(fit, DCMFit):
        return fit  # saved whole
    from vbjax.core.runs import per_run_prior
    from vbjax.inference.user.simulation import predict

    prior, _ = per_run_prior(model.converted_priors.gaussian, model.per_run, len(fit.data.run_lengths))
    if list(prior.layout.shapes.items()) != list(fit.prior.layout.shapes.items()) or set(model.sources) != set(
        fit.prediction
    ):
        raise ValueError(
            f"This is not the model that was fitted, which had the parameters {fit.prior.layout.shapes} "
            f"and the sources {list(fit.prediction)}."
        )
    if not (
        np.allclose(prior.vector, fit.prior.vector)
        and np.allclose(prior.full_covariance, fit.prior.full_covariance, atol=0)
    ):
        raise ValueError("This is not the model that was fitted: its priors differ.")
    if fit.status is not Status.FAILED:
        # A stochastic model's states follow the data too, so its observations are checked at the stored ones.
        for name, predicted in predict(
            model, fit.posterior.vector, fit.data, fit.states if fit.state_noise else None
        ).items():
            seen = ~np.isnan(fit.observed(name))
            stored = fit.prediction[name][seen]
            if not np.abs(predicted[seen] - stored).max() <= PREDICTION_TOLERANCE * np.abs(stored).max():
                raise ValueError(f"This is not the model that was fitted: its prediction of {name!r} differs.")
    return replace(fit, model=model)
