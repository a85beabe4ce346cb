"""`fit_trials`: from a long table to a study."""

import sys
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd

from vbjax.behaviour.trials import prepare
from vbjax.core.model import Model
from vbjax.core.study import Study
from vbjax.io.paths import FilePath
from vbjax.io.tables import read_table
from vbjax.workflow.fitting import fit_many


def fit_trials(
    models: Model | Mapping[str, Model],
    table: pd.DataFrame | FilePath,
    *,
    subject: str | None = None,
    visit: str | None = None,
    run: str | None = None,
    columns: Mapping[str, str | Sequence[str]] | None = None,
    missed: Sequence[Any] = (),
    **options: Any,
) -> Study:
    """Fit every model to every subject in a table with a row per trial, and say how the choices were read.

    A path is read by `vb.io.read_table`. The table's arguments are those of `vb.behaviour.prepare`, and
    `options` go to `vb.fit_many`.
    """
    table = read_table(table) if isinstance(table, str | PathLike) else table
    readers = list(models.values()) if isinstance(models, Mapping) else models
    data = prepare(readers, table, subject=subject, visit=visit, run=run, columns=columns, missed=missed)
    if options.get("progress") is not False:
        for note in next(iter(data.values())).coding.values():
            print(note, file=sys.stderr)
    return fit_many(models, data, **options)
