"""A trained task in another precision, and the record of what each precision costs its metrics."""

import math
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from twogate.core.branches import parameters_of
from twogate.core.narrow import PRECISIONS, Precision
from twogate.core.precision import narrowed
from twogate.errors import InputError
from twogate.formats.c.precision import as_int8
from twogate.tasks.base import ChainModel, TaskModel

# Those that are compared, and whether higher is better. A task's first is the one to judge it by.
METRICS = {
    "accuracy": True,
    "span_f1": True,
    "esr": False,
    "rmse": False,
    "mae": False,
    "token_error": False,
    "sequence_error": False,
}

Metrics = dict[str, float]


def quantized(model: TaskModel, precision: Precision) -> TaskModel:
    return model._with_each_chain(partial(narrowed, precision=precision))


def compared(metrics: Mapping[str, Any]) -> Metrics:
    return {name: float(metrics[name]) for name in METRICS if name in metrics}


def keep_record(model: TaskModel, score: Callable[[Any], Mapping[str, Any]]) -> None:
    """Add the metrics in each precision to the report: a model file holds no data to score later.

    The record's "int8" is for 8-bit weights in C, and its "quantized" for `twogate.quantize`.
    """

    def scored(variants: Mapping[str, Callable[[], TaskModel]]) -> dict[str, Metrics]:
        found = {}
        for name, variant in variants.items():
            with suppress(InputError), np.errstate(all="ignore"):  # as when float16 overflows
                found[name] = compared(score(variant()))
        return {name: own for name, own in found.items() if all(map(math.isfinite, own.values()))}

    record: dict[str, Any] = scored({"float32": lambda: model})
    if record:
        if isinstance(model, ChainModel):  # no other can become C
            record |= scored({"int8": partial(model._with_each_chain, as_int8)})
        record["quantized"] = scored({p: partial(quantized, model, p) for p in PRECISIONS})
        model.report["int8"] = record | {"checksum": _checksum(model)}


def record_of(model: TaskModel) -> dict[str, Any]:
    """What `keep_record` kept; nothing if that does not describe these weights."""
    record: Any = model.report.get("int8")
    with suppress(LookupError, TypeError, AttributeError):  # users may change a report
        scores = [record["float32"], *record.get("quantized", {}).values()]
        scores += [record["int8"]] if "int8" in record else []
        whole = all(math.isfinite(own[name]) for own in scores for name in scores[0])
        if whole and record["checksum"] == _checksum(model):
            return dict(record)
    return {}


def _checksum(model: TaskModel) -> int:
    """Of the weights in 8 bits, as released files have it."""
    total = 0
    for chain in model._to_stored().chains.values():
        with np.errstate(all="ignore"):
            rounded = as_int8(chain)
        for parameter in parameters_of(rounded.stages):
            total = zlib.crc32(np.asarray(parameter, "<f4").tobytes(), total)
    return total
