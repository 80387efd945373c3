"""A whole network as users meet it."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from twogate.core.arrays import Array
from twogate.core.notes import printable, say
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, InputError
from twogate.graph import carry, moves, sizes
from twogate.graph import states as pairs
from twogate.graph.primitives import Recur, Shape
from twogate.graph.program import Program
from twogate.graph.sizes import FreeSizes, Shapes, listed
from twogate.graph.source import NeedsValueError, Source
from twogate.graph.stream import GraphStream, check_count, results
from twogate.graph.tensor import Node
from twogate.graph.tracer import Tracer

STATES_NOTE = "its states are"
_TRIAL_VALUES = (16000, 0, 1)  # an input that chooses a branch is mostly a sample rate or a flag


class Graph:
    """A network with any number of inputs, outputs and states. `load` and `from_torch` make one.

    `shapes` fixes the sizes that it streams, compiles and exports at; those still free are 1.
    `constants` fixes inputs, which calls then leave out. `states` names every state's input and
    output, in place of those that are found.
    """

    def __init__(
        self,
        source: Source,
        shapes: Mapping[str, Sequence[int]] | None = None,
        constants: Mapping[str, ArrayLike] | None = None,
        states: Mapping[str, str] | None = None,
    ) -> None:
        if not isinstance(source, Source):
            raise InputError(
                f"A graph cannot be made of a {type(source).__name__}. "
                "Use twogate.load, from_torch or from_keras."
            )
        self._source = source
        self._constants = {
            name: self._constant(name, value)
            for name, value in sizes.by_name(constants, "constants", source.inputs).items()
        }
        self._declared = {n: x for n, x in source.inputs.items() if n not in self._constants}
        self._shapes: Shapes = {}
        for name, shape in sizes.by_name(shapes, "shapes", self._declared).items():
            self._shapes[name] = sizes.as_shape(shape, name)
            sizes.check_shape(name, self._declared[name], self._shapes[name])
        named = sizes.by_name(states, "states", self._declared)
        pairs.check_names(named, source.outputs)
        self._named_states = None if states is None else named
        self._free = FreeSizes(self._declared, self._shapes)
        self._tracer = Tracer(source, self._constants)
        self._failure = ""  # why it cannot run at its own sizes, if it cannot
        self._trial_value = 1  # of the inputs that decide a branch, where none is given
        self._programs = self._first_programs()
        self._found = pairs.pair(self._programs[0]) if self._programs else pairs.Pairing({}, {})
        self._pairing = self._found
        if states is not None:
            self._pairing = pairs.Pairing({n: named[n] for n in self._declared if n in named}, {})
            for program in self._programs:
                pairs.check_shapes(named, program)

    def _constant(self, name: str, value: ArrayLike) -> Array:
        declared = self._source.inputs[name]
        array = sizes.converted(value, name, declared.dtype).copy()
        if declared.shape is not None and array.size == 1:
            array = array.reshape((1,) * len(declared.shape))
        sizes.check_shape(name, declared, array.shape)
        return array

    def _first_programs(self) -> list[Program]:
        """The program at its own sizes. Failing that, up to two at others, for its structure."""
        failures: list[str] = []

        def traced(choices: Iterator[Shapes]) -> Iterator[Program]:
            for shapes in choices:
                try:
                    program = self._traced_on_trial(shapes)
                except NeedsValueError as error:
                    raise ConversionError(f"{error}, which only --constant can give") from error
                except ConversionError as error:
                    failures.append(str(error).rstrip("."))
                    continue
                if self._free.free and not any(y.size for y in program.outputs.values()):
                    failures.append(f"its outputs are empty for {listed(shapes)}")
                else:
                    yield program

        if working := list(traced(iter(self._free.choices()))):
            return working if len(working) == 1 else [max(working, key=self._count_states)]
        self._failure = failures[0] if failures else "its file does not give every input's axes"
        programs = list(islice(traced(self._free.trials()), 2))
        # What fails in the same words at every size is no matter of size.
        causes = {failure.rpartition(": ")[2] for failure in failures}
        always = len(causes) == 1 or (failures and not self._free.free)
        if always and not programs and not self._tracer.switches:
            advice = f"; check the sizes given, {listed(self._shapes)}" * bool(self._shapes)
            raise ConversionError(self._failure + advice)
        return programs

    def _count_states(self, program: Program) -> int:
        """A state of the wrong size may still run, by broadcasting."""
        states = self._named_states or pairs.pair(program).states
        return sum(pairs.alike(program.inputs[x], program.outputs[y]) for x, y in states.items())

    def _traced_on_trial(self, shapes: Shapes) -> Program:
        try:
            return self._tracer.program(shapes, self._trial_value)
        except ConversionError as error:
            if not self._tracer.switches:
                raise
            for value in _TRIAL_VALUES:
                with suppress(ConversionError):
                    program, self._trial_value = self._tracer.program(shapes, value), value
                    return program
            raise error from None

    def _variants(self) -> Iterator[Program]:
        """Its own program, and those for longer inputs and for other branches, where they run."""
        yield self._programs[0]
        own = {name: x.shape for name, x in self._programs[0].inputs.items()}
        for shapes in (own, *islice(self._free.trials(), bool(self._free.free))):
            for value in _TRIAL_VALUES if self._tracer.switches else [self._trial_value]:
                with suppress(ConversionError):
                    yield self._tracer.program(shapes, value)

    @property
    def inputs(self) -> dict[str, Any]:
        """Each input's shape, in the order of a call. A size that must still be given is None."""
        if not self._programs:
            declared = {name: x.shape for name, x in self._declared.items()} | self._shapes
            return {
                name: shape and tuple(None if isinstance(n, str) else n for n in shape)
                for name, shape in declared.items()
            }
        least = [self._free.filled()] if self._failure else []
        return _common(
            [*least, *({n: x.shape for n, x in p.inputs.items()} for p in self._programs)]
        )

    @property
    def outputs(self) -> dict[str, Any]:
        """Each output's shape for those inputs, in the order of a call's results."""
        shapes = [{name: y.shape for name, y in p.outputs.items()} for p in self._programs]
        return _common(shapes) if shapes else dict.fromkeys(self._source.outputs)

    @property
    def states(self) -> dict[str, str]:
        """Each input that a stream carries, and the output that is its next value."""
        return dict(self._pairing.states)

    @property
    def layers(self) -> list[Recurrent]:
        """Its recurrent layers, in order. A cell that is spelled out in operators is not one."""
        found = (recur.layer for p in self._programs[:1] for _, recur in recurrent_nodes(p))
        return list({id(layer): layer for layer in found}.values())

    def __call__(self, *inputs: ArrayLike) -> Any:
        """Run it on its inputs, states included, at any sizes that its file leaves free.

        Returns the one output, or a tuple of them all.
        """
        return results(self._run(self._checked(inputs))[: len(self._source.outputs)])

    def _checked(self, inputs: Sequence[ArrayLike]) -> dict[str, Array]:
        """The inputs of a call by name, in their own types."""
        if len(inputs) != len(self._declared):
            hint = " A stream carries the states for you: use stream().step." * bool(self.states)
            check_count("A call", {n: x.shape for n, x in self._declared.items()}, inputs, hint)
        arrays = {}
        for (name, declared), value in zip(self._declared.items(), inputs, strict=True):
            arrays[name] = sizes.converted(value, name, declared.dtype)
            sizes.check_shape(name, declared, arrays[name].shape)
        return arrays

    def _run(self, arrays: Mapping[str, Array]) -> list[Array]:
        """The outputs for checked inputs, each in memory of its own."""
        return [np.array(y, order="C") for y in self._program_for(arrays).run(*arrays.values())]

    def _program_for(self, arrays: Mapping[str, Array]) -> Program:
        shapes = {name: x.shape for name, x in arrays.items()}
        try:
            return self._tracer.program(shapes, arrays)
        except ConversionError as error:
            reason = f"The model cannot run on {listed(shapes)}: {str(error).rstrip('.')}."
            raise InputError(printable(reason)) from error

    def stream(self) -> GraphStream:
        """Start a stream, which carries the states from step to step. They begin at zero."""
        program, notes = self._stepped()
        if not program.states:
            notes.append("it has no states, so each step is a call of its own")
        say("The stream", notes)
        return self._stream_of(program)

    def _stream_of(self, program: Program) -> GraphStream:
        return GraphStream(self, program)

    def _with_shapes(self, shapes: Mapping[str, Sequence[int]]) -> "Graph":
        given = sizes.by_name(shapes, "shapes")
        return Graph(self._source, self._shapes | given, self._constants, self._named_states)

    def _fixed(
        self, shapes: Mapping[str, Sequence[int]] | None = None
    ) -> tuple[Program, list[str]]:
        """The one program to compile or export, and notes on the sizes that were chosen for it."""
        if shapes is not None and sizes.by_name(shapes, "shapes"):
            return self._with_shapes(shapes)._fixed()
        if switches := self._tracer.switches:
            raise ConversionError(
                printable(
                    f"The value of {', '.join(switches)} decides what this model computes, so it "
                    f"must be fixed. Pass {' '.join(f'--constant {n}=VALUE' for n in switches)} "
                    f"(in Python, load it with constants={{{switches[0]!r}: VALUE}})."
                    + f" Also, {self._size_question()}."
                    * bool(self._failure)
                )
            )
        return self._stepped()

    def _stepped(self) -> tuple[Program, list[str]]:
        """The program of one step, with its states. Any switches in it have made-up values."""
        if self._failure or self._pairing.doubts:
            question = self._size_question() if self._failure else self._pairing.question()
            raise ConversionError(printable(f"Cannot stream, compile or export yet: {question}."))
        if (stepper := self._carrying[0]) is not self:
            return stepper._stepped()[0], self._size_notes()
        (program,) = self._programs
        outputs, states = dict(program.outputs), self.states
        for name, output in self.states.items():
            if len(states) == len(program.outputs) and output == next(iter(outputs)):
                states[name] = f"{output}_state"  # a bare cell's state is also its result
            outputs[states[name]] = moves.reshape(outputs[output], program.inputs[name].shape)
        return Program(program.inputs, outputs, states), self._size_notes()

    @cached_property
    def _carrying(self) -> tuple["Graph", list[str]]:
        """The graph that a step runs: this, or one with inputs for states that this hides."""
        shapes = {name: x.shape for name, x in self._programs[0].inputs.items()}
        options = (self._constants, shapes, self.states, self._trial_value)
        source, notes = carry.carrying(self._source, *options)
        if source is None:
            return self, notes
        return Graph(source, shapes, self._constants, self.states | source.states), notes

    def _size_notes(self) -> list[str]:
        if self._failure:
            return [self._size_question()]
        shapes, states = self.inputs, self.states
        chosen = {name: shapes[name] for name in self._free.open_inputs() if name not in states}
        note = f"the file leaves sizes free, so it takes {listed(chosen)}; --shape sets others"
        return [note] * bool(chosen) + ([] if self._pairing.doubts else self._carrying[1])

    def _size_question(self) -> str:
        shapes = self.inputs
        names = [name for name in self._free.open_inputs() if None in (shapes[name] or [None])]
        wanted = {
            name: ",".join(str(size or "N") for size in shapes[name] or ["SIZES"])
            for name in names or self._free.open_inputs()
        }
        flags = " ".join(f"--shape {name}={shape}" for name, shape in wanted.items())
        python = ", ".join(
            f"{name!r}: ({shape.replace(',', ', ')})" for name, shape in wanted.items()
        )
        if not wanted:
            return f"it cannot run at the sizes given ({self._failure})"
        return (
            f"it does not run with its free sizes at 1 ({self._failure}). Give the real ones "
            f"with {flags} (in Python, shapes={{{python}}})"
        )

    def _notes(self, with_states: bool = True) -> list[str]:
        """What whoever loads it should know."""
        notes = list(self._source.notes)
        if self.states and with_states:
            carried = ", ".join(f"{name} <- {output}" for name, output in self.states.items())
            notes.append(f"{STATES_NOTE} {carried}")
        if left := [name for name in self._found.states if name not in self.states]:
            notes.append(f"not among the states given, so ordinary inputs: {', '.join(left)}")
        return notes + [self._pairing.question()] * bool(self._pairing.doubts)

    def _options(self) -> tuple[Shapes, dict[str, Array], dict[str, str] | None]:
        """What to store beside the source. States that are in doubt stay a question."""
        unsure = self._pairing.doubts or not self._programs
        return self._shapes, self._constants, self._named_states if unsure else self.states

    def __reduce__(self) -> tuple[Any, ...]:
        return Graph, (self._source, *self._options())

    def __deepcopy__(self, _: object) -> "Graph":
        return self  # it never changes

    def __repr__(self) -> str:
        states = self.states
        inputs = {name: shape for name, shape in self.inputs.items() if name not in states}
        outputs = {n: shape for n, shape in self.outputs.items() if n not in states.values()}
        carried = f"; states {', '.join(states)}" if states else ""
        carried += f"; {self._source.precision}" if self._source.precision else ""
        return printable(f"Graph({listed(inputs)} -> {listed(outputs or self.outputs)}{carried})")


def recurrent_nodes(program: Program) -> Iterator[tuple[Node, Recur]]:
    """Those in the bodies of loops too."""
    return ((n, n.primitive) for n in program.every_node() if isinstance(n.primitive, Recur))


def _common(versions: list[dict[str, Shape]]) -> dict[str, tuple[int | None, ...]]:
    """The shapes, with None for each size that differs between versions."""
    return {
        name: tuple(
            axis[0] if len(set(axis)) == 1 else None
            for axis in zip(*(version[name] for version in versions), strict=False)
        )
        for name in versions[0]
    }
