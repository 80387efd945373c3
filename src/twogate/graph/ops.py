"""Operations that compute, with NumPy's meanings. Wrong shapes raise ValueError."""

import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from twogate.core.arrays import Array
from twogate.core.layers import cell_of
from twogate.core.narrow import NarrowMatrix
from twogate.core.recurrent import Recurrent
from twogate.graph.axes import normalize_axis_tuple
from twogate.graph.moves import broadcast_to, index, reshape, take, transpose
from twogate.graph.primitives import (
    COMPARISONS,
    FUNCTIONS,
    Loop,
    Map,
    MatMul,
    NarrowProduct,
    NarrowTake,
    Recur,
    Reduce,
)
from twogate.graph.program import Program, nodes_behind
from twogate.graph.tensor import Operand, Tensor, apply, compact, constant, full, placeholder

Axes = int | Sequence[int] | None


def _map(function: str, inputs: Sequence[Tensor], dtype: DTypeLike) -> Tensor:
    shape = np.broadcast_shapes(*(x.shape for x in inputs))
    inputs = [x if x.value is None else constant(compact(x.value)) for x in inputs]
    computed = np.broadcast_shapes(*(x.shape for x in inputs))
    return broadcast_to(apply(Map(function, np.dtype(dtype)), inputs, (computed, dtype))[0], shape)


def cast(x: Tensor, dtype: DTypeLike) -> Tensor:
    return x if x.dtype == dtype else _map("cast", [x], dtype)


def _alike(operands: Sequence[Operand]) -> list[Tensor]:
    """The operands in one type: that of the tensors among them, if there are any."""
    typed = [x.dtype for x in operands if isinstance(x, Tensor)]
    dtype = np.result_type(*typed) if typed else np.float32
    return [cast(constant(x, dtype), dtype) for x in operands]


def pointwise(function: str, *operands: Operand) -> Tensor:
    """Apply one of the primitives' `FUNCTIONS`."""
    # NumPy would take one operand too many as the place for the result.
    known = FUNCTIONS[function]
    if len(operands) != (getattr(known, "nin", 0) or len(inspect.signature(known).parameters)):
        raise ValueError(f"{function} cannot take {len(operands)} inputs")
    inputs = _alike(operands)
    return _map(function, inputs, bool if function in COMPARISONS else inputs[0].dtype)


add = partial(pointwise, "add")
subtract = partial(pointwise, "subtract")
multiply = partial(pointwise, "multiply")
divide = partial(pointwise, "divide")
maximum = partial(pointwise, "maximum")  # of two booleans, "or"
minimum = partial(pointwise, "minimum")  # and "and"
less = partial(pointwise, "less")
equal = partial(pointwise, "equal")


def logical_not(x: Tensor) -> Tensor:
    return equal(x, 0)


def where(condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
    a, b = _alike([then, otherwise])
    if condition.value is not None and (flags := compact(condition.value)).all() == flags.any():
        shape = np.broadcast_shapes(condition.shape, a.shape, b.shape)
        return broadcast_to(a if flags.all() else b, shape)
    return _map("where", [cast(condition, bool), a, b], a.dtype)


def power(base: Operand, exponent: Operand) -> Tensor:
    x, y = _alike([base, exponent])
    if x.value is None and y.value is not None and compact(y.value).size == 1:
        x, n = broadcast_to(x, np.broadcast_shapes(x.shape, y.shape)), compact(y.value).item()
        if n < 0 and -n in (0.5, 1, 2):
            return divide(1, power(x, -n))
        if n == 0.5:
            return pointwise("sqrt", x)
        if n in (1, 2, 3, 4):
            return x if n == 1 else multiply(power(x, n - 1), x)
    return pointwise("power", x, y)


def reduce(function: str, x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    """Join along `axes`, or all of them, by "add", "multiply", "maximum" or "minimum"."""
    joined = range(x.ndim) if axes is None else sorted(normalize_axis_tuple(axes, x.ndim))
    kept = [axis for axis in range(x.ndim) if axis not in joined]
    shape = [n if a in kept else 1 for a, n in enumerate(x.shape) if keepdims or a in kept]
    count, size = math.prod(x.shape[axis] for axis in joined), math.prod(shape)
    if not count:
        return full(shape, _identity(function, x.dtype), x.dtype)
    rows = reshape(transpose(x, [*joined, *kept]), (count, size))
    if count > 1:
        (rows,) = apply(Reduce(function), [rows], ((size,), x.dtype))
    return reshape(rows, shape)


def _identity(function: str, dtype: np.dtype[np.generic]) -> float:
    if function in ("add", "multiply") or dtype.kind == "b":
        return function in ("multiply", "minimum")
    if dtype.kind == "f":
        return math.inf if function == "minimum" else -math.inf
    limits = np.iinfo(dtype.str)
    return limits.max if function == "minimum" else limits.min


def mean(x: Tensor, axes: Axes = None, keepdims: bool = False) -> Tensor:
    total = reduce("add", x, axes, keepdims)
    return divide(total, x.size // max(total.size, 1))


def matmul(left: Operand, right: Operand) -> Tensor:
    a, b = _alike([left, right])
    if not a.ndim or not b.ndim or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply matrices of {a.shape} and {b.shape}")
    if a.ndim == 1:
        return index(matmul(index(a, None), b), ..., 0, *[slice(None)] * (b.ndim > 1))
    if b.ndim == 1:
        return index(matmul(a, index(b, ..., None)), ..., 0)
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2])
    (m, k), n = a.shape[-2:], b.shape[-1]
    if not a.size or not b.size:
        return full((*batch, m, n), 0, a.dtype)
    if a.value is not None and b.value is None:  # weights are always on the right
        return _swapped(matmul(_swapped(b), _swapped(a)))
    if b.size == k * n:
        a, b = reshape(a, (1, -1, k)), reshape(b, (1, k, n))
    else:
        a = reshape(broadcast_to(a, (*batch, m, k)), (-1, m, k))
        b = reshape(broadcast_to(b, (*batch, k, n)), (-1, k, n))
    (y,) = apply(MatMul(), [a, b], ((*a.shape[:2], n), a.dtype))
    return reshape(y, (*batch, m, n))


def _swapped(x: Tensor) -> Tensor:
    return transpose(x, [*range(x.ndim - 2), -1, -2])


def linear(x: Tensor, weight: Array | NarrowMatrix) -> Tensor:
    """x (..., inputs) times the transpose of `weight` (outputs, inputs)."""
    if not isinstance(weight, NarrowMatrix):
        return matmul(x, weight.T)
    rows, outputs = reshape(x, (-1, weight.shape[1])), weight.shape[0]
    (y,) = apply(NarrowProduct(weight), [rows], ((rows.shape[0], outputs), x.dtype))
    return reshape(y, (*x.shape[:-1], outputs))


def embed(tokens: Tensor, table: Array | NarrowMatrix) -> Tensor:
    """The rows (..., features) of a table (tokens, features)."""
    if not isinstance(table, NarrowMatrix):
        return take(constant(table), tokens)
    flat, width = reshape(tokens, [-1]), table.shape[1]
    (y,) = apply(NarrowTake(table), [flat], ((flat.size, width), np.float32))
    return reshape(y, (*tokens.shape, width))


Scanned = tuple[list[Tensor], list[Tensor]]  # the final states, and the outputs of every step


class Scan(NamedTuple):
    """A recurrent node or a loop that is about to be traced, by `run` on its initial states."""

    name: str
    length: int
    forward: bool
    initial: Sequence[Tensor]
    run: Callable[[Sequence[Tensor]], Scanned]


_scanner: ContextVar[Callable[[Scan], Scanned]] = ContextVar(
    "scanner", default=lambda scan: scan.run(scan.initial)
)


@contextmanager
def scanning(scanner: Callable[[Scan], Scanned]) -> Iterator[None]:
    """Within this, `scanner` runs each scan, and may start it from other states."""
    token = _scanner.set(scanner)
    try:
        yield
    finally:
        _scanner.reset(token)


def recur(
    layer: Recurrent,
    x: Tensor,
    state: Sequence[Tensor | None] = (),
    mask: Tensor | None = None,
    name: str = "",
) -> tuple[Tensor, ...]:
    """Run a stack of one layer: see `Recur` for the shapes. A state left out is zeros."""
    if layer.num_layers != 1 or x.ndim != 3 or x.shape[2] != layer.input_size:
        raise ValueError(f"{layer!r} cannot run on (time, batch, features) of {x.shape}")
    time, batch, _ = x.shape
    directions = 1 + layer.bidirectional
    sizes = cell_of(layer).state_sizes(layer.hidden_size, layer.output_size // directions)
    shapes = [(directions, batch, size) for size in sizes]
    given = zip([*state, None, None], shapes, strict=False)
    parts = [cast(part or full(shape, 0), x.dtype) for part, shape in given]
    if [part.shape for part in parts] != shapes or (mask and mask.shape != (time, batch)):
        raise ValueError(f"{layer!r} on {x.shape} needs states of {shapes}, got {parts}")
    if not x.size:
        return (full((time, batch, layer.output_size), 0, x.dtype), *parts)
    if mask and mask.value is not None and mask.value.all():
        mask = None
    results = [(shape, x.dtype) for shape in [(time, batch, layer.output_size), *shapes]]
    masks = [cast(mask, bool)] if mask else []

    def run(initial: Sequence[Tensor]) -> Scanned:
        y, *final = apply(Recur(layer, bool(masks), name), [x, *initial, *masks], *results)
        return final, [y]

    forward = not (layer.bidirectional or layer.reverse)
    final, (y,) = _scanner.get()(Scan(name, time, forward, parts, run))
    return y, *final


# Takes the carried values and a row of each scanned one; gives the next values and rows to stack.
Body = Callable[[list[Tensor], list[Tensor]], tuple[Sequence[Tensor], Sequence[Tensor]]]


def loop(
    count: int, body: Body, initial: Sequence[Tensor], scanned: Sequence[Tensor] = ()
) -> tuple[list[Tensor], list[Tensor]]:
    """Run `body` `count` times, tracing it once. Return the final carried values, and the stacks.

    The body may use any other tensor. What does not change from turn to turn is computed once.
    """
    return _scanner.get()(Scan("", count, True, initial, partial(_loop, count, body, scanned)))


def _loop(count: int, body: Body, scanned: Sequence[Tensor], initial: Sequence[Tensor]) -> Scanned:
    if any(x.shape[:1] != (count,) for x in scanned):
        raise ValueError(f"a loop of {count} turns cannot scan {list(scanned)}")
    if count == 1:
        final, rows = body(list(initial), [index(x, 0) for x in scanned])
        return list(final), [index(row, None) for row in rows]
    carried = [placeholder(x.shape, x.dtype) for x in initial]
    slices = [placeholder(x.shape[1:], x.dtype) for x in scanned]
    following, rows = body(carried, slices)
    if [(x.shape, x.dtype) for x in following] != [(x.shape, x.dtype) for x in carried]:
        raise ValueError(f"a loop takes {carried} and gives {list(following)}")
    if not count:
        return list(initial), [full((0, *row.shape), 0, row.dtype) for row in rows]
    results = [*following, *rows]
    varying, used = {*carried, *slices}, list(results)
    for node in nodes_behind(results):
        if not varying.isdisjoint(node.inputs):
            varying.update(node.outputs)
            used += node.inputs
    whole = list(dict.fromkeys(x for x in used if x not in varying and x.value is None))
    program = Program(
        {str(n): x for n, x in enumerate([*carried, *slices, *whole])},
        {str(n): y for n, y in enumerate(results)},
    )
    outputs = apply(
        Loop(program, count, len(carried), len(slices)),
        [*initial, *scanned, *whole],
        *((x.shape, x.dtype) for x in carried),
        *(((count, *row.shape), row.dtype) for row in rows),
    )
    return list(outputs[: len(carried)]), list(outputs[len(carried) :])
