"""Runs a study a chunk at a time, here or on a cluster, and keeps each chunk as it ends."""

import warnings
from collections.abc import Hashable, Mapping
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from os import PathLike
from typing import Any

from vbjax.core.errors import FitWarning, listed
from vbjax.core.fit import with_model
from vbjax.core.progress import shown
from vbjax.core.study import Key, Study
from vbjax.io.checkpoints import Checkpoint
from vbjax.workflow.chunks import Chunk, Plan
from vbjax.workflow.requests import Pairs, Request


def run(
    request: Request,
    plan: Plan,
    folder: str | PathLike[str] | None,
    client: Any,
    chunk_size: int | None,
    progress: bool | None,
) -> Study:
    size, probes = request.chunk_size(chunk_size), plan.probe(request)
    whole = Chunk(dict.fromkeys(request))  # in the user's order
    with ExitStack() as stack:
        if folder is not None:
            plan.checkpoint = Checkpoint(folder)
            stack.enter_context(plan.checkpoint.opened())
            _warn_of_the_unknowable(plan, probes)
        if client is not None:
            from vbjax.workflow.cluster import Cluster, connected

            cluster = Cluster(stack.enter_context(connected(client)), plan, probes)
            chunks = cluster.fit(request.split(size if chunk_size else cluster.share(size, len(request.subjects))))
        else:
            size = len(request.subjects) or 1 if folder is None else size
            chunks = (plan.fit(pairs, progress if folder is None else False) for pairs in request.split(size))
        bar = stack.enter_context(shown(None, len(request), progress if folder or client else False))
        for chunk in stack.enter_context(closing(chunks)):
            if plan.checkpoint is not None:
                plan.checkpoint.add(chunk.unwritten, chunk.settled)
            whole.entries |= chunk.entries
            whole.digests |= chunk.digests
            whole.rejections = chunk.rejections | whole.rejections
            whole.reused += chunk.reused
            bar.update(len(chunk.entries) + len(chunk.digests))
            del chunk  # or it would stay in memory beside the next
        study = _study(whole, plan.checkpoint)
    return study.with_each(partial(_with_own_model, request.models))


def _study(whole: Chunk, checkpoint: Checkpoint | None) -> Study:
    entries = whole.entries
    for name in whole.rejections.keys() - {name for (_, name), entry in entries.items() if not isinstance(entry, str)}:
        raise whole.rejections[name]
    if checkpoint is None:
        return Study(entries)
    checkpoint.finish(whole.digests, entries)
    return replace(checkpoint.study(whole.digests, entries), reused=whole.reused)


def _with_own_model(models: Mapping[Hashable, Any], key: Key, fit: Any) -> Any:
    return with_model(fit, models[key[1]]) if getattr(fit, "model", "") is None else fit


def _warn_of_the_unknowable(plan: Plan, probes: Pairs) -> None:
    job, pairs, _ = plan.job(probes)
    first, second = plan.digests(job, pairs), plan.digests(job, pairs)
    if names := [key[1] for key in first if first[key] != second[key]]:
        warnings.warn(
            f"The checkpoint cannot tell whether {listed(names)} has changed, as with a model that calls back into "
            "Python, so it keeps those fits but never reuses them.",
            FitWarning,
            stacklevel=4,
        )
