"""Operations that only rearrange a tensor, with NumPy's meanings. Wrong shapes raise ValueError."""

import itertools
import math
from collections.abc import Sequence
from types import EllipsisType

import numpy as np

from twogate.core.arrays import Array
from twogate.graph.axes import normalize_axis_index, normalize_axis_tuple
from twogate.graph.primitives import Concat, Reshape, Take, View
from twogate.graph.tensor import Operand, Tensor, apply, compact, constant, full

Index = int | slice | EllipsisType | None
_MOST_RUNS = 8  # of evenly spaced constant indices, beyond which they stay a table


def reshape(x: Tensor, shape: Sequence[int]) -> Tensor:
    known = math.prod(int(size) for size in shape if size != -1)
    sizes = tuple(x.size // known if size == -1 and known else int(size) for size in shape)
    if math.prod(sizes) != x.size or min(sizes, default=0) < 0 or list(shape).count(-1) > 1:
        raise ValueError(f"cannot reshape {x.shape} to {tuple(map(int, shape))}")
    if x.node and isinstance(x.node.primitive, Reshape):
        (x,) = x.node.inputs
    if x.value is not None and compact(x.value).size == 1:
        return full(sizes, compact(x.value).reshape(()), x.dtype)
    return x if sizes == x.shape else apply(Reshape(sizes), [x], (sizes, x.dtype))[0]


def _view(x: Tensor, starts: Sequence[int], *axes: tuple[int, int, int]) -> Tensor:
    """`axes` has the size, the input axis and the step of each output axis."""
    if axes == tuple((size, axis, 1) for axis, size in enumerate(x.shape)) and not any(starts):
        return x
    shape, sources, steps = (tuple(int(axis[part]) for axis in axes) for part in range(3))
    view = View(shape, tuple(map(int, starts)), sources, steps)
    return apply(view, [x], (shape, x.dtype))[0]


def transpose(x: Tensor, order: Sequence[int] | None = None) -> Tensor:
    order = range(x.ndim)[::-1] if order is None else normalize_axis_tuple(tuple(order), x.ndim)
    if len(order) != x.ndim:
        raise ValueError(f"cannot order the axes of {x.shape} as {tuple(order)}")
    moved = [axis for axis in order if x.shape[axis] != 1]
    if moved == sorted(moved):
        return reshape(x, [x.shape[axis] for axis in order])
    return _view(x, [0] * x.ndim, *((x.shape[axis], axis, 1) for axis in order))


def move_axis(x: Tensor, source: int, destination: int) -> Tensor:
    order = list(range(x.ndim))
    order.insert(normalize_axis_index(destination, x.ndim), order.pop(source))
    return transpose(x, order)


def broadcast_to(x: Tensor, shape: Sequence[int]) -> Tensor:
    if np.broadcast_shapes(x.shape, tuple(shape)) != tuple(shape):
        raise ValueError(f"cannot broadcast {x.shape} to {tuple(shape)}")
    x = reshape(x, (1,) * (len(shape) - x.ndim) + x.shape)
    return _view(x, [0] * x.ndim, *((n, a, int(n == x.shape[a])) for a, n in enumerate(shape)))


def index(x: Tensor, *items: Index) -> Tensor:
    """x[items], for whole numbers, slices, None and one Ellipsis."""
    spare = x.ndim - sum(item is not None and item is not ... for item in items)
    if spare < 0:
        raise ValueError(f"too many indices for {x.shape}")
    at = items.index(...) if ... in items else len(items)
    starts: list[int] = []
    axes, shape = [], []
    for item in (*items[:at], *[slice(None)] * spare, *items[at + 1 :]):
        if item is None or item is ...:
            shape.append(1)
            continue
        size = x.shape[len(starts)]
        if isinstance(item, slice):
            places = range(size)[item]
            shape.append(len(places))
        elif -size <= item < size:
            places = range(item % size, item % size + 1)
        else:
            raise ValueError(f"the index {item} is outside an axis of {size}")
        axes.append((len(places), len(starts), places.step if len(places) > 1 else 1))
        starts.append(places.start if places else 0)
    return reshape(_view(x, starts, *axes), shape)


def along(x: Tensor, axis: int, item: int | slice) -> Tensor:
    """x indexed on one axis."""
    return index(x, *[slice(None)] * normalize_axis_index(axis, x.ndim), item)


def flip(x: Tensor, axis: int) -> Tensor:
    return along(x, axis, slice(None, None, -1))


def split(x: Tensor, sizes: int | Sequence[int], axis: int = -1) -> list[Tensor]:
    """Into so many equal parts, or parts of these sizes."""
    sizes = [x.shape[axis] // sizes] * sizes if isinstance(sizes, int) else sizes
    if sum(sizes) != x.shape[axis] or min(sizes) < 0:
        raise ValueError(f"cannot split an axis of {x.shape[axis]} into {list(sizes)}")
    ends = itertools.pairwise([0, *itertools.accumulate(sizes)])
    return [along(x, axis, slice(start, end)) for start, end in ends]


def windows(x: Tensor, axis: int, size: int, step: int = 1, dilation: int = 1) -> Tensor:
    """`axis` comes to count the windows, and a new last axis runs within each."""
    axis = normalize_axis_index(axis, x.ndim)
    if min(size, step, dilation) < 1 or (span := (size - 1) * dilation + 1) > x.shape[axis]:
        raise ValueError(f"a window of {size}, dilated by {dilation}, does not fit {x.shape[axis]}")
    axes = [(n, a, 1) for a, n in enumerate(x.shape)]
    axes[axis] = ((x.shape[axis] - span) // step + 1, axis, min(step, x.shape[axis]))
    return _view(x, [0] * x.ndim, *axes, (size, axis, min(dilation, span)))


def concat(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    parts = [part for part in parts if part.size] or parts
    first, axis = parts[0], normalize_axis_index(axis, parts[0].ndim)
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for part in parts:
        others = (part.ndim, part.shape[:axis], part.shape[axis + 1 :], part.dtype)
        if others != (first.ndim, before, after, first.dtype):
            raise ValueError(f"cannot join {first} and {part} along axis {axis}")
    shape = (*before, sum(part.shape[axis] for part in parts), *after)
    return first if len(parts) == 1 else apply(Concat(axis), parts, (shape, first.dtype))[0]


def stack(parts: Sequence[Tensor], axis: int = 0) -> Tensor:
    axis = normalize_axis_index(axis, parts[0].ndim + 1)
    return concat([index(part, *[slice(None)] * axis, None) for part in parts], axis)


def pad(x: Tensor, widths: Sequence[Sequence[int]], value: Operand = 0) -> Tensor:
    """Add (before, after) copies of one value to each axis. A negative width removes."""
    fill = reshape(constant(value, x.dtype), ())
    for axis, (before, after) in enumerate(widths):
        x = along(x, axis, slice(max(-before, 0), after if after < 0 else None))
        first, last = (
            broadcast_to(fill, (*x.shape[:axis], max(width, 0), *x.shape[axis + 1 :]))
            for width in (before, after)
        )
        x = concat([first, x, last], axis)
    return x


def update(x: Tensor, starts: Sequence[int], values: Tensor, axis: int = 0) -> Tensor:
    """x with the block at the index `starts` replaced by `values`, which has as many axes."""
    if axis == x.ndim:
        return values
    size, start = values.shape[axis], starts[axis]
    before, middle, after = split(x, [start, size, x.shape[axis] - start - size], axis)
    return concat([before, update(middle, starts, values, axis + 1), after], axis)


def take(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    """numpy.take. Constant indices that are evenly spaced become views."""
    axis = normalize_axis_index(axis, x.ndim)
    size, before, after = x.shape[axis], x.shape[:axis], x.shape[axis + 1 :]
    if indices.dtype.kind not in "iu" or (indices.size and not size):
        raise ValueError(f"cannot index {x} by {indices}")
    if indices.value is not None and indices.size:
        given = compact(indices.value)
        if given.min() < -size or given.max() >= size:
            raise ValueError(f"an index is outside an axis of {size}")
        places = np.broadcast_to(given.astype(np.int64) % size, indices.shape)
        if x.value is None and (result := _take_evenly(x, places, axis)):
            return reshape(result, (*before, *indices.shape, *after))
    table = reshape(move_axis(x, axis, 0), (size, math.prod(before + after)))
    (rows,) = apply(
        Take(), [table, reshape(indices, [indices.size])], ((indices.size, table.shape[1]), x.dtype)
    )
    rows = reshape(rows, (indices.size, math.prod(before), math.prod(after)))
    return reshape(transpose(rows, (1, 0, 2)), (*before, *indices.shape, *after))


def _take_evenly(x: Tensor, places: Array, axis: int) -> Tensor | None:
    """One view if `places` is a grid, or a few if it is so many runs."""
    first = int(places.flat[0])
    grid = []
    for at, size in enumerate(places.shape):
        line = np.moveaxis(places, at, -1)[(0,) * (places.ndim - 1)]
        grid.append((size, axis, int(line[min(1, size - 1)]) - first))
    if all((np.diff(compact(places), axis=a) == step).all() for a, (_, _, step) in enumerate(grid)):
        axes = [(n, a, 1) for a, n in enumerate(x.shape)]
        starts = [first * (a == axis) for a in range(x.ndim)]
        return _view(x, starts, *axes[:axis], *grid, *axes[axis + 1 :])
    rest = places.ravel()
    runs: list[Tensor] = []
    while rest.size and len(runs) < _MOST_RUNS:
        steps = np.diff(rest)
        length = 1 + int(np.argmax(np.append(steps != steps[:1], True)))
        run = _take_evenly(x, rest[:length], axis)
        assert run is not None
        runs.append(run)
        rest = rest[length:]
    return None if rest.size else concat(runs, axis)
