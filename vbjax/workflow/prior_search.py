"""`search_priors`: the evidence for other priors, and what they would do to the conclusions."""

from collections.abc import Mapping
from functools import cache
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.errors import require_known
from vbjax.core.fit import Fit
from vbjax.core.progress import shown
from vbjax.core.study import Key, Study
from vbjax.dcm.model import DCM
from vbjax.dcm.priors import parameter_prior
from vbjax.group.estimates import Estimate, Names, require_gaussian
from vbjax.group.reduction import reduce
from vbjax.inference.driver import CLEAR_GAIN
from vbjax.workflow import prior_grid
from vbjax.workflow.families import prior_of
from vbjax.workflow.fitting import warn_of_failures
from vbjax.workflow.job import Job
from vbjax.workflow.prior_grid import Choice, Grid
from vbjax.workflow.prior_results import Outcome, PriorSearch, Questions, total_evidence
from vbjax.workflow.reopening import require_laplace, require_model

MOST_PASSES = 3
LARGEST_SHIFT = 1.0  # posterior standard deviations, jointly; reduction is trusted only so near the fit
ONLY = "subject", "model"


def search_priors(
    fits: Any,
    grid: Mapping[str, Any] | None = None,
    *,
    design: pd.DataFrame | None = None,
    parameters: Names | None = None,
    threshold: float = 0.95,
    method: str = "auto",
    progress: bool | None = None,
) -> PriorSearch:
    """Try other priors, one kind at a time, and move to any that raises the log evidence by more than 1 nat.

    Args:
        fits: one fit, fits by subject, or a study. All subjects get the same prior.
        grid: by class, parameter, label or pattern (as in `DCM.with_priors`), factors on the fitted prior's variance.
            For a DCM, "noise" lists noise models instead. The default is 1/16, 1/4, 4 and 16 for a DCM's
            self-connections, connections and haemodynamics, with every noise model; or for each parameter.
        design, parameters: as for `vb.peb`, whose effects are a study's conclusions.
        threshold: the probability of its sign at which an effect counts as found.
        method: "auto" uses model reduction where a tighter prior leaves the posterior nearly in place, and otherwise
            fits again. "refit" always fits again.
    """
    require_known([method], ("auto", "refit"), "method", "search_priors")
    originals = _by_key(fits)
    questions = Questions.of(originals, design, parameters, threshold)
    axes = prior_grid.grid_for(list(originals.values()), grid)
    walk = _Walk(originals, axes, may_reduce=method == "auto")
    for _ in range(MOST_PASSES):
        if not any([walk.scan(name) for name in shown(axes, len(axes), progress)]):  # noqa: C419 (scan every axis)
            break
    models = {name: walk.model(walk.centre, (subject, name)) for subject, name in reversed(originals)}
    return PriorSearch(axes, walk.tried, walk.centre, dict(reversed(models.items())), questions)


def _by_key(fits: Any) -> dict[Key, Fit]:
    if isinstance(fits, Study):
        entries = {
            (subject, model): fits.entries.get((subject, model)) for subject in fits.subjects for model in fits.models
        }
    elif isinstance(fits, Mapping | list | tuple):
        by_subject = fits.items() if isinstance(fits, Mapping) else enumerate(fits)
        entries = {(subject, ONLY[1]): fit for subject, fit in by_subject}
    else:
        entries = {ONLY: fits}
    checked = {}
    for key, fit in entries.items():
        name = "The fit" if key == ONLY else f"The fit of {key!r}"
        if isinstance(fit, str | None) and isinstance(fits, Study):
            raise ValueError(f"{name} is absent; leave it out with study.select. {fit or ''}")
        require_laplace(fit, "search_priors")
        if not isinstance(fit, Fit):
            raise TypeError(f"search_priors needs a fit of a DCM or a vb.Model, or a study; got {type(fit).__name__}.")
        require_gaussian(fit, name)
        require_model(fit)
        checked[key] = fit
    if len({(isinstance(fit.model, DCM), getattr(fit.model, "spectral", False)) for fit in checked.values()}) != 1:
        raise ValueError(
            "search_priors needs at least one fit, and all of one kind: task DCM, spectral DCM or vb.Model."
        )
    for model in {id(fit.model): fit.model for fit in checked.values() if not isinstance(fit.model, DCM)}.values():
        stated, held = (own.converted_priors.gaussian for own in (model.with_priors(), model))
        if not np.array_equal(stated.full_covariance, held.full_covariance):
            raise ValueError("These fits were made under a group's prior; search over the priors of the first fits.")
    return checked


class _Walk:
    """Coordinate ascent over the grid. The centre is always really fitted, and its neighbours start from there."""

    def __init__(self, originals: dict[Key, Fit], grid: Grid, may_reduce: bool) -> None:
        self.originals, self.grid, self.may_reduce = originals, grid, may_reduce
        # Subjects that share a model share its variants, so that each is prepared once.
        self._examples = {id(fit.model): fit for fit in originals.values()}
        self._models = cache(lambda identity, choice: prior_grid.model_under(self._examples[identity], choice))
        self._dcm_prior = cache(parameter_prior)
        self.centre: Choice = ()
        # Even these are fitted again: a search that stopped near the mode would hand its last gain to all other priors.
        self.fitted = self._fit({((), key): fit for key, fit in originals.items()})[()]
        for key, fit in self.fitted.items():
            require_gaussian(fit, f"The fit of {key!r}, when run again,")
        self.tried: dict[Choice, dict[Key, Outcome]] = {(): _outcomes(self.fitted)}

    def scan(self, name: str) -> bool:
        """Try one axis's values, and say whether the centre moved."""
        choices = [prior_grid.moved(self.centre, self.grid, name, value) for value in self.grid[name]]
        self._try([choice for choice in choices if choice not in self.tried])
        while True:
            best = max(choices, key=self._gain)
            if not self._gain(best) > CLEAR_GAIN:
                return False
            fitted = self._fit({(best, key): fit for key, fit in self.fitted.items()})[best]
            self.tried[best] = _outcomes(fitted)
            if max(choices, key=self._gain) == best and self._gain(best) > CLEAR_GAIN:
                self.centre, self.fitted = best, fitted
                return True

    def _gain(self, choice: Choice) -> float:
        gain = total_evidence(self.tried[choice]).sum(skipna=False) - total_evidence(self.tried[self.centre]).sum()
        return float(np.nan_to_num(gain, nan=-np.inf))

    def _try(self, choices: list[Choice]) -> None:
        reduced = {(choice, key): self._reduced(choice, key) for choice in choices for key in self.fitted}
        fitted = self._fit({pair: self.fitted[pair[1]] for pair, found in reduced.items() if found is None})
        for choice in choices:
            refitted = _outcomes(fitted.get(choice, {}))
            self.tried[choice] = {key: reduced[choice, key] or refitted[key] for key in self.fitted}

    def model(self, choice: Choice, key: Key) -> Any:
        return self._models(id(self.originals[key].model), choice)

    def _reduced(self, choice: Choice, key: Key) -> Outcome | None:
        """None where reduction does not hold: it knows the likelihood only near the fit, and only under its noise."""
        fit, wanted, held = self.fitted[key], dict(choice), dict(self.centre)
        if wanted.get(prior_grid.NOISE) != held.get(prior_grid.NOISE) and isinstance(fit.model, DCM):
            return None
        if not self.may_reduce or getattr(fit.model, "is_confined_to_modes", False):
            return None
        model = self.model(choice, key)
        prior = self._dcm_prior(model) if isinstance(model, DCM) else prior_of(model, fit.data)
        if (np.diag(prior.covariance) > np.diag(fit.prior.covariance)).any() or not fit.converged:
            return None
        estimate = reduce(fit, [prior])[0]
        shift = (estimate.posterior.vector - fit.posterior.vector)[fit.posterior.free]
        distance = shift @ np.linalg.lstsq(fit.posterior.covariance, shift)[0]
        return Outcome(estimate, is_reduced=True) if distance <= LARGEST_SHIFT**2 else None

    def _fit(self, starts: dict[tuple[Choice, Key], Fit]) -> dict[Choice, dict[Key, Fit]]:
        """Always to the mode: SPM's ascent stops where its path leaves it, which would blur small differences in F."""
        job = Job("mode", 1, 0, None)
        for (choice, key), start in starts.items():
            job.add_again((key, choice), self.model(choice, key), self.originals[key].data, start)
        fits, found, named = job.run_all(), dict[Choice, dict[Key, Fit]](), dict[Key, Fit]()
        for choice, key in starts:
            found.setdefault(choice, {})[key] = fits[key, choice]
            named[key[0], f"{key[1]} ({prior_grid.label(choice)})"] = fits[key, choice]
        warn_of_failures(Study(named))
        return found


def _outcomes(fits: Mapping[Key, Fit]) -> dict[Key, Outcome]:
    return {key: Outcome(Estimate(fit.prior, fit.posterior, fit.free_energy), False) for key, fit in fits.items()}
