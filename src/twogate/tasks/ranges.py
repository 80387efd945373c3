"""The values that a model was trained or scored on, so that an answer to others can say so."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array

MARGIN = 0.5  # times a column's range, beyond either end. Ordinary data sets new records by less.


@dataclass(frozen=True)
class ValueRange:
    """The least and the greatest value of each numeric column."""

    low: tuple[float, ...]
    high: tuple[float, ...]

    @classmethod
    def of(cls, values: Array) -> ValueRange:
        return cls(tuple(np.nanmin(values, 0).tolist()), tuple(np.nanmax(values, 0).tolist()))

    def __or__(self, other: ValueRange) -> ValueRange:
        return ValueRange(
            tuple(map(min, self.low, other.low)), tuple(map(max, self.high, other.high))
        )

    def widened(self, margin: Array | float = MARGIN) -> tuple[Array, Array]:
        """The limits that lie `margin` times the range beyond each end."""
        low, high = np.array(self.low), np.array(self.high)
        rounding = 1e-6 * np.maximum(np.abs(low), np.abs(high))  # of a constant, by float32
        room = margin * (high - low) + rounding
        return low - room, high + room

    def describe(self, named: str, column: int, answers: str) -> str:
        """The note on a value beyond those limits."""
        low, high = self.low[column], self.high[column]
        span = f"{low:g} to {high:g}" if low < high else f"always {low:g}"
        return (
            f"{named} is far outside all that the model was trained or scored on ({span}), so "
            f"{answers} from it are extrapolations. Check the cell and its unit, or train again."
        )


def first_beyond(
    steps: Array, low: Array, high: Array, names: Sequence[str]
) -> tuple[str, int] | None:
    """Name the first value of `steps` (steps, columns) beyond the limits, and give its column."""
    if not (beyond := (steps < low) | (steps > high)).any():
        return None
    step, column = divmod(int(beyond.argmax()), beyond.shape[1])
    return f"{steps[step, column]:g} in column {names[column]!r}", column
