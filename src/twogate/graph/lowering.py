"""A chain as a program: one step of a stream, or a whole sequence of a fixed length.

A sequence is kept as the recipe for one of its steps, and each summary of it is a loop of its own.
So a forward model stores no sequence, and its memory does not grow with the window.
"""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from typing import NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import Sum, walk
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.mask_stages import Hold, Masking, Unmask
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Dense, Embedding, Merge, Scale, Stage
from twogate.core.time_stages import Centre, Flatten, Flip, Last, Pool, Recurrence
from twogate.errors import ConversionError
from twogate.graph import moves, nn, ops
from twogate.graph.program import Program, nodes_behind
from twogate.graph.tensor import Tensor, constant, full, placeholder

_FAINT = 1e-25  # an input may be in any units, so only the very smallest become zero


class _Step(NamedTuple):
    """One step, or with a leading axis every step."""

    values: Tensor  # (features,)
    real: Tensor | None = None  # (1,), false at a skipped step; None if no step can be

    def map(self, change: Callable[[Tensor], Tensor]) -> "_Step":
        return _Step(change(self.values), self.real and change(self.real))

    def where_real(self, new: Tensor, old: Tensor | float) -> Tensor:
        return ops.where(self.real, new, old) if self.real else new


@dataclass(eq=False)
class _Signal:
    step: Callable[["_Turn"], _Step]
    whole: _Step | None = None  # if all of its steps are held anyway


@dataclass
class _Turn:
    """One step being traced. The rows and states that it lacks become inputs as they are read."""

    rows: dict[Tensor, Tensor] = field(default_factory=dict)  # of each stored sequence
    before: dict[str, Tensor] = field(default_factory=dict)
    after: dict[str, Tensor] = field(default_factory=dict)
    _steps: dict[_Signal, _Step] = field(default_factory=dict)

    def __call__(self, signal: _Signal) -> _Step:
        if signal not in self._steps:
            self._steps[signal] = signal.step(self)
        return self._steps[signal]

    def row(self, sequence: Tensor) -> Tensor:
        return self.rows.setdefault(sequence, placeholder(sequence.shape[1:], sequence.dtype))

    def state(self, name: str, size: int) -> Tensor:
        return self.before.setdefault(name, placeholder([size]))


class Slot(NamedTuple):
    """Where a chain's stream keeps one of a program's states."""

    array: str
    layer: int | None = None  # within a stack
    divisor: str | None = None  # for a mean, the array that the stream's sum is divided by
    origin: Array | float = 0.0  # a learned initial state: programs keep the difference from it


class Lowered(NamedTuple):
    program: Program  # from x to y
    slots: dict[str, Slot]

    def from_stream(self, state: Mapping[str, Array]) -> dict[str, Array]:
        """The program's states (batch, size) for the state of a batch of streams."""
        states = {}
        for name, (array, layer, count, origin) in self.slots.items():
            value = (state[array] if layer is None else state[array][:, layer]) - origin
            states[name] = value / np.maximum(state[count], 1) if count else value
        return {name: states[name] for name in self.program.states if name in states}

    def into_stream(self, states: Mapping[str, Array], state: Mapping[str, Array]) -> None:
        """The reverse, in place."""
        for name, (array, layer, count, origin) in self.slots.items():
            if name in states:
                view = state[array] if layer is None else state[array][:, layer]
                view[...] = states[name] * (state[count] if count else 1) + origin


def needs_whole_sequence(chain: Chain) -> Stage | None:
    """The first stage whose output at a step depends on later steps."""
    for stage in walk(chain.stages):
        match stage:
            case Recurrence(layer) if layer.bidirectional or layer.reverse:
                return stage
            case Last(backward) | Hold(backward) if backward:
                return stage
            case Flip() | Centre() | Flatten():
                return stage
    return None


def lower(chain: Chain, steps: int | None, every_state: bool = False) -> Lowered:
    """A float32 chain over so many steps, or if None as one step with states.

    With `every_state`, it also keeps those that only a caller's mask would make it read.
    """
    shape = () if chain.takes_tokens else (chain.input_size or 0,)
    x = placeholder((steps or 1, *shape), np.int32 if chain.takes_tokens else np.float32)
    signal = _Signal(lambda turn: _Step(turn.row(x)))
    if not isinstance(chain.stages[0], Embedding | Masking):  # these need x as it came
        signal = _Signal(lambda turn: _Step(ops.pointwise("flush", turn.row(x), _FAINT)))
    lowering = _Lowering(steps)
    signal = lowering.run(chain.stages, signal, "")
    turn = _Turn()
    y = (lowering.stored(signal) if steps and chain.returns_sequences else turn(signal)).values
    read = {x for node in nodes_behind([y, *turn.after.values()]) for x in node.inputs}
    states = {name: f"{name}'" for name, x in turn.before.items() if every_state or x in read}
    inputs = {"x": turn.rows.get(x, x)} | {name: turn.before[name] for name in states}
    outputs = {"y": y} | {after: turn.after[name] for name, after in states.items()}
    return Lowered(Program(inputs, outputs, states), lowering.slots)


def _held(whole: _Step) -> _Signal:
    return _Signal(lambda turn: whole.map(turn.row), whole)


def _flipped(sequence: Tensor) -> Tensor:
    return moves.flip(sequence, 0)


def _single_layers(layer: Recurrent) -> list[Recurrent]:
    return [build_layer(cell_of(layer), [weights]) for weights in weights_of(layer)]


def _alone(stage: Stage, step: _Step) -> _Step:
    """A stage that treats each step alone."""
    x, real = step
    match stage:
        case Embedding(weight, mask_zero):
            y = ops.embed(x, weight)
            return _Step(
                y, ops.logical_not(ops.equal(moves.reshape(x, [1]), 0)) if mask_zero else None
            )
        case Masking(value):
            differs = ops.reduce("maximum", ops.logical_not(ops.equal(x, value)), -1, keepdims=True)
            real = ops.minimum(differs, real) if real else differs
            return _Step(ops.where(real, ops.pointwise("flush", x, _FAINT), 0), real)
        case Unmask():
            return _Step(x)
        case Dense(weight, bias):
            y = ops.linear(x, weight)
            return _Step(y if bias is None else ops.add(y, bias), real)
        case Activation(function, slope):
            return _Step(nn.ACTIVATIONS[function](x, *([] if slope is None else [slope])), real)
        case Scale(centre, factor, offset):
            return _Step(ops.add(ops.multiply(ops.subtract(x, centre), factor), offset), real)
        case Merge(mode):
            y = (ops.multiply if mode == "product" else ops.add)(*moves.split(x, 2))
            return _Step(ops.multiply(y, 0.5) if mode == "mean" else y, real)
    raise ConversionError(f"a graph has no {stage.kind} stage")


class _Lowering:
    def __init__(self, steps: int | None) -> None:
        self._steps = steps
        self._counts: Counter[str] = Counter()
        self.slots: dict[str, Slot] = {}

    def run(self, stages: Sequence[Stage], signal: _Signal, path: str) -> _Signal:
        """`path` begins the names of these stages' arrays in a stream's state."""
        for index, stage in enumerate(stages):
            signal = self._stage(stage, signal, f"{path}{index}.")
        return signal

    def _stage(self, stage: Stage, signal: _Signal, path: str) -> _Signal:
        match stage:
            case Sum(branches):
                ends = [self.run(own, signal, f"{path}{n}.") for n, own in enumerate(branches)]
                return _Signal(
                    lambda turn: _Step(
                        reduce(ops.add, [turn(end).values for end in ends]), turn(ends[0]).real
                    )
                )
            case Recurrence(stack):
                for at, layer in enumerate(_single_layers(stack)):
                    whole = signal.whole or layer.bidirectional or layer.reverse
                    start = [part[at, 0] for part in stage.start(1)]
                    signal = (
                        self._over(layer, signal, start)
                        if whole
                        else self._cell(layer, signal, path, at, start)
                    )
                return signal
            case Last(backward):
                ends = [self._latest(signal, path)]
                ends += [self._latest(self._reversed(signal), path)] if backward else []
                return _spliced([self._summary(end) for end in ends], backward)
            case Hold(backward):
                ends = [self._latest(signal, path)]
                if backward:
                    ends.append(self._reversed(self._latest(self._reversed(signal), path)))
                return _spliced(ends, backward)
            case Pool(mode):
                return self._summary(self._pool(mode, signal, path))
            case Centre(weight, level):
                summary = self._stage(Pool("mean") if level == "mean" else Last(), signal, path)
                shift = ops.multiply(_Turn()(summary).values, weight)
                return _Signal(
                    lambda turn: _Step(ops.subtract(turn(signal).values, shift), turn(signal).real)
                )
            case Flip(with_mask):
                x, real = self.stored(signal)
                return _held(_Step(_flipped(x), _flipped(real) if real and with_mask else real))
            case Flatten():
                every = self.stored(signal)
                flat = moves.reshape(every.where_real(every.values, 0), [-1])
                return _Signal(lambda _: _Step(flat))
        if signal.whole:
            return _held(_alone(stage, signal.whole))
        return _Signal(lambda turn: _alone(stage, turn(signal)))

    def _name(self, kind: str) -> str:
        self._counts[kind] += 1
        return f"{kind}{self._counts[kind]}"

    def _cell(
        self, layer: Recurrent, signal: _Signal, path: str, at: int, start: list[Array]
    ) -> _Signal:
        cell = cell_of(layer)
        name = self._name(cell.kind)
        parts = cell.spec.states
        sizes = dict(
            zip(parts, cell.state_sizes(layer.hidden_size, layer.output_size), strict=True)
        )
        origins = dict(zip(parts, start, strict=False))
        self.slots |= {f"{name}_{p}": Slot(path + p, at, None, origins.get(p, 0.0)) for p in parts}

        def step(turn: _Turn) -> _Step:
            x, real = turn(signal).map(lambda tensor: moves.index(tensor, None))
            kept = [turn.state(f"{name}_{p}", sizes[p]) for p in parts]
            kept = list(map(ops.add, kept, start)) or kept
            state = [moves.index(part, None, None) for part in kept]
            y, *after = (
                moves.index(t, 0, 0) for t in ops.recur(layer, moves.index(x, None), state, real)
            )
            after = list(map(ops.subtract, after, start)) or after
            turn.after |= {f"{name}_{part}": new for part, new in zip(parts, after, strict=True)}
            return _Step(y, turn(signal).real)

        return _Signal(step)

    def _over(self, layer: Recurrent, signal: _Signal, start: list[Array]) -> _Signal:
        x, real = self.stored(signal)
        state = [constant(part[None, None]) for part in start]
        y = ops.recur(layer, moves.index(x, slice(None), None), state, real)[0]
        return _held(_Step(moves.along(y, 1, 0), real))

    def _latest(self, signal: _Signal, path: str) -> _Signal:
        """The latest real step; zeros before the first."""
        if signal.whole and not signal.whole.real:
            return signal
        name = f"{self._name('last')}_y"
        self.slots[name] = Slot(f"{path}latest")

        def step(turn: _Turn) -> _Step:
            x = turn(signal)
            turn.after[name] = x.where_real(x.values, turn.state(name, x.values.size))
            return _Step(turn.after[name], x.real)

        return _Signal(step)

    def _pool(self, mode: str, signal: _Signal, path: str) -> _Signal:
        """The mean or the largest of the real steps so far."""
        name, counts = self._name("pool"), f"{path}count"
        self.slots[f"{name}_count"] = Slot(counts)
        self.slots[f"{name}_y"] = Slot(f"{path}pooled", divisor=counts if mode == "mean" else None)

        def step(turn: _Turn) -> _Step:
            x = turn(signal)
            y, count = turn.state(f"{name}_y", x.values.size), turn.state(f"{name}_count", 1)
            new = {"count": ops.add(count, 1)}
            if mode == "mean":  # Kahan's sum, so that a long stream does not drift
                share = ops.divide(ops.subtract(x.values, y), new["count"])
                change = ops.subtract(share, turn.state(f"{name}_lost", y.size))
                new["y"] = ops.add(y, change)
                new["lost"] = ops.subtract(ops.subtract(new["y"], y), change)
            else:
                new["y"] = ops.where(ops.equal(count, 0), x.values, ops.maximum(y, x.values))
            for part, value in new.items():
                turn.after[f"{name}_{part}"] = x.where_real(value, turn.before[f"{name}_{part}"])
            return _Step(turn.after[f"{name}_y"])

        return _Signal(step)

    def _summary(self, signal: _Signal) -> _Signal:
        """In a stream, the running result. Over a window, that at its last step."""
        if not self._steps:
            return _Signal(lambda turn: _Step(turn(signal).values))
        last = moves.index(signal.whole.values, -1) if signal.whole else self._loop(signal)[0]
        return _Signal(lambda _: _Step(last))

    def _reversed(self, signal: _Signal) -> _Signal:
        return _held(self.stored(signal).map(_flipped))

    def stored(self, signal: _Signal) -> _Step:
        return signal.whole or self._loop(signal)[1]

    def _loop(self, signal: _Signal) -> tuple[Tensor, _Step]:
        """The last step's values, and every step. Whichever goes unused costs nothing."""
        found = _Turn()
        width = found(signal).values.shape

        def body(state: list[Tensor], rows: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            before = dict(zip(found.before, state[1:], strict=True))
            turn = _Turn(dict(zip(found.rows, rows, strict=True)), before)
            y = turn(signal)
            return [y.values, *(turn.after[name] for name in before)], list(filter(None, y))

        initial = [full(shape, 0) for shape in (width, *(x.shape for x in found.before.values()))]
        final, stacks = ops.loop(self._steps or 1, body, initial, list(found.rows))
        return final[0], _Step(*stacks)


def _spliced(ends: Sequence[_Signal], backward: int) -> _Signal:
    """The first signal, with its final `backward` features taken from the second."""

    def step(turn: _Turn) -> _Step:
        (first, real), (last, _) = turn(ends[0]), turn(ends[-1])
        cut = first.shape[-1] - backward
        parts = [moves.index(first, slice(cut)), moves.index(last, slice(cut, None))]
        return _Step(moves.concat(parts), real)

    return _Signal(step)
