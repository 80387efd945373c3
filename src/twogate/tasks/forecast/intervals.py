"""Prediction intervals: a second branch learns how far off a forecast will be.

A quantile is the forecast plus a multiple of that positive width. The multiples rise with the
quantile, so quantiles cannot cross, and they are read from errors on rows that were held out.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import nn

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Activation, Dense
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.windows import Windows
from twogate.tasks.forecast.network import RECIPE, Branch, as_tensor
from twogate.torch.chain import TrainableChain
from twogate.training.job import Job
from twogate.training.loop import Loss, Validation, fit
from twogate.training.options import TrainingOptions

_MOST_UNITS = 32
_MOST_VALUES = 1 << 22  # errors that are kept, to learn or to calibrate from
_LEAST_RESIDUAL = 0.01  # of the usual one; an exact forecast would drive the width to nothing
_LEAST_WIDTH = 1e-6
_FEW_STEPS = 100  # held out; with fewer, an interval is never narrower than on the training rows


@dataclass(frozen=True)
class Residuals:
    """By how much the truth exceeds the forecast, in a sample of windows."""

    windows: Windows
    values: Array  # (windows, horizon * targets), NaN where unobserved

    @classmethod
    def of(cls, forecast: Callable[[Array], Array], windows: Windows, most: int) -> Residuals:
        windows = windows.thinned(min(most, _MOST_VALUES // windows.targets[0].size))
        values = [b.y().reshape(len(b), -1) - forecast(b.x()) for b in windows.blocks()]
        return cls(windows, np.concatenate(values))

    def widths(self, width: Chain) -> Array:
        widths = np.concatenate([width(block.x()) for block in self.windows.blocks()])
        return np.asarray(np.maximum(widths, _LEAST_WIDTH))


class _Width(Branch):
    """Fits the scale of a Laplace distribution, as a multiple of each step's usual residual."""

    start = float(np.log(np.e - 1))  # whose softplus is 1

    def __init__(
        self,
        residuals: Residuals,
        encoding: FeatureEncoding,
        anchored: Array,
        options: TrainingOptions,
    ) -> None:
        super().__init__(residuals.windows, encoding, anchored, options)
        self._residuals = residuals.values
        count = np.maximum(np.isfinite(residuals.values).sum(axis=0), 1)
        usual = (np.nansum(np.abs(residuals.values), axis=0) / count).reshape(
            -1, len(encoding.targets)
        )
        # A later step is no surer than an earlier one, however few rows have reached it.
        self.usual = np.maximum(np.maximum.accumulate(usual), 1e-9).ravel()

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        sizes = self._sizes(self._residuals[batch])
        known = np.isfinite(sizes)
        width = nn.functional.softplus(network(self.noisy(self.windows[batch].x(), device)))
        width = width.clamp(min=_LEAST_WIDTH)
        terms = as_tensor(np.nan_to_num(sizes), device) / width + width.log()
        return Loss((terms * as_tensor(known, device)).sum(), int(known.sum()))

    def error(self, network: TrainableChain, residuals: Residuals) -> float:
        widths = residuals.widths(self.chain_of(network))
        return float(np.nanmean(self._sizes(residuals.values) / widths + np.log(widths)))

    def chain_of(self, network: TrainableChain) -> Chain:
        return Chain([network.to_chain(), Activation("softplus")])

    def _sizes(self, residuals: Array) -> Array:
        return np.asarray(np.abs(residuals) / self.usual + _LEAST_RESIDUAL)


@dataclass(frozen=True)
class Intervals:
    """A trained width, still to be calibrated."""

    width: Chain
    usual: Array  # (horizon * targets,): the width's unit
    training: Residuals

    @classmethod
    def train(
        cls,
        training: Residuals,
        validation: Residuals,
        encoding: FeatureEncoding,
        anchored: Array,
        options: TrainingOptions,
        job: Job,
    ) -> Intervals:
        small = replace(options, hidden=min(options.hidden, _MOST_UNITS), layers=1)
        branch = _Width(training, encoding, anchored, small)
        stop = Validation[TrainableChain](lambda n: branch.error(n, validation), branch.patience)
        run = fit(branch.build(small), branch, small, job, stop, RECIPE, "Intervals")
        return cls(branch.chain_of(run.best), branch.usual, training)

    def offsets(self, quantiles: Sequence[float], held_out: Sequence[Residuals]) -> Chain:
        """The chain that gives, for each step and target, 0 and then the way to each quantile."""
        levels, steps = np.array(quantiles), sum(len(residuals.windows) for residuals in held_out)
        multiples = self._multiples(levels, held_out)
        if steps < _FEW_STEPS or np.isnan(multiples).any():
            seen = np.nan_to_num(self._multiples(levels, [self.training]))
            wider = np.where(levels < 0.5, np.fmin(multiples, seen), np.fmax(multiples, seen))
            multiples = np.sort(wider, axis=1)
        # From the quartiles outwards, an interval holds its forecast.
        least, most = np.where(levels >= 0.75, 0, -np.inf), np.where(levels <= 0.25, 0, np.inf)
        multiples = np.pad(multiples.clip(least, most), [(0, 0), (1, 0)])
        outputs = len(self.usual)
        weight = np.zeros((outputs, multiples.shape[1], outputs), np.float32)
        each = np.resize(multiples, weight.shape[:2]) * self.usual[:, None]
        weight[np.arange(outputs), :, np.arange(outputs)] = each
        return Chain([self.width, Dense(weight.reshape(-1, outputs))])

    def _multiples(self, levels: Array, parts: Sequence[Residuals]) -> Array:
        """The quantiles (targets, levels) of the residuals, counted in widths."""
        targets = self.training.windows.targets.shape[2]
        residuals = np.concatenate([part.values / part.widths(self.width) for part in parts])
        # Of n values, the k-th is expected at the level k / (n + 1). A window adds one new value.
        ranks = (((len(residuals) + 1) * levels - 0.5) / len(residuals)).clip(0, 1)
        multiples = np.full((targets, len(levels)), np.nan)
        for target, own in enumerate((residuals / self.usual).reshape(-1, targets).T):
            if len(own := own[np.isfinite(own)]):
                multiples[target] = np.quantile(own, ranks, method="hazen")
        return multiples
