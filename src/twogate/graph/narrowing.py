"""A program with its matrices in int8, bfloat16 or float16.

`formats.onnx.narrow.narrowed(graph, precision)` makes a graph whose programs are rounded so.
"""

import hashlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from weakref import WeakValueDictionary

import numpy as np

from twogate.core import layers
from twogate.core.arrays import Array
from twogate.core.narrow import NarrowMatrix, Precision
from twogate.core.narrow_table import NarrowTable
from twogate.core.recurrent import Recurrent
from twogate.core.weights import named_arrays
from twogate.graph import moves, ops
from twogate.graph.model import Graph
from twogate.graph.primitives import MatMul, NarrowProduct, NarrowTake, Recur, Take
from twogate.graph.program import Program
from twogate.graph.rewriting import rewritten
from twogate.graph.tensor import Node, Tensor, apply, compact

_LEAST_INPUTS = 8  # of a product or a table's row. With fewer, scales outweigh what is saved
_LEAST_IN_GROUP = 256  # weights, which leaves out depthwise convolutions


def precision_of(graph: Graph) -> Precision | None:
    return graph._source.precision


def matrices_of(node: Node) -> list[Array | NarrowMatrix]:
    """The node's matrices (outputs, inputs) that are narrow, or may become so."""
    table, weight = node.inputs[0].value, node.inputs[-1].value
    match node.primitive:
        case Recur(layer):
            return [a for a in named_arrays(layers.weights_of(layer)).values() if a.ndim == 2]
        case NarrowProduct(matrix) | NarrowTake(matrix):
            return [matrix]
        case MatMul() if weight is not None and weight.dtype == np.float32:
            found = list(compact(weight).swapaxes(1, 2)) if _is_dense(weight) else []
        case Take() if table is not None and table.dtype == np.float32:
            found = [table] * _is_dense(table)
        case _:
            return []
    least = _LEAST_IN_GROUP * (len(found) > 1)
    return [a for a in found if a.shape[1] >= _LEAST_INPUTS and a.size >= least]


def _is_dense(array: Array) -> bool:
    return compact(array).shape[-2:] == array.shape[-2:] and bool(np.isfinite(array).all())


def matrices_in(program: Program) -> Iterator[Array | NarrowMatrix]:
    return (matrix for node in program.every_node() for matrix in matrices_of(node))


class Narrower:
    """Rounds the products of one network's programs, which then share their matrices."""

    def __init__(self, precision: Precision) -> None:
        self._precision = precision
        self._matrices: WeakValueDictionary[object, NarrowMatrix] = WeakValueDictionary()
        self._layers: WeakValueDictionary[object, Recurrent] = WeakValueDictionary()

    def __call__(self, program: Program, is_weight: Callable[[Array], bool]) -> Program:
        """`is_weight` tells the network's own matrices from those that its operators make."""

        def rule(node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
            primitive, y = node.primitive, node.outputs[0]
            if isinstance(primitive, Recur):
                return _again(node, replace(primitive, layer=self._layer(primitive.layer)), inputs)
            wide = [np.asarray(matrix) for matrix in matrices_of(node)]
            if not wide or not any(map(is_weight, wide)):
                return None
            if isinstance(primitive, Take):
                return [ops.embed(inputs[1], self._matrix(wide[0], NarrowTable))]
            groups = moves.split(moves.reshape(inputs[0], (-1, inputs[0].shape[2])), len(wide), 0)
            parts = [ops.linear(x, self._matrix(a)) for x, a in zip(groups, wide, strict=True)]
            return [moves.reshape(moves.concat(parts), y.shape)]

        return rewritten(program, rule)

    def _matrix(self, wide: Array, kind: type[NarrowMatrix] = NarrowMatrix) -> NarrowMatrix:
        key = kind, _digest(wide)
        if (matrix := self._matrices.get(key)) is None:
            matrix = self._matrices[key] = kind.rounded(wide, self._precision)
        return matrix

    def _layer(self, wide: Recurrent) -> Recurrent:
        key = layers.cell_of(wide), *map(_digest, wide.state_dict().values())
        if (layer := self._layers.get(key)) is None:
            layer = self._layers[key] = layers.narrowed(wide, self._precision)
        return layer


def widened(program: Program) -> Program:
    """With the same rounded weights, but products that leave their inputs as they are."""

    def rule(node: Node, inputs: list[Tensor]) -> list[Tensor] | None:
        match node.primitive:
            case Recur(layer) as recur:
                return _again(node, replace(recur, layer=layers.narrowed(layer, None)), inputs)
            case NarrowProduct(matrix):
                return [ops.linear(inputs[0], np.asarray(matrix))]
        return None

    return rewritten(program, rule)


def _again(node: Node, recur: Recur, inputs: list[Tensor]) -> list[Tensor]:
    return list(apply(recur, inputs, *((y.shape, y.dtype) for y in node.outputs)))


def _digest(array: Array) -> bytes:
    return hashlib.sha256(repr(array.shape).encode() + array.tobytes()).digest()
