"""Narrow matrices among the tensors of our own format: NAME.PRECISION, and for int8 NAME.scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix, Precision

_TYPES: dict[Precision, type] = {"int8": np.int8, "bfloat16": np.uint16, "float16": np.float16}


def to_tensors(parameters: Mapping[str, Array | NarrowMatrix]) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for name, parameter in parameters.items():
        if isinstance(parameter, NarrowMatrix):
            parts = zip((parameter.precision, "scales"), parameter.stored(), strict=True)
            tensors |= {f"{name}.{k}": np.ascontiguousarray(a) for k, a in parts if a is not None}
        else:
            tensors[name] = parameter
    return tensors


def from_tensors(tensors: Mapping[str, Array]) -> dict[str, Any]:
    """Undo `to_tensors`. A damaged matrix raises ValueError."""
    parameters: dict[str, Any] = dict(tensors)
    for key, values in tensors.items():
        name, _, precision = key.rpartition(".")
        if precision not in _TYPES:
            continue
        if name in parameters:
            raise ValueError(f"{name} is stored twice")
        if values.dtype != _TYPES[precision] or values.ndim != 2:
            expected = np.dtype(_TYPES[precision])
            raise ValueError(f"{key} is {values.dtype} {values.shape}, not a matrix of {expected}")
        scales = None
        if precision == "int8":
            scales = parameters.pop(f"{name}.scales", None)
            _check_int8(name, values, scales)
        del parameters[key]
        parameters[name] = NarrowMatrix(precision, values, scales)
    return parameters


def _check_int8(name: str, values: Array, scales: Array | None) -> None:
    if scales is None or scales.dtype != np.float32 or scales.shape != values.shape[:1]:
        raise ValueError(f"{name} lacks its {len(values):,} scales in float32")
    # The kernels' sums are exact only within this range.
    if values.min(initial=0) < -127 or not (np.isfinite(scales) & (scales >= 0)).all():
        raise ValueError(f"{name} has a value below -127, or a scale below 0 or not finite")
