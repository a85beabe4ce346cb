"""`diagnose`, for every kind of result."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from vbjax.core.fit import Fit, Status
from vbjax.core.study import Study
from vbjax.dcm.checks import check
from vbjax.dcm.result import DCMFit

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True)
class Diagnostics:
    """For a model of the user's own. `r_squared` is 1 - residual / total sum of squares, by source."""

    r_squared: dict[str, float]
    flags: dict[str, str]

    @property
    def warnings(self) -> list[str]:
        return list(self.flags.values())


def diagnose(result: Fit | Study) -> Any:
    """`vb.dcm.Checks` for a DCM, `Diagnostics` for another fit, and a table with a row per fit for a study."""
    if isinstance(result, Study):
        return _table(result)
    if isinstance(result, DCMFit):
        return check(result)
    if not isinstance(result, Fit):
        hint = " For an SPM file pass its .fit, which is None if the file is not estimated."
        raise TypeError(f"diagnose needs a fit or a study; got {type(result).__name__}.{hint}")
    r_squared = {}
    for name, residuals in result.residuals.items():
        observed = result.data.observations[name]
        total = np.nansum((observed - np.nanmean(observed)) ** 2)
        is_defined = total > 0 and result.status is not Status.FAILED
        r_squared[name] = float(1 - np.nansum(residuals**2) / total) if is_defined else np.nan
    return Diagnostics(r_squared, {} if result.converged else {"not_converged": result.reason})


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
            row = {f"r_squared[{name}]": value for name, value in found.r_squared.items()}
        rows.append(row | {"flags": ", ".join(found.flags), "warnings": " ".join(found.warnings)} if row else row)
    return study.summary().join(pd.DataFrame(rows))
