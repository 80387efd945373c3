"""Recurrent layers, whose cells have been read already, with their states and masks."""

from dataclasses import replace
from typing import Any

import numpy as np

from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats.contents import STATEFUL_ADVICE
from twogate.formats.keras.calls import leaves
from twogate.formats.keras.cells import cell_nodes
from twogate.formats.keras.translation.values import Context, Value, layer, one_of
from twogate.formats.keras.tree import CELL_KINDS, Node
from twogate.formats.onnx.writer import flipped, recurrent_node

_MERGES = {"sum": "Add", "ave": "Mean", "mul": "Mul"}
Stack = list[tuple[str, Recurrent]]  # the cells of one direction, or one layer of both, by name


def _states_in(value: Any) -> list[Any]:
    """Each tensor, or constant (batch, units), of an `initial_state`."""
    if not isinstance(value, list):
        return [] if value is None else [value]
    if value and isinstance(value[0], list) and isinstance(next(iter(value[0]), None), int | float):
        return [value]
    return [state for item in value for state in _states_in(item)]


@layer(*(kind for kind in CELL_KINDS if not kind.endswith("Cell")), "RNN", "Bidirectional")
def recurrent(
    t: Context,
    inputs: Any,
    initial_state: Any = None,
    *,
    merge_mode: str | None = "concat",
    return_sequences: bool = False,
    return_state: bool = False,
    go_backwards: bool = False,
    stateful: bool = False,
    zero_output_for_mask: bool = False,
    time_major: bool = False,
    units: Any = None,
    activation: Any = None,
    recurrent_activation: Any = None,
    use_bias: Any = None,
    reset_after: Any = None,
    input_dim: Any = None,
    input_length: Any = None,
) -> list[Value]:
    """The settings are read from each direction's own configuration."""
    one_of("merge_mode", merge_mode, "concat", None, *_MERGES)
    x, *others = leaves(inputs)  # Keras 2 lists the states behind the sequence
    x, starts = t.real(x), list(map(t.real, others or _states_in(initial_state)))
    both = t.node.kind == "Bidirectional"
    directions = t.node.children if both else [t.node]
    config = directions[0].config
    if x.rank != 3 or any(node.config.get("time_major") for node in directions):
        raise ConversionError("an input that is not (batch, time, features)")
    attached = mask = t.mask_of_steps(x)
    if mask and starts and t.since(3) and not t.mask_given:
        t.notes[f"as in Keras 3, {t.node.name} ignores its mask, since it is given a state"] = None
        mask = None
    stacks = _stacks(t, directions, apart=bool(mask))
    count = sum(cell_of(c).state_count * (1 + c.bidirectional) for s in stacks for _, c in s)
    if starts and len(starts) != count:
        raise ConversionError(f"{len(starts)} initial states, and not {count}")
    if config.get("stateful"):
        names = [name for stack in stacks for name, _ in stack]
        if starts or names[0] in t.stateful:
            raise ConversionError("stateful=True, and an initial state or several calls")
        t.stateful.extend(names)
        t.notes[f"{t.node.name} is stateful: {STATEFUL_ADVICE}"] = None
    sequences = config.get("return_sequences", False)
    zeros = sequences and not t.version.standalone if both else zero_output_for_mask
    run = _Run(t, x, mask, starts, sequences, zeros)
    results = [run.direction(stack, turned=bool(at)) for at, stack in enumerate(stacks)]
    ys, finals = [y for y, _ in results], [end for _, ends in results for end in ends]
    if len(ys) == 1 and both and merge_mode != "concat":
        ys = t.op.node("Split", ys, 2, axis=-1)
    if len(ys) == 2 and merge_mode:
        ys = [
            t.op("Concat", *ys, axis=-1)
            if merge_mode == "concat"
            else t.op(_MERGES[merge_mode], *ys)
        ]
    onward = t.handed_on(attached) if sequences else None
    outputs = [Value(y, 2 + sequences, "f", onward) for y in ys]
    return outputs + [Value(final, 2) for final in finals if config.get("return_state")]


@layer(*(kind for kind in CELL_KINDS if kind.endswith("Cell")))
def one_step(
    t: Context,
    x: Value,
    states: Any,
    *,
    units: Any,
    activation: Any,
    use_bias: Any,
    recurrent_activation: Any = None,
    reset_after: Any = None,
) -> list[Value]:
    """A cell that is called as a layer: its output, and then its states."""
    (stack,), starts = _stacks(t, [t.node], apart=False), list(map(t.real, _states_in(states)))
    one_of("its number of states", len(starts), cell_of(stack[0][1]).state_count)
    run = _Run(t, t.expanded(t.real(x), 1), None, starts, sequences=False, zeros=False)
    y, finals = run.direction(stack, turned=False)
    return [Value(name, 2) for name in (y, *finals)]


def _stacks(t: Context, directions: Any, apart: bool) -> list[Stack]:
    """One for each direction, unless they are one layer and need not be `apart`."""
    cells = list(t.layers[id(t.node)].items())
    name, first = cells[0]
    if first.bidirectional and apart:
        halves = enumerate(weights_of(first)[0])
        return [
            [(f"{name}.{at}", build_layer(replace(cell_of(first), reverse=bool(at)), [[weights]]))]
            for at, weights in halves
        ]
    forward: Node = directions[0]
    split = len(cell_nodes(forward))
    return [stack for stack in (cells[:split], cells[split:]) if stack]


class _Run:
    """One call of a layer. Its sequences are time first, and states (directions, batch, size)."""

    def __init__(
        self,
        t: Context,
        x: Value,
        mask: Value | None,
        starts: list[Value],
        sequences: bool,
        zeros: bool,
    ) -> None:
        self._t, self._starts, self._sequences, self._zeros = t, starts, sequences, zeros
        self._x, self._batch = t.transposed(x, [1, 0, 2]).name, t.sizes(x, 0, 1)
        self._mask = mask and t.expanded(t.transposed(mask, [1, 0]), -1).name

    def direction(self, stack: Stack, turned: bool) -> tuple[str, list[str]]:
        """Its output, batch first, and its final states in Keras's order.

        Steps are in the order of their making, or the opposite one if `turned`.
        """
        op, y, finals = self._t.op, self._x, []
        for name, cell in stack:
            sides, count = range(1 + cell.bidirectional), cell_of(cell).state_count
            given, self._starts = (
                self._starts[: len(sides) * count],
                self._starts[len(sides) * count :],
            )
            parts = [[self._state(cell, s.name) for s in given[at::count]] for at in range(count)]
            states = [op("Concat", *part, axis=0) for part in parts if part]
            if self._mask:
                y, *ends = self._masked(name, cell, y, self._mask, states)
            else:
                y, *ends = recurrent_node(op, cell, y, "", states, True, name)
            own = [op("Gather", end, side) for side in sides for end in ends]
            finals += own
        if self._sequences:
            y = flipped(op, y, 0) if cell.reverse != turned else y
            return op("Transpose", y, perm=[1, 0, 2]), finals
        if self._mask:
            return op("Gather", y, 0 if cell.reverse else -1), finals
        return op("Concat", *own[::count], axis=-1), finals

    def _state(self, cell: Recurrent, value: Any) -> str:
        shape = self._t.op("Concat", [1], self._batch, [cell.hidden_size], axis=0)
        return self._t.op("Expand", value, shape)

    def _masked(
        self, name: str, cell: Recurrent, x: str, mask: str, states: list[str]
    ) -> list[str]:
        """ONNX's nodes skip only trailing steps, so this takes one step at a time.

        A skipped step gives zeros, or repeats the last output, which is zeros at first.
        """
        op, count, zeros = self._t.op, cell_of(cell).state_count, self._state(cell, np.float32(0))
        carried = [*states, zeros] if states and not self._zeros else states or [zeros] * count

        def turn(*values: str) -> list[str]:
            *old, step, real = values
            step = op("Unsqueeze", step, [0])
            y, *new = recurrent_node(op, cell, step, "", old[:count], True, name)
            kept = [op("Where", real, *pair) for pair in zip([*new, y], old, strict=False)]
            y = op("Where", real, y, 0.0) if self._zeros else kept[count if states else 0]
            return [*kept, op("Squeeze", y, [0])]

        scanned = [flipped(op, value, 0) if cell.reverse else value for value in (x, mask)]
        *finals, y = op.scan(turn, carried, scanned)
        if name in self._t.stateful:  # a stream carries the state, but not the last output
            begun = op("Greater", op("CumSum", op.cast(scanned[1], np.float32), 0), 0.0)
            y = op("Where", begun, y, 0.0)
        return [flipped(op, y, 0) if cell.reverse else y, *finals[:count]]
