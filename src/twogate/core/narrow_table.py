"""A narrow matrix whose rows are looked up, as an embedding's are."""

from functools import cached_property
from typing import Any

from twogate import _native
from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix, Precision, widen


class NarrowTable(NarrowMatrix):
    """Held row by row, since a packed matrix can only be read whole."""

    def __init__(self, precision: Precision, values: Array, scales: Array | None = None) -> None:
        """It keeps these arrays, which `NarrowMatrix.stored` or `rounded` has made."""
        self.precision, self.shape = precision, values.shape
        self._values, self._scales = values, scales

    @cached_property
    def packed(self) -> _native.Matrix:  # type: ignore[override]
        """For a dense layer whose weights are tied to it."""
        return NarrowMatrix(self.precision, *self.stored()).packed

    def stored(self) -> tuple[Array, Array | None]:
        return self._values, self._scales

    def __reduce__(self) -> tuple[Any, ...]:
        return NarrowTable, (self.precision, *self.stored())

    def take(self, index: Array) -> Array:
        """These rows (..., inputs), as float32."""
        scales = None if self._scales is None else self._scales[index]
        return widen(self.precision, self._values[index], scales)
