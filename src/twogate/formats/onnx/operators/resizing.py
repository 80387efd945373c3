"""Resize and Upsample, one axis at a time. A whole factor needs no table."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import ConversionError
from twogate.formats.onnx.operators.registry import ints, known, operator, positions
from twogate.formats.onnx.operators.shapes import pad, repeat
from twogate.graph import moves, ops
from twogate.graph.axes import normalize_axis_tuple
from twogate.graph.tensor import Tensor, charge, constant

Kernel = Callable[[Array, Array], Array]  # taps' weights, from distances and which are in range
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
_ROUNDINGS: dict[str, Callable[[Array], Array]] = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Upsample", "Resize")
def upsample(
    x: Tensor, scales: Tensor | Sequence[float], mode: Literal["nearest", "linear"] = "nearest"
) -> Tensor:
    for axis, scale in zip(range(x.ndim), known(scales).tolist(), strict=True):
        size = int(np.float32(scale) * np.float32(x.shape[axis]))
        rounding = "floor" if scale >= 1 else "ceil"
        x = _resized(x, axis, size, scale, "asymmetric", rounding if mode == "nearest" else _linear)
    return x


@operator("Resize", since=11)
def resize(
    x: Tensor,
    roi: Tensor | None = None,
    scales: Tensor | None = None,
    sizes: Tensor | None = None,
    antialias: Literal[0] = 0,
    axes: Sequence[int] = (),
    coordinate_transformation_mode: Coordinates = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: Literal["stretch", "not_larger", "not_smaller"] = "stretch",
    mode: Literal["nearest", "linear", "cubic"] = "nearest",
    nearest_mode: Literal["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"] = (
        "round_prefer_floor"
    ),
) -> Tensor:
    chosen = normalize_axis_tuple(axes or range(x.ndim), x.ndim)
    before = np.array([x.shape[axis] for axis in chosen], np.float32)
    if scales and scales.size:
        factors = known(scales).astype(np.float32)
        after = np.floor(factors * before)
    else:
        after = np.array(ints(sizes), np.float32)
        factors = after / before
        if keep_aspect_ratio_policy != "stretch":
            factors[:] = (
                factors.min() if keep_aspect_ratio_policy == "not_larger" else factors.max()
            )
            after = np.floor(factors * before + 0.5)
    cubic = partial(_cubic, a=cubic_coeff_a, inside=bool(exclude_outside))
    kernel = nearest_mode if mode == "nearest" else _linear if mode == "linear" else cubic
    for axis, size, scale in zip(chosen, after, factors, strict=True):
        x = _resized(x, axis, int(size), float(scale), coordinate_transformation_mode, kernel)
    return x


def _linear(distance: Array, _: Array | None = None) -> Array:
    return np.asarray(np.maximum(1 - distance, 0))


def _cubic(distance: Array, real: Array, a: float, inside: bool) -> Array:
    """Keys's kernel. With `inside`, taps beyond the ends count for nothing."""
    close = ((a + 2) * distance - (a + 3)) * distance**2 + 1
    weights = np.where(distance <= 1, close, a * (distance - 1) * (distance - 2) ** 2)
    return np.asarray(weights * real / (weights * real).sum(0) if inside else weights)


def _sources(before: int, after: int, scale: float, how: str, dtype: type) -> Array:
    """Where in the input each element of the output lies."""
    at: Array = known(positions(after)).astype(dtype)
    if how == "align_corners":
        return np.asarray(at * (before - 1) / max(after - 1, 1))
    if how == "pytorch_half_pixel" and after == 1:
        return at
    if how == "asymmetric":
        return np.asarray(at / scale)
    shift = {
        "tf_half_pixel_for_nn": 0,
        "half_pixel_symmetric": before / 2 * (1 - after / (scale * before)) - 0.5,
    }
    return np.asarray((at + 0.5) / scale + shift.get(how, -0.5))


def _resized(
    x: Tensor, axis: int, size: int, scale: float, how: str, kernel: str | Kernel
) -> Tensor:
    """To the nearest element if `kernel` names a rounding, and otherwise by interpolating."""
    before = x.shape[axis]
    if size == before and scale == 1:
        return x
    if min(size, before) < 1 or not 0 < scale < math.inf:
        raise ValueError(f"an axis of {before} cannot be resized to {size}")
    charge((size,), 64)
    times = size // before if size % before == 0 else 0
    if isinstance(kernel, str):  # in float32, and with near ties as ties, as in ONNX Runtime
        at = _sources(before, size, scale, how, np.float32)
        half = np.floor(at) + 0.5
        nearest = _ROUNDINGS[kernel](np.where(abs(at - half) <= 1e-6, half, at))
        places = np.clip(nearest, 0, before - 1).astype(np.int64)
        if times and np.array_equal(places, np.arange(size) // times):
            return repeat(x, axis, times, each=True)
        return moves.take(x, constant(places), axis)
    if x.dtype.kind != "f":
        raise ConversionError(f"it interpolates {x.dtype}, and only floats are taken")
    at, x = _sources(before, size, scale, how, np.float64), moves.move_axis(x, axis, -1)
    taps = np.array([0, 1] if kernel is _linear else [-1, 0, 1, 2])[:, None]
    offsets = at.reshape(before, times) - np.arange(before)[:, None] if times else at
    if (
        times
        and kernel is _linear
        and np.ptp(offsets, axis=0).max() < 1e-7
        and abs(offsets).max() <= 1
    ):
        weights = _linear(abs(offsets[0] - np.array([[-1], [0], [1]])))  # (3, times)
        neighbours = moves.windows(pad(x, [1, 1], axes=[-1], mode="edge"), -1, 3)
        y = moves.reshape(ops.matmul(neighbours, weights), (*x.shape[:-1], size))
    else:
        near = np.floor(at).astype(np.int64) + taps  # (taps, size)
        places = np.clip(near, 0, before - 1)
        weights = kernel(abs(at - near), near == places)
        y = ops.reduce("add", ops.multiply(moves.take(x, constant(places), -1), weights), -2)
    return moves.move_axis(y, -1, axis)
