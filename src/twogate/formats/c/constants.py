"""Numbers as C text."""

from dataclasses import dataclass

import ml_dtypes
import numpy as np

from twogate.core.arrays import Array

# Constants that stay narrow in the C, and their types there. The two of 16 bits are integers.
NARROW_TYPES = {
    np.dtype(np.int8): "int8_t",
    np.dtype(np.float16): "half_bits",
    np.dtype(ml_dtypes.bfloat16): "bfloat_bits",
}
_SPECIAL = {"inf": "INFINITE", "-inf": "-INFINITE", "nan": "NOT_A_NUMBER"}


def type_of(values: Array) -> str:
    return NARROW_TYPES.get(values.dtype, "float")


def literals(values: Array) -> list[str]:
    """The shortest C text that reads back as exactly these float32 or narrow values."""
    if values.dtype in NARROW_TYPES:
        whole = values.view(np.uint16) if values.itemsize == 2 else values
        return [str(value) for value in whole.ravel().tolist()]
    with np.printoptions(legacy=False):
        return [_SPECIAL.get(text) or f"{text}f" for text in map(str, values.ravel())]


def literal(value: float) -> str:
    return literals(np.array([value], np.float32))[0]


@dataclass(frozen=True)
class Constant:
    """A constant array in the C file."""

    name: str
    values: Array  # float32, or one of `NARROW_TYPES`

    @property
    def type(self) -> str:
        return type_of(self.values)

    def _normal(self) -> Array:
        """Subnormal weights, which weight decay leaves, would slow every step."""
        tiny = np.finfo(np.float32).tiny
        return (
            np.where(np.abs(self.values) < tiny, 0, self.values)
            if self.type == "float"
            else self.values
        )

    def escaped(self) -> str:
        """Its bytes inside a string literal, which compilers read ten times as fast as numbers."""
        codes = np.array([b"\\%03o" % byte for byte in range(256)])
        return codes[np.frombuffer(self._normal().tobytes(), np.uint8)].tobytes().decode()

    def lines(self) -> list[str]:
        texts = literals(values := self._normal())
        count, comma = (6, ", ") if self.type == "float" else (24 - 8 * (values.itemsize - 1), ",")
        return [comma.join(texts[at : at + count]) for at in range(0, len(texts), count)]
