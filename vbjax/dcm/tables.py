"""From tables of series, events and confounds to a recording."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from vbjax.core.arrays import Floats, as_floats, frozen
from vbjax.core.errors import listed, require_known, require_unique
from vbjax.dcm.recording import SOURCE, Recording, check_timing

BINS_PER_SCAN = 16
MOST_OVERLAPPING = 2


def prepare(
    bold: pd.DataFrame,
    tr: float,
    events: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
    **options: Any,
) -> Recording:
    """One run's data. The series are centred, and shrunk together if their range passes 4, as in SPM.

    Args:
        bold: one column per region and one row per scan. NaN marks a sample to leave out.
        tr: seconds between scans.
        events: `onset` and `duration` in seconds from the start of the first row of `bold`, and `trial_type`.
            An optional `modulation` column gives each event's height. Leave it out for resting state.
        confounds: one row per scan. A gap in the first row, as in a derivative from fMRIPrep, takes the column's mean.
        **options: `inputs`, `slice_times`, `centre`, `high_pass`, `constant`, `echo_time`,
            `field_strength` and `responses`; see `design`.
    """
    series = _numbers(bold, "bold")
    recording = _recording(series, list(map(str, pd.DataFrame(bold).columns)), tr, events, confounds, **options)
    recording.require_signal()
    return recording


def design(
    regions: Sequence[str],
    scans: int,
    tr: float,
    events: pd.DataFrame | None = None,
    confounds: pd.DataFrame | None = None,
    **options: Any,
) -> Recording:
    """A run with no data yet, for `vb.simulate`. The options are those of `prepare`:

    Args:
        inputs: trial types to use; or by input, those that make it up. By default each trial type is an input.
        slice_times: seconds into each scan at which the regions are sampled: one number, or one per region by name or
            in order. The default is TR / 2.
        centre: whether to subtract each input's mean, so that A is the average connectivity.
        high_pass: add cosine confounds that remove drifts slower than this many seconds (SPM's choice is 128).
        constant: add a constant confound, unless the confounds already span one.
        echo_time: in seconds. The default is the 0.04 that SPM always uses.
        field_strength: 1.5, 3 or 7 tesla. The default is the 1.5 that SPM always uses.
        responses: for behavioural DCM, a row per trial: the `onset` at which the network is read, and a column for each
            choice (0 or 1) or response time (seconds). NaN marks a missed response.
    """
    return _recording(np.full((scans, len(regions)), np.nan), regions, tr, events, confounds, **options)


def _recording(
    series: Floats,
    regions: Sequence[str],
    tr: float,
    events: pd.DataFrame | None,
    confounds: pd.DataFrame | None,
    *,
    inputs: Mapping[str, Any] | Sequence[str] | None = None,
    slice_times: float | Sequence[float] | Mapping[str, float] | None = None,
    centre: bool = True,
    high_pass: float | None = None,
    constant: bool = True,
    echo_time: float | None = None,
    field_strength: float | None = None,
    responses: pd.DataFrame | None = None,
    **unknown: Any,
) -> Recording:
    require_known(unknown, _recording.__kwdefaults__ or {}, "option", "vb.dcm.prepare or vb.dcm.design")
    check_timing(tr, echo_time)
    if series.size == 0:
        raise ValueError(f"bold needs a row per scan and a column per region, but has shape {series.shape}.")
    if events is None and inputs is not None:
        raise ValueError("inputs names trial types, but no events were given.")
    if isinstance(slice_times, Mapping | pd.Series):
        require_known(slice_times.keys(), regions, "region", "slice_times")
        slice_times = [slice_times.get(region, tr / 2) for region in regions]
    recording = Recording.build(
        series,
        {} if events is None else _inputs(events, inputs, len(series) * BINS_PER_SCAN, tr / BINS_PER_SCAN),
        regions=regions,
        tr=tr,
        bin_width=tr / BINS_PER_SCAN,
        delays=tr / 2 if slice_times is None else slice_times,
        confounds=confound_matrix(confounds, len(series), tr, high_pass, constant),
        centre_inputs=centre,
        echo_time=echo_time,
        field_strength=field_strength,
    )
    return recording if responses is None else _with_responses(recording, pd.DataFrame(responses))


def _with_responses(recording: Recording, table: pd.DataFrame) -> Recording:
    if "onset" not in table or table.empty:
        raise ValueError(f"responses needs a column 'onset' and at least one row; it has {listed(table.columns)}.")
    onsets, duration = _numbers(table[["onset"]], "responses", complete=True)[:, 0], recording.steps * recording.tr
    if len(outside := np.flatnonzero((onsets < 0) | (onsets > duration))):
        raise ValueError(
            f"The response in row {table.index[outside[0]]} is at {onsets[outside[0]]:g} s, outside the run of "
            f"{duration:g} s."
        )
    table = table.drop(columns="onset")
    require_unique([SOURCE, *table.columns], "response")
    values = dict(zip(map(str, table.columns), frozen(_numbers(table, "responses")).T, strict=True))
    return replace(recording, observations=recording.observations | values, response_onsets=frozen(onsets))


def _numbers(table: Any, what: str, complete: bool = False) -> Floats:
    table = pd.DataFrame(table)
    require_unique(table.columns, f"column of {what}")
    columns = [as_floats(values, f"Column {name!r} of {what}") for name, values in table.items()]
    values = np.reshape(columns, table.shape[::-1]).T
    if complete and len(gaps := np.argwhere(~np.isfinite(values))):
        raise ValueError(
            f"Column {table.columns[gaps[0, 1]]!r} of {what} has no finite value in row {table.index[gaps[0, 0]]}."
        )
    return values


def confound_matrix(
    table: pd.DataFrame | None, scans: int, tr: float, high_pass: float | None, constant: bool
) -> Floats:
    """The table's columns, with cosines for drifts slower than `high_pass` seconds and a constant."""
    columns = np.zeros((scans, 0)) if table is None else _without_first_gaps(pd.DataFrame(table))
    if len(columns) != scans:
        raise ValueError(f"The confounds have {len(columns)} rows, but there are {scans} scans.")
    if high_pass is not None:
        if not high_pass > 2 * tr:
            raise ValueError(
                f"high_pass is a period in seconds, such as 128, longer than two scans; got {high_pass:g}."
            )
        cycles = np.arange(1, int(2 * scans * tr / high_pass) + 1)
        cosines = np.sqrt(2 / scans) * np.cos(np.pi * np.outer(np.arange(scans) + 0.5, cycles) / scans)
        columns = np.column_stack([columns, cosines])
    ones = np.ones(scans)
    if constant and np.abs(ones - columns @ np.linalg.lstsq(columns, ones)[0]).max() > 1e-9:
        columns = np.column_stack([ones, columns])
    if columns.shape[1] >= scans and np.linalg.matrix_rank(columns) == scans:
        raise ValueError(f"The {columns.shape[1]} confounds leave nothing of the {scans} scans; choose fewer of them.")
    return columns


def _without_first_gaps(table: pd.DataFrame) -> Floats:
    """A difference between scans has no value at the first."""
    rest = _numbers(table[1:], "confounds", complete=True)
    first = _numbers(table[:1], "confounds")
    return np.concatenate([np.where(np.isnan(first), rest.sum(axis=0) / max(len(rest), 1), first), rest])


def _inputs(
    events: pd.DataFrame, inputs: Mapping[str, Any] | Sequence[str] | None, bins: int, width: float
) -> dict[str, Floats]:
    """Boxcars on the grid of bins. An event of no duration is an impulse of unit area, and overlapping events add."""
    events = pd.DataFrame(events)
    if absent := [column for column in ("onset", "duration", "trial_type") if column not in events]:
        raise ValueError(f"events has no column {listed(absent)}; it has {listed(events.columns)}.")
    events = events[events["trial_type"].notna() & ~events["trial_type"].isin(["", "n/a"])]
    kinds = events["trial_type"].map(_label).astype(str)
    conditions = list(dict.fromkeys(map(_label, pd.factorize(events["trial_type"], sort=True)[1])))
    if not conditions or (inputs is not None and not len(inputs)):
        raise ValueError("The inputs are empty: a task DCM needs at least one event with a trial_type.")
    if not isinstance(inputs, Mapping):
        inputs = {kind: [kind] for kind in (conditions if inputs is None else np.atleast_1d(inputs).tolist())}

    series = {}
    for key, given in inputs.items():
        name, members = _label(key), list(map(_label, given if pd.api.types.is_list_like(given) else [given]))
        require_known(members, conditions, "trial type", f"input {name!r}")
        chosen = events[kinds.isin(members)]
        onsets, durations = _numbers(chosen[["onset", "duration"]], "events", complete=True).T
        heights = _numbers(chosen[["modulation"]], "events", complete=True)[:, 0] if "modulation" in chosen else 1.0
        if (durations < 0).any():
            raise ValueError(f"The event in row {chosen.index[durations < 0][0]} has a negative duration.")
        first = np.floor(onsets / width + 0.5)
        last = first + np.maximum(np.floor(durations / width + 0.5), 1)
        _report_outside(name, (first >= bins) | (last <= 0), onsets, bins * width)
        if (
            overlap := (np.arange(1, len(first) + 1) - np.searchsorted(np.sort(last), np.sort(first), "right")).max(
                initial=0
            )
        ) > MOST_OVERLAPPING:
            warnings.warn(
                f"Up to {overlap} events of input {name!r} overlap and add. Are durations in seconds?", stacklevel=4
            )
        series[name] = np.zeros(bins)
        spans = np.clip([first, last], 0, bins).astype(int)
        for begin, end, height in zip(*spans, np.where(durations == 0, heights / width, heights), strict=True):
            series[name][begin:end] += height
        if not series[name].any():
            raise ValueError(f"Input {name!r} is empty: it is zero throughout the run.")
    return series


def _label(value: Any) -> str:
    """One gap turns a column of integers into floats, and 1.0 is still trial type 1."""
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value).strip()


def _report_outside(name: str, outside: Any, onsets: Floats, duration: float) -> None:
    if not outside.any():
        return
    message = (
        f"{outside.sum()} of the {len(outside)} events of input {name!r} lie outside the run of {duration:g} s, "
        f"the first at {onsets[outside][0]:g} s"
    )
    if outside.mean() > 0.5:
        raise ValueError(
            f"{message}, which leaves it {'nearly ' * (not outside.all())}empty. Are onsets and TR in seconds?"
        )
    warnings.warn(f"{message}; they are left out.", stacklevel=5)
