"""Linear forecasts: the ridge baseline, and the skip that runs beside the recurrent branch.

Everything here works on standardised series whose first columns are the targets.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from twogate.core.arrays import Array
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.windows import Windows
from twogate.tasks.forecast.rules import CovariateColumns, Linear, best_rule, with_effects
from twogate.tasks.forecast.scoring import of_inputs, score

PENALTIES = tuple(10.0 ** np.arange(7, -3.5, -0.5))  # strongest first
_MOST_COLUMNS = 1000  # of a regression; past that, features other than targets get fewer lags
_MOST_WINDOWS = 60_000
_ANCHOR_MARGIN = 0.002  # following the level is the safer bet, so it wins a near tie
_CALENDAR_MARGIN = 0.02

_Groups = Sequence[
    tuple[Array, list[int]]
]  # a mask of windows, and the outputs known in just those
_System = tuple[
    Array, Array, Array
]  # the solution is basis @ (rotated y / (eigenvalues + penalty))


@dataclass(frozen=True)
class Regression:
    """Ridge regression of what `rule` gets wrong, so that a strong penalty leaves the rule."""

    used: Array  # (window, features): the cells of a window that it sees
    anchored: Array  # (features,): those taken relative to their last value
    rule: Linear
    penalty: float = 1.0
    ahead: CovariateColumns | None = None  # each fit gives the rule these features' effects
    branch: Callable[[Array], Array] | None = None  # is added to the forecast, and stays as it is

    def fit(self, windows: Windows) -> Linear:
        """Fit with this regression's own penalty."""
        return next(self._shifted(windows)._fits(windows, [self.penalty]))

    def tune(self, training: Windows, validation: Windows) -> TunedRegression:
        """Choose the strongest penalty that `validation` cannot tell from the best."""
        validation = validation.thinned(5000)
        fits = self._shifted(training)._fits(training, PENALTIES)
        errors = np.array(
            [score(of_inputs(self._with_branch(fit)), validation).rmse for fit in fits]
        )
        index = int(np.argmax(errors <= errors.min() * (1 + _doubt(validation))))
        chosen = replace(self, penalty=PENALTIES[index])
        return TunedRegression(chosen, chosen.fit(training), errors[index])

    def _shifted(self, windows: Windows) -> Regression:
        rule = with_effects(self.rule, windows, self.ahead) if self.ahead else self.rule
        return replace(self, rule=rule)

    def _fits(self, windows: Windows, penalties: Sequence[float]) -> Iterator[Linear]:
        windows = windows.thinned(_MOST_WINDOWS)
        known = np.concatenate([np.isfinite(block.y()) for block in windows.blocks()])
        known = known.reshape(len(windows), -1)
        whole = np.asarray(known.all(axis=1))
        if whole.mean() > 0.8 and whole.sum() > 500:  # then one factorisation serves all outputs
            windows, known = windows[whole], known[whole]
        spread = anchored_spread(windows, self.anchored)
        patterns: dict[bytes, list[int]] = {}
        for output, column in enumerate(known.T):
            patterns.setdefault(column.tobytes(), []).append(output)
        groups = [(known[:, outputs[0]], outputs) for outputs in patterns.values()]
        solve = self._dual if len(windows) <= self.used.sum() else self._primal
        solved = np.empty((len(penalties), self.used.sum() + 1, known.shape[1]))
        systems = solve(windows, spread, groups)
        for (_, outputs), (basis, values, rotated) in zip(groups, systems, strict=True):
            for solution, penalty in zip(solved, penalties, strict=True):
                solution[:, outputs] = basis @ (rotated / (values + penalty)[:, None])
        return (self._as_linear(solution, spread) for solution in solved)

    def _primal(self, windows: Windows, spread: Array, groups: _Groups) -> Iterator[_System]:
        """Decompose XᵀX, which is the smaller where windows outnumber columns."""
        gram, cross = self._moments(windows, spread)
        for rows, outputs in groups:
            values, vectors = np.linalg.eigh(gram - self._moments(windows[~rows], spread)[0])
            yield vectors, values, vectors.T @ cross[:, outputs]

    def _dual(self, windows: Windows, spread: Array, groups: _Groups) -> Iterator[_System]:
        """Decompose XXᵀ, which gives the same solutions."""
        blocks = (self._design(block, spread) for block in windows.blocks())
        design, y = map(np.concatenate, zip(*blocks, strict=True))
        kernel = design @ design.T
        for rows, outputs in groups:
            values, vectors = np.linalg.eigh(kernel[np.ix_(rows, rows)])
            yield design[rows].T @ vectors, values, vectors.T @ y[rows][:, outputs]

    def _moments(self, windows: Windows, spread: Array) -> tuple[Array, Array]:
        """Return XᵀX and Xᵀy."""
        size = self.used.sum() + 1
        gram, cross = np.zeros((size, size)), np.zeros((size, len(self.rule.bias)))
        for block in windows.blocks():
            design, y = self._design(block, spread)
            gram += design.T @ design
            cross += design.T @ y
        return gram, cross

    def _design(self, block: Windows, spread: Array) -> tuple[Array, Array]:
        """Return X, with a constant as the last column, and y, with zero where it is unknown."""
        x, y = block.x(), block.y()
        design = np.ones((len(x), self.used.sum() + 1))
        design[:, :-1] = ((x - x[:, -1:] * self.anchored) / spread)[:, self.used]
        y = np.nan_to_num(y.reshape(len(y), -1) - self._with_branch(self.rule)(x))
        if block.weights is None:
            return design, y
        roots = np.sqrt(block.weights[block.positions, None])
        return design * roots, y * roots

    def _with_branch(self, linear: Linear) -> Callable[[Array], Array]:
        branch = self.branch
        return linear if branch is None else lambda x: linear(x) + branch(x)

    def _as_linear(self, solution: Array, spread: Array) -> Linear:
        weight = np.zeros((solution.shape[1], *self.used.shape))
        weight[:, self.used] = solution[:-1].T
        weight /= spread
        weight[:, -1] -= weight.sum(axis=1) * self.anchored
        weight = weight.reshape(len(weight), -1)
        return Linear(weight + self.rule.weight, solution[-1] + self.rule.bias)


@dataclass(frozen=True)
class TunedRegression:
    """A regression with its penalty chosen, its fit, and its validation error."""

    regression: Regression
    linear: Linear
    error: float


def ridge_baseline(
    training: Windows, validation: Windows, encoding: FeatureEncoding
) -> TunedRegression:
    """Plain ridge regression on a window of the table's columns, tuned on validation."""
    used = _used_cells(training, encoding)
    plain = np.zeros(used.shape[1], bool)
    regression = Regression(used, plain, best_rule([training], plain, 1))
    return regression.tune(training, validation)


def skip_around(
    skip: Linear,
    branch: Callable[[Array], Array],
    anchored: Array,
    training: Windows,
    validation: Windows,
    encoding: FeatureEncoding,
) -> TunedRegression:
    """Tune a skip for new data, of which a strong penalty leaves a trained model as it is."""
    regression = Regression(_used_cells(training, encoding), anchored, skip, branch=branch)
    return regression.tune(training, validation)


def choose_skip(
    training: Windows, validation: Windows, encoding: FeatureEncoding, drifting: Array, season: int
) -> TunedRegression:
    """Tune the skip. Its targets follow their own level if they drift, or if that validates.

    It sees what the baseline sees, so that any gain is the recurrent branch's. Only a calendar
    effect too large to leave to that branch brings in the calendar's columns as well.
    """
    used = _used_cells(training, encoding)
    ahead = CovariateColumns.of(encoding, len(used), training.targets.shape[1])
    following = drifting.copy()
    following[: training.targets.shape[2]] = True

    def tune(anchored: Array) -> TunedRegression:
        rule = best_rule([training, validation], anchored, season, ahead)
        return Regression(used, anchored, rule, ahead=ahead).tune(training, validation)

    def better(
        held: TunedRegression, challenger: TunedRegression, margin: float
    ) -> TunedRegression:
        wins = challenger.error * (1 + margin + _doubt(validation)) < held.error
        return challenger if wins else held

    best = tune(following)
    if (following != drifting).any():
        best = better(best, tune(drifting), _ANCHOR_MARGIN)
    if encoding.calendar:
        dated = used.copy()
        dated[-1, -encoding.calendar_width :] = True  # a wave's earlier steps follow from its last
        challenger = replace(best.regression, used=dated).tune(training, validation)
        best = better(best, challenger, _CALENDAR_MARGIN)
    return best


def find_drift(inputs: Array, encoding: FeatureEncoding) -> Array:
    """Mark the columns whose level moves by more than their spread from first steps to last.

    The targets of many series have no level in common, so they always count.
    """
    fifth = max(len(inputs) // 5, 1)
    shift = np.abs(inputs[-fifth:].mean(axis=0) - inputs[:fifth].mean(axis=0))
    drifting = (shift > inputs.std(axis=0))[encoding.sources] & encoding.measured
    is_target = encoding.sources < len(encoding.targets)
    return np.where(encoding.relative, is_target, drifting)


def anchored_spread(windows: Windows, anchored: Array) -> Array:
    """Return the size of each feature within a window, once the anchored ones are centred."""
    x = windows.thinned(1000).x()
    spread = np.sqrt(np.square(x - x[:, -1:]).mean(axis=(0, 1)))
    return np.where(anchored & (spread > 1e-9), spread, 1.0)


def _doubt(validation: Windows) -> float:
    """A relative gain that so few windows could show by chance."""
    return 1 / len(validation)


def _used_cells(windows: Windows, encoding: FeatureEncoding) -> Array:
    (window, features), (horizon, targets) = windows.inputs.shape[1:], windows.targets.shape[1:]
    target_lags = max(2 * _MOST_COLUMNS // targets, 1)
    others = max(encoding.table_width - targets, 1)
    other_lags = max((_MOST_COLUMNS - targets * window) // others, 1)
    used = np.zeros((window, features), bool)
    used[-target_lags:, :targets] = True
    used[-other_lags:, targets : encoding.table_width] = True
    ahead = CovariateColumns.of(encoding, window, horizon)
    if ahead and ahead.columns.size <= _MOST_COLUMNS:
        used[ahead.rows, ahead.columns] = True
    return used
