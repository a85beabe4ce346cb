"""What the group methods need of a fit: a Gaussian prior, a Gaussian posterior, and names for their elements."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr

from vbjax.core.arrays import Integers, as_floats
from vbjax.core.belief import Belief, Layout
from vbjax.core.errors import listed, require_known, require_unique
from vbjax.core.fit import Status
from vbjax.core.links import Link
from vbjax.core.noise import Precision
from vbjax.core.study import Study
from vbjax.group.evidences import some, warn_if_unconverged

Names = str | Sequence[str]


@dataclass(frozen=True, eq=False, repr=False)
class Estimate:
    """A prior and a posterior with no data attached: a reduced model, an average, or another program's result.

    `reduce`, `prune`, `peb` and `average_parameters` take it wherever they take a fit.
    """

    prior: Belief
    posterior: Belief
    free_energy: float = 0.0
    noise: dict[str, Precision] = field(default_factory=dict)

    @classmethod
    def from_arrays(
        cls,
        names: Sequence[str],
        mean: Any,
        covariance: Any,
        prior_mean: Any,
        prior_covariance: Any,
        free_energy: float = 0.0,
    ) -> "Estimate":
        """One name for each element. A covariance may be given as variances, and a zero variance fixes an element."""
        require_unique(names, "parameter")
        layout, size = Layout(dict.fromkeys(map(str, names), ())), len(names)

        def belief(kind: str, centre: Any, spread: Any) -> Belief:
            centre, spread = as_floats(centre, f"The {kind} mean"), as_floats(spread, f"The {kind} covariance")
            if centre.shape not in ((), (size,)) or spread.shape not in ((), (size,), (size, size)):
                raise ValueError(f"For {size} names, the {kind} has shapes {centre.shape} and {spread.shape}.")
            spread = spread if spread.ndim == 2 else np.diag(spread * np.ones(size))
            slack = 1e-8 * np.abs(spread).max()
            if not (np.abs(spread - spread.T).max() <= slack and np.linalg.eigvalsh(spread)[0] >= -slack):
                raise ValueError(f"The {kind} covariance must be finite, symmetric and positive semidefinite.")
            return Belief.from_full(layout, centre * np.ones(size), spread)

        return cls(belief("prior", prior_mean, prior_covariance), belief("posterior", mean, covariance), free_energy)

    def summary(self, level: float = 0.9) -> pd.DataFrame:
        """The free elements in unconstrained space (for a DCM, SPM's parameterisation), with central intervals."""
        belief = self.posterior
        table = intervals(belief.vector[belief.free], np.diag(belief.covariance), level)
        return table.set_axis(pd.Index(belief.labels, name="parameter"))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({len(self.posterior.free)} free parameters)"


def intervals(mean: Any, variance: Any, level: float) -> pd.DataFrame:
    """`probability` is that of having the sign of the mean."""
    standard, sd = Link().marginals(np.zeros(1), np.eye(1), level), np.sqrt(variance)
    ratio = np.divide(np.abs(mean), sd, out=np.full(len(sd), np.nan), where=sd > 0)
    limits = {"lower": mean + standard.lower * sd, "upper": mean + standard.upper * sd}
    return pd.DataFrame({"mean": mean, "sd": sd, **limits, "probability": ndtr(ratio)})


def require_usable(fit: Any, name: str = "The fit") -> None:
    if not all(isinstance(getattr(fit, part, None), Belief) for part in ("prior", "posterior")):
        raise TypeError(f"{name} must be a fit or a vb.Estimate; got {type(fit).__name__}.")
    if getattr(fit, "status", None) is Status.FAILED:
        raise ValueError(f"{name} failed, so it has no posterior. {fit.reason}")
    if not (np.isfinite(fit.posterior.vector).all() and np.isfinite(fit.posterior.covariance).all()):
        raise ValueError(f"{name} has no finite posterior mean and covariance.")


def require_gaussian(fit: Any, name: str = "The fit") -> None:
    require_usable(fit, name)
    if names := getattr(fit, "non_gaussian_priors", ()):
        raise ValueError(
            f"{name} has a prior on {listed(names)} that is not a Gaussian or a transform of one, so its prior cannot "
            "be exchanged for another. Fit it with a Normal, LogNormal or LogitNormal prior."
        )
    if getattr(fit, "is_mixture", False):
        raise ValueError(f"{name} is an average over models, which has no single prior. Use the full model's fit.")
    if not np.array_equal(fit.prior.free, fit.posterior.free):
        raise ValueError(
            f"{name} has a prior and a posterior that leave different parameters free, as in a model that SPM has "
            "reduced. Use the full model's fit."
        )
    if not (np.isfinite(fit.prior.vector).all() and np.isfinite(fit.prior.covariance).all()):
        raise ValueError(f"{name} comes from a file that does not hold its priors.")


def by_subject(fits: Any, gaussian: bool = True) -> dict[Hashable, Any]:
    """One model's fits, checked to be of one kind."""
    if isinstance(fits, Study):
        if len(fits.models) != 1:
            raise ValueError(f"The study has the models {some(fits.models)}; choose one with study.fits(model).")
        fits = fits.fits(fits.models[0])
    fits = dict(enumerate(fits)) if isinstance(fits, list | tuple) else fits
    if not isinstance(fits, Mapping) or not fits:
        raise TypeError(f"Expected fits by subject, such as study.fits('full'); got {fits!r:.60}.")
    (reference, first), *_ = fits.items()
    for subject, fit in fits.items():
        (require_gaussian if gaussian else require_usable)(fit, f"The fit of {subject!r}")
        ours, theirs = first.posterior.layout, fit.posterior.layout
        if ours is not theirs and (odd := _differences(ours, theirs)):
            raise ValueError(f"The fits of {reference!r} and {subject!r} are not of one model: they differ in {odd}.")
        if getattr(fit, "convention", "DCM12") != getattr(first, "convention", "DCM12"):
            raise ValueError(f"The fits of {reference!r} and {subject!r} follow different DCM conventions.")
    require_one_meaning(fits)
    warn_if_unconverged(fits)
    return dict(fits)


def is_two_state(fit: Any) -> bool:
    return getattr(getattr(fit, "model", None), "two_state", False)


def require_one_meaning(fits: Mapping[Hashable, Any]) -> None:
    """One-state and two-state DCMs give their parameters the same names."""
    kinds = {is_two_state(fit): name for name, fit in fits.items() if getattr(fit, "model", None) is not None}
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[True]!r} is a two-state DCM and {kinds[False]!r} is not, so their parameters differ in meaning."
        )


def _differences(first: Layout, second: Layout) -> str:
    if list(first.shapes.items()) != list(second.shapes.items()) or first.axes != second.axes:
        return some(sorted(set(first.labels) ^ set(second.labels))) or "the order of their parameters"
    return some(name for name in first.shapes if not same_link(first.link(name), second.link(name)))


def same_link(first: Link, second: Link) -> bool:
    return [name for name, _ in first.steps] == [name for name, _ in second.steps] and all(
        np.shape(one) == np.shape(other) and np.allclose(one, other)
        for (_, ours), (_, theirs) in zip(first.steps, second.steps, strict=True)
        for one, other in zip(ours, theirs, strict=True)
    )


def select(belief: Belief, names: Names | None) -> Integers:
    """The free elements that a name ("B"), a label ("B[V5,V1,motion]") or a pattern ("B[*,*,motion]") picks out."""
    if names is None:
        return belief.free
    layout, chosen = belief.layout, np.zeros(len(belief.vector), bool)
    for name in [names] if isinstance(names, str) else names:
        if not (found := layout.matching(name)):
            require_known([name], [*layout.shapes, *belief.labels[:40]], "parameter", "the fit")
        if not np.isin(found, belief.free).any():
            raise ValueError(f"Parameter {name!r} is fixed in this model, so it was not estimated.")
        chosen[found] = True
    return belief.free[chosen[belief.free]]


def shared_elements(fits: Mapping[Hashable, Any], names: Names | None) -> Integers:
    """The chosen elements, which every subject must have estimated."""
    reference, first = max(fits.items(), key=lambda item: len(item[1].posterior.free))
    elements = select(first.posterior, names)
    if not len(elements):
        raise ValueError("No estimated parameter was chosen.")
    for subject, fit in fits.items():
        if not np.array_equal(fit.posterior.free, first.posterior.free):
            own = select(fit.posterior, names)
            if odd := [first.posterior.layout.labels[element] for element in np.setxor1d(own, elements)]:
                raise ValueError(f"Only one of {reference!r} and {subject!r} has an estimate of {some(odd)}.")
    return elements
