"""What the figures have in common."""

from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap

from vbjax.core.data import Data

MOST_SERIES = 12

# From Okabe and Ito's palette, which colour-blind readers can tell apart.
BLUE, VERMILION, GREEN, GREY = "#0072B2", "#D55E00", "#007A5A", "#8C8C8C"
PALETTE = BLUE, VERMILION, GREEN, "#CC79A7", "#E69F00", "#56B4E9", "#000000"
DIVERGING = LinearSegmentedColormap.from_list("", [BLUE, "white", VERMILION])


def plain(text: object) -> str:
    """A user's name as text, never as a formula."""
    return str(text).replace("$", r"\$")


def open_frame(axes: Axes) -> None:
    axes.spines[["top", "right"]].set_visible(False)


def mark_runs(axes: Axes, data: Data, spacing: float = 1) -> None:
    for run in data.run_slices[1:]:
        axes.axvline(spacing * (run.start - 0.5), color="black", linewidth=0.6, linestyle=":")
