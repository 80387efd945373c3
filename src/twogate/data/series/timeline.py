"""The steps of a series, or of many that lie end to end, and their times."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import tzinfo
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.series.ids import Ids
from twogate.data.tables.calendars import DAY, ONE_DAY, WEEK, Times, duration
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.time_format import PARTS, part_of


@dataclass(frozen=True)
class Timeline:
    """Evenly spaced steps, oldest first, and the table's row for each. Series lie end to end."""

    columns: tuple[str, ...]  # those that gave the time; none if the rows are taken as they come
    rows: NDArray[np.int64]  # position in the table, or -1 for an inserted step
    times: Times
    series: NDArray[np.intp]  # each step's number in `ids`, in rising order; without ids, 0
    spacing: Spacing
    ids: Ids | None = None
    zone: tzinfo | None = None
    later: Timeline | None = None  # the steps that follow these series, with no target yet

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, steps: slice | NDArray[Any]) -> Timeline:
        chosen = {name: getattr(self, name)[steps] for name in ("rows", "times", "series")}
        return replace(self, **chosen)

    @property
    def dated(self) -> bool:
        """Whether the times are dates, and not plain numbers."""
        return self.times.dtype.kind == "M"

    @property
    def key_columns(self) -> tuple[str, ...]:
        """The columns that say which series and which step a row is."""
        return (*(self.ids.columns if self.ids else ()), *self.columns)

    @cached_property
    def lasts(self) -> NDArray[np.intp]:
        """The last step of each series."""
        return np.flatnonzero(np.diff(self.series, append=-1))

    @cached_property
    def lengths(self) -> NDArray[np.intp]:
        return np.diff(self.lasts, prepend=-1)

    @cached_property
    def firsts(self) -> NDArray[np.intp]:
        return self.lasts + 1 - self.lengths

    @property
    def names(self) -> list[str]:
        """The id of each series; without ids, one empty name."""
        return [self.ids.names[n] for n in self.series[self.lasts]] if self.ids else [""]

    @cached_property
    def age(self) -> NDArray[np.intp]:
        """The number of earlier steps in each step's series."""
        return np.asarray(np.arange(len(self)) - self.spread(self.firsts))

    @property
    def discontinued(self) -> NDArray[np.bool_]:
        """Mark the series that stop before the newest does, and have no rows of the future."""
        ends = self.times[self.lasts]
        return np.asarray((ends < ends.max()) & (self.rows_ahead(1)[:, 0] < 0))

    def shorter_than(self, steps: int) -> NDArray[np.intp]:
        """The numbers of the series that have fewer steps."""
        return self.series[self.lasts[self.lengths < steps]]

    def spread(self, values: NDArray[Any]) -> NDArray[Any]:
        """Repeat a value for each series at each of its steps."""
        return np.repeat(values, self.lengths, axis=0)

    def gather(self, values: NDArray[Any], absent: Any = np.nan) -> NDArray[Any]:
        """Reorder a column of the table to one value a step."""
        return np.where(self.rows >= 0, values[self.rows], absent)

    def running_count(self, marked: NDArray[np.bool_]) -> NDArray[np.intp]:
        """Count the marked steps of each series, up to and including each step."""
        counts = marked.cumsum()
        return np.asarray(counts - (counts - marked)[np.arange(len(self)) - self.age])

    def after_last(self, marked: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Mark the steps of each series that follow all of its marked ones."""
        so_far = self.running_count(marked)
        return np.asarray(so_far - marked == self.spread(so_far[self.lasts]))

    def latest(self, marked: NDArray[np.bool_]) -> NDArray[np.intp]:
        """For each step, the latest marked one of its series so far, or else the series' first."""
        return np.maximum.accumulate(np.where(marked | (self.age == 0), np.arange(len(self)), 0))

    def after(self, steps: NDArray[np.intp], distances: NDArray[np.int64]) -> Times:
        """Return the times that lie `distances` steps after `steps`."""
        days: NDArray[np.int64] | int = 1
        if self.spacing.unit == "month" and len(steps):  # a series keeps its own day of the month
            dates = pd.DatetimeIndex(self.times)
            usual = pd.Series(dates.day).groupby(self.series).quantile(0.5, "lower")
            at_end = pd.Series(dates.is_month_end).groupby(self.series).all()
            days = self.spread(np.where(at_end, 31, usual).astype(np.int64))[steps]
        starts = self.times[steps]
        if self.spacing.unit == "second" and self.spacing.size % WEEK == 0:
            # Holidays may move a row or two off the weekday of the latest seven.
            latest = self.times[steps - np.arange(7)[:, None] % (self.age[steps] + 1)]
            moves = (np.rint((starts - latest) / ONE_DAY) + 3) % 7 - 3
            moved = np.median(moves, axis=0)
            starts = starts - duration(moved * ((moves == moved).sum(axis=0) >= 5) * DAY)
        return self.spacing.advance(starts, distances, days)

    def following(self, count: int) -> Times:
        """Return the times of the next `count` steps of each series in turn."""
        distances = np.tile(np.arange(1, count + 1), len(self.lasts))
        return self.after(np.repeat(self.lasts, count), distances)

    def rows_ahead(self, count: int) -> NDArray[np.int64]:
        """Return the table's rows (series, count) for the next steps, with -1 where it has none."""
        rows = np.full((len(self.lasts), count), -1)
        if later := self.later:
            near = (later.age < count) & np.isin(later.series, self.series[self.lasts])
            series = np.searchsorted(self.series[self.lasts], later.series[near])
            rows[series, later.age[near]] = later.rows[near]
        return rows

    def extended(self, count: int) -> tuple[Timeline, NDArray[np.bool_]]:
        """Add `count` steps to each series. Also return a mask of the steps that were there."""
        lasts, rows = np.repeat(self.lasts, count), self.rows_ahead(count).ravel()
        return self._inserted(lasts + 1, lasts, rows, self.following(count))

    def through(self, end: Any) -> Timeline:
        """Add absent steps to each series that stops before the time `end`."""
        pairs = np.column_stack([self.times[self.lasts], np.full(len(self.lasts), end)]).ravel()
        counts = np.rint(self.spacing.steps_between(pairs)[::2]).astype(np.int64).clip(0)
        lasts = np.repeat(self.lasts, counts)
        ahead = np.arange(len(lasts)) + 1 - np.repeat(counts.cumsum() - counts, counts)
        return self._inserted(lasts + 1, lasts, np.full(len(lasts), -1), self.after(lasts, ahead))[
            0
        ]

    def padded(self, length: int, season: int) -> tuple[Timeline, NDArray[np.bool_]]:
        """Lengthen short series backwards by repeating their first season; mask the old steps."""
        lacking = np.maximum(length - self.lengths, 0)
        firsts = np.repeat(self.firsts, lacking)
        back = np.arange(len(firsts)) - np.repeat(lacking.cumsum(), lacking)
        repeated = firsts + back % np.repeat(np.minimum(self.lengths, season), lacking)
        return self._inserted(firsts, firsts, self.rows[repeated], self.after(firsts, back))

    def _inserted(
        self, places: NDArray[Any], neighbours: NDArray[Any], rows: NDArray[Any], times: Times
    ) -> tuple[Timeline, NDArray[np.bool_]]:
        longer = replace(
            self,
            rows=np.insert(self.rows, places, rows),
            times=np.insert(self.times, places, times),
            series=np.insert(self.series, places, self.series[neighbours]),
        )
        return longer, np.insert(np.ones(len(self), bool), places, False)

    def stamps(self, times: Times) -> pd.Index:
        """Return times as the user wrote them: in their zone, or as whole numbers."""
        if not self.dated:
            return pd.Index(times.astype(np.int64) if (times % 1 == 0).all() else times)
        index = pd.DatetimeIndex(times)
        return index.tz_localize("UTC").tz_convert(self.zone) if self.zone else index

    def future_frame(self, count: int, taken: Sequence[str]) -> pd.DataFrame:
        """Return the id and the next `count` times of each series, under the table's own names.

        Time that is spread over several columns also comes whole, as "timestamp"; a table
        without time gets "step". Neither takes a name in `taken`.
        """
        stamps, series = self.stamps(self.following(count)), self.series[self.lasts]
        frame = pd.DataFrame(index=range(len(stamps)))
        if self.ids:
            frame = self.ids.cells.iloc[np.repeat(series, count)].reset_index(drop=True)
        if len(self.columns) == 1:
            frame[self.columns[0]] = stamps
            return frame
        name = "timestamp" if self.columns else "step"
        while name in (*taken, *self.key_columns):
            name += "_"
        frame[name] = stamps if self.columns else np.tile(np.arange(1, count + 1), len(series))
        weekly = "week" in map(part_of, self.columns)
        for index, column in enumerate(self.columns):
            dates = pd.DatetimeIndex(stamps)
            parts = dates.isocalendar() if weekly else dates
            whole = dates.strftime("%H:%M:%S" if index else "%Y-%m-%d")
            is_part = part_of(column) in PARTS and (index or part_of(column) == "year")
            frame[column] = getattr(parts, part_of(column)).tolist() if is_part else whole
        return frame

    def label(self, step: int) -> str:
        """Name one step's time for a message."""
        stamp = str(self.stamps(self.times[[step]]).astype("str")[0])
        return stamp if self.columns else f"row {stamp}"

    @property
    def span(self) -> tuple[str, str]:
        """Name the oldest and the newest time."""
        return self.label(int(self.times.argmin())), self.label(int(self.times.argmax()))

    def where(self, step: int) -> str:
        """Name one step for a message, with its series if there are ids."""
        return self.label(step) + (
            f" of {self.ids.listed(self.series[[step]])}" if self.ids else ""
        )
