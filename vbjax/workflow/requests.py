"""What `fit_many` was asked for, handed out a few subjects at a time."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from vbjax.core.errors import listed, require_count
from vbjax.core.latent import LatentModel
from vbjax.core.study import Key, Study
from vbjax.inference.compilation import on_cpu, usable_devices
from vbjax.io.collection import Collection
from vbjax.workflow.families import is_dcm
from vbjax.workflow.job import Warm

# A chunk is long enough to keep every core or GPU busy, and short enough to be cheap to lose.
DCM_CHUNK_FITS, DCM_CHUNK_SUBJECTS = 256, 32
CHUNK_FITS, GPU_CHUNK_FITS = 2048, 8192


class Pair(NamedTuple):
    model: Any
    data: Any  # or a function that reads them
    start: Warm


Pairs = dict[Key, Pair | str]  # text says why there is nothing to fit


@dataclass(frozen=True, eq=False)
class Request:
    """Either `models` for each of `data`, or a collection whose entries each have their own."""

    names: Mapping[Hashable, Sequence[Hashable]]  # each subject's models
    models: Mapping[Hashable, Any]
    data: Mapping[Hashable, Any]
    collection: Collection | None
    start: Warm | Study

    def __post_init__(self) -> None:
        if isinstance(self.start, Study) and not any(key in self.start.entries for key in self):
            raise ValueError(
                "The study given as start is matched by subject and model, and has none of these; its models are "
                f"{listed(self.start.models)}."
            )

    @classmethod
    def of(cls, models: Any, data: Any, start: Warm | Study) -> "Request":
        if isinstance(models, Collection):
            if data is not None:
                raise TypeError("A collection holds its own data; to use other data, pass collection.models.")
            names: dict[Hashable, list[Hashable]] = {}
            for subject, name in models.entries:
                names.setdefault(subject, []).append(name)
            return cls(names, {}, {}, models, start)
        if not isinstance(data, Mapping | list | tuple):
            raise TypeError(f"fit_many needs data by subject, as in {{'sub-01': data}}; got {type(data).__name__}.")
        models, data = _by_name(models), _by_name(data)
        if not models or not data:
            raise ValueError(f"fit_many needs at least one model and one subject; got {len(models)} and {len(data)}.")
        for model in models.values():
            if not isinstance(model, LatentModel):
                is_dcm(model)
        if odd := [subject for subject in data if isinstance(subject, tuple) and len(subject) != 2]:
            raise ValueError(f"A key is a subject or (subject, visit); got {odd[0]!r}.")
        return cls(dict.fromkeys(data, tuple(models)), dict(models), data, None, start)

    @property
    def subjects(self) -> list[Hashable]:
        return list(self.names)

    def __iter__(self) -> Iterator[Key]:
        if self.collection is not None:
            return iter(self.collection)
        return ((subject, name) for subject in self.names for name in self.models)

    def __len__(self) -> int:
        return sum(map(len, self.names.values()))

    def pairs(self, subjects: Sequence[Hashable]) -> Pairs:
        found: Pairs = {}
        for subject in subjects:
            data = self.data.get(subject)
            for name in self.names[subject]:
                start = self.start.entries.get((subject, name)) if isinstance(self.start, Study) else self.start
                start = None if isinstance(start, str) else start
                if self.collection is None:
                    found[subject, name] = Pair(self.models[name], data, start)
                else:
                    item = self.collection.entries[subject, name]
                    found[subject, name] = item if isinstance(item, str) else Pair(item.model, item.data, start)
        return found

    def split(self, size: int) -> Iterator[Pairs]:
        """By position alone, so that a resumed run forms the batches of an uninterrupted one."""
        subjects = self.subjects
        return (self.pairs(subjects[first : first + size]) for first in range(0, len(subjects), size))

    def chunk_size(self, given: int | None) -> int:
        """In subjects. A subject's models stay together, since they show each other where to restart."""
        if given is not None:
            require_count("chunk_size", given)
            return int(given)
        models, each = self.models.values(), max(map(len, self.names.values()), default=1)
        if any(isinstance(model, LatentModel) for model in models):
            return 1
        if not on_cpu():
            return max(1, GPU_CHUNK_FITS * len(usable_devices()) // each)
        if self.collection is not None or any(map(is_dcm, models)):
            return max(1, min(DCM_CHUNK_SUBJECTS, DCM_CHUNK_FITS // each))
        return max(1, CHUNK_FITS // each)


def _by_name(items: Any) -> Mapping[Hashable, Any]:
    if isinstance(items, list | tuple):
        return dict(enumerate(items))
    return items if isinstance(items, Mapping) else {"model": items}
