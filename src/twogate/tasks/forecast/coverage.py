"""Training coverage: a record of the rows that a model learned from, to detect leakage."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.history import Series

_RUN = 8  # steps in a fingerprint
_MOST_FINGERPRINTS = 2000  # besides those at the two ends of each series


@dataclass(frozen=True)
class Span:
    """The first and last date of a series, in microseconds since 1970."""

    name: str
    first: float
    last: float


@dataclass(frozen=True)
class TrainingCoverage:
    """The span of each series' dates or, without dates, checksums of runs of its values."""

    spans: tuple[Span, ...]
    fingerprints: tuple[int, ...]

    @classmethod
    def of(cls, series: Series) -> TrainingCoverage:
        timeline = series.timeline
        if timeline.dated:
            times = timeline.times.astype(np.float64)
            firsts, lasts = times[timeline.firsts].tolist(), times[timeline.lasts].tolist()
            return cls(tuple(map(Span, timeline.names, firsts, lasts)), ())
        # The stride starts from the newest run, so that the end of a series is recognised.
        stride = max(_RUN, len(series) // _MOST_FINGERPRINTS)
        ends = (timeline.spread(timeline.lengths - 1) - timeline.age) % stride == 0
        ends = (ends & (timeline.age >= _RUN)) | (timeline.age == _RUN - 1)
        runs = {_fingerprint(series, end) for end in np.flatnonzero(ends).tolist()}
        return cls((), tuple(sorted(run for run in runs if run is not None)))

    def __or__(self, other: TrainingCoverage) -> TrainingCoverage:
        spans = {span.name: span for span in self.spans}
        for new in other.spans:
            old = spans.get(new.name, new)
            spans[new.name] = Span(new.name, min(old.first, new.first), max(old.last, new.last))
        return TrainingCoverage(
            tuple(spans.values()), tuple(sorted({*self.fingerprints, *other.fingerprints}))
        )

    def steps_in(self, series: Series) -> Array:
        """Mark the steps of `series` that the model has learned from."""
        timeline = series.timeline
        if timeline.dated:
            spans = {span.name: (span.first, span.last) for span in self.spans}
            own = np.array([spans.get(name, (np.nan, np.nan)) for name in timeline.names])
            (first, last), times = timeline.spread(own).T, timeline.times.astype(np.float64)
            return np.asarray((first <= times) & (times <= last))
        known, matched = set(self.fingerprints), np.zeros(len(series), bool)
        for end in np.flatnonzero(timeline.age >= _RUN - 1).tolist():
            if _fingerprint(series, end) in known:
                matched[end + 1 - _RUN : end + 1] = True
        return np.asarray((timeline.running_count(matched) > 0) & ~timeline.after_last(matched))


def _fingerprint(series: Series, end: int) -> int | None:
    """Checksum a run of the first target; None for one so plain that any series might have it."""
    run = series.inputs[end + 1 - _RUN : end + 1, 0].astype("<f4")
    if len(set(run.tolist())) < _RUN // 2:
        return None
    return zlib.crc32(run.tobytes()) << 20 | zlib.crc32(run[::-1].tobytes()) >> 12
