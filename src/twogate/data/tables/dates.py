"""The spellings of dates and times of day, as text and as numbers.

Cells arrive here trimmed, in lower case and in Unicode's form NFKC.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from twogate.data.tables.spacing import Times

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
STAMP = "datetime64[us]"
NO_TIME = np.datetime64("NaT", "us")
# In strptime's notation, for days whose separators are spaces and whose months have three letters.
DAY_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m", "%m %Y", "%Y %b %d"),
    *("%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%b %y", "%Y %b", "%Y w%V %u"),
)
# The ranges, which do not overlap, in which numbers are dates; and Unix time's ticks in a second.
_PACKED = {"yyyymmdd": (18000101, 22001231), "yyyymm": (180001, 220012)}
_TICKS = {"unix s": 1, "unix ms": 1e3, "unix us": 1e6, "unix ns": 1e9}
SPREADSHEET_DAYS = "spreadsheet days"
NUMERIC_FORMATS = (*_PACKED, SPREADSHEET_DAYS, *_TICKS)

_FIELDS = {"Y": r"(?!0)\d{4}", "y": r"\d\d", "b": "|".join(MONTHS), "u": r"\d"}
_FIELDS |= dict.fromkeys("mdV", r"\d\d?")
_DAY_PATTERNS = {
    form: re.compile(re.sub("%(.)", lambda m: f"(?P<{m[1]}>{_FIELDS[m[1]]})", form))
    for form in DAY_FORMATS
}
_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*", ""),
        (rf"({'|'.join(MONTHS)})[a-z]*", r" \1 "),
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
]
CLOCK = re.compile(
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    r" ?(?P<zone>z|utc|gmt|[+-]\d\d(?::?\d\d)?)?"
)
_DAY_AND_CLOCK = re.compile(rf"(?s)(?P<day>.*?)(?:(?:t|,? ){CLOCK.pattern})?")


class Timestamps(NamedTuple):
    """A column of text read as times."""

    readings: dict[str, Times]  # local times, under each format of day that leaves the fewest out
    offsets: NDArray[np.float64]  # seconds ahead of UTC; NaN for a cell that names no zone


def parse_timestamps(cells: Sequence[str], formats: Sequence[str] = DAY_FORMATS) -> Timestamps:
    """Read days with or without a time of day. A cell in none of the `formats` is NaT."""
    days: dict[str, int] = {}  # each is parsed once
    codes, seconds, offsets = [], [], []
    for match in filter(None, map(_DAY_AND_CLOCK.fullmatch, cells)):  # every cell matches
        codes.append(days.setdefault(match["day"], len(days)))
        seconds.append(_seconds(match) if match["hour"] else 0)
        offsets.append(_offset(match["zone"]))
    spelled = list(map(_respelled, days))
    parsed = {form: [_day(text, form) for text in spelled] for form in formats}
    fewest = min(dates.count(None) for dates in parsed.values())
    readings, clock = {}, duration(np.array(seconds))
    for form, dates in parsed.items():
        if dates.count(None) == fewest:
            # A workbook may mix true dates, which arrive in ISO form, with dates typed as text.
            mixed = [
                d or _day(text, DAY_FORMATS[0]) for d, text in zip(dates, spelled, strict=True)
            ]
            readings[form] = np.array(mixed, STAMP)[codes] + clock
    return Timestamps(readings, np.array(offsets))


def are_days(cells: Sequence[str]) -> NDArray[np.bool_]:
    """Mark the cells that begin with a day in their commonest format, whatever follows it."""
    days = [match["day"] for match in filter(None, map(_DAY_AND_CLOCK.fullmatch, cells))]
    return ~np.isnat(next(iter(parse_timestamps(days).readings.values())))


def parse_times_of_day(cells: Sequence[str]) -> NDArray[np.timedelta64]:
    """The time since midnight, or NaT."""
    return duration(np.array([_seconds(m) if m else np.nan for m in map(CLOCK.fullmatch, cells)]))


def parse_numeric_dates(values: NDArray[np.float64], form: str) -> Times:
    """Read numbers in one of `NUMERIC_FORMATS`. Those outside its range are NaT."""
    if form in _PACKED:
        low, high = _PACKED[form]
        digits = np.where((values >= low) & (values <= high), values, np.nan)
        digits[digits % 1 != 0] = np.nan
        digits = digits * 100 + 1 if form == "yyyymm" else digits
        return calendar_days(digits // 10_000, digits // 100 % 100, digits % 100)
    if form == SPREADSHEET_DAYS:
        days = np.where((values > 10_000) & (values < 80_000), values, np.nan)
        return np.datetime64("1899-12-30", "us") + duration(np.round(days * 86400))
    seconds = values / _TICKS[form]
    seconds = np.where((seconds > 1e8) & (seconds < 1e10), seconds, np.nan)
    return np.datetime64(0, "us") + duration(seconds)


def calendar_days(
    year: NDArray[np.float64], month: NDArray[np.float64], day: NDArray[np.float64]
) -> Times:
    """The days with these numbers, or NaT where there is none."""
    valid = (year >= 1) & (year <= 9999) & (month >= 1) & (month <= 12) & (day >= 1) & (day < 32)
    valid &= (np.floor([year, month, day]) == [year, month, day]).all(axis=0)
    months = np.where(valid, (year - 1970) * 12 + month - 1, 0).astype(np.int64).astype("M8[M]")
    days = months.astype("M8[D]") + np.where(valid, day - 1, 0).astype(np.int64)
    return np.where(valid & (days < months + 1), days.astype(STAMP), NO_TIME)


def iso_weeks(year: NDArray[np.float64], week: NDArray[np.float64]) -> Times:
    """The Mondays of these weeks, or NaT where there is none."""
    texts = (f"{y:.0f} w{w:.0f} 1" for y, w in zip(year, week, strict=True))
    return np.array([_day(text, DAY_FORMATS[-1]) for text in texts], STAMP)


def duration(seconds: NDArray[np.float64]) -> NDArray[np.timedelta64]:
    return np.round(seconds * 1e6).astype("timedelta64[us]")


@lru_cache(maxsize=1)  # a stream's rows often share their day
def _respelled(day: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        day = pattern.sub(replacement, day)
    return day


def _day(text: str, form: str) -> date | None:
    """As strptime would read it, which is too slow to try every format on every day."""
    if not (match := _DAY_PATTERNS[form].fullmatch(text)):
        return None
    field = {k: MONTHS.index(v) + 1 if k == "b" else int(v) for k, v in match.groupdict().items()}
    year = field.get("Y") or field["y"] + (2000 if field["y"] < 69 else 1900)
    try:
        if "V" in field:
            return date.fromisocalendar(year, field["V"], field["u"])
        return date(year, field.get("b") or field["m"], field.get("d", 1))
    except ValueError:
        return None


def _seconds(clock: re.Match[str]) -> float:
    hour, minute, second = int(clock["hour"]), int(clock["minute"]), float(clock["second"] or 0)
    if hour > 24 or minute >= 60 or second >= 61:
        return np.nan
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "pm")
    return hour * 3600 + minute * 60 + second


def _offset(zone: str | None) -> float:
    if not zone or zone.isalpha():
        return 0 if zone else np.nan
    digits = zone[1:].replace(":", "")
    return (int(digits[:2]) * 60 + int(digits[2:] or 0)) % 1440 * (-60 if zone[0] == "-" else 60)
