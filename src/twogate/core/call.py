"""One call of a recurrent layer, for any framework: its arguments, and the shapes that it needs.

An adapter builds a `Call` of its own arrays, allocates what the shapes say, and hands `forward`
and `backward` a function that turns such an array into one that the kernels read.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from twogate import _native
from twogate.core import engine
from twogate.core.cell import Cell
from twogate.core.weights import Weights

AnyArray = Any  # a framework's
Export = Callable[[AnyArray], object]  # to a NumPy array or a DLPack capsule, without a copy
Shape = tuple[int, ...]
Threads = tuple[int, int]  # how many, and the address of a parallel-for to borrow, or 0


class Steps(NamedTuple):
    """Which steps are real, and where episodes start. `batch_sizes` excludes the others."""

    lengths: AnyArray | None = None  # int64 (batch,)
    mask: AnyArray | None = None  # bool (time, batch)
    starts: AnyArray | None = None  # bool (time, batch)
    batch_sizes: AnyArray | None = None  # int64 (time,), as in a PackedSequence


class Call(NamedTuple):
    """The checked arguments for a stack of layers, or for one of them.

    A single step has no time axis in `x` and no layer axis in `state`, and gives the state alone.
    """

    cell: Cell
    names: tuple[str, ...]  # of one direction's parameters, weight_ih first
    x: AnyArray  # (time, batch, features), or (steps, 1, features) when packed
    state: Sequence[AnyArray]  # each (layers * directions, batch, size); none at all is zeros
    weights: Sequence[AnyArray]  # those in `names`, for each layer and direction in turn
    batch: int
    layers: int = 1
    directions: int = 1
    steps: Steps | None = None
    dropout: float = 0.0  # between layers; both rates are 0 outside training
    recurrent_dropout: float = 0.0
    dropout_mask: AnyArray | None = None  # one layer's recurrent one, (directions, batch, size)
    bfloat16: bool = False  # round the products' operands, if `engine.trains_in_bfloat16()`

    def replace(self, **changes: Any) -> "Call":
        """`_replace`, in a form that the compiler of PyTorch 2.6 can follow."""
        values: list[Any] = [changes.get(name, self[at]) for at, name in _FIELDS]
        return Call(*values)

    def sizes(self) -> tuple[int, int]:
        """The hidden size, and the size of h."""
        hidden = self.weights[0].shape[0] // len(self.cell.gates)
        if "weight_hr" not in self.names:
            return hidden, hidden
        return hidden, self.weights[self.names.index("weight_hr")].shape[0]

    def state_shapes(self) -> list[Shape]:
        lead = () if self.x.ndim == 2 and self.steps is None else (self.layers * self.directions,)
        return [(*lead, self.batch, size) for size in self.cell.state_sizes(*self.sizes())]

    def output_shapes(self) -> list[Shape]:
        """Of y and the final state."""
        shapes = self.state_shapes()
        if self.x.ndim == 2:
            return shapes
        time, batch, _ = self.x.shape
        return [(time, batch, self.directions * shapes[0][-1]), *shapes]

    def record_shape(self, training: bool) -> Shape:
        """Of one layer's traced values, or of its tape for `backward`.

        Skipped steps are never written, and each step ends in -hidden % 16 of scratch.
        """
        hidden, output = self.sizes()
        width = _native.record_width(self.cell.kernel[0], int(hidden), int(output), training)
        return (self.directions, *self.x.shape[:-1], width)

    def gradient_shapes(self) -> list[Shape]:
        """Of what `backward` writes for `inputs()`. Two directions each have their own dx."""
        dx = self.x.shape if self.directions == 1 else (2, *self.x.shape)
        return [dx, *[array.shape for array in (*self.state, *self.weights)]]

    def inputs(self) -> tuple[AnyArray, ...]:
        """The arrays that can have a gradient. Lists of gradients follow this order."""
        return (self.x, *self.state, *self.weights)

    def with_inputs(self, arrays: Sequence[AnyArray]) -> "Call":
        split = 1 + len(self.state)
        return self.replace(x=arrays[0], state=arrays[1:split], weights=arrays[split:])

    def by_direction(self) -> list[Weights]:
        """The weights by name, for each layer and direction."""
        starts = range(0, len(self.weights), len(self.names))
        return [Weights(**dict(zip(self.names, self.weights[s:], strict=False))) for s in starts]

    def runs_backward(self, direction: int) -> bool:
        return direction == 1 or self.cell.reverse


_FIELDS = tuple(enumerate(Call._fields))


def _exported(export: Export, arrays: Sequence[AnyArray | None]) -> list[Any]:
    return [None if array is None else export(array) for array in arrays]


def _prepare(call: Call, export: Export) -> tuple[_native.Layer, _native.Steps | None, Any]:
    """Made anew for each call, because a framework's weights can change without a sign."""
    layer = engine.native_layer(call.cell, call.names, [*map(export, call.weights)], call.bfloat16)
    steps = None if call.steps is None else _native.Steps(*_exported(export, call.steps))
    return layer, steps, None if call.dropout_mask is None else export(call.dropout_mask)


def forward(
    call: Call,
    outputs: Sequence[AnyArray],
    record: AnyArray | None,
    training: bool,
    export: Export,
    threads: Threads,
) -> None:
    """Run one layer with contiguous weights into `outputs`, and into `record` if there is one."""
    layer, steps, mask = _prepare(call, export)
    x, y, initial = export(call.x), export(outputs[0]), [*map(export, call.state)]
    final = [*map(export, outputs[call.x.ndim - 2 :])]  # a single step's y is its h
    record = None if record is None else export(record)
    layer.forward(x, y, initial, final, steps, record, training, mask, *threads)


def backward(
    call: Call,
    tape: AnyArray,
    upstream: Sequence[AnyArray | None],
    gradients: Sequence[AnyArray | None],
    export: Export,
    threads: Threads,
) -> None:
    """Write the `gradients` of `call.inputs()` that are not None, from those of the outputs."""
    layer, steps, mask = _prepare(call, export)
    dy, *dfinal = _exported(export, upstream if call.x.ndim == 3 else (None, *upstream))
    dx, *rest = _exported(export, gradients)
    dstate, dweights = rest[: len(call.state)], rest[len(call.state) :]
    x, tape = export(call.x), export(tape)
    layer.backward(x, tape, dy, dfinal, dstate, dx, dweights, steps, mask, *threads)
