"""Progress bars."""

import sys
from typing import Any

from tqdm import tqdm


def shown(items: Any, total: int, progress: bool | None, unit: str = "fit", **options: Any) -> Any:
    """By default the bar shows in a terminal or a notebook. It is text, since a notebook may have no widgets."""
    if progress is None and type(sys.stderr).__module__.startswith("ipykernel"):
        progress = True
    return tqdm(items, total=total, unit=unit, disable=None if progress is None else not progress, **options)
