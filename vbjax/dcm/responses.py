"""Behavioural DCM's responses: a choice is Bernoulli and a response time log-normal, each about its decision state."""

from typing import Any, NamedTuple

import numpy as np
from jax import Array
from scipy.special import expit, log_expit

from vbjax.core.arrays import Floats, pad, padded_size
from vbjax.core.errors import listed, some_of
from vbjax.core.noise import Precision
from vbjax.dcm.model import DCM
from vbjax.dcm.options import CHOICE
from vbjax.dcm.predictor import Report
from vbjax.dcm.recording import Recording
from vbjax.dcm.stepping import Stepper, Steps
from vbjax.inference.problem import Block, Linearisation, Prediction, Terms

LONGEST_RESPONSE_TIME = 60.0  # s; a typical one that is longer is in milliseconds


class Choices(NamedTuple):
    values: Any  # (choices, trials)
    observed: Any
    constant: Any  # turns the density of log response times into that of seconds

    @classmethod
    def of(cls, recording: Recording, count: int) -> "Choices":
        every = _padded(recording)
        return cls(
            np.nan_to_num(every[:count]), ~np.isnan(every[:count]), np.asarray(-np.nansum(np.log(every[count:])))
        )

    def log_likelihood(self, decisions: Array) -> Array:
        from vbjax.core.sources import Bernoulli  # brings in NumPyro, which other DCMs do without
        from vbjax.inference.user.deterministic import source_value

        return source_value(Bernoulli(), decisions[: len(self.values)], self.values, self.observed) + self.constant

    def terms(self, decisions: Array, slopes: Array) -> Terms:
        from vbjax.core.sources import Bernoulli
        from vbjax.inference.user.deterministic import source_terms

        count = len(self.values)
        found = source_terms(Bernoulli(), decisions[:count], slopes[:count], self.values, self.observed)
        return found._replace(value=found.value + self.constant)


def log_times(recording: Recording, count: int) -> Block:
    """The last `count` responses."""
    logs = np.log(_padded(recording)[-count:])
    return Block(np.nan_to_num(logs), ~np.isnan(logs), np.zeros((*logs.shape, 0)))


def _padded(recording: Recording) -> Floats:
    every = np.array(list(recording.responses.values()))
    shape = len(every), padded_size(every.shape[1])
    return np.where(pad(np.ones(every.shape, bool), shape), pad(every, shape), np.nan)


class Behavioural(NamedTuple):
    """Its design is the stepper's and the `Choices`."""

    stepper: Stepper

    def predict(self, coordinates: Array, design: tuple[Steps, Choices]) -> Prediction:
        report = self.stepper.predict(coordinates, design[0]).extras
        return Prediction(self._blocks(report), design[1].log_likelihood(report.responses), report)

    def linearise(self, coordinates: Array, design: tuple[Steps, Choices]) -> Linearisation:
        report, slopes = self.stepper.with_jacobian(coordinates, design[0])
        terms = design[1].terms(report.responses, slopes.responses)
        return Linearisation(self._blocks(report), self._blocks(slopes), (terms,), report)

    def report(self, coordinates: Array, covariance: Array, report: Report, design: Any) -> Report:
        return report

    def _blocks(self, report: Report) -> tuple[Array, ...]:
        scheme = self.stepper.scheme
        return (report.bold, report.responses[scheme.choices :])[: 1 + bool(scheme.response_times)]


def expected(model: DCM, recording: Recording, decisions: Floats) -> dict[str, Floats]:
    """From (responses, ..., padded trials): the probability of a 1, or the median time."""
    return {
        name: (expit if kind == CHOICE else np.exp)(own[..., : len(recording.response_onsets)])
        for (name, kind, _), own in zip(model.responses, decisions, strict=True)
    }


def fit_fields(model: DCM, recording: Recording, decisions: Floats, noise: dict[str, Precision]) -> dict[str, Any]:
    families, densities = {}, {}
    for (name, kind, _), own in zip(model.responses, decisions[:, : len(recording.response_onsets)], strict=True):
        values, families[name] = recording.responses[name], "bernoulli" if kind == CHOICE else "log_normal"
        if kind == CHOICE:
            densities[name] = log_expit((2 * values - 1) * own)
        else:
            precision, logs = noise[name].value, np.log(values)
            densities[name] = (np.log(precision / (2 * np.pi)) - precision * (logs - own) ** 2) / 2 - logs
    return {"families": families, "non_gaussian_log_likelihood": densities}


def require_onsets(model: DCM, recording: Recording) -> None:
    if not len(recording.response_onsets):
        raise ValueError(
            f"The model predicts {listed(model.response_names)}, but the data have no responses; give vb.dcm.prepare "
            "a table of them as responses=."
        )


def require_valid(model: DCM, recording: Recording) -> None:
    for name, kind, _ in model.responses:
        values = recording.responses[name]
        seen = values[~np.isnan(values)]
        if not len(seen):
            raise ValueError(f"The responses have no column {name!r}, or it is all missing.")
        if kind == CHOICE:
            if not np.isin(seen, (0, 1)).all():
                raise ValueError(f"The choice {name!r} must be 0 or 1, or NaN if missed; it holds {some_of(seen)}.")
        elif not (0 < seen.min() < seen.max() < np.inf and np.median(seen) < LONGEST_RESPONSE_TIME):
            raise ValueError(
                f"The response time {name!r} must be positive, in seconds and not constant, or NaN if missed; it runs "
                f"from {seen.min():g} to {seen.max():g}."
            )
