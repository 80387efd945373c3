"""The linear baseline: ridge or logistic regression on plain features of each case or step."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.stages import Dense, Scale
from twogate.data.batching import Ragged, evenly_spread
from twogate.tasks.supervised.objectives import Criterion

Winner = Literal["model", "baseline", "unclear"]

_PENALTIES = (100.0, 10.0, 1.0, 0.1, 0.01)  # on half the squared weights, beside the summed loss
_ITERATIONS = 50  # of L-BFGS for each penalty, which begins from the last one's result
_MOST_ROWS, _MOST_CELLS, _MOST_WEIGHTS = 50_000, 5_000_000, 1_000_000
_MOST_POINTS, _MOST_RESAMPLED = 128, 512  # of one channel, and of all
_STRETCHES = 20


class Features:
    """Turns some rows' steps into a function from a weight (features, outputs) to their outputs."""

    name: str
    width: int

    def __call__(self, steps: Ragged, rows: Array) -> Callable[[Tensor], Tensor]:
        raise NotImplementedError


class WordCounts(Features):
    """TF-IDF of the commonest tokens, which have the lowest numbers."""

    name = "the words"

    def __init__(self, steps: Ragged, outputs: int) -> None:
        self.width = min(int(steps.values.max()) + 1, _MOST_WEIGHTS // outputs)
        texts_with = np.bincount(self._counts(steps)[1], minlength=self.width)
        self._rarity = np.log((1 + len(steps)) / (1 + texts_with)) + 1

    def __call__(self, steps: Ragged, rows: Array) -> Callable[[Tensor], Tensor]:
        texts, tokens, counts = self._counts(steps.take(rows))
        values = (1 + np.log(counts)) * self._rarity[tokens]
        values /= np.sqrt(np.bincount(texts, values**2))[texts]
        index, starts, shares = map(
            torch.from_numpy, (tokens, np.searchsorted(texts, np.arange(len(rows))), values)
        )
        shares = shares.float()
        return lambda weight: nn.functional.embedding_bag(
            index, weight, starts, mode="sum", per_sample_weights=shares
        )

    def _counts(self, steps: Ragged) -> tuple[Array, Array, Array]:
        """How often each text has each of its tokens, in the order of the texts."""
        texts = np.repeat(np.arange(len(steps)), steps.lengths)
        pairs = (texts * self.width + steps.values)[steps.values < self.width]
        distinct, counts = np.unique(pairs, return_counts=True)
        return distinct // self.width, distinct % self.width, counts


class Standardised(Features):
    """Each step's own inputs; or each channel's mean, spread, extremes and resampled values."""

    def __init__(self, steps: Ragged, rows: Array, per_step: bool) -> None:
        self.name = "each step's inputs" if per_step else "each channel's values and statistics"
        points = min(
            np.median(steps.lengths), _MOST_POINTS, _MOST_RESAMPLED / steps.values.shape[1]
        )
        self._points = 0 if per_step else max(int(points), 2)
        sample = self._raw(steps, rows[evenly_spread(len(rows), 5_000)])
        self.width, self.centre, spread = sample.shape[1], sample.mean(axis=0), sample.std(axis=0)
        varies = spread > 1e-9 * np.abs(self.centre) + 1e-30
        self.factor = varies / np.where(varies, spread, 1)

    def __call__(self, steps: Ragged, rows: Array) -> Callable[[Tensor], Tensor]:
        x = np.clip((self._raw(steps, rows) - self.centre) * self.factor, -1e6, 1e6)
        return torch.from_numpy(x.astype(np.float32)).matmul

    def _raw(self, steps: Ragged, rows: Array) -> Array:
        if not self._points:
            return steps.values[rows].astype(np.float64)
        own = steps.take(rows)
        values, starts, lengths = own.values.astype(np.float64), own.starts[:-1], own.lengths
        mean = np.add.reduceat(values, starts) / lengths[:, None]
        squares = np.add.reduceat((values - np.repeat(mean, lengths, axis=0)) ** 2, starts)
        extremes = [function.reduceat(values, starts) for function in (np.minimum, np.maximum)]
        places = np.rint(np.outer(lengths - 1, np.linspace(0, 1, self._points))).astype(np.int64)
        resampled = values[starts[:, None] + places].reshape(len(rows), -1)
        return np.hstack([mean, np.sqrt(squares / lengths[:, None]), *extremes, resampled])


@dataclass(frozen=True)
class Baseline:
    features: Features
    weight: Tensor  # (features, outputs)
    bias: Tensor

    def outputs(self, steps: Ragged, rows: Array) -> Array:
        """Logits, or standardised targets, for some cases or steps."""
        blocks = np.array_split(rows, math.ceil(len(rows) / 5_000))
        return torch.cat([self.features(steps, b)(self.weight) + self.bias for b in blocks]).numpy()

    def after(self, scale: Scale) -> Dense:
        """The same function of each step, from inputs that `scale` has standardised."""
        assert isinstance(self.features, Standardised)
        weight = self.weight.numpy().T * self.features.factor
        bias = self.bias.numpy() + weight @ (scale.centre - self.features.centre)
        weight = np.divide(weight, scale.factor, np.zeros_like(weight), where=scale.factor != 0)
        return Dense(weight.astype(np.float32), bias.astype(np.float32))


def fit_baseline(
    features: Features,
    steps: Ragged,
    targets: Array,
    outputs: int,
    criterion: Criterion,
    error: Callable[[Baseline], float],
) -> Baseline:
    """Fit on an even sample of bounded size, and weaken the penalty while `error` falls."""
    rows = np.flatnonzero(~np.isnan(targets).all(axis=1))
    size = max(outputs, features.width if isinstance(features, Standardised) else 1)
    rows = rows[evenly_spread(len(rows), min(_MOST_ROWS, _MOST_CELLS // size))]
    product, truth = features(steps, rows), torch.from_numpy(targets[rows])
    weight, bias = (torch.zeros(n, outputs, requires_grad=True) for n in (features.width, 1))
    # Words' features are far smaller than standardised ones.
    penalties = _PENALTIES[2:] if isinstance(features, WordCounts) else _PENALTIES
    fits: list[tuple[float, Baseline]] = []
    for penalty in penalties:
        optimiser = torch.optim.LBFGS(
            [weight, bias], max_iter=_ITERATIONS, history_size=8, line_search_fn="strong_wolfe"
        )

        def closure(penalty: float = penalty) -> Tensor:
            weight.grad = bias.grad = None
            total = criterion(product(weight) + bias, truth).total
            loss = (total + penalty / 2 * weight.square().sum()) / len(rows)
            torch.autograd.backward(loss)
            return loss

        optimiser.step(closure)  # type: ignore[no-untyped-call]
        fit = Baseline(features, weight.detach().clone(), bias.detach()[0].clone())
        fits.append((error(fit), fit))
        if len(fits) > 1 and fits[-1][0] > fits[-2][0]:
            break
    return min(fits, key=lambda pair: pair[0])[1]


def winner(gains: Array, owners: Array, per_step: bool) -> Winner:
    """Who wins by more than chance. `gains` are the baseline's losses less the model's.

    This is a sign-flip test at two standard errors, which for labels is McNemar's. Neighbouring
    steps are not independent, so they count by record, or by stretch if the records are few.
    """
    if per_step:
        few = len(np.unique(owners)) < _STRETCHES / 2
        gains = np.bincount(
            np.arange(len(gains)) * _STRETCHES // len(gains) if few else owners, gains
        )
    if abs(gains.sum()) <= 2 * np.linalg.norm(gains):
        return "unclear"
    return "model" if gains.sum() > 0 else "baseline"
