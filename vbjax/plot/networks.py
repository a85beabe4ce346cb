"""A DCM's network, with or without its estimates."""

from typing import Any, cast

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch

from vbjax.core.arrays import Floats
from vbjax.core.fit import Fit
from vbjax.core.links import half_width
from vbjax.dcm.model import DCM
from vbjax.dcm.result import DCMFit
from vbjax.plot.style import BLUE, GREEN, GREY, VERMILION, plain, require

BEND = 0.13


def network(subject: Fit | DCM, axes: Axes | None = None) -> Figure:
    """Regions on a circle. For a fit, arrows show A in Hz, and are dashed where the 90% interval includes zero."""
    require(subject, DCM | DCMFit, "a DCM or its fit")
    if isinstance(subject, DCM):
        return draw(subject, {}, {}, [], "", axes)
    fit = cast(DCMFit, subject)
    model = fit.model
    mean, sd = fit.posterior.mean, fit.posterior.sd
    doubtful = {"A": np.abs(mean["A"]) < half_width(0.9) * sd["A"]}
    mean["A"], neutral = fit.connections(), "1/8" if model.two_state else "0"
    title = (
        f"A in Hz; dashed: the 90% interval includes {neutral}\nGreen: other parameters. Priors: {plain(fit.prior_set)}"
    )
    return draw(model, mean, doubtful, [f"\n{rate:+.2f}" for rate in fit.self_connections()], title, axes)


def draw(
    model: DCM, mean: dict[str, Floats], doubtful: dict[str, Any], rates: list[str], title: str, axes: Axes | None
) -> Figure:
    """Values that are NaN or absent are not written. Doubtful arrows are dashed, and doubtful B and C bracketed."""
    regions, inputs = model.names
    axes = axes or plt.subplots(figsize=(5.5 + 0.5 * len(regions),) * 2, layout="constrained")[1]
    angles = (
        np.pi / 2 + np.pi / len(regions) * (1 - len(regions) % 2) - 2 * np.pi * np.arange(len(regions)) / len(regions)
    )
    centres = np.column_stack([np.cos(angles), np.sin(angles)])

    def written(name: str, *place: int) -> str:
        if name not in mean or np.isnan(value := mean[name][place]):
            return ""
        return f"({value:+.2f})" if name != "A" and name in doubtful and doubtful[name][place] else f"{value:+.2f}"

    def effects(name: str, *place: int) -> list[str]:
        switches, causes = (
            getattr(model, name.lower()),
            [f"{region} gates" for region in regions] if name == "D" else inputs,
        )
        on = [] if switches is None else np.flatnonzero(switches[place]).tolist()
        return [f"{plain(causes[k])} {written(name, *place, k)}".rstrip() for k in on]

    def readouts(region: int) -> list[str]:
        informed = [(row, name) for row, (name, _, own) in enumerate(model.responses) if regions[region] in own]
        return [f"informs {plain(name)} {written('readout', row, region)}".rstrip() for row, name in informed]

    discs = [
        Circle(centre, min(0.2, 1.1 / len(regions)), facecolor="#F2F2F2", edgecolor="black", zorder=3)
        for centre in centres
    ]
    for index, (disc, centre) in enumerate(zip(discs, centres, strict=True)):
        axes.add_patch(disc)
        rate = rates[index] if rates else ""
        axes.text(centre[0], centre[1], plain(regions[index]) + rate, ha="center", va="center", fontsize=10, zorder=4)
        notes = [f"drive: {text}" for text in effects("C", index)] + readouts(index)
        notes += [f"self: {text}" for name in "BD" for text in effects(name, index, index)]
        outside = centre + np.array([0, np.copysign(disc.radius + 0.04, centre[1])])
        axes.text(
            outside[0],
            outside[1],
            "\n".join(notes),
            ha="center",
            va="bottom" if centre[1] >= 0 else "top",
            fontsize=8,
            color=GREEN,
        )

    for target, source in np.argwhere((model.a | model.b.any(axis=2)) & ~np.eye(len(regions), dtype=bool)):
        text = written("A", target, source)
        strength = mean["A"][target, source] if text else 0.0
        is_doubtful = text and doubtful["A"][target, source]
        colour = GREY if not text else VERMILION if strength > 0 else BLUE
        arrow = FancyArrowPatch(
            centres[source],
            centres[target],
            patchA=discs[source],
            patchB=discs[target],
            arrowstyle="-|>",
            connectionstyle=f"arc3,rad={BEND}",
            mutation_scale=16,
            color=colour,
            linewidth=1 + min(3 * abs(strength), 3),
            linestyle="--" if is_doubtful else "-",
        )
        axes.add_patch(arrow)
        _label(
            axes,
            centres[source],
            centres[target],
            text,
            effects("B", target, source) + effects("D", target, source),
            colour,
        )

    axes.set_title(title, fontsize=10)
    axes.set(xlim=(-1.45, 1.45), ylim=(centres[:, 1].min() - 0.6, centres[:, 1].max() + 0.6), aspect="equal")
    axes.set_axis_off()
    return axes.get_figure(root=True)  # type: ignore[return-value]


def _label(axes: Axes, start: Floats, end: Floats, strength: str, modulations: list[str], colour: str) -> None:
    """On the arrow's curve. Long arrows cross near their middles, so theirs go nearer the source."""
    share, (dx, dy) = (0.27 if np.hypot(*end - start) > 1.8 else 0.5), end - start
    x, y = start + share * (end - start) + 2 * share * (1 - share) * BEND * np.array([dy, -dx])
    box = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    if strength:
        axes.text(x, y, strength, ha="center", va="center", fontsize=9, color=colour, bbox=box)
    if modulations:
        axes.text(
            x,
            y - 0.05 * bool(strength),
            "\n".join(modulations),
            ha="center",
            va="top" if strength else "center",
            fontsize=8,
            color=GREEN,
            bbox=box,
        )
