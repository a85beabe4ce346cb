"""Sends chunks to the workers of a Dask cluster. Only the calling process writes to a checkpoint."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

import vbjax
from vbjax.core.errors import listed
from vbjax.core.fit import Fit, with_model
from vbjax.core.study import Key
from vbjax.workflow.chunks import Chunk, Plan, tasks_by_key
from vbjax.workflow.identity import Contents
from vbjax.workflow.requests import Pair, Pairs

try:
    import distributed
except ImportError as error:
    raise ImportError('A cluster needs Dask: in a clone of vbjax, run pip install ".[cluster]".') from error

LEAST_CHUNKS = 16  # a cluster that is still starting has no threads to count
CHUNKS_PER_THREAD = 2


@contextmanager
def connected(client: Any) -> Iterator[Any]:
    if isinstance(client, distributed.Client):
        yield client
    elif isinstance(client, str):
        with distributed.Client(client, set_as_default=False) as own:
            yield own
    else:
        raise TypeError(f"client must be a dask.distributed.Client or an address; got {type(client).__name__}.")


class Cluster:
    """Everything is sent as a task, never scattered, so that the scheduler can make it again if a worker dies."""

    def __init__(self, client: Any, plan: Plan, probes: Pairs) -> None:
        self.client = client
        models = {key[1]: pair.model for key, pair in probes.items() if isinstance(pair, Pair)}
        self.shared = self._submit(_opened, (plan.options, plan.restart, plan.checkpoint, models))
        theirs, ours = self._submit(_checked, probes, self.shared).result(), _behaviour(plan, probes)
        if theirs[0] != ours[0]:
            raise RuntimeError(f"The workers have vbjax {theirs[0]}, and this process has {ours[0]}.")
        if changed := [key[1] for key, program in ours[1].items() if theirs[1].get(key) != program]:
            raise RuntimeError(
                f"The model {listed(changed)} computes something else on the workers. They import your modules afresh, "
                "so they miss a global that was changed here, and keep a module that was edited after they started. "
                "Pass such values in a closure, or restart the workers; and give them this version of JAX."
            )
        self.models = models

    def share(self, size: int, subjects: int) -> int:
        """A chunk's size, cut so that every thread has work."""
        return min(size, -(-subjects // self._wanted()))

    def fit(self, chunks: Iterable[Pairs]) -> Generator[Chunk, None, None]:
        """In the order in which they end. Few are under way at once, so memory does not grow with the study."""
        waiting, ending = iter(chunks), distributed.as_completed(loop=self.client.loop)
        running: set[Any] = set()
        try:
            while True:
                for pairs in islice(waiting, max(0, self._wanted() - len(running))):
                    running.add(future := self._submit(_fit, self._without_models(pairs), self.shared))
                    ending.add(future)
                if not running:
                    return
                running.remove(future := next(ending))
                yield future.result()
        finally:
            self.client.cancel([self.shared, *running])

    def _wanted(self) -> int:
        return max(LEAST_CHUNKS, CHUNKS_PER_THREAD * sum(self.client.nthreads().values()))

    def _without_models(self, pairs: Pairs) -> Pairs:
        """A worker has its own copy of each, which it traces only once."""
        return {
            key: pair._replace(model=None) if isinstance(pair, Pair) and key[1] in self.models else pair
            for key, pair in pairs.items()
        }

    def _submit(self, function: Any, contents: Any, *futures: Any) -> Any:
        return self.client.submit(function, _Parcel(contents), *futures, pure=False)


class _Parcel:
    """Keeps Dask from searching a user's names and data for its own keys and tasks."""

    def __init__(self, contents: Any) -> None:
        self.contents = contents


class _Shared(_Parcel):
    """Each worker makes its own plan from the contents, since traces cannot be sent."""

    def __init__(self, contents: Any) -> None:
        super().__init__(contents)
        options, restart, checkpoint, self.models = contents
        self.plan = Plan(options, restart, checkpoint, threads=1)  # Dask counts a chunk as one thread, and runs several

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.contents,)


def _opened(parcel: _Parcel) -> _Shared:
    return _Shared(parcel.contents)


def _behaviour(plan: Plan, probes: Pairs) -> tuple[str, dict[Key, str | None]]:
    """The version, and what each model with functions of its own computes."""
    (job, pairs, _), contents = plan.job(probes), Contents()
    tasks = {key: task for key, task in tasks_by_key(job).items() if not contents(pairs[key][0])[1]}
    return vbjax.__version__, {key: plan.programs(task.problem) for key, task in tasks.items()}


def _checked(parcel: _Parcel, shared: _Shared) -> tuple[str, dict[Key, str | None]]:
    return _behaviour(shared.plan, _with_models(parcel.contents, shared))


def _with_models(pairs: Pairs, shared: _Shared) -> Pairs:
    return {
        key: pair._replace(model=shared.models.get(key[1], pair.model)) if isinstance(pair, Pair) else pair
        for key, pair in pairs.items()
    }


def _fit(parcel: _Parcel, shared: _Shared) -> Chunk:
    chunk = shared.plan.fit(_with_models(parcel.contents, shared), False)
    fits: Any
    for fits in chunk.entries, chunk.unwritten:
        fits.update({key: with_model(fit, None) for key, fit in fits.items() if type(fit) is Fit})
    return chunk
