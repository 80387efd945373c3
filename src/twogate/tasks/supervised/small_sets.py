"""Classifying a small set of long sequences, with batch normalisation of the pooled states.

Such sequences often share one shape, so their pooled states differ by a few hundredths, which
dropout and each update would drown. The normalisation is folded into the saved dense stage.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Dense, Stage
from twogate.data.batching import Ragged, evenly_spread
from twogate.tasks.supervised.filters import filter_rows, with_filters
from twogate.tasks.supervised.input_layers import InputLayer
from twogate.tasks.supervised.model import outputs_of
from twogate.tasks.supervised.network import SHORT, Network, with_memory
from twogate.tasks.supervised.objectives import MOST_BATCH_STEPS, WholeCases
from twogate.torch.chain import TrainableChain
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions

_MOST_CASES, _SAMPLE = 2_048, 256  # in a small set, and to take its statistics from
_LEAST_BATCH, _USUAL_BATCH, _BATCHES = 8, 16, 16
_OF_EACH_LABEL = 3  # in a batch, on average; one of a single label has only noise to normalise
_EPSILON = 1e-4  # added to a variance, so no rounding error grows more than 100 times
_INPUT_RANGE, _RECURRENT_GAIN = 2.0, 3.0
_DROPOUT = 0.4  # times the option
_FULL_RATE_UNITS = 32
_JITTER = 0.5  # times the usual, which would drown the slopes
_WARP, _KNOTS = 0.15, 4  # times the dropout and the length: the most spread of a knot's move


def is_small(steps: Ragged, batch_size: int) -> bool:
    """Whether the sequences are few and long, and a batch has room for enough of them."""
    room = min(batch_size, MOST_BATCH_STEPS // steps.lengths.max())
    few = len(steps) <= _MOST_CASES
    return bool(few and np.median(steps.lengths) > SHORT and room >= _LEAST_BATCH)


def lowered_rate(options: TrainingOptions) -> float:
    """The wider the layer, the more use its initial units are, and the less they need to move."""
    return options.lr * min(1, math.sqrt(_FULL_RATE_UNITS / options.hidden))


def varied(layer: Recurrent, steps: Ragged, scale: Stage, rng: np.random.Generator) -> Recurrent:
    """Draw the first layer's weights wide, so that its units begin unlike and nonlinear."""
    cell, weights = cell_of(layer), layer.state_dict()
    weights.pop(DESCRIPTION_KEY, None)
    for name, weight in weights.items():
        if name.startswith("weight_ih_l0"):
            weight[:] = rng.uniform(-1, 1, weight.shape) * _INPUT_RANGE / layer.input_size**0.5
        elif name.startswith("bias_ih_l0"):
            weight[:] = rng.uniform(-1, 1, weight.shape)
        elif name.startswith("weight_hh_l0") and cell.spec.keep_gate:  # without, it is chaotic
            weight *= _RECURRENT_GAIN
    layer = with_memory(build_layer(cell, weights), float(np.median(steps.lengths)) ** 0.5, rng)
    sample = steps.take(evenly_spread(len(steps), _SAMPLE))
    cases = np.split(outputs_of(Chain([scale]), sample), sample.starts[1:-1])
    return with_filters(layer, cases, rng)


@dataclass(frozen=True)
class MixedBatches(WholeCases):
    """Cases of any lengths, since those may follow the label.

    A batch is one row, so that ranks do not split it and change its statistics.
    """

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        cases = len(self.steps)
        rarest = np.unique(self.targets, return_counts=True)[1].min()
        enough = max(_USUAL_BATCH, _OF_EACH_LABEL * cases / rarest, cases / (2 * _BATCHES))
        size = min(size, round(enough), MOST_BATCH_STEPS // self.steps.lengths.max())
        count = max(_BATCHES, math.ceil(cases / size))
        passes = [rng.permutation(cases) for _ in range(math.ceil(count * size / cases))]
        return list(np.concatenate(passes)[: count * size].reshape(count, 1, size))

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        return super().loss(network, batch[0], device)


class _NormalisingChain(TrainableChain):
    def _input_of(self, module: nn.Module, x: Tensor, first: bool) -> Tensor:
        if isinstance(module, nn.Linear):
            x = nn.functional.batch_norm(x, None, None, training=True, eps=_EPSILON)
        return super()._input_of(module, x, first)


class NormalisedNetwork(Network):
    """Trains with each batch's statistics, and is given out with those of `steps`."""

    _rows: Tensor  # the filters', in each weight of the first layer

    def __init__(
        self, input_layer: InputLayer, body: Chain, options: TrainingOptions, steps: Ragged
    ) -> None:
        super().__init__(input_layer, body, options)
        self._sample = steps.take(evenly_spread(len(steps), _SAMPLE))
        others, weight, bias, mean, spread = self._parts(body.stages)
        unfolded = _dense(weight * spread, bias + weight @ mean)
        self.body = _NormalisingChain(Chain([*others, unfolded]), _DROPOUT * options.dropout)
        self._warp = _WARP * options.dropout
        input_layer.get_buffer("jitter").mul_(_JITTER)
        rows = torch.from_numpy(np.flatnonzero(filter_rows(body.layers[0])))
        self.register_buffer("_rows", rows, persistent=False)
        first = {name: w for name, w in self.body[0].named_parameters() if "_l0" in name}
        self._filters = {name: w.detach()[rows] for name, w in first.items()}
        for parameter in first.values():
            parameter.register_hook(self._without_filters)  # type: ignore[no-untyped-call]

    def forward(self, x: Array, lengths: Array) -> Tensor:
        self._restore_filters()
        noisy = self.training and self._warp
        return super().forward(_warped(x, lengths, self._warp) if noisy else x, lengths)

    def stages(self) -> tuple[Stage, ...]:
        self._restore_filters()
        others, weight, bias, mean, spread = self._parts(super().stages())
        return (*others, _dense(weight / spread, bias - weight / spread @ mean))

    def _without_filters(self, gradient: Tensor) -> Tensor:
        return gradient.index_fill(0, self._rows, 0)

    def _restore_filters(self) -> None:
        """They get no gradient, but the weight decay has shrunk them."""
        for name, rows in self._filters.items():
            self.body[0].get_parameter(name).data[self._rows] = rows.to(self._rows.device)

    def _parts(self, stages: Sequence[Stage]) -> tuple[list[Stage], Array, Array, Array, Array]:
        """All but the dense stage; its weight and bias; and its inputs' mean and spread."""
        *others, last = stages
        assert isinstance(last, Dense)
        assert last.bias is not None
        pooled = outputs_of(Chain([self.input_layer.to_stage(), *others]), self._sample)
        mean, variance = pooled.mean(axis=0, dtype=float), pooled.var(axis=0, dtype=float)
        return others, np.asarray(last.weight), last.bias, mean, np.sqrt(variance + _EPSILON)


def _warped(x: Array, lengths: Array, spread: float) -> Array:
    """Resample each row of x (batch, time, features) along a random, piecewise linear clock."""
    moves = (spread * torch.rand(len(x), 1) * torch.randn(len(x), _KNOTS)).numpy()
    result = np.zeros_like(x)
    for row, length in enumerate(lengths):
        knots = np.linspace(0, length - 1, _KNOTS)
        moved = knots + length * moves[row]
        times = np.interp(np.arange(length), knots, moved).clip(0, length - 1)
        before, after = x[row, np.floor(times).astype(int)], x[row, np.ceil(times).astype(int)]
        result[row, :length] = before + (times % 1)[:, None] * (after - before)
    return result


def _dense(weight: Array, bias: Array) -> Dense:
    return Dense(weight.astype(np.float32), bias.astype(np.float32))
