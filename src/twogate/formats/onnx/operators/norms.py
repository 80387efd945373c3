"""Batch, layer, group and other norms."""

from typing import Literal

import numpy as np

from twogate.formats.onnx.operators.convolutions import halves, per_channel
from twogate.formats.onnx.operators.pointwise import sqrt
from twogate.formats.onnx.operators.reductions import norm, total
from twogate.formats.onnx.operators.registry import known, operator
from twogate.graph import moves, ops
from twogate.graph.axes import normalize_axis_index
from twogate.graph.tensor import Tensor, compact

_MOST_MEAN = 8  # in standard deviations, for a batch norm's mean to be folded into its bias


@operator("BatchNormalization")
def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: Literal[0] = 0,
) -> Tensor:
    parts = [per_channel(part, x) for part in (scale, bias, mean, variance)]
    stored = all(part.value is not None for part in parts)
    scale, bias, mean, variance = (ops.cast(p, np.float64 if stored else x.dtype) for p in parts)
    spread = sqrt(ops.add(variance, epsilon))
    scale = ops.divide(scale, spread)
    if stored and (np.abs(compact(known(ops.divide(mean, spread)))) <= _MOST_MEAN).all():
        bias = ops.subtract(bias, ops.multiply(mean, scale))
    else:
        x = ops.subtract(x, ops.cast(mean, x.dtype))
    return _affine(x, scale, bias)


def _affine(x: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    y = ops.multiply(x, ops.cast(scale, x.dtype))
    return ops.add(y, ops.cast(bias, x.dtype)) if bias else y


def _normalised(
    x: Tensor, first: int, epsilon: float, centred: bool = True
) -> tuple[Tensor, Tensor, Tensor]:
    """x normalised over the axes from `first` on, their mean, and the reciprocal of the spread."""
    axes = range(normalize_axis_index(first, x.ndim), x.ndim)
    mean = ops.mean(x, axes, True)
    x = ops.subtract(x, mean) if centred else x
    inverse = ops.divide(1, sqrt(ops.add(ops.mean(ops.multiply(x, x), axes, True), epsilon)))
    return ops.multiply(x, inverse), mean, inverse


@operator("LayerNormalization")
def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> tuple[Tensor, Tensor, Tensor]:
    y, mean, inverse = _normalised(x, axis, epsilon)
    return _affine(y, scale, bias), mean, inverse


@operator("RMSNormalization")
def rms_norm(
    x: Tensor, scale: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return _affine(_normalised(x, axis, epsilon, centred=False)[0], scale, None)


@operator("GroupNormalization")
def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Opset 18 has a scale for each group, and later ones for each channel."""
    y = _normalised(moves.reshape(x, (x.shape[0], num_groups, -1)), 2, epsilon)[0]
    y = moves.reshape(y, (x.shape[0], scale.size, -1))
    return moves.reshape(_affine(y, per_channel(scale, y), per_channel(bias, y)), x.shape)


@operator("InstanceNormalization")
def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, epsilon: float = 1e-5) -> Tensor:
    return group_norm(x, scale, bias, x.shape[1], epsilon)


@operator("LpNormalization")
def lp_norm(x: Tensor, axis: int = -1, p: Literal[1, 2] = 2) -> Tensor:
    length = norm(x, axis, True, p)
    return ops.divide(x, ops.where(ops.equal(length, 0), 1, length))


@operator("LRN")
def local_response_norm(
    x: Tensor, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = moves.pad(ops.multiply(x, x), [(0, 0), halves(size - 1, more_after=True)])
    nearby = total(moves.windows(squares, 1, size), -1)
    return ops.divide(x, ops.power(ops.add(ops.multiply(nearby, alpha / size), bias), beta))
