"""What `--int8` exports: 8-bit weights, which are multiplied by float32 inputs."""

import zlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import walk
from twogate.core.chain import Chain
from twogate.core.precision import shrinks, with_arrays


def quantise(matrix: Array) -> tuple[Array, Array]:
    """Whole numbers from -127 to 127, and the float32 scale (rows,) that they count in."""
    scale = (np.abs(matrix).max(axis=1) / 127).astype(np.float32)
    scale[scale < np.finfo(np.float32).tiny] = 0
    return np.rint(matrix / np.where(scale, scale, 1)[:, None]).astype(np.int8), scale


def as_int8(chain: Chain) -> Chain:
    """The float32 chain whose weights are exactly what the int8 export holds."""

    def rounded(array: Array) -> Array:
        if not shrinks(array, "int8"):
            return array
        whole, scale = quantise(array)
        result: Array = whole * scale[:, None]
        return result

    return with_arrays(chain, rounded)


def int8_record(chain: Chain, score: Callable[[Chain], Mapping[str, Any]]) -> dict[str, Any]:
    """A task's metrics before and after int8, for training to keep: a model file holds no data."""
    rounded = as_int8(chain)
    return {"float32": score(chain), "int8": score(rounded), "checksum": checksum(rounded)}


def checksum(chain: Chain) -> int:
    """Tells whether a record still describes these weights."""
    arrays = (array for stage in walk(chain.stages) for array in stage.arrays())
    return zlib.crc32(b"".join(array.astype("<f4").tobytes() for array in arrays))
