"""Rules of thumb: what is left of the linear skip when rows are too few to learn more.

A rule extends a target's level, trend and season. Features known in advance shift it, by an
effect that all steps of the horizon share.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.windows import Windows

_MOST_VALUES = 1 << 21  # in a sample of windows
_LEAST_SIZE = 1e-3  # of a standardised feature's surprises; any less is rounding


@dataclass(frozen=True)
class Linear:
    """A linear map from a window to every step of every target."""

    weight: Array  # (horizon * targets, window * features)
    bias: Array

    def __call__(self, x: Array) -> Array:
        y: Array = x.reshape(len(x), -1) @ self.weight.T + self.bias
        return y


@dataclass(frozen=True)
class CovariateColumns:
    """Where a window holds the features known in advance."""

    known: Array  # (known,): their columns, at the window's own steps
    rows: Array  # (horizon, 1): with `columns`, their cells for each step of the horizon
    columns: Array  # (horizon, known)

    @classmethod
    def of(cls, encoding: FeatureEncoding, window: int, horizon: int) -> CovariateColumns | None:
        if not encoding.known:
            return None
        known, steps = encoding.known_columns, np.arange(1, horizon + 1)[:, None]
        lead = np.searchsorted(encoding.leads, steps)
        rows = window - 1 - (np.array(encoding.leads)[lead] - steps)
        return cls(known, rows, encoding.table_width + lead * len(known) + np.arange(len(known)))


class _Sample(NamedTuple):
    """One target, and the known features with a constant as the last."""

    past: Array  # (batch, window)
    future: Array  # (batch, horizon), NaN where unobserved
    known_past: Array  # (batch, window, known + 1)
    known_future: Array  # (batch, horizon, known + 1)


def best_rule(
    parts: Sequence[Windows], anchored: Array, season: int, ahead: CovariateColumns | None = None
) -> Linear:
    """Give each anchored target the rule that did best, and the others their mean.

    A rule has next to nothing to fit, so a few dozen rows are enough to choose one.
    """
    (window, features), (horizon, targets) = parts[0].inputs.shape[1:], parts[0].targets.shape[1:]
    weight = np.zeros((horizon, targets, window, features))
    for target in np.flatnonzero(anchored[:targets]).tolist():
        sample = _sample(parts, 1000, target, ahead)
        rules = list(_rules(window, horizon, season))
        weight[:, target, :, target] = min(rules, key=lambda rule: _effects(rule, sample)[1])
    return Linear(weight.reshape(horizon * targets, -1), np.zeros(horizon * targets))


def repeating(windows: Windows, season: int) -> Linear:
    """The naive forecast, which repeats each target's latest `season` steps."""
    (window, features), (horizon, targets) = windows.inputs.shape[1:], windows.targets.shape[1:]
    weight = np.zeros((horizon, targets, window, features))
    steps, own = np.arange(horizon)[:, None], np.arange(targets)
    weight[steps, own, window - season + steps % season, own] = 1
    return Linear(weight.reshape(horizon * targets, -1), np.zeros(horizon * targets))


def with_effects(rule: Linear, windows: Windows, ahead: CovariateColumns) -> Linear:
    """Take the known features' effects out of the window before `rule`, and add those to come."""
    horizon, targets = windows.targets.shape[1:]
    weight = rule.weight.reshape(horizon, targets, *windows.inputs.shape[1:]).copy()
    bias = np.zeros((horizon, targets))
    for target in range(targets):
        own = weight[:, target, :, target].copy()
        effects, _ = _effects(own, _sample([windows], 20_000, target, ahead))
        weight[:, target][..., ahead.known] -= own[..., None] * effects[:-1]
        weight[np.arange(horizon)[:, None], target, ahead.rows, ahead.columns] += effects[:-1]
        bias[:, target] = effects[-1] * (1 - own.sum(axis=1))
    return Linear(weight.reshape(rule.weight.shape), bias.ravel())


def _sample(
    parts: Sequence[Windows], most: int, target: int, ahead: CovariateColumns | None
) -> _Sample:
    if ahead:
        steps = parts[0].inputs.shape[1] + len(ahead.rows)
        most = min(most, max(_MOST_VALUES // (steps * (len(ahead.known) + 1)), 50))
    pieces = []
    for block in (block for part in parts for block in part.thinned(most).blocks()):
        x, y = block.x(), block.y()[..., target]
        known = [x[..., :0], y[..., None][..., :0]]
        if ahead:
            cells = x[..., ahead.known], x[:, ahead.rows, ahead.columns]
            known = [np.pad(a, [(0, 0), (0, 0), (0, 1)], constant_values=1) for a in cells]
        pieces.append([a.copy() for a in (x[..., target], y, *known)])
    return _Sample(*map(np.concatenate, zip(*pieces, strict=True)))


def _effects(rule: Array, sample: _Sample) -> tuple[Array, float]:
    """Regress a rule's residuals on how the known features surprise it. Also give the error left.

    The penalty is that of a prior by which they share the residuals equally. A step is in `horizon`
    windows, and counts once.
    """
    observed = np.isfinite(sample.future)
    residuals = (sample.future - sample.past @ rule.T)[observed]
    surprises = (sample.known_future - rule @ sample.known_past)[observed]
    count, total = surprises.shape[1], float(residuals @ residuals)
    effects, left = np.zeros(count), total
    if not (count and total):
        return effects, total
    gram, cross = surprises.T @ surprises, surprises.T @ residuals
    size = np.maximum(gram.diagonal() / len(residuals), _LEAST_SIZE**2)
    for _ in range(4):
        penalty = len(rule) * count * max(left / total, 1e-6)
        effects = np.linalg.solve(gram + penalty * np.diag(size), cross)
        left = float(np.square(residuals - surprises @ effects).sum())
    return effects, left


def _rules(window: int, horizon: int, season: int) -> Iterator[Array]:
    """Yield maps (horizon, window) that extend a level, with or without a trend and a season.

    Each is a least-squares fit within the window, in which older steps weigh less.
    """
    steps = np.arange(-window, horizon)
    periods = [1, season] if 1 < season <= window else [1]
    for period, trend, decay in product(periods, (False, True), (1e-6, 0.5, 0.8, 1.0)):
        if trend and window <= period:
            continue
        design = (steps[:, None] % period == np.arange(period)).astype(float)
        if trend:
            design = np.column_stack([design, steps / window])
        weights = np.sqrt(decay ** ((-1 - steps[:window]) / period) + 1e-12)
        yield design[window:] @ np.linalg.pinv(design[:window] * weights[:, None]) * weights
