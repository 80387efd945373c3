"""Tensors and the nodes that make them. A node whose inputs are all known is evaluated at once."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from twogate.core.arrays import Array
from twogate.errors import ConversionError
from twogate.graph.primitives import Loop, MatMul, Primitive, Recur, Reduce, Shape, View

MOST_ELEMENTS = 2**30  # in one tensor, so that C can index it with an int

Spend = Callable[[Shape, int], None]  # takes a shape and an item's size, and may raise
_spend: ContextVar[Spend | None] = ContextVar("spend", default=None)
_serials = itertools.count()


@dataclass(eq=False, repr=False)
class Tensor:
    """A constant if it has a `value`, a result if it has a `node`, and otherwise an input."""

    shape: Shape
    dtype: np.dtype[Any]
    value: Array | None = None
    node: "Node | None" = None

    def __post_init__(self) -> None:
        if self.size > MOST_ELEMENTS:
            raise ConversionError(
                f"a tensor of shape {self.shape} is over the limit of {MOST_ELEMENTS:,} elements"
            )

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __repr__(self) -> str:
        return f"Tensor({self.shape}, {self.dtype}{', constant' * (self.value is not None)})"


@dataclass(eq=False, repr=False)
class Node:
    primitive: Primitive
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...] = ()
    serial: int = field(default_factory=_serials.__next__)  # later than those of its inputs


Operand = Tensor | ArrayLike


def placeholder(shape: Sequence[int], dtype: DTypeLike = np.float32) -> Tensor:
    return Tensor(tuple(map(int, shape)), np.dtype(dtype))


def constant(value: Operand, dtype: DTypeLike | None = None) -> Tensor:
    """`value` as a tensor, which shares its memory. A tensor is returned as it is."""
    if isinstance(value, Tensor):
        return value
    array = np.asarray(value, dtype)
    return Tensor(array.shape, array.dtype, array)


def full(shape: Sequence[int], value: ArrayLike, dtype: DTypeLike = np.float32) -> Tensor:
    """A constant that takes no memory, whatever its shape."""
    return constant(np.broadcast_to(np.asarray(value, dtype), placeholder(shape).shape))


def compact(array: Array) -> Array:
    """`array` with each axis that is merely broadcast cut to one element."""
    return array[(*(slice(None) if stride else slice(1) for stride in array.strides), ...)]


@contextmanager
def folding_budget(spend: Spend) -> Iterator[None]:
    """Within this, `spend` is told of each constant before it is computed."""
    token = _spend.set(spend)
    try:
        yield
    finally:
        _spend.reset(token)


def charge(shape: Shape, itemsize: int) -> None:
    """Count a constant that is about to be computed against the budget, if there is one."""
    if spend := _spend.get():
        spend(shape, itemsize)


def work_of(primitive: Primitive, inputs: Sequence[Tensor]) -> int:
    """What computing a constant is charged beyond its size, so that a budget bounds time too."""
    if isinstance(primitive, Loop):
        nodes = primitive.body.nodes
        sizes = sum(32 + y.size for node in nodes for y in node.outputs)
        return primitive.count * (32 + sizes + sum(work_of(n.primitive, n.inputs) for n in nodes))
    if isinstance(primitive, MatMul | Recur):
        width = inputs[1].shape[-1] ** (2 if isinstance(primitive, Recur) else 1)
        return inputs[0].size * (1 + width // 64) + inputs[1].size
    return inputs[0].size if isinstance(primitive, Reduce) else 0


def apply(
    primitive: Primitive, inputs: Sequence[Tensor], *results: tuple[Shape, DTypeLike]
) -> tuple[Tensor, ...]:
    """Add a node, whose outputs have the shapes and types in `results`."""
    outputs = tuple(placeholder(shape, dtype) for shape, dtype in results)
    values = [tensor.value for tensor in inputs if tensor.value is not None]
    if not any(output.size for output in outputs):
        return tuple(full(output.shape, 0, output.dtype) for output in outputs)
    if len(values) == len(inputs):
        for output in () if isinstance(primitive, View) else outputs:
            charge(output.shape, output.dtype.itemsize)
        charge((work_of(primitive, inputs),), 1)
        with np.errstate(all="ignore"):
            return tuple(map(constant, primitive.run(*values)))
    node = Node(primitive, tuple(inputs), outputs)
    for output in outputs:
        output.node = node
    return outputs
