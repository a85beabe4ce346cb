"""The suite's table and figures."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from vbjax.plot.style import BLUE, GREY, VERMILION, open_frame
from vbjax.reporting.tables import write_table

COLUMNS = {
    "case": "Case",
    "size": "Size",
    "unit": "Unit",
    "first": "First (s)",
    "warm": "Warm (s)",
    "growth": "Growth",
    "peak_mb": "Peak (MB)",
    "peer": "Peer",
    "peer_seconds": "Peer (s)",
    "speed_up": "Speed-up",
    "note": "Note",
}
PANELS_ACROSS = 5


def tabulate(rows: list[dict[str, object]]) -> pd.DataFrame:
    """`growth` is the power of the size that the warm time has grown by since the case's previous row."""
    table = pd.DataFrame(rows).reindex(columns=list(COLUMNS))
    steps = np.log(table[["warm", "size"]].astype(float).replace(0, np.nan)).groupby(table["case"]).diff()
    return table.assign(growth=steps["warm"] / steps["size"], speed_up=table["peer_seconds"] / table["warm"])


def as_markdown(table: pd.DataFrame) -> str:
    def cell(value: object) -> str:
        if isinstance(value, float):
            return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 100 else f"{value:.2g}"
        return str(value or "").replace("|", "/")

    rows = [COLUMNS.values(), ["---"] * len(COLUMNS), *(map(cell, row) for row in table.itertuples(index=False))]
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def write(table: pd.DataFrame, machine: str, folder: Path) -> None:
    write_table(table, folder / "results.tsv")
    (folder / "results.md").write_text(f"{machine}\n\n{as_markdown(table)}")


def draw(table: pd.DataFrame, folder: Path) -> None:
    """A panel for each case that has a size, of time and then of memory."""
    cases = table[table["size"] > 0].dropna(subset="warm").groupby("case", sort=False)
    if not len(cases):
        return
    lines = {
        "time": {"first": ("first call", GREY), "warm": ("warm", BLUE), "peer_seconds": ("peer", VERMILION)},
        "memory": {"peak_mb": ("peak memory", BLUE)},
    }
    across = min(PANELS_ACROSS, len(cases))
    down = -(-len(cases) // across)
    for name, label in ("time", "Seconds"), ("memory", "MB"):
        size = 3 * across, 2.2 * down + 0.4
        figure, panels = plt.subplots(down, across, figsize=size, squeeze=False, sharey=True, layout="constrained")
        for axes, (case, rows) in zip(panels.flat, cases, strict=False):
            for column, (legend, colour) in lines[name].items():
                axes.loglog(rows["size"], rows[column].astype(float), "o-", color=colour, label=legend, markersize=4)
            axes.set_xticks(rows["size"], rows["size"].map("{:,}".format))
            axes.set_xticks([], minor=True)
            axes.set_title(case, fontsize=10)
            axes.set_xlabel(rows["unit"].iloc[0])
            open_frame(axes)
        for axes in panels.flat[len(cases) :]:
            axes.set_axis_off()
        figure.supylabel(label)
        figure.legend(handles=panels[0, 0].lines, loc="outside upper center", ncols=3, frameon=False)
        figure.savefig(folder / f"{name}.png", dpi=110)
        plt.close(figure)
