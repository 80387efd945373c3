"""The inputs that a model was trained or scored on, so that a forecast from others can say so."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.history import Series
from twogate.data.tables.calendars import JITTER, Times
from twogate.data.tables.spacing import Spacing
from twogate.tasks.forecast.linear import find_drift
from twogate.tasks.ranges import MARGIN, ValueRange

_DRIFTING_MARGIN = 2.0
_POSITIONS = {"day": ("time of day", 24), "week": ("weekday", 7), "year": ("month", 12)}


@dataclass(frozen=True)
class Domain:
    """Each numeric column's range, and the calendar positions at which a target was observed."""

    values: ValueRange
    drifting: tuple[bool, ...]
    day: tuple[int, ...]  # the hours; none unless that cycle is an input
    week: tuple[int, ...]  # the weekdays
    year: tuple[int, ...]  # the months

    @classmethod
    def of(
        cls, series: Series, values: ValueRange, encoding: FeatureEncoding, spacing: Spacing
    ) -> Domain:
        timeline = series.timeline
        by_time = series.inputs[np.argsort(timeline.times, kind="stable")]
        drifting = find_drift(by_time, encoding)[: len(values.low)]
        observed = timeline.times[np.isfinite(series.targets).any(axis=1)]
        seen = {
            cycle: tuple(np.unique(_positions(observed, cycle, spacing)).tolist())
            for cycle in {term.cycle for term in encoding.calendar}
        }
        return cls(values, tuple(drifting.tolist()), **dict.fromkeys(_POSITIONS, ()) | seen)

    def __or__(self, other: Domain) -> Domain:
        drifting = tuple(map(max, self.drifting, other.drifting))
        seen = {c: tuple(sorted({*getattr(self, c), *getattr(other, c)})) for c in _POSITIONS}
        return Domain(self.values | other.values, drifting, **seen)

    def limits(self, encoding: FeatureEncoding) -> tuple[Array, Array]:
        """Of each encoded column. One that each series has on a scale of its own has none."""
        low, high = self.values.widened(np.where(self.drifting, _DRIFTING_MARGIN, MARGIN))
        bounded, sources = encoding.measured & ~encoding.relative, encoding.sources
        return (
            np.where(bounded, low.take(sources, mode="clip"), -np.inf),
            np.where(bounded, high.take(sources, mode="clip"), np.inf),
        )

    def describe_value(self, named: str, source: int) -> str:
        """The note on a value beyond the limits, in numeric column `source`."""
        return self.values.describe(named, source, "forecasts")

    def new_position(self, times: Times, spacing: Spacing) -> tuple[int, str] | None:
        """The first of `times` at a new calendar position, and the rest of a note about it."""
        for cycle, (name, count) in _POSITIONS.items():
            seen = getattr(self, cycle)
            if (
                0 < len(seen) < count
                and (new := (_positions(times, cycle, spacing)[:, None] != seen).all(axis=1)).any()
            ):
                return int(new.argmax()), (
                    f"is at a {name} outside all that the model was trained or scored on, so the "
                    "forecast is an extrapolation. Train on rows that cover it."
                )
        return None


def _positions(times: Times, cycle: str, spacing: Spacing) -> Array:
    late = np.timedelta64(int(JITTER * min(spacing.seconds, 3600)), "s")  # 08:59:59 is at 9
    moments = times + late
    if cycle == "year":
        return moments.astype("datetime64[M]").astype(np.int64) % 12 + 1
    hours = moments.astype("datetime64[h]").astype(np.int64)
    return np.asarray(hours % 24 if cycle == "day" else (hours // 24 + 3) % 7)  # Monday is 0
