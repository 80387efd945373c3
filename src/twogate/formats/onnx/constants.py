"""The values that an ONNX graph fixes: initialisers, external data and constant expressions."""

import math
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from twogate.core.arrays import Array
from twogate.errors import ConversionError, FileError
from twogate.formats.limits import Budget

# Operators without loops or chance, whose output's size is known before they run.
_FOLDED = {
    *("Identity", "Cast", "CastLike", "Reshape", "Flatten", "Squeeze", "Unsqueeze", "Transpose"),
    *("Slice", "Split", "Concat", "Gather", "Pad", "Expand", "Tile", "ConstantOfShape", "Shape"),
    *("Add", "Sub", "Mul", "Div", "Neg", "Sqrt", "ReduceL2", "DequantizeLinear", "QuantizeLinear"),
}


class NotConstantError(ConversionError):
    """A value depends on the model's inputs, or on an operator that is not evaluated."""


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def is_standard(node: onnx.NodeProto) -> bool:
    return node.domain in ("", "ai.onnx")


def nodes_in(nodes: Iterable[onnx.NodeProto]) -> Iterator[onnx.NodeProto]:
    """Each node, followed by those of its subgraphs."""
    for node in nodes:
        yield node
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from nodes_in(graph.node)


def tensors_in(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Initialisers and the values of nodes, in subgraphs too, each with a name."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield "".join(node.output[:1]), attribute.t
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from tensors_in(inner)


class Scope:
    """A graph, which also sees the values of the graphs around it."""

    def __init__(
        self, graph: onnx.GraphProto, opset: int, budget: Budget, outer: "Scope | None" = None
    ) -> None:
        self.graph, self.opset, self._budget, self._outer = graph, opset, budget, outer
        self.producers = {name: node for node in graph.node for name in node.output if name}
        self._initialisers = {tensor.name: tensor for tensor in graph.initializer}
        self.inputs = {v.name: v for v in graph.input if v.name not in self._initialisers}
        self._values: dict[str, Array | NotConstantError] = {}

    def nodes(self) -> Iterator[tuple["Scope", onnx.NodeProto]]:
        """Every node, those of subgraphs too."""
        for node in self.graph.node:
            yield self, node
            for scope in self.subscopes(node):
                yield from scope.nodes()

    def subscopes(self, node: onnx.NodeProto) -> Iterator["Scope"]:
        for attribute in node.attribute:
            for graph in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield Scope(graph, self.opset, self._budget, self)

    def makers(
        self, name: str, through: Mapping[str, slice] | None = None
    ) -> Iterator[tuple["Scope", str]]:
        """The stored values and inputs whose numbers, not just shapes, a value is made of.

        With `through`, only those operators' inputs are followed, and any other's result is given.
        """
        pending, seen = [(self, name)], set()
        while pending:
            scope, name = pending.pop()
            while scope._outer and not scope._defines(name):
                scope = scope._outer
            if (id(scope.graph), name) in seen:
                continue
            seen.add((id(scope.graph), name))
            node = scope.producers.get(name)
            if (
                node is None
                or node.op_type in ("Constant", "ConstantOfShape")
                or (through and node.op_type not in through)
            ):
                yield scope, name
            elif node.op_type not in ("Shape", "Size"):
                used = node.input[
                    (through or {"CastLike": slice(1)}).get(node.op_type, slice(None))
                ]
                pending += [(scope, source) for source in used if source]
                pending += [(s, y.name) for s in scope.subscopes(node) for y in s.graph.output]

    def _defines(self, name: str) -> bool:
        return name in self.producers or name in self._initialisers or name in self.inputs

    def constant(self, name: str) -> Array | None:
        try:
            return self.value(name)
        except (NotConstantError, RecursionError):
            return None

    def value(self, name: str) -> Array:
        if name not in self._values:
            try:
                self._values[name] = self._find(name)
            except NotConstantError as error:
                self._values[name] = error
        if isinstance(value := self._values[name], NotConstantError):
            raise value
        return value

    def _find(self, name: str) -> Array:
        if name in self._initialisers:
            return self._decode(self._initialisers[name])
        if name in self.producers:
            return self._evaluate(self.producers[name], name)
        if name in self.inputs:
            raise NotConstantError(f"the graph's input {name}")
        if self._outer is None:
            raise ValueError(f"nothing in it defines {name!r}")
        return self._outer.value(name)

    def _evaluate(self, node: onnx.NodeProto, name: str) -> Array:
        if node.op_type == "Constant" and not node.attribute[0].HasField("sparse_tensor"):
            (value,) = attributes(node).values()
            if isinstance(value, onnx.TensorProto):
                return self._decode(value)
            return np.array(value, np.float32 if "float" in node.attribute[0].name else None)
        if node.op_type not in _FOLDED or not is_standard(node):
            raise NotConstantError(f"a {node.op_type} node")
        if any(attribute.t.data_location for attribute in node.attribute):
            raise NotConstantError(f"a {node.op_type} node with external data")
        inputs = {source: self.value(source) for source in node.input if source}
        self._spend_on_outputs(node, inputs)
        from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

        sources = [onnx.ValueInfoProto(name=source) for source in inputs]
        graph = helper.make_graph([node], "constant", sources, [onnx.ValueInfoProto(name=name)])
        # The evaluator's quantisation starts at version 19, which only added types.
        opset = max(self.opset, 19) if node.op_type.endswith("Linear") else self.opset
        with np.errstate(all="ignore"):
            (result,) = ReferenceEvaluator(graph, opsets={"": opset}).run(None, inputs)
        return np.asarray(result)

    def _spend_on_outputs(self, node: onnx.NodeProto, inputs: dict[str, Array]) -> None:
        types = {
            name: helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
            for name, a in inputs.items()
        }
        data = {name: numpy_helper.from_array(a) for name, a in inputs.items() if a.size <= 64}
        schema = onnx.defs.get_schema(node.op_type, self.opset)
        outputs = onnx.shape_inference.infer_node_outputs(schema, node, types, data)
        for name in filter(None, node.output):
            tensor = outputs[name].tensor_type
            sizes = tensor.shape.dim
            if not tensor.HasField("shape") or not all(s.HasField("dim_value") for s in sizes):
                raise NotConstantError(f"a {node.op_type} node of unknown size")
            itemsize = helper.tensor_dtype_to_np_dtype(tensor.elem_type).itemsize
            self._budget.spend(name, [size.dim_value for size in sizes], itemsize)

    def _decode(self, tensor: onnx.TensorProto) -> Array:
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            self._budget.spend(tensor.name, tensor.dims, dtype.itemsize)
            return numpy_helper.to_array(tensor)
        return numpy_helper.to_array(_with_data(tensor, self._budget))


def load_external_data(model: onnx.ModelProto, budget: Budget) -> onnx.ModelProto:
    """The model, or if it keeps weights in other files, a copy that holds them."""
    if not any(tensor.data_location for tensor in _tensors(model.graph)):
        return model
    whole = onnx.ModelProto()
    whole.CopyFrom(model)
    for tensor in _tensors(whole.graph):
        if tensor.data_location:
            tensor.CopyFrom(_with_data(tensor, budget))
    return whole


def _tensors(graph: onnx.GraphProto) -> Iterator[onnx.TensorProto]:
    yield from graph.initializer
    for node in nodes_in(graph.node):
        for attribute in node.attribute:
            yield attribute.t
            yield from attribute.g.initializer


def _with_data(tensor: onnx.TensorProto, budget: Budget) -> onnx.TensorProto:
    entries = {entry.key: entry.value for entry in tensor.external_data}
    file = _external_file(budget.path, entries["location"])
    size = math.prod(tensor.dims) * helper.tensor_dtype_to_np_dtype(tensor.data_type).itemsize
    if onnx.TensorProto.DataType.Name(tensor.data_type) in ("INT4", "UINT4", "FLOAT4E2M1"):
        size = (size + 1) // 2
    offset = int(entries.get("offset", 0))
    if not 0 <= offset <= offset + size <= file.stat().st_size:
        raise ValueError(f"{file.name} is too short for {tensor.name}")
    if int(entries.get("length", size)) != size:
        raise ValueError(f"the length of {tensor.name} does not fit its shape")
    budget.add_file(size)
    budget.spend(tensor.name, [size])
    with file.open("rb") as stream:
        stream.seek(offset)
        return onnx.TensorProto(
            name=tensor.name,
            dims=tensor.dims,
            data_type=tensor.data_type,
            raw_data=stream.read(size),
        )


def _external_file(model: Path, location: str) -> Path:
    file = (model.parent / location).resolve()
    if not file.is_relative_to(model.parent.resolve()):
        raise FileError(
            f"{model} keeps weights in {location!r}, which is outside its own folder and is "
            "not read. Save the model with its data beside it."
        )
    if not file.is_file():
        raise FileError(
            f"{model} keeps weights in {location!r}, which is missing. Put it beside it."
        )
    return file
