"""Quantised numbers, which are computed with as floats."""

from typing import Literal

import numpy as np

from twogate.errors import ConversionError
from twogate.formats.onnx.operators.registry import dtype_of, operator
from twogate.formats.onnx.operators.shapes import repeat
from twogate.graph import moves, ops
from twogate.graph.axes import normalize_axis_index
from twogate.graph.tensor import Tensor


def _spread(values: Tensor, x: Tensor, axis: int, block_size: int) -> Tensor:
    """Scales or zero points as floats that broadcast with x."""
    values = ops.cast(values, np.float32)
    if values.size == 1:
        return moves.reshape(values, ())
    axis = normalize_axis_index(axis, x.ndim)
    if block_size:
        return moves.along(repeat(values, axis, block_size, each=True), axis, slice(x.shape[axis]))
    return moves.reshape(values, (-1, *[1] * (x.ndim - 1 - axis)))


@operator("DequantizeLinear")
def dequantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
) -> Tensor:
    y = ops.cast(x, np.float32)
    y = ops.subtract(y, _spread(zero, x, axis, block_size)) if zero else y
    return ops.multiply(y, _spread(scale, x, axis, block_size))


@operator("QuantizeLinear")
def quantize(
    x: Tensor,
    scale: Tensor,
    zero: Tensor | None = None,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: Literal[0, 1] = 0,
    saturate: int = 1,
) -> Tensor:
    dtype = zero.dtype if zero else dtype_of(output_dtype) if output_dtype else np.dtype(np.uint8)
    if dtype.kind not in "iu":
        raise ConversionError(f"it quantises to the type {dtype}, and only integers are taken")
    y = ops.divide(ops.cast(x, np.float32), _spread(scale, x, axis, block_size))
    y = ops.pointwise("round", y)
    y = ops.add(y, _spread(zero, x, axis, block_size)) if zero else y
    limits = np.iinfo(dtype.str)
    return ops.cast(ops.minimum(ops.maximum(y, limits.min), limits.max), dtype)
