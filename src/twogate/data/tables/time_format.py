"""How a table's columns together give each row's time."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import timedelta, timezone, tzinfo
from typing import Literal, Protocol

import numpy as np
from numpy.typing import NDArray

from twogate.data.messages import flag, quoted
from twogate.data.tables import dates
from twogate.data.tables.spacing import Spacing, Times
from twogate.data.tables.table import fold
from twogate.errors import InputError

PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_NAMES = {"quarter": ("q1", "q2", "q3", "q4"), "month": dates.MONTHS}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_SECOND = np.timedelta64(1, "s")


class Cells(Protocol):
    """What a time is read from: a whole table, or one row of a stream."""

    def texts(self, column: str) -> Sequence[str]:
        """The cells, trimmed and in lower case."""

    def read(self, column: str, markers: bool) -> NDArray[np.float64]:
        """The cells as numbers."""

    def refusal(self, column: str, row: int, problem: str) -> InputError:
        """An error about a cell. `problem` has the fields {cell} and {column}."""


@dataclass(frozen=True)
class Clock:
    """The time of each row: NaT or NaN where it has none."""

    times: Times
    format: TimeFormat  # narrowed by these rows


@dataclass(frozen=True)
class TimeFormat:
    """The first column has dates as text or numbers, and any others add the time of day.

    Or else the columns are parts of a date, beginning with the year.
    """

    columns: tuple[str, ...]
    kind: Literal["text", "numbers", "parts", "stored"]
    formats: tuple[str, ...] = ()  # those of the first column that no row has ruled out
    worded: tuple[str, ...] = ()  # the other columns that hold "12:30" or "March", and not numbers
    spacing: Spacing | None = None  # once known, it helps to tell the day from the month
    year: float | None = None  # the latest, for a table that writes each year once
    zone: tzinfo | None = None  # of the newest row
    time_of_day: float | None = None  # in seconds, if there is a zone and all rows share one

    @property
    def shown_in(self) -> tzinfo | None:
        """If set, times are counted in UTC. Daily rows keep their date when the clocks change."""
        return self.zone if self.time_of_day is None else None

    def read(self, cells: Cells) -> Clock:
        """Apply the format. The result has an equal one if these rows tell nothing new of it."""
        if self.kind == "parts":
            return self._from_parts(cells)
        first = self.columns[0]
        if self.kind == "numbers":
            values = cells.read(first, markers=False)  # a marker of 0 leaves hour 0 alone
            for form in self.formats if np.isfinite(values).any() else ():
                times = dates.parse_numeric_dates(values, form)
                if (np.isnat(times) == np.isnan(values)).all():
                    return self.completed(cells, {form: times}, np.zeros(1), None)
            return Clock(values, replace(self, columns=(first,), formats=()))
        readings, offsets = dates.parse_timestamps(cells.texts(first), self.formats)
        times = next(iter(readings.values()))
        _require(cells, first, ~np.isnat(times), "a date like the others")
        zone, zoned = self.zone, np.isfinite(offsets)
        offsets = np.where(zoned, offsets, 0)
        if zoned.any():
            zone = timezone(timedelta(seconds=float(offsets[times.astype(np.int64).argmax()])))
        return self.completed(cells, readings, offsets, zone)

    def completed(
        self,
        cells: Cells,
        readings: dict[str, Times],
        offsets: NDArray[np.float64],
        zone: tzinfo | None,
    ) -> Clock:
        """Finish the first column's `readings`, which lie `offsets` seconds ahead of UTC."""
        for column in self.columns[1:]:
            since_midnight = self._time_of_day(cells, column)
            readings = {form: times + since_midnight for form, times in readings.items()}
        readings = self._most_regular(cells, readings)
        times, shared = next(iter(readings.values())), None
        finer = (self.spacing and self.spacing.seconds < 86400) or self.shown_in
        if zone and not finer:
            present = times[~np.isnat(times)]
            seconds = np.unique((present - present.astype("datetime64[D]")) / _SECOND)
            if len(seconds) == 1 and self.time_of_day in (None, seconds[0]):
                shared = float(seconds[0])
        form = replace(self, formats=tuple(readings), zone=zone, time_of_day=shared)
        return Clock(times - dates.duration(offsets) if form.shown_in else times, form)

    def _time_of_day(self, cells: Cells, column: str) -> NDArray[np.timedelta64]:
        if column not in self.worded:
            length = _SECONDS.get(fold(column), 3600)
            return dates.duration(cells.read(column, markers=False) * length)
        times = dates.parse_times_of_day(cells.texts(column))
        _require(cells, column, ~np.isnat(times), "a time of day")
        return times

    def _most_regular(self, cells: Cells, readings: dict[str, Times]) -> dict[str, Times]:
        """Of day-first and month-first, keep the reading that spaces the rows more evenly."""
        forms = list(readings)
        first, other = readings[forms[0]], readings[forms[-1]]
        if first is other or not (differ := (first != other) & ~np.isnat(first)).any():
            return readings

        def unevenness(times: Times) -> float:
            times = np.unique(times[~np.isnat(times)])
            steps = (self.spacing or Spacing.detect(times)).steps_between(times)
            return float(np.abs(steps - 1).sum())

        if unevenness(first) == unevenness(other):
            raise cells.refusal(
                self.columns[0],
                int(differ.argmax()),
                "{cell} in column {column} could have the day or the month first, and no other "
                "row settles it. Write dates as 2024-01-31.",
            )
        best = min(forms[0], forms[-1], key=lambda form: unevenness(readings[form]))
        return {best: readings[best]}

    def _from_parts(self, cells: Cells) -> Clock:
        parts = {fold(column): self._part(cells, column) for column in self.columns}
        years = np.append(self.year or np.nan, parts["year"])
        years = years[np.maximum.accumulate(np.isfinite(years) * np.arange(len(years)))]
        year = parts["year"] = years[1:]
        filled, ones = np.isfinite(np.sum(list(parts.values()), axis=0)), np.ones(len(year))
        if "week" in parts:
            times, expected = dates.iso_weeks(year, parts["week"]), "an ISO week of that year"
        else:
            month = parts.get("month", 3 * parts.get("quarter", ones) - 2)
            times = dates.calendar_days(year, month, parts.get("day", ones))
            for part in parts.keys() & _SECONDS:
                times = times + dates.duration(parts[part].clip(-1, 9999) * _SECONDS[part])
            times, expected = np.where(filled, times, dates.NO_TIME), "a day that exists"
        _require(cells, self.columns[-1], ~(np.isnat(times) & filled), expected)
        return Clock(times, replace(self, year=None if np.isnan(year[-1]) else float(year[-1])))

    def _part(self, cells: Cells, column: str) -> NDArray[np.float64]:
        if (part := fold(column)) not in PARTS:
            raise InputError(
                f"After a year, {flag('time')} takes {quoted(PARTS[1:])}; got {column!r}."
            )
        if column not in self.worded:
            return cells.read(column, markers=False)
        numbers = {name: number for number, name in enumerate(_NAMES[part], 1)}
        values = np.array([numbers.get(text[:3], np.nan) for text in cells.texts(column)], float)
        _require(cells, column, np.isfinite(values), f"a {part}")
        return values


def _require(cells: Cells, column: str, read: NDArray[np.bool_], expected: str) -> None:
    """Refuse the first cell that is neither `read` nor empty."""
    if read.all():
        return
    texts = cells.texts(column)
    for row in np.flatnonzero(~read).tolist():
        if texts[row]:
            raise cells.refusal(
                column,
                row,
                f"expected {expected} in column {{column}}, found {{cell}}. Correct it, or delete "
                f"the row if it is not an observation; {flag('time')} names another column.",
            )
