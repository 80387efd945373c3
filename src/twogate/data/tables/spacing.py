"""The distance between rows: finding it, placing rows by it, and continuing it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

Times: TypeAlias = NDArray[Any]  # datetime64[us], or float64 where time is a plain number

JITTER = 0.3  # of a step, that a row may lie off the grid
_MINUTE, _HOUR, _DAY, _WEEK = 60.0, 3600.0, 86400.0, 604800.0
_YEAR = 365.25 * _DAY
_NAMED = {"week": _WEEK, "day": _DAY, "hour": _HOUR, "minute": _MINUTE, "second": 1.0}
_SECOND = np.timedelta64(1, "s")
_ALL = slice(None)


@dataclass(frozen=True)
class Spacing:
    """One step of a series: `size` seconds, months or plain units, or one working day."""

    unit: Literal["second", "month", "workday", "number"]
    size: float = 1.0
    weekmask: str = "1111111"  # the working days, Monday first

    def __post_init__(self) -> None:
        whole = self.unit != "month" or self.size == int(self.size)
        if not (0 < self.size < 1e18 and whole):
            raise ValueError(f"{self.size} is not a size of step")
        np.busdaycalendar(self.weekmask)

    @classmethod
    def detect(cls, times: Times, joined: NDArray[np.bool_] | slice = _ALL) -> Spacing:
        """Find the usual step between sorted, distinct times; only `joined` neighbours count."""
        if times.dtype.kind != "M":
            return cls("number", _usual(np.diff(times)[joined]))
        gaps = np.diff(times)[joined] / _SECOND
        step = _usual(gaps)
        months = np.diff(times.astype("datetime64[M]"))[joined].astype(np.float64)
        in_weeks = (gaps == step).sum() > 0.9 * len(gaps) and step % _WEEK == 0
        if step >= 28 * _DAY and months.all() and not in_weeks:
            return cls("month", _usual(months))
        if step == _DAY and len(distinct := np.unique(times)) >= 15:
            weekdays = set(pd.DatetimeIndex(distinct).day_of_week)
            if len(weekdays) < 7:
                return cls("workday", 1.0, "".join("01"[day in weekdays] for day in range(7)))
        return cls("second", step)

    def steps_between(self, times: Times) -> NDArray[np.float64]:
        """Return the number of steps, not always whole, from each time to the next."""
        gaps: NDArray[Any]
        if self.unit == "month":
            gaps = np.diff(times.astype("datetime64[M]")).astype(np.float64)
        elif self.unit == "workday":
            days = times.astype("datetime64[D]")
            gaps = np.busday_count(days[:-1], days[1:], self.weekmask)
        else:
            gaps = (times[1:] - times[:-1]) / (_SECOND if self.unit == "second" else 1)
        return gaps / self.size

    def is_next(self, pair: Times) -> bool:
        """Whether the second time is one step after the first, give or take a clock's jitter."""
        return not pd.isna(pair[1]) and abs(float(self.steps_between(pair)[0]) - 1) <= JITTER

    def advance(
        self, starts: Times, steps: NDArray[np.int64], day: NDArray[np.int64] | int
    ) -> Times:
        """Return the times `steps` after `starts`. A step of months lands on that `day` of one."""
        if self.unit == "number":
            return np.array([float(f"{time:.15g}") for time in starts + steps * self.size])
        if self.unit == "second":
            return np.asarray(starts + np.round(steps * self.size * 1e6).astype("timedelta64[us]"))
        days = starts.astype("datetime64[D]")
        if self.unit == "workday":
            moved = np.busday_offset(days, steps, roll="backward", weekmask=self.weekmask)
        else:
            months = starts.astype("datetime64[M]") + steps * int(self.size)
            last_days = (months + 1).astype("datetime64[D]") - 1
            moved = np.minimum(months.astype("datetime64[D]") + (day - 1), last_days)
        return np.asarray(moved + (starts - days))

    @property
    def seconds(self) -> float:
        """The mean length of a step; NaN where time is a plain number."""
        workday = _WEEK / self.weekmask.count("1")
        lengths = {"second": 1.0, "month": _YEAR / 12, "workday": workday, "number": np.nan}
        return self.size * lengths[self.unit]

    @property
    def seasons(self) -> list[int]:
        """The steps in a day, a week and a year, where that is two or more."""
        cycles = {cycle: cycle / self.seconds for cycle in (_DAY, _WEEK, _YEAR)}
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
        if _DAY <= self.seconds < _WEEK and season <= 7:
            return 4 * season, season  # days: four weeks, to forecast one
        if self.seconds < _DAY:
            return (2 * season, season) if season <= 48 else (season, season // 4)
        return (2 * season, season) if season <= 12 else (season, season // 4)

    def __str__(self) -> str:
        name, count = self.unit.replace("number", "step"), self.size
        if self.unit == "second":
            name = next((n for n, length in _NAMED.items() if self.size % length == 0), "second")
            count /= _NAMED[name]
        elif self.unit == "month" and self.size % 12 == 0:
            name, count = "year", self.size / 12
        return f"{count:g} {name}{'s' * (count != 1)}"


def _usual(gaps: NDArray[Any]) -> float:
    """Return the commonest gap or, where a clock jitters, the median to two figures."""
    if not len(gaps):
        return 1.0
    values, counts = np.unique(gaps, return_counts=True)
    if counts.max() >= 0.4 * len(gaps):
        return float(f"{values[counts.argmax()]:.9g}")
    return float(f"{np.quantile(gaps, 0.5, method='lower'):.2g}")
