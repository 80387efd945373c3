"""Constants, shapes, and operators that only rearrange."""

import math
from typing import TYPE_CHECKING, Literal

import numpy as np

from twogate.formats.onnx.operators.registry import (
    Ints,
    dtype_of,
    ints,
    known,
    operator,
    operators,
    positions,
)
from twogate.graph import moves, ops
from twogate.graph.axes import normalize_axis_tuple
from twogate.graph.tensor import Operand, Tensor, constant, full

if TYPE_CHECKING:
    from twogate.formats.onnx.blocks import Step

operators(
    Shape=lambda x, start=0, end=None: constant(x.shape[start:end], np.int64),
    Size=lambda x: constant(x.size, np.int64),
    Transpose=lambda x, perm=None: moves.transpose(x, perm),
    Concat=lambda *parts, axis: moves.concat(parts, axis),
)


@operator("Constant")
def constant_(
    value: Tensor | None = None,
    value_float: float | None = None,
    value_floats: list[float] | None = None,
    value_int: int | None = None,
    value_ints: list[int] | None = None,
) -> Tensor:
    reals, wholes = (value_float, value_floats), (value_int, value_ints)
    (only,) = [
        *([value] if value else []),
        *(constant(given, np.float32) for given in reals if given is not None),
        *(constant(given, np.int64) for given in wholes if given is not None),
    ]
    return only


@operator("ConstantOfShape")
def constant_of_shape(shape: Tensor, value: Tensor | None = None) -> Tensor:
    return (
        full(ints(shape), known(value).reshape(()), value.dtype) if value else full(ints(shape), 0)
    )


@operator("Range")
def range_(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = 1) -> Tensor:
    first, end, step = (known(x).item() for x in (start, limit, delta))
    real = start.dtype.kind == "f"
    count = max(math.ceil((end - first) / step) if real else -((first - end) // step), 0)
    return constant(first + known(positions(count)) * step, start.dtype)


@operator("EyeLike")
def eye_like(x: Tensor, dtype: int = 0, k: int = 0) -> Tensor:
    rows, columns = x.shape
    ones = ops.equal(ops.add(positions(rows, 1), k), positions(columns))
    return ops.cast(ones, dtype_of(dtype) if dtype else x.dtype)


@operator("Reshape")
def reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    sizes = enumerate(ints(shape))
    return moves.reshape(x, [size if size or allowzero else x.shape[at] for at, size in sizes])


@operator("Flatten")
def flatten(x: Tensor, axis: int = 1) -> Tensor:
    if abs(axis) > x.ndim:
        raise ValueError(f"it has no axis {axis}")
    return moves.reshape(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@operator("Squeeze")
def squeeze(x: Tensor, axes: Ints | None = None) -> Tensor:
    ones = [axis for axis, size in enumerate(x.shape) if size == 1]
    dropped = normalize_axis_tuple(ints(axes), x.ndim, allow_duplicate=True) or ones
    if not set(dropped) <= set(ones):
        raise ValueError(f"the axes {ints(axes)} must have one element")
    return moves.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in dropped])


@operator("Unsqueeze")
def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    shape = list(x.shape)
    for axis in sorted(normalize_axis_tuple(ints(axes), x.ndim + len(ints(axes)))):
        shape.insert(axis, 1)
    return moves.reshape(x, shape)


@operator("Expand")
def expand(x: Tensor, shape: Tensor) -> Tensor:
    return moves.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(ints(shape))))


def repeat(x: Tensor, axis: int, times: int, each: bool = False) -> Tensor:
    """The whole of an axis so many times, or `each` of its elements."""
    before, after = x.shape[: axis + each], x.shape[axis + each :]
    copies = moves.broadcast_to(moves.reshape(x, (*before, 1, *after)), (*before, times, *after))
    return moves.reshape(copies, (*x.shape[:axis], x.shape[axis] * times, *x.shape[axis + 1 :]))


@operator("Tile")
def tile(x: Tensor, repeats: Tensor) -> Tensor:
    for axis, times in zip(range(x.ndim), ints(repeats), strict=True):
        x = repeat(x, axis, times)
    return x


@operator("Slice")
def slice_(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    firsts = ints(starts)
    chosen = normalize_axis_tuple(ints(axes) or range(len(firsts)), x.ndim)
    items = [slice(None)] * x.ndim
    for axis, start, end, step in zip(
        chosen, firsts, ints(ends), ints(steps) or [1] * len(firsts), strict=True
    ):
        items[axis] = slice(max(start, -x.shape[axis]), end, step)  # even backwards, it starts at 0
    return moves.index(x, *items)


@operator("Split")
def split_(
    x: Tensor, split: Ints | None = None, *, axis: int = 0, num_outputs: int = 0, step: "Step"
) -> tuple[Tensor, ...]:
    count, size = len(step.outputs), x.shape[axis]
    each = -(-size // count)
    sizes = ints(split) or [max(min(each, size - part * each), 0) for part in range(count)]
    if len(sizes) != count or num_outputs not in (0, count):
        raise ValueError(f"it has {count} outputs for {num_outputs or len(sizes)} parts")
    return tuple(moves.split(x, sizes, axis))


@operator("Pad")
def pad(
    x: Tensor,
    pads: Ints,
    value: Operand | None = None,
    axes: Ints | None = None,
    mode: Literal["constant", "reflect", "edge", "wrap"] = "constant",
) -> Tensor:
    chosen = range(x.ndim) if axes is None else normalize_axis_tuple(ints(axes), x.ndim)
    given, widths = ints(pads), [(0, 0)] * x.ndim
    for axis, *pair in zip(chosen, given[: len(chosen)], given[len(chosen) :], strict=True):
        widths[axis] = (pair[0], pair[1])
    cuts = [(min(before, 0), min(after, 0)) for before, after in widths]
    if mode == "constant":
        fill = 0 if value is None or not constant(value).size else value
        if any(size + sum(cut) < 0 for size, cut in zip(x.shape, cuts, strict=True)):
            x, widths = moves.pad(x, np.subtract(widths, cuts).tolist(), fill), cuts  # cut padding
        return moves.pad(x, widths, fill)
    x = moves.pad(x, cuts)
    for axis, (before, after) in enumerate(widths):
        first = moves.flip(_beyond(moves.flip(x, axis), axis, max(before, 0), mode), axis)
        x = moves.concat([first, x, _beyond(x, axis, max(after, 0), mode)], axis)
    return x


def _beyond(x: Tensor, axis: int, width: int, mode: str) -> Tensor:
    """The `width` elements that follow the end of an axis."""
    if not width:
        return moves.along(x, axis, slice(0))
    if mode == "edge" or x.shape[axis] == 1:
        period = moves.along(x, axis, slice(-1, None))
    elif mode == "wrap":
        period = x
    else:
        period = moves.along(x, axis, slice(-2, None, -1))
        if width > period.shape[axis]:
            period = moves.concat([period, moves.along(x, axis, slice(1, None))], axis)
    return moves.along(repeat(period, axis, -(-width // period.shape[axis])), axis, slice(width))


@operator("DepthToSpace")
def depth_to_space(x: Tensor, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, _, height, width), n = x.shape, blocksize
    depth, order = ((n, n, -1), (3, 4, 1, 5, 2)) if mode == "DCR" else ((-1, n, n), (1, 4, 2, 5, 3))
    x = moves.transpose(moves.reshape(x, (batch, *depth, height, width)), (0, *order))
    return moves.reshape(x, (batch, -1, height * n, width * n))


@operator("SpaceToDepth")
def space_to_depth(x: Tensor, blocksize: int, mode: Literal["DCR", "CRD"] = "DCR") -> Tensor:
    (batch, channels, height, width), n = x.shape, blocksize
    x = moves.reshape(x, (batch, channels, height // n, n, width // n, n))
    x = moves.transpose(x, (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4))
    return moves.reshape(x, (batch, -1, height // n, width // n))


@operator("Trilu")
def trilu(x: Tensor, k: Tensor | None = None, upper: int = 1) -> Tensor:
    rows, columns = positions(x.shape[-2], 1), positions(x.shape[-1])
    diagonal = ops.add(rows, k) if k else rows
    return ops.where(ops.less(columns, diagonal) if upper else ops.less(diagonal, columns), 0, x)
