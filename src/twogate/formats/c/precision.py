"""What `--int8` exports: 8-bit weights, which are multiplied by float32 inputs."""

import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.precision import shrinks, with_arrays


def quantise(matrix: Array) -> tuple[Array, Array]:
    """Whole numbers from -127 to 127, and the float32 scale (rows,) that they count in.

    It divides where `narrow.to_int8` multiplies by an inverse, which rounds a few near-ties the
    other way. Released exports, and the checksums in released files, depend on these bytes.
    """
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
