"""The stages of a chain that look across steps. Each heeds the mask."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from twogate.core.arrays import Array, positive
from twogate.core.layers import cell_of, weights_of
from twogate.core.narrow import NarrowMatrix
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Signal, SignalShape, Stage
from twogate.core.weights import named_arrays
from twogate.errors import InputError


@dataclass(frozen=True, eq=False)
class TimeStage(Stage):
    """A stage that needs the time axis."""


def real_steps(signal: Signal) -> Array:
    """The mask (batch, time), made explicit."""
    return np.ones(signal.values.shape[:2], bool) if signal.mask is None else signal.mask


def check_backward(backward: int, shape: SignalShape) -> None:
    if backward > (shape.width or backward):
        raise InputError(f"Expected at most {shape.width} backward features, got {backward}.")


def _edge_step(signal: Signal, last: bool) -> Array:
    """Each row's first or last real step (batch, features); zeros for a row that has none."""
    x, real = signal.values, real_steps(signal)
    if not x.shape[1]:
        return np.zeros((len(x), x.shape[2]), x.dtype)
    time = x.shape[1] - 1 - real[:, ::-1].argmax(axis=1) if last else real.argmax(axis=1)
    return np.where(real[..., None].any(axis=1), x[np.arange(len(x)), time], 0)


def _mean_step(signal: Signal) -> Array:
    real = real_steps(signal)[..., None]
    total = signal.values.sum(axis=1, where=real, dtype=np.float64)  # float32 drifts when long
    mean: Array = (total / np.maximum(real.sum(axis=1), 1)).astype(signal.values.dtype)
    return mean


@dataclass(frozen=True, eq=False)
class Recurrence(TimeStage):
    """A GRU, LSTM or RNN, from the zero state or from `initial` (states, layers, hidden)."""

    kind = "recurrent"
    layer: Recurrent
    initial: Array | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        layer = self.layer
        if self.initial is None:
            return
        if layer.bidirectional or layer.reverse or layer.output_size != layer.hidden_size:
            raise InputError(f"Only a plain forward layer has an initial state, not {layer!r}.")
        self._own("initial", (cell_of(layer).state_count, layer.num_layers, layer.hidden_size))

    def start(self, batch: int) -> tuple[Array, ...]:
        """Each state (layers, batch, hidden) of a batch at its start; none if they are zeros."""
        parts = () if self.initial is None else self.initial
        return tuple(part[:, None].repeat(batch, axis=1) for part in parts)

    @property
    def input_size(self) -> int:
        return self.layer.input_size

    def output_shape(self, shape: SignalShape) -> SignalShape:
        return SignalShape(self.layer.output_size)

    def parameters(self) -> Iterator[Array | NarrowMatrix]:
        yield from named_arrays(weights_of(self.layer)).values()
        yield from () if self.initial is None else [self.initial]

    def apply(self, signal: Signal) -> Signal:
        start = self.start(len(signal.values))
        h0 = start[0] if len(start) == 1 else start or None
        return Signal(self.layer(signal.values, h0, mask=signal.mask)[0], signal.mask)


@dataclass(frozen=True, eq=False)
class Last(TimeStage):
    """Each row's last real step.

    The final `backward` features come from the first real step instead, which is where a reverse
    direction ends.
    """

    kind = "last"
    backward: int = 0

    def __post_init__(self) -> None:
        positive(self.backward, "backward", least=0)

    @classmethod
    def of(cls, layer: Recurrent) -> "Last":
        """The stage that takes each of the layer's directions at its own end."""
        if layer.bidirectional:
            return cls(layer.output_size // 2)
        return cls(layer.output_size if layer.reverse else 0)

    def output_shape(self, shape: SignalShape) -> SignalShape:
        check_backward(self.backward, shape)
        return shape._replace(sequence=False)

    def apply(self, signal: Signal) -> Signal:
        y = _edge_step(signal, last=True)
        if self.backward:
            y[:, -self.backward :] = _edge_step(signal, last=False)[:, -self.backward :]
        return Signal(y)


@dataclass(frozen=True, eq=False)
class Pool(TimeStage):
    """The "mean" or "max" over each row's real steps; zeros for a row that has none."""

    kind = "pool"
    mode: str

    def __post_init__(self) -> None:
        if self.mode not in ("mean", "max"):
            raise InputError(f"Pooling must be mean or max, got {self.mode!r}.")

    def output_shape(self, shape: SignalShape) -> SignalShape:
        return shape._replace(sequence=False)

    def apply(self, signal: Signal) -> Signal:
        if self.mode == "mean":
            return Signal(_mean_step(signal))
        real = real_steps(signal)[..., None]
        largest = signal.values.max(axis=1, where=real, initial=-np.inf)
        return Signal(np.where(real.any(axis=1), largest, 0))


@dataclass(frozen=True, eq=False)
class Flip(TimeStage):
    """Reverses time. Without `with_mask` the mask stays put, as after Keras's go_backwards."""

    kind = "flip"
    with_mask: bool = True

    def apply(self, signal: Signal) -> Signal:
        x, mask = signal
        return Signal(x[:, ::-1], mask[:, ::-1] if mask is not None and self.with_mask else mask)


@dataclass(frozen=True, eq=False)
class Centre(TimeStage):
    """Subtracts a sequence's own level, its "last" step or its "mean", times `weight` per feature.

    A weight of 0 leaves a feature as it is.
    """

    kind = "centre"
    weight: Array
    level: str = "last"

    def __post_init__(self) -> None:
        self._own("weight", ("features",))
        if self.level not in ("last", "mean"):
            raise InputError(f"A level must be last or mean, got {self.level!r}.")

    @property
    def input_size(self) -> int:
        return len(self.weight)

    def apply(self, signal: Signal) -> Signal:
        level = _mean_step(signal) if self.level == "mean" else _edge_step(signal, last=True)
        return Signal(signal.values - (level * self.weight)[:, None], signal.mask)


@dataclass(frozen=True, eq=False)
class Flatten(TimeStage):
    """Lays a window of exactly `steps` steps end to end, oldest first. Skipped steps give zeros."""

    kind = "flatten"
    steps: int
    features: int

    def __post_init__(self) -> None:
        positive(self.steps, "steps")
        positive(self.features, "features")

    @property
    def input_size(self) -> int:
        return self.features

    def output_shape(self, shape: SignalShape) -> SignalShape:
        return SignalShape(self.steps * self.features, sequence=False)

    def apply(self, signal: Signal) -> Signal:
        x, mask = signal
        if x.shape[1] != self.steps:
            raise InputError(
                f"This model sees a window of {self.steps} steps, got {x.shape[1]}. "
                f"Pass the newest {self.steps}."
            )
        x = x if mask is None else np.where(mask[..., None], x, 0)
        return Signal(x.reshape(len(x), self.steps * self.features))
