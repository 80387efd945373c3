"""Narrow matrices among the tensors of our own format: NAME.PRECISION, and for int8 NAME.scales."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.narrow import PRECISIONS, NarrowMatrix


def to_tensors(parameters: Mapping[str, Array | NarrowMatrix]) -> dict[str, Array]:
    tensors: dict[str, Array] = {}
    for name, parameter in parameters.items():
        if isinstance(parameter, NarrowMatrix):
            parts = zip((parameter.precision, "scales"), parameter.stored(), strict=True)
            tensors |= {f"{name}.{k}": a for k, a in parts if a is not None}
        else:
            tensors[name] = parameter
    return tensors


def from_tensors(tensors: Mapping[str, Array]) -> dict[str, Any]:
    """Undo `to_tensors`. A damaged matrix raises ValueError."""
    parameters: dict[str, Any] = dict(tensors)
    for key in tensors:
        name, _, precision = key.rpartition(".")
        if precision not in PRECISIONS:
            continue
        if name in parameters:
            raise ValueError(f"{name} is stored twice")
        scales = parameters.pop(f"{name}.scales", None)
        if scales is not None and not _are_scales(scales):
            raise ValueError(f"the scales of {name} must be float32, finite and not negative")
        parameters[name] = NarrowMatrix(precision, parameters.pop(key), scales)
    return parameters


def _are_scales(array: Array) -> bool:
    return array.dtype == np.float32 and bool((np.isfinite(array) & (array >= 0)).all())
