"""The data of one fMRI run, ready for a DCM."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from vbjax.core.arrays import Floats, Integers, as_floats, frozen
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
    Each of `inputs` has one value per `bin_width` seconds.
    """

    regions: tuple[str, ...]
    tr: float
    bin_width: float
    delays: Floats  # when in each scan each region is sampled, in seconds
    confounds: Floats  # (scans, confounds)
    scale: float = 1.0
    centred_inputs: bool = False
    echo_time: float | None = None  # None stands for SPM's constant
    field_strength: float | None = None  # likewise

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

        shrinkage = 1.0
        if rescale and not np.isnan(bold).all():
            bold = bold - np.nansum(bold, axis=0) / np.maximum(np.sum(~np.isnan(bold), axis=0), 1)
            shrinkage = _shrinkage(bold)
        return cls(
            observations={SOURCE: frozen(bold * shrinkage)},
            inputs={name: frozen(values - (values.mean() if centre_inputs else 0)) for name, values in inputs.items()},
            regions=tuple(regions),
            tr=float(tr),
            bin_width=float(bin_width),
            delays=frozen(np.resize(delays, len(regions))),
            confounds=frozen(confounds.copy()),
            scale=scale * shrinkage,
            centred_inputs=centre_inputs,
            echo_time=None if echo_time is None else float(echo_time),
            field_strength=None if field_strength is None else _nominal_field(field_strength),
        )

    @property
    def bold(self) -> Floats:
        return self.observations[SOURCE]

    def _identity(self) -> list[Floats]:
        return [self.bold[:, np.argsort(self.regions)]]  # the same data, whichever order a model lists them in

    @property
    def input_matrix(self) -> Floats:
        """(bins, inputs)"""
        return np.column_stack([*self.inputs.values()] or [np.zeros((self.steps * round(self.tr / self.bin_width), 0))])

    @property
    def scanner(self) -> Floats:
        return scanner_constants(self.echo_time, self.field_strength)

    @property
    def reading_bins(self) -> Integers:
        """(regions, scans): how many bins pass before each sample, by SPM's convention."""
        bins = len(self.input_matrix)
        offsets = np.maximum(np.floor(self.delays / self.bin_width + 0.5).astype(int), 1) - 1
        return np.minimum(offsets[:, None] - (-np.arange(self.steps) * bins // self.steps), bins)

    @cached_property
    def adjusted_bold(self) -> Floats:
        return self.without_confounds(self.bold)

    def without_confounds(self, series: Floats) -> Floats:
        """What least squares on the confounds leaves of each column. Gaps stay gaps."""
        sizes = np.linalg.norm(self.confounds, axis=0)
        confounds, left = self.confounds / np.where(sizes > 0, sizes, 1), np.full(series.shape, np.nan)
        seen = np.isfinite(series)
        for rows in {column.tobytes(): column for column in seen.T}.values():
            part = np.ix_(rows, (rows == seen.T).all(axis=1))
            left[part] = series[part] - confounds[rows] @ np.linalg.lstsq(confounds[rows], series[part])[0]
        return left

    def select(self, regions: Sequence[str], inputs: Sequence[str]) -> "Recording":
        """These regions and inputs, in this order."""
        require_known(regions, self.regions, "region", "the model")
        require_known(inputs, self.inputs, "input", "the model")
        if tuple(regions) == self.regions and list(inputs) == list(self.inputs):
            return self
        columns = [self.regions.index(region) for region in regions]
        bold, scale = self.bold[:, columns], self.scale
        if scale != 1 and len(columns) < len(self.regions):  # a region that is left out must not set the scale
            scale = _shrinkage(bold / self.scale)
            bold = bold * (scale / self.scale)
        return replace(
            self,
            scale=scale,
            observations={SOURCE: frozen(bold)},
            inputs={name: self.inputs[name] for name in inputs},
            regions=tuple(regions),
            delays=self.delays[columns],
        )

    def require_signal(self) -> None:
        """Raise unless every region has something to explain."""
        rank = np.linalg.matrix_rank(self.confounds)
        for region, series, adjusted in zip(self.regions, self.bold.T, self.adjusted_bold.T, strict=True):
            observed = series[~np.isnan(series)]
            if observed.size == 0 or np.ptp(observed) == 0:
                raise ValueError(
                    f"The series of region {region!r} is {'constant' if observed.size else 'all missing'}."
                )
            if np.nanmax(np.abs(adjusted)) < 1e-9 * np.ptp(observed):
                raise ValueError(
                    f"The {rank} confounds leave nothing of the {observed.size} scans of region {region!r}."
                )

    def __repr__(self) -> str:
        sampled = ", ".join(f"{region} {delay:g} s" for region, delay in zip(self.regions, self.delays, strict=True))
        echo = f"{self.echo_time:g} s" if self.echo_time else f"{SPM_ECHO_TIME:g} s (SPM's constant)"
        return (
            f"Recording: {self.steps} scans of {len(self.regions)} regions, TR {self.tr:g} s\n"
            f"  series:     multiplied by {self.scale:.4g}; {np.isnan(self.bold).sum()} values missing\n"
            f"  sampled at: {sampled} into each scan\n"
            f"  inputs:     {', '.join(self.inputs) or 'none'}; {'centred' if self.centred_inputs else 'not centred'}; "
            f"bins of {self.bin_width:g} s\n"
            "  onsets:     seconds from the start of the first scan\n"
            f"  confounds:  {self.confounds.shape[1]}\n"
            f"  BOLD model: constants for {self.field_strength or SPM_FIELD_STRENGTH:g} T, echo time {echo}"
        )


def _shrinkage(centred: Floats) -> float:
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
