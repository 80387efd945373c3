"""Watches an ONNX model in ONNX Runtime, where it has operators that the interpreter lacks."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from twogate._extras import require
from twogate.core import engine
from twogate.core.arrays import Array
from twogate.core.layers import cell_of, weights_of
from twogate.core.recurrent import Recurrent
from twogate.errors import FileError, InputError
from twogate.formats.contents import Contents, cause_of
from twogate.formats.feeding import Port
from twogate.formats.gates import ONNX_ORDER, to_order
from twogate.formats.onnx import cells, reader
from twogate.formats.onnx.constants import attributes
from twogate.formats.verification import onnx_session
from twogate.formats.watching import Change, Seen, Watched

_ROLES = ("X", "sequence_lens", "initial_h", "initial_c")
_FLOAT = onnx.TensorProto.FLOAT
_OURS = "twogate/"  # begins the names that are added to the graph


class Probed(Watched):
    """Its recurrent nodes are named as `read` names them."""

    def __init__(self, path: Path, data: Mapping[str, Array] | Array) -> None:
        self._runtime = require(
            "onnxruntime", "Inspecting a model with operators that twogate lacks"
        )
        self._path = path
        self._model, top = reader.parse(path)
        contents, self._outputs = Contents(), [value.name for value in self._model.graph.output]
        self._numbers: dict[str, int] = {}  # each node's place among the recurrent ones
        self._biases: dict[str, Array | None] = {}
        reachable = [node for _, node in _recurrent_nodes(self._model.graph)]
        for scope, node in top.nodes():
            if node.op_type.endswith(cells.OPERATORS):
                read = partial(cells.read_node, scope, node)
                name = contents.add(node.name or node.op_type.lower(), read)
                number = next((n for n, other in enumerate(reachable) if other is node), None)
                if name in contents.layers and number is None:
                    contents.refused[name] = "it is inside a loop; inspect it alone with --layer"
                elif name in contents.layers and number is not None:
                    self._numbers[name] = number
                    bias = cells.inputs_of(node).get("B")
                    self._biases[name] = scope.constant(bias) if bias else None
        self._layers = {name: contents.layers[name].layer for name in self._numbers}
        notes = [f"{name} is left out: {why}." for name, why in contents.refused.items()]
        if not self._layers:
            raise InputError(f"No recurrent node of {path} can be watched. {' '.join(notes)}")
        try:
            onnx.load_external_data_for_model(self._model, str(path.parent))
        except (OSError, ValueError, onnx.checker.ValidationError) as error:
            raise FileError(f"Cannot read the weights of {path}: {cause_of(error)}.") from error
        self._nodes = reachable
        self._sessions: dict[str | None, Any] = {}  # by the node whose weights are inputs
        super().__init__([_port(value) for value in top.inputs.values()], data, None)
        self.notes[:0] = notes

    def _call(self, feed: dict[str, Array], change: Change | None) -> tuple[dict[str, Array], Seen]:
        session = self._session(change[0] if change else None)
        try:
            values = session.run(None, feed | (self._weights(*change) if change else {}))
        except Exception as error:
            raise InputError(
                f"ONNX Runtime cannot run {self._path} on this data: {cause_of(error)}. "
                f"The model's inputs are {self._feeds}."
            ) from error
        outputs = {port.name: y for port, y in zip(session.get_outputs(), values, strict=True)}
        seen: Seen = []
        for name, number in self._numbers.items():
            taps = {role: outputs.get(f"{_OURS}{number}/{role}") for role in _ROLES}
            if taps["X"] is not None and taps["X"].size:
                layer = self._layers[name]
                seen.append((name, layer, _arguments(self._nodes[number], layer, taps)))
        own = {name: outputs[name] for name in self._outputs if hasattr(outputs[name], "shape")}
        return own or outputs, seen

    def _weights(
        self, name: str, layer: Recurrent, factor: Array, offset: Array
    ) -> dict[str, Array]:
        order = ONNX_ORDER[cell_of(layer).kind]
        parts = [to_order(cell_of(layer).kind, order, own) for own in weights_of(layer)[0]]
        r, second = (np.stack([own[index] for own in parts]) for index in (1, 3))
        stored = self._biases[name]  # its first half may hold another hard sigmoid's beta
        first = np.zeros_like(second) if stored is None else np.split(stored, 2, axis=1)[0]
        values = {"R": r, "B": np.hstack([first, second])}
        values |= {"factor": factor[:, None], "offset": offset[:, None]}
        return {_OURS + key: value.astype(np.float32) for key, value in values.items()}

    def _session(self, changed: str | None) -> Any:
        if changed not in self._sessions:
            model = self._with_taps() if changed is None else self._with_weights_as_inputs(changed)
            threads = 1 if self.streams else engine.num_threads()
            try:
                session = onnx_session(self._runtime, model.SerializeToString(), threads)
            except Exception as error:  # its errors have no common class
                raise FileError(
                    f"ONNX Runtime cannot load {self._path}: {cause_of(error)}. One layer can "
                    "still be inspected on its own input, with --layer."
                ) from error
            self._sessions[changed] = session
        return self._sessions[changed]

    def _copy(self) -> onnx.ModelProto:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        return model

    def _with_taps(self) -> onnx.ModelProto:
        model = self._copy()
        for number, (way, node) in enumerate(list(_recurrent_nodes(model.graph))):
            for role, source in cells.inputs_of(node).items():
                if role in _ROLES and number in self._numbers.values():
                    _export(model.graph, way, source, f"{_OURS}{number}/{role}")
        return model

    def _with_weights_as_inputs(self, name: str) -> onnx.ModelProto:
        model = self._copy()
        way, node = list(_recurrent_nodes(model.graph))[self._numbers[name]]
        graph = way[-1][1] if way else model.graph
        for key in ("R", "B", "factor", "offset"):
            model.graph.input.append(helper.make_tensor_value_info(_OURS + key, _FLOAT, None))
        node.input.extend([""] * (4 - len(node.input)))
        node.input[2:4] = [_OURS + "R", _OURS + "B"]
        place = next(index for index, other in enumerate(graph.node) if other is node) + 1
        for index, output in enumerate(node.output[:2]):  # Y, and Y_h
            if output:
                node.output[index] = raw = f"{_OURS}raw/{index}"
                steps = [
                    helper.make_node("Mul", [raw, _OURS + "factor"], [raw + "/scaled"]),
                    helper.make_node("Add", [raw + "/scaled", _OURS + "offset"], [output]),
                ]
                for step in reversed(steps):
                    graph.node.insert(place, step)
        return model


# The If nodes around a node, outermost first, each with the branch that leads to it.
_Way = tuple[tuple[onnx.NodeProto, onnx.GraphProto], ...]


def _recurrent_nodes(
    graph: onnx.GraphProto, way: _Way = ()
) -> Iterator[tuple[_Way, onnx.NodeProto]]:
    for node in graph.node:
        if node.op_type in cells.OPERATORS:
            yield way, node
        elif node.op_type == "If":
            for attribute in node.attribute:
                yield from _recurrent_nodes(attribute.g, (*way, (node, attribute.g)))


def _export(top: onnx.GraphProto, way: _Way, source: str, name: str) -> None:
    """Make a value an output of the model, which is empty when its branch is not taken."""

    def add(graph: onnx.GraphProto, output: str, make: Callable[..., onnx.NodeProto]) -> None:
        graph.node.append(make(outputs=[output]))
        graph.output.append(helper.make_tensor_value_info(output, _FLOAT, None))

    empty = numpy_helper.from_array(np.zeros(0, np.float32))
    for depth, (choice, taken) in reversed(list(enumerate(way))):
        for branch in choice.attribute:
            if branch.g is taken:
                make = partial(helper.make_node, "Cast", [source], to=_FLOAT)
            else:
                make = partial(helper.make_node, "Constant", [], value=empty)
            add(branch.g, f"{name}/{depth}/{branch.name}", make)
        source = f"{name}/{depth}"
        choice.output.append(source)
    add(top, name, partial(helper.make_node, "Cast", [source], to=_FLOAT))


def _port(value: onnx.ValueInfoProto) -> Port:
    tensor = value.type.tensor_type
    if not tensor.elem_type:
        raise InputError(f"The model's input {value.name} is no tensor. Use --layer.")
    sizes = tuple(d.dim_value if d.dim_value > 0 else d.dim_param for d in tensor.shape.dim)
    dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    return Port(value.name, dtype, sizes if tensor.HasField("shape") else None)


def _arguments(node: onnx.NodeProto, layer: Recurrent, taps: Mapping[str, Any]) -> dict[str, Any]:
    batch_first = attributes(node).get("layout", 0)
    x = taps["X"] if batch_first else taps["X"].swapaxes(0, 1)
    zeros = np.zeros((1 + layer.bidirectional, len(x), layer.hidden_size), np.float32)
    h, c = (
        zeros if taps[role] is None else taps[role].swapaxes(0, 1) if batch_first else taps[role]
        for role in ("initial_h", "initial_c")
    )
    return {"x": x, "h0": (h, c) if node.op_type == "LSTM" else h, "lengths": taps["sequence_lens"]}
