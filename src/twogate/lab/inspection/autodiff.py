"""Reverse-mode differentiation of a cell's step, at the values that a trace holds.

Values are computed only when asked for, and a derivative is taken from its function's result. So
the traced gates stand in for the step's input, which a trace does not have for every layer.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import accumulate
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.cell import Cell
from twogate.core.reference import OPS
from twogate.core.specs import STATES
from twogate.core.weights import Weights

NO_WEIGHTS = Weights(np.empty(0))  # for what needs none of them
_Pullback = Callable[[Array], Any]  # from a result's gradient to an operand's


class Node:
    """A value (..., units) of a step. Its gradient may have more rows, which broadcast."""

    __array_ufunc__ = None

    def __init__(
        self, nodes: list["Node"], size: int, compute: Callable[[], Any], *edges: "_Edge"
    ) -> None:
        self._nodes, self.shape, self._compute = nodes, (size,), compute
        self.edges = [edge for edge in edges if isinstance(edge[0], Node)]
        self.gradient: Any = None
        nodes.append(self)

    @cached_property
    def value(self) -> Any:
        return self._compute()

    def add_gradient(self, gradient: Array) -> None:
        self.gradient = gradient if self.gradient is None else self.gradient + gradient

    def derive(self, compute: Callable[[], Any], *edges: "_Edge") -> "Node":
        return Node(self._nodes, self.shape[0], compute, *edges)

    def __add__(self, other: Any) -> "Node":
        return self.derive(lambda: self.value + _value(other), (self, _same), (other, _same))

    def __mul__(self, other: Any) -> "Node":
        edges = (self, lambda g: g * _value(other)), (other, lambda g: g * self.value)
        return self.derive(lambda: self.value * _value(other), *edges)

    def __rsub__(self, other: float) -> "Node":
        return self.derive(lambda: other - self.value, (self, np.negative))

    def __lt__(self, other: float) -> "Node":
        return self.derive(lambda: self.value < other)


_Edge = tuple[Any, _Pullback]


def _value(operand: Any) -> Any:
    return operand.value if isinstance(operand, Node) else operand


def _same(gradient: Array) -> Array:
    return gradient


def _elementwise(x: Node, function: Callable[[Array], Array], slope: _Pullback) -> Node:
    y: Node = x.derive(lambda: function(x.value), (x, lambda g: g * slope(y.value)))
    return y


class TracedStep:
    """The step that led from the traced values `before` to those in `now`.

    It is also the namespace that the cell's step runs on.
    """

    def __init__(
        self, cell: Cell, weights: Weights, now: Mapping[str, Array], before: Mapping[str, Array]
    ) -> None:
        self.nodes: list[Node] = []
        self._splits: list[tuple[Node, list[Node]]] = []
        self.before = [self._known(before[STATES[part]]) for part in cell.spec.states]
        rows = len(cell.gates) * self.before[-1].shape[0]
        self.results: dict[str, Node] = cell.step(
            self, weights, Node(self.nodes, rows, _unknown), self.before
        )
        self.after: list[Node] = cell.state_of(self.results)
        for name, array in now.items():
            self.results[name].value = array
        for whole, parts in self._splits:  # of gates that went through one function together
            if all("value" in vars(part) for part in parts):
                whole.value = np.concatenate([part.value for part in parts], axis=-1)

    def __enter__(self) -> "TracedStep":
        return self

    def __exit__(self, *_: object) -> None:
        for node in self.nodes:  # they refer to each other, and would wait for the collector
            vars(node).clear()

    def _known(self, array: Array) -> Node:
        return Node(self.nodes, array.shape[-1], lambda: array)

    def backward(self, gradients: Sequence[Any], until: Node | None = None) -> None:
        """From the gradients at the new state, find those at the state before, or at `until`."""
        needed = set(self.before if until is None else [until])
        for node in self.nodes:
            if any(operand in needed for operand, _ in node.edges):
                needed.add(node)
        for node, gradient in zip(self.after, gradients, strict=False):
            node.add_gradient(gradient)
        for node in reversed(self.nodes):
            for operand, pullback in node.edges if node.gradient is not None else ():
                if operand in needed:
                    operand.add_gradient(pullback(node.gradient))

    def linear(self, x: Node, weight: Any, bias: Any = None, rows: slice | None = None) -> Node:
        def pullback(g: Array) -> Any:
            matrix = weight[rows or slice(None)]
            return (g.reshape(-1, g.shape[-1]) @ matrix).reshape(*g.shape[:-1], -1)

        size = 0 if weight is None else len(weight[rows or slice(None)])
        return Node(
            self.nodes, size, lambda: OPS.linear(x.value, weight, bias, rows), (x, pullback)
        )

    def split(self, x: Node, sizes: Sequence[int]) -> list[Node]:
        def part(size: int, end: int) -> Node:
            def pullback(g: Array) -> Array:
                whole = np.zeros((*g.shape[:-1], sum(sizes)))
                whole[..., end - size : end] = g
                return whole

            return Node(self.nodes, size, lambda: x.value[..., end - size : end], (x, pullback))

        self._splits.append((x, list(map(part, sizes, accumulate(sizes)))))
        return self._splits[-1][1]

    def where(self, condition: Node, then: Node, otherwise: Node) -> Node:
        edges = (then, lambda g: g * condition.value), (otherwise, lambda g: g * ~condition.value)
        return then.derive(lambda: np.where(condition.value, then.value, otherwise.value), *edges)

    def sigmoid(self, x: Node) -> Node:
        return _elementwise(x, OPS.sigmoid, lambda y: y * (1 - y))

    def hard_sigmoid(self, x: Node, slope: float) -> Node:
        return _elementwise(
            x, lambda a: OPS.hard_sigmoid(a, slope), lambda y: slope * (y * (1 - y) > 0)
        )

    def tanh(self, x: Node) -> Node:
        return _elementwise(x, OPS.tanh, lambda y: 1 - y * y)

    def relu(self, x: Node) -> Node:
        return _elementwise(x, OPS.relu, lambda y: y > 0)

    def standardise(self, x: Node, epsilon: float) -> Node:
        def pullback(g: Array) -> Any:
            y = OPS.standardise(x.value, epsilon)
            centred = g - g.mean(-1, keepdims=True) - y * (g * y).mean(-1, keepdims=True)
            return centred / np.sqrt(x.value.var(-1, keepdims=True) + epsilon)

        return x.derive(lambda: OPS.standardise(x.value, epsilon), (x, pullback))


def _unknown() -> Array:
    raise AssertionError("a step's derivative needs a value that its cell does not trace")
