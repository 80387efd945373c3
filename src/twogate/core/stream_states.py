"""The state that each kind of stage carries between the chunks of a stream."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from numpy.typing import DTypeLike

from twogate.core.arrays import Array
from twogate.core.mask_stages import Hold
from twogate.core.stages import Signal
from twogate.core.time_stages import Recurrence, real_steps


class StreamedStage(ABC):
    """Stands in for a stage, and gives at each step the stage's result for the sequence so far."""

    arrays: dict[str, Array]  # each (batch, ...), updated in place

    @abstractmethod
    def apply(self, signal: Signal) -> Signal: ...


class StreamedLayer(StreamedStage):
    def __init__(self, stage: Recurrence, batch: int) -> None:
        self._stream = stage.layer.stream(batch)
        for part, start in zip(self._stream._state, stage.start(batch), strict=False):
            part[...] = start
        parts = zip(stage.layer._cell.spec.states, self._stream._state, strict=True)
        self.arrays = {name: part.swapaxes(0, 1) for name, part in parts}

    def apply(self, signal: Signal) -> Signal:
        x, mask = signal
        if x.shape[1] == 1 and mask is None:
            return Signal(self._stream.step(x[:, 0])[:, None])
        return Signal(self._stream.process(x, mask), mask)


class StreamedLast(StreamedStage):
    """The latest real step. `keeps_mask` tells a hold stage from a last one."""

    def __init__(self, batch: int, width: int, dtype: DTypeLike, keeps_mask: bool) -> None:
        self.arrays = {"latest": np.zeros((batch, width), dtype)}
        self._keeps_mask = keeps_mask

    def apply(self, signal: Signal) -> Signal:
        (y, mask), latest = signal, self.arrays["latest"]
        if mask is not None:
            joined = np.concatenate([latest[:, None], y], axis=1)
            real = np.concatenate([np.ones((len(y), 1), bool), mask], axis=1)
            y = Hold().apply(Signal(joined, real)).values[:, 1:]
        latest[...] = y[:, -1]
        return Signal(y, mask if self._keeps_mask else None)


class StreamedPool(StreamedStage):
    """The running "mean" or "max". The sum is float64, so it does not drift in a long stream."""

    def __init__(self, batch: int, width: int, mode: str) -> None:
        self._mean = mode == "mean"
        self.arrays = {"pooled": np.zeros((batch, width)), "count": np.zeros((batch, 1))}

    def apply(self, signal: Signal) -> Signal:
        pooled, count = self.arrays["pooled"], self.arrays["count"]
        real = real_steps(signal)[..., None]
        join, nothing = (np.add, 0.0) if self._mean else (np.maximum, -np.inf)
        earlier = np.where(count > 0, pooled, nothing)[:, None]
        steps = np.concatenate([earlier, np.where(real, signal.values, nothing)], axis=1)
        counts = count[:, None] + real.cumsum(axis=1)
        running = np.where(counts > 0, join.accumulate(steps, axis=1)[:, 1:], 0)
        pooled[...], count[...] = running[:, -1], counts[:, -1]
        y = running / np.maximum(counts, 1) if self._mean else running
        return Signal(y.astype(signal.values.dtype))


class StreamedWindow(StreamedStage):
    """Stands in for a whole model that sees a fixed window: NaN until the window is full."""

    def __init__(self, model: Callable[[Array], Array], empty: Array) -> None:
        self._model = model
        self.arrays = {"window": empty, "count": np.zeros(len(empty))}
        self._explained = False

    def apply(self, signal: Signal) -> Signal:
        # The model may refuse a token, so the state changes only once every step is through.
        window, count = self.arrays["window"].copy(), self.arrays["count"].copy()
        outputs = []
        for x, real in zip(signal.values.swapaxes(0, 1), real_steps(signal).T, strict=True):
            window[real] = np.concatenate([window[real, 1:], x[real, None]], axis=1)
            count += real
            outputs.append(np.where(count[:, None] >= window.shape[1], self._model(window), np.nan))
        if not self._explained and (self.arrays["count"] < window.shape[1] - 1).any():
            self._explained = True
            logging.getLogger("twogate").warning(
                "This model sees a window of %s steps, so a stream answers NaN until it has them.",
                f"{window.shape[1]:,}",
            )
        self.arrays["window"][...], self.arrays["count"][...] = window, count
        return Signal(np.stack(outputs, axis=1))
