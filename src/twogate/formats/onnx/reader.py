"""An ONNX file: its recurrent nodes wherever they are, and the whole as a chain or a graph."""

from functools import partial
from pathlib import Path

import onnx

from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats.contents import Contents
from twogate.formats.limits import Budget, read_whole
from twogate.formats.onnx import cells, chains
from twogate.formats.onnx.constants import Scope, inlined
from twogate.graph.source import Source


def opset_of(model: onnx.ModelProto) -> int:
    opsets = [entry.version for entry in model.opset_import if entry.domain in ("", "ai.onnx")]
    if not model.HasField("graph") or not opsets:
        raise ValueError("it has no graph, or no version of the operators")
    return int(opsets[0])


def parse(path: Path) -> tuple[onnx.ModelProto, Scope]:
    """The model with its functions inlined, and its outermost graph."""
    model = onnx.load_model_from_string(read_whole(path))  # external data is read when needed
    opset, budget = opset_of(model), Budget(path)
    model = inlined(model, budget)
    return model, Scope(model.graph, opset, budget)


def read(path: Path) -> Contents:
    model, top = parse(path)
    contents, layers = layers_of(top)

    def whole() -> Chain:
        if not layers:
            raise ConversionError("it has no GRU, LSTM or RNN node")
        return chains.build(top, layers, contents)

    def source() -> Source:
        from twogate.formats.onnx.source import OnnxSource

        return OnnxSource(model, Budget(path))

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
