"""The distance between rows: finding it, placing rows by it, and continuing it."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.data.messages import flag
from twogate.data.tables import calendars
from twogate.data.tables.calendars import (
    DAY,
    JITTER,
    MONDAY,
    SECOND,
    WEEK,
    YEAR_DAYS,
    Times,
    duration,
)
from twogate.errors import InputError

_YEAR = 365.25 * DAY
_NAMED = {"week": WEEK, "day": DAY, "hour": 3600.0, "minute": 60.0, "second": 1.0}
_MONTHS = {"month": 1, "quarter": 3, "year": 12}
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_MOST_SKIPPED = 2_000_000  # steps that are tried between two rows; more are a mistyped date
_ALL = slice(None)
_NEW = {"format_version": 2}


@dataclass(frozen=True)
class Spacing:
    """One step of a series: `size` seconds, months or plain units, or one working day."""

    unit: Literal["second", "month", "workday", "number"]
    size: float = 1.0
    weekmask: str = "1111111"  # the working days, Monday first
    # Opening hours, in pairs: the seconds into the week at which a run of steps starts; its steps.
    runs: tuple[float, ...] = field(default=(), metadata=_NEW)
    days: tuple[int, ...] = field(default=(), metadata=_NEW)  # of a month that has several steps
    rule: tuple[int, ...] = field(default=(), metadata=_NEW)  # a month's day, as in `in_months`
    closed: tuple[int, ...] = field(default=(), metadata=_NEW)  # as `closed_season` gives it
    absent: Literal["previous", "zero"] = field(default="previous", metadata=_NEW)  # of targets
    resample: Literal["", "mean", "sum", "last"] = field(default="", metadata=_NEW)

    def __post_init__(self) -> None:
        whole = self.unit != "month" or self.size == int(self.size)
        if not (0 < self.size < 1e18 and whole):
            raise ValueError(f"{self.size} is not a size of step")
        np.busdaycalendar(self.weekmask)
        days_fit = all(0 < day < 32 for day in (*self.days, *self.rule[:1]))
        rule_fits = not self.rule or (len(self.rule) == 3 and abs(self.rule[2]) < 32)
        runs_fit = len(self.runs) % 2 == 0 and sum(map(abs, self.runs[1::2])) <= WEEK
        season_fits = not self.closed or (
            len(self.closed) == 2
            and 0 <= self.closed[0] < YEAR_DAYS
            and 0 < self.closed[1] <= YEAR_DAYS - 31
            and 60 <= self.seconds <= 31 * DAY
        )
        if not (days_fit and rule_fits and runs_fit and season_fits) or (
            self.runs and (np.diff([*self._slots, self._slots[0] + WEEK]) <= 0).any()
        ):
            raise ValueError("that is no calendar")

    @property
    def format_version(self) -> int:
        """The oldest that can hold it."""
        return 1 if self == Spacing(self.unit, self.size, self.weekmask) else 2

    @classmethod
    def parse(cls, text: str) -> Spacing:
        """Read a user's `15min`, `1 day`, `quarter`, `workday` or plain number."""
        match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)? *([a-z]*?)s?", text.strip().lower())
        if match and match[0] and (count := float(match[1] or 1)):
            word = match[2] or ("second" if match[0].endswith("s") else "step")
            word = {"s": "second", "w": "week", "hr": "hour"}.get(word, word)
            names = [n for n in (*_NAMED, *_MONTHS, "workday", "step") if n.startswith(word)]
            name = names[0] if len(names) == 1 else ""
            if name in _NAMED:
                return cls("second", count * _NAMED[name])
            if name in _MONTHS and count % 1 == 0:
                return cls("month", count * _MONTHS[name])
            if name == "step" or (name, count) == ("workday", 1):
                return cls("number", count) if name == "step" else cls("workday", 1.0, "1111100")
        raise InputError(
            f"{flag('spacing')} takes a step such as 15min, 1h, day, workday, week or month, or a "
            f"number where time is one; got {text!r}."
        )

    @classmethod
    def detect(cls, times: Times, joined: NDArray[np.bool_] | slice = _ALL) -> Spacing:
        """Find the step between sorted times, and its calendar. Only `joined` neighbours count."""
        if times.dtype.kind != "M":
            return cls("number", _unless_sparse(np.diff(times)[joined]))
        gaps, distinct = np.diff(times)[joined] / SECOND, np.unique(times)
        if not gaps.any():
            return cls("second")
        months = np.diff(times.astype("datetime64[M]"))[joined].astype(np.float64)[gaps > 0]
        step = _usual(gaps := gaps[gaps > 0], _NAMED.values())
        in_weeks = (gaps == step).sum() > 0.9 * len(gaps) and step % WEEK == 0
        if step >= 28 * DAY and months.all() and not in_weeks:
            rule, weekmask = calendars.monthly_rule(distinct)
            return cls("month", _unless_sparse(months), weekmask, rule=rule)
        days, counts = np.unique(calendars.day_numbers(distinct), return_counts=True)
        if step > DAY and 1 < len(days) < 8 and counts.min() > max(2, 0.7 * counts.max()):
            return cls("month", days=tuple(days.tolist()))
        # Where most steps are absent, as days without sales are, the usual gap is several.
        unit, steps = float(np.gcd.reduce(np.rint(gaps * 1e6).astype(np.int64))) / 1e6, gaps / step
        uneven = (abs(steps - np.rint(steps).clip(1)) > (JITTER if step >= WEEK else 0)).mean()
        if uneven > 0.1 and (unit % DAY == 0 or (unit >= 60 and (gaps == unit).mean() > 0.12)):
            step = unit
        if step == DAY and "0" in (weekmask := calendars.open_weekdays(distinct)):
            return cls("workday", 1.0, weekmask)
        if 1 <= step < DAY and len(slots := calendars.open_times(distinct, step)):
            starts = np.flatnonzero(np.diff(slots, prepend=-WEEK) != step)
            runs = np.column_stack([slots[starts], np.diff(starts, append=len(slots))])
            return cls("second", step, runs=tuple(runs.ravel().tolist()))
        return cls("second", step)

    def with_closed_season(self, times: Times) -> Spacing:
        """Add the part of each year that these times skip, unless they are too sparse to tell."""
        if not 60 <= self.seconds <= 31 * DAY or self.absent == "zero":
            return self
        times, weekends = np.unique(times), self.unit == "workday" or bool(self.runs)
        closed = calendars.closed_season(times, int(np.ceil(self.seconds / DAY)) + 2 * weekends)
        if not closed or closed[1] > YEAR_DAYS - 31:
            return self
        seasonal = replace(self, closed=closed)
        steps = seasonal.steps_between(times).sum()
        skipped = self.steps_between(times).sum() - steps
        shown = calendars.beyond_chance(len(times) / (steps + 1), skipped, _YEAR / self.seconds)
        return seasonal if skipped > 1.5 and shown else self

    def _season(self, times: Times) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """Number the years from one closure's start to the next, and mark the times within one."""
        years, days = np.divmod(calendars.year_days(times) - self.closed[0], YEAR_DAYS)
        return years, days < self.closed[1]

    def out_of_season(self, times: Times) -> NDArray[np.bool_]:
        return self._season(times)[1] if self.closed else np.zeros(len(times), bool)

    def _meet_closure(self, starts: Times, ends: Times) -> NDArray[np.bool_]:
        (first, within), (last, also) = self._season(starts), self._season(ends)
        return np.asarray((first != last) | within | also)

    @cached_property
    def _all_year(self) -> Spacing:
        return replace(self, closed=())

    @cached_property
    def _slots(self) -> NDArray[np.float64]:
        """The open steps, in seconds into the week."""
        runs = zip(self.runs[::2], self.runs[1::2], strict=True)
        return np.concatenate([start + self.size * np.arange(count) for start, count in runs])

    def _position(self, times: Times) -> NDArray[np.float64]:
        """Number the steps of a calendar with `runs` or `days`."""
        if self.days:
            nearest = abs(calendars.day_numbers(times)[:, None] - self.days).argmin(axis=1)
            return np.asarray(times.astype("M8[M]").astype(np.float64) * len(self.days) + nearest)
        slots = self._slots
        weeks, seconds = np.divmod((times - MONDAY) / SECOND - slots[0], WEEK)
        within = np.interp(seconds, np.append(slots - slots[0], WEEK), np.arange(len(slots) + 1))
        return np.asarray(weeks * len(slots) + within)

    def is_closed(self, times: Times) -> NDArray[np.bool_]:
        """Mark the times that lie outside the opening hours or the working days."""
        if self.unit == "workday":
            return ~np.is_busday(times.astype("M8[D]"), self.weekmask)
        if not self.runs:
            return np.zeros(len(times), bool)
        away: Times = times - self.advance(times, np.zeros(len(times), np.int64), 1)
        return np.asarray(abs(away / SECOND) > JITTER * self.size)

    def floor(self, times: Times) -> Times:
        """The start of the step that each time falls in, unless all are on one grid already."""
        if self.runs or self.days or self.rule:
            return times
        if self.unit == "workday":
            days = np.busday_offset(times.astype("M8[D]"), 0, "backward", self.weekmask)
            return days.astype(times.dtype)
        steps = self.steps_between(np.unique(times))
        if ((steps % 1 == 0) & (steps > 0)).all():
            return times
        if self.unit == "number":
            return np.asarray(np.floor(times / self.size + 1e-9) * self.size)
        if self.unit == "month":
            months = times.astype("M8[M]")
            past = months.astype(np.int64) % int(self.size)
            return np.asarray(months - past * calendars.ONE_MONTH, times.dtype)
        return np.asarray(times - (times - MONDAY) % np.timedelta64(round(self.size * 1e6), "us"))

    def steps_between(self, times: Times) -> NDArray[np.float64]:
        """Return the number of steps, not always whole, from each time to the next."""
        gaps: NDArray[Any]
        if self.closed:
            steps = self._all_year.steps_between(times)
            over = np.flatnonzero(self._meet_closure(times[:-1], times[1:]) & (steps > 1.5))
            for n in over:
                ahead = np.arange(1, min(round(steps[n]), _MOST_SKIPPED))
                starts = np.repeat(times[n], len(ahead))
                steps[n] -= self.out_of_season(self._all_year.advance(starts, ahead, 15)).sum()
            return steps
        if self.runs or self.days:
            return np.diff(self._position(times))
        if self.unit == "month":
            gaps = np.diff(times.astype("datetime64[M]")).astype(np.float64)
        elif self.unit == "workday":
            days = times.astype("datetime64[D]")
            gaps = np.busday_count(days[:-1], days[1:], self.weekmask)
        else:
            gaps = (times[1:] - times[:-1]) / (SECOND if self.unit == "second" else 1)
        return gaps / self.size

    def is_next(self, pair: Times) -> bool:
        """Whether the second time is one step after the first, give or take a clock's jitter."""
        if pd.isna(pair[1]) or self.is_closed(pair[1:])[0]:
            return False
        return abs(float(self.steps_between(pair)[0]) - 1) <= JITTER

    def advance(
        self, starts: Times, steps: NDArray[np.int64], day: NDArray[np.int64] | int
    ) -> Times:
        """Return the times `steps` after `starts`. A step of months lands on that `day` of one."""
        if self.closed:
            return self._advance_in_season(starts, steps, np.broadcast_to(day, steps.shape))
        if self.unit == "number":
            return np.array([float(f"{time:.15g}") for time in starts + steps * self.size])
        if self.runs or self.days:
            positions = np.rint(self._position(starts)).astype(np.int64) + steps
            cycles, places = np.divmod(positions, len(self.days or self._slots))
        if self.runs:
            return np.asarray(MONDAY + duration(cycles * WEEK + self._slots[places]))
        if self.unit == "second":
            return np.asarray(starts + duration(steps * self.size))
        days = starts.astype("datetime64[D]")
        if self.unit == "workday":
            moved = np.busday_offset(days, steps, roll="backward", weekmask=self.weekmask)
        elif self.days:
            moved = calendars.in_months(cycles.astype("M8[M]"), np.array(self.days)[places])
        else:
            months = starts.astype("datetime64[M]") + steps * int(self.size) * calendars.ONE_MONTH
            first, roll, more = self.rule or (day, 0, 0)
            moved = calendars.in_months(months, first, int(roll), int(more), self.weekmask)
        return np.asarray(moved + (starts - days))

    def _advance_in_season(
        self, starts: Times, steps: NDArray[np.int64], days: NDArray[np.int64]
    ) -> Times:
        ends = self._all_year.advance(starts, steps, days)
        over = self._meet_closure(starts, ends) & (steps != 0)
        for start, sign in {*zip(starts[over], np.sign(steps[over]), strict=True)}:
            own = over & (starts == start) & (np.sign(steps) == sign)
            count = abs(steps[own]).max() / self._open_share + 2 * _YEAR / self.seconds
            ahead = sign * np.arange(1, round(count))
            grid = self._all_year.advance(np.repeat(start, len(ahead)), ahead, 15)
            taken = ahead[~self.out_of_season(grid)][abs(steps[own]) - 1]
            ends[own] = self._all_year.advance(starts[own], taken, days[own])
        return ends

    @property
    def _open_share(self) -> float:
        return 1 - self.closed[1] / YEAR_DAYS if self.closed else 1.0

    @property
    def seconds(self) -> float:
        """The mean length of a step; NaN where time is a plain number."""
        if self.runs:
            return WEEK / len(self._slots)
        workday, month = WEEK / self.weekmask.count("1"), _YEAR / 12 / max(len(self.days), 1)
        lengths = {"second": 1.0, "month": month, "workday": workday, "number": np.nan}
        return self.size * lengths[self.unit]

    @property
    def seasons(self) -> list[int]:
        """The steps in a day, a week and a year, where that is two or more."""
        cycles = {cycle: cycle / self.seconds for cycle in (DAY, WEEK, _YEAR)}
        cycles[_YEAR] *= self._open_share
        if self.runs:
            cycles[DAY] = np.unique(self._slots // DAY, return_counts=True)[1].max()
        return [
            round(steps)
            for cycle, steps in cycles.items()
            if steps > 1.5 and (cycle == _YEAR or abs(steps - round(steps)) < 1e-6)
        ]

    def default_sizes(self) -> tuple[int, int]:
        """Return the window and horizon that suit this spacing, given enough rows."""
        season = min(self.seasons, default=None)
        if season is None or season > 400:
            return (5, 3) if self.seconds >= _YEAR else (48, 12)
        if DAY <= self.seconds < WEEK and season <= 7:
            return 4 * season, season  # days: four weeks, to forecast one
        if self.seconds < DAY:
            return (2 * season, season) if season <= 48 else (season, season // 4)
        return (2 * season, season) if season <= 12 else (season, season // 4)

    def __str__(self) -> str:
        if self.days:
            return f"1/{len(self.days)} month"
        name, count = self.unit.replace("number", "step"), self.size
        if self.unit == "second":
            name = next((n for n, length in _NAMED.items() if self.size % length == 0), "second")
            count /= _NAMED[name]
        elif self.unit == "month" and self.size % 12 == 0:
            name, count = "year", self.size / 12
        return f"{count:g} {name}{'s' * (count != 1)}"

    def described(self) -> str:
        """The step and its calendar, for the user to check."""
        if self.closed:
            months, nth_days = np.divmod([sum(self.closed), self.closed[0] - 1], 31)
            edges = pd.DatetimeIndex(calendars.in_months(months.astype("M8[M]"), nth_days + 1))
            season = " to ".join(f"{edge.day} {edge.month_name()}" for edge in edges)
            return f"{self._all_year.described()}, each year from {season}"
        if self.runs:
            first, last = (MONDAY + duration(np.sort(self._slots % DAY)[[0, -1]])).astype(str)
            hours = f"from {first[11:16]} to {last[11:16]}"
            return f"{self}, at {len(self._slots):,} open times a week, {hours}"
        days = ", ".join(n[:3] for n, on in zip(_WEEKDAYS, self.weekmask, strict=True) if on == "1")
        if self.rule:
            day, roll, more = self.rule
            kind = "workday" if self.weekmask == calendars.WORKDAYS else f"of {days}"
            kind = days if self.weekmask.count("1") == 1 else kind
            if 1 < day < 31:
                return f"{self}, on day {day} or the {kind} {'after' if roll > 0 else 'before'}"
            nth = ("first", "second", "third", "fourth", "fifth")[min(abs(more), 4)]
            nth = nth if roll > 0 else f"{nth} last".removeprefix("first ")
            return f"{self}, on the {nth} {kind}"
        return f"{self} ({days})" if self.unit == "workday" else str(self)


def _unless_sparse(gaps: NDArray[Any]) -> float:
    """The usual gap, or 1 if many are 1 and the others are not its multiples."""
    usual = _usual(gaps)
    sparse = (gaps % 1 == 0).all() and (gaps == 1).mean() > 0.12 and (gaps % usual).any()
    return 1.0 if sparse else usual


def _usual(gaps: NDArray[Any], units: Iterable[float] = ()) -> float:
    """Return the commonest gap or, where a clock jitters, the median as a round number."""
    if not len(gaps := gaps[gaps > 0]):
        return 1.0
    values, counts = np.unique(gaps, return_counts=True)
    if counts.max() >= 0.4 * len(gaps):
        return float(f"{values[counts.argmax()]:.9g}")
    median = float(np.quantile(gaps, 0.5, method="lower"))
    whole = (unit * round(median / unit) for unit in units if unit > 1)
    return next((step for step in whole if abs(step / median - 1) < 0.05), float(f"{median:.2g}"))
