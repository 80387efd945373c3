"""Turns a program's nodes into kernels, choosing each result's layout as it goes."""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.formats.c import layout
from twogate.formats.c.fusion import Block
from twogate.formats.c.interface import EXACT, c_type
from twogate.formats.c.kernels import (
    TOTAL,
    ByteProduct,
    Call,
    Count,
    Expression,
    Kernel,
    Lookup,
    Repeat,
    Step,
    Store,
    Term,
)
from twogate.formats.c.layout import Buffer, Dim, Dims, Joined, Kind, Strided, Value
from twogate.formats.c.memory import allocate, without_unused
from twogate.formats.c.narrow import Bytes
from twogate.formats.c.tiling import tiling_of
from twogate.graph.primitives import Concat, Loop, Map, MatMul, Reduce, Reshape, Shape, Take, View
from twogate.graph.program import Program
from twogate.graph.tensor import Node, Tensor, compact

_GROWING = ("cast", "add", "subtract", "multiply", "negative", "power")  # of whole numbers
_MOST_LISTED = 64  # evenly spaced whole numbers; more are counted out at run time
_UNUSUAL = 1.15  # how much cheaper another layout must be, since its neighbours may pay for it


@dataclass(frozen=True)
class Plan:
    """One step of a program. Inputs and outputs are row-major; states have layouts of their own."""

    steps: list[Step]
    inputs: dict[str, Strided]
    outputs: dict[str, Strided]
    states: dict[str, Strided]
    places: dict[Buffer, int]  # of the work buffers, within one array
    work_floats: int


def plan(program: Program, private_layout: bool) -> Plan:
    """With `private_layout`, each state is stored in the order in which its new values are made."""
    first, innermost = _plan(program, {})
    return _plan(program, innermost)[0] if private_layout and innermost else first


def _plan(program: Program, innermost: Mapping[str, int]) -> tuple[Plan, dict[str, int]]:
    """The plan, and the axis that each state should have innermost, if that is not its last."""

    def external(kind: Kind, tensors: Mapping[str, Tensor]) -> dict[str, Strided]:
        return {
            name: layout.whole(Buffer(kind, x.size, c_type(x)), x.shape)
            for name, x in tensors.items()
        }

    inputs = external(Kind.INPUT, program.step_inputs)
    outputs = external(Kind.OUTPUT, program.step_outputs)
    states = {}
    for name in program.states:
        x = program.inputs[name]
        order = sorted(range(x.ndim), key=lambda axis: axis == innermost.get(name))
        states[name] = layout.whole(Buffer(Kind.STATE, x.size), x.shape, order)
    block = Block()
    given = {
        n: x if x.buffer.type == "float" else block.copied(x) for n, x in inputs.items()
    } | states
    values = _Planner(block).run(program, [given[name] for name in program.inputs])
    results = dict(zip(program.outputs, values, strict=True))
    following = {name: results[after] for name, after in program.states.items()}
    for name, target in outputs.items():
        block.assign([(target, results[name])])
    block.assign([(states[name], value) for name, value in following.items()])
    steps = without_unused(block.steps)
    wanted = {name: axis for name, x in following.items() if (axis := _unit_axis(x)) is not None}
    return Plan(steps, inputs, outputs, states, *allocate(steps)), wanted


def _unit_axis(x: Value) -> int | None:
    """The axis along which the newly computed part of x is contiguous, unless that is the last."""
    new = [part for part, _ in layout.leaves(x) if part.buffer.kind is Kind.WORK]
    groups = layout.grouped(layout.lead(new).dims, layout.lead(new).shape) if new else None
    for axis, group in enumerate(groups or ()):
        if group and group[-1].stride == 1 and math.prod(x.shape[axis + 1 :]) > 1:
            return axis
    return None


class _Planner:
    def __init__(self, block: Block, counts: Shape = ()) -> None:
        self._block = block
        self._counts = counts  # of the loops around it
        self._values: dict[Tensor, Value] = {}
        self._copies: dict[Tensor, Strided] = {}
        self._seen: dict[object, Sequence[Value]] = {}

    def run(self, program: Program, inputs: Sequence[Value]) -> list[Value]:
        self._values = {x: self._constant(value) for x, value in program.constants.items()}
        self._values.update(zip(program.inputs.values(), inputs, strict=True))
        for node in program.nodes:
            key = node.primitive, *(self._values[x] for x in node.inputs)
            if key not in self._seen:
                self._seen[key] = self._node(node)
            self._values.update(zip(node.outputs, self._seen[key], strict=True))
        return [self._values[y] for y in program.outputs.values()]

    def _constant(self, value: Array) -> Strided:
        flat = compact(value).ravel()
        if value.dtype == np.int64 and flat.size > _MOST_LISTED:
            first, step = int(flat[0]), int(flat[1]) - int(flat[0])
            if step and (np.diff(flat) == step).all():
                result = layout.whole(Buffer(Kind.WORK, flat.size), compact(value).shape)
                self._block.add(Count(first, step, result))
                return layout.broadcast(result, value.shape)
        return layout.of_constant(value)

    def _strided(self, x: Tensor) -> Strided:
        """x in one buffer, with digits that fall within its axes."""
        value = self._values[x]
        if isinstance(value, Strided) and layout.grouped(value.dims, x.shape) is not None:
            return value
        if x not in self._copies:
            self._copies[x] = self._block.copied(value)
        return self._copies[x]

    def _row_major(self, x: Strided) -> Strided:
        target = layout.whole(Buffer(Kind.WORK, x.size), x.shape)
        self._block.assign([(target, x)])
        return target

    def _even(self, x: Tensor) -> Strided:
        """x with one stride for each axis, and at addresses that may be computed at run time."""
        value = self._strided(x)
        if any(len(group) > 1 for group in layout.grouped(value.dims, x.shape) or ()):
            return self._row_major(value)
        if value.buffer.kind is Kind.WEIGHTS:
            return replace(value, buffer=replace(value.buffer, kind=Kind.TABLE))
        return value

    def _node(self, node: Node) -> Sequence[Value]:
        (x, *_), y = node.inputs, node.outputs[0]
        match node.primitive:
            case Reshape(shape):
                return [
                    layout.reshaped(self._values[x], shape)
                    or replace(self._strided(x), shape=shape)
                ]
            case View() as view:
                return [self._view(x, view)]
            case Concat(axis):
                return [Joined(y.shape, axis, tuple(self._values[part] for part in node.inputs))]
            case Map(function, dtype):
                return [self._map(function, node.inputs, y.shape, dtype)]
            case Reduce(function):
                inner, outer = _axes(source := self._strided(x))
                term = Term(replace(source, dims=outer), inner)
                return [
                    self._reduction(
                        [term], function, y.shape, layout.by_stride([d.stride for d in outer])
                    )
                ]
            case MatMul():
                return [self._product(self._strided(x), self._strided(node.inputs[1]), y.shape)]
            case Bytes(weights):
                return [self._byte_product(self._strided(x), weights)]
            case Take():
                result = layout.whole(Buffer(Kind.WORK, y.size), y.shape)
                self._block.add(Lookup(self._even(x), self._even(node.inputs[1]), result))
                return [result]
            case Loop() as loop:
                return self._loop(loop, node.inputs)
        raise AssertionError(f"{node.primitive} should have been rewritten")

    def _view(self, x: Tensor, view: View) -> Value:
        result = layout.viewed(self._values[x], view) or layout.viewed(self._strided(x), view)
        if result is None:
            walks = [
                [(view.shape[a], view.steps[a]) for a in layout.readers(view, axis)]
                for axis in range(len(x.shape))
            ]
            cut = [axis for axis, size in enumerate(x.shape) if walks[axis] != [(size, 1)]]
            result = layout.viewed(self._block.copied(self._strided(x), cut), view)
        assert result is not None
        return result

    def _map(
        self, function: str, inputs: Sequence[Tensor], shape: Shape, dtype: np.dtype[Any]
    ) -> Value:
        kind = dtype.kind
        if function == "cast" and (kind == "f" or np.can_cast(inputs[0].dtype, dtype)):
            return self._values[inputs[0]]  # every type is held as a float
        sources = [self._strided(x) for x in inputs]
        operands = [layout.broadcast(x, shape) for x in sources]
        if layout.common_sizes(x.dims for x in operands) is None:
            operands = [layout.broadcast(self._row_major(x), shape) for x in sources]
        value: Expression = Call(function, tuple(operands))
        if function == "cast":
            value = Call("nonzero" if kind == "b" else "truncate", tuple(operands))
        elif kind != "f" and function in ("divide", "power"):
            value = Call("truncate" if function == "divide" else "round", (value,))
        if kind in "iu" and function in _GROWING:
            value = _in_range(value, shape, dtype)
        return self._block.computed(value, shape)

    def _product(self, a: Strided, b: Strided, shape: Shape) -> Strided:
        """(G, M, K) times (G, K, N)."""
        if any(
            layout.common_sizes([_axes(a)[i], _axes(b)[j]]) is None for i, j in ((0, 0), (2, 1))
        ):
            a, b = self._row_major(a), self._row_major(b)
        (a_g, a_m, a_k), (b_g, b_k, b_n) = _axes(a), _axes(b)
        rows, columns = shape[1:]
        if b.buffer.values is None and min(rows, columns) >= 4 and b_n[-1].stride != 1:
            return self._product(a, self._row_major(b), shape)  # paid back over the rows
        groups = layout.common_sizes([a_g, b_g]) or []
        a_g, b_g = (tuple(map(Dim, groups, layout.strides_in(g, groups))) for g in (a_g, b_g))
        terms = [
            Term(replace(a, dims=(*a_g, *a_m, *(Dim(size, 0) for size, _ in b_n))), a_k),
            Term(replace(b, dims=(*b_g, *(Dim(size, 0) for size, _ in a_m), *b_n)), b_k),
        ]
        by_row = [len(groups) + at for at in layout.by_stride([stride for _, stride in a_m])]
        channels = [at for at in range(len(terms[0].start.dims)) if at not in by_row]
        return self._reduction(terms, "add", shape, [*by_row, *channels])

    def _byte_product(self, x: Strided, weights: Array) -> Strided:
        (rows, depth), count = x.shape, len(weights)
        x = x if x.dims == layout.merged(layout.dense(x.shape)) else self._row_major(x)
        quads, padded = -(-depth // 4), count + -count % 8
        dims = layout.merged([Dim(rows, padded), Dim(count, 1)])
        result = Strided((rows, count), Buffer(Kind.WORK, rows * padded), dims)
        scratch = layout.whole(Buffer(Kind.WORK, quads), (quads,))
        self._block.add(ByteProduct(x, weights, scratch, result))
        return result

    def _reduction(
        self, terms: Sequence[Term], join: str, shape: Shape, order: list[int]
    ) -> Strided:
        """The terms start with one digit for each loop. `order` is the result's natural layout."""
        sizes, buffer = (
            [dim.size for dim in terms[0].start.dims],
            Buffer(Kind.WORK, math.prod(shape)),
        )

        def kernel(order: list[int]) -> Kernel:
            moved = (
                Term(replace(x, dims=layout.merged(x.dims[at] for at in order)), k)
                for x, k in terms
            )
            return Kernel([Store(layout.whole(buffer, shape), TOTAL)], tuple(moved), join)

        orders = [order, *(sorted(order, key=last.__eq__) for last in order[:-1])]
        best = min(
            orders, key=lambda o: tiling_of(kernel(o)).cost * (1 if o is order else _UNUSUAL)
        )
        self._block.add(kernel(best), dense=True)
        return Strided(shape, buffer, layout.merged(layout.dense(sizes, best)))

    def _loop(self, loop: Loop, inputs: Sequence[Tensor]) -> list[Value]:
        split, counts = loop.carried + loop.scanned, (*self._counts, loop.count)

        def row(stack: Strided) -> Strided:
            (turn,), *rest = _axes(stack)
            turns = (*stack.turns, *(Dim(n, 0) for n in self._counts[len(stack.turns) :]), turn)
            dims = layout.merged(itertools.chain(*rest))
            return Strided(stack.shape[1:], stack.buffer, dims, stack.offset, turns)

        carried = [layout.whole(Buffer(Kind.WORK, x.size), x.shape) for x in inputs[: loop.carried]]
        self._block.assign([(c, self._values[x]) for c, x in zip(carried, inputs, strict=False)])
        rows = [row(self._scanned(x)) for x in inputs[loop.carried : split]]
        whole = [self._strided(x) for x in inputs[split:]]
        body = Block()
        results = _Planner(body, counts).run(loop.body, [*carried, *rows, *whole])
        stacks = []
        for result in results[loop.carried :]:
            one = layout.like(result)
            dims = layout.merged([Dim(loop.count, one.size), *one.dims])
            stacks.append(
                Strided((loop.count, *one.shape), Buffer(Kind.WORK, loop.count * one.size), dims)
            )
            body.assign([(row(stacks[-1]), result)])
        body.assign(list(zip(carried, results, strict=False)))
        self._block.add(Repeat(loop.count, body.steps))
        return [*carried, *stacks]

    def _scanned(self, x: Tensor) -> Strided:
        value = self._strided(x)
        if value.buffer.kind is Kind.WEIGHTS:
            return self._even(x)
        return value if len(_axes(value)[0]) == 1 else self._block.copied(value, [0])


def _in_range(value: Expression, shape: Shape, dtype: np.dtype[Any]) -> Expression:
    """A short type wraps round. In any, what a float may not hold exactly becomes NaN."""

    def number(n: int) -> Strided:
        return layout.broadcast(layout.of_constant(np.array(n)), shape)

    least, bits = np.iinfo(dtype).min, 8 * dtype.itemsize
    value = Call("exact", (value, number(-1 if dtype.kind == "u" and bits > 16 else EXACT[0])))
    return Call("wrap", (value, number(least), number(2**bits))) if bits <= 16 else value


def _axes(x: Strided) -> list[Dims]:
    groups = layout.grouped(x.dims, x.shape)
    assert groups is not None
    return groups
