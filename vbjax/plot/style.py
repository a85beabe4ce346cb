"""What the figures have in common."""

from types import UnionType

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from vbjax.core.data import Data
from vbjax.core.fit import Result, Status

MOST_SERIES = 12
DIFFUSION_SERIES = "choice", "time (s)"  # the two columns of a Wiener source

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, GREY = "#0072B2", "#D55E00", "#007A5A", "#8C8C8C"
PALETTE = BLUE, VERMILION, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#000000"
DIVERGING = LinearSegmentedColormap.from_list("", [BLUE, "white", VERMILION])


def require(given: object, kind: type | UnionType, wanted: str) -> None:
    """That a figure was given what it draws, and not a fit that failed."""
    if not isinstance(given, kind):
        raise TypeError(f"This figure needs {wanted}; got {type(given).__name__}.")
    if isinstance(given, Result) and given.status is Status.FAILED:
        raise ValueError(f"A failed fit has nothing to plot. {given.reason}")


def plain(text: object) -> str:
    """A user's name as text, never as a formula."""
    return str(text).replace("$", r"\$")


def open_frame(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def mark_runs(axes: Axes, data: Data, spacing: float = 1) -> None:
    for run in data.run_slices[1:]:
        axes.axvline(spacing * (run.start - 0.5), color="black", linewidth=0.6, linestyle=":")
