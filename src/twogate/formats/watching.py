"""Runs a whole model on a user's data, to see what its recurrent nodes are given."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from twogate.core.arrays import Array
from twogate.core.recurrent import Recurrent
from twogate.errors import InputError
from twogate.formats.feeding import Feeds, Port
from twogate.graph.model import Graph, recurrent_nodes
from twogate.graph.primitives import Loop, Recur
from twogate.graph.program import Program
from twogate.graph.tensor import Node

# A node's name, a layer that stands in for it, and (directions, hidden) arrays that make its
# outputs y * factor + offset.
Change = tuple[str, Recurrent, Array, Array]
Seen = list[tuple[str, Recurrent, dict[str, Any]]]  # each node that ran, and `trace`'s arguments


class Sample(NamedTuple):
    """The beginning of the user's data."""

    first: dict[str, Array]  # call
    calls: int
    cut: dict[int, int]  # the size of an axis that was shortened, and its new size


class Watched(ABC):
    """A model with the user's data. Its states are guessed from their shapes if not known."""

    def __init__(
        self,
        ports: Sequence[Port],
        data: Mapping[str, Array] | Array,
        states: Mapping[str, str] | None,
    ) -> None:
        self._feeds = Feeds(ports, data)
        self.streams = self._feeds.count > 1
        self._first, outputs = self._first_call()
        self.main_output = self._feeds.find_states(self._first, outputs, states)
        self.notes = self._feeds.notes

    @abstractmethod
    def _call(self, feed: dict[str, Array], change: Change | None) -> tuple[dict[str, Array], Seen]:
        """Run the model once. InputError means that it cannot run on this input."""

    def node_inputs(self) -> Iterator[Seen]:
        """For each call of the model, what the nodes that ran were given."""
        return (seen for _, seen in self._calls(self._first, self._feeds.count, None))

    def sample(self, most_calls: int, share: float) -> Sample:
        """The first calls, or a share of the only one if the model will take that."""
        if self.streams or share >= 1:
            calls = min(most_calls, math.ceil(self._feeds.count * min(share, 1)))
            return Sample(self._first, calls, {})
        first, cut = self._feeds.shortened(self._first, share)
        try:
            self._call(first, None)
        except InputError:
            return Sample(self._first, 1, {})
        return Sample(first, 1, cut)

    def outputs(self, sample: Sample, change: Change | None) -> list[Array]:
        """The main output of each call."""
        calls = self._calls(sample.first, sample.calls, change)
        return [np.asarray(outputs[self.main_output], np.float64) for outputs, _ in calls]

    def _first_call(self) -> tuple[dict[str, Array], dict[str, Array]]:
        errors = []
        for feed in self._feeds.first_calls():
            try:
                return feed, self._call(feed, None)[0]
            except InputError as error:
                errors.append(error)
        raise errors[0]

    def _calls(
        self, feed: dict[str, Array], count: int, change: Change | None
    ) -> Iterator[tuple[dict[str, Array], Seen]]:
        outputs: dict[str, Array] = {}
        for number in range(count):
            feed = self._feeds.following(number, feed, outputs) if number else feed
            outputs, seen = self._call(feed, change)
            yield outputs, seen


class WatchedGraph(Watched):
    """Run by the interpreter."""

    def __init__(self, graph: Graph, data: Mapping[str, Array] | Array) -> None:
        self._graph = graph
        ports = [
            Port(name, declared.dtype, graph._shapes.get(name, declared.shape))
            for name, declared in graph._declared.items()
        ]
        super().__init__(ports, data, graph._options()[2])

    def _call(self, feed: dict[str, Array], change: Change | None) -> tuple[dict[str, Array], Seen]:
        arrays = self._graph._checked([feed[name] for name in self._graph._declared])
        program = self._graph._program_for(arrays)
        names = _names(program)
        seen: Seen = []

        def run(node: Node, inputs: Sequence[Array]) -> Sequence[Array]:
            primitive = node.primitive
            if isinstance(primitive, Loop):
                return primitive.run_with(partial(primitive.body.run, runner=run), *inputs)
            if isinstance(primitive, Recur):
                seen.append((names[node], primitive.layer, primitive.arguments(*inputs)))
                if change and change[0] == names[node]:
                    return _changed(primitive, inputs, *change[1:])
            return primitive.run(*inputs)

        outputs = program.run(*arrays.values(), runner=run)
        return dict(zip(program.outputs, outputs, strict=True)), seen


def _names(program: Program) -> dict[Node, str]:
    """Nodes that run one layer share a name, and no others do."""
    layers: dict[str, list[int]] = {}
    names = {}
    for node, recur in recurrent_nodes(program):
        name = recur.name or type(recur.layer).__name__.lower()
        if id(recur.layer) not in (known := layers.setdefault(name, [])):
            known.append(id(recur.layer))
        names[node] = f"{name} ({at + 1})" if (at := known.index(id(recur.layer))) else name
    return names


def _changed(
    recur: Recur, inputs: Sequence[Array], layer: Recurrent, factor: Array, offset: Array
) -> list[Array]:
    y, h, *cell = Recur(layer, recur.masked).run(*inputs)
    y = (y * factor.ravel() + offset.ravel()) * (inputs[-1][..., None] if recur.masked else 1)
    h = h * factor[:, None] + offset[:, None]
    return [y.astype(inputs[0].dtype), h.astype(inputs[0].dtype), *cell]
