"""An ONNX file, or one of its nodes, run in ONNX Runtime to check twogate's reading of it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.formats.limits import Budget, read_whole
from twogate.formats.onnx.constants import Scope, attributes, load_external_data
from twogate.formats.onnx.inlining import inlined
from twogate.formats.originals import NotRunError, Original, runtime_name
from twogate.graph.model import Graph

_HALVES = "it computes in 16 bits"


def _session(model: onnx.ModelProto) -> tuple[str, Any]:
    """Without the runtime's rewrites, some of which round differently."""
    runtime = require("onnxruntime", "Running it")
    options = runtime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    content, providers = model.SerializeToString(), ["CPUExecutionProvider"]
    try:
        return runtime_name(runtime), runtime.InferenceSession(content, options, providers)
    except Exception as error:  # its errors have no common class
        cause = " ".join(str(error).rpartition(" : ")[2].split())[-120:]
        raise NotRunError(f"{runtime_name(runtime)} cannot open it ({cause})") from error


def _whole(path: Path) -> onnx.ModelProto:
    """The file itself, or else with the external data that the runtime is not left to look for."""
    model, budget = onnx.load_model_from_string(read_whole(path)), Budget(path)
    flat = inlined(model, budget)
    loaded = load_external_data(flat, budget)
    return model if loaded is flat else loaded


def _dtype(value: onnx.ValueInfoProto) -> np.dtype[Any]:
    return helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type)


def of_graph(path: Path, graph: Graph) -> Original:
    model = _whole(path)
    name, session = _session(model)
    declared = {value.name: value for value in model.graph.input}
    ports = [declared[port] for port in graph._source.inputs]

    def run(inputs: list[Array]) -> list[Array]:
        feed = {port.name: x.astype(_dtype(port)) for port, x in zip(ports, inputs, strict=True)}
        return list(session.run(None, feed))

    excuses = {
        _HALVES: any("widened" in note for note in graph._source.notes),
        "it rounds its numbers to a few levels": any(
            "Quantize" in node.op_type for node in model.graph.node
        ),
    }
    return Original(name, run, excuse=next((text for text, so in excuses.items() if so), ""))


def of_chain(path: Path, source: str, time_major: bool, axes: Sequence[str]) -> Original:
    """`axes` name those of the output. Its states are zero, and its rows are whole."""
    model = _whole(path)
    name, session = _session(model)
    declared = {value.name: value for value in model.graph.input}
    fixed = [size.dim_value or None for size in declared[source].type.tensor_type.shape.dim[:2]]
    batch, time = (fixed[::-1] if time_major else fixed) or (None, None)

    def run(inputs: list[Array]) -> list[Array]:
        (x,), feed = inputs, {}
        for port in session.get_inputs():
            dtype = _dtype(declared[port.name])
            shape = [size if isinstance(size, int) else len(x) for size in port.shape]
            feed[port.name] = np.full(shape, x.shape[1] * (dtype.kind == "i"), dtype)
        feed[source] = (x.swapaxes(0, 1) if time_major else x).astype(feed[source].dtype)
        y = session.run(None, feed)[0].transpose(order)
        return [y.reshape(*y.shape[: 1 + ("time" in axes)], -1)]

    order = [axes.index(axis) for axis in ("batch", "time", "D", "H", "F") if axis in axes]
    narrow = any(v.type.tensor_type.elem_type == TensorProto.FLOAT16 for v in model.graph.output)
    return Original(name, run, batch, time, excuse=_HALVES * narrow)


def of_node(scope: Scope, node: onnx.NodeProto, weights: dict[str, Array]) -> Original:
    """The node alone, time first, from a zero state. `weights` are W, R and perhaps B."""
    alone = helper.make_node(node.op_type, ["X", *weights], ["Y"])
    alone.attribute.extend(a for a in node.attribute if a.name != "layout")
    if "hidden_size" not in attributes(node):
        alone.attribute.append(helper.make_attribute("hidden_size", weights["R"].shape[-1]))
    x, y = (helper.make_tensor_value_info(end, TensorProto.FLOAT, None) for end in "XY")
    tensors = [numpy_helper.from_array(a.astype(np.float32), role) for role, a in weights.items()]
    graph = helper.make_graph([alone], "alone", [x], [y], tensors)
    opsets = [helper.make_opsetid("", scope.opset)]
    name, session = _session(helper.make_model(graph, ir_version=8, opset_imports=opsets))

    def run(inputs: list[Array]) -> list[Array]:
        (y,) = session.run(None, {"X": inputs[0].swapaxes(0, 1)})
        return [y.transpose(2, 0, 1, 3).reshape(*inputs[0].shape[:2], -1)]

    return Original(name, run)
