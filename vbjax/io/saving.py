"""`save` and `load`: fits and studies as versioned netCDF."""

import json
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

import vbjax
from vbjax.core.fit import Fit, Result, Status, with_model
from vbjax.core.study import Key, Study
from vbjax.dcm.result import DCMFit
from vbjax.io import records
from vbjax.io.atomic import write_atomically
from vbjax.io.bounded import largest_vector, read_vector, require_within_limit
from vbjax.io.checkpoints import Checkpoint
from vbjax.io.paths import FilePath, require_file

FORMAT = "vbjax"
PREDICTION_TOLERANCE = 1e-6  # of the largest prediction


def save(result: Result | Study, path: FilePath) -> None:
    """Write a fit or a study, replacing any file of that name only once the new one is whole."""
    if not isinstance(result, Result | Study):
        raise TypeError(f"save needs a fit or a study, and then a path; got {type(result).__name__}.")
    result = Study(dict(result.entries)) if isinstance(result, Study) else result  # any that are read on demand
    text, numbers = records.encode(result)
    dataset = _tables(result if isinstance(result, Study) else Study({("", ""): result}))
    dataset["records"] = "byte", np.frombuffer(text.encode(), np.uint8)
    dataset["numbers"] = "number", numbers
    dataset.attrs = {"format": FORMAT, "format_version": records.FORMAT_VERSION, "vbjax_version": vbjax.__version__}
    encoding = {"records": {"zlib": True, "fletcher32": True}, "numbers": {"fletcher32": bool(numbers.size)}}
    contents = dataset.to_netcdf(engine="h5netcdf", encoding=encoding)
    if len(text) > largest_vector(len(contents)):  # it packs so well that `load` would take it for an attack
        contents = dataset.to_netcdf(engine="h5netcdf", encoding=encoding | {"records": {"fletcher32": True}})
    require_within_limit(len(contents), path)
    write_atomically(Path(path).expanduser(), contents)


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


def load(path: FilePath, *, model: Any = None) -> Any:
    """Read a fit or a study, or a checkpoint's folder or one of its lists. No code in the file is run.

    Args:
        model: a user's functions are not saved. Give the `vb.Model` (for a study, one or several by name) to put it
            back in `fit.model`; it must reproduce the stored prediction.
    """
    result = _read(Path(path).expanduser())
    if isinstance(result, Result):
        return _with_built_in_model(result, {}) if model is None else with_checked_model(result, model)
    models = model if isinstance(model, Mapping) else {} if model is None else dict.fromkeys(result.models, model)
    if unknown := [name for name in models if name not in result.models]:
        raise ValueError(f"{path}: it has no model {unknown[0]!r}; its models are {result.models}.")
    built: dict[str, Any] = {}

    def restored(key: Key, fit: Any) -> Any:
        if key[1] not in models:
            return _with_built_in_model(fit, built)
        try:
            return with_checked_model(fit, models[key[1]])
        except ValueError as error:
            hint = " For a study of several models, give model={name: model}." * (models is not model)
            raise ValueError(f"{path}, model {key[1]!r}: {error}{hint}") from error

    return result.with_each(restored)


def _read(path: Path) -> Any:
    if path.is_dir():
        return Checkpoint(path).finished()
    require_file(path)
    if path.suffix == ".vbjax" and not h5py.is_hdf5(path):
        return Checkpoint(path.parent).finished(path.name)
    require_within_limit(size := path.stat().st_size, path)
    with records.reading(path, "it is truncated, damaged or not a file from vb.save ({})."), h5py.File(path) as file:
        if file.attrs.get("format") != FORMAT:
            raise ValueError("it has no vbjax format mark")
        records.require_readable(np.asarray(file.attrs["format_version"]).item())
        text = read_vector(file, "records", np.uint8, size).tobytes().decode()
        result = records.decode(text, read_vector(file, "numbers", float, size))
        entries = result.entries.values() if isinstance(result, Study) else [result]
        if not all(isinstance(entry, Result | str) for entry in entries):
            raise ValueError("it holds no fit or study")
        return result


def _with_built_in_model(fit: Any, built: dict[str, Any]) -> Any:
    """`built` keeps the models made so far, for the fits that share them."""
    if getattr(fit, "recipe", None) is None:
        return fit
    from vbjax.behaviour.models import READY

    try:
        if (text := json.dumps(fit.recipe, default=lambda array: array.tolist())) not in built:
            built[text] = READY[fit.recipe[0]](**fit.recipe[1])
    except records.DAMAGE as error:
        raise ValueError(f"The saved recipe is not that of a ready model ({error}).") from error
    return with_model(fit, built[text])


def with_checked_model(fit: Any, model: Any) -> Any:
    if isinstance(fit, DCMFit) or not isinstance(fit, Fit):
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
