"""Events from a BIDS `events.tsv` or any table like it."""

import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.errors import listed, require_known
from vbjax.core.faults import gathered
from vbjax.core.names import folded
from vbjax.io.numerals import MISSING, as_numbers
from vbjax.io.paths import FilePath, naming
from vbjax.io.tables import Sheet

ONLY_CONDITION = "event"
Modulators = Sequence[str] | Mapping[str, Sequence[str]]


def read_events(
    path: FilePath,
    *,
    condition: str | None = "trial_type",
    modulators: Modulators = (),
    duration: float | str | None = None,
    centre: bool = True,
    needed: Collection[str] | None = None,
    **options: Any,
) -> pd.DataFrame:
    """`onset`, `duration`, `trial_type` and `modulation`, for `vb.dcm.prepare`, indexed by the rows of the file.

    Rows without a condition and repeats of an event are dropped, with a warning; `attrs["dropped"]` counts them.

    Args:
        condition: the column that names each event's condition. None makes them all one, called "event".
        modulators: columns that scale the events of each condition in which they have values; or by condition, its
            columns. Each adds the trial type "condition x column".
        duration: seconds for every event, or the column to use in place of `duration`.
        centre: whether to subtract each modulator's mean within its condition.
        needed: the trial types that will be used. Any other event without an onset or a duration is dropped, where
            by default it raises.
        **options: those of `read_table`.
    """
    with naming(path):
        sheet = Sheet.read(path, **options)
        kinds = _conditions(sheet, condition).dropna()
        if kinds.empty:
            raise ValueError(f"column {condition!r} is empty, so there are no events.")
        _warn_of_spellings(kinds, path)
        by_condition = _by_condition(modulators, list(kinds.unique()))
        scaling = list(dict.fromkeys(name for own in by_condition.values() for name in own))
        lasting = duration if isinstance(duration, str) else "duration"
        complete = ["onset", *[lasting] * (duration is None or duration == lasting)]
        complete += ["modulation"] * (sheet.has("modulation") and "modulation" not in scaling)
        dropped = {"without a condition": len(sheet.cells) - len(kinds)}
        if needed is not None:
            is_spare = ~kinds.isin([*needed, *(name.rpartition(" x ")[0] for name in needed)])
            has_gap = sheet.cells[list(map(sheet.find, filter(sheet.has, complete)))].isin(MISSING).any(axis=1)
            is_untimed = is_spare & has_gap[kinds.index]
            kinds, dropped["unused and without a time"] = kinds[~is_untimed], int(is_untimed.sum())
        columns = gathered(
            lambda name: as_numbers(sheet.values(name)[kinds.index], gaps=name not in complete), [*complete, *scaling]
        )
        events = event_table(
            columns["onset"],
            columns[lasting] if lasting in complete else duration,
            kinds,
            columns["modulation"] if "modulation" in complete else 1.0,
        )
        is_repeat = pd.concat([events, *(columns[name] for name in scaling)], axis=1, ignore_index=True).duplicated()
        events = events[~is_repeat]
        dropped["repeated"] = int(is_repeat.sum())
        parts, dropped["without a modulator's value"] = [events], 0
        for kind, names in by_condition.items():
            own = events[events["trial_type"] == kind]
            for name in names:
                heights = columns[name][own.index].dropna()
                if heights.empty and (isinstance(modulators, Mapping) or columns[name].isna().all()):
                    raise ValueError(f"the modulator {name!r} has no value for any event of {kind!r}.")
                dropped["without a modulator's value"] += len(own) - len(heights) if len(heights) else 0
                if len(heights):
                    parts.append(modulated(own.loc[heights.index], name, heights - centre * heights.mean()))
    return finished(parts, dropped, path)


def event_table(onsets: Any, durations: Any, kinds: Any, heights: Any = 1.0) -> pd.DataFrame:
    events = pd.DataFrame({"onset": onsets, "duration": durations, "trial_type": kinds, "modulation": heights})
    events = events.astype({"onset": float, "duration": float, "trial_type": str, "modulation": float})
    if (is_bad := ~(events["duration"] >= 0)).any():
        row = events.index[is_bad][0]
        raise ValueError(f"the event in row {row} has the duration {events['duration'][row]:g}; it must be 0 or more.")
    return events


def modulated(events: pd.DataFrame, name: str, heights: Any) -> pd.DataFrame:
    """A second copy of one condition's events, with these heights."""
    heights = np.asarray(heights)
    return events.assign(trial_type=events["trial_type"] + f" x {name}", modulation=events["modulation"] * heights)


def finished(parts: list[pd.DataFrame], dropped: dict[str, int], path: FilePath) -> pd.DataFrame:
    """One table, with what was left out counted and reported."""
    events = pd.concat(parts)
    events.attrs["dropped"] = dropped
    if counts := ", ".join(f"{count} {why}" for why, count in dropped.items() if count):
        warnings.warn(f"{path}: events left out: {counts}.", stacklevel=3)
    return events


def _conditions(sheet: Sheet, condition: str | None) -> pd.Series:
    if condition is None:
        return pd.Series(ONLY_CONDITION, sheet.cells.index)
    if not sheet.has(condition):
        raise ValueError(
            f"it has no column {condition!r}; name the column of conditions as condition=, from {listed(sheet.cells)}."
        )
    # 1.0 is condition 1, and a space pasted from a web page is a space.
    return sheet.text(condition).replace({r"^(-?\d+)[.,]0+$": r"\1", r"[\s\xa0]+": " "}, regex=True)


def _warn_of_spellings(kinds: pd.Series, path: FilePath) -> None:
    """An input made of "go" would pass over the events of "Go"."""
    names = pd.Series(kinds.unique(), dtype=object)
    if len(alike := names[names.map(folded).str.rstrip(".").duplicated(keep=False)]):
        warnings.warn(f"{path}: the conditions {listed(alike[:8])} are spelt alike, but are kept apart.", stacklevel=3)


def _by_condition(modulators: Modulators, conditions: list[str]) -> dict[str, list[str]]:
    if not isinstance(modulators, Mapping):
        modulators = dict.fromkeys(conditions, modulators)
    require_known(map(str, modulators), conditions, "condition", "modulators")
    return {str(kind): [own] if isinstance(own, str) else list(dict.fromkeys(own)) for kind, own in modulators.items()}
