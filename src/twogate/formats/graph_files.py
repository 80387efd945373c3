"""Writing a graph in our own format or as ONNX, and running the result against the interpreter."""

import tempfile
from pathlib import Path

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from twogate._extras import require
from twogate.errors import ConversionError, MissingExtraError
from twogate.formats import reading
from twogate.formats.checks import Check, GraphRun, graph_trial
from twogate.formats.contents import cause_of
from twogate.formats.onnx.constants import attributes
from twogate.formats.onnx.narrow import NarrowSource, widened
from twogate.formats.onnx.source import STATEFUL, OnnxSource
from twogate.formats.safetensors import graphs
from twogate.formats.verification import compared, onnx_session
from twogate.graph.model import Graph
from twogate.graph.primitives import Loop
from twogate.graph.tensor import compact


def to_bytes(graph: Graph, target: str) -> bytes:
    """The file for any target but C."""
    if target == "twogate":
        return graphs.to_bytes(graph)
    if target != "ONNX":
        raise ConversionError(
            f"Cannot convert exactly to {target}: this model is a graph, not a chain of layers. "
            "These can run it: twogate (.safetensors), ONNX (.onnx), C (.c). Or take one recurrent "
            "layer with --layer."
        )
    model = graphs.model_of(graph)
    if isinstance(source := graph._source, NarrowSource):
        if source.precision != "float16":
            raise ConversionError(
                f"Cannot convert exactly to ONNX: {source.precision} rounds each product's inputs "
                "too. These can run it: twogate (.safetensors), C (.c). Or convert the original."
            )
        model = widened(model, source.weights)
    shapes = dict(graph._shapes)
    if shapes and not graph._failure:  # the states' sizes follow from them
        shapes |= {name: graph.inputs[name] for name in graph.states}
    for value in list(model.graph.input):
        tensor = value.type.tensor_type
        if value.name in graph._constants:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            fixed = numpy_helper.from_array(graph._constants[value.name].astype(dtype))
            model.graph.node.insert(0, helper.make_node("Constant", [], [value.name], value=fixed))
            model.graph.input.remove(value)
        elif value.name in shapes:
            value.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shapes[value.name]))
    return bytes(model.SerializeToString())


def with_state_ports(graph: Graph) -> Graph:
    """The graph with an input and an output for each state of its stateful layers."""
    model, left, states = graphs.model_of(graph), set(graph._source.stateful), graph.states
    if graph._source.precision:
        raise ConversionError("A quantized graph takes no --stateful. Convert the original.")
    size = model.graph.input[0].type.tensor_type.shape.dim[0]
    for node in [node for node in model.graph.node if node.name in left]:
        left.remove(node.name)
        settings = attributes(node)
        directions = 1 + (settings.get("direction") == b"bidirectional")
        shape = directions, size.dim_value or size.dim_param, settings["hidden_size"]
        node.input.extend([""] * (5 - len(node.input)))
        for letter, final in zip("hc", node.output[1:], strict=False):
            start, end = f"{node.name}_{letter}0", f"{node.name}_{letter}n"
            node.input.append(start)
            model.graph.node.append(helper.make_node("Identity", [final], [end]))
            model.graph.input.append(helper.make_tensor_value_info(start, TensorProto.FLOAT, shape))
            model.graph.output.append(helper.make_tensor_value_info(end, TensorProto.FLOAT, shape))
            states[start] = end
    if left:
        raise ConversionError(
            f"Cannot give the state of {min(left)} an input in ONNX, as that layer is masked. "
            "These carry it: twogate (.safetensors), C (.c)."
        )
    del model.metadata_props[[entry.key for entry in model.metadata_props].index(STATEFUL)]
    return Graph(OnnxSource(model), graph._shapes, graph._constants, states)


def verify(graph: Graph, content: bytes, target: str) -> Check:
    """Raise ConversionError unless the file agrees with `graph`, or cannot be run here."""
    if not graph._programs:
        return Check(None, reason="no size was found that it runs at; give one with --shape")
    if target == "twogate":
        return _compared(graph, "twogate", _reloaded(content))
    try:
        runtime = require("onnxruntime", "Checking it")
    except MissingExtraError as error:
        return Check(None, reason=str(error).rstrip("."))
    name = f"{runtime.__name__} {runtime.__version__}"
    if any("widened" in note for note in graph._source.notes):
        return Check(None, reason=f"it keeps its narrow numbers, which {name} does not widen")
    try:
        session = onnx_session(runtime, content)
        return _compared(graph, name, lambda feed: session.run(None, feed))
    except ConversionError:
        raise
    except Exception as error:  # its errors have no common class
        raise ConversionError(
            f"{name} cannot run the result ({cause_of(error)}). Nothing was written."
        ) from error


def _reloaded(content: bytes) -> GraphRun:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_bytes(content)
        contents = reading.read(path)
        assert contents.source is not None
        return Graph(contents.source(), **contents.chosen)._run


def _compared(graph: Graph, name: str, run: GraphRun) -> Check:
    pairs, steps = graph_trial(graph, run)
    return Check(name, compared(name, pairs), steps)


def check_float32(graph: Graph) -> None:
    """Refuse weights that C would round."""
    programs, arrays = (
        graph._programs[:1],
        [a for x in graph.layers for a in x.state_dict().values()],
    )
    for program in programs:  # which grows by the bodies of loops
        arrays += map(compact, program.constants.values())
        programs += (n.primitive.body for n in program.nodes if isinstance(n.primitive, Loop))
    wide = (array for array in arrays if array.dtype == np.float64)
    with np.errstate(over="ignore"):
        if not all(np.array_equal(a, a.astype(np.float32), equal_nan=True) for a in wide):
            raise ConversionError(
                "Cannot convert exactly to C: its weights are float64, and C would round them to "
                "float32; pass float32=True or --float32 to allow that."
            )
