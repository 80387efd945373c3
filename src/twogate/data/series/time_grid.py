"""Put a table's rows in time order on an even grid, inserting the dates that are absent."""

from __future__ import annotations

import shlex
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import flag
from twogate.data.series.ids import Ids, find_id_columns
from twogate.data.series.timeline import Timeline
from twogate.data.tables import Table, TableReader
from twogate.data.tables.spacing import JITTER, Spacing
from twogate.data.tables.time_format import Clock
from twogate.errors import InputError

_MOST_INSERTED = 5  # absent steps for each row present; office hours need just over 3


def arrange(
    reader: TableReader,
    columns: Sequence[str],
    observed: NDArray[np.bool_],
    spacing: Spacing | None = None,
    ids: Ids | None = None,
) -> Timeline:
    """Order the rows by their series, and then by the time in `columns`.

    `observed` marks the rows that hold a measurement, and so must have a time and any id.
    `spacing` is the one that a model was trained on, or None to detect it.
    """
    table = reader.table
    if ids and (nameless := (ids.of_row < 0) & observed).any():
        raise InputError(
            f"{table.place(table.cells.index[nameless][0])} has values but no id in "
            f"{_both(ids.columns)}. Every row needs its own: fill it in, or delete a total."
        )
    if not columns:
        series = ids.of_row if ids else np.zeros(len(observed), np.intp)
        rows = np.argsort(series, kind="stable")[(series < 0).sum() :]
        timeline = Timeline((), rows, rows + 1.0, series[rows], Spacing("number"), ids)
        return replace(timeline, times=timeline.age + 1.0)
    clock = reader.clock(columns, spacing)
    timeline = on_grid(table, clock, observed, ids)
    reader.time_format = replace(clock.format, spacing=timeline.spacing)
    return timeline


def on_grid(
    table: Table, clock: Clock, observed: NDArray[np.bool_], ids: Ids | None = None
) -> Timeline:
    """Do as `arrange` does with times that are read already."""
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
    joined = present.age[1:] > 0  # whether a row and the next are of one series
    if len(repeats := np.flatnonzero(joined & (times[1:] == times[:-1]))):
        raise _repeated(table, present, repeats, training=spacing is None)
    if spacing is None:
        present = replace(present, spacing=Spacing.detect(times, joined))
    elif (spacing.unit == "number") == present.dated:
        kind = "plain numbers" if spacing.unit == "number" else "dates"
        raise InputError(f"{table.name}: the model was trained with {kind} in {columns[0]!r}.")
    elif joined.sum() > 2 and spacing.steps_between(times)[joined].min() > 1.5:
        raise InputError(
            f"{table.name} has a row every {Spacing.detect(times, joined)}, but the model was "
            f"trained on a row every {spacing}. Resample the table, or train a model on it."
        )
    return _with_absent_steps(present, _whole_steps(table, present, joined))


def _repeated(
    table: Table, present: Timeline, repeats: NDArray[np.intp], training: bool
) -> InputError:
    others = f" ({len(repeats):,} rows repeat a time in all)" if len(repeats) > 1 else ""
    remedy = "add the repeats up"
    if len(repeats) > 0.2 * len(present):  # too many for slips
        own = present.ids.columns if present.ids else ()
        more = find_id_columns(
            table, present.rows, [present.series, present.times], present.key_columns
        )
        option = f"{flag('id')} " + shlex.quote(",".join([*own, *(more or ["COLUMN"])]))
        if more and training:
            remedy = (
                f"{_both(more)} tells the repeats apart, so add {option} to forecast each series"
            )
        elif training:
            remedy += f" or, if they are of different series, name their column with {option}"
        else:
            remedy = f"keep one series in the table, or train a model with {option}"
    return InputError(
        f"{_pair(table, present, repeats[0])}: the time {present.where(repeats[0])} is repeated in "
        f"{_both(present.columns)}{others}. A forecast needs one row for each time: {remedy}."
    )


def _whole_steps(table: Table, present: Timeline, joined: NDArray[np.bool_]) -> NDArray[np.int64]:
    """Count the steps between neighbouring rows, refusing rows that fit no even grid."""
    exact = np.where(joined, present.spacing.steps_between(present.times), 1)
    steps = np.rint(exact)
    off_grid = np.abs(exact - steps) > JITTER
    if (steps < 1).any() or off_grid.sum() > 0.1 * joined.sum():
        first = int(np.argmax((steps < 1) | off_grid))
        raise InputError(
            f"{_pair(table, present, first)}: expected a row every {present.spacing}, but "
            f"{present.label(first + 1)} follows {present.where(first)}. "
            "Resample the table to an even spacing."
        )
    longest = present.lengths.max()
    if len(steps) and (steps.max() > longest + 1 or steps.mean() > _MOST_INSERTED + 1):
        first = int(steps.argmax())
        raise InputError(
            f"{_pair(table, present, first)}: the time jumps from {present.label(first)} to "
            f"{present.where(first + 1)}, and at a row every {present.spacing} too much of the "
            "series is absent. Correct the date, or keep one unbroken stretch."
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
