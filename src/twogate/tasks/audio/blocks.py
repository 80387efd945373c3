"""The stretches of a recording on which a model is scored."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from twogate.core.arrays import Array
from twogate.tasks.audio.model import Effect, played
from twogate.tasks.audio.pair import LEAST_SAMPLES, Pair

_BLOCKS, _HELD_OUT = 32, 0.1
_LONGEST, _WARM_UP = 16_384, 4_096  # in samples


@dataclass(frozen=True)
class Blocks:
    """Blocks of `size` samples, which are played side by side, each after its own `warm_up`."""

    pair: Pair
    starts: Array
    size: int
    warm_up: int

    @classmethod
    def spread_over(cls, pair: Pair) -> Blocks:
        """Up to a tenth of the recording."""
        count = _count(len(pair.x))
        stride = len(pair.x) // count
        size = min(round(_HELD_OUT * stride), _LONGEST)
        starts = stride * np.arange(1, count + 1) - size
        return cls(pair, starts, size, min(_WARM_UP, stride - 2 * size))

    @classmethod
    def covering(cls, pair: Pair) -> Blocks:
        """All that follows the first warm-up."""
        warm_up = min(_WARM_UP, len(pair.x) // 4)
        samples = len(pair.x) - warm_up
        count = max(_count(samples), math.ceil(samples / _LONGEST))
        return cls(pair, warm_up + samples // count * np.arange(count), samples // count, warm_up)

    @property
    def earlier(self) -> Blocks:
        """Those just before these."""
        return replace(self, starts=self.starts - self.size)

    @property
    def places(self) -> Array:
        """(blocks, time)"""
        return self.starts[:, None] + np.arange(self.size)

    @property
    def target(self) -> Array:
        return self.pair.y[self.places]

    def outputs(self, model: Effect) -> Array:
        x = self.pair.x[self.starts[:, None] + np.arange(-self.warm_up, self.size)]
        return played(model.chain, x)[:, self.warm_up :]


def _count(samples: int) -> int:
    return min(_BLOCKS, samples // LEAST_SAMPLES + 1)
