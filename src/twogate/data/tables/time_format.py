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
from twogate.data.tables.calendars import DAY, SECOND, Times, duration
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.table import fold
from twogate.errors import InputError

PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_NAMES = {"quarter": ("q1", "q2", "q3", "q4"), "month": dates.MONTHS}
_SECONDS = {"hour": 3600, "minute": 60, "second": 1}
_SHORT = dict.fromkeys(("h", "hr", "hh", "hrs", "hours", "hourofday", "hourending", "he"), "hour")
_SHORT |= {"yr": "year", "qtr": "quarter", "mnth": "month", "mo": "month", "wk": "week"}
_SHORT |= {"min": "minute", "minutes": "minute", "sec": "second"}


def part_of(column: str) -> str:
    """A column's folded name, with the short names of a date's parts spelled out."""
    return _SHORT.get(fold(column), fold(column))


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
    century: int | None = None  # the user's, for two-digit years
    oldest: int | None = None  # the year that they count from
    zone: tzinfo | None = None  # of the newest row
    time_of_day: float | None = None  # in seconds, if there is a zone and times stay local

    @property
    def shown_in(self) -> tzinfo | None:
        """If set, times are counted in UTC. Daily rows and opening hours stay local."""
        return self.zone if self.time_of_day is None else None

    def read(self, cells: Cells) -> Clock:
        """Apply the format. The result has an equal one if these rows tell nothing new of it."""
        if self.kind == "parts":
            return self._from_parts(cells)
        first = self.columns[0]
        if self.kind == "numbers":
            return self._from_numbers(cells)
        texts = cells.texts(first)
        formats = self.formats
        if formats == dates.DAY_FORMATS:
            monthly = self.spacing is not None and self.spacing.unit == "month"
            formats = dates.likely_formats(texts, monthly)
        if not formats:
            raise cells.refusal(
                first,
                next(row for row, text in enumerate(texts) if text),
                f"{{cell}} in column {{column}} has no year. Add it, or keep the file's order with "
                f"{flag('time')} none. If these are years, give {flag('date_format')} mon-yy.",
            )
        stamps = dates.parse_timestamps(texts, formats, self.century, self.oldest)
        times, offsets = next(iter(stamps.readings.values())), stamps.offsets
        like = "in a known format" if np.isnat(times).all() else "like the others"
        _require(cells, first, ~np.isnat(times), f"a date {like}")
        _require(cells, first, ~np.isinf(offsets), "a time zone written as an offset, like +05:30,")
        zone, zoned = self.zone, np.isfinite(offsets)
        if zone or zoned.any():
            _require(cells, first, zoned, "a time zone, as other rows have one,")
        offsets = np.where(zoned, offsets, 0)
        if zoned.any():
            zone = timezone(timedelta(seconds=float(offsets[times.astype(np.int64).argmax()])))
        return replace(self, oldest=stamps.oldest).completed(cells, stamps.readings, offsets, zone)

    def _from_numbers(self, cells: Cells) -> Clock:
        first = self.columns[0]
        values = cells.read(first, markers=False)  # a marker of 0 leaves hour 0 alone
        formats = self.formats if np.isfinite(values).any() else ()
        readings = {form: dates.parse_numeric_dates(values, form, self.century) for form in formats}
        read = {form: np.isnat(times) == np.isnan(values) for form, times in readings.items()}
        if fitting := {form: readings[form] for form in formats if read[form].all()}:
            return self.completed(cells, fitting, np.zeros(1), None)
        for form in formats:
            if len(formats) == 1 or ("yyyy" in form and read[form].mean() > 0.95):
                _require(cells, first, read[form], f"a date in the format {form}")
        return Clock(values, replace(self, columns=(first,), formats=()))

    @property
    def name(self) -> str:
        """As the user would give it."""
        if self.kind in ("parts", "stored"):
            return self.kind if self.kind == "stored" else "in parts"
        return dates.format_name(self.formats[0]) if self.formats else "number"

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
            seconds = np.unique((present - present.astype("datetime64[D]")) / SECOND)
            if len(seconds) == 1 and self.time_of_day in (None, seconds[0]):
                shared = float(seconds[0])
        if zone and (distinct := np.unique(times[~np.isnat(times)])).size:
            spacing = self.spacing or Spacing.detect(distinct)
            shared = (
                0.0 if spacing.runs or (spacing.resample and spacing.seconds >= DAY) else shared
            )
        form = replace(self, formats=tuple(readings), zone=zone, time_of_day=shared)
        return Clock(times - duration(offsets) if form.shown_in else times, form)

    def _time_of_day(self, cells: Cells, column: str) -> NDArray[np.timedelta64]:
        if column not in self.worded:
            length = _SECONDS.get(part_of(column), 3600)
            values = cells.read(column, markers=False)
            _require(cells, column, ~(abs(values) * length > DAY), "a time within the day")
            return duration(values * length)
        times = dates.parse_times_of_day(cells.texts(column))
        _require(cells, column, ~np.isnat(times), "a time of day")
        return times

    def _most_regular(self, cells: Cells, readings: dict[str, Times]) -> dict[str, Times]:
        """Of day-first and month-first, keep the reading that spaces the rows more evenly."""
        forms = list(readings)
        first, other = readings[forms[0]], readings[forms[-1]]
        differ = (first != other) & ~np.isnat(first)
        if first is other or not (differ.any() or self.kind == "numbers"):
            return readings
        uneven = {form: dates.unevenness(times, self.spacing) for form, times in readings.items()}
        if self.kind != "numbers" and uneven[forms[0]] == uneven[forms[-1]]:
            raise cells.refusal(
                self.columns[0],
                int(differ.argmax()),
                "{cell} in column {column} could have the day or the month first, and no other "
                "row settles it. Write dates as 2024-01-31, or give "
                f"{flag('date_format')} dd-mm-yyyy or mm-dd-yyyy.",
            )
        # 202401 is a month or a week.
        monthly = self.spacing.unit == "month" if self.spacing else "w" not in fold(self.columns[0])
        best = min(forms, key=lambda form: (uneven[form], form == "yyyymm" and not monthly))
        return {best: readings[best]}

    def _from_parts(self, cells: Cells) -> Clock:
        parts = {part_of(column): self._part(cells, column) for column in self.columns}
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
                times = times + duration(parts[part].clip(-1, 9999) * _SECONDS[part])
            times, expected = np.where(filled, times, dates.NO_TIME), "a day that exists"
        _require(cells, self.columns[-1], ~(np.isnat(times) & filled), expected)
        return Clock(times, replace(self, year=None if np.isnan(year[-1]) else float(year[-1])))

    def _part(self, cells: Cells, column: str) -> NDArray[np.float64]:
        if (part := part_of(column)) not in PARTS:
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
                f"the row if it is not an observation; {flag('time')} names another column, and "
                f"{flag('date_format')} the format.",
            )
