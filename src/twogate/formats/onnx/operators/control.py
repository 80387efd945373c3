"""If, Loop and Scan. A loop's body is traced once where it can be, and otherwise unrolled."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

import numpy as np

from twogate.errors import ConversionError
from twogate.formats.onnx.operators.registry import (
    LimitError,
    UnknownValueError,
    Value,
    known,
    operator,
    roots_of,
    whole,
)
from twogate.graph import moves, ops
from twogate.graph.program import Program
from twogate.graph.tensor import Tensor, charge, constant, placeholder

if TYPE_CHECKING:
    from twogate.formats.onnx.blocks import Block
    from twogate.formats.onnx.tracing import Subgraph, Trace


@operator("If")
def if_(
    condition: Tensor, then_branch: "Subgraph", else_branch: "Subgraph", trace: "Trace"
) -> tuple[Value, ...]:
    if condition.value is not None or trace.settings_behind([condition]):
        return tuple(then_branch() if whole(condition) else else_branch())
    pairs = list(zip(then_branch(), else_branch(), strict=True))
    for a, b in pairs:
        if not isinstance(a, Tensor) or not isinstance(b, Tensor) or a.shape != b.shape:
            raise ConversionError(
                f"its condition depends on the data, and its branches give {a} and {b}"
            )
    return tuple(ops.where(moves.reshape(condition, ()), a, b) for a, b in pairs)


@operator("Loop")
def loop(
    most: Tensor | None = None,
    condition: Tensor | None = None,
    *initial: Value,
    body: "Subgraph",
    trace: "Trace",
) -> tuple[Value, ...]:
    limit = max(whole(most), 0) if most else None
    start = [constant(0, np.int64), condition or constant(True), *initial]

    def turn(values: Sequence[Any]) -> tuple[list[Any], list[Tensor]]:
        """From the turn's number, the condition and the carried values, to the next, and rows."""
        going, *results = body(values[0], start[1], *values[2:])
        going = moves.reshape(going, start[1].shape) if condition else start[1]
        return [ops.add(values[0], 1), going, *results[: len(initial)]], results[len(initial) :]

    try:
        final, stacks = _rolled(turn, start, limit, body.block, trace)
    except LimitError:
        raise
    except (ConversionError, UnknownValueError, ValueError):
        final, stacks = _unrolled(turn, start, limit, trace)
    return (*final[2:], *stacks)


def _passed_on(block: "Block") -> set[int]:
    """The inputs of a loop's body that it hands to the next turn unchanged."""
    copies = {s.outputs[0]: s.inputs[0] for s in block.steps if s.node.op_type == "Identity"}
    unchanged = set()
    for at, (name, result) in enumerate(zip(block.inputs[2:], block.outputs[1:], strict=False), 2):
        while result in copies:
            result = copies.pop(result)
        if result == name:
            unchanged.add(at)
    return unchanged


def _rolled(
    turn: Any, start: list[Any], limit: int | None, block: "Block", trace: "Trace"
) -> tuple[list[Any], list[Tensor]]:
    unchanged = _passed_on(block)
    changing = [at for at in range(len(start)) if at not in unchanged]
    if not all(isinstance(start[at], Tensor) for at in changing):
        raise ValueError("a sequence changes")

    def merged(carried: Sequence[Tensor]) -> list[Any]:
        given = dict(zip(changing, carried, strict=True))
        return [given.get(at, value) for at, value in enumerate(start)]

    def body(carried: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following, rows = turn(merged(carried))
        return [following[at] for at in changing], rows

    initial = [start[at] for at in changing]
    before = [placeholder(x.shape, x.dtype) for x in initial]
    after, rows = body(before, [])
    if [(x.shape, x.dtype) for x in after] != [(x.shape, x.dtype) for x in before]:
        raise ValueError("a shape changes")
    count = _count(initial, before, after, limit, trace)
    if roots_of([*initial, *after, *rows]) <= set(before):  # all of it is about to be folded
        _charge_turns(_program(before, [*after, *rows]), count)
    # What no turn reads and no output keeps, such as the turn's number, is not carried.
    read = roots_of([*after[2:], *rows])
    idle = [at for at in (0, 1) if before[at] not in read]
    changing = [at for at in changing if at not in idle]
    with _within(count, trace):
        final, stacks = ops.loop(count, body, [start[at] for at in changing])
    return merged(final), stacks


def _count(
    initial: list[Tensor],
    before: list[Tensor],
    after: list[Tensor],
    limit: int | None,
    trace: "Trace",
) -> int:
    """Run only what the condition depends on, which has to start from constants."""
    if not whole(initial[1]):
        return 0
    if limit is not None and after[1].value is not None and whole(after[1]):
        return limit
    needed = {1}
    while not (roots := roots_of([after[at] for at in needed])) <= {before[at] for at in needed}:
        if not roots <= set(before):
            raise UnknownValueError(*roots)
        needed |= {at for at, x in enumerate(before) if x in roots}
    order = [1, *(needed - {1})]
    counters = _program([before[at] for at in order], [after[at] for at in order])
    values, count = [known(initial[at]) for at in order], 0
    while values[0] and count != limit and count <= trace.most_turns:
        _charge_turns(counters, 1)
        values, count = counters.run(*values), count + 1
    return count


def _program(inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> Program:
    return Program(*({str(n): x for n, x in enumerate(side)} for side in (inputs, outputs)))


def _charge_turns(program: Program, count: int) -> None:
    charge((count, sum(16 + y.size for node in program.nodes for y in node.outputs)), 1)


@contextmanager
def _within(count: int, trace: "Trace") -> Iterator[None]:
    """Loops inside one of `count` turns share what is left of the limit."""
    if count > (most := trace.most_turns):
        raise LimitError(f"a loop in it runs for over the limit of {most:,} turns")
    trace.most_turns = most // max(count, 1) if count > 1 else most
    try:
        yield
    finally:
        trace.most_turns = most


def _unrolled(
    turn: Any, values: list[Any], limit: int | None, trace: "Trace"
) -> tuple[list[Any], list[Tensor]]:
    turns: list[list[Tensor]] = []
    while len(turns) != limit and whole(values[1]):
        values, rows = turn(values)
        turns.append(rows)
    return values, [moves.stack(rows) for rows in zip(*turns, strict=True)]


@operator("Scan", since=9)
def scan(
    *inputs: Tensor,
    body: "Subgraph",
    num_scan_inputs: int,
    scan_input_axes: Sequence[int] = (),
    scan_input_directions: Sequence[int] = (),
    scan_output_axes: Sequence[int] = (),
    scan_output_directions: Sequence[int] = (),
    trace: "Trace",
) -> tuple[Tensor, ...]:
    carried = len(inputs) - num_scan_inputs

    def turn(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        results = body(*state, *rows)
        return results[:carried], results[carried:]

    scanned = []
    for at, x in enumerate(inputs[carried:]):
        x = moves.move_axis(x, scan_input_axes[at] if scan_input_axes else 0, 0)
        scanned.append(
            moves.flip(x, 0) if scan_input_directions and scan_input_directions[at] else x
        )
    with _within(scanned[0].shape[0], trace):
        final, stacks = ops.loop(scanned[0].shape[0], turn, inputs[:carried], scanned)
    for at, y in enumerate(stacks):
        y = moves.flip(y, 0) if scan_output_directions and scan_output_directions[at] else y
        final.append(moves.move_axis(y, 0, scan_output_axes[at] if scan_output_axes else 0))
    return tuple(final)
