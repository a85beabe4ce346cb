"""A fitted DCM as a table, in the units that people report."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from vbjax.core.links import Link, Marginals
from vbjax.core.noise import log_normal_marginals

if TYPE_CHECKING:
    from vbjax.dcm.result import DCMFit

LOG_SCALE = "log scaling"
UNITS = {
    "A": "Hz",
    "B": "Hz per unit input",
    "C": "1/16 Hz per unit input",
    "D": "Hz per unit activity",
    "rate_scale": "log scaling of A and B",
    "readout": "Hz, on 16 times the activity or on the input",
    "bias": "logit or log seconds",
}
COLUMNS = ["kind", "source", "target", "input", *Marginals._fields, "probability", "unit"]
Rows = Iterator[tuple[str, tuple[Any, ...]]]


def tabulate(fit: "DCMFit", level: float) -> pd.DataFrame:
    table = pd.DataFrame.from_dict(dict([*_parameters(fit, level), *_noise(fit, level)]), "index", columns=COLUMNS)
    return table.assign(priors=fit.prior_set).rename_axis("parameter")


def _parameters(fit: "DCMFit", level: float) -> Rows:
    belief, layout, scales = fit.posterior, fit.posterior.layout, fit.rate_scales
    places = [(name, index) for name, shape in layout.shapes.items() for index in np.ndindex(shape)]
    for element, variance in zip(belief.free, np.diag(belief.covariance), strict=True):
        (name, index), mean = places[element], belief.vector[element]
        named = [axis[at] for axis, at in zip(layout.axes[name], index, strict=True)]
        target, source = [*named, "", ""][:2] if name in ("A", "B", "C", "D", "readout") else ([*named, ""][0], "")
        marginals, probability = (
            Link().marginals(mean, np.array([[variance]]), level),
            ndtr(abs(mean) / np.sqrt(variance)),
        )
        if scale := scales[element]:
            size, sign = log_normal_marginals(mean + np.log(abs(scale)), variance, level), np.sign(scale)
            lower, upper = np.sort([sign * size.lower, sign * size.upper])
            marginals, probability = Marginals(sign * size.mean, size.sd, sign * size.median, lower, upper), np.nan
        cause, unit = named[-1] if name in ("B", "C", "D") else "", _unit(fit, name, source == target)
        yield layout.labels[element], (name, source, target, cause, *map(float, marginals), probability, unit)


def _unit(fit: "DCMFit", name: str, is_self: bool) -> str:
    if fit.convention == "DCM8" and name in ("C", "haemodynamics"):
        return "Hz per unit input" if name == "C" else "as stored"
    if fit.convention == "DCM12" and name in ("B", "D") and (is_self or fit.model.two_state):
        return UNITS[name].replace("Hz", f"share of {'self-inhibition' if is_self else 'the connection'}")
    return UNITS.get(name, LOG_SCALE)


def _noise(fit: "DCMFit", level: float) -> Rows:
    def row(kind: str, target: str, marginals: Any, unit: str) -> tuple[str, tuple[Any, ...]]:
        return f"{kind}[{target}]" if target else kind, (kind, "", target, "", *map(float, marginals), np.nan, unit)

    for name, noise in fit.noise.items():
        scale = "(log seconds)" if name in fit.model.response_names else "signal"
        yield row("precision", name, noise.marginals(level), f"1 / {scale}^2")
    if fit.state_noise is not None:
        yield row("state_precision", "", fit.state_noise.marginals(level), "s / activity^2")
    elif fit.nuisance is not None:
        found = fit.nuisance.layout.link("autocorrelation").marginals(
            fit.nuisance.vector, fit.nuisance.full_covariance, level
        )
        for region in fit.nuisance.free:
            yield row("autocorrelation", fit.regions[region], np.transpose(found)[region], "from scan to scan")
