"""Dense layers, embeddings, norms, and the layers that do nothing at inference."""

import re
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import ConversionError
from twogate.formats.keras.translation.activations import activated
from twogate.formats.keras.translation.values import Context, Value, layer

IDLE = (
    "Identity",
    "Dropout",
    "SpatialDropout#D",
    "AlphaDropout",
    "GaussianDropout",
    "GaussianNoise",
    "ActivityRegularization",
)


@layer(*IDLE)
def idle(
    t: Context,
    x: Value,
    *,
    rate: Any = None,
    noise_shape: Any = None,
    data_format: Any = None,
    stddev: Any = None,
    l1: Any = None,
    l2: Any = None,
) -> Value:
    return x


def finished(t: Context, y: Value, bias: list[Array], activation: Any) -> Value:
    """`y` with the bias, if there is one, and then the activation."""
    return activated(t, y.then(t.op("Add", y.name, *bias)) if bias else y, activation)


@layer("Dense")
def dense(t: Context, x: Value, *, units: int, activation: Any, use_bias: bool) -> Value:
    kernel, *bias = t.weights(2, *[1] * bool(use_bias))
    if kernel.shape[1] != units:
        raise ValueError(f"the weights of {t.node.name} do not fit its {units} units")
    x = t.real(x)
    return finished(t, x.then(t.op("MatMul", x.name, kernel)), bias, activation)


def einsum(t: Context, *operands: Any, subscripts: str) -> Value:
    values = t.alike(operands, "f")
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    if not arrow or not re.fullmatch(r"[a-zA-Z.,]+", terms):
        raise ConversionError(f"the equation {subscripts!r:.40}")
    pairs = zip(terms.split(","), values, strict=True)
    elided = max(x.rank - len(term.replace("...", "")) for term, x in pairs)
    y = t.op("Einsum", *(x.name for x in values), equation=f"{terms}->{result}")
    return Value(y, len(result.replace("...", "." * elided)))


@layer("EinsumDense")
def einsum_dense(
    t: Context, x: Value, *, equation: str, output_shape: Any, activation: Any, bias_axes: Any
) -> Value:
    kernel, *bias = t.weights(None, *[None] * (bias_axes is not None))
    return finished(t, einsum(t, x, kernel, subscripts=equation), bias, activation)


def _differs(t: Context, x: Value, value: Any) -> Value:
    return Value(t.op("Not", t.op("Equal", x.name, t.value(value, x.kind).name)), x.rank, "b")


@layer("Embedding")
def embedding(
    t: Context,
    x: Value,
    *,
    input_dim: int,
    output_dim: int,
    mask_zero: bool = False,
    input_length: Any = None,
) -> Value:
    (table,) = t.weights(2)
    if table.shape != (input_dim, output_dim):
        raise ValueError(f"the weights of {t.node.name} do not fit its sizes")
    mask = _differs(t, x, 0) if mask_zero else None
    return Value(t.op("Gather", table, t.value(x, "i").name), x.rank + 1, "f", mask)


@layer("Masking")
def masking(t: Context, x: Value, *, mask_value: Any) -> Value:
    x = t.real(x)
    mask = t.reduced("Max", _differs(t, x, mask_value), -1)
    return Value(t.op("Where", t.expanded(mask, -1).name, x.name, 0.0), x.rank, "f", mask)


def _along(array: Array, axes: list[int], rank: int) -> Array:
    """An array of values for these axes, shaped to broadcast."""
    if array.ndim in (0, rank) or axes == list(range(rank - len(axes), rank)):
        return array
    return np.expand_dims(array, [axis for axis in range(rank) if axis not in axes])


def _affine(t: Context, x: Value, axes: list[int], scale: bool, center: bool) -> Value:
    arrays = t.weights(*[None] * (bool(scale) + bool(center)))
    for operator, array in zip(["Mul"] * scale + ["Add"] * center, arrays, strict=True):
        x = x.then(t.op(operator, x.name, _along(array, axes, x.rank)))
    return x


def centred(t: Context, x: Value, axes: Any) -> Value:
    return x.then(t.op("Sub", x.name, t.reduced("Mean", x, axes, True).name))


def squared(t: Context, x: Value) -> Value:
    return x.then(t.op("Mul", x.name, x.name))


def _over_rms(t: Context, x: Value, of: Value, axes: list[int], epsilon: float) -> Value:
    power = t.reduced("Mean", squared(t, of), axes, True)
    return x.then(t.op("Div", x.name, t.op("Sqrt", t.op("Add", power.name, float(epsilon)))))


def _standardised(t: Context, x: Value, axes: list[int], epsilon: float) -> Value:
    x = centred(t, x, axes)
    return _over_rms(t, x, x, axes, epsilon)


def of_unit_length(t: Context, x: Value, axis: Any, least: float) -> Value:
    """`least` bounds the length from below; Keras 2's bound is always 1e-6."""
    total = t.reduced("Sum", squared(t, x), axis, True).name
    bound = least**2 if t.since(3) else 1e-12
    return x.then(t.op("Div", x.name, t.op("Sqrt", t.op("Max", total, bound))))


@layer("BatchNormalization")
def batch_normalization(
    t: Context, x: Value, *, axis: Any, epsilon: float, center: bool, scale: bool
) -> Value:
    x, arrays = t.real(x), t.weights(*[None] * (2 + bool(scale) + bool(center)))
    *learned, mean, variance = (_along(array, x.axes(axis), x.rank) for array in arrays)
    factor = (learned[0] if scale else 1) / np.sqrt(variance + epsilon)
    y = t.op("Mul", t.op("Sub", x.name, mean), factor)
    return x.then(t.op("Add", y, learned[-1]) if center else y)


@layer("LayerNormalization")
def layer_normalization(
    t: Context,
    x: Value,
    *,
    axis: Any,
    epsilon: float,
    center: bool,
    scale: bool,
    rms_scaling: bool = False,
) -> Value:
    x, axes = t.real(x), x.axes(axis)
    if rms_scaling:  # by the standard deviation, whatever its name
        return _affine(t, _over_rms(t, x, centred(t, x, axes), axes, epsilon), axes, True, False)
    return _affine(t, _standardised(t, x, axes, epsilon), axes, scale, center)


@layer("GroupNormalization")
def group_normalization(
    t: Context, x: Value, *, groups: int, axis: int, epsilon: float, center: bool, scale: bool
) -> Value:
    if axis < -1 or groups < 1 or (x.mask and not t.since(3)):
        raise ConversionError("a mask" if x.mask else f"axis={axis} and groups={groups}")
    first = t.moved(t.real(x), axis, 1)
    grouped = _standardised(t, Value(t.op("Reshape", first.name, [0, groups, -1]), 3), [2], epsilon)
    y = t.moved(first.then(t.op("Reshape", grouped.name, t.sizes(first))), 1, axis)
    return _affine(t, Value(y.name, x.rank, "f", x.mask), x.axes(axis), scale, center)


@layer("RMSNormalization")
def rms_normalization(t: Context, x: Value, *, axis: Any, epsilon: float) -> Value:
    x, axes = t.real(x.bare(x.name)), x.axes(axis)
    if axes[0] != x.rank - len(axes):  # Keras would still scale the last axes
        raise ConversionError(f"axis={axis}")
    return _affine(t, _over_rms(t, x, x, axes, epsilon), axes, True, False)


@layer("UnitNormalization")
def unit_normalization(t: Context, x: Value, *, axis: Any) -> Value:
    return of_unit_length(t, t.real(x), axis, 1e-12)


def _preprocessed(t: Context, x: Value, y: str) -> Value:
    return Value(y, x.rank, "f", x.mask if t.since(3) else None)


@layer("Normalization")
def normalization(
    t: Context, x: Value, *, axis: Any, mean: Any = None, variance: Any = None, invert: bool = False
) -> Value:
    arrays = [array() for array in t.node.arrays[:2]] or [mean, variance]
    if any(array is None for array in arrays):
        raise ConversionError("no mean and variance")
    axes = x.axes(() if axis is None else axis)
    mean, variance = (_along(np.asarray(array, np.float32), axes, x.rank) for array in arrays)
    op, deviation, y = t.op, np.maximum(np.sqrt(variance), 1e-7), t.real(x).name
    if invert:
        return _preprocessed(t, x, op("Add", op("Mul", y, deviation), mean))
    return _preprocessed(t, x, op("Div", op("Sub", y, mean), deviation))


@layer("Rescaling")
def rescaling(t: Context, x: Value, *, scale: Any, offset: Any) -> Value:
    y = t.op("Mul", t.real(x).name, t.real(scale).name)
    return _preprocessed(t, x, t.op("Add", y, t.real(offset).name))
