"""The structure of a DCM: which connections exist, and under which priors."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vbjax.core.arrays import as_floats, frozen
from vbjax.core.belief import Belief
from vbjax.core.errors import require_known, require_unique
from vbjax.core.noise import Precision

PRIOR_SETS = ("estimated_noise", "spm")
SPM_MODES = 8
ARROW = re.compile(r"\s*(<->|->|<-)\s*")


@dataclass(frozen=True, eq=False, repr=False, init=False)
class DCM:
    """The one-state bilinear DCM for task fMRI: dz/dt = (A + sum_k u_k B_k) z + C u / 16.

    Args:
        regions: their names, which are looked up in the data. Each has a self-connection.
        connections: such as "V1 -> V5" or "V1 <-> V5".
        drives: by input, the regions that it drives.
        modulations: by input, the connections that it changes. "V1 -> V1" is a self-connection.
        inputs: the order of the inputs in B and C; by default, as they first appear in `drives` and `modulations`.
        priors: "estimated_noise", or "spm" for SPM's model exactly.
        modes: in a network with more regions than this, the prior on A is confined to this many of the data's leading
            modes, as in SPM. None lifts the limit.
    """

    regions: tuple[str, ...] | None  # None: those of the data, by position
    inputs: tuple[str, ...] | None
    a: NDArray[np.bool_]  # [target, source]
    b: NDArray[np.bool_]  # [target, source, input]
    c: NDArray[np.bool_]  # [target, input]
    priors: str = "estimated_noise"
    modes: int | None = SPM_MODES
    # What an SPM file, or a group prior, may add.
    stored_prior: Belief | None = None
    stored_noise_prior: tuple[Precision, ...] | None = None
    stochastic: bool = False

    def __init__(
        self,
        regions: Sequence[str],
        connections: Sequence[str] = (),
        drives: Mapping[str, Sequence[str]] | None = None,
        modulations: Mapping[str, Sequence[str]] | None = None,
        *,
        inputs: Sequence[str] | None = None,
        priors: str = "estimated_noise",
        modes: int | None = SPM_MODES,
    ) -> None:
        drives, modulations = ({str(name): own for name, own in (part or {}).items()} for part in (drives, modulations))
        regions = _names(regions)
        mentioned = tuple(dict.fromkeys([*drives, *modulations]))
        inputs = mentioned if inputs is None else _names(inputs)
        require_known(mentioned, inputs, "input", "drives and modulations")
        a = np.eye(len(regions), dtype=bool)
        b, c = np.zeros((*a.shape, len(inputs)), bool), np.zeros((len(a), len(inputs)), bool)
        for target, source in _pairs(connections, regions):
            a[target, source] = True
        for name, driven in drives.items():
            require_known(_names(driven), regions, "region", f"the drives of {name!r}")
            c[[regions.index(region) for region in _names(driven)], inputs.index(name)] = True
        for name, changed in modulations.items():
            for target, source in _pairs(changed, regions):
                if not a[target, source]:
                    arrow = f"{regions[source]} -> {regions[target]}"
                    raise ValueError(f"{name!r} modulates {arrow!r}, which is not among the connections.")
                b[target, source, inputs.index(name)] = True
        if not c.any():
            raise ValueError(
                "No input drives any region, so the model predicts nothing; give drives={input: [region]}."
            )
        self._set(regions=regions, inputs=inputs, a=frozen(a), b=frozen(b), c=frozen(c), priors=priors, modes=modes)

    @classmethod
    def from_matrices(
        cls,
        a: Any,
        b: Any,
        c: Any,
        *,
        regions: Sequence[str] | None = None,
        inputs: Sequence[str] | None = None,
        priors: str = "estimated_noise",
        modes: int | None = SPM_MODES,
    ) -> "DCM":
        """From SPM's 0/1 matrices a[target, source], b[target, source, input] (or None) and c[target, input].

        Without names, regions and inputs are those of the data, in order. As in SPM, a zero on a's diagonal fixes that
        self-connection at -0.5 Hz.
        """
        a, c = as_floats(a, "a"), as_floats(c, "c")
        if a.ndim != 2 or a.shape[0] != a.shape[1]:
            raise ValueError(f"a has shape {a.shape}; expected (regions, regions).")
        c = c[:, None] if c.ndim == 1 else c
        if c.ndim != 2 or len(c) != len(a):
            raise ValueError(f"c has shape {c.shape}; expected ({len(a)}, inputs).")
        expected = (*a.shape, c.shape[1])
        b = np.zeros(expected) if b is None else np.atleast_3d(as_floats(b, "b"))
        if b.shape != expected:
            raise ValueError(f"b has shape {b.shape}; expected {expected}, as [target, source, input].")
        switches = {"a": a, "b": b, "c": c}
        for name, values in switches.items():
            if not np.isin(values, (0, 1)).all():
                raise ValueError(f"{name} must hold only 0 and 1; it holds {np.setdiff1d(values, (0, 1))[:3]}.")
        names = {
            key: None if given is None else _names(given) for key, given in (("regions", regions), ("inputs", inputs))
        }
        model = cls.__new__(cls)
        model._set(
            priors=priors, modes=modes, **names, **{name: frozen(values > 0) for name, values in switches.items()}
        )
        return model

    def with_priors(self, priors: str) -> "DCM":
        """The same model under the other prior set. The sets differ in the noise alone."""
        return self.replace(priors=priors)

    def replace(self, **changes: Any) -> "DCM":
        require_known(changes, self.__dataclass_fields__, "field", "DCM.replace")
        changed = copy.copy(self)
        changed._set(**changes)
        return changed

    def _set(self, **fields: Any) -> None:
        self.__dict__.update(fields)
        require_known([self.priors], PRIOR_SETS, "prior set", "priors")
        if self.modes is not None and self.modes < 1:
            raise ValueError(f"modes must be at least 1, or None; got {self.modes}.")
        for kind, names, count in ("region", self.regions, len(self.c)), ("input", self.inputs, self.c.shape[1]):
            require_unique(names or (), kind)
            if names is not None and len(names) != count:
                raise ValueError(f"The matrices have {count} {kind}s, but {len(names)} are named: {list(names)}.")

    @property
    def names(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The regions and the inputs, numbered if they have no names."""
        regions = self.regions or tuple(f"region {index}" for index in range(len(self.c)))
        return regions, self.inputs or tuple(f"input {index}" for index in range(self.c.shape[1]))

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
        if self.is_confined_to_modes:
            notes.append(f"A confined to {self.modes} modes")
        return f"{self.priors} ({'; '.join(notes)})" if notes else self.priors

    def __repr__(self) -> str:
        regions, inputs = self.names

        def arrows(switches: NDArray[np.bool_]) -> str:
            return ", ".join(f"{regions[source]} -> {regions[target]}" for source, target in np.argwhere(switches.T))

        lines = [
            f"{'Stochastic ' if self.stochastic else ''}DCM of {', '.join(regions)}; priors: {self.prior_description}"
        ]
        lines.append(f"  connections: {arrows(self.a & ~np.eye(len(regions), dtype=bool)) or 'none'}")
        for index, name in enumerate(inputs):
            if self.c[:, index].any():
                lines.append(f"  {name} drives {', '.join(np.compress(self.c[:, index], regions))}")
            if self.b[..., index].any():
                lines.append(f"  {name} modulates {arrows(self.b[..., index])}")
        return "\n".join(lines)


def _names(names: Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(map(str, names))


def _pairs(connections: Sequence[str], regions: tuple[str, ...]) -> Iterator[tuple[int, int]]:
    """The (target, source) of each arrow. Arrows may be chained, as in "A -> B -> C"."""
    for text in _names(connections):
        parts = ARROW.split(text.strip())
        if len(parts) == 1:
            raise ValueError(f"Cannot read the connection {text!r}; write 'source -> target' or 'one <-> other'.")
        require_known(parts[::2], regions, "region", repr(text))
        for (left, right), arrow in zip(pairwise(map(regions.index, parts[::2])), parts[1::2], strict=True):
            if arrow.endswith(">"):
                yield right, left
            if arrow.startswith("<"):
                yield left, right
