"""What is inspected: stacks of layers with their traces, and each direction of each layer."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.recurrent import Recurrent
from twogate.core.specs import SPECS
from twogate.core.trace import Trace
from twogate.core.weights import Weights, widened_weights
from twogate.lab.inspection.inputs import Inputs

# The planes that lie within [0, 1].
GATES = {gate for spec in SPECS.values() for gate in spec.gates} - {"candidate"}


class AblatedLayer(NamedTuple):
    """A stand-in for one layer of a stack, whose outputs then become y * factor + offset."""

    depth: int
    layer: Recurrent
    factor: Array  # both (directions, size)
    offset: Array


class Rerun(Protocol):
    """Runs the model that a stack is part of again."""

    @property
    def target(self) -> str:
        """What a reader calls its output."""

    @property
    def most_ablations(self) -> int:
        """That are worth their time."""

    def ends_at(self, depth: int) -> bool:
        """Whether the output is that of this layer of the stack itself."""

    def output(self, steps: Array, ablated: AblatedLayer | None) -> Array:
        """A sample of the real outputs (n, features), at `steps` (batch, time) where it can be."""


@dataclass(frozen=True, eq=False)
class TracedStack:
    """One recurrent stack. The trace has a batch axis, and its time is that of the inputs."""

    name: str
    trace: Trace
    inputs: Inputs
    rerun: Rerun | None = None
    flipped: bool = False  # whether the model reverses time before it

    @cached_property
    def sublayers(self) -> list["Sublayer"]:
        return [Sublayer(self, index) for index in range(len(self.trace["state"]))]


@dataclass(frozen=True, eq=False)
class Sublayer:
    """One direction of one layer: a bidirectional layer has two."""

    stack: TracedStack
    index: int  # on the trace's first axis

    @property
    def place(self) -> tuple[int, int]:
        """Its depth in the stack, and its direction."""
        return divmod(self.index, self.stack.trace._origin.directions)

    @property
    def cell(self) -> Cell:
        return self.stack.trace._cell

    @property
    def mask(self) -> Array:
        return self.stack.trace.mask

    @cached_property
    def planes(self) -> dict[str, Array]:
        """Each (batch, time, units). A plain RNN's candidate is its state, and is left out."""
        trace = self.stack.trace
        names = list(trace) if self.cell.spec.keep_gate else ["state"]
        return {name: trace[name][self.index] for name in names}

    @property
    def units(self) -> int:
        return int(self.stack.trace["candidate"].shape[-1])

    @cached_property
    def weights(self) -> Weights | None:
        stack, (depth, direction) = self.stack.trace._origin.weights, self.place
        return None if stack is None else widened_weights(stack[depth][direction])

    @property
    def backward(self) -> bool:
        return (self.place[1] == 1 or self.cell.reverse) != self.stack.flipped

    @property
    def _depth_names(self) -> list[str]:
        stacked = len(self.stack.sublayers) > self.stack.trace._origin.directions
        return [f"layer {self.place[0]}"] if stacked else []

    @property
    def layer_name(self) -> str:
        return ", ".join([self.stack.name, *self._depth_names])

    @property
    def direction(self) -> str:
        return "backward" if self.backward else "forward"

    @property
    def name(self) -> str:
        parts = self._depth_names + [self.direction] * (self.stack.trace._origin.directions - 1)
        return f"{self.stack.name} ({', '.join(parts)})" if parts else self.stack.name


def significant(values: Array) -> list[float]:
    """As JSON numbers, without digits that float32 does not have."""
    return [float(f"{value:.6g}") for value in np.ravel(values).tolist()]
