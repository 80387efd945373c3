"""Put a table's rows in time order on an even grid, inserting the dates that are absent."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import counted, flag
from twogate.data.reading import record
from twogate.data.series.ids import Ids, find_id_columns
from twogate.data.series.timeline import Timeline
from twogate.data.tables import Table, TableReader
from twogate.data.tables.calendars import EXCEPTIONS, JITTER
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.time_format import Clock
from twogate.errors import InputError

_MOST_INSERTED = {"previous": 5, "zero": 100}  # absent steps for each row present


@dataclass(frozen=True)
class Sampling:
    """The user's options for the grid. A model keeps them in its `Spacing`."""

    spacing: str | None = None
    absent: str | None = None
    resample: str | None = None

    def applied(self, found: Spacing) -> Spacing:
        choices = {"absent": (*_MOST_INSERTED,), "resample": ("mean", "sum", "last")}
        given: dict[str, Any] = {n: v for n in choices if (v := getattr(self, n)) is not None}
        for name, value in given.items():
            if value not in choices[name]:
                raise InputError(f"{flag(name)} takes {' or '.join(choices[name])}; got {value!r}.")
        return replace(found, **given)


def arrange(
    reader: TableReader,
    columns: Sequence[str],
    observed: NDArray[np.bool_],
    spacing: Spacing | Sampling,
    ids: Ids | None = None,
    targets: Sequence[str] = (),
) -> Timeline:
    """Order the rows by their series, and then by the time in `columns`.

    `observed` marks the rows that hold a measurement, and so must have a time and any id.
    `spacing` is the one that a model was trained on, or else the options of training.
    """
    table = reader.table
    if ids and (nameless := (ids.of_row < 0) & observed).any():
        raise InputError(
            f"{table.place(table.cells.index[nameless][0])} has values but no id in "
            f"{_both(ids.columns)}. Every row needs its own: fill it in, or delete a total."
        )
    series = ids.of_row if ids else np.zeros(len(observed), np.intp)
    if not columns:
        if isinstance(spacing, Sampling) and spacing != Sampling():
            raise InputError(
                f"{flag('spacing')}, {flag('absent')} and {flag('resample')} need a column of "
                f"times. Name it with {flag('time')}."
            )
        record(table.name, time="none, so the top row is the oldest")
        rows = np.argsort(series, kind="stable")[(series < 0).sum() :]
        timeline = Timeline((), rows, rows + 1.0, series[rows], Spacing("number"), ids)
        return replace(timeline, times=timeline.age + 1.0)
    if isinstance(spacing, Spacing):
        clock, sampling = reader.clock(columns, spacing), None
    else:
        sampling = spacing
        given = None if sampling.spacing is None else Spacing.parse(str(sampling.spacing))
        clock = reader.clock(columns, given and sampling.applied(given))
    present = _in_order(table, clock, observed, ids, training=bool(sampling))
    if sampling:
        found = clock.format.spacing or Spacing.detect(present.times, present.age[1:] > 0)
        found = sampling.applied(found)
        present = replace(
            present, spacing=found if given else found.with_closed_season(present.times)
        )
    step = present.spacing
    record(table.name, spacing=step.described())
    if step.resample:
        present = _resampled(reader, present, targets)
    closed = step.is_closed(present.times)
    if 0 < closed.sum() <= EXCEPTIONS * len(present):
        table.note(
            f"Left out {counted(closed.sum(), 'row')} outside the usual times (the first is "
            f"{present.where(int(closed.argmax()))}); training with {flag('spacing')} keeps all."
        )
        present = present[~closed]
    if (unusual := step.out_of_season(present.times)).any():
        table.note(
            f"{present.where(int(unusual.argmax()))} is in the closed season, which forecasts "
            f"skip: the model has steps of {step.described()}. Train it again if that has changed."
        )
    reader.time_format = replace(clock.format, spacing=step)
    return _filled(table, present, training=bool(sampling))


def on_grid(table: Table, clock: Clock, observed: NDArray[np.bool_]) -> Timeline:
    """Do as `arrange` does for a model's stream, which neither combines rows nor leaves any out."""
    return _filled(table, _in_order(table, clock, observed, None, False), training=False)


def _in_order(
    table: Table, clock: Clock, observed: NDArray[np.bool_], ids: Ids | None, training: bool
) -> Timeline:
    columns, spacing = clock.format.columns, clock.format.spacing
    series = ids.of_row if ids else np.zeros(len(observed), np.intp)
    undated = pd.isna(clock.times)
    if (undated & observed).any():
        raise InputError(
            f"{table.place(table.cells.index[undated & observed][0])} has values but no time in "
            f"{_both(columns)}. Fill it in, or delete the row if it is a total."
        )
    rows = np.flatnonzero(~undated & (series >= 0))
    rows = rows[np.lexsort((clock.times[rows], series[rows]))]
    times, step = clock.times[rows], spacing or Spacing("number")
    present = Timeline(columns, rows, times, series[rows], step, ids, clock.format.shown_in)
    if spacing and (spacing.unit == "number") == present.dated:
        kind = "plain numbers" if spacing.unit == "number" else "dates"
        why = f"{flag('spacing')} {spacing} needs" if training else "the model was trained with"
        raise InputError(f"{table.name}: {why} {kind} in {columns[0]!r}.")
    return present


def _resampled(reader: TableReader, present: Timeline, targets: Sequence[str]) -> Timeline:
    """Keep each step's last row, which then holds the numbers of all its rows."""
    method, times = present.spacing.resample, present.spacing.floor(present.times)
    last = np.append((times[1:] != times[:-1]) | (present.age[1:] == 0), True)
    reader.pool(present.rows, last.cumsum() - last, dict.fromkeys(targets, method))
    reader.table.note(
        f"Resampled {counted(len(last), 'row')} to {counted(last.sum(), 'step')} of "
        f"{present.spacing}, by each target's {method} and other numbers' mean."
    )
    return replace(present, times=times)[last]


def _filled(table: Table, present: Timeline, training: bool) -> Timeline:
    times, spacing = present.times, present.spacing
    joined = present.age[1:] > 0  # whether a row and the next are of one series
    if len(repeats := np.flatnonzero(joined & (times[1:] == times[:-1]))):
        raise _repeated(table, present, repeats, training)
    if (closed := spacing.is_closed(times)).any():
        raise InputError(
            f"{table.place(table.cells.index[present.rows[closed][0]])}: the time "
            f"{present.where(int(closed.argmax()))} is outside the calendar of "
            f"{spacing.described()}. Delete such rows, or train with {flag('spacing')}."
        )
    exact = np.where(joined, spacing.steps_between(times), 1)
    dense = training or spacing.absent == "zero" or joined.sum() <= 2
    if not dense and exact[joined].min() > 1.5:
        raise InputError(
            f"{table.name} has a row every {Spacing.detect(times, joined)}, but the model was "
            f"trained on a row every {spacing}. Resample the table, or train a model on it."
        )
    return _with_absent_steps(present, _whole_steps(table, present, exact))


def _repeated(
    table: Table, present: Timeline, repeats: NDArray[np.intp], training: bool
) -> InputError:
    others = f" ({len(repeats):,} rows repeat a time in all)" if len(repeats) > 1 else ""
    remedy = f"train with {flag('resample')} sum (or mean or last) to combine the repeats"
    if present.spacing.resample:
        remedy = "combine the rows of each step before they are streamed"
    elif present.dated and _in_autumn_hour(pd.DatetimeIndex(present.times[repeats])):
        remedy = (
            "this looks like the hour when the clocks go back, so write the times with their "
            f"offsets or in UTC, or train with {flag('resample')} mean"
        )
    elif present.dated and np.ptp(present.times.astype("M8[Y]")).astype(int) == 99:
        remedy = f"write the years with four digits, or {remedy}"
    elif len(repeats) > 0.2 * len(present):  # too many for slips
        own = present.ids.columns if present.ids else ()
        more = find_id_columns(
            table, present.rows, [present.series, present.times], present.key_columns
        )
        option = f"{flag('id')} " + shlex.quote(",".join([*own, *(more or ["COLUMN"])]))
        if more and training:
            remedy = (
                f"{_both(more)} tells the repeats apart, so add {option} to forecast each series"
            )
            if present.dated and set(table.cells[more[0]].astype(str)) >= {*map(str, range(9, 13))}:
                time = shlex.quote(",".join([*present.columns, more[0]]))
                remedy += f"; or, if it is the hour, {flag('time')} {time}"
        elif training:
            remedy += f" or, if they are of different series, name their column with {option}"
        else:
            remedy = f"keep one series in the table, or train a model with {option}"
    return InputError(
        f"{_pair(table, present, repeats[0])}: the time {present.where(repeats[0])} is repeated in "
        f"{_both(present.columns)}{others}. A forecast needs one row for each time: {remedy}."
    )


def _in_autumn_hour(times: pd.DatetimeIndex) -> bool:
    nights = times.month.isin([3, 4, 9, 10, 11]) & (times.day_of_week >= 5) & (times.hour < 4)
    return bool(nights.all() and (times != times.normalize()).any())


def _whole_steps(table: Table, present: Timeline, exact: NDArray[np.float64]) -> NDArray[np.int64]:
    """Round the steps between neighbouring rows, refusing rows that fit no even grid."""
    steps, spacing = np.rint(exact), present.spacing
    off_grid = np.abs(exact - steps) > JITTER
    resample = f"train with {flag('resample')} mean (or sum or last) and a {flag('spacing')}"
    packed = f" If the numbers are dates, name their {flag('date_format')}." * (not present.dated)
    if (steps < 1).any() or off_grid.sum() > 0.1 * (present.age > 0).sum():
        first = int(np.argmax((steps < 1) | off_grid))
        raise InputError(
            f"{_pair(table, present, first)}: expected a row every {spacing}, but "
            f"{present.label(first + 1)} follows {present.where(first)}. For uneven times, "
            f"{resample}.{packed}"
        )
    longest, most = present.lengths.max(), _MOST_INSERTED[spacing.absent]
    if len(steps) and (steps.max() > (longest + 1) * most / 5 or steps.mean() > most + 1):
        first = int(steps.argmax())
        raise InputError(
            f"{_pair(table, present, first)}: the time jumps from {present.label(first)} to "
            f"{present.where(first + 1)}, and at a row every {spacing} too much of the series is "
            f"absent. Correct the date, or keep one unbroken stretch; or {resample}, or with "
            f"{flag('absent')} zero if a step without a row is 0.{packed}"
        )
    if (moved := np.abs(exact - steps) > 1e-3).any():
        table.note(
            f"Took {counted(moved.sum(), 'uneven gap')} as whole steps of {spacing} (the first "
            f"ends at {present.where(int(moved.argmax()) + 1)}). To combine rows, {resample}."
        )
    return steps.astype(np.int64)


def _with_absent_steps(present: Timeline, steps: NDArray[np.int64]) -> Timeline:
    positions = np.concatenate([[0], np.cumsum(steps)])
    grid = np.arange(positions[-1] + 1)
    latest = np.searchsorted(positions, grid, side="right") - 1
    since = grid - positions[latest]
    whole, absent = present[latest], since > 0
    whole.times[absent] = present.after(latest[absent], since[absent])
    whole.rows[absent] = -1
    return whole


def _pair(table: Table, present: Timeline, first: int) -> str:
    return table.place(*table.cells.index[present.rows[first : first + 2]])


def _both(columns: Sequence[str]) -> str:
    return " and ".join(map(repr, columns))
