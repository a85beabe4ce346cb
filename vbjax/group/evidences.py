"""A table of log evidences that may be compared, or the reason why they may not."""

import re
import warnings
from collections.abc import Hashable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import as_floats
from vbjax.core.errors import FitWarning, listed, require_unique
from vbjax.core.fit import Fit, Result, Status
from vbjax.core.study import Study

NAMED_AT_MOST = 8
RELATIVE_ZERO = 1e-3  # what SPM stores as the F of a full model after reduction, to rounding
OLD_SPM = re.compile(r"SPM(2|5|8|12)\b")


def some(names: Iterable[object]) -> str:
    names = list(names)
    return listed(names[:NAMED_AT_MOST]) + (f" and {len(names) - NAMED_AT_MOST} more" if names[NAMED_AT_MOST:] else "")


def evidence_table(source: Any, drop_failed: bool = False) -> tuple[pd.DataFrame, tuple[Hashable, ...]]:
    """Subjects x models, and the subjects that were dropped. Only fits can show whether their data were the same."""
    if isinstance(source, Mapping) and source and all(isinstance(fit, Result) for fit in source.values()):
        source = Study({("subject", model): fit for model, fit in source.items()})
    given = getattr(source, "free_energy", source)
    if isinstance(given, pd.Series):
        given = given.to_frame("subject").T
    if not isinstance(given, pd.DataFrame):
        if not isinstance(given, np.ndarray | list) or np.ndim(given) != 2:
            raise TypeError(
                f"Expected a study, or a table of log evidences with a row per subject; got {type(source).__name__}."
            )
        given = pd.DataFrame(given)
    if given.empty:
        raise ValueError("There are no evidences to compare.")
    require_unique(given.index, "subject (or subject and visit)")
    require_unique(given.columns, "model")
    table = pd.DataFrame(as_floats(given, "The table of log evidences"), given.index, given.columns)
    gaps = ~np.isfinite(table.to_numpy())
    dropped = tuple(table.index[gaps.any(axis=1)])
    if dropped and (not drop_failed or len(dropped) == len(table)):
        absent = [(table.index[row], table.columns[column]) for row, column in np.argwhere(gaps).tolist()]
        raise ValueError(
            f"There is no finite evidence for {some(absent)}: see study.failures. Fit these again, or leave out the "
            "model; vb.compare can also leave out their subjects, with drop_failed=True."
        )
    if dropped:
        warnings.warn(f"Left out for want of an evidence: {some(dropped)}.", FitWarning, stacklevel=3)
    if isinstance(source, Study):
        kept = [subject for subject, gap in zip(source.subjects, gaps.any(axis=1), strict=True) if not gap]
        for subject in kept:
            require_comparable({model: source[subject, model] for model in source.models}, f" of {subject!r}")
        headlines = source.headlines  # the fits of a checkpoint would not all fit in memory
        warn_if_unconverged(
            {(subject, model): headlines[subject, model] for subject in kept for model in source.models}
        )
    return table[~gaps.any(axis=1)], dropped


def warn_if_unconverged(fits: Mapping[Any, Any]) -> None:
    unfinished = (Status.ITERATION_LIMIT, Status.STALLED)
    if names := [name for name, fit in fits.items() if getattr(fit, "status", None) in unfinished]:
        warnings.warn(f"The result rests on fits that did not converge: {some(names)}.", FitWarning, stacklevel=4)


def require_comparable(fits: Mapping[Hashable, Fit], whose: str = "") -> None:
    """`fits` are one subject's, by model."""
    if not all(isinstance(fit, Fit) for fit in fits.values()):
        raise TypeError("GFA and mDLAG fits are compared by fit.adjusted_free_energy, or by fit.score on other trials.")
    (first, fit), relative = next(iter(fits.items())), [name for name, fit in fits.items() if is_relative(fit)]
    if others := [name for name, other in fits.items() if other.fingerprint != fit.fingerprint]:
        raise ValueError(
            f"The models {first!r} and {some(others)}{whose} were fitted to different data, so their evidences cannot "
            "be compared."
        )
    if 0 < len(relative) < len(fits):
        raise ValueError(
            f"The F that SPM stored for {some(relative)}{whose} is relative to a full model, as after model reduction, "
            f"but that of {some(name for name in fits if name not in relative)} is absolute. Fit them all with "
            "vb.fit_many, or reduce them all with vb.reduce."
        )
    releases = {_release(fit): name for name, fit in fits.items()}
    if not relative and len(releases) > 1:
        origins = ", ".join(f"{name!r} from {release}" for release, name in releases.items())
        raise ValueError(
            f"The evidences{whose} come from programs that define F differently: {origins}. Fit them all with "
            "vb.fit_many."
        )


def is_relative(fit: Any) -> bool:
    """SPM's files do not say so. But a reduced model has no prediction, and no evidence exceeds the best likelihood."""
    if getattr(fit, "status", None) is not Status.STORED or getattr(fit, "convention", "") == "DCM8":
        return False
    if not fit.prediction or abs(fit.free_energy) < RELATIVE_ZERO:
        return True
    if _is_ours(fit):  # its noise may be autocorrelated, which the file's likelihood leaves out
        return False
    return bool(fit.noise) and fit.free_energy > sum(map(np.nansum, fit.log_likelihood.values()))


def _is_ours(fit: Fit) -> bool:
    return fit.settings.get("estimated_by", "vbjax").startswith("vbjax")


def _release(fit: Fit) -> str:
    if getattr(fit.model, "stochastic", False) and not _is_ours(fit):
        return "SPM's generalised filtering"
    if (convention := getattr(fit, "convention", "DCM12")) != "DCM12":
        return convention
    old = OLD_SPM.match(fit.settings.get("estimated_by", ""))
    return old.group() if old else "vbjax or a recent SPM"


def by_person(table: pd.DataFrame, visits: str | None) -> pd.DataFrame:
    """One row per person, so that two visits never count as two people."""
    if visits not in (None, "sum"):
        raise ValueError(f"visits is 'sum' or None; got {visits!r}.")
    people = people_of(table.index)
    if not people.has_duplicates:
        return table
    if visits is None:
        raise ValueError(
            f"{some(people[people.duplicated()].unique())} came more than once, and two visits are not two people. "
            "Pass visits='sum' if a person uses one model throughout, take one visit with study.select(visit=...), or "
            "ask whether the model changes with vb.compare_conditions."
        )
    return table.groupby(people, sort=False).sum()


def people_of(keys: Iterable[Hashable]) -> pd.Index:
    return pd.Index([key[0] if isinstance(key, tuple) else key for key in keys], name="subject")
