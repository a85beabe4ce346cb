"""Single priors changed by name, on top of a prior set."""

import math
from collections.abc import Iterable, Mapping
from numbers import Real
from typing import Any

import numpy as np

from vbjax.core.arrays import Integers
from vbjax.core.belief import Belief, Layout
from vbjax.core.errors import require_known
from vbjax.core.noise import Precision
from vbjax.dcm.prior_sets import PRIOR_SETS

Change = tuple[str, float | None, float | None]  # a name, its mean and its variance; None keeps what the set has

CLASSES = {
    "self_connections": ("A",),
    "connections": ("A",),
    "modulations": ("B",),
    "drives": ("C",),
    "gates": ("D",),
    "haemodynamics": ("transit", "decay", "epsilon"),
}
NOISE_NAMES = ("noise", "autocorrelation", "state_noise")
FORMS = 'a vb.Normal, a number, or a mapping such as {"mean": 0, "sd": 0.5} or {"variance": 0.25}'


def parse(changes: Mapping[str, Any]) -> tuple[Change, ...]:
    if not isinstance(changes, Mapping):
        raise TypeError(f"The changes must map names to priors, as in {{'B': vb.Normal(0, 0.5)}}; got {changes!r}.")
    return tuple(_parse(str(name), given) for name, given in changes.items())


def _parse(name: str, given: Any) -> Change:
    if type(given).__name__ == "Normal":  # ours or NumPyro's, which a DCM does not import
        given = {"mean": given.loc, "sd": given.scale}
    elif isinstance(given, Real):
        given = {"mean": given, "sd": 0}
    if (
        not isinstance(given, Mapping)
        or not given
        or {"sd", "variance"} <= given.keys()
        or any(map(np.ndim, given.values()))
    ):
        raise ValueError(f"The prior of {name!r} must be {FORMS}, of single numbers; got {given!r}.")
    require_known(given, ("mean", "sd", "variance"), "key", f"the prior of {name!r}")
    numbers = {key: float(value) for key, value in given.items()}
    if not all(math.isfinite(value) and (key == "mean" or value >= 0) for key, value in numbers.items()):
        raise ValueError(f"The prior of {name!r} needs a finite mean and a spread of at least zero; got {numbers}.")
    if name.startswith("autocorrelation") and not abs(numbers.get("mean", 0)) < 1:
        raise ValueError(f"An autocorrelation lies between -1 and 1; got {numbers['mean']:g}.")
    return name, numbers.get("mean"), numbers["sd"] ** 2 if "sd" in numbers else numbers.get("variance")


def describe(change: Change) -> str:
    name, mean, variance = change
    if variance == 0 and mean is not None:
        return f"{name} = {mean:g}"
    stated = [f"{key} {value:g}" for key, value in (("mean", mean), ("variance", variance)) if value is not None]
    return f"{name}: {', '.join(stated)}"


def is_of_noise(change: Change) -> bool:
    return change[0].partition("[")[0] in NOISE_NAMES


def changed_parameters(prior: Belief, changes: Iterable[Change]) -> Belief:
    """Only elements that the model estimates are changed. Correlations are kept, and a later change wins."""
    if not (changes := [change for change in changes if not is_of_noise(change)]):
        return prior
    vector, variances = prior.vector.copy(), prior.variances
    for name, mean, variance in changes:
        elements = np.intersect1d(_elements(prior, name), prior.free)
        if not len(elements) and name in prior.layout.labels:
            raise ValueError(f"{name!r} is switched off or fixed in this model, so it has no prior to change.")
        vector[elements] = vector[elements] if mean is None else mean
        variances[elements] = variances[elements] if variance is None else variance
    free = np.flatnonzero(variances)
    factors = np.sqrt(variances[free] / prior.variances[free])
    return Belief(prior.layout, vector, free, prior.covariance_of(free) * np.outer(factors, factors))


def with_power_laws(prior: Belief, priors: str) -> Belief:
    """A spectral model's prior, with the named set's variances on its power laws."""
    amplitude, exponent = PRIOR_SETS[priors].power_law_variances
    variances = {"fluctuations": amplitude, "shared_noise": amplitude, "regional_noise": amplitude}
    variances |= {"fluctuations[exponent]": exponent, "shared_noise[exponent]": exponent}
    return changed_parameters(prior, [(name, None, variance) for name, variance in variances.items()])


def _elements(prior: Belief, name: str) -> Integers:
    layout = prior.layout
    if name not in CLASSES:
        if not (found := layout.matching(name)):
            require_known([name], [*CLASSES, *NOISE_NAMES, *layout.shapes, *prior.labels[:40]], "prior", "with_priors")
        return np.array(found)
    chosen: dict[str, Any] = {parameter: parameter in CLASSES[name] for parameter in layout.shapes}
    if chosen["A"]:
        chosen["A"] = np.eye(layout.shapes["A"][0], dtype=bool) == (name == "self_connections")
    return np.flatnonzero(layout.join(chosen))


def changed_moments(
    kind: str, moments: Mapping[str, tuple[float, float]], changes: Iterable[Change]
) -> dict[str, tuple[float, float]]:
    """The (mean, variance) of each series' noise prior, after the changes to `kind` and to "kind[series]"."""
    layout, found = Layout({kind: (len(moments),)}, axes={kind: (tuple(moments),)}), list(moments.values())
    for name, mean, variance in changes:
        if name.partition("[")[0] == kind:
            if not (places := layout.matching(name)):
                require_known([name], [kind, *layout.labels], "prior", "with_priors")
            for at in places:
                found[at] = found[at][0] if mean is None else mean, found[at][1] if variance is None else variance
    return dict(zip(moments, found, strict=True))


def changed_precisions(
    priors: Mapping[str, Precision], changes: Iterable[Change], kind: str = "noise"
) -> dict[str, Precision]:
    """For log-normal priors. The changes are to the log precision."""
    moments = changed_moments(kind, {name: prior.parameters for name, prior in priors.items()}, changes)
    return {
        name: Precision("log_normal", (mean, variance)) if variance else Precision("fixed", (math.exp(mean), 0.0))
        for name, (mean, variance) in moments.items()
    }
