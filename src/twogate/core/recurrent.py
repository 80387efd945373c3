"""What all kinds of layer share: a stack of layers that runs on the kernels."""

import math
from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from twogate import _native
from twogate.core import arrays, engine
from twogate.core.arrays import Array
from twogate.core.cell import DESCRIPTION_KEY, Cell
from twogate.core.state import State, StateLike, StateShape
from twogate.core.stream import LayerStream
from twogate.core.trace import Trace, TracedCall
from twogate.core.weights import (
    Sizes,
    Stack,
    Weights,
    matrix_precision,
    named_arrays,
    parse_arrays,
    random_arrays,
)
from twogate.errors import InputError

MOST_PARAMETERS = 2**31
LAYER_CLASSES: dict[str, type["Recurrent"]] = {}


class _Arguments(NamedTuple):
    """A call's checked arguments."""

    x: Array  # (batch, time, features)
    state: list[Array]  # our own copies, (layers * directions, batch, size)
    steps: _native.Steps | None
    lengths: Array | None
    mask: Array | None
    starts: Array | None
    shape: StateShape


def _held(weights: Weights, name: str) -> object:
    """A parameter as the kernels take it."""
    parameter = getattr(weights, name)
    return parameter.packed if matrix_precision(parameter) else parameter


class Recurrent:
    """A stack of recurrent layers with one cell. It owns its weights, which never change."""

    _kind: ClassVar[str]
    _cell: Cell
    _sizes: Sizes
    _weights: Stack

    def __init_subclass__(cls) -> None:
        if "_kind" in vars(cls):
            LAYER_CLASSES.setdefault(cls._kind, cls)

    def _create(self, cell: Cell, sizes: Sizes, seed: int | None, dtype: DTypeLike) -> None:
        if dtype not in (np.float32, np.float64, "float32", "float64", "f4", "f8", float):
            raise InputError(f"dtype must be float32 or float64, got {dtype!r}.")
        if seed is not None:
            seed = arrays.positive(seed, "seed", least=0)
        widest = max(sizes.input_size, sizes.directions * sizes.hidden_size)
        rows = sizes.num_layers * sizes.directions * len(cell.gates) * sizes.hidden_size
        if (
            rows * (widest + sizes.state_size * ("weight_hh" in cell.spec.parameters))
            > MOST_PARAMETERS
        ):
            raise InputError(
                f"A layer holds at most {MOST_PARAMETERS:,} parameters; {sizes.num_layers} x "
                f"({sizes.input_size}, {sizes.hidden_size}) needs more. Check the sizes."
            )
        self._adopt(cell, random_arrays(cell, sizes, seed, dtype))

    def _adopt(self, cell: Cell, named: Mapping[str, ArrayLike]) -> None:
        self._cell = cell
        self._sizes, self._weights = parse_arrays(cell, named)
        self._dtype = self._weights[0][0].weight_ih.dtype
        self._state_widths = cell.state_sizes(self._sizes.hidden_size, self._sizes.state_size)
        if cell.reverse and self.bidirectional:
            raise InputError("A layer is either reverse or bidirectional. Pass only one of them.")
        names = self._sizes.names(cell)
        self._kernels = [
            engine.native_layer(cell, names, [_held(w, n) for w in directions for n in names])
            for directions in self._weights
        ]
        for kernel in self._kernels:
            kernel.pack()

    @classmethod
    def _from_arrays(cls, cell: Cell, named: Mapping[str, ArrayLike]) -> Self:
        layer = cls.__new__(cls)
        layer._adopt(cell, named)
        return layer

    @classmethod
    def from_state_dict(
        cls,
        arrays: Mapping[str, ArrayLike],
        reset_after: bool | None = None,
        *,
        activation: str | None = None,
        gate_activation: str | None = None,
        gate_slope: float | None = None,
        reverse: bool | None = None,
        layer_norm: bool | None = None,
    ) -> Self:
        """Build a layer from arrays under PyTorch's names (`weight_ih_l0`, ...), which it copies.

        float64 stays float64, and other types become float32. A setting left out is read from the
        arrays if `state_dict()` recorded it there, and is otherwise PyTorch's: reset after, tanh,
        sigmoid. One that contradicts the record is refused.
        """
        if not isinstance(arrays, Mapping):
            raise InputError(
                f"Expected a mapping from names to arrays, got {type(arrays).__name__}. "
                "Pass the module's state_dict()."
            )
        settings: dict[str, Any] = {
            "kind": cls._kind,
            "reset_after": reset_after,
            "activation": activation,
            "gate_activation": gate_activation,
            "gate_slope": gate_slope,
            "reverse": reverse,
            "layer_norm": layer_norm,
        }
        given = {name: value for name, value in settings.items() if value is not None}
        named = dict(arrays)
        if DESCRIPTION_KEY not in named:
            return cls._from_arrays(Cell(**given), named)
        cell = Cell.from_array(named.pop(DESCRIPTION_KEY))
        for name, value in given.items():
            recorded = getattr(cell, name)
            # A slope that came through a float32 field is still the same slope.
            close = type(recorded) is type(value) is float and math.isclose(
                value, recorded, rel_tol=1e-7
            )
            if value != recorded and not close:
                raise InputError(
                    f"These weights were saved with {name}={recorded!r}, and would give "
                    f"other numbers with {name}={value!r}. Load them as they were saved."
                )
        return cls._from_arrays(cell, named)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_state_dict, (self._described(named_arrays(self._weights)),)

    @property
    def input_size(self) -> int:
        return self._sizes.input_size

    @property
    def hidden_size(self) -> int:
        return self._sizes.hidden_size

    @property
    def output_size(self) -> int:
        """Features of `y`, both directions together."""
        return self._sizes.directions * self._sizes.state_size

    @property
    def num_layers(self) -> int:
        return self._sizes.num_layers

    @property
    def bidirectional(self) -> bool:
        return self._sizes.directions == 2

    @property
    def bias(self) -> bool:
        return self._sizes.bias

    @property
    def reverse(self) -> bool:
        return self._cell.reverse

    @property
    def activation(self) -> str:
        return self._cell.activation

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of the weights, which inputs are converted to and outputs have."""
        return self._dtype

    def state_dict(self) -> dict[str, Array]:
        """Copies of the weights under PyTorch's names, with a description of a non-default cell.

        A quantized layer gives its rounded weights as float32.
        """
        return self._described({k: np.array(a) for k, a in named_arrays(self._weights).items()})

    def _described(self, named: dict[str, Array]) -> dict[str, Array]:
        if self._cell.options() or not self._cell.is_classic:
            named[DESCRIPTION_KEY] = self._cell.to_array()
        return named

    def parameter_count(self, convention: str = "torch") -> int:
        """Count parameters as "torch" (two biases), "textbook" (one) or "keras" does.

        Keras has two biases in a reset-after GRU, and one elsewhere.
        """
        keras = "reset_after" in self._cell.spec.options and self._cell.reset_after
        second_bias = {"torch": True, "keras": keras, "textbook": False}
        if convention not in second_bias:
            raise InputError(
                f"convention must be 'torch', 'keras' or 'textbook', got {convention!r}."
            )
        return sum(
            array.size
            for name, array in named_arrays(self._weights).items()
            if second_bias[convention] or not name.startswith("bias_hh")
        )

    def __call__(
        self,
        x: ArrayLike,
        h0: StateLike | None = None,
        lengths: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        starts: ArrayLike | None = None,
    ) -> tuple[Array, State]:
        """Run the sequences `x` (batch, time, features), and return the outputs and final state.

        A state is (layers * directions, batch, hidden), and an LSTM's is a pair (h, c). For one
        sequence, leave the batch axis out of every argument.

        `lengths` (batch,) and `mask` (batch, time) say which steps are real: a skipped step keeps
        the state and outputs zeros. `starts` (batch, time) flags the first step of each episode:
        no state crosses from one episode into another, in either direction.
        """
        call = self._check(x, h0, lengths, mask, starts)
        y = np.empty((*call.x.shape[:2], self.output_size), call.x.dtype)
        self._run(0, call, call.x, y)
        for layer in range(1, self._sizes.num_layers):
            # A kernel reads each step before it writes it, so one direction can run in place.
            below, y = y, np.empty_like(y) if self.bidirectional else y
            self._run(layer, call, below, y)
        return y if call.shape.batched else y[0], call.shape.public(call.state)

    def trace(
        self,
        x: ArrayLike,
        h0: StateLike | None = None,
        lengths: ArrayLike | None = None,
        mask: ArrayLike | None = None,
        starts: ArrayLike | None = None,
    ) -> Trace:
        """Run as a call does, and return every gate and state: `trace["update"]`, and so on."""
        call = self._check(x, h0, lengths, mask, starts)
        batch, time, _ = call.x.shape
        layers, directions = self.num_layers, self._sizes.directions
        initial = tuple(part.copy() for part in call.state)
        flags = None if call.starts is None else call.starts.copy()
        origin = TracedCall(self._weights, directions, call.x.copy(), initial, flags)
        kept = arrays.within_lengths(call.mask, call.lengths, time)
        real = np.ones((batch, time), bool) if kept is None else kept.copy()
        allocate = np.empty if real.all() else np.zeros
        width = _native.record_width(self._cell.kernel[0], self.hidden_size, 0, False)
        record = allocate((layers, directions, time, batch, width), self.dtype)
        outputs = np.empty((layers, batch, time, self.output_size), self.dtype)
        for layer in range(layers):
            below = outputs[layer - 1] if layer else call.x
            self._run(layer, call, below, outputs[layer], record[layer])
        count, size = layers * directions, self._sizes.state_size
        state = outputs.reshape(layers, batch, time, directions, size).transpose(0, 3, 1, 2, 4)
        state = state.reshape(count, batch, time, size)
        record = record.reshape(count, time, batch, width).swapaxes(1, 2)
        if not call.shape.batched:
            record, state, real = record[:, 0], state[:, 0], real[0]
        return Trace._from_record(self._cell, self.hidden_size, record, state, real, origin)

    def stream(self, batch: int | None = None) -> LayerStream:
        """Start a stream that takes one step, or a chunk, at a time; or `batch` streams at once."""
        if self.bidirectional or self.reverse:
            raise InputError(
                f"A {'reverse' if self.reverse else 'bidirectional'} layer cannot be streamed: its "
                "output at each step depends on later steps. Call it on the whole sequence."
            )
        return LayerStream(self, batch)

    def __repr__(self) -> str:
        sizes = self._sizes
        shown = {
            "num_layers": sizes.num_layers if sizes.num_layers > 1 else None,
            "bidirectional": self.bidirectional or None,
            "bias": None if sizes.bias else False,
            "proj_size": sizes.proj_size or None,
            **self._cell.options(),
            "dtype": "float64" if self.dtype == np.float64 else None,
            "precision": matrix_precision(self._weights[0][0].weight_ih),
        }
        options = "".join(f", {k}={value!r}" for k, value in shown.items() if value is not None)
        return f"{type(self).__name__}({sizes.input_size}, {sizes.hidden_size}{options})"

    def _state_shape(self, batch: int, batched: bool) -> StateShape:
        count = self._sizes.num_layers * self._sizes.directions
        return StateShape(count, batch, self._state_widths, batched, self._dtype)

    def _check(
        self,
        x: ArrayLike,
        h0: StateLike | None,
        lengths: ArrayLike | None,
        mask: ArrayLike | None,
        starts: ArrayLike | None,
    ) -> _Arguments:
        x, batched = arrays.sequences(x, self._sizes.input_size, self._dtype)
        shape = self._state_shape(len(x), batched)
        state = shape.zeros() if h0 is None else shape.copy_of(h0, "h0")
        if lengths is None and mask is None and starts is None:
            return _Arguments(x, state, None, None, None, None, shape)
        lengths = arrays.row_lengths(lengths, x.shape[:2], batched)
        mask = arrays.step_flags(mask, "mask", x.shape[:2], batched)
        starts = arrays.step_flags(starts, "starts", x.shape[:2], batched)
        steps = _native.Steps(lengths, *(None if f is None else f.T for f in (mask, starts)))
        return _Arguments(x, state, steps, lengths, mask, starts, shape)

    def _run(
        self, layer: int, call: _Arguments, x: Array, y: Array, record: Array | None = None
    ) -> None:
        """Run one layer of the stack into `y`, and advance its part of the call's state."""
        state, directions = call.state, self._sizes.directions
        if len(self._kernels) > 1:
            state = [part[layer * directions : (layer + 1) * directions] for part in state]
        self._kernels[layer].forward(
            x.swapaxes(0, 1),
            y.swapaxes(0, 1),
            state,
            state,
            call.steps,
            record,
            threads=engine.num_threads(),
        )
