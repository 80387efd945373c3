"""A traced network: its nodes in order, and the interpreter that runs them."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property

import numpy as np

from twogate.core.arrays import Array
from twogate.graph.primitives import Loop
from twogate.graph.tensor import Node, Tensor

# Stands in for `node.primitive.run`, to watch or to change what a node computes.
Runner = Callable[[Node, Sequence[Array]], Sequence[Array]]


def nodes_behind(tensors: Iterable[Tensor], stop: Iterable[Tensor] = ()) -> list[Node]:
    """The nodes that `tensors` depend on, short of those in `stop`, oldest first."""
    seen, pending = set(stop), list(tensors)
    nodes: set[Node] = set()
    while pending:
        tensor = pending.pop()
        if tensor not in seen and tensor.node and tensor.node not in nodes:
            nodes.add(tensor.node)
            pending += tensor.node.inputs
    return sorted(nodes, key=lambda node: node.serial)


class Program:
    """Named inputs and outputs of fixed shapes. `states` maps an input to its next value's name."""

    def __init__(
        self,
        inputs: Mapping[str, Tensor],
        outputs: Mapping[str, Tensor],
        states: Mapping[str, str] | None = None,
    ) -> None:
        self.inputs, self.outputs, self.states = dict(inputs), dict(outputs), dict(states or {})
        self.nodes = nodes_behind(self.outputs.values(), self.inputs.values())

    @property
    def step_inputs(self) -> dict[str, Tensor]:
        return {name: x for name, x in self.inputs.items() if name not in self.states}

    @property
    def step_outputs(self) -> dict[str, Tensor]:
        return {name: y for name, y in self.outputs.items() if name not in self.states.values()}

    def every_node(self) -> Iterator[Node]:
        """Its nodes, each followed by those of its body if it is a loop."""
        for node in self.nodes:
            yield node
            if isinstance(node.primitive, Loop):
                yield from node.primitive.body.every_node()

    @cached_property
    def constants(self) -> dict[Tensor, Array]:
        used = [*(x for node in self.nodes for x in node.inputs), *self.outputs.values()]
        return {tensor: tensor.value for tensor in used if tensor.value is not None}

    @cached_property
    def _released(self) -> list[list[Tensor]]:
        """For each node, the tensors that nothing after it needs."""
        last = {x: at for at, node in enumerate(self.nodes) for x in (*node.inputs, *node.outputs)}
        kept = set(self.outputs.values())
        released: list[list[Tensor]] = [[] for _ in self.nodes]
        for tensor, at in last.items():
            if tensor not in kept:
                released[at].append(tensor)
        return released

    @cached_property
    def peak_bytes(self) -> int:
        """The most that the interpreter holds at once, if no result is a view."""
        held = peak = 0
        for node, released in zip(self.nodes, self._released, strict=True):
            body: Program | None = getattr(node.primitive, "body", None)
            held += sum(y.size * y.dtype.itemsize for y in node.outputs)
            peak = max(peak, held + (body.peak_bytes if body else 0))
            held -= sum(x.size * x.dtype.itemsize for x in released if x.node)
        return peak

    def run(self, *inputs: Array, runner: Runner | None = None) -> list[Array]:
        """The outputs, for inputs of exactly the right shapes and types. They may be views."""
        values = self.constants | dict(zip(self.inputs.values(), inputs, strict=True))
        with np.errstate(all="ignore"):  # as in the kernels, a NaN propagates quietly
            for node, released in zip(self.nodes, self._released, strict=True):
                arguments = [values[x] for x in node.inputs]
                results = runner(node, arguments) if runner else node.primitive.run(*arguments)
                values.update(zip(node.outputs, results, strict=True))
                for tensor in released:
                    del values[tensor]
        return [values[y] for y in self.outputs.values()]
