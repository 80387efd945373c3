"""What a forecaster remembers besides its weights, and how it reads a table by that."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from twogate.core.arrays import Array
from twogate.data.series.adjustment import Adjustment, Kind
from twogate.data.series.covariates import steps_to_forecast
from twogate.data.series.features import FeatureEncoding, leads_for
from twogate.data.series.history import Series, encode, read_history
from twogate.data.series.ids import Ids
from twogate.data.series.instance_norm import InstanceNorm
from twogate.data.series.timeline import Timeline
from twogate.data.series.units_row import drop_units
from twogate.data.series.windows import Windows
from twogate.data.tables import Source, Table, TableReader, fold, read_table
from twogate.data.tables.schema import Usual
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.time_columns import find_time_columns
from twogate.errors import InputError
from twogate.tasks.forecast.coverage import TrainingCoverage
from twogate.tasks.forecast.domain import Domain
from twogate.tasks.forecast.outliers import describe_first, far_in_last_window
from twogate.tasks.ranges import ValueRange
from twogate.tasks.settings import from_json, to_json

MOST_STEPS = 2000  # in a window; also in the horizons of all targets together
_HINTS = {"domain": None, "date_format": "", "year": 0}  # with what an absent one means


@dataclass(frozen=True)
class Settings:
    """All that turns a table into windows, and all else that a forecaster remembers."""

    encoding: FeatureEncoding
    ids: tuple[str, ...]  # the columns that name a row's series; none for a single series
    time: tuple[str, ...]
    spacing: Spacing
    missing: tuple[str, ...]
    decimal: str  # for a table that does not show its mark
    sheet: str
    window: int
    horizon: int
    quantiles: tuple[float, ...]
    season: int  # steps that the seasonal baseline repeats
    extremes: ValueRange  # model files fix these two names
    seen: TrainingCoverage
    adjustment: Kind = field(default="none", metadata={"format_version": 2})
    magnitudes: tuple[str, ...] = field(default=(), metadata={"format_version": 2})  # as 57K
    domain: Domain | None = None  # which older files lack
    date_format: str = ""  # this and the next are as in `Usual`
    year: int = 0

    def __post_init__(self) -> None:
        encoding = self.encoding
        if not encoding.targets or not 0 < self.season < 2**40:
            raise ValueError("a forecast needs a target and a season")
        if not (0 < self.window <= MOST_STEPS and 0 < self.horizon <= MOST_STEPS):
            raise ValueError("the window or the horizon is out of range")
        if not len(self.extremes.low) == len(self.extremes.high) == len(encoding.numeric):
            raise ValueError("each numeric column needs its extremes")
        if self.decimal not in ("", ".", ","):
            raise ValueError("a decimal mark is a point or a comma")
        if not 0 <= self.year < 10_000:
            raise ValueError("the latest year is out of range")
        if self.spacing.unit == "number" and encoding.calendar:
            raise ValueError("calendar features need dates")
        if self.spacing.unit != "number" and not self.time:
            raise ValueError("dates need a column")
        if any(target.relative != bool(self.ids) for target in encoding.targets):
            raise ValueError("a target has a scale for each series if there are ids")
        if encoding.leads != (leads_for(self.window, self.horizon) if encoding.known else ()):
            raise ValueError("the leads do not cover the horizon")
        if (np.diff([0, *self.quantiles, 1]) <= 0).any():
            raise ValueError("quantiles rise from 0 to 1")
        if self.adjustment != "none" and not self.ids:
            raise ValueError("only many series are adjusted")
        if domain := self.domain:
            sizes = map(len, (domain.values.low, domain.values.high, domain.drifting))
            if {*sizes} != {len(encoding.numeric)}:
                raise ValueError("each numeric column needs its range")
            if self.spacing.unit == "number" and (domain.day or domain.week or domain.year):
                raise ValueError("calendar positions need dates")

    def to_stored(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """A model file's settings and hints. Readers of version 1 refuse any new setting."""
        settings = to_json(self)
        return settings, {name: hint for name in _HINTS if (hint := settings.pop(name))}

    @classmethod
    def from_stored(cls, settings: dict[str, Any], hints: dict[str, Any]) -> Settings:
        return from_json(cls, settings | {name: hints.get(name, _HINTS[name]) for name in _HINTS})

    @property
    def usual(self) -> Usual:
        means = {fold(column.name): column.fallback for column in self.encoding.numeric}
        return Usual(self.decimal, self.magnitudes, means, self.date_format, self.year)

    @property
    def cycle(self) -> int:
        """The season, or 1 where the dates show that there is none."""
        return self.season if self.spacing.seasons or self.spacing.unit == "number" else 1

    @property
    def targets(self) -> list[str]:
        return [target.name for target in self.encoding.targets]

    @property
    def outputs(self) -> list[str]:
        """What is forecast for each step: every target, and after it its quantiles."""
        endings = ["", *(f"_q{quantile:g}" for quantile in self.quantiles)]
        return [target + ending for target in self.targets for ending in endings]

    def windows(self, series: Series, part: NDArray[np.bool_]) -> Windows:
        """Return all the windows that forecast a step of `part`."""
        return series.windows(self.window, self.horizon, part)

    def adjusted(self, series: Series) -> Series:
        """Give many series the instance norm that goes with the adjustment."""
        if self.adjustment == "none" and not (series.norm and series.norm.adjustment):
            return series
        inputs, numbers, adjustment = series.inputs, series.timeline.series, None
        if self.adjustment != "none":
            values = inputs[:, : len(self.targets)]
            adjustment = Adjustment.of(values, numbers, self.cycle, self.adjustment == "log")
        norm = InstanceNorm.of(inputs, numbers, self.encoding, self.window, adjustment)
        return replace(series, norm=norm)

    def read(self, data: Source, least: int) -> Series:
        """Encode a table as the training table was, keeping the series of `least` steps."""
        reader, history = self.history(data)
        self._require(reader, history, least)
        if history.ids and len(short := history.shorter_than(least)):
            reader.table.note(
                f"Left out {len(short):,} series with fewer than {least:,} rows: "
                f"{history.ids.listed(short)}."
            )
        series = self._encoded(reader, history[history.spread(history.lengths >= least)])
        self._note_outside(reader.table, series, series.all_steps)
        return series

    def read_to_forecast(self, data: Source) -> tuple[Series, NDArray[np.int64]]:
        """Encode the series that can be forecast, and count the steps that each can."""
        reader, history = self.history(data)
        self._require(reader, history, 1 if self.ids else self.window)
        steps = steps_to_forecast(reader, history, self.encoding.known_features, self.horizon)
        history = history[history.spread(steps > 0)]
        if history.ids and len(short := history.shorter_than(self.window)):
            reader.table.note(
                f"{len(short):,} series had fewer than the {self.window:,} rows that the model "
                f"looks back on: {history.ids.listed(short)}. Their first rows were repeated to "
                "make up the number, so their forecasts are rough."
            )
        history, real = history.padded(self.window, self.season)
        series = self._encoded(reader, history)
        recent = history.age >= history.spread(history.lengths) - self.window
        self._note_outside(reader.table, series, recent & real, steps[steps > 0])
        observed = np.where(real[:, None], series.targets, np.nan)
        return replace(series, targets=observed), steps[steps > 0]

    def history(self, data: Source) -> tuple[TableReader, Timeline]:
        """Read a table's series by the model's columns and spacing."""
        expected = [*self.targets, *self.ids]
        table = read_table(data, expect=expected, usual_sheet=self.sheet)
        reader = TableReader(drop_units(table, self.missing), self.missing, self.usual)
        targets, keys = ([table.find(n) for n in names] for names in (self.targets, self.ids))
        ids = Ids.read(table, keys) if keys else None
        renamed = not all(map(table.lookup, self.time)) and find_time_columns(
            reader, targets + keys, ids.of_row if ids else None
        )
        time = renamed or [table.find(name) for name in self.time]
        return reader, read_history(reader, targets, time, self.spacing, ids)

    def _require(self, reader: TableReader, history: Timeline, least: int) -> None:
        if (longest := history.lengths.max()) < least:
            raise InputError(
                f"{reader.table.name} has too few rows: {longest:,} of history"
                f"{' in the longest series' * bool(self.ids)}. The model looks back "
                f"{self.window:,} steps, so this needs at least {least:,}."
            )

    def _encoded(self, reader: TableReader, history: Timeline) -> Series:
        return self.adjusted(encode(reader, history, self.encoding, self.window, self.horizon))

    def _note_outside(
        self, table: Table, series: Series, used: Array, ahead: Array | None = None
    ) -> None:
        """Name an input that is new to the model, in the `used` steps or in those `ahead`."""
        timeline, encoding, domain = series.timeline, self.encoding, self.domain
        far = far_in_last_window(self.extremes, series, encoding, self.window)
        if domain:
            far &= encoding.relative
            low, high = domain.limits(encoding)
            beyond = ((series.inputs < low) | (series.inputs > high)) & used[:, None]
            if beyond.any():
                source = encoding.sources[np.argwhere(beyond)[0, 1]]
                table.note(domain.describe_value(describe_first(beyond, series, encoding), source))
            times = timeline.times[used & np.isfinite(series.targets).any(axis=1)]
            if ahead is not None:
                wanted = (np.arange(self.horizon) < ahead[:, None]).ravel()
                times = np.concatenate([timeline.following(self.horizon)[wanted], times])
            if new := domain.new_position(times, self.spacing):
                table.note(f"{timeline.stamps(times[[new[0]]]).astype('str')[0]} {new[1]}")
        if far.any():
            table.note(
                f"{describe_first(far, series, encoding)} is far outside the values so far, "
                "and sways the forecast. Check the cell and its unit."
            )
        table.log_notes()
