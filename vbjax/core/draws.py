"""What every kind of simulation shares: the size of its noise, and its gaps."""

from collections.abc import Mapping, Sequence

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.errors import require_known

ByName = float | Mapping[str, float] | None


def given_sd(precision: ByName, names: Sequence[str], kind: str) -> dict[str, float]:
    given = (
        precision if isinstance(precision, Mapping) else {} if precision is None else dict.fromkeys(names, precision)
    )
    require_known(given, names, kind, "precision")
    if not all(value > 0 for value in given.values()):
        raise ValueError(f"A precision must be positive; got {precision}.")
    return {name: value**-0.5 for name, value in given.items()}


def with_gaps_of(drawn: Floats, template: Floats | None, name: str) -> Floats:
    """A template with no observations at all only gives the design."""
    gaps = np.zeros(drawn.shape, bool) if template is None or np.isnan(template).all() else np.isnan(template)
    if len(bad := np.argwhere(~np.isfinite(drawn) & ~gaps)):
        raise ValueError(
            f"The simulated {name!r} is not finite at step {bad[0, 0]}: the model is unstable or undefined there."
        )
    return np.where(gaps, np.nan, drawn)
