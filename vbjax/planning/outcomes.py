"""Fits to simulated subjects, and the count of what went wrong."""

import warnings
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.belief import Belief
from vbjax.core.data import Data
from vbjax.core.errors import FitWarning, require_count
from vbjax.core.fit import Fit, Status
from vbjax.core.study import Study
from vbjax.group.estimates import same_link
from vbjax.group.evidences import require_comparable
from vbjax.planning.populations import FIT_OPTIONS, Population
from vbjax.workflow.families import for_prepared_data
from vbjax.workflow.fitting import fit_many
from vbjax.workflow.reopening import require_laplace
from vbjax.workflow.vectors import natural


def fitted(models: Mapping[Any, Any], data: list[Data], options: Mapping[str, Any]) -> Study:
    """A fit that does not converge counts like the rest, as it would in a real study. Plans report how many did not."""
    for model in models.values():
        require_laplace(model, "Planning")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FitWarning)
        settings = {name: options[name] for name in options if name in FIT_OPTIONS}
        study = fit_many({name: for_prepared_data(model) for name, model in models.items()}, data, **settings)
    for subject in study.subjects:
        if all(has_answer(study.entries[subject, name]) for name in models):
            require_comparable({name: study[subject, name] for name in models})
            break  # that follows from the models, so one subject shows it
    return study


def has_answer(entry: Any) -> bool:
    return isinstance(entry, Fit) and entry.status is not Status.FAILED


class Tally(NamedTuple):
    """What went wrong along the way."""

    fits: int = 0
    failed: int = 0
    unconverged: int = 0
    redrawn: int = 0

    def including(self, study: Study, redrawn: int) -> "Tally":
        entries = list(study.entries.values())
        answers = [entry for entry in entries if has_answer(entry)]
        if not answers:
            raise ValueError(f"No simulated data set could be fitted. {next(iter(study.failures.values()))}")
        unconverged = sum(not fit.converged for fit in answers)  # type: ignore[union-attr]
        return Tally(*map(int, np.add(self, (len(entries), len(entries) - len(answers), unconverged, redrawn))))

    def __str__(self) -> str:
        counts = f"{self.fits} fits: {self.failed} failed and {self.unconverged} did not converge."
        return counts + redrawn_note(self.redrawn)


def redrawn_note(count: int) -> str:
    return f" {count} draws were replaced, as the model was unstable or undefined there." if count else ""


def share_error(hits: Any, count: Any) -> Any:
    """The Monte Carlo error of a share: its standard deviation under Jeffreys's prior, which is not 0 at 0 or 1."""
    share = (hits + 0.5) / (count + 1)
    return np.sqrt(share * (1 - share) / (count + 2))


class Estimates(NamedTuple):
    """One model's fits to simulated subjects, beside the truth. Failed fits are left out."""

    prior: Belief
    truths: Floats
    posteriors: list[Belief]
    subjects: list[int]
    study: Study
    tally: Tally

    @classmethod
    def run(
        cls, model: Any, source: Population, count: int, seed: int, options: Mapping[str, Any], with_noise: bool
    ) -> "Estimates":
        require_count("count", count, 10)
        cohort = source.draw(count, np.random.default_rng(seed), with_noise=with_noise)
        study = fitted({"model": model}, cohort.data, options)
        tally = Tally().including(study, cohort.redrawn)
        subjects = [subject for subject in range(count) if has_answer(study.entries[subject, "model"])]
        prior, theirs = study[subjects[0], "model"].prior, source.prior.layout
        if not len(prior.free):
            raise ValueError("The model fixes every parameter, so there is nothing to recover.")
        if prior.layout.shapes != theirs.shapes:
            raise ValueError(f"The generator has the parameters {theirs.shapes}, and the model {prior.layout.shapes}.")
        truths = translated(cohort.vectors[subjects], source.prior, prior)
        return cls(prior, truths, [study[subject, "model"].posterior for subject in subjects], subjects, study, tally)


def translated(vectors: Floats, source: Belief, wanted: Belief) -> Floats:
    """Into another model's unconstrained space. Its order and links may differ."""
    values, parts = natural(source, vectors), []
    for name in wanted.layout.shapes:
        link, same = wanted.layout.link(name), vectors[:, source.layout.slices[name]]
        parts.append(same if same_link(link, source.layout.link(name)) else link.inverse(values[name]))
    found = np.concatenate([np.reshape(part, (len(vectors), -1)) for part in parts], axis=1)
    if not np.isfinite(found[:, wanted.free]).all():
        raise ValueError("The generator draws values that lie outside the range of the model's priors.")
    return found
