"""The training and validation windows as the network takes them, and the error on them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.history import Series
from twogate.data.series.windows import Windows
from twogate.tasks.forecast.linear import TunedRegression, choose_skip, find_drift
from twogate.tasks.forecast.plan import Plan
from twogate.tasks.forecast.scaling import Scaling
from twogate.tasks.forecast.scoring import (
    VALIDATION_WINDOWS,
    Forecast,
    naive,
    of_inputs,
    scorable,
    score,
)

_CLEAR_MARGIN = 0.02
_LEAST_SCALE = 0.05  # of a series' mean step, for a season that repeats exactly


class Parts:
    """A plan's series, standardised.

    With `per_series`, each series counts alike, by its error relative to the seasonal naive one.
    That is the absolute error, as in MASE, unless the series rests on zero: the median of rare
    sales is 0, so theirs is the squared error.
    """

    def __init__(self, plan: Plan, scaling: Scaling, per_series: bool) -> None:
        self.plan, self.settings = plan, plan.settings
        self.scaling, self.per_series = scaling, per_series
        self.series = self.other = scaling.apply(plan.series)
        if plan.validation_series is not plan.series:
            self.other = scaling.apply(plan.validation_series)
        self.training = self.learnable(self.series, plan.training)
        self.held_out = self.scorable(self.other, plan.validation)

    def learnable(self, series: Series, part: Array) -> Windows:
        windows = self.settings.windows(series, part).normalised(series.norm)
        return self._weighted(windows, series, part) if self.per_series and windows else windows

    def scorable(self, series: Series, part: Array) -> Windows:
        return scorable(self.settings.windows(series, part)).normalised(series.norm)

    def error(self, function: Callable[[Array], Array], training: bool = False) -> float:
        """The error that training stops by. One target of one series has it in its own units."""
        if self.per_series:
            return float(np.nanmean(self.errors(function, training)))
        windows = (self.training if training else self.held_out).thinned(VALIDATION_WINDOWS)
        unit = float(self.scaling.spread[0]) if len(self.settings.targets) == 1 else 1.0
        return unit * score(of_inputs(function), windows).rmse

    def errors(self, function: Callable[[Array], Array], training: bool = False) -> Array:
        """Each target's error, or NaN if it has none. Other adjustments give comparable ones."""
        return self._errors(
            of_inputs(function, (self.series if training else self.other).norm), training
        )

    def naive_errors(self, season: int) -> Array:
        return self._errors(naive(self.other.inputs, season), False)

    def clearly_below(self, errors: Array | float, others: Array | float) -> Array:
        """Mark the validation errors that are lower by more than few windows show by chance."""
        margin = _CLEAR_MARGIN + 1 / len(self.held_out)
        return np.asarray((errors * (1 + margin) < others) & (others > 1e-6))

    def drifting(self, visible: Array) -> Array:
        steps = np.flatnonzero(visible)
        by_time = steps[np.argsort(self.series.timeline.times[steps], kind="stable")]
        return find_drift(self.series.inputs[by_time], self.settings.encoding)

    def choose_skip(self, training: Windows, held_out: Windows, visible: Array) -> TunedRegression:
        settings = self.settings
        # A year may repeat better than a week, but only a season within the window can be extended.
        seasons = [settings.season, *reversed(settings.spacing.seasons), 1]
        season = next(season for season in seasons if season <= settings.window)
        return choose_skip(training, held_out, settings.encoding, self.drifting(visible), season)

    def _errors(self, forecast: Forecast, training: bool) -> Array:
        plan = self.plan
        series, part = (self.series, plan.training) if training else (self.other, plan.validation)
        windows = scorable(self.settings.windows(series, part)).thinned(VALIDATION_WINDOWS)
        sums = score(forecast, windows).by_series
        with np.errstate(invalid="ignore", divide="ignore"):
            if not (self.per_series and series.norm):
                return np.asarray(np.sqrt(sums[2].sum(axis=0) / sums[0].sum(axis=0)))
            visible = ~plan.test if series is self.series else series.all_steps
            counts = np.zeros(sums.shape[1:], bool)
            counts[windows.series[windows.positions]] = series.norm.floored[windows.positions]
            own = np.where(counts, np.sqrt(sums[2] / sums[0]), sums[1] / sums[0])
            scaled = own / self._scales(series, visible)
            scored = np.isfinite(scaled)
            return np.asarray(scaled.sum(axis=0, where=scored) / scored.sum(axis=0))

    def _scales(self, series: Series, part: Array) -> Array:
        """The seasonal naive forecast's mean absolute error (series, targets) within `part`."""
        timeline, values = series.timeline, series.inputs[:, : series.targets.shape[1]]

        def mean_change(lag: int) -> Array:
            steps = np.flatnonzero(part & (timeline.age >= lag))
            total = np.zeros((timeline.series[-1] + 1, values.shape[1]))
            np.add.at(total, timeline.series[steps], np.abs(values[steps] - values[steps - lag]))
            counts = np.bincount(timeline.series[steps], minlength=len(total))
            return np.asarray(total / counts.clip(1)[:, None])

        seasonal, step = mean_change(self.settings.cycle), mean_change(1)
        return np.where(seasonal, np.maximum(seasonal, _LEAST_SCALE * step), step)

    def _weighted(self, windows: Windows, series: Series, part: Array) -> Windows:
        """Weigh a normalised error as MASE would, series alike, and the newest windows most."""
        assert series.norm
        positions, own = windows.positions, windows.series[windows.positions]
        counts = np.bincount(own)[own]
        later = np.searchsorted(own, own, "right") - 1 - np.arange(len(own))
        # A series with very few windows has less to teach.
        shares = 0.25 ** (later / counts) / np.maximum(counts, np.median(counts) / 4)
        scales = self._scales(series, part)[own]
        units = series.norm.unit(positions) / np.where(scales, scales, np.inf)
        shares *= units.mean(axis=1).clip(1e-6, max(np.quantile(units, 0.99), 1e-6))
        weights = np.zeros(len(series))
        weights[positions] = shares / shares.mean()
        return replace(windows, weights=weights)
