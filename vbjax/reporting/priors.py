"""A fit's priors in words."""

from collections import Counter
from typing import Any

import numpy as np

from vbjax.core.belief import Belief
from vbjax.core.fit import Fit
from vbjax.core.noise import Precision
from vbjax.dcm.result import DCMFit

SCALES = {
    "": "",
    "Exp": " on its logarithm",
    "Sigmoid": " on its logit",
    "Affine(0, 2), Sigmoid, Affine(-1, 2)": " on its artanh",
}


def priors_of(fit: Fit) -> dict[str, str]:
    """By parameter. An element is named only where its prior is not that of most of the others."""
    found = _parameters(fit, fit.prior)
    if isinstance(fit, DCMFit) and fit.nuisance_prior is not None and not fit.model.stochastic:  # its precisions follow
        found |= _parameters(fit, fit.nuisance_prior)
    precisions = {f"precision[{name}]": own for name, own in fit.noise_prior.items()}
    precisions |= {"state_precision": fit.state_noise_prior} if fit.state_noise_prior else {}
    return found | {label: _precision(own) for label, own in precisions.items()}


def _parameters(fit: Fit, prior: Belief) -> dict[str, str]:
    found, covariance = {}, prior.full_covariance
    for name, place in prior.layout.slices.items():
        block, means, labels = covariance[place, place], prior.vector[place], prior.layout.labels[place]
        variances = np.diag(block)
        if name in fit.non_gaussian_priors:
            found[name] = _density(getattr(fit.model, "priors", {}).get(name))
        elif not np.isfinite(block).all():
            found[name] = "not recorded"
        elif np.count_nonzero(covariance[place]) > np.count_nonzero(variances):
            found[name] = f"correlated Gaussian{_scale(prior, name)}; see fit.prior"
        else:
            texts = {
                label: (f"N({mean:.4g}, {variance:.4g})" if variance else f"fixed at {mean:.4g}") + _scale(prior, name)
                for label, mean, variance in zip(labels, means, variances, strict=True)
                if variance or not isinstance(fit, DCMFit)  # a DCM's structure says what is off
            }
            for usual, _ in Counter(texts.values()).most_common(1):
                found |= {name: usual} | {label: text for label, text in texts.items() if text != usual}
    return found


def _scale(prior: Belief, name: str) -> str:
    chain = ", ".join(
        step.removesuffix("Transform") + f"({', '.join(map(_number, arguments))})" * bool(arguments)
        for step, arguments in prior.layout.link(name).steps
    )
    return SCALES.get(chain, f" before the transforms {chain}")


def _precision(prior: Precision) -> str:
    first, second = prior.parameters
    if prior.family == "fixed":
        return f"fixed at {first:.4g}"
    if prior.family == "gamma":
        return f"Gamma(shape {first:.4g}, rate {second:.4g})"
    return f"N({first:.4g}, {second:.4g}) on its logarithm"


def _density(distribution: Any) -> str:
    if distribution is None:
        return "not Gaussian, and not saved with the fit"
    arguments = [f"{name} {_number(getattr(distribution, name))}" for name in distribution.arg_constraints]
    return f"{type(distribution).__name__}({', '.join(arguments)})"


def _number(values: Any) -> str:
    return " ".join(f"{value:.4g}" for value in np.ravel(values))
