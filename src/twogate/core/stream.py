"""A layer fed one step, or one chunk, at a time."""

from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike

from twogate import _native
from twogate.core import arrays, engine
from twogate.core.arrays import Array
from twogate.core.exclusive import STEPPING, Exclusive, exclusive, in_use
from twogate.core.state import State, StateLike, StateShape
from twogate.errors import InputError


class _Layer(Protocol):
    _kernels: list[_native.Layer]

    @property
    def input_size(self) -> int: ...
    def _state_shape(self, batch: int, batched: bool) -> StateShape: ...
    def __call__(self, x: Array, h0: State, *, mask: ArrayLike | None) -> tuple[Array, State]: ...


def chosen_rows(rows: ArrayLike | None, batch: int | None) -> Array | slice:
    """An index for the streams that `rows` names: by number, by a flag each, or all if None."""
    if rows is None:
        return slice(None)
    if batch is None:
        raise InputError("This is a single stream, with no rows. Call reset() without any.")
    array = arrays.numbers(rows, "rows")
    if array.dtype == bool and array.shape == (batch,):
        return array
    whole = array.dtype.kind in "iu" or not array.size
    if not whole or array.ndim > 1 or ((array < -batch) | (array >= batch)).any():
        raise InputError(
            f"rows must be whole numbers from 0 to {batch - 1}, or {batch} booleans, got {rows!r}."
        )
    return array.astype(np.intp).reshape(-1)


class LayerStream(Exclusive):
    """Carries a layer's state between calls.

    Streams are independent, and so is one made by `copy.copy`, `copy.deepcopy` or pickle.
    """

    def __init__(self, layer: _Layer, batch: int | None) -> None:
        self._layer = layer
        self._batch = None if batch is None else arrays.positive(batch, "batch")
        self._batch_axis = () if batch is None else (self._batch,)
        self._shape = layer._state_shape(self._batch or 1, batched=batch is not None)
        self._state = self._shape.zeros()  # updated in place: the stepper points into it
        self._step = _native.Stepper(layer._kernels, self._state, batch is not None).step
        self._threads = engine.num_threads()

    def step(self, x: ArrayLike) -> Array:
        """Advance by one step `x` (features,), or (batch, features), and return its output."""
        if self._user is not None:  # `exclusive`, without the cost of a call
            raise in_use()
        self._user = STEPPING
        try:
            y = self._step(x, self._threads)
            if y is None:
                array = arrays.floats(x, "x", self._shape.dtype)
                y = self._step(array, self._threads)
        finally:
            self._user = None
        if y is None:
            raise InputError(
                f"A step must have shape {(*self._batch_axis, self._layer.input_size)}, "
                f"got {array.shape}. For several steps, use process()."
            )
        return y

    @exclusive
    def process(self, chunk: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """Advance by `chunk` (time, features), or (batch, time, features); return its outputs.

        Where `mask` (time,) or (batch, time) is false, a stream keeps its state and outputs zeros.
        """
        array = arrays.numbers(chunk, "chunk")
        step_shape = (*self._batch_axis, self._layer.input_size)
        if array.ndim < 2 or (*array.shape[:-2], array.shape[-1]) != step_shape:
            axes = ", ".join(map(str, (*self._batch_axis, "time", self._layer.input_size)))
            raise InputError(
                f"A chunk must have shape ({axes}), got {array.shape}. For one step, use step()."
            )
        y, self.state = self._layer(array, self._shape.public(self._state), mask=mask)
        return y

    @property
    def state(self) -> State:
        """A copy of the state, shaped as a call of the layer returns it. Assign to restore one."""
        return self._shape.public([part.copy() for part in self._state])

    @state.setter
    @exclusive
    def state(self, state: StateLike) -> None:
        for part, new in zip(self._state, self._shape.copy_of(state, "state"), strict=True):
            part[...] = new

    @exclusive
    def reset(self, rows: ArrayLike | None = None) -> None:
        """Return to the zero state: in every row of a batch, or in `rows` (numbers or flags)."""
        index = chosen_rows(rows, self._batch)
        for part in self._state:
            part[:, index] = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return LayerStream, (self._layer, self._batch), {"state": self.state}

    def __setstate__(self, stored: dict[str, State]) -> None:
        self.state = stored["state"]
