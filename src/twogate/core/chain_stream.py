"""A chain fed one step, or one chunk, at a time."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from twogate.core import arrays
from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.exclusive import Exclusive, exclusive
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.stages import Signal, SignalShape, Stage
from twogate.core.stream import chosen_rows
from twogate.core.stream_states import (
    StreamedLast,
    StreamedLayer,
    StreamedPool,
    StreamedStage,
    StreamedWindow,
)
from twogate.core.time_stages import Last, Pool, Recurrence, TimeStage
from twogate.errors import InputError

_Run = Callable[[Signal], Signal]


class _Chain(Protocol):
    stages: tuple[Stage, ...]

    @property
    def takes_tokens(self) -> bool: ...
    @property
    def input_size(self) -> int | None: ...
    @property
    def output_size(self) -> int | None: ...
    @property
    def window(self) -> int | None: ...
    @property
    def dtype(self) -> np.dtype[Any]: ...
    def __call__(self, x: Array) -> Array: ...


class ChainStream(Exclusive):
    """Carries a chain's state between calls.

    Every step has an output. Where the chain gives one result for a whole sequence, it is the
    result for the steps so far; where it sees a fixed window, for the newest steps, and NaN until
    there are enough. Streams are independent, and so is one made by `copy` or pickle.
    """

    def __init__(self, chain: _Chain, batch: int | None) -> None:
        self._chain = chain
        self._batch = None if batch is None else arrays.positive(batch, "batch")
        self._batch_axis = () if batch is None else (self._batch,)
        self._arrays: dict[str, Array] = {}  # the state, each (batch, ...)
        if chain.takes_tokens:
            self._features: tuple[int, ...] = ()
        elif chain.input_size is None:
            raise InputError("No stage of this chain fixes its input size, so it cannot stream.")
        else:
            self._features = (chain.input_size,)
        if chain.window:
            dtype = np.float64 if chain.takes_tokens else chain.dtype
            empty = np.zeros((self._batch or 1, chain.window, *self._features), dtype)
            self._run = self._register(StreamedWindow(chain, empty), "")
        else:
            self._run = self._sequential(chain.stages, SignalShape(chain.input_size), "")
        self._start = {name: a[0, ...].copy() for name, a in self._arrays.items() if a.any()}

    def _register(self, stage: StreamedStage, path: str) -> _Run:
        self._arrays |= {path + name: array for name, array in stage.arrays.items()}
        return stage.apply

    def _sequential(self, stages: Sequence[Stage], shape: SignalShape, path: str) -> _Run:
        runs = []
        for index, stage in enumerate(stages):
            runs.append(self._streamed(stage, shape, f"{path}{index}."))
            shape = stage.output_shape(shape)

        def run(signal: Signal) -> Signal:
            for each in runs:
                signal = each(signal)
            return signal

        return run

    def _streamed(self, stage: Stage, shape: SignalShape, path: str) -> _Run:
        batch, width = self._batch or 1, shape.width or 0
        match stage:
            case Sum():
                branches = enumerate(stage.branches)
                runs = [self._sequential(branch, shape, f"{path}{n}.") for n, branch in branches]
                return lambda signal: _added([run(signal) for run in runs])
            case Recurrence():
                return self._register(StreamedLayer(stage, batch), path)
            case Last(backward=0) | Hold(backward=0):
                holds = isinstance(stage, Hold)
                return self._register(StreamedLast(batch, width, self._chain.dtype, holds), path)
            case Pool():
                return self._register(StreamedPool(batch, width, stage.mode), path)
            case TimeStage() if not isinstance(stage, Masking | Unmask):
                raise InputError(
                    f"This model cannot be streamed: the output of its {stage.kind} stage depends "
                    "on later steps. Call it on the whole sequence."
                )
        return stage.apply

    def step(self, x: ArrayLike) -> Array:
        """Advance by `x` (features,) or one token, after any batch axis; return its output."""
        array = arrays.numbers(x, "x")
        if array.shape != (shape := (*self._batch_axis, *self._features)):
            raise InputError(
                f"A step must have shape {shape}, got {array.shape}. "
                "For several steps, use process()."
            )
        y = self._advance(array.reshape(self._batch or 1, 1, *self._features), None)[:, 0]
        return y if self._batch else y[0]

    def process(self, chunk: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """Advance by `chunk` (time, features) or tokens (time,), after any batch axis.

        Returns the output at each step. Where `mask` is false, a stream keeps its state.
        """
        array, axis = arrays.numbers(chunk, "chunk"), len(self._batch_axis)
        time = array.shape[axis] if array.ndim > axis else -1
        if array.shape != (*self._batch_axis, time, *self._features):
            axes = ", ".join(map(str, (*self._batch_axis, "time", *self._features)))
            raise InputError(
                f"A chunk must have shape ({axes}), got {array.shape}. For one step, use step()."
            )
        array = array if self._batch else array[None]
        real = arrays.step_flags(mask, "mask", array.shape[:2], bool(self._batch))
        if real is not None:
            array = np.where(real[..., None] if self._features else real, array, 0)
        y = self._advance_or_undo(array, real)
        return y if self._batch else y[0]

    @exclusive
    def _advance_or_undo(self, x: Array, real: Array | None) -> Array:
        """Ctrl-C in a long chunk must not leave the first stages ahead of the others."""
        before = [(array, array.copy()) for array in self._arrays.values()]
        try:
            return self._advance(x, real)
        except BaseException:
            for array, old in before:
                array[...] = old
            raise

    @exclusive
    def _advance(self, x: Array, real: Array | None) -> Array:
        chain = self._chain
        if not x.shape[1]:
            return np.empty((len(x), 0, chain.output_size or 0), chain.dtype)
        x = arrays.floats(x, "x", chain.dtype) if self._features else x
        with np.errstate(all="ignore"):  # as in the kernels, a NaN propagates quietly
            return self._run(Signal(x, real)).values.astype(chain.dtype, copy=False)

    @property
    def state(self) -> dict[str, Array]:
        """A copy of the state: named arrays, with any batch axis first. Assign to restore one."""
        return {name: (a if self._batch else a[0, ...]).copy() for name, a in self._arrays.items()}

    @state.setter
    @exclusive
    def state(self, state: Mapping[str, ArrayLike]) -> None:
        if not isinstance(state, Mapping):
            raise InputError(
                f"A model's state is a mapping from names to arrays, got {type(state).__name__}. "
                "Pass what .state gave."
            )
        given = {name: arrays.numbers(value, name) for name, value in state.items()}
        shapes, expected = ({k: a.shape for k, a in s.items()} for s in (given, self.state))
        if shapes != expected:
            raise InputError(
                f"Expected a state with the shapes {expected}, got {shapes}. "
                "Pass one from a stream of the same model and batch."
            )
        for name, array in self._arrays.items():
            array[...] = given[name]

    @exclusive
    def reset(self, rows: ArrayLike | None = None) -> None:
        """Return to the start: in every row of a batch, or in `rows` (numbers or flags)."""
        index = chosen_rows(rows, self._batch)
        for name, array in self._arrays.items():
            array[index] = self._start.get(name, 0)

    def __reduce__(self) -> tuple[Any, ...]:
        return ChainStream, (self._chain, self._batch), {"state": self.state}

    def __setstate__(self, stored: dict[str, dict[str, Array]]) -> None:
        self.state = stored["state"]


def _added(signals: Sequence[Signal]) -> Signal:
    first, *others = signals
    return Signal(sum((other.values for other in others), first.values), first.mask)
