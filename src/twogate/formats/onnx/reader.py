"""An ONNX file: its recurrent nodes wherever they are, and the whole as a chain or a graph."""

from functools import partial
from pathlib import Path

import onnx

from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats.contents import Contents
from twogate.formats.limits import Budget, read_whole
from twogate.formats.onnx import cells, chains, originals
from twogate.formats.onnx.constants import Scope, nodes_in
from twogate.formats.onnx.inlining import inlined, other_opset, standard_opset, uninlined
from twogate.formats.originals import Original
from twogate.graph.model import Graph
from twogate.graph.source import Source


def opset_of(model: onnx.ModelProto) -> int:
    if not model.HasField("graph") or (opset := standard_opset(model)) is None:
        raise ValueError("it has no graph, or no version of the operators")
    return opset


def parse(path: Path) -> tuple[onnx.ModelProto, Scope]:
    """The model with its functions inlined, and its outermost graph."""
    budget = Budget(path)  # external data is read when needed
    model = inlined(onnx.load_model_from_string(read_whole(path)), budget)
    return model, Scope(model.graph, opset_of(model), budget)


def read(path: Path) -> Contents:
    model, top = parse(path)
    contents, layers = layers_of(top)
    for function in uninlined(model):
        for node in nodes_in(function.node):
            if node.op_type.endswith(cells.OPERATORS):
                name = f"{function.name}.{node.name or node.op_type.lower()}"
                contents.refused[name] = f"it is in {other_opset(function, top.opset)}"
    axes: list[str] = []  # of the file's own output, if it is a chain

    def whole() -> Chain:
        if not layers:
            raise ConversionError("it has no GRU, LSTM or RNN node")
        chain, axes[:] = chains.build(top, layers, contents)
        return chain

    def original(read: object) -> Original:
        if isinstance(read, Graph):
            return originals.of_graph(path, read)
        return originals.of_chain(path, contents.inputs[0], contents.time_major, axes)

    def source() -> Source:
        from twogate.formats.onnx.source import OnnxSource

        return OnnxSource(model, Budget(path))

    contents.original = original
    contents.set_model(whole, source)
    return contents


def layers_of(top: Scope) -> tuple[Contents, dict[str, Recurrent]]:
    """The recurrent nodes; and each one's layer, under the names of the node's outputs."""
    contents = Contents()
    layers: dict[str, Recurrent] = {}
    loops = []
    for scope, node in top.nodes():
        if node.op_type.endswith(cells.OPERATORS):
            name = contents.add(
                node.name or node.op_type.lower(), partial(cells.read_node, scope, node)
            )
            if name in contents.layers:
                layers |= dict.fromkeys(node.output, contents.layers[name].layer)
        elif node.op_type in ("Loop", "Scan"):
            inside = {n.op_type for body in scope.subscopes(node) for _, n in body.nodes()}
            if inside & {"MatMul", "Gemm"} and not inside & set(cells.OPERATORS):
                loops.append(node)
    for node in loops:
        contents.refused[node.name or node.op_type] = (
            f"its cell is spelled out as separate operators in a {node.op_type}, with no GRU, "
            "LSTM or RNN node; load it whole, or read the Keras or PyTorch file that it came from"
        )
    return contents, layers
