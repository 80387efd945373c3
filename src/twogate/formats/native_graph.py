"""A graph in our own format: its ONNX operators as JSON, and its weights as named tensors."""

import hashlib
import json
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper, serialization

from twogate.errors import ConversionError
from twogate.formats import native
from twogate.formats.contents import Contents
from twogate.formats.limits import Budget
from twogate.formats.native import Json, Tensors
from twogate.formats.onnx import reader
from twogate.formats.onnx.constants import Scope
from twogate.formats.onnx.source import OnnxSource
from twogate.graph.model import Graph

_JSON = serialization.registry.get("json")
_CONSTANT = "constants/"  # begins the name of a fixed input's tensor
_MOST_INLINE = 8  # whole numbers, such as axes and shapes, that stay with their operator


def model_of(graph: Graph) -> onnx.ModelProto:
    """A copy of a graph's operators."""
    if not isinstance(graph._source, OnnxSource):
        raise ConversionError("This graph was not read from operators, so it cannot be saved.")
    model = onnx.ModelProto()
    model.CopyFrom(graph._source.model)
    return model


def to_bytes(graph: Graph) -> bytes:
    model = model_of(graph)
    shapes, constants, states = graph._options()
    tensors = {_CONSTANT + name: value for name, value in constants.items()}
    for name, tensor in _tensors(model.graph):
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if dtype.isbuiltin != 1 or dtype.kind not in "fiub":
            continue
        array = numpy_helper.to_array(tensor)
        if dtype.kind == "f" or array.size > _MOST_INLINE:
            while name in tensors or name in ("", "__metadata__"):
                name += "_"
            tensors[name] = np.array(array, order="C")
            stub = onnx.TensorProto(name=tensor.name, data_location=onnx.TensorProto.EXTERNAL)
            stub.external_data.add(key="tensor", value=name)
            tensor.CopyFrom(stub)
    description: Json = {
        "format_version": native.FORMAT_VERSION,
        "type": "graph",
        "shapes": shapes,
        "constants": list(constants),
        "states": states,
        "notes": graph._source.notes,
        "onnx": json.loads(_JSON.serialize_proto(model)),
    }
    description["sha256"] = _digest(description, tensors)
    return safetensors.numpy.save(tensors, {native.METADATA_KEY: json.dumps(description)})


def read(description: Json, tensors: Tensors, path: Path) -> Contents:
    """Undo `to_bytes`. A damaged description raises ValueError, TypeError or LookupError."""
    if description.pop("sha256") != _digest(description, tensors):
        raise ValueError("its checksum does not fit its content")
    model = _JSON.deserialize_proto(json.dumps(description["onnx"]), onnx.ModelProto())
    constants = {name: tensors.pop(_CONSTANT + name) for name in description["constants"]}
    for _, tensor in _tensors(model.graph):
        if tensor.data_location:
            array = tensors.pop(tensor.external_data[0].value)
            tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    if tensors:
        raise ValueError(f"no operator uses the tensor {min(tensors)}")

    def source() -> OnnxSource:
        built = OnnxSource(model, Budget(path))
        built.notes = [str(note) for note in description["notes"]]
        return built

    contents, _ = reader.layers_of(Scope(model.graph, reader.opset_of(model), Budget(path)))
    contents.source, contents.obstacle = source, "it is a graph"
    contents.chosen = {key: description[key] for key in ("shapes", "states")}
    contents.chosen["constants"] = constants
    return contents


def _digest(description: Json, tensors: Tensors) -> str:
    """An operator's lost attribute would pass for its default, so all of the file is covered."""
    layout = {name: [array.dtype.name, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([description, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()


def _tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    """Initialisers and the values of nodes, in subgraphs too, each with a name."""
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield "".join(node.output[:1]), attribute.t
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from _tensors(inner)
