"""A fit's observed and predicted series as SVG coordinates. A Matplotlib figure for each subject would take minutes."""

from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, elements
from vbjax.dcm.result import DCMFit

WIDTH, HEIGHT = 1000, 100
MOST_TRACES, MOST_POINTS = 8, 500


class Trace(NamedTuple):
    name: str
    observed: str  # an SVG path of dots
    predicted: str  # an SVG path of lines
    low: float
    high: float


class Traces(NamedTuple):
    caption: str
    traces: list[Trace]


def traces_of(fit: Any) -> Traces:
    series: dict[str, tuple[Floats, Floats]] = {}
    extent = f"{fit.data.steps} steps"
    for source, predicted in fit.prediction.items():
        both = predicted + fit.residuals[source], predicted
        if np.iscomplexobj(predicted):
            both = tuple(np.diagonal(part, axis1=1, axis2=2).real for part in both)  # type: ignore[assignment]
            extent = f"power from {fit.frequencies[0]:.3g} to {fit.frequencies[-1]:.3g} Hz"
        elif isinstance(fit, DCMFit):
            extent = f"{fit.data.steps} scans of {fit.data.tr:g} s, with the confounds taken out"
        observations, predictions = (elements({source: part}) for part in both)
        is_regional = isinstance(fit, DCMFit) and both[1].shape[1:] == (len(fit.regions),)
        names = fit.regions if is_regional else observations
        series |= dict(zip(names, zip(observations.values(), predictions.values(), strict=True), strict=True))
    cuts = [f"the first {MOST_TRACES} of {len(series)} series"] * (len(series) > MOST_TRACES)
    cuts += [f"the first {MOST_POINTS} points"] * any(len(own) > MOST_POINTS for own, _ in series.values())
    caption = f"Observed (grey) and predicted (blue): {extent}." + f" Shown are {' and '.join(cuts)}." * bool(cuts)
    first = [(name, np.array(pair)[:, :MOST_POINTS]) for name, pair in list(series.items())[:MOST_TRACES]]
    return Traces(caption, [_trace(name, pair) for name, pair in first if np.isfinite(pair).any()])


def _trace(name: str, pair: Floats) -> Trace:
    low, high = pair[np.isfinite(pair)].min(), pair[np.isfinite(pair)].max()
    across = np.linspace(0, WIDTH, pair.shape[1]).round().astype(int).tolist()
    observed, predicted = (HEIGHT * (high - pair) / (high - low or 1)).tolist()
    dots = "".join(f"M{x} {y:.0f}h0" for x, y in zip(across, observed, strict=True) if np.isfinite(y))
    joined = [False, *np.isfinite(predicted)]  # a gap lifts the pen
    line = "".join(
        f"L{x} {y:.1f}" if is_joined else f"M{x} {y:.1f}h0"
        for x, y, is_joined in zip(across, predicted, joined, strict=False)
        if np.isfinite(y)
    )
    return Trace(name, dots, line, float(low), float(high))
