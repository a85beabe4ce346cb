"""A model and a design, prepared once to give many data sets. One that cannot be drawn is the error in its place."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from vbjax.core.arrays import Floats, Integers
from vbjax.core.belief import Belief
from vbjax.core.data import Data
from vbjax.core.draws import ByName, given_sd, with_gaps_of
from vbjax.core.errors import listed
from vbjax.dcm import simulation as dcm_simulation
from vbjax.dcm.noise import NoiseModel
from vbjax.dcm.options import CHOICE
from vbjax.dcm.variants import as_recording, named
from vbjax.workflow.families import is_dcm, prior_of
from vbjax.workflow.vectors import gaussian_draws, precision_draws

Feedback = Callable[[Mapping[str, Any], Any], Mapping[str, Any]] | None


class Options(NamedTuple):
    """Those of `vb.simulate`."""

    precision: ByName = None
    state_precision: float | None = None
    snr: float | None = None
    autocorrelation: Any = None
    feedback: Feedback = None
    replay: bool = False


def simulator(model: Any, design: Any, options: Options) -> Any:
    return (DCMSimulator if is_dcm(model) else UserSimulator)(model, design, options)


class UserSimulator:
    def __init__(self, model: Any, design: Any, options: Options) -> None:
        from vbjax.inference.user import design as designs
        from vbjax.inference.user.simulation import frozen_for

        if options.snr is not None or options.autocorrelation is not None:
            raise ValueError("snr and autocorrelation are for a DCM; give this model's noise as precision.")
        self.model, self.design = model, designs.prepared(model, design)
        self.frozen = frozen_for(model, self.design, options.feedback)
        self.prior = prior_of(model, self.design)
        if not options.replay:
            self._warn_of_replay()
        gaussians = {name: source for name, source in model.sources.items() if source.family == "gaussian"}
        sds = given_sd(options.precision, list(gaussians), "Gaussian source")
        state_precision = options.state_precision
        # By source and then for the states: the stated prior of the noise, where no size is given for it.
        self.stated = [
            None if name in sds else getattr(own, "stated_prior", None) for name, own in model.sources.items()
        ]
        for name in gaussians.keys() - sds.keys():
            if gaussians[name].stated_prior is None and name not in self.design.observations:
                raise ValueError(f"The noise of {name!r} has no scale; give a precision to simulate it with.")
            sds[name] = gaussians[name].prior(name, self.design.observations.get(name)).value ** -0.5
        self.stated.append(model.state_noise_prior if state_precision is None else None)
        if state_precision is None:
            state_precision = np.inf if model.state_noise_prior is None else model.state_noise_prior.value
        state_sd = given_sd(state_precision, ["state"], "state")["state"]
        self.sds = np.array([*(sds.get(name, 1.0) for name in model.sources), state_sd])

    @property
    def classes(self) -> dict[str, int]:
        """Of the sources that are choices."""
        families = {name: source.family for name, source in self.model.sources.items()}
        return {
            name: 2 if family == "bernoulli" else self.frozen.shapes[name][-1]
            for name, family in families.items()
            if family in ("bernoulli", "categorical")
        }

    def one(self, parameters: Mapping[str, Any], seed: int) -> Data:
        (found,) = self._draw(complete_vector(self.prior, parameters)[None], self.sds[None], np.array([seed]))
        if isinstance(found, ValueError):
            raise found
        return found

    def many(self, vectors: Floats, random: np.random.Generator, with_noise: bool) -> list[Data | ValueError]:
        sds = np.tile(self.sds, (len(vectors), 1))
        for column, prior in enumerate(self.stated if with_noise else ()):
            if prior is not None:
                sds[:, column] = precision_draws(prior, (len(vectors),), random) ** -0.5
        return self._draw(vectors, sds, random.integers(2**62, size=len(vectors)))

    def _draw(self, vectors: Floats, sds: Floats, seeds: Integers) -> list[Data | ValueError]:
        from vbjax.inference.user.simulation import draw

        template, found = self.design, list[Data | ValueError]()
        # Drawn choices are indices already, even if one option was never chosen.
        coding = dict.fromkeys(self.model.sources, "") | template.coding if self.model.prepare else {}
        for drawn, fed in draw(self.model, self.frozen, vectors, template, sds, seeds):
            try:
                seen = {name: with_gaps_of(own, template.observations.get(name), name) for name, own in drawn.items()}
                new = Data(seen, fed)
                found.append(
                    new.replace(inputs=template.inputs | new.inputs, run_lengths=template.run_lengths, coding=coding)
                )
            except ValueError as error:
                found.append(error)
        return found

    def _warn_of_replay(self) -> None:
        read, sources = self.frozen.read_by_evolve, self.model.sources
        chooses = any(sources[name].family != "gaussian" for name in read & sources.keys())
        if chooses and (replayed := read & self.design.inputs.keys()) and read.isdisjoint(self.frozen.feedback_names):
            warnings.warn(
                f"The model makes new choices, but the input {listed(sorted(replayed))} is replayed from the data. "
                "If it depends on the choice, as a reward does, return it from a feedback function; if not, pass "
                "replay=True.",
                stacklevel=5,
            )


def complete_vector(prior: Belief, parameters: Mapping[str, Any]) -> Floats:
    vector = prior.vector_with(parameters, "parameters")
    if absent := [name for name, sd in prior.sd.items() if sd.any() and name not in parameters]:
        raise ValueError(f"parameters has no value for {listed(absent)}.")
    return vector


class DCMSimulator:
    def __init__(self, model: Any, design: Any, options: Options) -> None:
        if options.feedback is not None:
            raise ValueError("A DCM takes no feedback.")
        self.given, self.design = design, as_recording(design)
        self.model = named(model, self.design.regions, tuple(self.design.inputs))
        self.prior = prior_of(self.model, self.design)
        self.classes = {name: 2 for name, kind, _ in model.responses if kind == CHOICE}
        self.noise = {
            name: getattr(options, name) for name in ("precision", "state_precision", "snr", "autocorrelation")
        }

    def one(self, parameters: Mapping[str, Any], seed: int) -> Any:
        return dcm_simulation.simulate(self.model, parameters, self.given, seed, **self.noise)

    def many(self, vectors: Floats, random: np.random.Generator, with_noise: bool) -> list[Data | ValueError]:
        found = list[Data | ValueError]()
        for vector in vectors:
            noise = self.noise | (self._drawn_noise(random) if with_noise and not self.model.spectral else {})
            try:
                with np.errstate(all="ignore"):
                    parameters, seed = self.prior.layout.split(vector), int(random.integers(2**31))
                    found.append(dcm_simulation.simulate(self.model, parameters, self.design, seed, **noise))
            except ValueError as error:
                found.append(error)
        return found

    def _drawn_noise(self, random: np.random.Generator) -> dict[str, Any]:
        """From the priors that do not depend on the data, for what was not given."""
        noise_model, drawn = NoiseModel.of(self.model)._replace(response_times=()), dict[str, Any]()
        if self.noise["autocorrelation"] is None and (prior := noise_model.autocorrelation()):
            drawn["autocorrelation"] = np.tanh(gaussian_draws(prior, (), random))
        if self.noise["precision"] is None and self.noise["snr"] is None and self.model.priors == "spm":
            stated = noise_model.precisions(self.design.select(*self.model.names))
            drawn["precision"] = {name: precision_draws(own, (), random) for name, own in stated.items()}
        return drawn
