"""Log scaling, seasonal adjustment and detrending, from all that a series has shown so far.

A window is too short to tell a season or a slow drift from noise. So each step carries running
estimates of both, which never look ahead and take memory in proportion to the steps.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from twogate.core.arrays import Array

# What is done to the targets of many series. "additive" and "log" remove the season and drift.
Kind: TypeAlias = Literal["none", "additive", "log"]

_DECAY = 0.85  # the weight of a cycle against the next, since a season changes slowly
_DRIFT_SHARE = 0.5  # of the least-squares slope, as in the Theta method
_MOST_RATIO = 1000.0  # of the values in a series that is logged; beyond it, the least are as zeros
_MOST_MOVE = 5.0  # times a series' large moves; a greater one is a slip or a break
_TINY = 1e-300


@dataclass(frozen=True)
class Adjustment:
    """Each step's estimates (steps, targets). They are in logs where the step is `logged`."""

    season: int
    logged: NDArray[np.bool_]
    # (1 or 2, steps, targets), plain and then in logs: the index of the step half a season earlier
    indices: Array
    centre: Array  # the mean of the latest season's indices
    trust: Array  # from 0 to 1: the share of their variance that is not noise
    drift: Array

    @classmethod
    def of(cls, values: Array, series: NDArray[np.intp], season: int, log: bool) -> Adjustment:
        """`values` (steps, targets) has the series end to end, and `series` numbers them."""
        by_series = pd.DataFrame(values).groupby(series)
        low, high = by_series.cummin().to_numpy(), by_series.cummax().to_numpy()
        logged = log & (low > 0) & (low < high) & (high < _MOST_RATIO * low)
        running = _Running(series, season)
        scales = [values, np.log(np.maximum(values, _TINY))] if log else [values]
        indices, *others = zip(*map(running.estimates, scales), strict=True)
        chosen = (np.where(logged, both[-1], both[0]) for both in others)
        return cls(season, logged, np.stack(indices), *chosen)

    def remove(self, values: Array, ends: NDArray[np.intp], first: int) -> Array:
        """Adjust `values` (batch, steps, targets), which start `first` steps after `ends`."""
        logged = self.logged[ends, None]
        if logged.any():
            values = np.where(logged, np.log(np.maximum(values, _TINY)), values)
        return np.asarray(values - self._pattern(ends, first, values.shape[1]))

    def restore(self, y: Array, ends: NDArray[np.intp]) -> Array:
        """Undo that for forecasts (batch, horizon, targets, values)."""
        y = y + self._pattern(ends, 1, y.shape[1])[..., None]
        np.exp(y.clip(None, 300), out=y, where=self.logged[ends, None, :, None])
        return y

    def _pattern(self, ends: NDArray[np.intp], first: int, count: int) -> Array:
        """The season and the drift (batch, count, targets), as known at `ends`."""
        offsets = np.arange(first, first + count)
        steps = (ends[:, None] - (-offsets - self.season // 2) % self.season).clip(0)
        indices = np.where(self.logged[ends, None], self.indices[-1][steps], self.indices[0][steps])
        seasonal = (indices - self.centre[ends, None]) * self.trust[ends, None]
        return np.asarray(seasonal + self.drift[ends, None] * offsets[:, None])


class _Running:
    """Statistics (steps, columns) of each series up to each step."""

    def __init__(self, series: NDArray[np.intp], season: int) -> None:
        self.series, self.season = series, season
        self.age = (np.arange(len(series)) - np.searchsorted(series, series))[:, None]

    def estimates(self, values: Array) -> tuple[Array, Array, Array, Array]:
        """The seasonal indices, their centre, the trust in them, and the drift."""
        values, age = self._without_slips(values), self.age.astype(np.float64)
        covariance = (self._total(values * age) - self._total(values) * age / 2) / (age + 1)
        slope = covariance / np.maximum(age * (age + 2) / 12, 0.25)
        return *self._seasonal(values), _DRIFT_SHARE * slope

    def _without_slips(self, values: Array) -> Array:
        """The sum of the moves since the first step, with each move limited."""
        moves = np.where(self.age > 0, values - self._earlier(values, 1), 0)
        sizes = pd.DataFrame(np.where(moves, np.abs(moves), np.nan)).groupby(self.series)
        share = max(0.9, 1 - 0.5 / self.season)  # a move that comes once a season is no slip
        limit = _MOST_MOVE * np.nan_to_num(sizes.expanding().quantile(share, "lower").to_numpy())
        return self._total(moves.clip(-limit, limit))

    def _seasonal(self, values: Array) -> tuple[Array, Array, Array]:
        """Classical decomposition, with the indices shrunk by James and Stein's rule."""
        season, age = self.season, self.age
        trend = self._mean(values)
        if season % 2 == 0:
            trend = (trend + self._earlier(trend, 1)) / 2
        deviation = np.where(age >= season, self._earlier(values, season // 2) - trend, np.nan)
        phases = self.series * season + age[:, 0] % season
        smoothed = pd.DataFrame(np.hstack([deviation, deviation**2])).groupby(phases)
        moments = smoothed.ewm(alpha=1 - _DECAY).mean().droplevel(0).sort_index().fillna(0)
        index, square = np.hsplit(moments.to_numpy(), 2)
        # The variance of such a weighted mean, as a share of that of one deviation.
        left = _DECAY ** np.maximum(age // season, 1)
        share = self._mean((1 - _DECAY) * (1 + left) / ((1 + _DECAY) * (1 - left)))
        noise = self._mean(square - index**2) * share / np.maximum(1 - share, 1e-9)
        centre = self._mean(index)
        signal = self._mean(index**2) - centre**2
        trust = 1 - np.clip(noise, 0, signal) / np.maximum(signal, _TINY)
        return index, centre, np.where((age >= 2.25 * season) & (signal > 0), trust, 0)

    def _total(self, values: Array) -> Array:
        return pd.DataFrame(values).groupby(self.series).cumsum().to_numpy()

    def _mean(self, values: Array) -> Array:
        """Over the latest season."""
        total = self._total(values)
        return np.asarray((total - self._earlier(total, self.season)) / self.season)

    def _earlier(self, values: Array, steps: int) -> Array:
        return np.where(self.age >= steps, np.roll(values, steps, axis=0), 0)
