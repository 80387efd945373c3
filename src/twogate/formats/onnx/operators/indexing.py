"""Gathering and scattering. Constant indices that form a grid or a box cost no code."""

import math
from typing import Literal

import numpy as np

from twogate.formats.onnx.operators.registry import known, operator, positions, whole
from twogate.graph import moves, ops
from twogate.graph.axes import normalize_axis_index
from twogate.graph.tensor import Tensor, charge, constant

Reduction = Literal["none", "add", "mul", "max", "min"]
_JOINS = {"add": "add", "mul": "multiply", "max": "maximum", "min": "minimum"}


@operator("Gather")
def gather(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return moves.take(x, indices, axis)


def _flat(coordinates: list[Tensor], shape: tuple[int, ...]) -> Tensor:
    """Row-major places in `shape`. Looking each coordinate up checks it, and counts back."""
    flat = constant(0, np.int64)
    for coordinate, size in zip(coordinates, shape, strict=True):
        flat = ops.add(ops.multiply(flat, size), moves.take(positions(size), coordinate))
    return flat


def _element_places(x: Tensor, indices: Tensor, axis: int) -> Tensor:
    axis = normalize_axis_index(axis, x.ndim)
    grid = [positions(size, indices.ndim - 1 - at) for at, size in enumerate(indices.shape)]
    return _flat([*grid[:axis], indices, *grid[axis + 1 :]], x.shape)


def _columns(indices: Tensor) -> list[Tensor]:
    return [moves.along(indices, -1, at) for at in range(indices.shape[-1])]


@operator("GatherElements")
def gather_elements(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
    return moves.take(moves.reshape(x, [x.size]), _element_places(x, indices, axis))


@operator("GatherND")
def gather_nd(x: Tensor, indices: Tensor, batch_dims: int = 0) -> Tensor:
    grid = [positions(x.shape[at], indices.ndim - 2 - at) for at in range(batch_dims)]
    depth = batch_dims + indices.shape[-1]
    rows = moves.reshape(x, (math.prod(x.shape[:depth]), *x.shape[depth:]))
    return moves.take(rows, _flat([*grid, *_columns(indices)], x.shape[:depth]))


@operator("ScatterElements", "Scatter")
def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, axis: int = 0, reduction: Reduction = "none"
) -> Tensor:
    updates = moves.index(updates, *map(slice, indices.shape))
    if indices.value is not None:
        return _scatter(x, x.ndim, _element_places(x, indices, axis), updates, reduction)
    axis = normalize_axis_index(axis, x.ndim)
    reach = [slice(None if at == axis else size) for at, size in enumerate(indices.shape)]
    places = _flat([indices], (x.shape[axis],))
    parts = (moves.move_axis(part, axis, 0) for part in (moves.index(x, *reach), places, updates))
    return moves.update(
        x, [0] * x.ndim, moves.move_axis(_in_turn(*parts, reduction=reduction), 0, axis)
    )


@operator("ScatterND")
def scatter_nd(
    x: Tensor, indices: Tensor, updates: Tensor, reduction: Reduction = "none"
) -> Tensor:
    depth = indices.shape[-1]
    return _scatter(x, depth, _flat(_columns(indices), x.shape[:depth]), updates, reduction)


def _scatter(x: Tensor, depth: int, places: Tensor, updates: Tensor, reduction: str) -> Tensor:
    """`places` count row-major through the first `depth` axes."""
    if not updates.size:
        return x
    outer, inner, count = x.shape[:depth], x.shape[depth:], places.size
    places, updates = moves.reshape(places, [count]), moves.reshape(updates, (count, *inner))
    rows = moves.reshape(x, (math.prod(outer), *inner))
    if (given := places.value) is not None:
        charge((count, depth + 2), 8)
        first, last = (np.array(np.unravel_index(at, outer)) for at in (given[0], given[-1]))
        box = tuple(map(int, last - first + 1))
        if min(box) > 0 and math.prod(box) == count:
            grid = np.indices(box).reshape(depth, -1) + first[:, None]
            if np.array_equal(np.ravel_multi_index(tuple(grid), outer), given):
                old = moves.index(x, *map(slice, first, last + 1))
                new = _joined(reduction, old, moves.reshape(updates, old.shape))
                return moves.update(x, [*map(int, first), *[0] * len(inner)], new)
        if reduction == "none" or len(np.unique(given)) == count:
            sources = known(positions(rows.shape[0]))
            sources[given] = rows.shape[0] + np.arange(count)
            both = moves.concat([rows, _joined(reduction, moves.take(rows, places), updates)])
            return moves.reshape(moves.take(both, constant(sources)), x.shape)
    return moves.reshape(_in_turn(rows, places, updates, reduction=reduction), x.shape)


def _joined(reduction: str, old: Tensor, new: Tensor) -> Tensor:
    return new if reduction == "none" else ops.pointwise(_JOINS[reduction], old, new)


def _in_turn(rows: Tensor, places: Tensor, updates: Tensor, *, reduction: str) -> Tensor:
    """Write one row of `updates` after another, at places that may depend on the data."""
    every = positions(rows.shape[0], rows.ndim - 1)

    def write(old: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        return [ops.where(ops.equal(every, row[0]), _joined(reduction, old[0], row[1]), old[0])], []

    return ops.loop(places.shape[0], write, [rows], [places, updates])[0][0]


@operator("OneHot")
def one_hot(indices: Tensor, depth: Tensor, values: Tensor, axis: int = -1) -> Tensor:
    size, given = whole(depth), moves.index(ops.cast(indices, np.int64), ..., None)
    hot = ops.equal(ops.where(ops.less(given, 0), ops.add(given, size), given), positions(size))
    return moves.move_axis(ops.where(hot, moves.index(values, 1), moves.index(values, 0)), -1, axis)


@operator("ReverseSequence")
def reverse_sequence(
    x: Tensor, lengths: Tensor, batch_axis: Literal[0, 1] = 1, time_axis: Literal[0, 1] = 0
) -> Tensor:
    steps = x.shape[time_axis]
    if lengths.value is not None and (lengths.value == steps).all():
        return moves.flip(x, time_axis)
    time, ends = positions(steps, 1 - time_axis), moves.reshape(lengths, [-1] + [1] * time_axis)
    source = ops.where(ops.less(time, ends), ops.subtract(ops.subtract(ends, 1), time), time)
    batch = positions(x.shape[batch_axis], time_axis)
    places = _flat([batch, source] if time_axis else [source, batch], x.shape[:2])
    return moves.take(moves.reshape(x, (math.prod(x.shape[:2]), *x.shape[2:])), places)


@operator("Compress")
def compress(x: Tensor, condition: Tensor, axis: int | None = None) -> Tensor:
    charge(condition.shape, 8)
    kept = constant(np.flatnonzero(known(condition)))
    return (
        moves.take(moves.reshape(x, [x.size]), kept) if axis is None else moves.take(x, kept, axis)
    )


@operator("NonZero")
def non_zero(x: Tensor) -> Tensor:
    charge((x.ndim, *x.shape), 8)
    return constant(np.argwhere(known(x)).T, np.int64)
