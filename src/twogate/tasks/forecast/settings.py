"""What a forecaster remembers besides its weights, and how it reads a table by that."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from twogate.data.series.covariates import steps_to_forecast
from twogate.data.series.features import FeatureEncoding, leads_for
from twogate.data.series.history import Series, encode, read_history
from twogate.data.series.ids import Ids
from twogate.data.series.timeline import Timeline
from twogate.data.series.windows import Windows
from twogate.data.tables import Source, TableReader, read_table
from twogate.data.tables.spacing import Spacing
from twogate.data.tables.time_columns import find_time_columns
from twogate.errors import InputError
from twogate.tasks.forecast.coverage import TrainingCoverage
from twogate.tasks.forecast.outliers import ValueRange, describe_first, far_in_last_window

MOST_STEPS = 2000  # in a window; also in the horizons of all targets together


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

    def read(self, data: Source, least: int) -> Series:
        """Encode a table as the training table was, keeping the series of `least` steps."""
        reader, history = self._history(data)
        self._require(reader, history, least)
        if history.ids and len(short := history.shorter_than(least)):
            reader.table.note(
                f"Left out {len(short):,} series with fewer than {least:,} rows: "
                f"{history.ids.listed(short)}."
            )
        return self._encoded(reader, history[history.spread(history.lengths >= least)])

    def read_to_forecast(self, data: Source) -> tuple[Series, NDArray[np.int64]]:
        """Encode the series that can be forecast, and count the steps that each can."""
        reader, history = self._history(data)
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
        observed = np.where(real[:, None], series.targets, np.nan)
        return replace(series, targets=observed), steps[steps > 0]

    def _history(self, data: Source) -> tuple[TableReader, Timeline]:
        expected = [*self.targets, *self.ids]
        table = read_table(data, expect=expected, usual_sheet=self.sheet)
        reader = TableReader(table, self.missing, self.decimal)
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
        series = encode(reader, history, self.encoding, self.window, self.horizon)
        far = far_in_last_window(self.extremes, series, self.encoding, self.window)
        if far.any():
            reader.table.note(
                f"{describe_first(far, series, self.encoding)} is far outside the values so far, "
                "and sways the forecast. Check the cell and its unit."
            )
        reader.table.log_notes()
        return series
