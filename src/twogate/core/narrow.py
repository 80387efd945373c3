"""Matrices in int8, bfloat16 or float16, and the arithmetic that the kernels and the C follow."""

from typing import Any, Literal, get_args

import numpy as np

from twogate import _native
from twogate.core import engine
from twogate.core.arrays import Array, floats
from twogate.errors import InputError

Precision = Literal["int8", "bfloat16", "float16"]
PRECISIONS: tuple[Precision, ...] = get_args(Precision)
MOST_INT8_INPUTS = 2**17  # with more, a sum of products might not fit an int32

_STORED = {"int8": np.int8, "bfloat16": np.uint16, "float16": np.float16}


def to_int8(rows: Array) -> tuple[Array, Array]:
    """Whole numbers from -127 to 127, and the float32 scale (...,) of each row (..., n).

    A row that is not finite has the scale NaN, and one too small to invert has the scale 0.
    """
    largest = np.abs(rows).max(axis=-1).astype(np.float32)
    usable = np.isfinite(largest) & (largest >= np.float32(1e-30))
    inverse = np.float32(127) / np.where(usable, largest, 1)
    whole = np.rint(np.where(usable[..., None], rows, 0).astype(np.float32) * inverse[..., None])
    scales = np.where(np.isfinite(largest), usable * largest / np.float32(127), np.nan)
    return whole.astype(np.int8), scales.astype(np.float32)


def to_bfloat16(values: Array) -> Array:
    """The high 16 bits of each float32, as uint16, rounded to the nearest and ties to even."""
    bits = np.asarray(values, np.float32).view(np.uint32)
    rounded = (bits + np.uint32(0x7FFF) + (bits >> 16 & 1)) >> 16
    return np.where(np.isnan(values), 0x7FC0, rounded).astype(np.uint16)


def from_bfloat16(bits: Array) -> Array:
    return (bits.astype(np.uint32) << 16).view(np.float32)


def widen(precision: Precision, values: Array, scales: Array | None) -> Array:
    """Stored rows (..., n), with any scales (...,), as float32."""
    wide = from_bfloat16(values) if precision == "bfloat16" else values.astype(np.float32)
    return wide if scales is None else wide * scales[..., None]


def _bits(values: Array) -> Array:
    return values.view(np.uint16) if values.dtype == np.float16 else values


def _check(precision: Precision, values: Array, scales: Array | None) -> None:
    if values.dtype != _STORED[precision] or values.ndim != 2 or not values.size:
        raise InputError(
            f"A matrix in {precision} needs {np.dtype(_STORED[precision])} values with two "
            f"non-empty axes, got {values.dtype} of shape {values.shape}."
        )
    expected = values.shape[:1] if precision == "int8" else None
    if (got := None if scales is None else scales.shape) != expected:
        raise InputError(f"The scales of this {precision} matrix must be {expected}, got {got}.")
    if precision == "int8" and values.shape[1] > MOST_INT8_INPUTS:
        raise InputError(
            f"An int8 matrix takes at most {MOST_INT8_INPUTS:,} inputs, got {values.shape[1]:,}. "
            "Use bfloat16 or float16."
        )
    if precision == "int8" and values.min() == -128:
        raise InputError("int8 weights must be from -127 to 127, got -128.")


class NarrowMatrix:
    """A matrix (outputs, inputs) in one of `PRECISIONS`. `np.asarray` widens it to float32.

    It is held once, packed for the kernels, and never changes.
    """

    ndim = 2
    dtype = np.dtype(np.float32)  # of what it widens to, and of its products

    def __init__(self, precision: Precision, values: Array, scales: Array | None = None) -> None:
        """`values` are int8 with `scales` (outputs,), bfloat16's bits as uint16, or float16."""
        _check(precision, values, scales)
        self.precision = precision
        self.shape: tuple[int, ...] = values.shape
        engine.instruction_set()
        self.packed = _native.Matrix(
            precision,
            _bits(np.require(values, requirements=["C", "A"])),
            None if scales is None else np.require(scales, np.float32, ["C", "A"]),
        )

    @classmethod
    def rounded(cls, matrix: Array, precision: Precision) -> "NarrowMatrix":
        if precision == "int8":
            return cls(precision, *to_int8(matrix))
        narrow = to_bfloat16(matrix) if precision == "bfloat16" else matrix.astype(np.float16)
        return cls(precision, narrow)

    def stored(self) -> tuple[Array, Array | None]:
        """The values and scales, as the constructor takes them."""
        values = np.empty(self.shape, _STORED[self.precision])
        scales = np.empty(len(values), np.float32) if self.precision == "int8" else None
        self.packed.unpack(_bits(values), scales)
        return values, scales

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __getitem__(self, rows: slice) -> "NarrowMatrix":
        values, scales = self.stored()
        return NarrowMatrix(self.precision, values[rows], None if scales is None else scales[rows])

    def __reduce__(self) -> tuple[Any, ...]:
        return NarrowMatrix, (self.precision, *self.stored())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        return np.asarray(widen(self.precision, *self.stored()), dtype)

    def product(self, x: Array) -> Array:
        """x (..., inputs) times the transpose, in float32."""
        rows = floats(x, "x", np.float32).reshape(-1, x.shape[-1])
        if rows.strides[1] != rows.itemsize:
            rows = np.ascontiguousarray(rows)
        y = np.empty((len(rows), self.shape[0]), np.float32)
        self.packed.multiply(rows, y, engine.num_threads())
        return y.reshape(*x.shape[:-1], self.shape[0])

    def reference_product(self, x: Array) -> Array:
        """The product's definition, summed in float64. Only float16 leaves x unrounded."""
        values, scales = self.stored()
        result: Array
        if scales is not None:
            whole, steps = to_int8(x)
            result = (whole.astype(np.float64) @ values.T) * steps[..., None] * scales
        else:
            x = from_bfloat16(to_bfloat16(x)) if self.precision == "bfloat16" else x
            result = x @ np.asarray(self, np.float64).T
        return result
