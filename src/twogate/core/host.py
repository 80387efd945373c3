"""One layer on batch-first NumPy arrays, for frameworks that call back from a compiled graph."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from twogate.core import call as core
from twogate.core import engine
from twogate.core.arrays import Array
from twogate.core.call import AnyArray, Call, Shape, Steps
from twogate.core.cell import Cell


class _Shaped(NamedTuple):
    """Stands for an array where only shapes are asked for."""

    shape: Shape
    ndim: int


class Signature(NamedTuple):
    """All that is fixed about a layer's call, whose operands are a flat list.

    They are x (batch, time, features), each part of the state (directions, batch, size), the
    weights, and the `flags` (batch, time). The results are y and the final state. Every array has
    `depth` further axes in front, which broadcast, and each index of those is a call of its own.
    """

    cell: Cell
    names: tuple[str, ...]
    directions: int = 1
    flags: tuple[str, ...] = ()  # of "mask" and "starts"
    depth: int = 0

    @property
    def input_count(self) -> int:
        """Of the operands that can have a gradient, which come first."""
        return 1 + self.cell.state_count + self.directions * len(self.names)

    def call(self, operands: Sequence[AnyArray]) -> Call:
        """Of operands without further axes. Its sequences are time-major views."""
        flags = zip(self.flags, operands[self.input_count :], strict=True)
        named = {name: array.swapaxes(0, 1) for name, array in flags}
        call = self._call(operands[0].swapaxes(0, 1), operands)
        return call._replace(steps=Steps(**named)) if named else call

    def result_shapes(self, operands: Sequence[AnyArray], taped: bool) -> list[Shape]:
        """Without the further axes. A tape comes last."""
        own = [_Shaped(tuple(a.shape)[self.depth :], a.ndim - self.depth) for a in operands]
        batch, time, features = own[0].shape
        call = self._call(_Shaped((time, batch, features), 3), own)
        y, *final = call.output_shapes()
        return [(batch, time, y[-1]), *final, *([call.record_shape(True)] if taped else [])]

    def lead(self, operands: Sequence[AnyArray]) -> Shape:
        """The further axes of the results."""
        sizes = zip(*(array.shape[: self.depth] for array in operands), strict=True)
        return tuple(next((size for size in axis if size != 1), 1) for axis in sizes)

    def _call(self, x: AnyArray, operands: Sequence[AnyArray]) -> Call:
        split = 1 + self.cell.state_count
        state, weights = operands[1:split], operands[split : self.input_count]
        return Call(self.cell, self.names, x, state, weights, x.shape[1], 1, self.directions)


def _each(signature: Signature, *groups: Sequence[Any]) -> Iterator[Sequence[Sequence[Any]]]:
    """The groups of arrays at each index of the further axes."""
    if not signature.depth:
        yield groups
        return
    lead = signature.lead([array for group in groups for array in group if array is not None])

    @functools.cache
    def places(sizes: Shape) -> list[Shape]:
        return [tuple(map(int.__mod__, index, sizes)) for index in np.ndindex(lead)]

    def parts(array: Array | None) -> list[Any]:
        if array is None:
            return [None] * len(places(lead))
        return [array[index] for index in places(array.shape[: signature.depth])]

    yield from zip(*(zip(*map(parts, group), strict=True) for group in groups), strict=True)


def _time_major(array: Array | None) -> Array | None:
    return None if array is None else array.swapaxes(-3, -2)


def forward(signature: Signature, operands: Sequence[Array], results: Sequence[Array]) -> None:
    """Write `results`, which may end with a tape."""
    threads, count = (engine.num_threads(), 0), signature.cell.state_count
    for own, (y, *rest) in _each(signature, operands, results):
        tape = rest[count] if len(rest) > count else None
        outputs = [_time_major(y), *rest[:count]]
        core.forward(signature.call(own), outputs, tape, tape is not None, np.asarray, threads)


def backward(
    signature: Signature,
    operands: Sequence[Array],
    tape: Array,
    upstream: Sequence[Array | None],
    gradients: Sequence[Array | None],
) -> None:
    """Write the `gradients` that are not None. They have the further axes in full."""
    threads = engine.num_threads(), 0
    groups = _each(signature, [*operands, tape], upstream, gradients)
    for (*own, kept), (dy, *dfinal), (dx, *rest) in groups:
        apart = dx is not None and signature.directions == 2
        each = np.empty((2, *dx.shape), dx.dtype) if apart else dx
        given, wanted = [_time_major(dy), *dfinal], [_time_major(each), *rest]
        core.backward(signature.call(own), kept, given, wanted, np.asarray, threads)
        if apart:
            np.add(each[0], each[1], out=dx)
