"""NumPy's checks of an axis, which moved in NumPy 2."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING or not np.__version__.startswith("1."):
    from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
else:
    from numpy.core.numeric import normalize_axis_index, normalize_axis_tuple

__all__ = ["normalize_axis_index", "normalize_axis_tuple"]
