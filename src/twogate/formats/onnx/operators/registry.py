"""The table of operators, and how their arguments are read.

An operator is a function. It takes a node's inputs by position and its attributes by name, so one
parameter serves where an attribute became an input in a later opset. Its signature says what is
taken: any other attribute is refused, as is a value outside a `Literal`. A parameter named `step`
receives the node itself, and one named `trace` the trace in progress.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from onnx import TensorProto, helper

from twogate.core.arrays import Array
from twogate.errors import ConversionError
from twogate.graph.program import nodes_behind
from twogate.graph.tensor import Tensor, charge, constant

Operator = Callable[..., Any]
Ints = Tensor | Sequence[int]  # an input or an attribute
Value = Tensor | Sequence[Tensor]
_Function = TypeVar("_Function", bound=Operator)

OPERATORS: dict[str, dict[int, Operator]] = {}  # by name, and by the first opset of each meaning
HALVES = (TensorProto.FLOAT16, TensorProto.BFLOAT16)  # these are widened to float32
_MOST_LISTED = 2**16


class UnknownValueError(Exception):
    """A tensor whose value is needed while tracing depends on the model's inputs."""

    def __init__(self, *tensors: Tensor) -> None:
        self.tensors = tensors


class LimitError(ConversionError):
    """A trace has gone past a limit, so no other way of tracing is tried."""


def operator(*names: str, since: int = 1) -> Callable[[_Function], _Function]:
    def register(function: _Function) -> _Function:
        for name in names:
            OPERATORS.setdefault(name, {})[since] = function
        return function

    return register


def operators(**functions: Operator) -> None:
    for name, function in functions.items():
        operator(name)(function)


def known(x: Tensor | Sequence[float] | float) -> Array:
    """The value of an argument that decides a shape."""
    if not isinstance(x, Tensor):
        return np.asarray(x)
    if x.value is None:
        raise UnknownValueError(x)
    return x.value


def ints(x: Ints | None) -> list[int]:
    values = known([] if x is None else x)
    if values.size > _MOST_LISTED:
        raise ValueError(f"a list of sizes or axes has {values.size:,} entries")
    return [int(n) for n in values.flat]


def whole(x: Tensor | int) -> int:
    return int(known(x).item())


def roots_of(tensors: Sequence[Tensor]) -> set[Tensor]:
    """The placeholders that `tensors` depend on."""
    used = [*tensors, *(x for node in nodes_behind(tensors) for x in node.inputs)]
    return {x for x in used if x.node is None and x.value is None}


def positions(size: int, after: int = 0) -> Tensor:
    """0, 1, ... along an axis that has so many axes after it."""
    charge((size,), 8)
    return constant(np.arange(size, dtype=np.int64).reshape(size, *[1] * after))


def is_computed(dtype: np.dtype[Any]) -> bool:
    """The narrow types that NumPy lacks may only be stored, and then cast or dequantised."""
    return dtype.kind in "biuf" and dtype.type.__module__ == "numpy"


def dtype_of(code: int) -> np.dtype[Any]:
    """The type in which one of ONNX's is computed."""
    if code in HALVES:
        return np.dtype(np.float32)
    if code and is_computed(dtype := helper.tensor_dtype_to_np_dtype(code)):
        return dtype
    raise ConversionError(f"the type {TensorProto.DataType.Name(code).lower()}")
