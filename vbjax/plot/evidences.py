"""A study's model evidences."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from vbjax.group.evidences import evidence_table
from vbjax.plot.style import BLUE, GREY, open_frame, plain


def evidence(study: Any, axes: Axes | None = None) -> Figure:
    """Each subject's log evidences, relative to the model that is best over all subjects, and their means.

    It takes what `vb.compare` takes: a study, a reduction or a table.
    """
    table = evidence_table(study)[0]
    best = table.sum().idxmax()
    relative = table.sub(table[best], axis=0)
    axes = (
        axes
        or plt.subplots(
            figsize=(6, 1.5 + (0.35 if table.shape[1] < 16 else 0.18) * table.shape[1]), layout="constrained"
        )[1]
    )
    rows = np.arange(table.shape[1])
    axes.barh(rows, relative.mean(), color=BLUE, height=0.6, label="mean")
    spread = np.linspace(-0.2, 0.2, len(table) + 2)[1:-1, None]
    axes.scatter(
        relative.to_numpy().ravel(),
        (rows + spread).ravel(),
        s=14,
        color=GREY,
        edgecolors="white",
        linewidths=0.4,
        label="subject",
        zorder=3,
    )
    axes.use_sticky_edges = False
    axes.axvline(0, color="black", linewidth=0.6)
    axes.set_yticks(rows, list(map(plain, table.columns)))
    axes.invert_yaxis()
    axes.set_xlabel(plain(f"Log evidence relative to {best} (nats)"))
    axes.legend(frameon=False, loc="lower right", bbox_to_anchor=(1, 1), ncols=2)
    open_frame(axes)
    return axes.get_figure(root=True)  # type: ignore[return-value]
