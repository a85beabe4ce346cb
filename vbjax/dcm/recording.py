"""The data of an fMRI run, or of several, ready for a DCM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from vbjax.core.arrays import Floats, as_floats, frozen
from vbjax.core.data import Data
from vbjax.core.errors import listed, require_known, require_unique
from vbjax.dcm.equations import FIELDS, SPM_ECHO_TIME, SPM_FIELD_STRENGTH, scanner_constants

SOURCE = "bold"
LARGEST_RANGE = 4.0  # per cent signal change
LONGEST_TR, LONGEST_ECHO_TIME = 30.0, 0.2  # s; anything longer is in milliseconds
LENGTH_MISMATCH, FIELD_MISMATCH = 0.1, 0.05


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Recording(Data):
    """Regional series with their inputs and timing. Make one with `prepare`, `design` or a reader in `vb.io`.

    `observations["bold"]` is (scans, regions) as it is fitted, after centring and multiplying by `scale`.
    Any other observations are responses, with one value per onset. Each of `inputs` has one value per `bin_width`
    seconds. Runs that restart from rest have `run_lengths`, in scans.
    """

    regions: tuple[str, ...]
    tr: float
    bin_width: float
    delays: Floats  # when in each scan each region is sampled, in seconds
    confounds: Floats  # (scans, confounds); block diagonal over runs
    scale: float = 1.0
    centred_inputs: bool = False
    echo_time: float | None = None  # None stands for SPM's constant
    field_strength: float | None = None  # likewise
    input_means: dict[str, float] = field(default_factory=dict)  # what centring took away
    response_onsets: Floats = field(default_factory=lambda: np.zeros(0))  # seconds from the start of their run
    run_bins: tuple[int, ...] = ()
    run_trials: tuple[int, ...] = ()

    @classmethod
    def build(
        cls,
        bold: Floats,
        inputs: Mapping[str, Floats],
        *,
        regions: Sequence[str],
        tr: float,
        bin_width: float,
        delays: Any,
        confounds: Floats,
        centre_inputs: bool,
        echo_time: float | None = None,
        field_strength: float | None = None,
        scale: float = 1.0,
        rescale: bool = True,
    ) -> "Recording":
        """Check the parts, centre each series, and shrink all alike if their joint range passes 4, as SPM does."""
        require_unique(regions, "region")
        check_timing(tr, echo_time)
        columns = np.column_stack([*inputs.values()] or [np.zeros((0, 0))])
        for what, values, names in ("Region", bold, regions), ("Input", columns, inputs):
            if len(bad := np.argwhere(np.isinf(values) if what == "Region" else ~np.isfinite(values))):
                raise ValueError(f"{what} {list(names)[bad[0, 1]]!r} is not finite in row {bad[0, 0]}.")
        if len(confounds) != len(bold):
            raise ValueError(f"The confounds have {len(confounds)} rows, but there are {len(bold)} scans.")
        if len(bad := np.argwhere(~np.isfinite(confounds))):
            raise ValueError(f"Confound {bad[0, 1]} is not finite in row {bad[0, 0]}.")
        duration, covered = len(bold) * tr, len(columns) * bin_width
        if inputs and not abs(covered - duration) <= LENGTH_MISMATCH * duration:
            raise ValueError(f"The inputs cover {covered:g} s, but {len(bold)} scans of {tr:g} s take {duration:g} s.")
        delays = as_floats(delays, "The slice times").ravel()
        if delays.size not in (1, len(regions)) or not ((delays >= 0) & (delays <= tr + bin_width / 4)).all():
            raise ValueError(f"Each of the {len(regions)} regions needs a slice time from 0 to {tr:g} s; got {delays}.")

        factor = 1.0
        if rescale and not np.isnan(bold).all():
            bold = bold - np.nansum(bold, axis=0) / np.maximum(np.sum(~np.isnan(bold), axis=0), 1)
            factor = shrinkage(bold)
        means = {name: float(values.mean()) for name, values in inputs.items() if centre_inputs}
        return cls(
            observations={SOURCE: frozen(bold * factor)},
            inputs={name: frozen(values - means.get(name, 0)) for name, values in inputs.items()},
            input_means=means,
            regions=tuple(regions),
            tr=float(tr),
            bin_width=float(bin_width),
            delays=frozen(np.resize(delays, len(regions))),
            confounds=frozen(confounds.copy()),
            scale=scale * factor,
            centred_inputs=centre_inputs,
            echo_time=None if echo_time is None else float(echo_time),
            field_strength=None if field_strength is None else _nominal_field(field_strength),
        )

    @property
    def bold(self) -> Floats:
        return self.observations[SOURCE]

    def replace(self, **fields: Any) -> Self:
        return replace(self, **fields)  # afresh, since `adjusted_bold` is cached

    def _identity(self) -> list[Floats]:
        # The same data, whichever order a model lists them in.
        return [self.bold[:, np.argsort(self.regions)], *(values for _, values in sorted(self.responses.items()))]

    @property
    def responses(self) -> dict[str, Floats]:
        return {name: values for name, values in self.observations.items() if name != SOURCE}

    @property
    def bins(self) -> int:
        return len(next(iter(self.inputs.values()))) if self.inputs else self.steps * round(self.tr / self.bin_width)

    @property
    def input_matrix(self) -> Floats:
        """(bins, inputs)"""
        return np.column_stack([*self.inputs.values()] or [np.zeros((self.bins, 0))])

    def uncentred(self, name: str) -> Floats:
        """An input as it was given; zero if there is none of that name."""
        return self.inputs.get(name, np.zeros(self.bins)) + self.input_means.get(name, 0.0)

    @property
    def scanner(self) -> Floats:
        return scanner_constants(self.echo_time, self.field_strength)

    @cached_property
    def adjusted_bold(self) -> Floats:
        return self.without_confounds(self.bold)

    def without_confounds(self, series: Floats) -> Floats:
        """What least squares on the confounds leaves of each column. Gaps stay gaps."""
        return np.concatenate([_residuals(series[run], self.confounds[run]) for run in self.run_slices])

    def select(self, regions: Sequence[str], inputs: Sequence[str], responses: Sequence[str] = ()) -> "Recording":
        """These regions, inputs and responses, in this order. A response that the data lack is all missing."""
        require_known(regions, self.regions, "region", "the model")
        require_known(inputs, self.inputs, "input", "the model")
        if tuple(regions) == self.regions and (list(inputs), list(responses)) == (
            list(self.inputs),
            list(self.responses),
        ):
            return self
        columns = [self.regions.index(region) for region in regions]
        bold, scale = self.bold[:, columns], self.scale
        if scale != 1 and len(columns) < len(self.regions):  # a region that is left out must not set the scale
            scale = shrinkage(bold / self.scale)
            bold = bold * (scale / self.scale)
        absent = np.full(len(self.response_onsets), np.nan)
        return replace(
            self,
            scale=scale,
            observations={SOURCE: frozen(bold)} | {name: self.responses.get(name, absent) for name in responses},
            inputs={name: self.inputs[name] for name in inputs},
            input_means={name: mean for name, mean in self.input_means.items() if name in inputs},
            regions=tuple(regions),
            delays=self.delays[columns],
        )

    def require_signal(self) -> None:
        """Raise unless every region has something to explain."""
        for region, series, adjusted in zip(self.regions, self.bold.T, self.adjusted_bold.T, strict=True):
            observed = series[~np.isnan(series)]
            if observed.size == 0 or np.ptp(observed) == 0:
                raise ValueError(
                    f"The series of region {region!r} is {'constant' if observed.size else 'all missing'}."
                )
            if np.nanmax(np.abs(adjusted)) < 1e-9 * np.ptp(observed):
                rank = np.linalg.matrix_rank(self.confounds)
                raise ValueError(
                    f"The {rank} confounds leave nothing of the {observed.size} scans of region {region!r}."
                )

    def __repr__(self) -> str:
        sampled = ", ".join(f"{region} {delay:g} s" for region, delay in zip(self.regions, self.delays, strict=True))
        echo = f"{self.echo_time:g} s" if self.echo_time else f"{SPM_ECHO_TIME:g} s (SPM's constant)"
        lengths = ", ".join(map(str, self.run_lengths))
        runs = f"  runs:       {lengths} scans; each starts from rest and has its own confounds\n" * bool(lengths)
        responses = f"  responses:  {', '.join(self.responses)}; {len(self.response_onsets)} onsets\n" * bool(
            self.responses
        )
        return (
            f"Recording: {self.steps} scans of {len(self.regions)} regions, TR {self.tr:g} s\n{runs}{responses}"
            f"  series:     multiplied by {self.scale:.4g}; {np.isnan(self.bold).sum()} values missing\n"
            f"  sampled at: {sampled} into each scan\n"
            f"  inputs:     {', '.join(self.inputs) or 'none'}; {'centred' if self.centred_inputs else 'not centred'}; "
            f"bins of {self.bin_width:g} s\n"
            "  onsets:     seconds from the start of the first scan\n"
            f"  confounds:  {self.confounds.shape[1]}\n"
            f"  BOLD model: constants for {self.field_strength or SPM_FIELD_STRENGTH:g} T, echo time {echo}"
        )


def _residuals(series: Floats, confounds: Floats) -> Floats:
    sizes, left, seen = np.linalg.norm(confounds, axis=0), np.full(series.shape, np.nan), np.isfinite(series)
    confounds = confounds[:, sizes > 0] / sizes[sizes > 0]
    for rows in {column.tobytes(): column for column in seen.T}.values():
        part = np.ix_(rows, (rows == seen.T).all(axis=1))
        left[part] = series[part] - confounds[rows] @ np.linalg.lstsq(confounds[rows], series[part])[0]
    return left


def shrinkage(centred: Floats) -> float:
    return LARGEST_RANGE / max(float(np.nanmax(centred) - np.nanmin(centred)), LARGEST_RANGE)


def _nominal_field(tesla: float) -> float:
    """A scanner sold as 3 T may report 2.89."""
    for nominal in FIELDS:
        if abs(tesla - nominal) < FIELD_MISMATCH * nominal:
            return nominal
    raise ValueError(f"The BOLD model has constants for a field strength of {listed(FIELDS)} tesla; got {tesla:g}.")


def check_timing(tr: float, echo_time: float | None) -> None:
    for name, value, longest in ("TR", tr, LONGEST_TR), ("The echo time TE", echo_time, LONGEST_ECHO_TIME):
        if value is not None and not 0 < value <= longest:
            hint = f", which looks like milliseconds: give {value / 1000:g}" if value > longest else ""
            raise ValueError(f"{name} must be a positive number of seconds; got {value:g}{hint}.")
