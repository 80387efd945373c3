"""The stages that make a mask, fill the steps that it skips, or drop it: Keras's masking."""

from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array, positive
from twogate.core.stages import Signal, SignalShape
from twogate.core.time_stages import TimeStage, check_backward


@dataclass(frozen=True, eq=False)
class Masking(TimeStage):
    """Skips, and zeroes, each step whose features all equal `value`."""

    kind = "masking"
    value: float = 0.0

    def __post_init__(self) -> None:
        self._own_number("value")

    def apply(self, signal: Signal) -> Signal:
        x, mask = signal
        real = (x != self.value).any(axis=-1)
        real = real if mask is None else real & mask
        return Signal(np.where(real[..., None], x, 0), real)


def _held(x: Array, real: Array) -> Array:
    source = np.maximum.accumulate(np.where(real, np.arange(x.shape[1]), -1), axis=1)[..., None]
    return np.where(source >= 0, np.take_along_axis(x, source, axis=1), 0)


@dataclass(frozen=True, eq=False)
class Hold(TimeStage):
    """Repeats the latest real step at each skipped one; zeros before the first.

    The final `backward` features repeat the next real step instead.
    """

    kind = "hold"
    backward: int = 0

    def __post_init__(self) -> None:
        positive(self.backward, "backward", least=0)

    def output_shape(self, shape: SignalShape) -> SignalShape:
        check_backward(self.backward, shape)
        return shape

    def apply(self, signal: Signal) -> Signal:
        x, mask = signal
        if mask is None:
            return signal
        y = _held(x, mask)
        if self.backward:
            y[..., -self.backward :] = _held(x[:, ::-1, -self.backward :], mask[:, ::-1])[:, ::-1]
        return Signal(y, mask)


@dataclass(frozen=True, eq=False)
class Unmask(TimeStage):
    """Drops the mask, so that later stages count every step as real."""

    kind = "unmask"

    def apply(self, signal: Signal) -> Signal:
        return Signal(signal.values)
