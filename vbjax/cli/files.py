"""`vbjax fit` and `vbjax check`: from files to a table and an exit code."""

import warnings
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import typer

import vbjax as vb
from vbjax.cli.codes import BAD_INPUT, POOR_FIT, SUCCESS
from vbjax.core.study import Key
from vbjax.reporting.tables import write_table

HEADINGS = {
    "subject": "subject",
    "visit": "visit",
    "model": "model",
    "status": "status",
    "free_energy": "F",
    "iterations": "iterations",
    "kept": "kept",
    "variance_explained": "explained %",
    "largest_connection": "largest Hz",
    "estimable_parameters": "estimable",
    "flat_lined": "flat",
    "priors": "priors",
}


class Outputs(NamedTuple):
    study: Path | None
    table: Path | None
    parameters: Path | None

    def checked(self, inputs: list[Path], overwrite: bool) -> "Outputs":
        """Refuse now what could not be written after the work."""
        taken = {path.resolve() for path in inputs}
        for path in filter(None, self):
            if path.resolve() in taken or path.suffix.lower() == ".mat":
                raise typer.BadParameter(f"{path} is an input, a MAT file or another output; choose another name.")
            if path.is_dir() or not path.resolve().parent.is_dir():
                raise typer.BadParameter(f"{path} is not a file in a folder that exists.")
            if path.exists() and not overwrite:
                raise typer.BadParameter(f"{path} exists; pass --overwrite to replace it.")
            taken.add(path.resolve())
        return self


def fit(files: list[Path], outputs: Outputs, priors: str, echo_time: float | None, options: dict[str, Any]) -> int:
    collection = vb.io.read_dcms(files, echo_time=echo_time).with_priors(priors)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", vb.FitWarning)  # the report names each failure
        study = vb.fit_many(collection, **options)
    code = _report(study, collection.paths, outputs, show_warnings=False)
    if not any(outputs) and code != BAD_INPUT:
        typer.echo("Nothing was saved; add --output FILE.nc to keep the fits.", err=True)
    return code


def check(files: list[Path], outputs: Outputs, echo_time: float | None) -> int:
    saved = [file for file in files if file.suffix.lower() == ".nc"]
    collection = vb.io.read_dcms([file for file in files if file not in saved], echo_time=echo_time)
    entries, paths = dict(collection.study.entries), collection.paths
    for file in saved:
        try:
            result = vb.load(file)
        except (ValueError, OSError) as error:
            result = str(error)
        found = result.entries if isinstance(result, vb.Study) else {(file.stem, "fit"): result}
        for (subject, model), entry in found.items():
            key = (subject, f"{model} ({file})" if (subject, model) in entries else model)
            entries[key] = entry if isinstance(entry, vb.Fit | str) else f"{file}: GFA and mDLAG have no such checks."
            paths[key] = str(file)
    return _report(vb.Study(entries), paths, outputs, show_warnings=True)


def _report(study: vb.Study, paths: dict[Key, str], outputs: Outputs, show_warnings: bool) -> int:
    table = vb.diagnose(study).assign(file=[paths.get(key, "") for key in study.entries])
    shown = table[[name for name in HEADINGS if name in table and table[name].notna().any()]].fillna(np.nan)
    if (table["status"] == "stored").any():
        shown = shown.drop(columns=["iterations", "kept"])
    typer.echo(shown.rename(columns=HEADINGS).to_string(index=False, na_rep="-", float_format="{:.2f}".format))

    unusable, flat = table["status"] == "not_fitted", table.get("flat_lined", pd.Series(False, table.index)).eq(True)
    for (subject, model), entry in study.entries.items():
        if show_warnings and not isinstance(entry, str):
            for message in vb.diagnose(entry).warnings:
                typer.echo(f"{subject}, {model}: {message}")
    if not show_warnings and "flags" in table and (flagged := table["flags"].fillna("").ne("").sum()):
        typer.echo(f"{flagged} of {len(table)} fits have warnings; --table lists them, and so does vbjax check.")
    for (subject, model), reason in study.failures.items():
        typer.echo(f"Error: {subject}, {model}: {reason}", err=True)

    try:
        if outputs.study and not unusable.all():
            vb.save(study, outputs.study)
        if outputs.table:
            write_table(table, outputs.table)
        if outputs.parameters and not unusable.all():
            write_table(_parameters(study), outputs.parameters)
    except OSError as error:
        typer.echo(f"Error: the results could not be written: {error}", err=True)
        return BAD_INPUT
    return BAD_INPUT if unusable.any() else POOR_FIT if study.failures or (show_warnings and flat.any()) else SUCCESS


def _parameters(study: vb.Study) -> pd.DataFrame:
    summaries = {key: entry.summary() for key, entry in study.entries.items() if not isinstance(entry, str)}
    return pd.concat(summaries, names=["subject", "model"]).reset_index()
