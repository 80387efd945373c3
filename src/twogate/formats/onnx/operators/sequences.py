"""ONNX's sequences: lists of tensors whose length is known while tracing."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twogate.formats.onnx.operators.registry import ints, operator, operators, whole
from twogate.graph import moves
from twogate.graph.axes import normalize_axis_index
from twogate.graph.tensor import Tensor, charge, constant

_PART_BYTES = 2048  # about what a tensor and its nodes take


class Rows(Sequence[Tensor]):
    """A sequence that is the rows of one tensor, so that a loop can read or write it in turns."""

    def __init__(self, stack: Tensor) -> None:
        self.stack = stack

    def __len__(self) -> int:
        return self.stack.shape[0]

    def __getitem__(self, at: Any) -> Any:
        places = range(len(self))[at]
        if isinstance(places, range):
            return [self[place] for place in places]
        charge((), _PART_BYTES)
        return moves.index(self.stack, places)


operators(
    SequenceEmpty=lambda dtype=0: [],
    SequenceConstruct=lambda *parts: list(parts),
    SequenceLength=lambda parts: constant(len(parts), np.int64),
)


@operator("SequenceAt")
def sequence_at(parts: Sequence[Tensor], position: Tensor) -> Tensor:
    if isinstance(parts, Rows):
        return moves.take(parts.stack, moves.reshape(position, ()))
    return parts[whole(position)]


@operator("SequenceInsert")
def insert(parts: Sequence[Tensor], x: Tensor, position: Tensor | None = None) -> list[Tensor]:
    at = whole(position) if position else len(parts)
    if abs(at) > len(parts):
        raise ValueError(f"a sequence of {len(parts)} has no position {at}")
    charge((len(parts),), 1)
    return [*parts[:at], x, *parts[at:]]


@operator("SequenceErase")
def erase(parts: Sequence[Tensor], position: Tensor | None = None) -> list[Tensor]:
    at = range(len(parts))[whole(position) if position else -1]
    charge((len(parts),), 8)
    return [*parts[:at], *parts[at + 1 :]]


@operator("SplitToSequence")
def split_to_sequence(
    x: Tensor, split: Tensor | None = None, axis: int = 0, keepdims: int = 1
) -> Sequence[Tensor]:
    if split and split.ndim:
        charge(split.shape, _PART_BYTES)
        return moves.split(x, ints(split), axis)
    each, axis = whole(split) if split else 1, normalize_axis_index(axis, x.ndim)
    count, rest = divmod(x.shape[axis], each)
    if rest:
        charge((count,), _PART_BYTES)
        return moves.split(x, [each] * count + [rest], axis)
    # PyTorch writes unbind as a split of 1 without keepdims, and ONNX Runtime drops the axis.
    part = [each] if keepdims or each > 1 else []
    x = moves.reshape(x, (*x.shape[:axis], count, *part, *x.shape[axis + 1 :]))
    return Rows(moves.move_axis(x, axis, 0))


@operator("ConcatFromSequence")
def concat_from_sequence(parts: Sequence[Tensor], axis: int, new_axis: int = 0) -> Tensor:
    if not isinstance(parts, Rows):
        charge((len(parts),), _PART_BYTES)
        return moves.stack(parts, axis) if new_axis else moves.concat(parts, axis)
    axis = normalize_axis_index(axis, parts.stack.ndim - 1 + new_axis)
    y = moves.move_axis(parts.stack, 0, axis)
    return y if new_axis else moves.reshape(y, (*y.shape[:axis], -1, *y.shape[axis + 2 :]))
