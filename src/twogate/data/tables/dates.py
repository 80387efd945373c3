"""The spellings of dates and times of day, as text and as numbers.

Cells arrive here trimmed, in lower case and in Unicode's form NFKC.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import date, datetime
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.tables.calendars import MONDAY, ONE_DAY, ONE_MONTH, WEEK, Times, duration
from twogate.data.tables.spacing import Spacing

MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
STAMP = "datetime64[us]"
NO_TIME = np.datetime64("NaT", "us")
# In strptime's notation, for days whose separators are spaces and whose months have three letters.
DAY_FORMATS = (
    *("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %m %y", "%m %d %y", "%Y %m", "%m %Y", "%Y %b %d"),
    *("%d %b %Y", "%b %d %Y", "%d %b %y", "%b %d %y", "%b %Y", "%b %y", "%Y %b", "%Y w%V %u"),
)
# These fit much that is no date, so `likely_formats` takes one only if the rows count like it.
SHORT_FORMATS = ("%y %m %d", "%m %y", "%y %m", "%y %b", "%Y %V", "%Y %y")
# Dates packed into a number; and Unix time's ticks in a second.
PACKED = ("yyyymmdd", "yyyymm", "yyyyww", "yyyyddd", "yyyyq")
PACKED_TIMES = ("yyyymmddhh", "yyyymmddhhmm", "yyyymmddhhmmss")
PACKED_RARELY = ("yymmdd", "ddmmyy", "mmddyy", "yymmddhh", "ddmmyyyy", "mmddyyyy")
_TICKS = {"unix s": 1, "unix ms": 1e3, "unix us": 1e6, "unix ns": 1e9}
SPREADSHEET_DAYS = "spreadsheet days"
NUMERIC_FORMATS = (*PACKED, *PACKED_TIMES, SPREADSHEET_DAYS, *_TICKS, *PACKED_RARELY)
FORMATS = (*DAY_FORMATS, *SHORT_FORMATS, *NUMERIC_FORMATS)

_FIELDS = {"Y": r"(?!0)\d{4}", "y": r"\d\d", "b": "|".join(MONTHS), "u": r"\d"}
_FIELDS |= dict.fromkeys("mdV", r"\d\d?")
_DAY_PATTERNS = {
    form: re.compile(re.sub("%(.)", lambda m: f"(?P<{m[1]}>{_FIELDS[m[1]]})", form))
    for form in DAY_FORMATS + SHORT_FORMATS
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
        *((rf"^q{quarter + 1} (\d\d)$", rf"{MONTHS[3 * quarter]} \1") for quarter in range(4)),
        *((rf"^(\d{{4}}) ?q{quarter + 1}$", rf"\1 {3 * quarter + 1}") for quarter in range(4)),
    )
]
_FIELD_NAMES = {"Y": "yyyy", "y": "yy", "m": "mm", "d": "dd", "b": "mon", "V": "ww"}
_NO_YEAR = re.compile(rf"(\d\d?|{_FIELDS['b']}) ([0-2]?\d|3[01])|\d\d? ({_FIELDS['b']})")
# Hours ahead of UTC. A name with several common meanings, such as IST, is left out.
_ZONES = {"z": 0, "utc": 0, "gmt": 0, "wet": 0, "west": 1, "bst": 1, "cet": 1, "cest": 2, "eet": 2}
_ZONES |= {"eest": 3, "msk": 3, "jst": 9, "kst": 9, "aest": 10, "aedt": 11, "nzst": 12, "nzdt": 13}
_ZONES |= {"est": -5, "edt": -4, "cst": -6, "cdt": -5, "mst": -7, "mdt": -6, "pst": -8, "pdt": -7}
CLOCK = re.compile(
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))? ?(?P<half>[ap]m)?"
    rf" ?(?P<zone>{'|'.join(_ZONES)}|(?:utc[+-]\d|gmt[+-]\d|[+-]\d(?=\d))\d?(?::?\d\d)?)?"
)
# Times of day without colons or minutes, and ranges of them, which stand for their start.
_CLOCK_RESPELLINGS = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(^|(?<=\d{8}))[t_ ]?(\d\d)(\d\d)(\d\d)?(?=z?$|[+-]\d{4}$)", r" \2:\3:\4"),
        (r"(^|^\d{4}-\d\d-\d\d[t ]| (?=\d+ ?[ap]m))(\d\d?)(?= ?[ap]m|$)", r"\1\2:00"),
        (r"(\d:\d\d) - \d\d?:\d\d$|^(\d+:\d\d)-\d\d?:\d\d$", r"\1\2"),
    )
]
_DAY_AND_CLOCK = re.compile(
    rf"(?s)(?P<day>.*?)(?:(?:t|,? ){CLOCK.pattern}(?P<place>[a-z/_]{{3,40}})??)?"
)


class Timestamps(NamedTuple):
    """A column of text read as times."""

    readings: dict[str, Times]  # local times, under each format of day that leaves the fewest out
    offsets: NDArray[np.float64]  # seconds ahead of UTC; NaN without a zone, inf for an unknown one
    oldest: int | None  # the year that two-digit years count from


def parse_timestamps(
    cells: Sequence[str],
    formats: Sequence[str] = DAY_FORMATS,
    century: int | None = None,
    oldest: int | None = None,
) -> Timestamps:
    """Read days with or without a time of day. A cell in none of the `formats` is NaT.

    Two-digit years count from the `oldest` year, or else from one in `century`.
    """
    if formats[0] not in _DAY_PATTERNS:
        return _by_strptime(cells, formats[0], century)
    days: dict[str, int] = {}  # each is parsed once
    codes, seconds, offsets = [], [], []
    for match in _days_and_clocks(cells):
        codes.append(days.setdefault(match["day"], len(days)))
        seconds.append(_seconds(match) if match["hour"] else 0)
        offsets.append(np.inf if match["place"] else _offset(match["zone"]))
    spelled = list(map(_respelled, days))
    starts = {form: oldest or _oldest_year(_years(spelled, form), century) for form in formats}
    parsed = {form: [_day(text, form, starts[form]) for text in spelled] for form in formats}
    fewest = min(dates.count(None) for dates in parsed.values())
    readings, clock = {}, duration(np.array(seconds))
    for form, dates in parsed.items():
        if dates.count(None) == fewest:
            # A workbook may mix true dates, which arrive in ISO form, with dates typed as text.
            mixed = [
                d or _day(text, DAY_FORMATS[0]) for d, text in zip(dates, spelled, strict=True)
            ]
            readings[form] = np.array(mixed, STAMP)[codes] + clock
    return Timestamps(readings, np.array(offsets), starts[next(iter(readings))])


def _by_strptime(cells: Sequence[str], form: str, century: int | None) -> Timestamps:
    times, offsets = np.full(len(cells), NO_TIME), np.full(len(cells), np.nan)
    for row, cell in enumerate(cells):
        with suppress(ValueError, re.error):
            time = datetime.strptime(cell.upper(), form)
            times[row], offset = time.replace(tzinfo=None), time.utcoffset()
            offsets[row] = np.nan if offset is None else offset.total_seconds()
    months = times.astype("M8[M]")
    years = _year(months[~np.isnat(months)])
    if oldest := _oldest_year((years % 100).tolist(), century) if "%y" in form else None:
        moved = months.copy()
        moved[~np.isnat(months)] += 12 * (oldest + (years - oldest) % 100 - years) * ONE_MONTH
        times = moved + (times - months)
    return Timestamps({form: times}, offsets, oldest)


def _years(days: Sequence[str], form: str) -> list[int]:
    short = "%y" in form and "%Y" not in form
    return [int(m["y"]) for m in map(_DAY_PATTERNS[form].fullmatch, days if short else ()) if m]


def _oldest_year(years: Sequence[int], century: int | None) -> int | None:
    """Two-digit years form one stretch, which has begun and ends within ten years from now."""
    if not years:
        return None
    distinct = sorted({*years})
    gaps = {year: (year - distinct[n - 1] - 1) % 100 for n, year in enumerate(distinct)}
    first = max(gaps, key=lambda year: (gaps[year], year == years[0]))
    late = 2000 + first + max(99 - gaps[first] - 10, -1) > date.today().year
    return first + (century or (1900 if late else 2000))


def with_colons(cells: Sequence[str], alone: bool = False) -> Sequence[str]:
    """Respell times of day such as 0930 and 9 am, after a day or `alone`, if the first needs it."""
    first = next(filter(None, cells), "")
    for pattern, replacement in _CLOCK_RESPELLINGS if alone or not first.isdecimal() else ():
        if pattern.search(first):
            return [pattern.sub(replacement, cell).strip(" :") for cell in cells]
    return cells


def _days_and_clocks(cells: Sequence[str]) -> Iterator[re.Match[str]]:
    return filter(None, map(_DAY_AND_CLOCK.fullmatch, with_colons(cells)))  # every cell matches


def _days_of(cells: Sequence[str]) -> list[str]:
    return [match["day"] for match in _days_and_clocks(cells)]


def are_days(cells: Sequence[str]) -> NDArray[np.bool_]:
    """Mark the cells that begin with a day in their commonest format, whatever follows it."""
    return ~np.isnat(next(iter(parse_timestamps(_days_of(cells)).readings.values())))


def likely_formats(cells: Sequence[str], monthly: bool = False) -> tuple[str, ...]:
    """The formats to try; none for days without a year. A year changes less often than the rest."""
    days = [_respelled(day) for day in dict.fromkeys(filter(None, _days_of(cells[:5000])))]
    for form in SHORT_FORMATS if len(days) > 1 else ():
        if not all(_day(day, form) for day in days):
            continue
        parts = np.array([day.split() for day in days])
        changes = dict(zip(form[1::3], (parts[1:] != parts[:-1]).mean(axis=0), strict=True))
        if form == "%Y %y":  # a fiscal year, such as 2019/20
            fits = all((int(start) + 1) % 100 == int(end) for start, end in parts)
        elif form == "%Y %V":
            fits = sum(int(week) > 12 for _, week in parts) > 1
        elif form == "%y %m %d":  # unless it is one day of each year, such as 31/12/19
            yearly = not changes["y"] + changes["m"] and not 1 < int(parts[0, 0]) < 28
            fits = changes["d"] == 1 and max(changes["y"], changes["m"]) < 0.3 and not yearly
            if len(days) >= 12 and changes["y"] < 0.5:  # far more even steps settle it
                own, *others = (_unevenness(days, f) + 1 for f in (form, "%d %m %y", "%m %d %y"))
                fits = own < min(others) * (10 if fits else 0.1)
        else:
            fits = (monthly or changes["y"] > 0) and changes.pop("y") < 0.3 < min(changes.values())
        if fits:
            return (form,)
    if monthly or not days or not all(map(_NO_YEAR.fullmatch, days)):
        return DAY_FORMATS
    parts = np.array([day.split() for day in days])
    first, second = (parts[1:] != parts[:-1]).sum(axis=0)
    return () if parts[0, 0].isdecimal() or second > first else DAY_FORMATS


def _unevenness(days: Sequence[str], form: str) -> float:
    times = parse_timestamps(days, [form]).readings[form]
    return np.inf if np.isnat(times).any() else unevenness(times)


def unevenness(times: Times, spacing: Spacing | None = None) -> float:
    """How many steps the distinct times are from an unbroken series."""
    times = np.unique(times[~np.isnat(times)])
    return float(abs((spacing or Spacing.detect(times)).steps_between(times) - 1).sum())


def swapped(times: Times) -> int | None:
    """The first time to change, if swapping days and months puts these in order and closes gaps."""

    def disorder(times: Times) -> int:
        return int(min((times[1:] > times[:-1]).sum(), (times[1:] < times[:-1]).sum()))

    if not disorder(times):
        return None
    stamps = pd.DatetimeIndex(times)
    days = calendar_days(*np.array([stamps.year, stamps.day, stamps.month], np.float64))
    other = np.where(np.isnat(days), times, days + (times - times.astype("M8[D]")))
    ordered = np.isnat(days).any() and disorder(other) < disorder(times)
    likelier = ordered and 2 * unevenness(other) + 10 < unevenness(times)
    return int((other != times).argmax()) if likelier else None


def format_name(form: str) -> str:
    """As the user sees and gives it: dd-mm-yyyy."""
    dashed = form.replace("w%V %u", "%V").replace(" ", "-")
    return re.sub("%(.)", lambda m: _FIELD_NAMES[m[1]], dashed) if form in FORMATS else form


def parse_times_of_day(cells: Sequence[str]) -> NDArray[np.timedelta64]:
    """The time since midnight, or NaT."""
    clocks = map(CLOCK.fullmatch, with_colons(cells, alone=True))
    return duration(np.array([_seconds(clock) if clock else np.nan for clock in clocks]))


def parse_numeric_dates(
    values: NDArray[np.float64], form: str, century: int | None = None
) -> Times:
    """Read numbers in one of `NUMERIC_FORMATS`. Those outside its range are NaT."""
    if "yy" in form:
        field: dict[str, NDArray[np.float64]] = {}
        rest = np.where(values % 1 == 0, values, np.nan)
        for name in re.findall("y+|d+|..?", form.replace("hhmm", "hhnn"))[::-1]:
            rest, field[name] = np.divmod(rest, 10 ** len(name))
        if "yy" in field:
            oldest = _oldest_year(field["yy"][rest == 0].astype(int).tolist(), century) or 0
            field["yyyy"] = oldest + (field["yy"] - oldest) % 100
        year, ones = field["yyyy"], np.ones(len(values))
        year[(year < 1800) | (year > 2200) | (rest != 0)] = np.nan
        if "ww" in field:
            return iso_weeks(year, field["ww"])
        if "ddd" in field:
            days: Times = calendar_days(year, ones, ones) + duration((field["ddd"] - 1) * 86400)
            return np.where(_year(days) == year, days, NO_TIME)
        hour, minute, second = (field.get(name, 0 * ones) for name in ("hh", "nn", "ss"))
        hour[(hour > 24) | (minute > 59) | (second > 59)] = np.nan
        days = calendar_days(
            year, field.get("mm", 3 * field.get("q", ones) - 2), field.get("dd", ones)
        )
        return days + duration(hour * 3600 + minute * 60 + second)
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
    days = months.astype("M8[D]") + np.where(valid, day - 1, 0).astype(np.int64) * ONE_DAY
    return np.where(valid & (days < months + ONE_MONTH), days.astype(STAMP), NO_TIME)


def iso_weeks(year: NDArray[np.float64], week: NDArray[np.float64]) -> Times:
    """The Mondays of these weeks, or NaT where there is none."""
    fourth = calendar_days(year, year * 0 + 1, year * 0 + 4)  # of January, always in week 1
    mondays = fourth - (fourth - MONDAY) % (7 * ONE_DAY) + duration((week.clip(-1, 99) - 1) * WEEK)
    return np.where((_year(mondays + 3 * ONE_DAY) == year) & (week % 1 == 0), mondays, NO_TIME)


def _year(times: Times) -> NDArray[np.int64]:
    return times.astype("M8[Y]").astype(np.int64) + 1970


@lru_cache(maxsize=1)  # a stream's rows often share their day
def _respelled(day: str) -> str:
    for pattern, replacement in _RESPELLINGS:
        day = pattern.sub(replacement, day)
    return day


def _day(text: str, form: str, oldest: int | None = None) -> date | None:
    """As strptime would read it, which is too slow to try every format on every day."""
    if not (match := _DAY_PATTERNS[form].fullmatch(text)):
        return None
    field = {k: MONTHS.index(v) + 1 if k == "b" else int(v) for k, v in match.groupdict().items()}
    year = field.get("Y") or (start := oldest or 2000) + (field["y"] - start) % 100
    try:
        if "V" in field:
            return date.fromisocalendar(year, field["V"], field.get("u", 1))
        return date(year, field.get("b") or field.get("m", 1), field.get("d", 1))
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
    if not zone or zone in _ZONES:
        return _ZONES[zone] * 3600 if zone else np.nan
    zone = zone.lstrip("utcgm")
    digits = zone[1:].replace(":", "")
    digits = digits.zfill(len(digits) + len(digits) % 2)
    return (int(digits[:2]) * 60 + int(digits[2:] or 0)) % 1440 * (-60 if zone[0] == "-" else 60)
