"""Recurrent nodes spelled out as loops of products and pointwise functions."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.layers import cell_of, precision_of, weights_of
from twogate.core.narrow import NarrowMatrix
from twogate.core.specs import PARAMETERS
from twogate.core.weights import Weights
from twogate.graph import moves, nn, ops
from twogate.graph.primitives import Recur
from twogate.graph.tensor import Tensor

_FADED = 1e-12  # a smaller state becomes zero, before it or its square turns subnormal
_MOST_SIDE_BY_SIDE = 32  # units up to which a step waits on itself, so that siblings come free
_VECTOR = 8  # smaller cells share a vector, through block-diagonal weights
_MOST_HOISTED = 2**13  # values of the input product that may be held, if x itself is smaller


class _Direction(NamedTuple):
    """One direction of one node, with time running forward."""

    weights: Weights
    x: Tensor  # (time, batch, features)
    state: list[Tensor]  # each (batch, size)
    mask: Tensor | None  # (time, batch)
    reverse: bool


def sibling_key(recur: Recur, x: Tensor) -> object | None:
    """Independent nodes with one key run faster in one loop. None for a node that would not."""
    layer = recur.layer
    if x.shape[0] == 1 or layer.hidden_size > _MOST_SIDE_BY_SIDE or recur.masked:
        return None
    if precision_of(layer):  # a narrow product takes one matrix
        return None
    shapes = tuple(None if a is None else a.shape for a in weights_of(layer)[0][0])
    return x.shape, shapes, cell_of(layer).kernel[:3]


def spell_out(nodes: Sequence[tuple[Recur, Sequence[Tensor]]]) -> list[list[Tensor]]:
    """The outputs of each node, which is given with its inputs. Several must be siblings."""
    each = [_directions(recur, inputs) for recur, inputs in nodes]
    (recur, inputs), *_ = nodes
    directions = [direction for own in each for direction in own]
    groups = [directions] if sibling_key(recur, inputs[0]) else [[d] for d in directions]
    results = (result for group in groups for result in _run(cell_of(recur.layer), group))
    outputs = []
    for own in each:
        ys, *states = zip(*(next(results) for _ in own), strict=True)
        outputs.append([moves.concat(ys, -1), *map(moves.stack, states)])
    return outputs


def _directions(recur: Recur, inputs: Sequence[Tensor]) -> list[_Direction]:
    x, *state = inputs
    mask = state.pop() if recur.masked else None
    directions = []
    for at, weights in enumerate(weights_of(recur.layer)[0]):
        own = [moves.index(part, at) for part in state]
        if at or recur.layer.reverse:
            flipped = mask and moves.flip(mask, 0)
            directions.append(_Direction(weights, moves.flip(x, 0), own, flipped, True))
        else:
            directions.append(_Direction(weights, x, own, mask, False))
    return directions


def _run(cell: Cell, directions: Sequence[_Direction]) -> list[list[Tensor]]:
    """Each direction's y and final states. Tensors here lead with an axis of D packs of them."""
    first, count = directions[0], len(directions)
    outputs = first.weights.weight_ih.shape[0]
    units = outputs // len(cell.gates)
    most = 1 if cell.layer_norm else max(_VECTOR // units, 1)  # a norm would mix a pack's units
    share = max(n for n in range(1, most + 1) if not count % n)
    packs = [directions[at : at + share] for at in range(0, count, share)]
    weights = _packed([[d.weights for d in pack] for pack in packs], len(cell.gates))
    x = moves.stack([moves.concat([d.x for d in pack], -1) for pack in packs])
    state = [
        moves.stack([moves.concat([d.state[part] for d in pack], -1) for pack in packs])
        for part in range(cell.state_count)
    ]
    _, time, batch, features = x.shape
    hoisted = x.size // features * share * outputs <= max(_MOST_HOISTED, 4 * x.size)
    if hoisted:
        rows = moves.reshape(x, (len(packs), time * batch, features))
        x = moves.reshape(cell.from_input(_OPS, weights, _Value(rows)).tensor, (*x.shape[:3], -1))

    def body(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        from_x = _Value(rows[0]) if hoisted else cell.from_input(_OPS, weights, _Value(rows[0]))
        results = cell.step(_OPS, weights, from_x, [*map(_Value, state)])
        after = [ops.pointwise("flush", part.tensor, _FADED) for part in cell.state_of(results)]
        if first.mask is None:
            return after, after[:1]
        real = moves.index(rows[1], ..., None)
        kept = [ops.where(real, new, old) for new, old in zip(after, state, strict=True)]
        return kept, [ops.where(real, after[0], 0)]

    scanned = [moves.move_axis(x, 1, 0), *([first.mask] if first.mask else [])]
    final, (y,) = ops.loop(time, body, state, scanned)
    results = []
    for at, direction in enumerate(directions):
        pack, place = divmod(at, share)
        own, *states = (
            moves.split(moves.along(joined, -3, pack), share)[place] for joined in (y, *final)
        )
        results.append([moves.flip(own, 0) if direction.reverse else own, *states])
    return results


def _packed(packs: Sequence[Sequence[Weights]], gates: int) -> Weights:
    """Matrices (D, inputs, gates * units) and vectors (D, 1, gates * units), a pack as one cell."""

    def joined(arrays: Sequence[Array], blocks: int) -> Array:
        parts = np.stack([a.reshape(blocks, len(a) // blocks, -1) for a in arrays], axis=1)
        if arrays[0].ndim == 2:
            parts = parts[:, :, :, None] * np.eye(len(arrays), dtype=parts.dtype)[:, None, :, None]
        return parts.reshape(len(arrays) * len(arrays[0]), -1).T

    def field(name: str) -> Array | NarrowMatrix | None:
        if (alone := getattr(packs[0][0], name)) is None or isinstance(alone, NarrowMatrix):
            return alone
        blocks = gates if PARAMETERS[name].axes[0] == "rows" else 1
        return np.stack([joined([getattr(w, name) for w in pack], blocks) for pack in packs])

    return Weights._make(map(field, Weights._fields))


@dataclass(frozen=True)
class _Value:
    """A tensor with the operators that a cell's step uses."""

    tensor: Tensor

    @property
    def shape(self) -> tuple[int, ...]:
        return self.tensor.shape

    def __add__(self, other: Any) -> "_Value":
        return _pointwise("add", self, other)

    def __mul__(self, other: Any) -> "_Value":
        return _pointwise("multiply", self, other)

    def __rsub__(self, other: float) -> "_Value":
        return _pointwise("subtract", other, self)

    def __lt__(self, other: float) -> "_Value":
        return _pointwise("less", self, other)


def _pointwise(function: str, *operands: Any) -> _Value:
    tensors = (x.tensor if isinstance(x, _Value) else x for x in operands)
    return _Value(ops.pointwise(function, *tensors))


class _GraphOps:
    """The namespace of a cell's step, for weights as `_packed` gives them."""

    def linear(self, x: _Value, weight: Any, bias: Any = None, rows: slice | None = None) -> _Value:
        if isinstance(weight, NarrowMatrix):
            y = _Value(ops.linear(x.tensor, weight[rows] if rows else weight))
        else:
            y = _Value(ops.matmul(x.tensor, weight[..., rows or slice(None)]))
        return y if bias is None else y + bias[..., rows or slice(None)]

    def split(self, x: _Value, sizes: Sequence[int]) -> list[_Value]:
        spans = zip(sizes, accumulate(sizes), strict=True)
        return [_Value(moves.along(x.tensor, -1, slice(end - size, end))) for size, end in spans]

    def where(self, condition: _Value, then: _Value, otherwise: _Value) -> _Value:
        return _Value(ops.where(condition.tensor, then.tensor, otherwise.tensor))

    def sigmoid(self, x: _Value) -> _Value:
        return _pointwise("gate", x)

    def hard_sigmoid(self, x: _Value, slope: float) -> _Value:
        return _Value(nn.hard_sigmoid(x.tensor, slope))

    def tanh(self, x: _Value) -> _Value:
        return _pointwise("tanh", x)

    def relu(self, x: _Value) -> _Value:
        return _Value(nn.relu(x.tensor))

    def standardise(self, x: _Value, epsilon: float) -> _Value:
        centred = _pointwise("subtract", x, ops.mean(x.tensor, -1, keepdims=True))
        variance = _Value(ops.mean((centred * centred).tensor, -1, keepdims=True))
        return centred * _pointwise("divide", 1, _pointwise("sqrt", variance + epsilon))


_OPS = _GraphOps()
