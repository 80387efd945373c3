"""Sliding windows over series that lie end to end, as views of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from twogate.core.arrays import Array
from twogate.data.series.instance_norm import InstanceNorm

_BLOCK_VALUES = 1 << 20  # the most that one block of windows copies at a time


@dataclass(frozen=True)
class Windows:
    """Pairs of a window of inputs and the targets that follow it. Only a batch is ever copied."""

    inputs: Array  # a view: (positions, window, features)
    targets: Array  # a view: (positions, horizon, targets), NaN where unknown
    reach: NDArray[np.intp]  # (positions,): the steps of the horizon within the part and the series
    series: NDArray[np.intp]  # (positions,)
    positions: NDArray[np.intp]  # the pairs in use; position p has inputs from step p onwards
    norm: InstanceNorm | None = None  # if set, `x` and `y` are normalised by it
    weights: Array | None = None  # (positions,): how much each counts in learning, 1 on average

    @classmethod
    def over(
        cls,
        inputs: Array,
        targets: Array,
        window: int,
        horizon: int,
        part: NDArray[np.bool_],
        series: NDArray[np.intp],
    ) -> Windows:
        """Return the windows whose first target is at a step that `part` marks.

        `series` is each step's. A window lies within one, and its targets beyond the end of that
        series or of the part count as unknown.
        """
        origins = np.arange(window, len(inputs))
        stops = np.flatnonzero(np.append(np.diff(series) | np.diff(part), True)) + 1
        reach = np.minimum(stops[np.searchsorted(stops, origins, "right")] - origins, horizon)
        before = np.append(0, np.isfinite(targets).any(axis=1).cumsum())
        useful = part[origins] & (before[origins + reach] > before[origins])
        positions = np.flatnonzero(useful & (series[origins] == series[origins - window]))
        padding = np.full((horizon, targets.shape[1]), np.nan, targets.dtype)
        ahead = slide(np.concatenate([targets[window:], padding]), horizon)
        return cls(slide(inputs, window), ahead, reach, series, positions)

    def __len__(self) -> int:
        return len(self.positions)

    def __getitem__(self, chosen: slice | NDArray[np.intp] | NDArray[np.bool_]) -> Windows:
        return replace(self, positions=self.positions[chosen])

    def x(self) -> Array:
        """Copy out the inputs (batch, window, features)."""
        x = self.inputs[self.positions]
        return self.norm.of_inputs(x, self.positions) if self.norm else x

    def y(self) -> Array:
        """Copy out the targets (batch, horizon, targets), with NaN for those not observed."""
        y = self.targets[self.positions]
        y[np.arange(y.shape[1]) >= self.reach[self.positions, None]] = np.nan
        return self.norm.of_targets(y, self.positions) if self.norm else y

    def normalised(self, norm: InstanceNorm | None) -> Windows:
        """Rescale for learning, which leaves out the windows whose targets have never moved."""
        if norm is None:
            return self
        moved = norm.spread[self.positions, : self.targets.shape[2]].any(axis=1)
        return replace(self, positions=self.positions[moved], norm=norm)

    def blocks(self) -> list[Windows]:
        """Cut into runs that are small enough to copy."""
        size = max(1, _BLOCK_VALUES // max(self.inputs[0].size, self.targets[0].size))
        return [self[start : start + size] for start in range(0, len(self), size)]

    def thinned(self, most: int) -> Windows:
        """Keep at most `most` windows, spread over the whole span and over every phase of it."""
        if len(self) <= most:
            return self
        return self[np.sort(np.random.default_rng(0).choice(len(self), most, replace=False))]


def slide(values: Array, length: int) -> Array:
    """View steps (steps, columns) as windows (positions, length, columns)."""
    return sliding_window_view(values, length, axis=0).transpose(0, 2, 1)
