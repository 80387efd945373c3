"""If, Loop and Scan. A loop's body is traced once where it can be, and otherwise unrolled."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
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
from twogate.formats.onnx.operators.sequences import Rows
from twogate.graph import moves, ops
from twogate.graph.primitives import Loop
from twogate.graph.program import Program
from twogate.graph.tensor import Tensor, charge, constant, placeholder, work_of

if TYPE_CHECKING:
    from twogate.formats.onnx.blocks import Block
    from twogate.formats.onnx.tracing import Subgraph, Trace

Turn = Callable[[Sequence[Any]], tuple[list[Any], list[Tensor]]]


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
        going = moves.reshape(going, condition.shape) if condition else start[1]
        return [ops.add(values[0], 1), going, *results[: len(initial)]], results[len(initial) :]

    try:
        final, stacks = _rolled(turn, start, limit, body.block, trace)
    except LimitError:
        raise
    except (ConversionError, UnknownValueError, ValueError):
        final, stacks = _unrolled(turn, start, limit, trace)
    return (*final[2:], *stacks)


def _kept_and_appended(block: "Block") -> tuple[set[int], set[int]]:
    """The inputs that a loop's body hands on unchanged, and the sequences that it only adds to."""
    makers = {step.outputs[0]: step for step in block.steps}
    readers = Counter([*block.outputs, *(name for step in block.steps for name in step.reads)])
    kept, appended = set(), set()
    for at, (name, result) in enumerate(zip(block.inputs[2:], block.outputs[1:], strict=False), 2):
        way = [result]
        while (step := makers.pop(way[-1], None)) and step.node.op_type == "Identity":
            way.append(step.inputs[0])
        if way[-1] == name:
            kept.add(at)
        elif step and step.node.op_type == "SequenceInsert" and step.inputs[:-1] == [name]:
            appended |= {at} if all(readers[link] == 1 for link in [name, *way]) else set()
    return kept, appended


def _rolled(
    turn: Turn, start: list[Any], limit: int | None, block: "Block", trace: "Trace"
) -> tuple[list[Any], list[Tensor]]:
    kept, appended = _kept_and_appended(block)
    changing = [at for at in range(len(start)) if at not in kept | appended]
    if any(start[at] for at in appended) or not all(
        isinstance(start[at], Tensor) for at in changing
    ):
        raise ValueError("a sequence changes")

    def merged(given: Mapping[int, Value]) -> list[Any]:
        return [given.get(at, value) for at, value in enumerate(start)]

    def body(carried: list[Tensor], _: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        following, rows = turn(merged(dict(zip(changing, carried, strict=True))))
        return [following[at] for at in changing], [following[at][0] for at in appended] + rows

    initial = [start[at] for at in changing]
    before = [placeholder(x.shape, x.dtype) for x in initial]
    after, rows = body(before, [])
    if [(x.shape, x.dtype) for x in after] != [(x.shape, x.dtype) for x in before]:
        raise ValueError("a shape changes")
    count = _count(initial, before, after, limit, trace)
    read = roots_of([*after[2:], *rows])  # the turn's number is carried only if it is used
    changing = [0] * (before[0] in read) + changing[2:]
    with _within(count, trace):
        final, stacks = ops.loop(count, body, [start[at] for at in changing])
    results: dict[int, Value] = dict(zip(changing, final, strict=True))
    results |= {at: Rows(stacks.pop(0)) for at in appended}
    return merged(results), stacks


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
    inputs, outputs = ({str(at): side[at] for at in order} for side in (before, after))
    counters = Program(inputs, outputs)
    work = work_of(Loop(counters, 1, len(order), 0), [])
    values, count = [known(initial[at]) for at in order], 0
    while values[0] and count != limit and count <= trace.most_turns:
        charge((work,), 1)
        values, count = counters.run(*values), count + 1
    return count


@contextmanager
def _within(count: int, trace: "Trace") -> Iterator[None]:
    """Loops inside one of `count` turns share what is left of the limit."""
    if count > (most := trace.most_turns):
        raise LimitError(f"a loop in it runs for over the limit of {most:,} turns")
    trace.most_turns = most // max(count, 1)
    try:
        yield
    finally:
        trace.most_turns = most


def _unrolled(
    turn: Turn, values: list[Any], limit: int | None, trace: "Trace"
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
