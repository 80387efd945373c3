"""A graph in our own format: its ONNX operators, compressed, and its weights as named tensors."""

import hashlib
import json
import zlib
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import safetensors.numpy
from onnx import helper, numpy_helper

from twogate.core.arrays import Array
from twogate.core.layers import narrowed
from twogate.core.narrow import PRECISIONS, NarrowMatrix
from twogate.errors import ConversionError
from twogate.formats.contents import Contents
from twogate.formats.limits import Budget, most_unpacked
from twogate.formats.onnx import reader
from twogate.formats.onnx.constants import Scope, tensors_in
from twogate.formats.onnx.narrow import NarrowSource, Weight, widened
from twogate.formats.onnx.source import OnnxSource
from twogate.formats.safetensors import model_file
from twogate.formats.safetensors.model_file import Json, Tensors
from twogate.graph.model import Graph
from twogate.graph.source import Source

_OPERATORS = "operators"  # the array of bytes that holds them
_CONSTANT = "constants/"  # begins the name of a fixed input's tensor
_MOST_INLINE = 8  # numbers, such as axes and scalars, that stay with their operator


def model_of(graph: Graph) -> onnx.ModelProto:
    """A copy of a graph's operators. Those of a narrow graph lack their matrices."""
    if not isinstance(graph._source, OnnxSource | NarrowSource):
        raise ConversionError("This graph was not read from operators, so it cannot be saved.")
    model = onnx.ModelProto()
    model.CopyFrom(graph._source.model)
    return model


def to_bytes(graph: Graph) -> bytes:
    model = model_of(graph)
    shapes, constants, states = graph._options()
    tensors = {_CONSTANT + name: value for name, value in constants.items()}
    source = graph._source
    weights = source.weights if isinstance(source, NarrowSource) else {}

    def keep(tensor: onnx.TensorProto, key: str, name: str, array: Array) -> None:
        while name in tensors or name in ("", "__metadata__", _OPERATORS):
            name += "_"
        tensors[name] = np.array(array, order="C")
        tensor.data_location = onnx.TensorProto.EXTERNAL
        tensor.external_data.add(key=key, value=name)

    for at, (name, tensor) in enumerate(tensors_in(model.graph)):
        if at in weights:
            values, scales = weights[at].matrix().stored()
            keep(tensor, "tensor", name, values)
            tensor.external_data.add(key="rows", value=json.dumps(weights[at].axes))
            if scales is not None:
                keep(tensor, "scales", f"{name}.scales", scales)
            continue
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if dtype.isbuiltin != 1 or dtype.kind not in "fiub":
            continue
        array = numpy_helper.to_array(tensor)
        if array.size > _MOST_INLINE:
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name))
            keep(tensor, "tensor", name, array)
    tensors[_OPERATORS] = np.frombuffer(zlib.compress(model.SerializeToString()), np.uint8)
    description: Json = {
        "format_version": model_file.FORMAT_VERSION,
        "type": "graph",
        "shapes": shapes,
        "constants": list(constants),
        "states": states,
        "notes": graph._source.notes,
    }
    description |= {"precision": source.precision} if source.precision else {}
    description["sha256"] = _digest(description, tensors)
    return safetensors.numpy.save(tensors, {model_file.METADATA_KEY: json.dumps(description)})


def read(description: Json, tensors: Tensors, path: Path) -> Contents:
    """Undo `to_bytes`. A damaged description raises ValueError, TypeError or LookupError."""
    if description.pop("sha256") != _digest(description, tensors):
        raise ValueError("its checksum does not fit its content")
    model = _operators(tensors.pop(_OPERATORS).tobytes())
    constants = {name: tensors.pop(_CONSTANT + name) for name in description["constants"]}
    precision: Any = description.get("precision")
    weights = {}
    for at, (_, tensor) in enumerate(tensors_in(model.graph)):
        named = {entry.key: entry.value for entry in tensor.external_data}
        if "rows" in named:
            arrays = (tensors.pop(named[key]) for key in ("tensor", "scales") if key in named)
            weights[at] = Weight(NarrowMatrix(precision, *arrays), json.loads(named["rows"]))
            tensor.CopyFrom(onnx.TensorProto(name=tensor.name, dims=tensor.dims))
        elif tensor.data_location:
            tensor.CopyFrom(numpy_helper.from_array(tensors.pop(named["tensor"]), tensor.name))
    if tensors:
        raise ValueError(f"no operator uses the tensor {min(tensors)}")

    if precision not in (*PRECISIONS, *[None] * (not weights)):
        raise ValueError(f"it has the unknown precision {precision!r}")

    def source() -> Source:
        built = (
            NarrowSource(model, weights, precision)
            if precision
            else OnnxSource(model, Budget(path))
        )
        built.notes = [str(note) for note in description["notes"]]
        return built

    whole = widened(model, weights) if weights else model
    contents, _ = reader.layers_of(Scope(whole.graph, reader.opset_of(model), Budget(path)))
    for name, found in contents.layers.items():
        contents.layers[name] = replace(found, layer=narrowed(found.layer, precision))
    contents.source, contents.obstacle, contents.ours = source, "it is a graph", True
    contents.chosen = {key: description[key] for key in ("shapes", "states")}
    contents.chosen["constants"] = constants
    return contents


def _operators(packed: bytes) -> onnx.ModelProto:
    unpacker, limit = zlib.decompressobj(), most_unpacked(len(packed))
    content = unpacker.decompress(packed, limit)
    if not unpacker.eof:
        raise ValueError(f"its operators are cut short, or unpack to over {limit:,} bytes")
    return onnx.load_model_from_string(content)


def _digest(description: Json, tensors: Tensors) -> str:
    """An operator's lost attribute would pass for its default, so all of the file is covered."""
    layout = {name: [array.dtype.name, array.shape] for name, array in tensors.items()}
    digest = hashlib.sha256(json.dumps([description, layout], sort_keys=True).encode())
    for name in sorted(tensors):
        digest.update(tensors[name].tobytes())
    return digest.hexdigest()
