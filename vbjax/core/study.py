"""Fits of several subjects and models."""

from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from html import escape
from itertools import compress, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from vbjax.core.errors import listed, require_known
from vbjax.core.fit import Fit, Result, as_html

if TYPE_CHECKING:
    import pandas as pd

# The subject, which may be (subject, visit), and the model.
Key = tuple[Hashable, Hashable]
NOT_FITTED = "not_fitted"
SHOWN_FAILURES = 10


def subject_and_visit(subject: Hashable) -> tuple[Any, Any]:
    return subject if isinstance(subject, tuple) else (subject, None)


class Headline(NamedTuple):
    """What a study's tables say of one entry."""

    free_energy: float
    status: str
    iterations: int
    kept: str
    reason: str

    @classmethod
    def of(cls, entry: Result | str) -> "Headline":
        if isinstance(entry, str):
            return cls(np.nan, NOT_FITTED, 0, "", entry)
        return cls(entry.free_energy, str(entry.status), entry.iterations, entry.kept, entry.reason)


@dataclass(frozen=True, eq=False, repr=False)
class OnDemand(Mapping[Key, Fit | str]):
    """A study's entries, of which only the headlines are in memory."""

    headlines: dict[Key, Headline]
    read: Callable[[Key], Fit]

    def __getitem__(self, key: Key) -> Fit | str:
        headline = self.headlines[key]
        return headline.reason if headline.status == NOT_FITTED else self.read(key)

    def __contains__(self, key: object) -> bool:
        return key in self.headlines

    def __iter__(self) -> Iterator[Key]:
        return iter(self.headlines)

    def __len__(self) -> int:
        return len(self.headlines)


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """Fits by (subject, model), in the order given. An entry that could not be fitted holds the reason instead.

    Attributes:
        reused: how many fits the call that made it found in its checkpoint.
    """

    entries: Mapping[Key, Fit | str | Any] = field(default_factory=dict)  # or the fit of a latent model
    reused: int = 0

    @property
    def headlines(self) -> dict[Key, Headline]:
        """These need no fit to be read from a checkpoint."""
        if isinstance(self.entries, OnDemand):
            return self.entries.headlines
        return {key: Headline.of(entry) for key, entry in self.entries.items()}

    @cached_property
    def subjects(self) -> list[Hashable]:
        return list(dict.fromkeys(subject for subject, _ in self.entries))

    @cached_property
    def models(self) -> list[Hashable]:
        return list(dict.fromkeys(model for _, model in self.entries))

    def __getitem__(self, key: tuple[Any, ...]) -> Fit:
        """`study[subject, model]`, `study[(subject, visit), model]` or `study[subject, visit, model]`."""
        if isinstance(key, tuple) and len(key) == 3:
            key = (key[:2], key[2])
        if key not in self.entries:
            raise KeyError(f"No fit {key!r}; use study[subject, model], with a model among {listed(self.models)}.")
        entry = self.entries[key]
        if isinstance(entry, str):
            raise KeyError(f"{key!r} was not fitted: {entry}")
        return entry

    def fits(self, model: Hashable) -> dict[Hashable, Fit]:
        """Every subject's fit of one model. Raises if one is absent, so that nobody is dropped unnoticed."""
        return {subject: self[subject, model] for subject in self.subjects}

    def select(self, *, subjects: Any = None, visit: Any = None, models: Any = None) -> "Study":
        """Part of the study. Each argument is one name or a list of names; by default, all are kept."""
        names = [(*subject_and_visit(subject), model) for subject, model in self.entries]
        keep = np.ones(len(names), bool)
        for place, (kind, given) in enumerate({"subject": subjects, "visit": visit, "model": models}.items()):
            if given is not None:
                wanted: Any = dict.fromkeys([given] if np.isscalar(given) else given)
                known: Any = dict.fromkeys(own[place] for own in names)
                require_known(wanted, known, kind, "select")
                keep &= [own[place] in wanted for own in names]
        if isinstance(self.entries, OnDemand):
            return Study(OnDemand(dict(compress(self.headlines.items(), keep)), self.entries.read))
        return Study(dict(compress(self.entries.items(), keep)))

    def with_each(self, change: Callable[[Key, Any], Fit]) -> "Study":
        """With `change(key, fit)` in place of each fit; for fits that are read on demand, as they are read."""
        entries = self.entries
        if isinstance(entries, OnDemand):
            return replace(self, entries=OnDemand(entries.headlines, lambda key: change(key, entries.read(key))))
        changed = {key: entry if isinstance(entry, str) else change(key, entry) for key, entry in entries.items()}
        return replace(self, entries=changed)

    @property
    def free_energy(self) -> "pd.DataFrame":
        return self._grid(lambda headline: headline.free_energy)

    @property
    def converged(self) -> "pd.DataFrame":
        return self._grid(lambda headline: headline.status == "converged")

    @property
    def failures(self) -> dict[Key, str]:
        """The reason for each entry that is absent, failed or did not converge."""
        return {key: own.reason for key, own in self.headlines.items() if own.status not in ("converged", "stored")}

    def summary(self) -> "pd.DataFrame":
        """One row per entry: subject, visit, model, free_energy, status, iterations, kept, reason."""
        import pandas as pd

        rows = [(*subject_and_visit(subject), model, *own) for (subject, model), own in self.headlines.items()]
        return pd.DataFrame(rows, columns=["subject", "visit", "model", *Headline._fields])

    def parameters(self) -> "pd.DataFrame":
        """A long table of the free parameters' Gaussian posteriors, in unconstrained space."""
        import pandas as pd

        rows = []
        for (subject, model), entry in self.entries.items():
            if not isinstance(entry, Fit | str):
                raise TypeError("A study of GFA or mDLAG has no table of parameters; see each fit's summary().")
            if isinstance(entry, Fit):
                belief, who = entry.posterior, (*subject_and_visit(subject), model)
                moments = belief.vector[belief.free].tolist(), np.sqrt(np.diag(belief.covariance)).tolist()
                rows += [(*who, *element) for element in zip(belief.labels, *moments, strict=True)]
        return pd.DataFrame(rows, columns=["subject", "visit", "model", "parameter", "mean", "sd"])

    def _grid(self, read: Callable[[Headline], Any]) -> "pd.DataFrame":
        import pandas as pd

        headlines, absent = self.headlines, Headline.of("")
        values = [[read(headlines.get((subject, model), absent)) for model in self.models] for subject in self.subjects]
        if any(isinstance(subject, tuple) for subject in self.subjects):
            index = pd.MultiIndex.from_tuples(map(subject_and_visit, self.subjects), names=["subject", "visit"])
        else:
            index = pd.Index(self.subjects, name="subject")
        return pd.DataFrame(values, index=index, columns=pd.Index(self.models, name="model", tupleize_cols=False))

    def __repr__(self) -> str:
        return f"Study({len(self.subjects)} subjects x {len(self.models)} models, {len(self.failures)} failures)"

    def _repr_html_(self) -> str:
        failures = islice(self.failures.items(), SHOWN_FAILURES)
        items = "".join(f"<li>{escape(f'{subject}, {model}: {reason}')}</li>" for (subject, model), reason in failures)
        return as_html(f"{self!r}. Log evidences, in nats:", self.free_energy) + f"<ul>{items}</ul>" * bool(items)
