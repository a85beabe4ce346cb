"""Which predictor and design serve each variant of task DCM, and which part of the data a model covers."""

from typing import Any, NamedTuple

from vbjax.core.belief import Layout
from vbjax.dcm import runs
from vbjax.dcm.model import DCM
from vbjax.dcm.network import Network
from vbjax.dcm.options import CHOICE
from vbjax.dcm.predictor import Bilinear, Design
from vbjax.dcm.recording import Recording
from vbjax.dcm.stepping import Scheme, Stepper, Steps
from vbjax.inference.problem import Axes


class Dynamics(NamedTuple):
    """What decides a model's equations, apart from its parameters."""

    two_state: bool
    scheme: Scheme | None  # None where exact propagators serve

    @classmethod
    def of(cls, model: DCM) -> "Dynamics":
        if model.d is None and model.integration == "bilinear" and not model.responses:
            return cls(model.two_state, None)
        choices = sum(kind == CHOICE for _, kind, _ in model.responses)
        return cls(model.two_state, Scheme(model.integration, choices, len(model.responses) - choices))

    def predictor(self, layout: Layout, axes: Axes) -> Any:
        network = Network.of(layout, axes, self.two_state)
        return Bilinear.of(network) if self.scheme is None else Stepper.of(network, layout, axes, self.scheme)

    def design(self, recording: Recording) -> Any:
        return Design.of(recording) if self.scheme is None else Steps.of(recording, self.scheme.integration)


def as_recording(data: Any) -> Recording:
    if data is None:
        raise ValueError("There are no data: the file holds only a model, as a template does.")
    if isinstance(data, list | tuple):
        return runs.join(data)
    if not isinstance(data, Recording):
        raise TypeError(f"A DCM needs data from vb.dcm.prepare or a reader in vb.io; got {type(data).__name__}.")
    return data


def named(model: DCM, regions: tuple[str, ...], inputs: tuple[str, ...]) -> DCM:
    """The model, taking from the data any names that it lacks."""
    if model.regions is not None and model.inputs is not None:
        return model
    inputs = inputs if model.inputs is None else model.inputs
    if (len(model.regions or regions), len(inputs)) != model.c.shape:
        raise ValueError(
            f"The model has {len(model.c)} regions and {model.c.shape[1]} inputs, but the data have the regions "
            f"{list(regions)} and the inputs {list(inputs)}; give from_matrices the names to use."
        )
    return model.replace(regions=model.regions or regions, inputs=inputs)
