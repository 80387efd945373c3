"""Splitting a history by time, and the window and horizon that its training part allows."""

from __future__ import annotations

import re
from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array
from twogate.data.messages import flag
from twogate.data.series.timeline import Timeline
from twogate.data.tables import Table, fold
from twogate.data.tables.spacing import Spacing
from twogate.errors import InputError

_LEAST_ROWS = 16
_YEARS = (1500, 2200)
_LEAST_TRAINING_WINDOWS = 4


@dataclass(frozen=True)
class Split:
    """Masks of the steps: the oldest 70% to train on and the newest 20% to test on."""

    training: Array
    test: Array

    @classmethod
    def of(cls, history: Timeline, validates: bool) -> Split:
        """Unless the table `validates` itself, training takes all but the test."""

        def before(tenths: int) -> Array:
            if not history.columns:
                return history.age < history.spread(history.lengths * tenths // 10)
            # One time cuts all series, or training would see what happened to a test's neighbours.
            return np.asarray(history.times < np.sort(history.times)[len(history) * tenths // 10])

        return cls(before(7 if validates else 8), ~before(8))

    @property
    def middle(self) -> Array:
        return np.asarray(~self.training & ~self.test)


def usual_horizon(history: Timeline, reaches: list[int]) -> int:
    """The spacing's horizon or, if that is near it, the steps that known features are given for."""
    window, horizon = _usual_sizes(history)
    steps = _usual_length(history)
    horizon = max(min(horizon, steps // 8), 1)
    reach = min((reach for reach in reaches if 2 * reach >= horizon), default=horizon)
    return reach if reach <= min(window, steps // 4) else horizon


def fitting_window(
    table: Table, history: Timeline, split: Split, window: int | None, horizon: int
) -> int:
    """Take the window from the spacing, shortened to suit the rows. Refuse one too long."""
    trained = np.add.reduceat(split.training, history.firsts, dtype=int)
    steps, training = int(history.lengths[trained.argmax()]), int(trained.max())
    spare = max(_LEAST_TRAINING_WINDOWS, horizon // 2)
    if window is None:
        room = min(_usual_length(history) // 2, training - spare)
        window = max(min(max(_usual_sizes(history)[0], horizon), room), 2)
    windows = (trained - window).clip(0).sum()  # short series make up the number together
    if len(history) >= _LEAST_ROWS and windows >= spare and training >= window + horizon // 2:
        return int(window)
    share = max(round(training / steps, 1), 0.5) if steps >= _LEAST_ROWS else 0.7
    needed = max(_LEAST_ROWS, steps + 1, int(np.ceil((window + spare) / share)))
    remedy = f", or shorten {flag('window')} or {flag('horizon')}" * (steps >= _LEAST_ROWS)
    raise InputError(
        f"{table.name} has too few rows: {steps:,} of history"
        f"{' in the longest series' * bool(history.ids)}, and a window of {window:,} with a "
        f"horizon of {horizon:,} needs at least {needed:,}. Add rows{remedy}."
    )


def _usual_sizes(history: Timeline) -> tuple[int, int]:
    """Years that are written as plain numbers get the window and the horizon of years."""
    spacing, times = history.spacing, history.times
    if history.columns and not history.dated and not (times % 1).any():
        named = re.search("year|^yr|^fy", fold(history.columns[0]))
        if named or _YEARS[0] <= times.min() <= times.max() <= _YEARS[1]:
            spacing = Spacing("month", 12)
    return spacing.default_sizes()


def _usual_length(history: Timeline) -> int:
    return int(np.median(history.lengths))
