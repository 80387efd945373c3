"""`twogate.compile`: the same models and streams, running as C."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from twogate._files import StrPath
from twogate.api.subjects import subject_of
from twogate.core import arrays
from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.exclusive import STEPPING, Exclusive, exclusive, in_use
from twogate.core.notes import say
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, InputError
from twogate.formats.c import trials
from twogate.formats.c.library import Instance, Library
from twogate.formats.c.subjects import ChainSubject
from twogate.graph.model import Graph
from twogate.graph.program import Program
from twogate.graph.sizes import listed
from twogate.graph.stream import GraphStream, results

Model = TypeVar("Model", Recurrent, Chain, Graph)


def compile(
    model: Model,
    *,
    shapes: Mapping[str, Sequence[int]] | None = None,
    sample: trials.Sample | StrPath | None = None,
) -> Model:
    """Return a layer, chain or graph that calls and streams as `model` does, but runs as C.

    The C is built with the system's compiler, checked against `model` on `sample` or else on noise,
    and cached. `shapes` fixes the sizes that the model leaves free.
    """
    if not isinstance(model, Recurrent | Chain | Graph):
        raise InputError(
            f"Expected a twogate layer, chain or graph, got {type(model).__name__}. Use "
            "twogate.load, from_torch or from_keras first, or a trained task's .chain."
        )
    plain: Any = getattr(model, "_plain", model)
    if isinstance(plain, Graph) and shapes:
        plain, shapes = plain._with_shapes(shapes), None
    subject, notes = subject_of(plain, shapes, every_state=True)
    program: Program = subject.program
    types: list[Any] = [x.dtype for x in (*program.inputs.values(), *program.outputs.values())]
    if np.float64 in [*types, getattr(plain, "dtype", None)]:
        raise ConversionError(
            "This model is float64, and C computes in float32. Make its weights float32 first."
        )
    library = Library(
        subject, None if sample is None else subject.sample(trials.load_sample(sample))
    )
    say("twogate.compile", [note.rstrip(".") for note in notes if not note.startswith("states:")])
    fast: object = object.__new__(_class_for(plain.__class__))
    vars(fast).update(vars(plain), _plain=plain, _given_shapes=shapes, _library=library)
    vars(fast).update(_spare=[], _callers=[])
    return cast("Model", fast)


@functools.cache
def _class_for(kind: type) -> type:
    base = {Graph: _CompiledGraph, Chain: _CompiledChain}.get(kind, _CompiledLayer)
    return type(kind.__name__, (base, kind), {"__module__": kind.__module__})


def _recompiled(model: Model, shapes: Mapping[str, Sequence[int]] | None) -> Model:
    return compile(model, shapes=shapes)


class _Compiled:
    """Goes before a model's own class. What the C was not built for is left to `_plain`."""

    _plain: Any
    _given_shapes: Mapping[str, Sequence[int]] | None
    _library: Library
    _spare: list[Instance]  # memory that earlier calls have finished with
    _explained = False

    @contextmanager
    def _instance(self) -> Iterator[Instance]:
        try:
            instance = self._spare.pop()
        except IndexError:
            instance = Instance(self._library)
        instance.memory[:] = 0
        yield instance
        self._spare.append(instance)

    def _explain(self, built: str, given: str) -> None:
        if not self._explained:
            self._explained = True
            note = f"it was built for {built}, so a call with {given} runs uncompiled"
            say("The compiled model", [f"{note}; pass shapes= to compile it for those"])

    def __reduce__(self) -> tuple[Any, ...]:
        return _recompiled, (self._plain, self._given_shapes)

    def __deepcopy__(self, _: object) -> "_Compiled":
        return self  # it never changes

    def __copy__(self) -> "_Compiled":
        return self

    def __repr__(self) -> str:
        return f"compile({self._plain!r})"


class _Caller:
    """Calls of a graph with little overhead, for inputs that are exactly what its C takes."""

    def __init__(self, library: Library, graph: Graph) -> None:
        instance, program = Instance(library), library.source.subject.program
        self._step, self._count = instance.stepper(), len(names := list(graph.inputs))
        self._inputs = [names.index(name) for name in program.step_inputs]
        self._states = [(names.index(name), instance.states[name]) for name in graph.states]
        self._hidden = [view for name, view in instance.states.items() if name not in names]
        self._suits = all(program.inputs[name].dtype == np.float32 for name in graph.states)
        # Each output is one of the step's, by its place there, or else a view of a state.
        sources: dict[str, int | Array] = {
            after: instance.states[name] for name, after in program.states.items()
        } | {name: at for at, name in enumerate(program.step_outputs)}
        self._outputs = [(sources[name], shape) for name, shape in graph.outputs.items()]

    def __call__(self, inputs: tuple[Any, ...]) -> Any:
        """None unless the inputs suit it."""
        if len(inputs) != self._count or not self._suits:
            return None
        for at, view in self._states:
            if type(x := inputs[at]) is not np.ndarray or (x.shape, x.dtype) != (
                view.shape,
                view.dtype,
            ):
                return None
            view[...] = x
        for view in self._hidden:
            view[...] = 0
        if (y := self._step(tuple([inputs[at] for at in self._inputs]))) is None:
            return None
        made = y if type(y) is tuple else (y,)
        return results(
            [
                made[x] if isinstance(x, int) else x.copy().reshape(shape)
                for x, shape in self._outputs
            ]
        )


class _CompiledGraph(_Compiled):
    _callers: list[_Caller]  # that no call is using

    def __call__(self, *inputs: ArrayLike) -> Any:
        try:
            caller = self._callers.pop()
        except IndexError:
            caller = _Caller(self._library, self._plain)
        y = caller(inputs)
        self._callers.append(caller)
        return Graph.__call__(cast("Graph", self), *inputs) if y is None else y

    def _run(self, given: Mapping[str, Array]) -> list[Array]:
        face, program = self._library.face, self._library.source.subject.program
        if any(x.shape != program.inputs[name].shape for name, x in given.items()):
            built = {name: program.inputs[name].shape for name in given}
            self._explain(listed(built), listed({name: x.shape for name, x in given.items()}))
            return cast("list[Array]", self._plain._run(given))
        with self._instance() as instance:
            for name in instance.states.keys() & given.keys():
                instance.states[name][...] = given[name]
            outputs = instance.run([given[port.label] for port in face.inputs], 1)
            named = {port.label: y[0, ...] for port, y in zip(face.outputs, outputs, strict=True)}
            named |= {program.states[name]: state.copy() for name, state in instance.states.items()}
        return [
            named[name].astype(y.dtype, copy=False).reshape(y.shape)
            for name, y in self._plain._program_for(given).outputs.items()
        ]

    def _stream_of(self, program: Program) -> GraphStream:
        return _CompiledGraphStream(cast("Graph", self), program)


class _CompiledGraphStream(GraphStream):
    def __init__(self, graph: Graph, program: Program) -> None:
        self._instance = Instance(cast("_Compiled", graph)._library)
        self._step = self._instance.stepper()
        super().__init__(graph, program)

    def step(self, *inputs: ArrayLike) -> Any:
        if self._user is not None:  # `exclusive`, without the cost of a call
            raise in_use()
        self._user = STEPPING
        try:
            y = self._step(inputs)
        finally:
            self._user = None
        return super().step(*inputs) if y is None else y

    def _advance_many(self, inputs: Sequence[Array], count: int) -> list[Array]:
        outputs = zip(self._instance.run(inputs, count), self._outputs.values(), strict=True)
        return [y.astype(tensor.dtype, copy=False) for y, tensor in outputs]

    def _advance(self, inputs: Sequence[Array]) -> list[Array]:
        return [y[0, ...] for y in self._advance_many(inputs, 1)]

    def _read_state(self) -> dict[str, Array]:
        views = self._instance.states
        return {name: views[name].astype(x.dtype, order="C") for name, x in self._states.items()}

    def _write_state(self, state: dict[str, Array]) -> None:
        for name, view in self._instance.states.items():
            view[...] = state[name]


class _CompiledSteps(_Compiled):
    """A chain or a layer. The C takes one sequence with no mask, and the engine all else."""

    @property
    def _subject(self) -> ChainSubject:
        return cast("ChainSubject", self._library.source.subject)

    def stream(self, batch: int | None = None) -> Any:
        if self._subject.length:  # each step is a call on the window, if it can stream at all
            return type(self._plain).stream(self, batch)
        return _CompiledStream(self) if batch is None else self._plain.stream(batch)


class _CompiledChain(_CompiledSteps):
    def __call__(
        self, x: ArrayLike, lengths: ArrayLike | None = None, mask: ArrayLike | None = None
    ) -> Array:
        chain: Chain = self._plain
        array, length = arrays.numbers(x, "x"), self._subject.length
        step = () if chain.takes_tokens else (chain.input_size,)
        axes = array.shape[: array.ndim - len(step)]  # any batch, and time
        fits = len(axes) in (1, 2) and array.shape[len(axes) :] == step and array.size
        if fits and length not in (None, axes[-1]) and not chain.window:
            self._explain(f"{length:,} steps", f"{axes[-1]:,}")
        suited = fits and (axes[-1] == length if length else axes[:-1] in ((), (1,)))
        if not suited or lengths is not None or mask is not None:
            return chain(x, lengths, mask)
        with self._instance() as instance:
            (y,) = instance.run([array], int(np.prod(axes[:-1])) if length else axes[-1])
        y = y if length else y[None] if chain.returns_sequences else y[-1:].copy()
        return y if len(axes) == 2 else y[0]


class _CompiledLayer(_CompiledSteps):
    def __call__(self, x: ArrayLike, h0: Any = None, *steps: Any, **named: Any) -> Any:
        alone = arrays.numbers(x, "x").shape[1:] == (self._plain.input_size,)
        if (
            self._subject.length
            or not alone
            or any(s is not None for s in (*steps, *named.values()))
        ):
            return self._plain(x, h0, *steps, **named)
        stream = self.stream()
        if h0 is not None:
            stream.state = h0
        return stream.process(x), stream.state


class _CompiledStream(Exclusive):
    """One stream of a chain or a layer. The engine's stream checks arguments and names states."""

    def __init__(self, model: _CompiledSteps) -> None:
        self._model, self._engine = model, model._plain.stream()
        self._instance = Instance(model._library)
        self._step = self._instance.stepper()
        (self._port,) = model._library.face.inputs
        if isinstance(model, Chain):
            self._arrays = self._engine._arrays
        else:  # named as in a chain of this layer alone
            parts = zip("hc", self._engine._state, strict=False)
            self._arrays = {f"0.{name}": part.swapaxes(0, 1) for name, part in parts}

    def step(self, x: ArrayLike) -> Array:
        """Advance by one step, and return its output."""
        if self._user is not None:  # `exclusive`, without the cost of a call
            raise in_use()
        self._user = STEPPING
        try:
            y: Array | None = self._step((x,))
        finally:
            self._user = None
        if y is not None:
            return y
        if (array := arrays.numbers(x, "x")).shape != self._port.shape:
            return np.asarray(self._on_engine(lambda: self._engine.step(x)))
        return self.process(array[None])[0, ...]

    @exclusive
    def process(self, chunk: ArrayLike, mask: ArrayLike | None = None) -> Array:
        """Advance by many steps, and return the output at each."""
        array = arrays.numbers(chunk, "chunk")
        if mask is not None or not array.ndim or array.shape[1:] != self._port.shape:
            return np.asarray(self._on_engine(lambda: self._engine.process(chunk, mask)))
        array = array if self._port.allowed else arrays.floats(array, "chunk", np.float32)
        return self._instance.run([array], len(array))[0]

    @exclusive
    def _on_engine(self, action: Callable[[], Any]) -> Any:
        lowered, views, own = self._model._subject.lowered, self._instance.states, self._arrays
        lowered.into_stream(views, own)
        before = {name: array.copy() for name, array in own.items()}
        result = action()
        if not all(np.array_equal(before[name], array) for name, array in own.items()):
            self._instance.memory[:] = 0
            for name, rows in lowered.from_stream(own).items():
                views[name][...] = rows[0]
        return result

    @property
    def state(self) -> Any:
        """A copy of the state, as the uncompiled model's stream has it. Assign to restore one."""
        return self._on_engine(lambda: self._engine.state)

    @state.setter
    def state(self, state: Any) -> None:
        self._on_engine(lambda: setattr(self._engine, "state", state))

    @exclusive
    def reset(self, rows: ArrayLike | None = None) -> None:
        """Return to the start."""
        self._engine.reset(rows)
        self._instance.memory[:] = 0

    def __reduce__(self) -> tuple[Any, ...]:
        return _CompiledStream, (self._model,), {"state": self.state}

    def __setstate__(self, stored: dict[str, Any]) -> None:
        self.state = stored["state"]
