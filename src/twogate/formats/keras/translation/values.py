"""What a layer's function takes and gives.

Its parameters are the layer's settings and call arguments, under Keras's names. One that it lacks
is refused, so nothing that affects the outputs goes unread.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from twogate.core.arrays import Array
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats.keras.cells import Version
from twogate.formats.keras.tree import Node, checked_weights
from twogate.formats.onnx.builder import Builder
from twogate.formats.onnx.writer import END
from twogate.graph.axes import normalize_axis_tuple

DTYPES = {"b": np.bool_, "i": np.int64, "f": np.float32}  # narrowest first
_MOST_PARTS = 4096

Function = Callable[..., Any]
_F = TypeVar("_F", bound=Function)
LAYERS: dict[str, Function] = {}


def layer(*kinds: str) -> Callable[[_F], _F]:
    """Register a function for these classes. "Conv#D" stands for Conv1D, Conv2D and Conv3D."""

    def register(function: _F) -> _F:
        LAYERS.update({kind.replace("#", rank): function for kind in kinds for rank in "123"})
        return function

    return register


@dataclass(eq=False)
class Value:
    """A tensor, with the mask that Keras attaches to it. Sizes are left to the tracing."""

    name: str
    rank: int
    kind: str = "f"  # a key of DTYPES
    mask: "Value | None" = None

    def then(self, name: str) -> "Value":
        """Another tensor of this rank and type, which keeps the mask."""
        return Value(name, self.rank, self.kind, self.mask)

    def bare(self, name: str, more_axes: int = 0) -> "Value":
        """Another tensor of this type, without the mask."""
        return Value(name, self.rank + more_axes, self.kind)

    def axes(self, axis: int | Sequence[int] | None) -> list[int]:
        every = range(self.rank)
        return sorted(every if axis is None else normalize_axis_tuple(axis, self.rank))


@dataclass(frozen=True)
class Context:
    """The translation so far, and the layer whose turn it is."""

    op: Builder
    version: Version
    layers: Mapping[int, Mapping[str, Recurrent]]  # by the id of their node, and then by name
    node: Node
    mask_given: bool = False  # as an argument of this call
    notes: dict[str, None] = field(default_factory=dict)
    stateful: list[str] = field(default_factory=list)

    def since(self, *number: int) -> bool:
        return self.version.number >= number

    def weights(self, *ranks: int | None) -> list[Array]:
        """The layer's arrays, which must have these numbers of axes; None is any."""
        return checked_weights(self.node, [n if n is None else (None,) * n for n in ranks])

    def value(self, x: Any, kind: str | None = None) -> Value:
        """A tensor or a constant, as a tensor of this type."""
        if not isinstance(x, Value):
            array = np.asarray(x)
            if array.dtype.kind not in "biuf":
                raise ConversionError(f"the argument {x!r:.40}")
            kind = kind or array.dtype.kind.replace("u", "i")
            return Value(self.op.constant(array, DTYPES[kind]), array.ndim, kind)
        if kind is None or kind == x.kind:
            return x
        return Value(self.op.cast(x.name, DTYPES[kind]), x.rank, kind, x.mask)

    def real(self, x: Any) -> Value:
        return self.value(x, "f")

    def alike(self, operands: Sequence[Any], least: str = "b") -> list[Value]:
        """The operands in the widest of their types."""
        values = list(map(self.value, operands))
        kind = max([least, *(x.kind for x in values)], key=list(DTYPES).index)
        return [self.value(x, kind) for x in values]

    def sizes(self, x: Value, start: int = 0, end: int = END) -> str:
        return self.op("Shape", x.name, start=start, end=min(end, x.rank))

    def expanded(self, x: Value, axis: int) -> Value:
        return x.bare(self.op("Unsqueeze", x.name, [axis]), 1)

    def transposed(self, x: Value, order: Sequence[int]) -> Value:
        return x.bare(self.op("Transpose", x.name, perm=[axis % x.rank for axis in order]))

    def moved(self, x: Value, source: int, destination: int) -> Value:
        order = list(range(x.rank))
        order.insert(destination % x.rank, order.pop(source))
        return self.transposed(x, order)

    def reduced(self, function: str, x: Value, axis: Any, keepdims: bool = False) -> Value:
        """By "Sum", "Mean", "Max", "Min" or "Prod"; Max and Min of booleans are any and all."""
        axes, flags = x.axes(axis), x.kind == "b" and function in ("Max", "Min")
        (x,) = self.alike([x], "f" if flags or function == "Mean" else "i")
        if not axes:
            y = x.name
        elif function == "Sum":
            y = self.op("ReduceSum", x.name, axes, keepdims=int(keepdims))
        else:
            y = self.op(f"Reduce{function}", x.name, axes=axes, keepdims=int(keepdims))
        return self.value(x.bare(y, 0 if keepdims else -len(axes)), "b" if flags else None)

    def mask_of_steps(self, x: Value) -> Value | None:
        """The (batch, time) mask of a sequence."""
        if x.mask and x.mask.rank != 2:
            raise ConversionError(f"a mask of {x.mask.rank} axes")
        return x.mask

    def handed_on(self, mask: Value | None) -> Value | None:
        """The mask of a recurrent or TimeDistributed layer's outputs."""
        if mask and self.version.drops_masks:
            note = "as in Keras 3.16.0, a mask ends at the first recurrent or TimeDistributed layer"
            self.notes[note] = None
            return None
        return mask


def count_of(setting: str, value: int) -> int:
    """A setting that decides how much is built before any size is checked."""
    if not 0 <= value <= _MOST_PARTS:
        raise ConversionError(f"{setting}={value}, which must be from 0 to {_MOST_PARTS:,}")
    return value


def one_of(setting: str, value: Any, *allowed: Any) -> None:
    if value not in allowed:
        raise ConversionError(f"{setting}={value!r:.40}")
