"""Outliers: values far outside a series' range, such as typing slips, which a skip passes on."""

from __future__ import annotations

import numpy as np
import pandas as pd

from twogate.core.arrays import Array
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.history import Series
from twogate.tasks.ranges import ValueRange

_FAR = 3  # times a column's range, beyond either end of it
_MOST_OUTLIERS = 3  # in a column; more are a new level or trend, which is to be learned


def find_outliers(series: Series, encoding: FeatureEncoding, test: Array) -> Array:
    """Mark a few `test` values (steps, numeric columns) that lie far beyond the earlier ones.

    No penalty was validated against such a value, so one is enough to wreck the refit. A column
    on each series' own scale needs no such care, since its units bound it.
    """
    values = series.inputs[:, : len(encoding.numeric)]
    far = _far(values, values[~test].min(axis=0), values[~test].max(axis=0))
    shared = ~encoding.relative[: values.shape[1]]
    return np.asarray(far & shared & (far.sum(axis=0) <= _MOST_OUTLIERS))


def far_in_last_window(
    trained: ValueRange, series: Series, encoding: FeatureEncoding, window: int
) -> Array:
    """Mark the values (steps, encoded columns) in each last window that are far from any so far.

    That is from those of training or, on a series' own scale, from its steps before the window.
    """
    timeline, numeric = series.timeline, len(encoding.numeric)
    columns = np.flatnonzero(encoding.measured)
    sources = encoding.sources[columns]
    low, high = np.array(trained.low), np.array(trained.high)
    recent = timeline.age >= timeline.spread(timeline.lengths) - window
    if timeline.ids:
        usable = ~recent & timeline.spread(timeline.lengths >= 2 * window)
        earlier = np.where(usable[:, None], series.inputs[:, :numeric], np.nan)
        own, relative = pd.DataFrame(earlier).groupby(timeline.series), encoding.relative[:numeric]
        low = np.where(relative, own.transform("min")[recent], low)
        high = np.where(relative, own.transform("max")[recent], high)
    far = np.zeros(series.inputs.shape, bool)
    cells = np.ix_(recent, columns)
    far[cells] = _far(series.inputs[cells], low[..., sources], high[..., sources])
    return far


def describe_first(marked: Array, series: Series, encoding: FeatureEncoding) -> str:
    """Name the earliest of the values that `marked` (steps, columns) points to."""
    step, column = np.argwhere(marked)[0]
    return (
        f"{series.inputs[step, column]:g} in column {encoding.names[column]!r} at "
        f"{series.timeline.where(step)}"
    )


def _far(values: Array, low: Array, high: Array) -> Array:
    """A constant column has no scale, so nothing is far from it."""
    beyond = np.maximum(values - high, low - values)
    return np.asarray((beyond > _FAR * (high - low)) & (high > low))
