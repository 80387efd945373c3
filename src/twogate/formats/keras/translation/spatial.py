"""Convolutions, pooling and reshaping."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.formats.keras.translation.layers import finished
from twogate.formats.keras.translation.values import Context, Value, count_of, layer, one_of
from twogate.formats.onnx.writer import END

LAST = "channels_last"


def _channels(data_format: str) -> int:
    """Their axis."""
    one_of("data_format", data_format, LAST, "channels_first")
    return -1 if data_format == LAST else 1


def _space(x: Value, data_format: str) -> list[int]:
    return [axis for axis in range(1, x.rank) if axis != _channels(data_format) % x.rank]


def _each(x: Value, sizes: Any) -> list[int]:
    """A setting for each spatial axis."""
    return [int(size) for size in np.broadcast_to(sizes, x.rank - 2)]


def _padding(
    padding: str, kernel: Sequence[int], strides: list[int], dilations: list[int]
) -> dict[str, Any]:
    one_of("padding", padding, "valid", "same", "causal")
    if padding == "same" and max(strides) > 1:  # it then depends on the size
        return {"auto_pad": "SAME_UPPER"}
    totals = [(k - 1) * d * (padding != "valid") for k, d in zip(kernel, dilations, strict=True)]
    before = totals if padding == "causal" else [total // 2 for total in totals]
    return {"pads": [*before, *(total - n for total, n in zip(totals, before, strict=True))]}


def _onnx_kernel(kernel: Array) -> Array:
    return kernel.transpose(-1, -2, *range(kernel.ndim - 2))


def _finished(t: Context, y: Value, bias: list[Array], activation: Any, data_format: str) -> Value:
    """From channels first."""
    if data_format != LAST:
        bias = [b.reshape(-1, *[1] * (y.rank - 2)) for b in bias]
    return finished(t, t.moved(y, 1, _channels(data_format)), bias, activation)


@layer("Conv#D", "DepthwiseConv#D", "SeparableConv#D")
def conv(
    t: Context,
    x: Value,
    *,
    kernel_size: Any,
    strides: Any,
    padding: str,
    dilation_rate: Any,
    activation: Any,
    use_bias: bool,
    data_format: str = LAST,
    groups: int = 1,
    filters: int | None = None,
    depth_multiplier: int = 1,
) -> Value:
    separable = t.node.kind.startswith("Separable")
    kernel, *rest = t.weights(*[x.rank] * (1 + separable), *[1] * bool(use_bias))
    if not t.node.kind.startswith("Conv"):  # (*size, channels, multiplier)
        groups, kernel = kernel.shape[-2], kernel.reshape(*kernel.shape[:-2], 1, -1)
    steps, dilations = _each(x, strides), _each(x, dilation_rate)
    pads = _padding(padding, kernel.shape[:-2], steps, dilations)
    x = t.moved(t.real(x), _channels(data_format), 1)
    settings = {"strides": steps, "dilations": dilations, "group": groups, **pads}
    y = t.op("Conv", x.name, _onnx_kernel(kernel), **settings)
    if separable:
        y = t.op("Conv", y, _onnx_kernel(rest.pop(0)))
    return _finished(t, x.then(y), rest, activation, data_format)


@layer("Conv#DTranspose")
def conv_transpose(
    t: Context,
    x: Value,
    *,
    filters: int,
    kernel_size: Any,
    strides: Any,
    padding: str,
    activation: Any,
    use_bias: bool,
    data_format: str = LAST,
    dilation_rate: Any = 1,
    output_padding: Any = None,
    groups: int = 1,
) -> Value:
    one_of("padding", padding, "valid", "same")
    one_of("groups", groups, 1)
    kernel, *bias = t.weights(x.rank, *[1] * bool(use_bias))
    steps, dilations = np.array(_each(x, strides)), _each(x, dilation_rate)
    spans = (np.array(kernel.shape[:-2]) - 1) * dilations + 1
    # How much of the full result is cut away; a negative amount is added as zeros.
    if output_padding is None:
        cut = spans - steps if padding == "same" else np.minimum(spans - steps, 0)
    else:
        cut = (spans - spans % 2) * (padding == "same") - _each(x, output_padding)
    before = np.maximum(cut // 2, 0)
    after = cut - before
    x = t.moved(t.real(x), _channels(data_format), 1)
    pads = [*before.tolist(), *np.maximum(after, 0).tolist()]
    settings = {"strides": steps.tolist(), "dilations": dilations, "pads": pads}
    y = t.op("ConvTranspose", x.name, _onnx_kernel(kernel), **settings)
    y = t.op("Pad", y, [*[0] * (x.rank + 2), *np.maximum(-after, 0)])
    return _finished(t, x.then(y), bias, activation, data_format)


@layer("MaxPooling#D", "AveragePooling#D")
def pooling(
    t: Context, x: Value, *, pool_size: Any, strides: Any, padding: str, data_format: str = LAST
) -> Value:
    one_of("padding", padding, "valid", "same")
    size, steps = _each(x, pool_size), _each(x, strides or pool_size)
    pads = _padding(padding, size, steps, _each(x, 1))
    x = t.moved(t.real(x), _channels(data_format), 1)
    operator = "MaxPool" if "Max" in t.node.kind else "AveragePool"
    y = t.op(operator, x.name, kernel_shape=size, strides=steps, **pads)
    return t.moved(x.then(y), 1, _channels(data_format))


def _pooled(t: Context, x: Value, among: str, axis: int, keepdims: bool = False) -> Value:
    """The largest or the mean of the elements that `among` marks; the mean of none is zero."""
    op = t.op
    if "Max" in t.node.kind:
        return t.reduced("Max", x.then(op("Where", among, x.name, -np.inf)), axis, keepdims)
    total = t.reduced("Sum", x.then(op("Where", among, x.name, 0.0)), axis, keepdims)
    count = op("ReduceSum", op.cast(among, np.float32), [axis], keepdims=int(keepdims))
    return total.then(op("Div", total.name, op("Max", count, 1.0)))


@layer("GlobalMaxPooling#D", "GlobalAveragePooling#D")
def global_pooling(
    t: Context, x: Value, *, data_format: str = LAST, keepdims: bool = False
) -> Value:
    x, axes = t.real(x), _space(x, data_format)
    if t.node.kind == "GlobalAveragePooling1D" and (mask := t.mask_of_steps(x)):
        return _pooled(t, x, t.expanded(mask, _channels(data_format)).name, axes[0], keepdims)
    return t.reduced("Max" if "Max" in t.node.kind else "Mean", x, axes, keepdims)


@layer("AdaptiveMaxPooling#D", "AdaptiveAveragePooling#D")
def adaptive_pooling(t: Context, x: Value, *, output_size: Any, data_format: str = LAST) -> Value:
    op, x = t.op, t.real(x)
    for axis, count in zip(_space(x, data_format), _each(x, output_size), strict=True):
        # Window i of `count` holds each place p of `size` whose share of the axis overlaps its own.
        size = op("Gather", t.sizes(x), axis)
        places = op("Mul", op("Range", 0, size, 1), count)
        starts = op("Mul", op("Unsqueeze", op("Range", 0, count, 1), [1]), size)
        ahead = op("Sub", places, starts)
        among = op("And", op("Greater", ahead, -count), op("Less", ahead, size))
        x = t.moved(_pooled(t, t.expanded(t.moved(x, axis, -1), -2), among, -1), -1, axis)
    return x


@layer("Reshape")
def reshape(t: Context, x: Value, *, target_shape: list[int]) -> Value:
    return Value(t.op("Reshape", x.name, [0, *target_shape]), 1 + len(target_shape), x.kind)


@layer("Flatten")
def flatten(t: Context, x: Value, *, data_format: str = LAST) -> Value:
    x = t.moved(x, _channels(data_format), -1) if x.rank > 2 else x
    return Value(t.op("Flatten", x.name), 2, x.kind)


@layer("Permute")
def permute(t: Context, x: Value, *, dims: list[int]) -> Value:
    return t.transposed(x, [0, *dims])


def repeated(t: Context, x: Value, repeats: int, axis: int) -> Value:
    """numpy.repeat."""
    (axis,) = x.axes(axis)
    factors = [repeats if at == axis else 1 for at in range(x.rank)]
    y = t.op("Expand", t.expanded(x, axis + 1).name, [1, *factors])
    return x.bare(t.op("Reshape", y, t.op("Mul", t.sizes(x), factors)))


@layer("RepeatVector")
def repeat_vector(t: Context, x: Value, *, n: int) -> Value:
    return x.bare(t.op("Expand", t.expanded(x, 1).name, [1, n, 1]), 1)


@layer("Cropping#D")
def crop(t: Context, x: Value, *, cropping: Any, data_format: str = LAST) -> Value:
    before, after = np.broadcast_to(cropping, (x.rank - 2, 2)).T
    ends = np.where(after, -after, END)
    return x.bare(t.op("Slice", x.name, before, ends, _space(x, data_format)))


@layer("ZeroPadding#D")
def zero_padding(t: Context, x: Value, *, padding: Any, data_format: str = LAST) -> Value:
    widths = np.zeros((x.rank, 2), int)
    widths[_space(x, data_format)] = padding
    return x.bare(t.op("Pad", x.name, widths.T.ravel()))


@layer("UpSampling#D")
def up_sampling(
    t: Context, x: Value, *, size: Any, data_format: str = LAST, interpolation: str = "nearest"
) -> Value:
    centred = t.since(2, 3) and not t.version.standalone  # TensorFlow 1 aligned the first samples
    one_of("interpolation", interpolation, "nearest", *["bilinear"] * centred)
    for axis, factor in zip(_space(x, data_format), _each(x, size), strict=True):
        if interpolation == "nearest":
            x = repeated(t, x, factor, axis)
        else:
            x = _interpolated(t, t.real(x), count_of("size", factor), axis)
    return x


def _interpolated(t: Context, x: Value, factor: int, axis: int) -> Value:
    """Linear upsampling between the centres of the samples, with the edges held."""
    op, widths = t.op, [int(at == axis) for at in range(x.rank)]
    padded = op("Pad", x.name, widths * 2, mode="edge")
    shifts = (np.arange(factor) + 0.5) / factor - 0.5
    shares = (np.maximum(-shifts, 0), 1 - np.abs(shifts), np.maximum(shifts, 0))
    parts = []
    for start, end, share in zip((0, 1, 2), (-2, -1, END), shares, strict=True):
        neighbours = op("Unsqueeze", op("Slice", padded, [start], [end], [axis]), [axis + 1])
        parts.append(op("Mul", neighbours, share.reshape(-1, *[1] * (x.rank - axis - 1))))
    sizes = op("Mul", t.sizes(x), [factor if width else 1 for width in widths])
    return x.bare(op("Reshape", op("Sum", *parts), sizes))
