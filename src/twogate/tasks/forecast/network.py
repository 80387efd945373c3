"""A recurrent branch on standardised windows; the main one learns what the skip misses."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor, nn

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.stages import Dense, Scale
from twogate.core.time_stages import Centre, Last
from twogate.data.series.features import FeatureEncoding
from twogate.data.series.windows import Windows
from twogate.tasks.forecast.linear import anchored_spread
from twogate.tasks.forecast.rules import Linear
from twogate.tasks.forecast.scaling import scale_stage
from twogate.tasks.forecast.scoring import of_inputs, score
from twogate.torch.chain import TrainableChain
from twogate.training.loop import Loss
from twogate.training.options import TrainingOptions
from twogate.training.recipe import Recipe

_EPOCH_STEPS = 1_500_000  # windows times their length; an epoch of a longer series is a sample
RECIPE = Recipe(weight_decay=0.1, average_epochs=1.0)


class Branch(ABC):
    """A recurrent branch to be trained: its windows, its loss and the chain that it becomes."""

    start = 0.0  # every output of the untrained network

    def __init__(
        self, windows: Windows, encoding: FeatureEncoding, anchored: Array, options: TrainingOptions
    ) -> None:
        self.windows, self.anchored, self.options = windows, anchored, options
        sources = encoding.sources
        never_hidden = (sources < len(encoding.targets)) | np.isin(sources, encoding.known_columns)
        self._never_hidden = torch.from_numpy(np.flatnonzero(never_hidden))
        self._per_epoch = min(len(windows), _EPOCH_STEPS // windows.inputs.shape[1])
        # A short series has few updates in an epoch, so it waits more epochs for a gain.
        self.patience = int(np.clip(300 * options.batch_size // self._per_epoch, 5, 30))

    @abstractmethod
    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss: ...

    @abstractmethod
    def chain_of(self, network: TrainableChain) -> Chain: ...

    def batches(self, size: int, rng: np.random.Generator) -> Sequence[Array]:
        if self.windows.weights is None:
            order = rng.permutation(len(self.windows))[: self._per_epoch]
        else:
            weights = self.windows.weights[self.windows.positions]
            order = rng.choice(len(weights), self._per_epoch, p=weights / weights.sum())
        return np.array_split(order, -(-len(order) // size))

    def noisy(self, x: Array, device: torch.device) -> Tensor:
        """Feature dropout: hide some features, each for a whole window."""
        ones = torch.ones(len(x), 1, x.shape[2], device=device)
        kept = torch.dropout(ones, self.options.dropout, True)
        kept[..., self._never_hidden] = 1
        return as_tensor(x, device) * kept

    def build(self, options: TrainingOptions) -> TrainableChain:
        anchored, spread = self.anchored, anchored_spread(self.windows, self.anchored)
        layer = options.new_layer(len(anchored), np.random.default_rng(options.seed))
        bias = np.full(self.windows.targets[0].size, self.start, np.float32)
        head = Dense(np.zeros((len(bias), options.hidden), np.float32), bias)
        centring = [Centre(anchored.astype(np.float32)), scale_stage(1 / spread, np.float32)]
        return TrainableChain(Chain([*(centring if anchored.any() else []), layer, Last(), head]))


class Correction(Branch):
    """Learns what the skip gets wrong in each window. It starts as `init`, or by adding nothing.

    The loss is the squared error. In weighted windows it is the absolute one, except for counts.
    """

    def __init__(
        self,
        windows: Windows,
        encoding: FeatureEncoding,
        anchored: Array,
        options: TrainingOptions,
        skip: Linear,
        init: Chain | None = None,
    ) -> None:
        super().__init__(windows, encoding, anchored, options)
        self.skip = skip
        if init and isinstance(last := init.stages[-1], Scale):
            self._size = last.factor
            return
        count, _, squared = score(of_inputs(skip), windows).by_step.sum(axis=1)
        size = np.maximum(np.sqrt(squared / np.maximum(count, 1)), 1e-9)
        self._size = np.resize(size, len(skip.bias))  # (horizon * targets,)

    def loss(self, network: nn.Module, batch: Array, device: torch.device) -> Loss:
        windows = self.windows[batch]
        x = windows.x()
        residual = (windows.y().reshape(len(x), -1) - self.skip(x)) / self._size
        known = np.isfinite(residual)
        output = network(self.noisy(x, device)) * as_tensor(known, device)
        truth = as_tensor(np.where(known, residual, 0), device)
        if windows.weights is None or windows.norm is None:
            return Loss(nn.functional.mse_loss(output, truth, reduction="sum"), int(known.sum()))
        counts = np.tile(windows.norm.floored[windows.positions], windows.targets.shape[1])
        error = output - truth
        terms = torch.lerp(error.abs(), error.square() / 2, as_tensor(counts, device))
        return Loss(terms.sum(), int(known.sum()))

    def chain_of(self, network: TrainableChain, learned: Array | bool = True) -> Chain:
        """The outputs that are not marked as `learned` are 0."""
        *body, head = network.to_chain().stages
        assert isinstance(head, Dense)
        weight, bias = map(np.asarray, head.parameters())
        head = Dense((weight.T * learned).T, bias * learned)
        return Chain([*body, head, scale_stage(self._size, np.float32)])


def centred_columns(branch: Chain) -> Array:
    """Mark the columns that a branch takes relative to their last value."""
    first = branch.stages[0]
    return (
        first.weight != 0 if isinstance(first, Centre) else np.zeros(branch.input_size or 0, bool)
    )


def as_tensor(array: Array, device: torch.device) -> Tensor:
    return torch.from_numpy(array.astype(np.float32)).to(device)
