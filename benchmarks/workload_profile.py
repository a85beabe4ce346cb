"""Where the 4,320-fit workload's time goes, beside the arithmetic limit: python -m benchmarks.workload_profile

Each stage of an iteration is the extra time of a program that goes one stage further, on one core. The limit is the
stage's multiply-adds, padding included, at the rate of a large matrix product on that core.
"""

import time
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
import pandas as pd

import vbjax as vb
from benchmarks import action_study
from benchmarks.timing import timed
from vbjax.core.threads import one_thread
from vbjax.dcm import propagators
from vbjax.dcm.tasks import DCMTasks
from vbjax.inference import batching, driver
from vbjax.inference.compilation import compiled
from vbjax.inference.evaluation import evaluate, zeros_like
from vbjax.inference.problem import Problem, Task
from vbjax.inference.results import conclude
from vbjax.inference.spm_rule import DEGREE, SPMRule

SEARCH, REPEATS = (SPMRule(),), 200
SQUARINGS = 1  # usual for rates of a few Hz and bins of an eighth of a second


def one_bin(problem: Problem, state: driver.State) -> Any:
    return problem.predictor.one_bin(state.point[: len(problem.variances)], problem.design)


def walked(problem: Problem, state: driver.State) -> Any:
    return propagators.walk(one_bin(problem, state), problem.design.products, problem.design.steps)


def linearised(problem: Problem, state: driver.State) -> Any:
    return problem.predictor.linearise(state.point[: len(problem.variances)], problem.design)


def evaluated(problem: Problem, state: driver.State) -> Any:
    return evaluate(problem, state.precision, state.point, state.best.log_precision, np.False_)


STAGES = {
    "Propagators of one bin": one_bin,
    "Their products, and the walk": walked,
    "BOLD and its Jacobian": linearised,
    "Gram matrices, noise and F": evaluated,
    "The step": partial(driver.advance, SEARCH),
}


def repeated(stage: Callable[..., Any], problem: Problem, state: driver.State) -> Any:
    """In one program, as in a fit. Each turn depends on the last, so that the compiler cannot drop it."""

    def turn(_: int, last: Any) -> Any:
        nothing = 1e-300 * jax.tree.leaves(last)[0].ravel()[-1]
        return stage(problem, state._replace(point=state.point + nothing))

    return jax.lax.fori_loop(0, REPEATS, turn, zeros_like(jax.eval_shape(stage, problem, state)))


def multiply_adds(problem: Problem, state: driver.State) -> list[int]:
    design, size, unknowns = problem.design, len(problem.variances), len(state.point)
    _, sources, states, regions, lanes = jax.eval_shape(one_bin, problem, state).neural.shape
    move = states * regions * lanes * (2 * sources + propagators.HAEMODYNAMIC_STATES)
    products = len(design.values) * (propagators.TAYLOR_ORDER - 1 + SQUARINGS)
    columns = size + 1 + problem.blocks[0].confounds.shape[-1]
    return [
        products * sources * move,
        (len(design.products) * sources + len(design.steps)) * move,
        design.readings.size * lanes * (size + 2),
        design.readings.size * columns * (size + 1) + 2 * size**3,
        2 * size**3 + unknowns**2 * (size + DEGREE),
    ]


def built(models: dict[str, Any], data: dict[Any, Any]) -> tuple[Task, Problem]:
    """Every task of the workload. Returns the first, and its problem padded as in the batch."""
    build = DCMTasks()
    tasks = [build(model, recording) for recording in data.values() for model in models.values()]
    by_part = zip(*(task.problem for task in tasks), strict=True)
    return tasks[0], Problem(*(batching._alike(parts)[0][0] for parts in by_part))


def main() -> None:
    warnings.simplefilter("ignore", vb.FitWarning)
    models, data = action_study.models("spm"), action_study.recordings()
    fit_all = partial(vb.fit_many, models, data, search="spm", progress=False)
    study, _, whole = timed(fit_all, 1, clock=time.process_time)
    iterations = study.summary().iterations.sum()

    (task, padded), _, building = timed(partial(built, models, data), 1)
    state = jax.jit(lambda own: driver.advance(SEARCH, own, driver.start(SEARCH, own)))(padded)
    outcome = jax.device_get(compiled(driver.solve, (SEARCH,), padded)(padded))
    settings = study[study.subjects[0], study.models[0]].settings
    concluding = timed(partial(conclude, task, SEARCH, outcome, settings), 99).warm * len(models) * len(data)
    square = np.ones((1000, 1000))
    with one_thread():
        rate = square.size * len(square) / timed(lambda: square @ square, 9).warm
        programs = [partial(compiled(repeated, (stage,), padded, state), padded, state) for stage in STAGES.values()]
        seconds = [timed(lambda own=own: jax.block_until_ready(own()), 9).warm / REPEATS for own in programs]
    table = pd.DataFrame(
        {"CPU seconds": np.diff([0, *seconds]), "limit": np.array(multiply_adds(padded, state)) / rate}, list(STAGES)
    )
    table *= iterations
    table.loc["Building the problems"], table.loc["Building the results"] = (building, 0), (concluding, 0)
    table.loc["All"] = table.sum()
    print(f"The whole call: {whole:.1f} CPU seconds and {iterations} iterations.")
    print(f"The limit is for {rate / 1e9:.0f} billion multiply-adds a second.\n{table.round(1)}")


if __name__ == "__main__":
    main()
