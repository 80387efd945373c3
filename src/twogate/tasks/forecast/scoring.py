"""Errors of forecasts over windows, and the naive forecasts that set the scale."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.instance_norm import InstanceNorm
from twogate.data.series.windows import Windows

VALIDATION_WINDOWS = 10_000

# Gives (batch, horizon, targets, values), or that flattened: a forecast, then any quantiles.
Forecast = Callable[[Windows], Array]


@dataclass(frozen=True)
class Errors:
    """Sums over the observed targets. The first axis has their count, |error| and error²."""

    by_step: Array  # (3, horizon, targets)
    by_series: Array  # (3, series, targets)
    below: Array  # (targets, quantiles): the count of truths at or below each
    covered: Array  # (targets,): the count from the lowest quantile to the highest
    width: Array  # (targets,): from the lowest quantile to the highest

    @property
    def rmse(self) -> float:
        return sizes(self.by_step)["rmse"]


def sizes(sums: Array) -> dict[str, float]:
    """The RMSE and MAE of some of the sums in `Errors`."""
    count, absolute, squared = sums.reshape(3, -1).sum(axis=1)
    return {"rmse": float(np.sqrt(squared / count)), "mae": float(absolute / count)}


def score(forecast: Forecast, windows: Windows) -> Errors:
    """Compare forecasts with the targets that were observed. Filled cells do not count."""
    horizon, targets = windows.targets.shape[1:]
    by_step, by_series = (np.zeros((3, n, targets)) for n in (horizon, windows.series[-1] + 1))
    below, covered, width = np.zeros((targets, 1)), np.zeros(targets), np.zeros(targets)
    for block in windows.blocks():
        truth = block.y()
        known, values = np.isfinite(truth), forecast(block).reshape(*truth.shape, -1)
        error = np.where(known, values[..., 0] - truth, 0.0)
        terms = np.stack([known, np.abs(error), np.square(error)])
        by_step += terms.sum(axis=1)
        by_window = terms.sum(axis=2).swapaxes(0, 1)
        np.add.at(by_series.swapaxes(0, 1), block.series[block.positions], by_window)
        if values.shape[3] > 1:
            low, high = values[..., 1], values[..., -1]
            below = below + (truth[..., None] <= values[..., 1:]).sum(axis=(0, 1))
            covered += ((low <= truth) & (truth <= high)).sum(axis=(0, 1))
            width += (high - low).sum(axis=(0, 1), where=known, dtype=np.float64)
    return Errors(by_step, by_series, below, covered, width)


def of_inputs(function: Callable[[Array], Array], norm: InstanceNorm | None = None) -> Forecast:
    """Make a forecast of a function from (batch, window, features).

    With `norm`, the function works on normalised values, and the windows and the forecast do not.
    """
    if norm is None:
        return lambda windows: function(windows.x())

    def forecast(windows: Windows) -> Array:
        y = function(replace(windows, norm=norm).x())
        return norm.undo(y.reshape(len(y), *windows.targets.shape[1:], -1), windows.positions)

    return forecast


def naive(inputs: Array, season: int) -> Forecast:
    """Repeat the latest `season` steps of the series `inputs`, which may exceed a window.

    Where a series does not go back so far, and for a season of 1, repeat the last value.
    """

    def forecast(windows: Windows) -> Array:
        _, horizon, targets = windows.targets.shape
        latest = windows.positions[:, None] + windows.inputs.shape[1] - 1
        steps = latest + 1 - season + np.arange(horizon) % season
        own = (steps >= 0) & (windows.series[steps.clip(0)] == windows.series[latest])
        return inputs[np.where(own, steps, latest), :targets]

    return forecast


def scorable(windows: Windows) -> Windows:
    """Keep the windows whose whole horizon lies in their part, unless those are scarce."""
    horizon = windows.targets.shape[1]
    whole = windows[windows.reach[windows.positions] == horizon]
    return whole if len(whole) >= horizon else windows
