"""Several runs of one subject: their data end to end, and a prior with a copy of some parameters for each."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from vbjax.core.arrays import Integers
from vbjax.core.belief import Belief, Layout
from vbjax.core.data import Data


def join(runs: Sequence[Data]) -> Data:
    if not runs or not all(type(run) is Data for run in runs):
        raise TypeError("Several runs are a list of vb.Data, with at least one.")

    def form(run: Data) -> tuple[Any, ...]:
        return tuple(
            {name: values.shape[1:] for name, values in part.items()} for part in (run.observations, run.inputs)
        )

    for number, run in enumerate(runs):
        if form(run) != form(runs[0]):
            raise ValueError(
                f"Every run needs the same sources and inputs, of the same shapes; run 0 has {form(runs[0])} and "
                f"run {number} has {form(run)}."
            )
    # Each run numbered its own words, so go back to them.
    observations = {name: np.concatenate([run.as_given(name) for run in runs]) for name in runs[0].observations}
    joined = Data(observations, {name: np.concatenate([run[name] for run in runs]) for name in runs[0].inputs})
    lengths = tuple(length for run in runs for length in run.run_lengths or (run.steps,))
    coding = {name: text for name, text in runs[0].coding.items() if all(name in run.coding for run in runs)}
    return joined.replace(run_lengths=lengths, coding=coding)


def split(data: Data) -> list[Data]:
    return [data.rows(run) for run in data.run_slices]


def per_run_prior(prior: Belief, names: Collection[str], runs: int) -> tuple[Belief, Integers]:
    """Gives `names` a leading axis of independent copies. Also gives (runs, elements): where each run's values lie.

    `runs` is 0 for data that are not a list of runs.
    """
    places = prior.layout.split(np.arange(len(prior.vector)))
    if not (runs and names):
        return prior, np.tile(np.arange(len(prior.vector)), (max(runs, 1), 1))
    shapes = {name: (runs, *shape) if name in names else shape for name, shape in prior.layout.shapes.items()}
    layout = Layout(shapes, prior.layout.links)
    origin = layout.join(places).astype(int)
    run = layout.join({name: np.indices(shape)[0] if name in names else 0 for name, shape in shapes.items()})
    covariance = prior.covariance_of(origin) * (run[:, None] == run)
    positions = layout.split(np.arange(len(origin)))
    by_run = [{name: at[index] if name in names else at for name, at in positions.items()} for index in range(runs)]
    return Belief.from_full(layout, prior.vector[origin], covariance), np.array(
        [prior.layout.join(own) for own in by_run], int
    )
