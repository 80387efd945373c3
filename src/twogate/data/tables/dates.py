"""Find a table's time, in one column or several, and read it however it is spelled."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta, timezone, tzinfo

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import quoted
from twogate.data.tables.reader import TableReader
from twogate.data.tables.spacing import Spacing, Times
from twogate.data.tables.table import Table, as_text, fold
from twogate.errors import InputError

PARTS = ("year", "quarter", "month", "week", "day", "hour", "minute", "second")
_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
# Applied once the separators have become spaces and month names have three letters.
_DAY_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m", "%m %Y", "%Y %b %d"),
    *("%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%b %y", "%Y %b", "%G w%V %u"),
)
_RESPELLINGS = (
    (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
    (rf"({'|'.join(_MONTHS)})[a-z]*", r" \1 "),
    (r"(\d)(st|nd|rd|th)\b", r"\1"),
    (r"[\s/.,'年月日-]+", " "),
    (r"^ | $", ""),
    (r"^(\d{4})(\d\d)(\d\d)$", r"\1 \2 \3"),
    (r"^(\d{4}) ?m(\d\d?)$", r"\1 \2"),
    (r"^(\d{4}) ?w(\d\d?)$", r"\1 w\2 1"),
    (r"^(q\d) ?(\d{4})$", r"\2 \1"),
    (r"^(q\d) (\d\d)$", r"20\2 \1"),
    *((rf"^(\d{{4}}) ?q{quarter + 1}$", rf"\1 {3 * quarter + 1}") for quarter in range(4)),
)
_STAMP = "datetime64[us]"
_EPOCH = np.datetime64(0, "us")


@dataclass(frozen=True)
class Clock:
    """The time of each row: NaT or NaN where it has none."""

    columns: tuple[str, ...]
    times: Times
    zone: tzinfo | None = None  # if set, `times` are in UTC and are shown in this zone


def holds_dates(cells: pd.Series) -> bool:
    """Whether most of a column's cells are dates."""
    if pd.api.types.is_numeric_dtype(cells):
        return False
    text = as_text(cells.head(500)).str.lower()
    text = text[text != ""]
    if text.empty or text.str.fullmatch(r"[+-]?\d*[.,]?\d*").mean() > 0.5:
        return False
    return bool(pd.notna(_day_readings(_split(text)["day"])[0]).mean() > 0.5)


def read_clock(reader: TableReader, columns: Sequence[str], spacing: Spacing | None) -> Clock:
    """Read the time of every row. A known `spacing` helps to tell day from month."""
    reader = reader.without_markers()  # with --missing 0, hour 0 is still midnight
    table, first = reader.table, columns[0]
    if len(columns) > 1 and fold(first) == "year":
        return Clock(tuple(columns), _from_parts(reader, columns))
    cells, zone = table.cells[first], None
    if isinstance(cells.dtype, pd.PeriodDtype):
        cells = cells.dt.to_timestamp()
    if pd.api.types.is_datetime64_any_dtype(cells):
        zone = cells.dt.tz
        readings = [cells.dt.tz_localize(None).to_numpy(_STAMP)]
        instants = cells.dt.tz_convert(None).to_numpy(_STAMP) if zone else readings[0]
        offsets = readings[0] - instants
    elif holds_dates(cells) or not reader.attempt(first).plausible:
        readings, offsets, zone = _from_text(table, first)
    else:
        readings = [_from_numbers(reader.read(first), first)]
        if readings[0].dtype.kind != "M":
            return Clock((first,), readings[0])
    for column in columns[1:]:
        readings = [times + _time_of_day(reader, column) for times in readings]
    times = _most_regular(table, first, readings, spacing)
    # Daily rows keep their local date when the clocks change; finer ones are counted in UTC.
    if (
        zone is None
        or pd.DatetimeIndex(times - times.astype("datetime64[D]") + _EPOCH).nunique() == 1
    ):
        return Clock(tuple(columns), times)
    return Clock(tuple(columns), times - offsets, zone)


def _holds_clock_times(reader: TableReader, column: str) -> bool:
    text = as_text(reader.table.cells[column].head(500)).str.lower()
    if fold(column) != "time":  # 12.30 is more often a measurement
        text = text.mask(text.str.fullmatch(r"\d+\.\d+"), "")
    return bool(text.str.fullmatch(_CLOCK).mean() > 0.5)


def _split(text: pd.Series) -> pd.DataFrame:
    """Cut each cell into its day and the fields of its time of day."""
    return text.str.extract(rf"(?s)^(?P<day>.*?)(?:(?:t|,? ){_CLOCK})?$")


def _day_readings(days: pd.Series) -> list[Times]:
    """Parse days in every known format, and return the readings that leave the fewest out."""
    codes, distinct = pd.factorize(days.fillna(""))
    text = pd.Series(distinct, dtype="str")
    for pattern, replacement in _RESPELLINGS:
        text = text.str.replace(pattern, replacement, regex=True)
    parsed = [pd.to_datetime(text, format=form, errors="coerce") for form in _DAY_FORMATS]
    parsed = [dates.where(dates.dt.year >= 1000) for dates in parsed]  # %Y would take "20"
    most = max(dates.count() for dates in parsed)
    # A workbook may mix true dates, which arrive in ISO form, with dates typed as text.
    best = [dates.fillna(parsed[0]) for dates in parsed if dates.count() == most]
    return [dates.to_numpy(_STAMP)[codes] for dates in best]


def _from_text(
    table: Table, column: str
) -> tuple[list[Times], NDArray[np.timedelta64], tzinfo | None]:
    text = as_text(table.cells[column]).str.lower()
    fields = _split(text)
    readings = [days + _clock_time(fields) for days in _day_readings(fields["day"])]
    _refuse(
        table, column, np.isnat(readings[0]) & (text != "").to_numpy(), "a date like the others"
    )
    zones = fields["zone"].fillna("")
    minutes = zones.map({zone: _offset_minutes(zone) for zone in zones.unique()}).to_numpy(int)
    newest = int(minutes[readings[0].astype(np.int64).argmax()])
    zone = timezone(timedelta(minutes=newest)) if (zones != "").any() else None
    return readings, minutes.astype("timedelta64[m]"), zone


def _offset_minutes(zone: str) -> int:
    digits = zone[1:].replace(":", "")
    if not digits.isdigit():
        return 0
    return (int(digits[:2]) * 60 + int(digits[2:] or 0)) % 1440 * (-1 if zone[0] == "-" else 1)


def _clock_time(fields: pd.DataFrame) -> NDArray[np.timedelta64]:
    hour, minute, second = (fields[name].astype(float).fillna(0) for name in PARTS[-3:])
    valid = (hour <= 24) & (minute < 60) & (second < 61)
    hour = hour.where(fields["half"].isna(), hour % 12 + 12 * (fields["half"] == "pm"))
    return _duration(np.where(valid, hour * 3600 + minute * 60 + second, np.nan))


def _duration(seconds: NDArray[np.float64]) -> NDArray[np.timedelta64]:
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def _time_of_day(reader: TableReader, column: str) -> NDArray[np.timedelta64]:
    if not _holds_clock_times(reader, column):
        length = {"minute": 60, "second": 1}.get(fold(column), 3600)
        return _duration(reader.read(column) * length)
    text = as_text(reader.table.cells[column]).str.lower()
    fields = text.str.extract(f"^{_CLOCK}$")
    times = np.where(fields["hour"].isna(), np.timedelta64("NaT", "us"), _clock_time(fields))
    _refuse(reader.table, column, np.isnat(times) & (text != "").to_numpy(), "a time of day")
    return times


def _from_parts(reader: TableReader, columns: Sequence[str]) -> Times:
    table = reader.table
    parts: dict[str, NDArray[np.float64]] = {}
    for column in columns:
        part = fold(column)
        if part not in PARTS:
            raise InputError(f"After a year, --time takes {quoted(PARTS[1:])}; got {column!r}.")
        if part in ("quarter", "month") and not reader.attempt(column).plausible:
            names = _MONTHS if part == "month" else ("q1", "q2", "q3", "q4")
            text = as_text(table.cells[column]).str.lower().str[:3]
            parts[part] = np.asarray(text.map({name: n for n, name in enumerate(names, 1)}), float)
            _refuse(table, column, np.isnan(parts[part]) & (text != "").to_numpy(), f"a {part}")
        else:
            parts[part] = reader.read(column)
    parts["year"] = np.asarray(pd.Series(parts["year"]).ffill(), float)  # written once a year
    filled = np.isfinite(np.sum(list(parts.values()), axis=0))
    if "week" in parts:
        weeks = [f"{y:.0f} {w:.0f} 1" for y, w in zip(parts["year"], parts["week"], strict=True)]
        times = pd.to_datetime(weeks, format="%G %V %u", errors="coerce").to_numpy(_STAMP)
        _refuse(table, columns[-1], np.isnat(times) & filled, "an ISO week of that year")
        return times
    quarter = parts.pop("quarter", np.ones(len(filled)))
    frame = pd.DataFrame({"month": 3 * quarter - 2, "day": 1, **parts}).clip(-1, 9999)
    times = pd.to_datetime(frame.fillna(1), errors="coerce").where(filled).to_numpy(_STAMP)
    _refuse(table, columns[-1], np.isnat(times) & filled, "a day that exists")
    return times


def _from_numbers(values: NDArray[np.float64], column: str) -> Times:
    """Read 20240131, 202401, spreadsheet day numbers and Unix time; leave other numbers be."""
    present = values[np.isfinite(values)]
    if not len(present):
        return values
    low, high = present.min(), present.max()
    if (present % 1 == 0).all():
        for first, last, day in ((18000101, 22001231, ""), (180001, 220012, "01")):
            if first <= low and high <= last:
                text = pd.Series(values).astype("Int64").astype("str") + day
                dates = pd.to_datetime(text, format="%Y%m%d", errors="coerce")
                if dates.count() == len(present):
                    return dates.to_numpy(_STAMP)
    if low > 10_000 and high < 80_000 and re.search("date|time|month|day|week|ds", fold(column)):
        return np.datetime64("1899-12-30", "us") + _duration(np.round(values * 86400))
    for per_second in (1, 1e3, 1e6, 1e9):
        if low > 1e8 * per_second and high < 1e10 * per_second:
            return _EPOCH + _duration(values / per_second)
    return values


def _most_regular(
    table: Table, column: str, readings: list[Times], spacing: Spacing | None
) -> Times:
    """Of day-first and month-first, take the reading that spaces the rows more evenly."""
    first, other = readings[0], readings[-1]
    differ = (first != other) & ~np.isnat(first)
    if not differ.any():
        return first

    def unevenness(times: Times) -> float:
        times = np.unique(times[~np.isnat(times)])
        return float(np.abs((spacing or Spacing.detect(times)).steps_between(times) - 1).sum())

    if unevenness(first) == unevenness(other):
        cells = table.cells[column][differ]
        raise InputError(
            f"{table.place(cells.index[0])}: {cells.iloc[0]!r} in column {column!r} could have "
            "the day or the month first, and no other row settles it. Write dates as 2024-01-31."
        )
    return min(first, other, key=unevenness)


def _refuse(table: Table, column: str, wrong: NDArray[np.bool_], expected: str) -> None:
    if wrong.any():
        cells = table.cells[column][wrong]
        raise InputError(
            f"{table.place(cells.index[0])}: expected {expected} in column {column!r}, found "
            f"{str(cells.iloc[0])[:60]!r}. Correct it, or delete the row if it is not an "
            "observation; --time names another column."
        )
