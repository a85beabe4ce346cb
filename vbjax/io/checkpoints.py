"""A folder of finished fits, by digest.

Each chunk of fits is one file, which is written whole or not at all, named after its own SHA-256, and never changed.
Its first line is an index in JSON. The rest is records as in `vb.save`, with data that several fits share stored once.
A list says which fits made up the study that was last completed. docs/saved-files.md has the format.
"""

import copy
import hashlib
import json
import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import chain, islice
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from filelock import FileLock, Timeout

import vbjax
from vbjax.core.errors import FitWarning
from vbjax.core.fit import Result, Status
from vbjax.core.study import Headline, Key, OnDemand, Study
from vbjax.io import records
from vbjax.io.atomic import write_atomically

MARK = {"format": "vbjax checkpoint", "format_version": records.FORMAT_VERSION}
LOCK, CHUNKS, LATEST = "vbjax.lock", "chunk-*.vbjax", "latest.vbjax"
OF_THIS_RELEASE = f"version-{vbjax.__version__}.vbjax"
LARGEST_INDEX, LARGEST_TEXT, LARGEST_LIST, LARGEST_CHUNK = 2**24, 2**22, 2**28, 2**34  # bytes
FITS_IN_A_FILE = 8192  # which keeps its index within the limit


class Stored(NamedTuple):
    file: Path
    bounds: tuple[int, ...]  # where the fit's record starts and stops in the file, and then its data's
    headline: Headline

    def read(self) -> Any:
        advice = "Delete that file if it is there, and run fit_many again."
        with records.reading(self.file, f"a fit cannot be read from the checkpoint ({{}}). {advice}"):
            fit = _record(self.file, *self.bounds[:2])
            if not isinstance(fit, Result):
                raise ValueError("it holds something other than a fit")
            vars(fit)["data"] = _shared_record(self.file, *self.bounds[2:])
        return fit


class Checkpoint:
    """The index of one folder.

    Attributes:
        fits: where each fit is, by digest.
        settled: by the digest of all of one subject's fits, the digests of those that stand after restarts.
    """

    def __init__(self, folder: str | PathLike[str]) -> None:
        self.folder = Path(folder).expanduser().resolve()
        self.fits: dict[str, Stored] = {}
        self.settled: dict[str, list[str]] = {}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Take the folder for one run, and read its indices. The system frees the lock if the process is killed."""
        if self.folder.exists() and not self.folder.is_dir():
            raise NotADirectoryError(f"The checkpoint must be a folder, but {self.folder} is a file.")
        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.folder / LOCK).acquire(blocking=False)
        except Timeout:
            message = f"Another run is using the checkpoint {self.folder}; wait for it to end, or use another folder."
            raise BlockingIOError(message) from None
        with lock:
            for unfinished in self.folder.glob(".*.partial"):
                if unfinished.name.startswith((".chunk-", f".{LATEST}.", ".version-")):
                    unfinished.unlink()
            self._read_indices()
            yield

    def _read_indices(self) -> None:
        for file in sorted(filter(Path.is_file, self.folder.glob(CHUNKS))):
            try:
                self._index(file, _verified_index(file))
            except records.LaterFormatError as error:
                raise records.LaterFormatError(f"{file}: {error}") from None
            except records.DAMAGE as error:
                message = f"{file} cannot be used ({error}), so its fits must be made again. You can delete it."
                warnings.warn(message, FitWarning, stacklevel=2)

    def study(self, digests: Mapping[Key, str], reasons: Mapping[Key, str | None]) -> Study:
        """`reasons` lists every entry in order, with None for those that have a fit."""
        headlines = {
            key: self.fits[digests[key]].headline if reason is None else Headline.of(reason)
            for key, reason in reasons.items()
        }
        return Study(OnDemand(headlines, lambda key: self.fits[digests[key]].read()))

    def finish(self, digests: Mapping[Key, str], reasons: Mapping[Key, str | None]) -> None:
        """List the study's fits. A later release fits afresh and replaces `LATEST`, so each keeps a copy."""
        head = MARK | {"vbjax_version": vbjax.__version__, "entries": len(reasons)}
        rows = chain([head], ([*key, digests.get(key), reason] for key, reason in reasons.items()))
        contents = "".join(f"{json.dumps(row, default=_plain)}\n" for row in rows).encode()
        for name in OF_THIS_RELEASE, LATEST:
            self._write(name, contents)

    def finished(self, name: str = LATEST) -> Study:
        """The study that a list names. Reading needs no lock, since no chunk ever changes."""
        file, digests, reasons = self.folder / name, {}, {}
        if not file.is_file():
            raise FileNotFoundError(f"{self.folder} holds no finished study; run fit_many with it as the checkpoint.")
        self._read_indices()
        complaint = "it or a chunk is damaged or absent ({!r}); run fit_many again."
        with records.reading(file, complaint), file.open("rb") as stream:
            if file.stat().st_size > LARGEST_LIST:
                raise ValueError(f"it is over the limit of {LARGEST_LIST // 2**20} MiB")
            lines = iter(partial(stream.readline, LARGEST_TEXT), b"")
            count = _head(next(lines, b""))["entries"]
            for *names, digest, reason in map(json.loads, lines):
                subject, model = (tuple(own) if isinstance(own, list) else own for own in names)
                digests[subject, model], reasons[subject, model] = digest, reason and str(reason)
            if len(reasons) != count:
                raise ValueError(f"it lists {len(reasons)} of its {count} entries")
            return self.study(digests, reasons)

    def _write(self, name: str, contents: bytes | memoryview) -> None:
        try:
            write_atomically(self.folder / name, contents)
        except OSError as error:
            kept = f"The {len(self.fits):,} fits already there are safe, and the same call resumes from them"
            raise OSError(
                error.errno, f"Cannot write to the checkpoint {self.folder}: {error.strerror or error}. {kept}."
            ) from error

    def add(self, fits: Mapping[str, Result], settled: Mapping[str, list[str]]) -> None:
        for first in range(0, max(len(fits), len(settled)), FITS_IN_A_FILE):
            self._add_file(*(dict(islice(part.items(), first, first + FITS_IN_A_FILE)) for part in (fits, settled)))

    def _add_file(self, fits: Mapping[str, Any], settled: Mapping[str, Any]) -> None:
        body, shared, listed = bytearray(), {}, {}

        def append(value: Any) -> tuple[int, int]:
            first, (text, numbers) = len(body), records.encode(value)
            body.extend(text.encode() + b"\0" + numbers.astype("<f8", copy=False).tobytes())
            if len(text) > LARGEST_TEXT:
                raise ValueError(f"A checkpoint holds up to {LARGEST_TEXT // 2**20} MiB of names and text for a fit.")
            return first, len(body)

        for digest, fit in fits.items():
            bare, data = copy.copy(fit), getattr(fit, "data", None)
            vars(bare)["data"] = None
            if id(data) not in shared:
                shared[id(data)] = (0, 0) if data is None else append(data)
            listed[digest] = [*append(bare), *shared[id(data)]], Headline.of(fit)
        index = json.dumps(MARK | {"fits": listed, "settled": settled}).encode() + b"\n"
        if len(index) > LARGEST_INDEX or len(index) + len(body) > LARGEST_CHUNK:
            raise ValueError(f"These {len(fits):,} fits are too large for one file of a checkpoint; lower chunk_size.")
        body[:0] = index
        name = _name(hashlib.sha256(body))
        self._write(name, memoryview(body))
        self._index(self.folder / name, index)

    def _index(self, file: Path, line: bytes) -> None:
        index, room = _head(line), file.stat().st_size - len(line)
        fits = {}
        for digest, (bounds, (free_energy, status, iterations, *words)) in index["fits"].items():
            if len(bounds) != 4 or not all(isinstance(at, int) and 0 <= at <= room for at in bounds):
                raise ValueError("its index points outside it")
            headline = Headline(float(free_energy), Status(status).value, int(iterations), *map(sys.intern, words))
            fits[digest] = Stored(file, tuple(len(line) + at for at in bounds), headline)
        self.settled |= {group: list(map(str, digests)) for group, digests in index["settled"].items()}
        self.fits |= fits


def _head(line: bytes) -> dict[str, Any]:
    """The first line of a chunk or a list."""
    head = json.loads(line)
    if head["format"] != MARK["format"]:
        raise ValueError("it has no vbjax format mark")
    records.require_readable(head["format_version"])
    return head


def _plain(name: Any) -> Any:
    return name.item() if isinstance(name, np.generic) else str(name)


def _name(digest: Any) -> str:
    return CHUNKS.replace("*", digest.hexdigest()[:32])


def _verified_index(file: Path) -> bytes:
    if file.stat().st_size > LARGEST_CHUNK:
        raise ValueError(f"it is over the limit of {LARGEST_CHUNK // 2**30} GiB")
    with file.open("rb") as stream:
        line = stream.readline(LARGEST_INDEX)
        if not line.endswith(b"\n"):
            raise ValueError(f"it has no index within its first {LARGEST_INDEX // 2**20} MiB")
        stream.seek(0)
        if _name(hashlib.file_digest(stream, "sha256")) != file.name:
            raise ValueError("it has changed since it was written")
    return line


def _record(file: Path, start: int, stop: int) -> Any:
    if start == stop:
        return None
    with file.open("rb") as stream:
        stream.seek(start)
        text = stream.read(min(max(stop - start, 0), LARGEST_TEXT + 1)).partition(b"\0")[0]
        if len(text) > LARGEST_TEXT:
            raise ValueError(f"a record's text is over the limit of {LARGEST_TEXT // 2**20} MiB")
        stream.seek(start + len(text) + 1)
        return records.decode(text.decode(), np.frombuffer(stream.read(max(stop - stream.tell(), 0)), "<f8"))


_shared_record = lru_cache(maxsize=1)(_record)  # one subject's fits are usually read in a row
