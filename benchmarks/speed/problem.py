"""One layer and one input, the same for every contender."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

import twogate as tg

# (batch, time, input, hidden)
SHAPES = [
    (64, 50, 2, 64),
    (32, 100, 40, 128),
    (32, 64, 300, 100),
    (64, 100, 256, 256),
    (4, 500, 8, 32),
    (1, 200, 40, 128),
    (1, 1000, 1, 16),
]


@dataclass
class Problem:
    cell: str  # "GRU" or "LSTM"
    batch: int
    time: int
    inputs: int
    hidden: int

    @cached_property
    def layer(self) -> tg.GRU | tg.LSTM:
        return getattr(tg, self.cell)(self.inputs, self.hidden, seed=0)

    @cached_property
    def weights(self) -> list[np.ndarray]:
        """weight_ih, weight_hh, bias_ih and bias_hh, as PyTorch has them."""
        return list(self.layer.state_dict().values())

    @cached_property
    def x(self) -> np.ndarray:
        """(time, batch, inputs), the layout that the peers are fastest with."""
        return normal(self.time, self.batch, self.inputs)

    @cached_property
    def batch_first(self) -> np.ndarray:
        return self.x.swapaxes(0, 1).copy()

    @cached_property
    def dy(self) -> np.ndarray:
        return normal(self.time, self.batch, self.hidden)

    def operations(self, train: bool = False) -> int:
        """Operations in the matrix products; for training, with those of the backward pass."""
        w_ih, w_hh = (array.size for array in self.weights[:2])
        return 2 * self.batch * self.time * (2 * w_ih + 3 * w_hh if train else w_ih + w_hh)


def normal(*shape: int) -> np.ndarray:
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
