"""Where a tensor's elements lie in memory. Most moves change only this, and cost no code."""

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from enum import Enum
from typing import NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.formats.c.constants import NARROW_TYPES, type_of
from twogate.graph.primitives import Shape, View
from twogate.graph.tensor import compact


class Dim(NamedTuple):
    """One digit of an index, and how far apart its values lie."""

    size: int
    stride: int


Dims = tuple[Dim, ...]  # most significant first


class Kind(Enum):
    WORK = "work"
    STATE = "state"
    INPUT = "input"
    OUTPUT = "output"
    WEIGHTS = "weights"  # a constant, which each kernel packs as it likes
    TABLE = "table"  # a constant that keeps its layout, for it is indexed at run time


@dataclass(eq=False)
class Buffer:
    kind: Kind
    size: int
    type: str = "float"
    values: Array | None = None  # of a constant, flat

    @property
    def is_scalar(self) -> bool:
        """Whether it is a constant that C spells as a literal."""
        return self.kind is Kind.WEIGHTS and self.size == 1


@dataclass(frozen=True)
class Strided:
    """A tensor in one buffer. `dims` are digits of its row-major index, so any reshape is free."""

    shape: Shape
    buffer: Buffer
    dims: Dims
    offset: int = 0
    turns: Dims = ()  # within loops, outermost first: their counts, and how far a turn moves it

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def count(self) -> int:
        """How many places its digits run through."""
        return math.prod(dim.size for dim in self.dims)

    def addresses(self) -> Array:
        """Of every element, at every turn."""
        ranges = (np.arange(size) * stride for size, stride in (*self.turns, *self.dims))
        return np.ravel(sum(np.ix_(*ranges), np.array(self.offset)))


@dataclass(frozen=True)
class Joined:
    """A concatenation whose parts are still wherever they were made."""

    shape: Shape
    axis: int
    parts: tuple["Value", ...]


Value = Strided | Joined


def merged(dims: Iterable[Dim]) -> Dims:
    """The fewest digits for the same addresses."""
    result: list[Dim] = []
    for dim in dims:
        if result and result[-1].stride == dim.size * dim.stride:
            result[-1] = Dim(result[-1].size * dim.size, dim.stride)
        elif dim.size > 1:
            result.append(dim)
    return tuple(result)


def dense(sizes: Sequence[int], order: Iterable[int] | None = None) -> list[Dim]:
    """A digit for each size, packed with no gaps: in `order`, outermost first."""
    dims, stride = [Dim(1, 0)] * len(sizes), 1
    for at in reversed(list(range(len(sizes)) if order is None else order)):
        dims[at] = Dim(sizes[at], stride)
        stride *= sizes[at]
    return dims


def whole(buffer: Buffer, shape: Shape, order: Iterable[int] | None = None) -> Strided:
    return Strided(shape, buffer, merged(dense(shape, order)))


def of_constant(array: Array) -> Strided:
    values = compact(array)
    if values.dtype not in NARROW_TYPES:
        same = values.size and (values == values.flat[0]).all()
        values = np.full((1,) * values.ndim, values.flat[0]) if same else values
        values = values.astype(np.float32, copy=False)
    flat = np.ascontiguousarray(values).ravel()
    buffer = Buffer(Kind.WEIGHTS, flat.size, type_of(flat), flat)
    return broadcast(whole(buffer, values.shape), array.shape)


def grouped(dims: Dims, sizes: Sequence[int]) -> list[Dims] | None:
    """The digits that make up each axis of `sizes`; None if an axis ends within a digit."""
    pending, groups = list(dims), []
    for wanted in sizes:
        group = []
        while wanted > 1:
            size, stride = pending.pop(0)
            if wanted % size and size % wanted:
                return None
            if size > wanted:
                pending.insert(0, Dim(size // wanted, stride))
                size, stride = wanted, stride * (size // wanted)
            group.append(Dim(size, stride))
            wanted //= size
        groups.append(tuple(group))
    return groups


def common_sizes(layouts: Iterable[Dims]) -> list[int] | None:
    """The loops in which each of these layouts of one index is evenly spaced, if there are any."""
    ends = {
        end
        for dims in layouts
        for end in itertools.accumulate((d.size for d in dims), operator.mul)
    }
    pairs = list(itertools.pairwise(sorted(ends | {1})))
    return None if any(b % a for a, b in pairs) else [b // a for a, b in pairs]


def strides_in(dims: Dims, sizes: Sequence[int]) -> list[int]:
    """The stride in each of the loops that `common_sizes` gave."""
    groups = grouped(dims, sizes)
    assert groups is not None
    return [group[0].stride if group else 0 for group in groups]


def reordered(dims: Dims, sizes: Sequence[int], order: Iterable[int]) -> Dims:
    """The same addresses, with the loops `sizes` nested in another order."""
    strides = strides_in(dims, sizes)
    return merged(Dim(sizes[at], strides[at]) for at in order)


def broadcast(x: Strided, shape: Shape) -> Strided:
    """x must be `grouped` by its own shape, unless its size stays the same."""
    if x.size == math.prod(shape):
        return replace(x, shape=shape)
    groups = grouped(x.dims, (1,) * (len(shape) - len(x.shape)) + x.shape)
    assert groups is not None
    dims = (
        dim for size, group in zip(shape, groups, strict=True) for dim in group or [Dim(size, 0)]
    )
    return replace(x, shape=shape, dims=merged(dims))


def reshaped(x: Value, shape: Shape) -> Value | None:
    """None if the parts of x would be interleaved along an axis."""
    if isinstance(x, Strided):
        return replace(x, shape=shape)
    outer, inner = math.prod(x.shape[: x.axis]), math.prod(x.shape[x.axis + 1 :])
    for axis, size in enumerate(shape):
        if math.prod(shape[:axis]) == outer and size > 1:
            unit = math.prod(shape[axis + 1 :])
            sizes = [divmod(part.shape[x.axis] * inner, unit) for part in x.parts]
            parts = [
                None if rest else reshaped(part, (*shape[:axis], n, *shape[axis + 1 :]))
                for part, (n, rest) in zip(x.parts, sizes, strict=True)
            ]
            return None if None in parts else Joined(shape, axis, tuple(filter(None, parts)))
    return None


def readers(view: View, axis: int) -> list[int]:
    """The output axes that move along an input axis."""
    moving = zip(view.shape, view.axes, view.steps, strict=True)
    return [
        at for at, (size, source, step) in enumerate(moving) if source == axis and step and size > 1
    ]


def viewed(x: Value, view: View) -> Value | None:
    """None if x must be copied first."""
    if isinstance(x, Joined):
        return _viewed_parts(x, view)
    if (groups := grouped(x.dims, x.shape)) is None:
        return None
    offset = x.offset
    dims: list[Dims] = [(Dim(size, 0),) for size in view.shape]
    for axis, group in enumerate(groups):
        moving = readers(view, axis)
        walks = [Dim(view.shape[at], view.steps[at]) for at in moving]
        if (found := _walk(group, view.starts[axis], walks)) is None:
            return None
        offset += found[0]
        for at, own in zip(moving, found[1], strict=True):
            dims[at] = own
    return replace(x, shape=view.shape, dims=merged(itertools.chain(*dims)), offset=offset)


def _walk(digits: Dims, start: int, walks: Sequence[Dim]) -> tuple[int, list[Dims]] | None:
    """The offset and digits of even walks along an axis that is made of `digits`."""
    if len(digits) <= 1:
        stride = digits[0].stride if digits else 0
        return start * stride, [(Dim(size, step * stride),) for size, step in walks]
    first, last, inner = digits[0], digits[-1], math.prod(dim.size for dim in digits[1:])
    reaches = [(size - 1) * step for size, step in walks]
    low, high = (start + sum(bound(reach, 0) for reach in reaches) for bound in (min, max))
    if low // inner == high // inner:
        offset, found = start // inner * first.stride, _walk(digits[1:], start % inner, walks)
    elif not any(step % last.size for _, step in walks):
        coarser = [Dim(size, step // last.size) for size, step in walks]
        offset, found = (
            start % last.size * last.stride,
            _walk(digits[:-1], start // last.size, coarser),
        )
    elif (
        len(walks) == 1 and walks[0].stride == 1 and not start % inner and not walks[0].size % inner
    ):
        return start // inner * first.stride, [
            (Dim(walks[0].size // inner, first.stride), *digits[1:])
        ]
    else:
        return None
    return found and (offset + found[0], found[1])


def _viewed_parts(x: Joined, view: View) -> Value | None:
    moving = readers(view, x.axis)
    if len(moving) > 1:
        return None
    start = view.starts[x.axis]
    size, step = (view.shape[moving[0]], view.steps[moving[0]]) if moving else (1, 1)
    parts, first = [], 0
    for part in x.parts:
        ends = (first - start, first + part.shape[x.axis] - 1 - start)[:: 1 if step > 0 else -1]
        low, high = max(0, -(-ends[0] // step)), min(size - 1, ends[1] // step)
        if low <= high:
            shape = _with(view.shape, moving[0], high - low + 1) if moving else view.shape
            starts = _with(view.starts, x.axis, start + low * step - first)
            parts.append(viewed(part, replace(view, shape=shape, starts=starts)))
        first += part.shape[x.axis]
    if None in parts or len(parts) == 1:
        return None if None in parts else parts[0]
    return Joined(view.shape, moving[0], tuple(filter(None, parts[:: 1 if step > 0 else -1])))


def _with(items: tuple[int, ...], at: int, item: int) -> tuple[int, ...]:
    return (*items[:at], item, *items[at + 1 :])


def leaves(x: Value, corner: Shape | None = None) -> Iterator[tuple[Strided, View]]:
    """Each strided part of x, with the view of the whole that it fills."""
    corner = corner or (0,) * len(x.shape)
    if isinstance(x, Strided):
        yield x, View(x.shape, corner, tuple(range(len(corner))), (1,) * len(corner))
        return
    for part in x.parts:
        yield from leaves(part, corner)
        corner = _with(corner, x.axis, corner[x.axis] + part.shape[x.axis])


def lead(operands: Iterable[Strided]) -> Strided:
    """The operand whose layout others should follow: the largest that is not a constant."""

    def weight(x: Strided) -> tuple[bool, int, bool]:
        footprint = math.prod(size for size, stride in x.dims if stride)
        return x.buffer.values is None, footprint, x.buffer.kind is Kind.WORK

    return max(operands, key=weight)


def by_stride(strides: Sequence[int]) -> list[int]:
    """The order of loops that reads memory forward. One that does not move goes outermost."""
    return sorted(range(len(strides)), key=lambda at: -abs(strides[at]) or -math.inf)


def like(x: Value, even: Iterable[int] = ()) -> Strided:
    """New work memory for x, laid out as most of it is now, and evenly along the axes `even`."""
    parts = [part for part, _ in leaves(x)]
    groups = [grouped(part.dims, part.shape) for part in parts]
    own = groups[parts.index(lead(parts))]
    digits: list[Dim] = []
    for axis, size in enumerate(x.shape):
        group = own[axis] if own else (Dim(size, 0),)
        others = [each[axis] if each else (Dim(size, 0),) for each in groups]
        uncut = all(part.shape[axis] == size for part in parts) and common_sizes(others)
        if uncut and axis not in even:
            digits += group
        else:
            digits.append(Dim(size, min((abs(d.stride) for d in group if d.stride), default=0)))
    dims = dense([dim.size for dim in digits], by_stride([dim.stride for dim in digits]))
    return Strided(x.shape, Buffer(Kind.WORK, math.prod(x.shape)), merged(dims))


def overlap(a: Strided, b: Strided) -> bool:
    """Whether they may share memory. A caller's output may be its input."""
    if a.buffer is not b.buffer:
        return {a.buffer.kind, b.buffer.kind} == {Kind.INPUT, Kind.OUTPUT}
    return bool(np.isin(a.addresses(), b.addresses(), kind="table").any())
