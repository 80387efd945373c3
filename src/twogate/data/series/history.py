"""A table as one multivariate series or many: its history, and that history as numbers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import counted, flag, quoted
from twogate.data.series.feature_selection import labels_of
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.ids import Ids
from twogate.data.series.instance_norm import InstanceNorm
from twogate.data.series.time_grid import Sampling, arrange
from twogate.data.series.timeline import Timeline
from twogate.data.series.totals import refuse_total_row, refuse_undated_totals
from twogate.data.series.windows import Windows, slide
from twogate.data.tables import TableReader
from twogate.data.tables.spacing import Spacing
from twogate.errors import InputError

_COMMON_MARKERS = (-9999, -999, -200, -99, 9999)


@dataclass(frozen=True)
class Series:
    """A table, encoded but not scaled. Many series lie end to end."""

    timeline: Timeline
    inputs: NDArray[np.float64]  # (steps, encoded columns), with every gap filled
    targets: NDArray[np.float64]  # (steps, targets), NaN where nothing was observed
    norm: InstanceNorm | None = None  # of each window, if there are ids
    sheet_rows: NDArray[np.int64] | None = None  # of each step in its table; 0 if it was inserted

    def __len__(self) -> int:
        return len(self.timeline)

    @property
    def all_steps(self) -> NDArray[np.bool_]:
        return np.ones(len(self), bool)

    def windows(self, window: int, horizon: int, part: NDArray[np.bool_]) -> Windows:
        """Return the windows that forecast a step of `part`, in the data's own units."""
        return Windows.over(self.inputs, self.targets, window, horizon, part, self.timeline.series)

    def x(self, window: int, positions: NDArray[np.intp]) -> NDArray[np.float64]:
        """Copy out the windows that start at `positions`, as a chain takes them."""
        x = slide(self.inputs, window)[positions]
        return self.norm.of_inputs(x, positions) if self.norm else x


def read_history(
    reader: TableReader,
    targets: Sequence[str],
    time: Sequence[str],
    spacing: Spacing | Sampling | None = None,
    ids: Ids | None = None,
) -> Timeline:
    """Return each series' steps from its first observed target to its last.

    The rows after those are the future, and become the result's `later`.
    """
    table = reader.table
    refuse_total_row(table)
    known = np.isfinite([reader.read(target) for target in targets])
    for target, filled in zip(targets, known, strict=True):
        if not filled.any():
            raise InputError(f"{table.name}: column {target!r} has no values.")
        if not time:
            refuse_undated_totals(table, reader.read(target))
    observed = np.asarray(known.any(axis=0))
    timeline = arrange(reader, time, observed, spacing or Sampling(), ids, targets)
    known = np.isfinite([reader.read(target) for target in targets])  # perhaps resampled by now
    observed, zeros = np.asarray(known.any(axis=0)), timeline.spacing.absent == "zero"
    if zeros:
        timeline = timeline.through(end := timeline.times[timeline.gather(observed, False)].max())
    counts = [timeline.running_count(timeline.gather(filled, False)) for filled in known]
    complete = timeline.spread(np.min(counts, axis=0)[timeline.lasts] > 0)
    if not complete.any():
        raise InputError(f"{table.name}: no series has values of each of {quoted(targets)}.")
    seen = timeline.gather(observed, False) & complete
    if zeros:
        seen |= (timeline.rows < 0) & (timeline.times <= end) & complete
    begun, ended = timeline.running_count(seen) > 0, timeline.after_last(seen)
    history = replace(timeline[begun & ~ended], later=timeline[begun & ended])
    if early := (~begun & ~ended).sum():
        table.note(f"Left out {counted(early, 'row')} before the first target value.")
    if ids and len(empty := np.unique(timeline.series[~begun & ended])):
        table.note(f"Left out {len(empty):,} series with an empty target: {ids.listed(empty)}.")
    if history.later and ids:
        table.note(
            f"Took {counted(len(history.later), 'row')} with no target, at the end of "
            f"{len(history.later.lasts):,} series, as the future."
        )
    elif history.later:
        table.note(
            f"Took the last {counted(len(history.later), 'row')}, with no target, as the future: "
            f"history ends at {history.label(-1)}."
        )
    if len(absent := np.flatnonzero(history.rows < 0)):
        hint = f"If a date without a row means 0, train with {flag('absent')} zero."
        if len(absent) > len(history) / 3:
            hint += f" {flag('resample')} and {flag('spacing')} give longer steps."
        how = "as zeros." if zeros else f"filled from the past and never scored. {hint}"
        table.note(
            f"Inserted {counted(len(absent), 'absent date')} (the first is "
            f"{history.where(absent[0])}), {how}"
        )
    for target in targets:
        if (first := _closing_zeros(history, reader.read(target))) is not None:
            table.note(
                f"Column {target!r} is 0 from {history.where(first)} on, and never "
                "before. If those rows are yet to come, empty them or train with "
                f"{flag('missing')} 0."
            )
    return history


def encode(
    reader: TableReader,
    history: Timeline,
    encoding: FeatureEncoding,
    window: int = 0,
    horizon: int = 0,
) -> Series:
    """Encode every step, giving a missing cell the latest value before it in its series.

    Only many series need the `window`; they and features known in advance need the `horizon`.
    """
    table = reader.table
    timeline, past = history.extended(horizon if encoding.known else 0)
    present = (timeline.rows >= 0) & past
    gaps: dict[str, int] = {}
    observed = []
    columns: list[NDArray[Any]] = []
    for measurement in encoding.numeric:
        values = _values(reader, timeline, table.find(measurement.name))
        values = np.nan_to_num(values) if measurement.events else values
        if measurement in encoding.targets and history.spacing.absent == "zero":
            values = np.where((timeline.rows < 0) & past, 0, values)
        gaps[measurement.name] = int((np.isnan(values) & present).sum())
        filled = values[timeline.latest(np.isfinite(values))]
        if measurement.relative and np.isnan(filled).any():
            filled, values = _with_late_start(timeline, filled, values, horizon)
        observed.append(values)
        columns.append(np.nan_to_num(filled, nan=measurement.fallback))
    for category in encoding.categories:
        labels = labels_of(reader, timeline, table.find(category.name))
        given = labels.notna().to_numpy() | category.events
        gaps[category.name] = int((~given & present).sum())
        used = labels if category.name in encoding.known else labels[past]
        if unseen := sorted(set(used.dropna().unique()) - set(category.labels)):
            table.note(
                f"Column {category.name!r} has categories that are not in the training rows, "
                f"and are given no effect: {quoted(unseen)}."
            )
        latest = timeline.latest(given)
        columns += [(labels == label).to_numpy()[latest] for label in category.labels]
    if any(gaps.values()):
        counts = ", ".join(f"{name} {count:,}" for name, count in gaps.items() if count)
        table.note(
            f"Filled {counted(sum(gaps.values()), 'missing cell')} with the latest earlier value "
            f"({counts}). Filled targets are never scored."
        )
    steps = np.flatnonzero(past)
    encoded = [
        *(column[steps] for column in columns),
        *(
            columns[known][steps + lead]
            for lead in encoding.leads
            for known in encoding.known_columns
        ),
        encoding.calendar_at(history.times),
    ]
    targets = np.column_stack(observed[: len(encoding.targets)])[steps]
    inputs = np.column_stack(encoded)
    norm = InstanceNorm.of(inputs, history.series, encoding, window) if history.ids else None
    return Series(history, inputs, targets, norm, history.gather(reader.table.sheet_rows, 0))


def _closing_zeros(history: Timeline, values: NDArray[np.float64]) -> int | None:
    """The step from which a series is all 0, if every 0 in the table is in such a closing run."""
    zero = history.gather(values) == 0
    closing = (history.running_count(zero) > 0) == zero
    first = int(zero.argmax())
    return first if zero.any() and closing.all() and history.age[first] else None


def _with_late_start(
    timeline: Timeline, filled: NDArray[np.float64], values: NDArray[np.float64], horizon: int
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Give a column its first value until it starts, since no mean of all series would suit it.

    A window of those steps would give that value away, so what it forecasts counts as unobserved.
    """
    late = np.isnan(filled)
    unfair = (timeline.running_count(late) > 0) & (timeline.running_count(~late) <= horizon)
    whole = pd.Series(filled).groupby(timeline.series).bfill()
    return np.asarray(whole, np.float64), np.where(unfair, np.nan, values)


def _values(reader: TableReader, timeline: Timeline, column: str) -> NDArray[np.float64]:
    values, table = reader.measurements(column), reader.table
    for marker in _COMMON_MARKERS:
        rest = values[np.isfinite(values) & (values != marker)]
        count = (values == marker).sum()
        if count > 1 and len(rest) and (rest / marker < 0.5).all():
            table.note(
                f"{marker} looks like a marker of missing values. "
                f"If so, add {flag('missing')} {marker}."
            )
    return timeline.gather(values)
