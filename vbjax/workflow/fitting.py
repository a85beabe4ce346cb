"""`fit` and `fit_many`."""

import warnings
from os import PathLike
from typing import Any

from vbjax.core.errors import FitWarning
from vbjax.core.study import Study
from vbjax.workflow import streaming
from vbjax.workflow.chunks import Plan
from vbjax.workflow.job import Job, Warm
from vbjax.workflow.requests import Request

NAMED_IN_A_WARNING = 10


def fit(
    model: Any,
    data: Any,
    *,
    search: str = "default",
    start: Warm = None,
    starts: int = 1,
    seed: int = 0,
    max_iterations: int | None = None,
) -> Any:
    """Invert a model: by variational Laplace, or for GFA and mDLAG by maximising their own bound.

    Bad input raises. A fit that fails or does not converge is returned with its status, and warns.

    Args:
        search: "mode" runs to the fixed point, and "spm" is SPM's ascent. The default for a `vb.Model` or a
            stochastic DCM is "mode". For other DCMs it is "spm" and then "mode", whose answer is kept only if its F is
            more than 1 nat higher.
        start: an earlier fit, or parameters in natural units. The default is the prior mean.
        starts: how many searches to run. All but the first start at draws from the prior; the highest F is kept.
        seed: for those draws.
        max_iterations: for each step rule; by default 128 for "spm" and 256 for "mode".
    """
    job = Job(search, starts, seed, max_iterations)
    job.add(("", ""), model, data, start)
    (result,) = job.run_all().values()
    if not result.converged:
        warnings.warn(f"The fit did not converge ({result.status}). {result.reason}", FitWarning, stacklevel=2)
    return result


def fit_many(
    models: Any,
    data: Any = None,
    *,
    search: str = "default",
    start: Warm | Study = None,
    starts: int = 1,
    seed: int = 0,
    max_iterations: int | None = None,
    restart: bool = True,
    progress: bool | None = None,
    checkpoint: str | PathLike[str] | None = None,
    client: Any = None,
    chunk_size: int | None = None,
) -> Study:
    """Fit every model to every subject, on all cores, on all GPUs, or on a cluster.

    The results are those of separate fits, except where another model of the same data shows that a fit stopped short.
    That fit is run again from the other's solution, and replaced if its F rises by more than 1 nat.

    A subject whose data cannot be used, or whose fit fails, is named in a warning and in `study.failures`, and the
    others finish. A model that suits no subject raises.

    Args:
        models: models by name, or one model. Or a collection from `vb.io.read_gcm` or `vb.io.read_dcms`, which holds
            the data too.
        data: data by subject or by (subject, visit). A list is numbered from 0. A function of no arguments may stand
            for a subject's data, and is called when they are needed.
        start: as for `fit`, or an earlier study whose fits are matched by subject and model.
        restart: whether to run such fits again. Under `search="spm"` none is.
        progress: whether to show a progress bar. By default it shows in a terminal or a notebook.
        checkpoint: a folder that keeps the fits as they finish. Those that it holds for the same model, data and
            settings are not fitted again. The study reads its fits from there as they are asked for.
        client: a Dask client, or its scheduler's address, whose workers do the fitting.
        chunk_size: with a checkpoint or a client, how many subjects are fitted and written together.
    """
    plan = Plan((search, starts, seed, max_iterations), restart and search != "spm")
    study = streaming.run(Request.of(models, data, start), plan, checkpoint, client, chunk_size, progress)
    warn_of_failures(study)
    return study


def warn_of_failures(study: Study) -> None:
    if failures := study.failures:
        lines = [f"  {subject}, {name}: {reason}" for (subject, name), reason in failures.items()][:NAMED_IN_A_WARNING]
        heading = f"{len(failures)} of {len(study.entries)} fits are absent or did not converge (see study.failures):"
        warnings.warn("\n".join([heading, *lines]), FitWarning, stacklevel=3)
