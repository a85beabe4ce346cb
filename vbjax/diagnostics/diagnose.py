"""`diagnose`, for every kind of result."""

from typing import TYPE_CHECKING, Any

from vbjax.core.fit import Fit, Result
from vbjax.core.study import Study
from vbjax.dcm.checks import check
from vbjax.dcm.result import DCMFit
from vbjax.diagnostics.goodness import BY_SOURCE, assess

if TYPE_CHECKING:
    import pandas as pd


def diagnose(result: Fit | Study) -> Any:
    """`vb.dcm.Checks` for a DCM, `Diagnostics` for another fit, and a table with a row per fit for a study.

    GFA and mDLAG have no checks, so their rows in that table say only how the search ended.
    """
    if isinstance(result, Study):
        return _table(result)
    if isinstance(result, DCMFit):
        return check(result)
    if isinstance(result, Result) and not isinstance(result, Fit):
        raise TypeError("diagnose has no checks for GFA or mDLAG; see fit.summary() and fit.score().")
    if not isinstance(result, Fit):
        hint = " For an SPM file pass its .fit, which is None if the file is not estimated."
        raise TypeError(f"diagnose needs a fit or a study; got {type(result).__name__}.{hint}")
    return assess(result)


def _table(study: Study) -> "pd.DataFrame":
    import pandas as pd

    rows = []
    for entry in study.entries.values():
        row: dict[str, Any] = {}
        if isinstance(entry, DCMFit):
            found = check(entry)
            row = {"priors": entry.prior_set, **vars(found), "flat_lined": found.flat_lined}
        elif isinstance(entry, Fit):
            found = diagnose(entry)
            row = {f"{figure}[{name}]": value for figure in BY_SOURCE for name, value in getattr(found, figure).items()}
            row["null_probability"] = found.null_probability
        rows.append(row | {"flags": ", ".join(found.flags), "warnings": " ".join(found.warnings)} if row else row)
    return study.summary().join(pd.DataFrame(rows))
