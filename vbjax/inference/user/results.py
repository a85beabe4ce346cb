"""A `vb.Model`'s fit, from the report of its last point."""

from typing import Any

import numpy as np

from vbjax.core.arrays import Floats
from vbjax.core.data import Data
from vbjax.core.errors import listed
from vbjax.core.fit import Fit, Status
from vbjax.core.model import Model
from vbjax.core.noise import Precision
from vbjax.inference.user.design import end_to_end, missing
from vbjax.inference.user.functions import Frozen
from vbjax.inference.user.steps import Report


def finish(
    model: Model,
    data: Data,
    frozen: Frozen,
    priors: dict[str, Precision],
    held_steps: int,
    report: Report,
    **fields: Any,
) -> Fit:
    def joined(padded: Any) -> Any:
        return None if padded is None else end_to_end(padded, data)

    require_indices_in_range(joined(report.bad_index), frozen, data)
    prediction = dict(zip(model.sources, map(joined, report.expectations), strict=True))
    log_likelihood = {name: joined(values) for name, values in report.log_likelihoods.items()}
    states, lagged = joined(report.states), joined(report.lagged_state_covariance)
    if fields["status"] is Status.FAILED:
        fields["reason"] = (
            _failure(data, frozen, prediction, log_likelihood, states)
            or _steep(report, model, data)
            or fields["reason"]
        )
    if model.state_noise_prior is not None:
        logs = zip(
            *(part + 0 * fields["free_energy"] for part in report.log_precisions), strict=True
        )  # NaN if it failed
        *by_source, of_states = (Precision("log_normal", (float(mean), float(variance))) for mean, variance in logs)
        found = dict(zip(model.sources, by_source, strict=True))
        fields["noise"] = {name: prior if prior.family == "fixed" else found[name] for name, prior in priors.items()}
        fields["state_noise"] = model.state_noise_prior if model.state_noise_prior.family == "fixed" else of_states
        lagged = lagged.copy()
        lagged[[run.stop - 1 for run in data.run_slices]] = np.nan  # a run's last state has no successor
        lagged = lagged[:-1]
    fields["noise_prior"] = priors
    return Fit(
        model=model,
        recipe=model.recipe,
        data=data,
        prediction=prediction,
        prediction_sd=dict(zip(model.sources, map(joined, report.expectation_sds), strict=True)),
        families={name: model.sources[name].family for name in log_likelihood},
        non_gaussian_log_likelihood=log_likelihood,
        states=states,
        state_sd=joined(report.state_sd),
        state_covariance=joined(report.state_covariance),
        lagged_state_covariance=lagged,
        state_noise_prior=model.state_noise_prior,
        held_steps=int(held_steps),
        non_gaussian_priors=tuple(model.converted_priors.densities),
        **fields,
    )


def place(step: int, data: Data) -> str:
    for number, run in enumerate(data.run_slices if data.run_lengths else ()):
        if step < run.stop:
            return f"step {step - run.start} of run {number}"
    return f"step {step}"


def require_indices_in_range(is_bad: Any, frozen: Frozen, data: Data) -> None:
    if is_bad.any():
        step, arrays = int(is_bad.argmax()), data.inputs | data.observations
        read = sorted((frozen.read_by_observe | frozen.read_by_evolve | frozen.read_by_feedback) & arrays.keys())
        values = ", ".join(f"{name} = {arrays[name][step]}" for name in read)
        raise ValueError(f"The model uses an index out of range at {place(step, data)} ({values}); indices start at 0.")


def _is_seen(data: Data, source: str) -> Any:
    return ~np.isnan(data.observations[source]).reshape(data.steps, -1).all(axis=1)


def _failure(
    data: Data, frozen: Frozen, prediction: dict[str, Floats], log_likelihood: dict[str, Floats], states: Any
) -> str | None:
    """The first thing that is not finite."""
    found = []
    if states is not None and len(bad := np.argwhere(~np.isfinite(states))):
        found.append((bad[0, 0], "the state"))
    for name, predicted in prediction.items():
        is_seen = _is_seen(data, name)
        if len(bad := np.argwhere(~np.isfinite(predicted).reshape(data.steps, -1) & is_seen[:, None])):
            found.append((bad[0, 0], f"the prediction of {name!r}"))
        if name in log_likelihood and len(bad := np.argwhere(np.isinf(log_likelihood[name]))):
            found.append((bad[0, 0], f"the log likelihood of {name!r}"))
    if not found:
        return None
    step, what = min(found, key=lambda item: item[0])
    gaps = sorted(name for name in frozen.read_by_observe if missing(data.inputs[name])[step])
    cause = f"the input {listed(gaps)} is missing there" if gaps else "the model overflows or is undefined there"
    timed = [name for name, source in frozen.functions.sources if source.family == "wiener"]
    if not gaps and any(np.isinf(log_likelihood[name][step]).any() for name in timed):
        cause = "the response may be faster than the non-decision time; give a lower start=, or add a lapse"
    return f"At the starting point {what} is not finite at {place(step, data)}: {cause}."


def _steep(report: Report, model: Model, data: Data) -> str | None:
    for name, is_steep in zip(model.sources, report.is_steep, strict=True):
        is_seen = _is_seen(data, name)
        if len(bad := np.flatnonzero(end_to_end(is_steep, data) & is_seen)):
            return (
                f"At the starting point the derivative of {name!r} is not finite at {place(bad[0], data)}, as for a "
                "root or a power of zero, or for an undefined value in the unused branch of jnp.where."
            )
    return None
