"""Convolutions, pooling and norms."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from twogate.formats.onnx.operators.pointwise import sqrt
from twogate.formats.onnx.operators.reductions import largest, norm, total
from twogate.formats.onnx.operators.registry import known, operator, operators, positions
from twogate.graph import moves, nn, ops
from twogate.graph.tensor import Tensor, compact, constant

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Sizes = Sequence[int]
_MOST_DIVISORS = 64  # kept as a table along an axis of a pool
_MOST_MEAN = 8  # in standard deviations, for a batch norm's mean to be folded into its bias


def _per_channel(values: Tensor, x: Tensor) -> Tensor:
    return moves.reshape(values, (*values.shape, *[1] * (x.ndim - 1 - values.ndim)))


def _pairs(pads: Sizes, rank: int) -> list[tuple[int, int]]:
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def _halves(width: int, more_after: bool) -> tuple[int, int]:
    return (width // 2, width - width // 2) if more_after else (width - width // 2, width // 2)


class _Windows:
    """Where a kernel's windows lie along the spatial axes of x."""

    def __init__(
        self, x: Tensor, kernel: Sizes, strides: Sizes, dilations: Sizes, pads: Sizes, auto_pad: str
    ) -> None:
        self.sizes, self.kernel, ones = x.shape[2:], kernel, [1] * len(kernel)
        self.strides, self.dilations = strides or ones, dilations or ones
        if len(kernel) != len(self.sizes) or min(*kernel, *self.strides, *self.dilations) < 1:
            raise ValueError(f"a kernel of {tuple(kernel)} with strides {strides} does not fit")
        self.spans = [(k - 1) * d + 1 for k, d in zip(kernel, self.dilations, strict=True)]
        self.pads = _pairs(() if auto_pad == "VALID" else pads, len(kernel))
        if auto_pad.startswith("SAME"):
            self.pads = [
                _halves(max((size - 1) // step * step + span - size, 0), auto_pad == "SAME_UPPER")
                for size, step, span in zip(self.sizes, self.strides, self.spans, strict=True)
            ]
        self.axes = range(-len(kernel), 0)  # those within a window, in what `pooled` gives

    def pooled(self, x: Tensor, fill: float, ceil_mode: int) -> Tensor:
        widths = [(0, 0), (0, 0)]
        for size, step, span, (before, after) in zip(
            self.sizes, self.strides, self.spans, self.pads, strict=True
        ):
            if ceil_mode:  # one more window, unless it would begin in the padding
                last = -((span - before - size - after) // step) * step
                after = last - step * (last >= before + size) + span - before - size
            widths.append((before, after))
        return nn.patches(moves.pad(x, widths, fill), self.kernel, self.strides, self.dilations)


@operator("Conv")
def conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    at = _Windows(x, weight.shape[2:], strides, dilations, pads, auto_pad)
    y = nn.conv(x, weight, at.strides, at.pads, at.dilations, group)
    return ops.add(y, _per_channel(bias, y)) if bias else y


@operator("ConvTranspose")
def conv_transpose(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    auto_pad: AutoPad = "NOTSET",
    dilations: Sizes = (),
    group: int = 1,
    kernel_shape: Sizes = (),
    output_padding: Sizes = (),
    output_shape: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    at, cuts = _Windows(x, weight.shape[2:], strides, dilations, pads, auto_pad), []
    for axis, (before, after) in zip(at.axes, at.pads, strict=True):
        size, step = at.sizes[axis], at.strides[axis]
        extra = output_padding[axis] if output_padding else 0
        if output_shape or auto_pad.startswith("SAME"):
            wanted = output_shape[axis] if output_shape else size * step
            excess = (size - 1) * step + at.spans[axis] + extra - wanted
            before, after = _halves(max(excess, 0), auto_pad == "SAME_UPPER")
            after += min(excess, 0) if output_shape else 0
        cuts.append((before, after - extra))
    y = nn.conv_transpose(x, weight, at.strides, cuts, at.dilations, group)
    return ops.add(y, _per_channel(bias, y)) if bias else y


@operator("MaxPool")
def max_pool(
    x: Tensor,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    storage_order: int = 0,
    strides: Sizes = (),
) -> Tensor:
    at = _Windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    least = -math.inf if x.dtype.kind == "f" else np.iinfo(x.dtype).min
    return largest(at.pooled(x, least, ceil_mode), at.axes)


@operator("LpPool")
def lp_pool(
    x: Tensor,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    dilations: Sizes = (),
    p: int = 2,
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    at = _Windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    return norm(at.pooled(x, 0, ceil_mode), at.axes, False, p)


@operator("AveragePool")
def average_pool(
    x: Tensor,
    kernel_shape: Sizes,
    auto_pad: AutoPad = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    at = _Windows(x, kernel_shape, strides, dilations, pads, auto_pad)
    y = total(at.pooled(x, 0, ceil_mode), at.axes)
    divisor = constant(1, y.dtype)
    for axis in at.axes:
        (before, after), size, dilation = at.pads[axis], at.sizes[axis], at.dilations[axis]
        low, high = (-before, size + after) if count_include_pad else (0, size)
        starts = known(positions(y.shape[axis])) * at.strides[axis] - before
        first, end = (np.clip(-((starts - n) // dilation), 0, at.kernel[axis]) for n in (low, high))
        counts = np.maximum(end - first, 1)
        edges = [0, *(np.flatnonzero(np.diff(counts)) + 1).tolist(), len(counts)]
        if len(edges) == 2:
            divisor = ops.multiply(divisor, counts[0])
        elif len(counts) <= _MOST_DIVISORS or len(edges) > _MOST_DIVISORS:
            divisor = ops.multiply(divisor, counts.reshape(-1, *[1] * (-1 - axis)))
        else:  # only the ends differ, and a table would grow with the length
            runs = [(slice(a, b), counts[a]) for a, b in itertools.pairwise(edges)]
            y = moves.concat([ops.divide(moves.along(y, axis, run), n) for run, n in runs], axis)
    return ops.divide(y, divisor)


operators(
    GlobalAveragePool=lambda x: ops.mean(x, range(2, x.ndim), True),
    GlobalMaxPool=lambda x: largest(x, range(2, x.ndim), True),
    GlobalLpPool=lambda x, p=2: norm(x, range(2, x.ndim), True, p),
)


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
    parts = [_per_channel(part, x) for part in (scale, bias, mean, variance)]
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
    return moves.reshape(_affine(y, _per_channel(scale, y), _per_channel(bias, y)), x.shape)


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
    squares = moves.pad(ops.multiply(x, x), [(0, 0), _halves(size - 1, more_after=True)])
    nearby = total(moves.windows(squares, 1, size), -1)
    return ops.divide(x, ops.power(ops.add(ops.multiply(nearby, alpha / size), bias), beta))
