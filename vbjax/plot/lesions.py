"""A simulated lesion's effect on behaviour."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from vbjax.dcm.lesions import Lesion
from vbjax.plot.style import BLUE, GREY, VERMILION, open_frame, plain, require


def lesion(result: Lesion, by: Any = None) -> Figure:
    """For each response and condition: the data, the intact and the lesioned network, and the change with its interval.

    Args:
        by: each trial's condition, as for `Lesion.summary`.
    """
    require(result, Lesion, "the result of vb.dcm.lesion")
    table, names = result.summary(by), result.fit.model.response_names
    figure, panels = plt.subplots(
        len(names), 2, figsize=(9, 0.8 + 2.6 * len(names)), squeeze=False, layout="constrained"
    )
    figure.suptitle(plain(f"Without {', '.join(result.removed)}"), fontsize=11)
    for name, (levels, changes) in zip(names, panels, strict=True):
        own = table.loc[name]
        places = np.arange(len(own))
        for shift, column, colour in (-0.26, "observed", GREY), (0, "intact", BLUE), (0.26, "lesioned", VERMILION):
            levels.bar(places + shift, own[column], 0.24, color=colour, label=column)
        levels.set_ylabel(plain(f"{name}: {own['unit'].iloc[0]}"))
        changes.axhline(0, color="black", linewidth=0.6)
        changes.vlines(places, own["lower"], own["upper"], colors=VERMILION, linewidth=2)
        changes.plot(places, own["change"], "o", color=VERMILION)
        changes.set_ylabel("Change, with 90% interval")
        for axes in levels, changes:
            axes.set_xticks(places, list(map(plain, own.index)))
            axes.set_xlim(-0.6, len(own) - 0.4)
            open_frame(axes)
    panels[0, 0].legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False, borderaxespad=0)
    return figure
