"""Resize and Upsample, one axis at a time. A whole factor needs no table."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from twogate.core.arrays import Array
from twogate.errors import ConversionError
from twogate.formats.onnx.operators.registry import ints, known, operator, positions
from twogate.formats.onnx.operators.shapes import pad, repeat
from twogate.graph import moves, ops
from twogate.graph.tensor import Tensor, charge, constant

Mode = Literal["nearest", "linear"]
Coordinates = Literal[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
]
_ROUNDINGS = {
    "round_prefer_floor": lambda at: np.ceil(at - 0.5),
    "round_prefer_ceil": lambda at: np.floor(at + 0.5),
    "floor": np.floor,
    "ceil": np.ceil,
}


@operator("Upsample", "Resize")
def upsample(x: Tensor, scales: Tensor | Sequence[float], mode: Mode = "nearest") -> Tensor:
    for axis, scale in zip(range(x.ndim), known(scales).tolist(), strict=True):
        size = int(np.float32(scale) * np.float32(x.shape[axis]))
        rounding = "floor" if scale >= 1 else "ceil"
        x = _resized(x, axis, size, scale, "asymmetric", rounding if mode == "nearest" else None)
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
    mode: Mode = "nearest",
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
    rounding = nearest_mode if mode == "nearest" else None
    for axis, size, scale in zip(chosen, after, factors, strict=True):
        x = _resized(x, axis, int(size), float(scale), coordinate_transformation_mode, rounding)
    return x


def _sources(before: int, after: int, scale: float, how: str, dtype: type) -> Array:
    """Where in the input each element of the output lies."""
    at = known(positions(after)).astype(dtype)
    if how == "align_corners":
        return at * (before - 1) / max(after - 1, 1)
    if how == "pytorch_half_pixel" and after == 1:
        return at
    if how == "asymmetric":
        return at / scale
    shift = {
        "tf_half_pixel_for_nn": 0,
        "half_pixel_symmetric": before / 2 * (1 - after / (scale * before)) - 0.5,
    }
    return (at + 0.5) / scale + shift.get(how, -0.5)


def _resized(
    x: Tensor, axis: int, size: int, scale: float, how: str, rounding: str | None
) -> Tensor:
    """To the nearest element by `rounding`, or without it, linearly."""
    before = x.shape[axis]
    if size == before and scale == 1:
        return x
    if min(size, before) < 1 or not 0 < scale < math.inf:
        raise ValueError(f"an axis of {before} cannot be resized to {size}")
    charge((size,), 64)
    times = size // before if size % before == 0 else 0
    if rounding:  # in float32, whose ties are those of the runtimes
        nearest = _ROUNDINGS[rounding](_sources(before, size, scale, how, np.float32))
        places = np.clip(nearest, 0, before - 1).astype(np.int64)
        if times and np.array_equal(places, np.arange(size) // times):
            return repeat(x, axis, times, each=True)
        return moves.take(x, constant(places), axis)
    if x.dtype.kind != "f":
        raise ConversionError(f"it interpolates {x.dtype}, and only floats are taken")
    at, x = _sources(before, size, scale, how, np.float64), moves.move_axis(x, axis, -1)
    offsets = at.reshape(before, times) - np.arange(before)[:, None] if times else None
    if offsets is not None and np.ptp(offsets, axis=0).max() < 1e-7 and abs(offsets).max() <= 1:
        weights = np.maximum(1 - abs(offsets[0] - np.array([[-1], [0], [1]])), 0)  # (3, times)
        neighbours = moves.windows(pad(x, [1, 1], axes=[-1], mode="edge"), -1, 3)
        y = moves.reshape(ops.matmul(neighbours, weights), (*x.shape[:-1], size))
    else:
        low, share = np.divmod(np.clip(at, 0, before - 1), 1)
        a, b = (moves.take(x, constant(np.minimum(low + n, before - 1), int), -1) for n in (0, 1))
        y = ops.add(ops.multiply(a, 1 - share), ops.multiply(b, share))
    return moves.move_axis(y, -1, axis)
