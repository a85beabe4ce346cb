"""Fits a few subjects, here or on a worker, leaving out whatever a checkpoint holds."""

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from vbjax.core.fit import Fit, with_model
from vbjax.core.study import Key
from vbjax.inference.problem import Task
from vbjax.io.checkpoints import Checkpoint
from vbjax.workflow.families import Tasks, is_dcm
from vbjax.workflow.identity import Contents, Programs, digest_of, identify
from vbjax.workflow.job import Job
from vbjax.workflow.requests import Pair, Pairs, Request


@dataclass
class Chunk:
    """What one chunk came to. Text in `entries` says why there is no fit."""

    entries: dict[Key, Any] = field(default_factory=dict)
    rejections: dict[Hashable, ValueError] = field(default_factory=dict)  # by model: bad input that showed as it ran
    digests: dict[Key, str] = field(default_factory=dict)  # with a checkpoint, these stand for the fits
    unwritten: dict[str, Fit] = field(default_factory=dict)
    settled: dict[str, list[str]] = field(default_factory=dict)
    reused: int = 0


@dataclass
class Plan:
    """What the chunks of one call share."""

    options: tuple[str, int, int, int | None]  # of a `Job`
    restart: bool
    checkpoint: Checkpoint | None = None
    threads: int | None = None
    traced: Tasks = field(default_factory=Tasks)
    programs: Programs = field(default_factory=Programs)

    def job(self, pairs: Pairs) -> tuple[Job, Pairs, dict[Key, Exception]]:
        """A job that holds every usable pair; the pairs with their data read, or the reason why not; the errors."""
        job, prepared = Job(*self.options), Tasks()
        # A user's model is traced once for the whole call. What is prepared of a recording goes with its chunk.
        job.build = lambda model, data: (prepared if is_dcm(model) else self.traced)(model, data)
        job.threads = self.threads
        read: dict[Hashable, Any] = {}
        checked = dict(pairs)
        errors: dict[Key, Exception] = {}
        for key, pair in pairs.items():
            if isinstance(pair, str):
                continue
            if callable(pair.data):
                if key[0] not in read:
                    read[key[0]] = _read(pair.data)
                checked[key] = pair = pair._replace(data=read[key[0]])
            try:
                if isinstance(pair.data, Exception):
                    raise pair.data
                job.add(key, *pair)
            except (ValueError, TypeError, OSError) as error:
                checked[key], errors[key] = str(error), error
        return job, checked, errors

    def probe(self, request: Request) -> Pairs:
        """For each model, the first pair that it suits. Raises, before anything is fitted, if it suits none."""
        Job(*self.options)
        found: Pairs = {}
        wanted = dict(request.models)
        first_errors: dict[Hashable, tuple[Hashable, Exception]] = {}
        for subject in request.subjects:
            if not wanted:
                break
            _, pairs, errors = self.job({key: own for key, own in request.pairs([subject]).items() if key[1] in wanted})
            for key, pair in pairs.items():
                if key in errors:
                    first_errors.setdefault(key[1], (subject, errors[key]))
                else:
                    found[key] = pair
                    del wanted[key[1]]
        for name in wanted:
            subject, error = first_errors[name]
            error.add_note(f"(subject {subject!r}, model {name!r})")
            raise error
        return found

    def digests(self, job: Job, pairs: Pairs) -> dict[Key, str]:
        contents, tasks = Contents(), tasks_by_key(job)
        return {
            key: identify(pair.model, (pair.data, _point(pair), job.settings), tasks.get(key), contents, self.programs)
            for key, pair in pairs.items()
            if not isinstance(pair, str)
        }

    def fit(self, pairs: Pairs, progress: bool | None) -> Chunk:
        job, pairs, _ = self.job(pairs)
        chunk = Chunk({key: pair for key, pair in pairs.items() if isinstance(pair, str)})
        if self.checkpoint is None:
            fits = job.run(progress)
            chunk.entries |= (fits | job.restarted(fits, progress)) if self.restart else fits
        else:
            self._fit_the_rest(job, self.digests(job, pairs), self.checkpoint, chunk)
        for key, rejection in job.rejected.items():
            if key not in chunk.entries and key not in chunk.digests:
                chunk.entries[key] = str(rejection)
                chunk.rejections.setdefault(key[1], rejection)
        return chunk

    def _fit_the_rest(self, job: Job, digests: dict[Key, str], checkpoint: Checkpoint, chunk: Chunk) -> None:
        """A fit is stored as it first ended. Restarts depend on all of a subject's fits, and are stored apart."""
        chunk.digests = {key: digest for key, digest in digests.items() if digest in checkpoint.fits}
        unsettled, siblings = [], {}
        for group, keys in _groups(job, digests) if self.restart else ():
            final = checkpoint.settled.get(group, ())
            if len(final) == len(keys) and all(digest in checkpoint.fits for digest in final):
                chunk.digests.update(zip(keys, final, strict=True))
                continue
            unsettled.append((group, keys))
            for key in keys:
                if chunk.digests.pop(key, None):
                    with suppress(ValueError):  # a worker that cannot see the folder fits it again
                        siblings[key] = checkpoint.fits[digests[key]].read()
                        chunk.digests[key] = digests[key]
        chunk.reused = len(chunk.digests)
        fits = job.run(False, skip=chunk.digests)
        chunk.digests |= {key: digests[key] for key in fits}
        chunk.unwritten = {digests[key]: fit for key, fit in fits.items()}
        fits |= siblings
        final_fits = job.restarted({key: fits[key] for _, keys in unsettled for key in keys if key in fits}, False)
        for group, keys in unsettled:
            for key in keys:
                if key in fits and final_fits[key] is not fits[key]:
                    chunk.digests[key] = digest_of(group, key[1])
                    chunk.unwritten[chunk.digests[key]] = final_fits[key]
            if all(key in fits for key in keys):
                chunk.settled[group] = [chunk.digests[key] for key in keys]


def tasks_by_key(job: Job) -> dict[Key, Task]:
    """The first of each key's searches: the others start at random."""
    return dict(zip(reversed(job.keys), reversed(job.tasks), strict=True))


def _groups(job: Job, digests: dict[Key, str]) -> list[tuple[str, list[Key]]]:
    """Each subject's fits that can restart each other, with a digest of them all."""
    by_subject = defaultdict(list)
    for key in dict.fromkeys(job.keys):
        by_subject[key[0]].append(key)
    return [
        (digest_of([(key[1], digests[key]) for key in keys]), keys) for keys in by_subject.values() if len(keys) > 1
    ]


def _point(pair: Pair) -> Any:
    """The start, without the functions of an earlier fit's model, which play no part."""
    return with_model(pair.start, None) if type(pair.start) is Fit else pair.start


def _read(reader: Any) -> Any:
    try:
        return reader()
    except (ValueError, OSError) as error:
        return error
