"""Frozen dataclasses to JSON values and back, checked against their annotations."""

import json
import math
from dataclasses import fields, is_dataclass
from types import NoneType
from typing import Any, Literal, TypeVar, cast, get_args, get_origin, get_type_hints

Record = TypeVar("Record")


def to_json(record: Any) -> dict[str, Any]:
    """Return a dataclass as the values that a model file gives back."""
    return dict(json.loads(json.dumps(record, default=_entries)))


def _entries(record: Any) -> dict[str, Any]:
    """A field that came with a later format version is left out while it has its default."""
    values = ((field, getattr(record, field.name)) for field in fields(record))
    return {f.name: v for f, v in values if "format_version" not in f.metadata or v != f.default}


def from_json(kind: type[Record], value: object) -> Record:
    """Build the dataclass `kind`. A value of the wrong type raises ValueError."""
    return cast(Record, _build(kind, value, "settings"))


def _build(kind: Any, value: object, name: str) -> object:
    if get_args(kind)[1:] == (NoneType,):  # optional
        return None if value is None else _build(get_args(kind)[0], value, name)
    if is_dataclass(kind) and isinstance(kind, type) and isinstance(value, dict):
        needed = {
            f.name for f in fields(kind) if f.name in value or "format_version" not in f.metadata
        }
        if odd := value.keys() ^ needed:
            raise ValueError(f"{name}.{min(odd)} is missing or unknown")
        hints = get_type_hints(kind)
        return kind(**{key: _build(hints[key], v, f"{name}.{key}") for key, v in value.items()})
    if get_origin(kind) is tuple and isinstance(value, list):
        return tuple(_build(get_args(kind)[0], item, name) for item in value)
    if get_origin(kind) is Literal:
        fits = value in get_args(kind)
    elif kind is float:
        fits = isinstance(value, int | float) and math.isfinite(value)
    elif kind is int:
        fits = type(value) is int and -(2**63) <= value < 2**64  # what NumPy can hold
    else:
        fits = type(value) is kind
    if not fits:
        raise ValueError(f"{name} cannot be {value!r:.60}")
    return value
