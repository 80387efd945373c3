"""Rewrites a program into the primitives that C has kernels for, in the forms that run fastest."""

import itertools

import numpy as np

from twogate.formats.c import narrow
from twogate.formats.c.precision import quantise
from twogate.graph import moves, ops
from twogate.graph.primitives import MatMul, Reduce, Take
from twogate.graph.program import Program
from twogate.graph.rewriting import rewritten
from twogate.graph.tensor import Node, Tensor, apply, constant

_LONGEST_SUM = 512  # terms that are added one after the other; more are summed in blocks
_MOST_BANDS = 12


def for_c(program: Program, int8: bool) -> Program:
    program = rewritten(program, _banded)
    program = rewritten(program, _in_blocks, spell_out=True)
    return rewritten(program, _in_8_bits if int8 else narrow.spelled_out)


def _banded(node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
    """A product by a matrix that is mostly zeros, such as a filter bank, as one for each band."""
    x, weight = inputs[0], inputs[-1].value
    if not isinstance(node.primitive, MatMul) or weight is None or weight[0].size < 2048:
        return None
    _, depth, columns = weight.shape
    width = 16 * -(-columns // (16 * _MOST_BANDS))
    ends = (
        [*range(0, max(columns - width, 0) + 1, width), columns]
        if columns % width
        else range(0, columns + 1, width)
    )
    bands = []
    for start, end in itertools.pairwise(ends):
        used = np.flatnonzero(weight[:, :, start:end].any(axis=(0, 2)))
        bands.append(
            (slice(used[0], used[-1] + 1) if used.size else slice(0, 0), slice(start, end))
        )
    if 2 * sum(weight[0, rows, band].size for rows, band in bands) > depth * columns:
        return None
    parts = [ops.matmul(moves.along(x, 2, rows), weight[:, rows, band]) for rows, band in bands]
    return [moves.concat(parts, 2)]


def _in_blocks(node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
    """A long sum as a sum of sums, whose rounding hardly grows with its length."""
    if node.primitive != Reduce("add") or inputs[0].shape[0] <= _LONGEST_SUM:
        return None
    (x,) = inputs
    while (count := x.shape[0]) > _LONGEST_SUM:
        size = min(range(128, _LONGEST_SUM + 1), key=lambda size: (count % size, size % 16))
        blocks, rest = moves.split(x, [count - count % size, count % size], 0)
        sums = [ops.reduce("add", moves.reshape(blocks, (-1, size, x.shape[1])), 1)]
        x = moves.concat([*sums, ops.reduce("add", rest, 0, keepdims=True)] if rest.size else sums)
    return [ops.reduce("add", x, 0)]


def _in_8_bits(node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
    """Constant matrices as bytes, with a scale for each output or each row of a table."""
    (y, *_), table, weight = node.outputs, inputs[0].value, inputs[-1].value
    if isinstance(node.primitive, MatMul) and weight is not None and weight.shape[1] > 1:
        groups, depth, columns = weight.shape
        whole, scale = quantise(weight.swapaxes(1, 2).reshape(-1, depth))
        inputs = [inputs[0], constant(whole.reshape(groups, columns, depth).swapaxes(1, 2))]
        scales = constant(scale.reshape(groups, 1, columns))
    elif isinstance(node.primitive, Take) and table is not None and table.shape[1] > 1:
        whole, scale = quantise(table)
        inputs = [constant(whole), inputs[1]]
        scales = moves.take(constant(scale[:, None]), inputs[1])
    else:
        return None
    if y.dtype.kind != "f":
        return None
    return [ops.multiply(apply(node.primitive, inputs, (y.shape, y.dtype))[0], scales)]
