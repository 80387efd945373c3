"""States for a stream of a network that has no inputs for them.

A recurrence that starts from a constant would start again at every step. Where it runs along a
free size, and stepping gives what one call on the whole sequence does, its state becomes an input
and an output. So does that of a layer which the source marks as stateful.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.errors import ConversionError, InputError
from twogate.graph import ops
from twogate.graph.primitives import Shape
from twogate.graph.program import Program
from twogate.graph.sizes import Shapes
from twogate.graph.source import Declared, Source
from twogate.graph.tensor import Tensor, compact, full
from twogate.graph.tracer import Tracer

_STEPS = 17  # of the trial sequence: a prime, so that a size that it divides is made of steps
_TOLERANCE = 1e-4  # of an output's largest value
_STARTED = "started"  # a state that is 0 until the first step, for starts that are not zero
_RESTARTS = (
    "its recurrent layers start afresh at each step, so each step is a sequence of its own, as "
    "something else in it looks across steps; --shape (in Python, shapes=) gives a window"
)


class _Seen(NamedTuple):
    """An outermost recurrent node or loop."""

    length: int
    forward: bool
    layers: list[str]  # it, or those within it
    starts: dict[int, Tensor]  # its initial values that are constant floats, by position


class Carrying(Source):
    """`source` with an input and an output for each of the states in `lifted`.

    Those are keyed by the order in which their recurrences are traced, and then by position.
    """

    def __init__(
        self, source: Source, lifted: Mapping[tuple[int, int], tuple[str, Declared]], flag: str = ""
    ) -> None:
        self._source, self._lifted, self._flag = source, dict(lifted), flag
        added = dict(lifted.values()) | ({flag: Declared((1,), np.dtype("f4"))} if flag else {})
        self.states = {name: f"{name}_next" for name in added}
        self.inputs, self.notes = source.inputs | added, source.notes
        self.outputs = [*source.outputs, *self.states.values()]
        self.seen: list[_Seen] = []  # in the latest trace

    def __reduce__(self) -> tuple[Any, ...]:
        return Carrying, (self._source, self._lifted, self._flag)

    def narrowed(self, program: Program) -> Program:
        return self._source.narrowed(program)

    def trace(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        seen: list[_Seen] = []
        following = {self._flag: full((1,), 1)}

        def inner(scan: ops.Scan) -> ops.Scanned:
            seen[-1].layers.extend(filter(None, [scan.name]))
            return scan.run(scan.initial)

        def outermost(scan: ops.Scan) -> ops.Scanned:
            initial = list(scan.initial)
            starts = {
                at: x for at, x in enumerate(initial) if x.value is not None and x.dtype.kind == "f"
            }
            own = {
                at: self._lifted[key][0]
                for at in starts
                if (key := (len(seen), at)) in self._lifted
            }
            seen.append(_Seen(scan.length, scan.forward, [scan.name] * bool(scan.name), starts))
            for at, name in own.items():
                initial[at] = inputs[name]
                if not _is_zero(starts[at]):
                    initial[at] = ops.where(inputs[self._flag], inputs[name], starts[at])
            with ops.scanning(inner):
                final, rows = scan.run(initial)
            following.update({name: final[at] for at, name in own.items()})
            return final, rows

        with ops.scanning(outermost):
            outputs = self._source.trace({name: inputs[name] for name in self._source.inputs})
        self.seen = seen
        return [*outputs, *(following[name] for name in self.states)]


def _is_zero(x: Tensor) -> bool:
    return x.value is not None and not compact(x.value).any()


def carrying(
    source: Source,
    constants: Mapping[str, Array],
    shapes: Shapes,
    states: Mapping[str, str],
    switches: int,
) -> tuple[Carrying | None, list[str]]:
    """The source to step at these `shapes`, if it needs more states than `states`; and notes.

    `switches` is the value of any input that decides a branch.
    """
    groups = list(_free_axes(source, shapes))
    if isinstance(source, Carrying) or not (groups or source.stateful):
        return None, []

    def traced(wrapped: Carrying, sizes: Shapes) -> Program:
        added = {name: _shape_of(wrapped.inputs[name]) for name in wrapped.states}
        # Rounding a product's inputs would turn a last bit's difference into a large one.
        program = Tracer(wrapped, constants, narrow=False).program(sizes | added, switches)
        return Program(program.inputs, program.outputs, {**states, **wrapped.states})

    def survey(sizes: Shapes) -> list[_Seen]:
        traced(watched := Carrying(source, {}), sizes)
        return watched.seen

    seen = survey(shapes)
    stateful = [at for at, scan in enumerate(seen) if source.stateful.intersection(scan.layers)]
    fallback = _lifting(source, seen, stateful)
    restarting = [at for at, scan in enumerate(seen) if scan.starts and at not in stateful]
    doubt = bool(groups) and any(seen[at].length == 1 for at in restarting)
    # In a stateful model, a call is one step, and the other layers do start afresh at each.
    for group in groups if restarting and not stateful else ():
        longer = {
            name: tuple(_STEPS if (name, axis) in group else n for axis, n in enumerate(shape))
            for name, shape in shapes.items()
        }
        try:
            along = _along(seen, survey(longer))
        except ConversionError:
            continue
        if along == []:
            continue
        if along and (wrapped := _lifting(source, seen, along)):
            try:
                if _steps_alike(traced(wrapped, shapes), traced(wrapped, longer)):
                    return wrapped, _notes(wrapped)
            except (ConversionError, InputError, LookupError, ValueError):
                pass  # it does not even run a step at a time
        return None, [_RESTARTS]
    return fallback, _notes(fallback) if fallback else [_RESTARTS] * doubt


def _shape_of(declared: Declared) -> Shape:
    return tuple(map(int, declared.shape or ()))


def _notes(wrapped: Carrying) -> list[str]:
    return [f"from step to step it carries {', '.join(wrapped.states)}"]


def _free_axes(source: Source, shapes: Shapes) -> Iterator[set[tuple[str, int]]]:
    """Sets of axes that may be the time, largest first: those that are free, and are 1."""
    named: dict[str, set[tuple[str, int]]] = {}
    for name, shape in shapes.items():
        for axis, size in enumerate(source.inputs[name].shape or ()):
            if isinstance(size, str) and shape[axis] == 1 and "batch" not in size.lower():
                named.setdefault(size or f"{name}/{axis}", set()).add((name, axis))
    every = set().union(*named.values())
    aligned = [{end for end in every if end[1] == axis} for axis in {axis for _, axis in every}]
    groups = sorted([every, *aligned, *named.values()], key=lambda group: -len(group))
    return (group for at, group in enumerate(groups) if group and group not in groups[:at])


def _along(short: Sequence[_Seen], long: Sequence[_Seen]) -> list[int] | None:
    """The restarting recurrences that grew with the sequence; None if one cannot be stepped."""
    if len(short) != len(long):
        return None
    along = []
    for at, (a, b) in enumerate(zip(short, long, strict=True)):
        if a.starts and a.length != b.length:
            if [x.shape for x in a.starts.values()] != [x.shape for x in b.starts.values()]:
                return []  # the batch grew too
            if not a.forward or b.length != _STEPS * a.length:
                return None
            along.append(at)
    return along


def _lifting(source: Source, seen: Sequence[_Seen], chosen: Sequence[int]) -> Carrying | None:
    taken = {*source.inputs, *(name.removesuffix("_next") for name in source.outputs)}

    def fresh(name: str) -> str:
        while name in taken:
            name += "_"
        taken.add(name)
        return name

    lifted, zeros = {}, True
    for at in chosen:
        stem = (seen[at].layers or ["loop"])[0]
        for count, (position, x) in enumerate(seen[at].starts.items()):
            part = "hc"[count] if count < 2 and seen[at].layers else count
            lifted[at, position] = fresh(f"{stem}_{part}"), Declared(x.shape, x.dtype)
            zeros &= _is_zero(x)
    return Carrying(source, lifted, "" if zeros else fresh(_STARTED)) if lifted else None


def _steps_alike(step: Program, whole: Program) -> bool:
    """Whether stepping gives the outputs and states of one run on seeded noise."""
    # A tensor that is longer by a margin has been padded, for a window that may reach further
    # back than the trial does.
    sizes = {y.size for node in step.nodes for y in node.outputs}
    sizes |= {y.size for y in (*step.inputs.values(), *step.outputs.values())}
    if any(y.size % _STEPS and y.size not in sizes for node in whole.nodes for y in node.outputs):
        return False
    generator = np.random.default_rng(0)
    arrays = {name: _noise(generator, x) for name, x in whole.step_inputs.items()}
    state = {
        name: np.zeros(step.inputs[name].shape, step.inputs[name].dtype) for name in step.states
    }
    wanted = whole.run(*((arrays | state)[name] for name in whole.inputs))
    runs = []
    for turn in range(_STEPS):
        given = state | {
            name: x
            if (axis := _grown(step.inputs[name].shape, x.shape)) is None
            else x.take([turn], axis)
            for name, x in arrays.items()
        }
        runs.append(step.run(*(given[name] for name in step.inputs)))
        named = dict(zip(step.outputs, runs[-1], strict=True))
        state = {name: named[y].reshape(state[name].shape) for name, y in step.states.items()}
    for y, parts in zip(wanted, zip(*runs, strict=True), strict=True):
        axis = _grown(parts[0].shape, y.shape)
        stepped = parts[-1] if axis is None else np.concatenate(parts, axis)
        limit = _TOLERANCE * np.abs(y[np.isfinite(y)].astype(float)).max(initial=0)
        if stepped.shape != y.shape or not np.allclose(stepped, y, 0, limit, equal_nan=True):
            return False
    return True


def _noise(generator: np.random.Generator, x: Tensor) -> Array:
    """Floats are positive, as a logarithm needs; whole numbers are tokens of any vocabulary."""
    floats = x.dtype.kind == "f"
    values = generator.uniform(0.05, 1.95, x.shape) if floats else generator.random(x.shape) < 0.7
    return np.asarray(values).astype(x.dtype)


def _grown(short: Shape, long: Shape) -> int | None:
    """The first axis on which they differ."""
    return next((at for at, (a, b) in enumerate(zip(short, long, strict=True)) if a != b), None)
