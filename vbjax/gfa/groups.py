"""Several groups of features that were measured together, checked and laid side by side."""

import hashlib
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import accumulate, pairwise
from numbers import Integral
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers, as_floats, frozen
from vbjax.core.errors import listed, require_known, require_unique

NAMED_FEATURES = 8
EXTREME_EXPONENT = 50  # beyond which products of variances could overflow


@dataclass(frozen=True, eq=False, repr=False)
class Groups:
    """Data for GFA or mDLAG. `groups[name]` gives one group back in the layout that a user writes.

    Attributes:
        features: by group, the label of each feature.
        values: (samples, features), with the groups side by side and the trials end to end. NaN is not observed.
        lengths: the bins in each trial; None if the samples are independent.
        bin_width: if the data's source states one.
        origins: if trials were cut into segments, the trial that each came from.
        dropped: how many features were removed in preparing.
        steps: the options of `prepare` that changed the values.
    """

    features: dict[Hashable, tuple[Hashable, ...]]
    values: Floats
    lengths: tuple[int, ...] | None = None
    bin_width: float | None = None
    origins: tuple[int, ...] | None = None
    dropped: int = 0
    steps: tuple[str, ...] = ()

    @property
    def names(self) -> list[Hashable]:
        return list(self.features)

    @cached_property
    def sizes(self) -> Integers:
        return np.array([len(labels) for labels in self.features.values()])

    @cached_property
    def group_of_feature(self) -> Integers:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @property
    def membership(self) -> Floats:
        """(features, groups)."""
        return np.eye(len(self.sizes))[self.group_of_feature]

    @property
    def trial_lengths(self) -> tuple[int, ...]:
        return self.lengths or (1,) * len(self.values)

    @cached_property
    def columns(self) -> dict[Hashable, slice]:
        return dict(zip(self.features, _slices(self.sizes), strict=True))

    @cached_property
    def fingerprint(self) -> str:
        digest = hashlib.sha256(repr((self.sizes.tolist(), self.lengths)).encode())
        digest.update(np.ascontiguousarray(self.values).data)
        return digest.hexdigest()

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.features)

    def __getitem__(self, name: Hashable) -> Any:
        return self.by_trial(self.values[:, self.columns[name]])

    def by_trial(self, values: Floats) -> Any:
        """Rows of samples as (trials, time, ...), or as a list if the trials differ in length."""
        if self.lengths is None:
            return values
        if len(set(self.lengths)) == 1:
            return values.reshape(len(self.lengths), self.lengths[0], *values.shape[1:])
        return [values[rows] for rows in _slices(self.lengths)]

    def split(self, values: Floats) -> dict[Hashable, Any]:
        """An array like `values`, by group and by trial."""
        return {name: self.by_trial(values[:, columns]) for name, columns in self.columns.items()}

    def keeping(self, kept: Any) -> "Groups":
        """Only the features at which `kept` is true."""
        features = {
            name: tuple(label for label, keep in zip(labels, kept[self.columns[name]], strict=True) if keep)
            for name, labels in self.features.items()
        }
        if empty := [name for name, labels in features.items() if not labels]:
            raise ValueError(f"No feature of group {empty[0]!r} is left.")
        return replace(
            self, features=features, values=frozen(self.values[:, kept]), dropped=self.dropped + int(np.sum(~kept))
        )

    def matching(self, fitted: "Groups", was_prepared: bool) -> "Groups":
        """The groups and features of `fitted`, in its order. Preparing may drop a last feature, and leave no trace."""
        require_known(self.features, fitted.features, "group", "the new data")  # type: ignore[arg-type]
        # Other data that bear no steps may have been simulated from the fit, or cut from its prepared trials.
        if self.steps != fitted.steps and (self.steps or np.array_equal(self.values, self.values.round())):
            raise ValueError(
                f"The fitted data were prepared with {listed(fitted.steps) or 'no steps'}, and the new data with "
                f"{listed(self.steps) or 'none'}. Pass both through vb.mdlag.prepare with the same of these options."
            )
        places: list[int] = []
        for name, labels in fitted.features.items():
            if name not in self.features:
                raise ValueError(f"The new data lack the group {name!r}.")
            own = {label: place for place, label in enumerate(self.features[name], self.columns[name].start)}
            is_numbered = tuple(own) == tuple(range(len(own)))
            has_own_numbers = was_prepared and all(isinstance(label, Integral) for label in labels)
            if is_numbered and len(own) == len(labels) and not has_own_numbers:
                places += own.values()
            elif absent := [label for label in labels if label not in own]:
                raise ValueError(f"Group {name!r} of the new data lacks the features {_some(absent)}.")
            elif is_numbered and len(own) > len(labels) and labels == tuple(range(len(labels))) and not fitted.dropped:
                raise ValueError(
                    f"Group {name!r} was fitted with {len(labels)} features; the new data have {len(own)}."
                )
            else:
                places += [own[label] for label in labels]
        return replace(self, features=fitted.features, values=self.values[:, places])

    @cached_property
    def ranges(self) -> Floats:
        return np.fmax.reduce(self.values) - np.fmin.reduce(self.values)

    @property
    def is_silent(self) -> Any:
        return ~(self.ranges > 0)

    def without_silent(self) -> "Groups":
        return self.keeping(~self.is_silent)

    def require_variation(self) -> None:
        """A feature that never changes would have no noise, and an infinite likelihood."""
        if self.is_silent.any():
            raise ValueError(
                f"Silent (constant or never observed): {self.named(self.is_silent)}. "
                "Remove such features, or pass the data through prepare(..., drop_silent=True)."
            )
        if (is_extreme := np.abs(np.log10(self.ranges)) > EXTREME_EXPONENT).any():
            raise ValueError(
                f"The range is over 1e{EXTREME_EXPONENT}, or under its inverse, in {self.named(is_extreme)}."
            )

    def named(self, chosen: Any) -> str:
        return "; ".join(
            f"feature {_some([labels[place] for place in places])} of group {name!r}"
            for name, labels in self.features.items()
            if len(places := np.flatnonzero(chosen[self.columns[name]]))
        )

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(labels)}" for name, labels in self.features.items())
        if self.lengths is None:
            return f"Groups({len(self.values)} samples; features {sizes})"
        span = " to ".join(map(str, sorted({min(self.lengths), max(self.lengths)})))
        return f"Groups({len(self.lengths)} trials of {span} bins; features {sizes})"


def joined(parts: Mapping[Hashable, Floats], labels: Mapping[Hashable, Any], lengths: Any = None) -> Groups:
    """From each group's (samples, features), and the labels of those groups that have any."""
    features = {name: tuple(labels.get(name, range(part.shape[1]))) for name, part in parts.items()}
    for name, own in features.items():
        require_unique(own, f"feature of group {name!r}")
    groups = Groups(features, frozen(np.concatenate(list(parts.values()), axis=1)), lengths)
    if (infinite := np.isinf(groups.values)).any():
        raise ValueError(f"Infinite values in {groups.named(infinite.any(axis=0))}, first {where(groups, infinite)}.")
    return groups


def where(groups: Groups, marked: Any) -> str:
    sample = int(marked.any(axis=1).argmax())
    if groups.lengths is None:
        return f"in sample {sample}"
    trial = int(np.searchsorted(np.cumsum(groups.lengths), sample, side="right"))
    return f"in trial {trial}, bin {sample - sum(groups.lengths[:trial])}"


def by_name(data: Any, layout: str) -> Mapping[Hashable, Any]:
    if not isinstance(data, Mapping) or not data:
        got = "no groups" if isinstance(data, Mapping) else type(data).__name__
        raise TypeError(f"The data must be groups by name, as in {{'V1': y1, 'V2': y2}}, each {layout}; got {got}.")
    return data


def matrix(values: Any, name: str, layout: str, features_axis: int | None) -> Floats:
    """One group's samples, or one of its trials, with the features last."""
    if features_axis not in (None, -1, -2):
        raise ValueError(f"features_axis is -1 (last) or -2 (last but one); got {features_axis!r}.")
    values = as_floats(values, name)
    if values.ndim != 2 or not values.size:
        raise ValueError(f"{name} has shape {values.shape}; expected {layout}.")
    return values.T if features_axis == -2 else values


def swapped(layout: str, evidence: str) -> ValueError:
    return ValueError(
        f"The axes look swapped: each group must be {layout}, but {evidence}. Transpose the data, or say where the "
        "features are with prepare(..., features_axis=-2), or -1 if they are last after all."
    )


def _slices(sizes: Any) -> list[slice]:
    return [slice(*ends) for ends in pairwise(accumulate(map(int, sizes), initial=0))]


def _some(labels: Sequence[Hashable]) -> str:
    others = len(labels) - NAMED_FEATURES
    return listed(labels[:NAMED_FEATURES]) + f" and {others} more" * (others > 0)
