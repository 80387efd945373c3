"""Reductions, running sums, softmax and products."""

import math
import string
from collections.abc import Callable
from functools import partial

import numpy as np

from twogate.formats.onnx.operators.pointwise import absolute, exp, log, log1p, scaled
from twogate.formats.onnx.operators.registry import (
    Ints,
    ints,
    operator,
    operators,
    positions,
    whole,
)
from twogate.graph import moves, nn, ops
from twogate.graph.axes import normalize_axis_index
from twogate.graph.tensor import Tensor, charge, constant, full

Reducer = Callable[[Tensor, ops.Axes, bool], Tensor]
total, largest = partial(ops.reduce, "add"), partial(ops.reduce, "maximum")


def norm(x: Tensor, axes: ops.Axes, keepdims: bool, p: float = 2) -> Tensor:
    real = x if x.dtype.kind == "f" or p == 1 else ops.cast(x, np.float64)
    powers = ops.power(real if p == 2 else absolute(real), p)
    return ops.cast(ops.power(total(powers, axes, keepdims), 1 / p), x.dtype)


def _log_sum_exp(x: Tensor, axes: ops.Axes, keepdims: bool) -> Tensor:
    real = x if x.dtype.kind == "f" else ops.cast(x, np.float64)
    top = largest(real, axes, True)
    top = ops.where(ops.less(absolute(top), math.inf), top, 0)
    rest = log(total(exp(ops.subtract(real, top)), axes, keepdims))
    return ops.cast(ops.add(rest, moves.reshape(top, rest.shape)), x.dtype)


def _reduction(reducer: Reducer) -> Callable[..., Tensor]:
    def apply(
        x: Tensor, axes: Ints | None = None, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        return reducer(x, ints(axes) or ([] if noop_with_empty_axes else None), bool(keepdims))

    return apply


operators(
    ReduceSum=_reduction(total),
    ReduceMean=_reduction(ops.mean),
    ReduceMax=_reduction(largest),
    ReduceMin=_reduction(partial(ops.reduce, "minimum")),
    ReduceProd=_reduction(partial(ops.reduce, "multiply")),
    ReduceL1=_reduction(partial(norm, p=1)),
    ReduceL2=_reduction(norm),
    ReduceSumSquare=_reduction(lambda x, *how: total(ops.multiply(x, x), *how)),
    ReduceLogSum=_reduction(lambda x, *how: log(total(x, *how))),
    ReduceLogSumExp=_reduction(_log_sum_exp),
    MatMul=ops.matmul,
)


def _position_of(
    extreme: str, x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0
) -> Tensor:
    axis = normalize_axis_index(axis, x.ndim)
    best, size = ops.reduce(extreme, x, axis, keepdims=True), x.shape[axis]
    worse = ops.less(x, best) if extreme == "maximum" else ops.less(best, x)
    places = ops.where(worse, -1 if select_last_index else size, positions(size, x.ndim - 1 - axis))
    return ops.reduce("maximum" if select_last_index else "minimum", places, axis, bool(keepdims))


operators(ArgMax=partial(_position_of, "maximum"), ArgMin=partial(_position_of, "minimum"))


@operator("TopK")
def top_k(
    x: Tensor, k: Tensor | int, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, Tensor]:
    """Takes the best that is left, k times. Of equals, the first comes first."""
    x = moves.move_axis(x, axis, -1)
    size, places = x.shape[-1], positions(x.shape[-1])
    if not 0 <= whole(k) <= size:
        raise ValueError(f"an axis of {size} has no {whole(k)} best")
    best, worst = ("maximum", "minimum") if largest else ("minimum", "maximum")
    filler = ops.reduce(worst, x, -1, keepdims=True)

    def pick(taken: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        value = ops.reduce(best, ops.where(taken[0], filler, x), -1, keepdims=True)
        out = ops.maximum(taken[0], ops.less(x, value) if largest else ops.less(value, x))
        place = ops.reduce("minimum", ops.where(out, size, places), -1, keepdims=True)
        return [ops.maximum(taken[0], ops.equal(places, place))], [value, place]

    _, stacks = ops.loop(whole(k), pick, [full(x.shape, False, bool)])
    values, indices = (moves.move_axis(moves.index(y, ..., 0), 0, axis) for y in stacks)
    return values, indices


def _running(join: str, x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    rows = moves.index(moves.move_axis(x, whole(axis), 0), slice(None, None, -1 if reverse else 1))
    start = full(rows.shape[1:], join == "multiply", x.dtype)

    def turn(before: list[Tensor], row: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        after = [ops.pointwise(join, before[0], row[0])]
        return after, before if exclusive else after

    if rows.value is None:
        _, (sums,) = ops.loop(rows.shape[0], turn, [start], [rows])
    else:
        charge(rows.shape, rows.dtype.itemsize)
        sums = constant(getattr(np, join).accumulate(rows.value, dtype=x.dtype))
        sums = moves.concat([moves.index(start, None), sums])
        sums = moves.index(sums, slice(-1) if exclusive else slice(1, None))
    return moves.move_axis(moves.flip(sums, 0) if reverse else sums, 0, whole(axis))


operators(CumSum=partial(_running, "add"), CumProd=partial(_running, "multiply"))


def _hardmax(x: Tensor, axis: int) -> Tensor:
    places = positions(x.shape[axis], x.ndim - 1 - normalize_axis_index(axis, x.ndim))
    return ops.cast(ops.equal(_position_of("maximum", x, axis), places), x.dtype)


def _log_softmax(x: Tensor, axis: int) -> Tensor:
    """The sum leaves out one largest term, which is 1, to keep the digits of results near 0."""
    shifted = ops.subtract(x, largest(x, axis, True))
    ones = ops.cast(ops.equal(shifted, 0), x.dtype)
    others = total(ops.subtract(exp(shifted), ones), axis, True)
    return ops.subtract(shifted, log1p(ops.add(others, ops.subtract(total(ones, axis, True), 1))))


def _register_softmax(name: str, function: Callable[[Tensor, int], Tensor]) -> None:
    @operator(name)
    def from_axis_on(x: Tensor, axis: int = 1) -> Tensor:
        rows = moves.reshape(x, (*x.shape[: normalize_axis_index(axis, x.ndim)], -1))
        return moves.reshape(function(rows, -1), x.shape)

    operator(name, since=13)(lambda x, axis=-1: function(x, axis))


_register_softmax("Softmax", nn.softmax)
_register_softmax("LogSoftmax", _log_softmax)
_register_softmax("Hardmax", _hardmax)


@operator("Gemm")
def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    a = moves.move_axis(a, -1, -2) if transA and a.ndim > 1 else a
    b = moves.transpose(b, (1, 0) if transB else (0, 1))
    y = scaled(ops.matmul(a, b), alpha)
    return ops.add(y, moves.broadcast_to(scaled(c, beta), y.shape)) if c and beta else y


@operator("Einsum")
def einsum(*operands: Tensor, equation: str) -> Tensor:
    """Multiplies from left to right, and sums over each letter once nothing later has it."""
    left, arrow, result = equation.replace(" ", "").partition("->")
    terms = left.split(",")
    spare = [x.ndim - len(term.replace("...", "")) for x, term in zip(operands, terms, strict=True)]
    digits = string.digits[: max(spare)]  # stand for the axes of an ellipsis
    if not arrow:
        result = "..." + "".join(sorted(c for c in left if c.isalpha() and left.count(c) == 1))
    result = result.replace("...", digits)
    terms = [t.replace("...", digits[len(digits) - n :]) for t, n in zip(terms, spare, strict=True)]
    y, letters = _diagonal(operands[0], terms[0])
    for at in range(1, len(operands)):
        later = result + "".join(terms[at + 1 :])
        y, letters = _contract(y, letters, *_diagonal(operands[at], terms[at]), later)
    y, letters = _summed(y, letters, result)
    return moves.transpose(y, [letters.index(letter) for letter in result])


def _diagonal(x: Tensor, letters: str) -> tuple[Tensor, str]:
    if len(letters) != x.ndim:
        raise ValueError(f"the term {letters!r} does not fit {x.shape}")
    for letter in letters:
        while (first := letters.index(letter)) != (last := letters.rindex(letter)):
            others = [axis for axis in range(x.ndim) if axis not in (first, last)]
            size = x.shape[first]
            x = moves.transpose(x, [*others, first, last])
            x = moves.reshape(x, (*x.shape[:-2], size * size))
            x = moves.index(x, ..., slice(None, None, size + 1))
            letters = "".join(letters[axis] for axis in others) + letter
    return x, letters


def _summed(x: Tensor, letters: str, kept: str) -> tuple[Tensor, str]:
    axes = [axis for axis, letter in enumerate(letters) if letter not in kept]
    return total(x, axes), "".join(letter for letter in letters if letter in kept)


def _contract(a: Tensor, left: str, b: Tensor, right: str, later: str) -> tuple[Tensor, str]:
    (a, left), (b, right) = _summed(a, left, right + later), _summed(b, right, left + later)
    batch = [c for c in left if c in right and c in later]
    inner = [c for c in left if c in right and c not in later]
    rows, columns = [c for c in left if c not in right], [c for c in right if c not in left]
    sizes = dict(zip(left, a.shape, strict=True))
    sizes |= {c: n for c, n in zip(right, b.shape, strict=True) if sizes.get(c, 1) == 1}

    def matrices(x: Tensor, letters: str, *groups: list[str]) -> Tensor:
        x = moves.broadcast_to(x, [sizes[c] for c in letters])
        x = moves.transpose(x, [letters.index(c) for group in groups for c in group])
        return moves.reshape(x, [math.prod(sizes[c] for c in group) for group in groups])

    join = ops.matmul if inner else ops.multiply
    y = join(matrices(a, left, batch, rows, inner), matrices(b, right, batch, inner, columns))
    letters = "".join(batch + rows + columns)
    return moves.reshape(y, [sizes[c] for c in letters]), letters
