"""Narrow products and tables, in the primitives that C has kernels for."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix
from twogate.graph import moves, ops
from twogate.graph.primitives import MatMul, NarrowProduct, NarrowTake, Primitive, Take
from twogate.graph.tensor import Node, Tensor, apply, constant

_WHOLE = 1.5 * 2**23  # adding it rounds to a whole number, and leaves that in the low bits
_LEAST_BYTES = 256  # of a matrix. A smaller one multiplies whole numbers as floats, just as exactly
_LEAST_OUTPUTS = 6  # and so does one that would be mostly padding


@dataclass(frozen=True, eq=False)
class Bytes(Primitive):
    """(M, K) times the transpose of int8 `weights`. The input is -127 to 127, plus `_WHOLE`."""

    weights: Array

    def run(self, *inputs: Array) -> tuple[Array, ...]:
        return (((inputs[0].astype(np.float64) - _WHOLE) @ self.weights.T).astype(np.float32),)


def spelled_out(node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
    """A rule for `rewritten`. The arithmetic is that of `NarrowMatrix.reference_product`."""
    (y, *_), x = node.outputs, inputs[0]
    match node.primitive:
        case NarrowTake(table):
            values, scales = _stored(table)
            (rows,) = apply(Take(), [constant(values), x], (y.shape, y.dtype))
            if scales is not None:
                rows = ops.multiply(rows, moves.take(constant(scales[:, None]), x))
            return [rows]
        case NarrowProduct(matrix):
            values, scales = _stored(matrix)
            if scales is not None:
                return [ops.multiply(_whole_product(x, values), scales)]
            rounds = matrix.precision == "bfloat16"
            return [_product(ops.pointwise("bfloat16", x) if rounds else x, values)]
    return None


def _stored(matrix: NarrowMatrix) -> tuple[Array, Array | None]:
    values, scales = matrix.stored()
    return values.view(ml_dtypes.bfloat16) if matrix.precision == "bfloat16" else values, scales


def _product(x: Tensor, values: Array) -> Tensor:
    """In floats, with each weight widened as it is loaded."""
    operands = [moves.index(x, None), constant(values.T[None])]
    return moves.index(apply(MatMul(), operands, ((1, x.shape[0], len(values)), x.dtype))[0], 0)


def _whole_product(x: Tensor, values: Array) -> Tensor:
    largest = ops.reduce("maximum", ops.pointwise("abs", x), 1, keepdims=True)
    scaled = ops.multiply(x, ops.where(ops.less(largest, 1e-30), 0, ops.divide(127, largest)))
    if values.size < _LEAST_BYTES or len(values) < _LEAST_OUTPUTS:
        sums = _product(ops.pointwise("round", scaled), values)
    else:
        shape = (x.shape[0], len(values))
        (sums,) = apply(Bytes(values), [ops.add(scaled, _WHOLE)], (shape, x.dtype))
    return ops.multiply(sums, ops.divide(largest, 127))
