"""Choices made on the validation rows: the adjustment, the window, and a baseline that wins."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.adjustment import Kind
from twogate.tasks.forecast.parts import Parts
from twogate.tasks.forecast.rules import Linear, repeating

_TRIAL_WINDOWS = 15_000
# By how much each must beat the additive adjustment, which is the safest bet.
_MARGINS: dict[Kind, float] = {"additive": 0.0, "log": 0.003, "none": 0.02}


def best_adjusted(plain: Parts) -> Parts:
    """Try the linear skip on each adjustment of many series."""
    best, least = plain, np.inf
    for kind, margin in _MARGINS.items():
        parts = plain
        if kind != "none":
            parts = Parts(plain.plan.adjusted(kind), plain.scaling, per_series=True)
        if parts.training and parts.held_out:
            sample = parts.training.thinned(_TRIAL_WINDOWS)
            error = parts.error(parts.choose_skip(sample, parts.held_out, ~parts.plan.test).linear)
            doubt = parts.settings.horizon / len(parts.held_out)  # windows overlap
            if (error := error * (1 + (margin and margin + doubt))) < least:
                best, least = parts, error
    return best


def needs_longer_window(parts: Parts, skip: Linear) -> bool:
    """Whether repeating a season that the window does not reach clearly beats the skip."""
    season = parts.settings.season
    if season <= parts.settings.window:
        return False
    return bool(parts.clearly_below(parts.naive_errors(season), parts.errors(skip)).any())


@dataclass(frozen=True)
class Fallback:
    """The targets that a baseline forecasts, in place of the skip and the recurrent branch."""

    names: dict[int, str]  # of the baseline, by the target's number

    @classmethod
    def choose(cls, plain: Parts, errors: Array, ridge: Linear, everywhere: bool) -> Fallback:
        """Take the best baseline where it clearly beats the model's `errors`.

        With `everywhere`, one such target gives all the others their best baseline too.
        """
        baselines = _baselines(plain, ridge)
        found = np.nan_to_num([plain.errors(each) for each in baselines.values()], nan=np.inf)
        wins = plain.clearly_below(found.min(axis=0), errors)
        targets = np.flatnonzero(wins | (everywhere and wins.any())).tolist()
        return cls({target: [*baselines][found[:, target].argmin()] for target in targets})

    def replacing(self, skip: Linear, plain: Parts, ridge: Linear) -> Linear:
        baselines, targets = _baselines(plain, ridge), len(plain.settings.targets)
        weight, bias = skip.weight.copy(), skip.bias.copy()
        for target, name in self.names.items():
            rows = slice(target, None, targets)
            weight[rows], bias[rows] = baselines[name].weight[rows], baselines[name].bias[rows]
        return Linear(weight, bias)

    def learned(self, horizon: int, targets: int) -> Array:
        """Mark the outputs that the recurrent branch still adds to."""
        return np.tile(~np.isin(np.arange(targets), [*self.names]), horizon)


def _baselines(parts: Parts, ridge: Linear) -> Mapping[str, Linear]:
    """Those that a window can hold, by their names in a report."""
    periods = {"last_value": 1, "seasonal": parts.settings.season}
    within = {name: steps for name, steps in periods.items() if steps <= parts.settings.window}
    return {name: repeating(parts.training, n) for name, n in within.items()} | {"ridge": ridge}
