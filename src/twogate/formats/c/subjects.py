"""A chain or a graph as the exporter sees it: a program, and what its C must agree with.

Inputs, outputs and states are dicts by name, of arrays whose first axis counts steps or calls.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property, partial

import numpy as np
from numpy.typing import ArrayLike

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.narrow import Precision
from twogate.core.precision import narrowed, precision_of, with_dtype
from twogate.core.stages import Scale
from twogate.formats.c import interface, trials
from twogate.formats.c.interface import Interface
from twogate.formats.c.trials import Arrays
from twogate.graph import narrowing
from twogate.graph.lowering import lower
from twogate.graph.primitives import Loop, Map, MatMul, Recur, Reduce
from twogate.graph.program import Program
from twogate.graph.tensor import Node

TOLERANCE = 1e-5
_ROUNDING = 2.0**-22  # two last bits: how far the interpreter's results are moved, to try a model


class Subject(ABC):
    program: Program
    interface: Interface
    outline: str
    reference_name: str
    other_rounding: str  # what `run` does with a variant, in words
    variants: int
    settling_steps: int  # between looks at a state that should come to rest
    settling_states: list[str]
    steps_per_call = 1
    precision: Precision | None = None

    @property
    def rounds_inputs(self) -> bool:
        """Then a last bit may tip a rounding, and a variant is the model that rounds no input."""
        return self.precision in ("int8", "bfloat16")

    @abstractmethod
    def noise(self) -> Iterator[Arrays]:
        """Seeded inputs: the best first, and then others for a model that cannot take those."""

    @abstractmethod
    def sample(self, given: ArrayLike | Mapping[str, ArrayLike]) -> Arrays:
        """A user's inputs, checked."""

    @abstractmethod
    def run(
        self, x: Arrays, start: Arrays | None = None, variant: int = 0
    ) -> tuple[Arrays, Arrays]:
        """Every step's outputs, and the last state. A `variant` is rounded in some other way."""

    @abstractmethod
    def steps(self, x: Arrays, before: Arrays, variant: int = 0) -> tuple[Arrays, Arrays]:
        """The outputs and next states of steps that each start from a state of their own."""

    def units(self, name: str, outputs: Array) -> Array:
        """What counts as 1 in an output: 1, or its largest magnitude if that is more."""
        return np.array(np.abs(outputs).max(initial=1, where=np.isfinite(outputs)))

    def zeros(self) -> Arrays:
        return {port.label: np.zeros(port.shape, np.float32) for port in self.interface.states}


class ChainSubject(Subject):
    """A float32 chain, as a stream or over so many `steps`. `reference` is what the engine runs."""

    reference_name = "the engine"
    other_rounding = "float32 and float64 results"
    variants = 1
    settling_steps = trials.STEPS

    def __init__(
        self, chain: Chain, steps: int | None, reference: Chain, every_state: bool = False
    ) -> None:
        self.chain, self.length, self._reference = chain, steps, reference
        self.precision = precision_of(chain)
        self.lowered = lower(chain, steps, every_state)
        self.program = self.lowered.program
        self.interface = interface.of_chain(chain, self.program, steps)
        self.outline, self.steps_per_call = repr(chain), steps or 1
        layers = (name for name, slot in self.lowered.slots.items() if slot.layer is not None)
        self.settling_states = [name for name in layers if name in self.program.states]

    def noise(self) -> Iterator[Arrays]:
        yield {"x": trials.chain_noise(self.chain, self.length)}

    def sample(self, given: ArrayLike | Mapping[str, ArrayLike]) -> Arrays:
        x = trials.chain_sample(self.chain, self.length, given)
        return {"x": x if self.length else x.reshape(-1, *x.shape[2:])}

    def _engine(self, variant: int) -> Chain:
        other = np.float32 if self._reference.dtype == np.float64 else np.float64
        return with_dtype(narrowed(self._reference, None), other) if variant else self._reference

    def _streamed(self, x: Array, before: Arrays, variant: int) -> tuple[Array, Arrays]:
        """x is (streams, time, ...)."""
        stream = self._engine(variant).stream(len(x))
        self.lowered.into_stream(before, state := stream.state)
        stream.state = state
        return stream.process(x), self.lowered.from_stream(stream.state)

    def run(
        self, x: Arrays, start: Arrays | None = None, variant: int = 0
    ) -> tuple[Arrays, Arrays]:
        if self.length:
            return {"y": self._engine(variant)(x["x"])}, {}
        y, state = self._streamed(x["x"][None], start or {}, variant)
        return {"y": y[0]}, self.zeros() | {name: rows[0] for name, rows in state.items()}

    def steps(self, x: Arrays, before: Arrays, variant: int = 0) -> tuple[Arrays, Arrays]:
        y, after = self._streamed(x["x"][:, None], before, variant)
        return {"y": y[:, 0]}, after

    def units(self, name: str, outputs: Array) -> Array:
        """Each feature has its own, and a final scaling is undone first.

        Otherwise a fault could hide below a pressure's level of 101,325, or in a current of 1e-9.
        """
        rows, last = outputs.reshape(-1, outputs.shape[-1]), self._reference.stages[-1]
        largest: Array = np.abs(rows).max(axis=0)
        if not isinstance(last, Scale):
            return np.maximum(largest, 1)
        unscaled = np.maximum(np.abs(rows - last.offset).max(axis=0), np.abs(last.factor))
        resolution = np.finfo(np.float32).eps * largest + np.finfo(np.float32).tiny
        units: Array = np.maximum(unscaled, 2 * resolution / TOLERANCE)  # the last bit may differ
        return units


class GraphSubject(Subject):
    """A program at fixed sizes. `reference` has the same inputs and outputs, and is interpreted."""

    reference_name = "the interpreter"
    other_rounding = "results with last bits changed"
    variants = 3
    settling_steps = 20

    def __init__(
        self, program: Program, outline: str, reference: Program, precision: Precision | None = None
    ) -> None:
        self.precision = precision
        self.program, self.outline, self._reference = program, outline, reference
        self.interface = interface.of_graph(program)
        self.settling_states = list(program.states)

    def noise(self) -> Iterator[Arrays]:
        return trials.graph_noise(self.program)

    def sample(self, given: ArrayLike | Mapping[str, ArrayLike]) -> Arrays:
        return trials.graph_sample(self.program, given)

    @cached_property
    def _widened(self) -> Program:
        return narrowing.widened(self._reference)

    def _step(self, x: Arrays, at: int, state: Arrays, variant: int) -> tuple[Arrays, Arrays]:
        program = self._widened if variant and self.precision else self._reference
        given = {name: steps[at] for name, steps in x.items()} | state
        inputs = [np.asarray(given[name], tensor.dtype) for name, tensor in program.inputs.items()]
        runner = partial(_perturbed, np.random.default_rng([variant, at])) if variant else None
        results = dict(zip(program.outputs, program.run(*inputs, runner=runner), strict=True))
        after = {name: results[output] for name, output in program.states.items()}
        return {name: results[name] for name in program.step_outputs}, after

    def run(
        self, x: Arrays, start: Arrays | None = None, variant: int = 0
    ) -> tuple[Arrays, Arrays]:
        state, outputs = start or self.zeros(), []
        for at in range(trials.count(x)):
            y, state = self._step(x, at, state, variant)
            outputs.append(y)
        return _stacked(outputs), state

    def steps(self, x: Arrays, before: Arrays, variant: int = 0) -> tuple[Arrays, Arrays]:
        each = (
            self._step(x, at, {name: rows[at] for name, rows in before.items()}, variant)
            for at in range(trials.count(x))
        )
        outputs, states = zip(*each, strict=True)
        return _stacked(outputs), _stacked(states)


def _stacked(steps: Sequence[Arrays]) -> Arrays:
    return {name: np.stack([step[name] for step in steps]) for name in steps[0]}


def _perturbed(rng: np.random.Generator, node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
    """Run a node as another float32 program might. Whole numbers are exact in any."""
    primitive = node.primitive
    if isinstance(primitive, Loop):
        return primitive.run_with(
            partial(primitive.body.run, runner=partial(_perturbed, rng)), *inputs
        )
    if not isinstance(primitive, Map | MatMul | Reduce | Recur):
        return primitive.run(*inputs)
    size = _ROUNDING * (math.sqrt(inputs[0].shape[0]) if isinstance(primitive, Recur) else 1)

    def moved(x: Array) -> Array:
        if x.dtype.kind != "f":
            return x
        return np.where(x == np.rint(x), x, x * (1 + size * rng.uniform(-1, 1, x.shape))).astype(
            x.dtype
        )

    if isinstance(primitive, Map):
        return [moved(y) for y in primitive.run(*inputs)]
    return [moved(y) for y in primitive.run(moved(inputs[0]), *inputs[1:])]
