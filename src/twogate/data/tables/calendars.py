"""Patterns in a series' times: opening hours, working days, and a month's days."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Times: TypeAlias = NDArray[Any]  # datetime64[us], or float64 where time is a plain number

DAY, WEEK = 86400.0, 604800.0
YEAR_DAYS = 12 * 31
SECOND = np.timedelta64(1, "s")
ONE_DAY, ONE_MONTH = np.timedelta64(1, "D"), np.timedelta64(1, "M")
MONDAY = np.datetime64("1970-01-05", "us")
JITTER = 0.3  # of a step, that a row may lie off the grid
EXCEPTIONS = 0.02  # the share of rows that may lie outside a calendar
WORKDAYS = "1111100"
_MASKS = (WORKDAYS, *("0" * day + "1" + "0" * (6 - day) for day in range(7)), "1111110")


def duration(seconds: NDArray[np.floating[Any]]) -> NDArray[np.timedelta64]:
    return np.round(seconds * 1e6).astype("timedelta64[us]")


def open_weekdays(times: Times) -> str:
    """Mark the days of the week that distinct, daily times show, with Monday first."""
    days = (times - MONDAY) / SECOND // DAY
    usual, weeks = _usual_values(days % 7), (days[-1] - days[0] + 1) / 7
    fill = len(days) / (weeks * len(usual))
    shown = len(days) >= 15 and (fill > 0.7 or beyond_chance(fill, weeks, 7))
    return "".join("01"[day in usual or not shown] for day in range(7))


def open_times(times: Times, step: float) -> NDArray[np.float64]:
    """The seconds into the week at which distinct times occur; none if that is at every step."""
    seconds, none = (times - MONDAY) / SECOND, np.empty(0)
    phase = np.quantile((seconds - seconds[0] + step / 2) % step, 0.5, method="lower") - step / 2
    steps = (seconds - (start := seconds[0] + phase)) / step
    if DAY % step == 0 and (abs(steps - np.rint(steps)) <= JITTER).all():
        seconds = np.unique(np.rint(start + np.rint(steps) * step))
    days, weeks = np.unique(seconds // DAY), (seconds[-1] - seconds[0]) / WEEK
    clocks = _usual_values(seconds % DAY)
    fill = len(seconds) / (len(days) * len(clocks))
    if len(days) < 3 or len(seconds) < 2.5 * len(clocks):
        return none
    if len(clocks) < DAY / step and fill < 0.8 and not beyond_chance(fill, len(days), DAY / step):
        return none
    # One weekend without rows may be an outage, unless the nights have none either.
    whole_days = len(clocks) * step == DAY
    weekdays = _usual_values(seconds // DAY % 7) if weeks > 1 + whole_days else np.arange(7)
    slots = (weekdays[:, None] * DAY + clocks).ravel()
    fewer = np.intersect1d(slots, _usual_values(seconds % WEEK))  # such as a short Saturday
    if weeks > 2.5 and beyond_chance(len(seconds) / np.ceil(weeks) / len(fewer), weeks, len(slots)):
        slots = fewer
    even = (np.diff(slots, append=slots[0] + WEEK) == step).all()
    return none if even or (len(slots) > WEEK / step and fill < 0.8) else slots


def in_months(
    months: Times, day: NDArray[np.int64] | int, roll: int = 0, more: int = 0, weekmask: str = ""
) -> Times:
    """That `day` of each month, or its last.

    With `roll`, +1 or -1, that moves to the nearest day of `weekmask`, and then by `more` of them.
    """
    last = (months + ONE_MONTH).astype("M8[D]") - ONE_DAY
    days = np.minimum(months.astype("M8[D]") + (day - 1) * ONE_DAY, last)
    if roll:
        days = np.busday_offset(days, more, "forward" if roll > 0 else "backward", weekmask)
    return np.asarray(days)


def day_numbers(times: Times) -> NDArray[np.int64]:
    """The day of the month, which is 31 for any month's last."""
    months, days = times.astype("M8[M]"), times.astype("M8[D]")
    return np.where(days == in_months(months, 31), 31, (days - months).astype(np.int64) + 1)


def year_days(times: Times) -> NDArray[np.int64]:
    """Count days from 1970 as if each month had 31, so that a date recurs every `YEAR_DAYS`."""
    months = times.astype("M8[M]")
    return np.asarray(31 * months.astype(np.int64) + (times.astype("M8[D]") - months).astype(int))


def closed_season(times: Times, reach: int) -> tuple[int, ...]:
    """The start and length, in `year_days`, of a part of the year that was passed over twice.

    A month stays open to its end if that is less than `reach` days away.
    """
    days = year_days(times)
    seen = np.unique(days % YEAR_DAYS)
    gaps = np.diff(seen, append=seen[0] + YEAR_DAYS)
    start, end = int(seen[gaps.argmax()]) + 1, int(seen[gaps.argmax()] + gaps.max())
    start, end = start + -start % 31 * (-start % 31 < reach), end - end % 31 * (end % 31 < reach)
    years = np.unique((days - start) // YEAR_DAYS)
    return (start % YEAR_DAYS, end - start) if end - start >= 14 and len(years) > 2 else ()


def monthly_rule(times: Times) -> tuple[tuple[int, ...], str]:
    """The arguments of `in_months` that give most of these times, if no fixed day does as well.

    They cover the last working day, the third Friday, and the 15th or the Friday before it.
    """
    months, days = times.astype("M8[M]"), times.astype("M8[D]")
    day = int(np.bincount(day_numbers(times)).argmax())
    rules = [((1, 1, n), mask) for n in range(5) for mask in _MASKS]
    rules += [((31, -1, -n), mask) for n in range(5) for mask in _MASKS]
    rules += [((day, roll, 0), WORKDAYS) for roll in (-1, 1) if 2 < day < 27]
    hits = [(in_months(months, *rule, mask) == days).mean() for rule, mask in rules]
    fixed = max((in_months(months, d) == days).mean() for d in (day, 30, 31))
    shown = len(times) >= 6 and max(hits) > max(fixed, 0.8)
    return rules[int(np.argmax(hits))] if shown else ((), "1111111")


def _usual_values(values: NDArray[np.float64]) -> NDArray[np.float64]:
    """Those that occur, without a few that are far rarer than the rest."""
    distinct, counts = np.unique(values, return_counts=True)
    rare = counts < 0.1 * np.median(counts)
    return distinct[~rare] if counts[rare].sum() <= EXCEPTIONS / 3 * len(values) else distinct


def beyond_chance(fill: float, repeats: float, slots: float) -> bool:
    """Whether no slot would stay empty so often if a share `fill` of all were filled at random."""
    return bool(max(1 - fill, 0) ** repeats * slots < 0.05)
