"""A search over priors."""

from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure

from vbjax.plot.style import BLUE, GREY, VERMILION, open_frame, plain, require
from vbjax.workflow.prior_grid import AS_FITTED, describe
from vbjax.workflow.prior_results import PriorSearch

MOST_COLUMNS, MOST_CONCLUSIONS = 4, 16


def prior_search(search: PriorSearch) -> Figure:
    """The log evidence along each axis with the others at their best, and the conclusions that some prior changes."""
    require(search, PriorSearch, "the result of vb.search_priors")
    columns = min(len(search.grid), MOST_COLUMNS)
    rows, sensitive = -(-len(search.grid) // columns), search.sensitive
    shown = search.conclusions.loc[sensitive.index[:MOST_CONCLUSIONS]]
    heights = [2.8 * rows, 1.4 + 0.2 * shown.shape[1] if len(shown) else 0.4]
    figure = plt.figure(figsize=(max(2.9 * columns, 9), sum(heights)), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False, height_ratios=heights)[:, 0]
    for index, name in enumerate(search.grid):
        axes, profile = top.add_subplot(rows, columns, index + 1), search.profile(name)
        is_factor, best = not isinstance(search.best[name], str), describe(search.best[name])
        axes.plot(profile.index, profile - profile[best], "o-" if is_factor else "o", color=GREY)
        axes.plot(best, 0, "o", color=BLUE, markersize=9)
        axes.set(title=plain(name), xlabel="Factor on the prior variance" if is_factor else "Noise model", xmargin=0.15)
        axes.set_ylabel("Log evidence less the best (nats)" if index % columns == 0 else "")
        open_frame(axes)
    count = f"{len(sensitive)} of {len(search.conclusions)} conclusions depend on the prior"
    bottom.suptitle(count + f"; the first {len(shown)} are shown" * (len(shown) < len(sensitive)), fontsize=11)
    if len(shown):
        _draw_conclusions(bottom.subplots(), shown, search.evidence["log_evidence"])
    return figure


def _draw_conclusions(axes: Any, table: Any, totals: Any) -> None:
    """A row per prior, best first. A mark is shaded where it is not the fitted prior's."""
    table = table.T.loc[totals.dropna().index]
    axes.imshow(
        table.ne(table.loc[AS_FITTED]),
        cmap=ListedColormap(["white", VERMILION]),
        vmin=0,
        vmax=1,
        alpha=0.35,
        aspect="auto",
    )
    for (row, column), answer in np.ndenumerate(table.to_numpy()):
        axes.text(column, row, plain(answer), ha="center", va="center", fontsize=8)
    axes.set_yticks(range(len(table)), [plain(f"{name} ({totals[name]:+.1f})") for name in table.index], fontsize=8)
    axes.set_xticks(range(table.shape[1]), list(map(plain, table.columns)), fontsize=8, rotation=30, ha="right")
