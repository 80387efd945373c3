"""Layers and activations, made of the primitives."""

import math
from collections.abc import Callable, Sequence
from functools import partial

from twogate.graph import moves, ops
from twogate.graph.ops import pointwise
from twogate.graph.tensor import Tensor

Pads = Sequence[Sequence[int]]  # (before, after) for each spatial axis


def relu(x: Tensor) -> Tensor:
    return ops.maximum(x, 0)


def leaky_relu(x: Tensor, slope: Tensor | float) -> Tensor:
    return ops.where(ops.less(0, x), x, ops.multiply(x, slope))


def hard_sigmoid(x: Tensor, slope: float, offset: float = 0.5) -> Tensor:
    return ops.minimum(relu(ops.add(ops.multiply(x, slope), offset)), 1)


def elu(x: Tensor) -> Tensor:
    return ops.where(ops.less(0, x), x, pointwise("expm1", x))


def silu(x: Tensor) -> Tensor:
    return ops.multiply(x, pointwise("sigmoid", x))


def softplus(x: Tensor) -> Tensor:
    small = pointwise("exp", pointwise("negative", pointwise("abs", x)))
    return ops.add(relu(x), pointwise("log1p", small))


def _from_largest(x: Tensor, axes: ops.Axes) -> Tensor:
    return ops.subtract(x, ops.reduce("maximum", x, axes, keepdims=True))


def softmax(x: Tensor, axes: ops.Axes = -1) -> Tensor:
    powers = pointwise("exp", _from_largest(x, axes))
    return ops.divide(powers, ops.reduce("add", powers, axes, keepdims=True))


def log_softmax(x: Tensor, axes: ops.Axes = -1) -> Tensor:
    shifted = _from_largest(x, axes)
    total = ops.reduce("add", pointwise("exp", shifted), axes, keepdims=True)
    return ops.subtract(shifted, pointwise("log", total))


# By their names in a cell or an activation stage.
ACTIVATIONS: dict[str, Callable[..., Tensor]] = {
    "linear": lambda x: x,
    "tanh": partial(pointwise, "tanh"),
    "sigmoid": partial(pointwise, "gate"),
    **{f.__name__: f for f in (relu, leaky_relu, hard_sigmoid, elu, silu, softplus)},
    **{f.__name__: f for f in (softmax, log_softmax)},
}


def patches(
    x: Tensor, kernel: Sequence[int], strides: Sequence[int], dilations: Sequence[int]
) -> Tensor:
    """The windows (batch, channels, *places, *kernel) of an x that is already padded."""
    if not len(kernel) == len(strides) == len(dilations) == x.ndim - 2:
        raise ValueError(f"a kernel of {tuple(kernel)} does not fit {x.shape}")
    sizes = list(enumerate(zip(kernel, strides, dilations, strict=True), start=2))
    for at, (axis, (size, step, dilation)) in enumerate(sizes):
        span = (size - 1) * dilation + 1
        if span <= x.shape[axis] < span + step:  # one window: the rest of x is never copied
            x = moves.along(x, axis, slice(0, span, dilation))
            sizes[at] = (axis, (size, 1, 1))
    for axis, window in sizes:
        x = moves.windows(x, axis, *window)
    return x


def conv(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """Correlate x (batch, channels, *space) with weight (outputs, channels / groups, *kernel)."""
    if x.ndim != weight.ndim or x.shape[1] != groups * weight.shape[1] or weight.shape[0] % groups:
        raise ValueError(f"cannot convolve {x.shape} with {weight.shape} in {groups} groups")
    pads = list(pads)
    for at, (before, after) in enumerate(pads):
        size, dilation, taps = x.shape[2 + at], dilations[at], weight.shape[2 + at]
        real = [tap for tap in range(taps) if 0 <= tap * dilation - before < size]
        if real and 0 <= before + size + after - (taps - 1) * dilation - 1 < strides[at]:
            # With one window, the taps that meet only padding are left out.
            weight = moves.along(weight, 2 + at, slice(real[0], real[-1] + 1))
            pads[at] = (before - real[0] * dilation, real[-1] * dilation - before + 1 - size)
    rank, batch, outputs = x.ndim - 2, x.shape[0], weight.shape[0]
    x = patches(moves.pad(x, [(0, 0), (0, 0), *pads]), weight.shape[2:], strides, dilations)
    places, depth = x.shape[2 : 2 + rank], math.prod(weight.shape[1:])
    x = moves.reshape(x, (batch, groups, weight.shape[1], *x.shape[2:]))
    x = moves.transpose(x, [1, 0, *range(3, 3 + rank), 2, *range(3 + rank, x.ndim)])
    y = ops.matmul(
        moves.reshape(x, (groups, batch * math.prod(places), depth)),
        moves.transpose(moves.reshape(weight, (groups, outputs // groups, depth)), (0, 2, 1)),
    )
    y = moves.reshape(y, (groups, batch, math.prod(places), outputs // groups))
    return moves.reshape(moves.transpose(y, (1, 0, 3, 2)), (batch, outputs, *places))


def conv_transpose(
    x: Tensor,
    weight: Tensor,
    strides: Sequence[int],
    pads: Pads,
    dilations: Sequence[int],
    groups: int = 1,
) -> Tensor:
    """The transpose of `conv`, with weight (channels, outputs / groups, *kernel).

    `pads` are cut from the full result, and a negative one adds zeros. Each phase of a stride is an
    ordinary convolution, so no product is spent on inserted zeros.
    """
    if x.ndim != weight.ndim or x.shape[1] != weight.shape[0] or x.shape[1] % groups:
        raise ValueError(f"cannot convolve {x.shape} with {weight.shape} in {groups} groups")
    rank, each = x.ndim - 2, weight.shape[1]
    inner_pads, inner_dilations, kept = [], [], []
    for at in reversed(range(rank)):  # each kernel axis becomes (taps, phases)
        stride, dilation, (before, after) = strides[at], dilations[at], pads[at]
        span = (weight.shape[2 + at] - 1) * dilation + 1
        size = (x.shape[2 + at] - 1) * stride + span - before - after
        if stride > 1:
            weight, dilation = _spread(weight, 2 + at, dilation, span + -span % stride), 1
        shape = weight.shape
        weight = moves.reshape(weight, (*shape[: 2 + at], -1, stride, *shape[3 + at :]))
        weight = moves.flip(weight, 2 + at)
        first, end = before // stride, -(-(before + size) // stride)  # the places that are kept
        inner_pads.append(((weight.shape[2 + at] - 1) * dilation - first, end - x.shape[2 + at]))
        inner_dilations.append(dilation)
        kept.append(slice(before % stride, before % stride + size))
    weight = moves.reshape(weight, (groups, -1, *weight.shape[1:]))
    taps, phases = range(3, weight.ndim, 2), range(4, weight.ndim, 2)
    weight = moves.transpose(weight, [0, *phases, 2, 1, *taps])
    weight = moves.reshape(weight, (-1, *weight.shape[2 + rank :]))
    y = conv(x, weight, [1] * rank, inner_pads[::-1], inner_dilations[::-1], groups)
    places = y.shape[2:]
    y = moves.reshape(y, (y.shape[0], groups, *strides, each, *places))
    paired = (axis for at in range(rank) for axis in (3 + rank + at, 2 + at))
    y = moves.transpose(y, [0, 1, 2 + rank, *paired])
    sizes = (count * stride for count, stride in zip(places, strides, strict=True))
    return moves.index(moves.reshape(y, (y.shape[0], groups * each, *sizes)), ..., *kept[::-1])


def _spread(x: Tensor, axis: int, dilation: int, size: int) -> Tensor:
    """x with `dilation` - 1 zeros after each element of `axis`, cut or padded to `size`."""
    whole, shape = [(0, 0)] * axis, x.shape
    x = moves.reshape(x, (*shape[: axis + 1], 1, *shape[axis + 1 :]))
    x = moves.pad(x, [*whole, (0, 0), (0, dilation - 1)])
    x = moves.reshape(x, (*shape[:axis], -1, *shape[axis + 1 :]))
    return moves.pad(x, [*whole, (0, size - x.shape[axis])])
