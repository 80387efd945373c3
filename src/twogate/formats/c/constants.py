"""Numbers as C text."""

from dataclasses import dataclass

import numpy as np

from twogate.core.arrays import Array

_SPECIAL = {"inf": "INFINITE", "-inf": "-INFINITE", "nan": "NOT_A_NUMBER"}


def literals(values: Array) -> list[str]:
    """The shortest C text that reads back as exactly these int8 or float32 values."""
    if values.dtype == np.int8:
        return [str(value) for value in values.ravel().tolist()]
    with np.printoptions(legacy=False):
        return [_SPECIAL.get(text) or f"{text}f" for text in map(str, values.ravel())]


def literal(value: float) -> str:
    return literals(np.array([value], np.float32))[0]


@dataclass(frozen=True)
class Constant:
    """A constant array in the C file."""

    name: str
    values: Array  # int8 or float32

    @property
    def type(self) -> str:
        return "int8_t" if self.values.dtype == np.int8 else "float"

    def lines(self) -> list[str]:
        values = self.values
        if self.type == "float":  # subnormal weights, which weight decay leaves, slow every step
            values = np.where(np.abs(values) < np.finfo(np.float32).tiny, 0, values)
        texts = literals(values)
        count, comma = (24, ",") if self.type == "int8_t" else (6, ", ")
        return [comma.join(texts[at : at + count]) for at in range(0, len(texts), count)]
