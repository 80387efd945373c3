"""Reversible instance normalisation: each window is scaled by what its series has shown so far."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from twogate.core.arrays import Array
from twogate.data.series.adjustment import Adjustment
from twogate.data.series.features import FeatureEncoding

_BLOCK_VALUES = 1 << 20
_MOST_SPREAD = 2.0  # of a window, once normalised: a sudden move must not swamp the network
_MOST_WEIGHT = 20.0  # times the median, of one window's spread in the mean: it may hold a slip
_TARGET_CLIP = 15.0  # spreads; a target further off is learned as this far, or it would dominate
_ZERO_SHARE = 0.01


def rests_on_zero(values: Array, series: NDArray[np.intp]) -> NDArray[np.bool_]:
    """Mark where a series (steps, columns) has so far often been 0 and never less, like a count."""
    zeros, negatives, steps = (
        pd.DataFrame(marks).groupby(series).cumsum().to_numpy()
        for marks in (values == 0, values < 0, np.ones(len(values)))
    )
    return np.asarray((zeros > 1) & (zeros >= _ZERO_SHARE * steps) & (negatives == 0))


@dataclass(frozen=True)
class InstanceNorm:
    """The level and spread of the relative columns, for the window at each position.

    The level is the window's mean, and the spread is the mean standard deviation of the series'
    windows up to this one. Neither looks ahead, and neither needs the series to have been met.
    With an `adjustment`, both are those of the adjusted targets.
    """

    columns: NDArray[np.intp]  # the targets come first
    level: Array  # (positions, columns)
    spread: Array  # 0 while a column has never moved
    floored: NDArray[np.bool_]  # (positions, targets): whether zero has been a floor so far
    window: int
    adjustment: Adjustment | None

    @classmethod
    def of(
        cls,
        inputs: Array,
        series: NDArray[np.intp],
        encoding: FeatureEncoding,
        window: int,
        adjustment: Adjustment | None = None,
    ) -> InstanceNorm:
        columns, targets = np.flatnonzero(encoding.relative), len(encoding.targets)
        sources = np.searchsorted(columns, encoding.sources[columns])
        windows = sliding_window_view(inputs[:, columns], window, axis=0)  # (positions, columns, W)
        level, own = np.empty((2, len(windows), len(columns)))
        size = max(1, _BLOCK_VALUES // windows[0].size)
        for start in range(0, len(windows), size):
            block = slice(start, start + size)
            moves = windows[block].copy()
            if adjustment:
                x = moves[:, :targets].swapaxes(1, 2)
                x[:] = adjustment.remove(x, start + window - 1 + np.arange(len(x)), 1 - window)
            last = moves[:, sources, -1]  # measured from this, a flat window is exactly flat
            moves -= last[..., None]
            mean = moves.mean(axis=2)[:, sources]
            level[block] = last + mean
            own[block] = np.sqrt(np.square(moves - mean[..., None]).mean(axis=2))
        for column, source in enumerate(sources):  # a lead shares the scale of what it repeats
            own[:, source] = np.maximum(own[:, source], own[:, column])
        own, ends = own[:, sources], series[window - 1 :]
        own[series[: len(ends)] != ends] = 0  # these would span two series, and are never used
        median = pd.DataFrame(np.where(own, own, np.nan)).groupby(ends).expanding().median()
        terms = np.fmin(own, _MOST_WEIGHT * median.to_numpy()), own > 0
        total, count = (pd.DataFrame(a).groupby(ends).cumsum().to_numpy() for a in terms)
        spread = np.maximum(total / np.maximum(count, 1), own / _MOST_SPREAD)
        floored = rests_on_zero(inputs[:, :targets], series)
        return cls(columns, level, spread, floored[window - 1 :], window, adjustment)

    def of_inputs(self, x: Array, positions: NDArray[np.intp]) -> Array:
        """Rescale windows (batch, window, features), in place."""
        if self.adjustment:
            targets = x[..., : self.floored.shape[1]]
            targets[:] = self.adjustment.remove(
                targets, positions + self.window - 1, 1 - self.window
            )
        level, spread = self.level[positions, None], self.spread[positions, None]
        x[..., self.columns] = (x[..., self.columns] - level) / np.where(spread, spread, np.inf)
        return x

    def of_targets(self, y: Array, positions: NDArray[np.intp]) -> Array:
        """Rescale targets (batch, horizon, targets) for learning. With no spread, they are NaN."""
        level, spread = (a[positions, None, : y.shape[2]] for a in (self.level, self.spread))
        if self.adjustment:
            y = self.adjustment.remove(y, positions + self.window - 1, 1)
        limit = _TARGET_CLIP * (1 + y.shape[1] / self.window)
        return np.asarray(((y - level) / np.where(spread, spread, np.nan)).clip(-limit, limit))

    def undo(self, y: Array, positions: NDArray[np.intp]) -> Array:
        """Return forecasts (batch, horizon, targets, values) to the data's own units."""
        level, spread = (a[positions, None, : y.shape[2], None] for a in (self.level, self.spread))
        floor = np.where(self.floored[positions, None, :, None], 0, -np.inf)
        y = level + spread * y
        if self.adjustment:
            y = self.adjustment.restore(y, positions + self.window - 1)
        return np.asarray(np.maximum(y, floor))

    def unit(self, positions: NDArray[np.intp]) -> Array:
        """The size (batch, targets) of one spread in the data's own units."""
        level, spread = (a[positions, : self.floored.shape[1]] for a in (self.level, self.spread))
        logged = self.adjustment.logged[positions + self.window - 1] if self.adjustment else False
        return np.asarray(spread * np.exp(np.where(logged, level, 0)))

    def rounded(self, y: Array, positions: NDArray[np.intp]) -> Array:
        """Round such forecasts to a millionth of the spread, which is all that float32 gave."""
        spread = self.unit(positions)[:, None, :, None]
        power = 10.0 ** (6 - np.floor(np.log10(np.where(spread, spread, 1)))).clip(0, 100)
        return np.where(spread, np.rint(y * power) / power, y)
