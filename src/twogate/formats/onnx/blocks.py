"""An ONNX graph ready to trace: its constants decoded, and each node matched to its operator."""

import inspect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, Literal, get_args, get_origin

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from twogate.errors import ConversionError
from twogate.formats.onnx import cells
from twogate.formats.onnx.constants import is_standard, nodes_in
from twogate.formats.onnx.operators.registry import HALVES, OPERATORS, Operator, dtype_of
from twogate.graph.tensor import Tensor, charge, constant

_OLDEST_OPSET = 7  # before it, many operators broadcast in another way
_TYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype")


@dataclass(eq=False)
class Step:
    node: onnx.NodeProto
    name: str
    opset: int
    operator: Operator
    attributes: dict[str, Any]
    inputs: list[str]
    outputs: list[str]  # "" for one that nothing uses
    memo: dict[Any, Any] = field(default_factory=dict)  # what its operator keeps between traces

    @property
    def reads(self) -> list[str]:
        """Once for each use."""
        return [*self.inputs, *_reads(self.node).difference(self.inputs)]


@dataclass(eq=False)
class Block:
    inputs: list[str]
    outputs: list[str]
    constants: dict[str, Tensor]
    steps: list[Step]
    captured: set[str]  # the names that it takes from the graphs around it


@cache
def parameters_of(operator: Operator) -> dict[str, inspect.Parameter]:
    return dict(inspect.signature(operator).parameters)


class Preparer:
    """Makes blocks, and collects all that is in the way."""

    def __init__(self, opset: int) -> None:
        self.opset = opset
        self.obstacles: dict[str, None] = {}
        self.widened: set[str] = set()
        self._layer_names: dict[int, tuple[str, onnx.NodeProto]] = {}

    def name_layers(self, graph: onnx.GraphProto) -> None:
        """Give the recurrent nodes the names that they have among a file's layers."""
        taken: dict[str, int] = {}
        for node in nodes_in(graph.node):
            if node.op_type.endswith(cells.OPERATORS):
                name = unique = node.name or node.op_type.lower()
                while unique in taken:
                    taken[name] += 1
                    unique = f"{name}_{taken[name]}"
                taken[unique] = 1
                self._layer_names[id(node)] = unique, node  # holding the node keeps its id

    def graph(self, graph: onnx.GraphProto) -> Block:
        stored: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
        stored |= {tensor.values.name: tensor for tensor in graph.sparse_initializer}
        inputs = [value.name for value in graph.input if value.name not in stored]
        block = self.block(inputs, graph.node, [value.name for value in graph.output])
        for name in [name for name in stored if name in block.captured]:
            block.captured.remove(name)
            try:
                block.constants[name] = self._tensor(stored[name])
            except ConversionError as error:
                self.obstacles[f"a constant of {error}"] = None
        return block

    def block(
        self, inputs: list[str], nodes: Iterable[onnx.NodeProto], outputs: list[str]
    ) -> Block:
        """Nodes that no output depends on are left out."""
        needed, steps = set(outputs), []
        for node in reversed(_sorted(list(nodes))):
            used = [name if name in needed else "" for name in node.output]
            if not any(used):
                continue
            needed.difference_update(used)
            needed |= _reads(node)
            try:
                steps.append(self._step(node, used))
            except ConversionError as error:
                self.obstacles[str(error)] = None
        return Block(inputs, outputs, {}, steps[::-1], needed - {*inputs, ""})

    def dtype(self, code: int) -> np.dtype[Any]:
        if code in HALVES:
            self.widened.add(TensorProto.DataType.Name(code).lower())
        return dtype_of(code)

    def _step(self, node: onnx.NodeProto, outputs: list[str]) -> Step:
        kind = node.op_type
        if not is_standard(node):
            raise ConversionError(f"{node.domain}.{kind}")
        versions = OPERATORS.get(kind, {})
        if not (first := max((since for since in versions if since <= self.opset), default=0)):
            raise ConversionError(kind)
        if self.opset < _OLDEST_OPSET and (
            not onnx.defs.has(kind, self.opset)
            or onnx.defs.get_schema(kind, _OLDEST_OPSET).since_version > self.opset
        ):
            raise ConversionError(f"{kind} as it was before opset {_OLDEST_OPSET}")
        operator = versions[first]
        name = self._layer_names.get(id(node), (node.name,))[0]
        try:
            attributes = {a.name: self._attribute(a) for a in node.attribute}
            self._check_attributes(kind, operator, attributes)
        except ConversionError as error:
            raise ConversionError(f"{kind} with {error}") from error
        if kind in cells.OPERATORS:
            try:
                cells.read_cell(node)
            except ConversionError as error:
                raise ConversionError(f"the {kind} {name} ({error})") from error
        return Step(node, name, self.opset, operator, attributes, list(node.input), outputs)

    def _check_attributes(self, kind: str, operator: Operator, attributes: dict[str, Any]) -> None:
        parameters = parameters_of(operator)
        taken = set(parameters) - {"step", "trace"}
        if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
            if not onnx.defs.has(kind, self.opset):
                raise ConversionError(f"opset {self.opset}, where the installed onnx lacks it")
            taken = set(onnx.defs.get_schema(kind, self.opset).attributes)
        for name, value in attributes.items():
            if name not in taken:
                raise ConversionError(f"the attribute {name}")
            allowed = parameters[name].annotation if name in parameters else None
            if get_origin(allowed) is Literal and value not in get_args(allowed):
                raise ConversionError(f"{name}={value}")

    def _attribute(self, attribute: AttributeProto) -> Any:
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.GRAPH:
            return self.graph(value)
        if attribute.type in (AttributeProto.TENSOR, AttributeProto.SPARSE_TENSOR):
            return self._tensor(value)
        if attribute.name in _TYPE_ATTRIBUTES and value:
            self.dtype(value)
        return value.decode() if isinstance(value, bytes) else value

    def _tensor(self, tensor: TensorProto | onnx.SparseTensorProto) -> Tensor:
        if isinstance(tensor, onnx.SparseTensorProto):
            raise ConversionError("sparse storage")
        if tensor.data_location == TensorProto.EXTERNAL:
            raise ConversionError("external data that was not loaded")
        stored = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        dtype = (
            self.dtype(tensor.data_type)
            if stored.kind in "OcU" or tensor.data_type in HALVES
            else stored
        )
        charge(tuple(tensor.dims), dtype.itemsize)
        return constant(numpy_helper.to_array(tensor), dtype)


def _reads(node: onnx.NodeProto) -> set[str]:
    """The names that a node takes from its graph, those that its subgraphs take included."""
    names = set(node.input)
    for graph in (attribute.g for attribute in node.attribute if attribute.HasField("g")):
        inner = {value.name for value in graph.output}.union(*map(_reads, graph.node))
        own = [value.name for value in [*graph.input, *graph.initializer]]
        names |= inner.difference(own, *(step.output for step in graph.node))
    return names - {""}


def _sorted(nodes: Sequence[onnx.NodeProto]) -> list[onnx.NodeProto]:
    """Each node after those that it reads. Files should be so, but runtimes do not insist."""
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    order: dict[int, None] = {}
    entered = set()
    pending = list(range(len(nodes)))[::-1]
    while pending:
        if (at := pending[-1]) in entered:
            order[pending.pop()] = None
            continue
        entered.add(at)
        pending += {makers[name] for name in _reads(nodes[at]) if name in makers} - entered
    return [nodes[at] for at in order]
