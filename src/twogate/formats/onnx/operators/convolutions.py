"""Convolutions and pooling."""

import itertools
import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from twogate.errors import ConversionError
from twogate.formats.onnx.operators.reductions import largest, norm, total
from twogate.formats.onnx.operators.registry import ints, known, operator, operators, positions
from twogate.graph import moves, nn, ops
from twogate.graph.tensor import Tensor, constant, placeholder

AutoPad = Literal["NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", ""]
Sizes = Sequence[int]
_MOST_DIVISORS = 64  # kept as a table along an axis of a pool


def per_channel(values: Tensor, x: Tensor) -> Tensor:
    return moves.reshape(values, (*values.shape, *[1] * (x.ndim - 1 - values.ndim)))


def _pairs(pads: Sizes, rank: int) -> list[tuple[int, int]]:
    return list(zip(pads[:rank], pads[rank:], strict=True)) if pads else [(0, 0)] * rank


def halves(width: int, more_after: bool) -> tuple[int, int]:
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
                halves(max((size - 1) // step * step + span - size, 0), auto_pad == "SAME_UPPER")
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
    return ops.add(y, per_channel(bias, y)) if bias else y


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
            before, after = halves(max(excess, 0), auto_pad == "SAME_UPPER")
            after += min(excess, 0) if output_shape else 0
        cuts.append((before, after - extra))
    y = nn.conv_transpose(x, weight, at.strides, cuts, at.dilations, group)
    return ops.add(y, per_channel(bias, y)) if bias else y


@operator("Col2Im")
def overlap_add(
    x: Tensor,
    image_shape: Tensor,
    block_shape: Tensor,
    dilations: Sizes = (),
    pads: Sizes = (),
    strides: Sizes = (),
) -> Tensor:
    """A transposed convolution, whose weights put each element of a block in its place."""
    block, image = ints(block_shape), placeholder((1, 1, *ints(image_shape)))
    at, count = _Windows(image, block, strides, dilations, pads, "NOTSET"), math.prod(block)
    places, cuts = [], []
    for size, step, span, (before, after) in zip(
        at.sizes, at.strides, at.spans, at.pads, strict=True
    ):
        places.append((before + size + after - span) // step + 1)
        cuts.append((before, after - (before + size + after - span) % step))
    weight = ops.cast(ops.equal(positions(count, 1), positions(count)), x.dtype)
    blocks, weight = moves.reshape(x, (-1, count, *places)), moves.reshape(weight, (-1, 1, *block))
    y = nn.conv_transpose(blocks, weight, at.strides, cuts, at.dilations)
    return moves.reshape(y, (x.shape[0], x.shape[1] // count, *at.sizes))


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
        if count_include_pad and max(at.dilations) > 1 and counts[-1] < at.kernel[axis]:
            raise ConversionError(
                "with dilations, ceil_mode and count_include_pad, ONNX's tests and its runtime "
                "differ on the last window"
            )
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
