"""The structure of a DCM: which connections exist, under which equations and priors."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from vbjax.core.belief import Belief
from vbjax.core.errors import require_known, require_unique
from vbjax.core.noise import Precision
from vbjax.dcm import prior_changes, switches
from vbjax.dcm.options import OPTIONS, SPM_MODES, SPM_ORDER, as_fields, require_compatible
from vbjax.dcm.prior_changes import Change
from vbjax.dcm.prior_sets import DEFAULT_PRIORS
from vbjax.dcm.switches import ByName, Names, Switches, as_names


@dataclass(frozen=True, eq=False, repr=False, init=False)
class DCM:
    """A DCM for fMRI. By default it is the one-state bilinear model, dz/dt = (A + sum_k u_k B_k) z + C u / 16.

    Args:
        regions: their names, which are looked up in the data. Each has a self-connection.
        connections: such as "V1 -> V5" or "V1 <-> V5".
        drives: by input, the regions that it drives.
        modulations: by input, the connections that it changes. "V1 -> V1" is a self-connection.
        inputs: the order of the inputs in B and C; by default, as they first appear in the other arguments.
        gates: by region, the connections that its activity changes. This is nonlinear DCM.
        choices, response_times: by name in the data, the regions and inputs that inform it. This is behavioural DCM.
        two_state: gives each region an excitatory and an inhibitory population.
        stochastic: lets neural activity fluctuate at random.
        spectral: fits cross-spectra, as for resting state.
        frequencies: the range of those spectra, in Hz.
        order, shrinkage: under SPM's priors, the order of the autoregression that gives the spectra, and whether it has
            SPM's shrinkage prior or is fitted by least squares.
        integration: "bilinear" linearises the haemodynamics, as SPM does, and "full" integrates the Balloon model.
            "spm" differs from "bilinear" only with gates, and is the default there under SPM's priors.
        priors: "estimated_noise", or "spm" for SPM's model exactly. `with_priors` changes single ones.
        modes: in a network with more regions than this, the prior on A is confined to this many of the data's leading
            modes, as in SPM. None lifts the limit.
    """

    regions: Names | None  # None: those of the data, by position
    inputs: Names | None
    a: Switches  # [target, source]
    b: Switches  # [target, source, input]
    c: Switches  # [target, input]
    d: Switches | None = None  # [target, source, gating region]
    responses: tuple[tuple[str, str, Names], ...] = ()  # each one's name, its kind, and what informs it
    two_state: bool = False
    stochastic: bool = False
    spectral: bool = False
    order: int = SPM_ORDER
    frequencies: tuple[float, float] | None = None
    shrinkage: bool = True
    integration: str = "bilinear"
    priors: str = DEFAULT_PRIORS
    prior_changes: tuple[Change, ...] = ()
    modes: int | None = SPM_MODES
    # What an SPM file, or a group prior, may add.
    stored_prior: Belief | None = None
    stored_noise_prior: tuple[Precision, ...] | None = None

    def __init__(
        self,
        regions: Sequence[str],
        connections: Sequence[str] = (),
        drives: ByName | None = None,
        modulations: ByName | None = None,
        *,
        inputs: Sequence[str] | None = None,
        gates: ByName | None = None,
        **options: Any,
    ) -> None:
        regions, gates = as_names(regions), switches.by_name(gates, "gates")
        drives, modulations = switches.by_name(drives, "drives"), switches.by_name(modulations, "modulations")
        mentioned = tuple(dict.fromkeys([*drives, *modulations]))
        inputs = mentioned if inputs is None else as_names(inputs)
        require_known(mentioned, inputs, "input", "drives and modulations")
        require_known(gates, regions, "region", "gates")
        a = switches.connected(connections, regions)
        b = switches.changed(modulations, inputs, a, regions, "modulates")
        c = switches.members(drives, inputs, regions, "region", "drives").T
        d = switches.changed(gates, regions, a, regions, "gates") if any(gates.values()) else None
        self._set(regions=regions, inputs=inputs, a=a, b=b, c=c, d=d, **as_fields(**options))
        if not (c.any() or self.stochastic or self.spectral):
            raise ValueError(
                "No input drives any region, so the model predicts nothing; give drives={input: [region]}, or for "
                "resting state spectral=True."
            )

    @classmethod
    def from_matrices(
        cls,
        a: Any,
        b: Any = None,
        c: Any = None,
        d: Any = None,
        *,
        regions: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        **options: Any,
    ) -> "DCM":
        """From SPM's 0/1 matrices a[target, source], b[target, source, input], c[target, input] and d[target, source,
        gating region]. All but a may be None. The options are the constructor's.

        Without names, regions and inputs are those of the data, in order. As in SPM, a zero on a's diagonal fixes that
        self-connection at -0.5 Hz.
        """
        model = cls.__new__(cls)
        model._set(
            regions=None if regions is None else as_names(regions),
            inputs=() if b is None and c is None and inputs is None else None if inputs is None else as_names(inputs),
            **switches.from_matrices(a, b, c, d),
            **as_fields(**options),
        )
        return model

    def with_priors(
        self, priors: str | Mapping[str, Any] | None = None, changes: Mapping[str, Any] | None = None
    ) -> "DCM":
        """The same model under another prior set, or with single priors changed, or both.

        Args:
            priors: the name of a set. Earlier changes stay in force.
            changes: by class ("self_connections"), parameter ("B"), label ("A[V5,V1]") or pattern ("B[*,*,motion]"):
                a `vb.Normal`, a mapping with "mean" and "sd" or "variance", or a number, which fixes it.
        """
        if isinstance(priors, Mapping) and changes is None:
            priors, changes = None, priors
        added = prior_changes.parse({} if changes is None else changes)
        model = self.replace(priors=self.priors if priors is None else priors, prior_changes=self.prior_changes + added)
        if model.spectral and model.stored_prior is not None and model.priors != self.priors:
            # The power laws are a spectral model's noise, so they follow the set and not the file.
            model._set(stored_prior=prior_changes.with_power_laws(model.stored_prior, model.priors))
        if added and model.regions is not None and model.inputs is not None:
            from vbjax.dcm.priors import parameter_prior

            parameter_prior(model)  # refuse an unknown name where it is written
        return model

    def replace(self, **changes: Any) -> "DCM":
        require_known(changes, self.__dataclass_fields__, "field", "DCM.replace")
        if changes.get("stored_prior") is not None:  # a whole new prior overrules earlier changes to the parameters'
            changes.setdefault("prior_changes", tuple(filter(prior_changes.is_of_noise, self.prior_changes)))
        changed = copy.copy(self)
        changed._set(**changes)
        return changed

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)
        require_compatible(self)
        if self.integration == "spm" and self.d is None:
            self.__dict__["integration"] = "bilinear"
        for kind, names, count in ("region", self.regions, len(self.c)), ("input", self.inputs, self.c.shape[1]):
            require_unique(names or (), kind)
            if names is not None and len(names) != count:
                raise ValueError(f"The matrices have {count} {kind}s, but {len(names)} are named: {list(names)}.")
        require_unique(["bold", *{*self.names[0]} - {"bold"}, *self.response_names], "region and response")
        for name, _, informants in self.responses if self.regions and self.inputs else ():
            require_known(informants, [*self.names[0], *self.names[1]], "region or input", f"the response {name!r}")

    @property
    def variants(self) -> Names:
        """How the equations differ from the one-state bilinear model's."""
        chosen = self.spectral, self.stochastic, self.two_state, self.d is not None, self.integration == "full"
        return tuple(name for name, is_on in zip(OPTIONS, (*chosen, self.responses), strict=True) if is_on)

    @property
    def names(self) -> tuple[Names, Names]:
        """The regions and the inputs, numbered if they have no names."""
        regions = self.regions or tuple(f"region {index}" for index in range(len(self.c)))
        return regions, self.inputs or tuple(f"input {index}" for index in range(self.c.shape[1]))

    @property
    def response_names(self) -> Names:
        return tuple(name for name, _, _ in self.responses)

    @property
    def is_confined_to_modes(self) -> bool:
        return self.modes is not None and len(self.a) > self.modes

    @property
    def prior_description(self) -> str:
        notes = []
        if self.stored_prior is not None:
            notes.append("its own parameter priors")
        if self.stored_noise_prior is not None and self.priors == "spm":
            notes.append("its own noise prior")
        notes += map(prior_changes.describe, self.prior_changes)
        if self.is_confined_to_modes:
            notes.append(f"A confined to {self.modes} modes")
        return f"{self.priors} ({'; '.join(notes)})" if notes else self.priors

    def __repr__(self) -> str:
        regions, inputs = self.names

        def arrows(chosen: Switches) -> str:
            return ", ".join(f"{regions[source]} -> {regions[target]}" for source, target in np.argwhere(chosen.T))

        kind = ", ".join(self.variants + ("integrated as in SPM",) * (self.integration == "spm"))
        lines = [f"DCM{f' ({kind})' * bool(kind)} of {', '.join(regions)}; priors: {self.prior_description}"]
        lines.append(f"  connections: {arrows(self.a & ~np.eye(len(regions), dtype=bool)) or 'none'}")
        for index, name in enumerate(inputs):
            if self.c[:, index].any():
                lines.append(f"  {name} drives {', '.join(np.compress(self.c[:, index], regions))}")
            if self.b[..., index].any():
                lines.append(f"  {name} modulates {arrows(self.b[..., index])}")
        for index, name in enumerate(regions):
            if self.d is not None and self.d[..., index].any():
                lines.append(f"  {name} gates {arrows(self.d[..., index])}")
        lines += [f"  {name} is informed by {', '.join(own) or 'nothing'}" for name, _, own in self.responses]
        return "\n".join(lines)
