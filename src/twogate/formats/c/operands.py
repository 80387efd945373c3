"""A kernel's arguments, and the C that loads from them and stores to them."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from twogate.core.arrays import Array
from twogate.formats.c import layout
from twogate.formats.c.constants import literal
from twogate.formats.c.expressions import affine, splat
from twogate.formats.c.layout import Kind, Strided
from twogate.formats.c.tiling import Loops

_LOADS = {
    "float": "load",
    "int8_t": "widen",
    "half_bits": "from_half",
    "bfloat_bits": "from_bfloat",
}


class Argument(NamedTuple):
    type: str
    name: str
    source: Strided | Array  # an array is a constant, packed for this kernel


class Function(NamedTuple):
    kind: str  # what it is named after
    summary: str
    arguments: list[Argument]
    lines: list[str]


class Operands:
    """`at` holds the C for each loop's current place, which whoever writes the loops keeps true."""

    def __init__(self, loops: Loops, vector: int) -> None:
        self._loops, self._vector = loops, vector
        self._sizes = (*loops.outer, *loops.inner)
        self._arguments: dict[object, Argument] = {}
        self.at = [""] * len(self._sizes)

    @property
    def arguments(self) -> list[Argument]:
        return list(self._arguments.values())

    def _name(self, key: object, letter: str, kind: str, source: Strided | Array) -> str:
        argument = Argument(kind, f"{letter}{len(self._arguments)}", source)
        return self._arguments.setdefault((letter, key), argument).name

    def _index(self, strides: Sequence[int]) -> str:
        return affine(zip(self.at, strides, strict=False))

    def _values(self, x: Strided, strides: Sequence[int], order: Sequence[int]) -> Array:
        """A constant, with an axis for each loop in `order`."""
        assert x.buffer.values is not None
        values = x.buffer.values[x.offset :]
        steps = [strides[at] * values.itemsize for at in order]
        return as_strided(values, [self._sizes[at] for at in order], steps)

    def load(self, x: Strided, width: int, strides: Sequence[int] = ()) -> str:
        """A term gives its `strides`, which go on into the reduction's loops."""
        strides = strides or (*self._loops.strides(x), *[0] * len(self._loops.inner))
        key, kind = (x, tuple(strides)), x.buffer.type
        if x.buffer.kind is not Kind.WEIGHTS:
            name = self._name(key, "x", f"const {kind}", x)
            return _fetch(name, kind, self._index(strides), strides[self._vector], width)
        order = sorted((at for at, step in enumerate(strides) if step), key=self._vector.__eq__)
        values = self._values(x, strides, order)
        if not order:
            return splat(literal(float(values.item())), width)
        packed = {at: dim.stride for at, dim in zip(order, layout.dense(values.shape), strict=True)}
        index = self._index([packed.get(at, 0) for at in range(len(strides))])
        name = self._name(key, "c", f"const {kind}", values)
        return _fetch(name, kind, index, packed.get(self._vector, 0), width)

    def panels(
        self, x: Strided, strides: Sequence[int], lanes: Array, inner: Sequence[int], width: int
    ) -> Callable[[str], str]:
        """Pack weights as they are read: by panel, then through the loops `inner`, then by lane.

        `lanes` (panels, lanes) has the places along the vector's loop. The result writes the load
        of vector `v` in a part of a panel.
        """
        count = len(self._loops.outer)
        outer = [at for at in range(count) if strides[at] and at != self._vector]
        inner = [at for at in inner if strides[at]]
        values = self._values(x, strides, [*outer, *inner, self._vector])[..., lanes]
        values = np.moveaxis(values, -2, len(outer))
        kind, spacing = x.buffer.type, [dim.stride for dim in layout.dense(values.shape)]
        name = self._name((x, tuple(strides), lanes.tobytes()), "c", f"const {kind}", values)

        def load(panel: str) -> str:
            places = [*(self.at[at] for at in outer), panel, *(self.at[at] for at in inner), "part"]
            index = affine(zip(places, spacing, strict=True))
            return f"{_LOADS[kind]}_nth{width}({name} + {index}, v)"

        return load

    def store(self, target: Strided, value: str, width: int) -> str:
        strides, kind = self._loops.strides(target), target.buffer.type
        name, index = self._name(target, "y", kind, target), self._index(strides)
        if width == 1:
            return f"{name}[{index}] = {value if kind == 'float' else f'to_whole1({value})'};"
        if strides[self._vector] == 1:
            return f"store{width}({name} + {index}, {value});"
        return f"scatter{width}({name} + {index}, {strides[self._vector]}, {value});"


def element(name: str, kind: str, index: str) -> str:
    """One value of an array, as a float."""
    if kind.endswith("_bits"):
        return f"{_LOADS[kind]}1({name} + {index})"
    return f"{'(float)' * (kind != 'float')}{name}[{index}]"


def _fetch(name: str, kind: str, index: str, stride: int, width: int) -> str:
    if width == 1 or not stride:
        return splat(element(name, kind, index), width)
    if stride == 1:
        return f"{_LOADS[kind]}{width}({name} + {index})"
    return f"gather{width}({name} + {index}, {stride})"
