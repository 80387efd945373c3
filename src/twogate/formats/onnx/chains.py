"""An ONNX graph as a chain, where one path of known nodes leads from its input to its output."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Dense, Embedding, Stage
from twogate.core.time_stages import Last, Recurrence
from twogate.errors import ConversionError
from twogate.formats.containers import real_weights
from twogate.formats.contents import Contents
from twogate.formats.onnx.cells import OPERATORS, decimal, inputs_of
from twogate.formats.onnx.constants import Scope, attributes, is_standard

# ONNX's operator for each function of an activation stage.
ACTIVATION_OPERATORS = {
    "tanh": "Tanh",
    "relu": "Relu",
    "sigmoid": "Sigmoid",
    "softmax": "Softmax",
    "log_softmax": "LogSoftmax",
    "elu": "Elu",
    "softplus": "Softplus",
    "leaky_relu": "LeakyRelu",
    "hard_sigmoid": "HardSigmoid",
}
_FUNCTION_OF = {operator: function for function, operator in ACTIVATION_OPERATORS.items()}
_HALVES = (onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16)
_SHAPING = ("Identity", "Transpose", "Squeeze", "Reshape", "Gather")
_KNOWN = {*OPERATORS, *_FUNCTION_OF, *_SHAPING, "MatMul", "Gemm", "Add"}
_ATTRIBUTES = {"perm", "axes", "axis", "allowzero", "alpha", "beta", "transA", "transB"}
_MOVING = (*_SHAPING, "Unsqueeze", "Slice", "Split", "Expand", "Cast")  # these change no value


def _in_the_way(node: onnx.NodeProto) -> ConversionError:
    return ConversionError(f"a chain has no stage for its {node.op_type} node {node.name}".strip())


def build(
    scope: Scope, layers: Mapping[str, Recurrent], contents: Contents
) -> tuple[Chain, list[str]]:
    """The chain, and the roles of the axes of the file's own output.

    `layers` has each recurrent node's layer under the names of the node's outputs.
    """
    first, *others = (value.name for value in scope.graph.output)
    path: list[tuple[onnx.NodeProto, str]] = []
    name = first
    while node := scope.producers.get(name):
        if node.op_type not in _KNOWN or not is_standard(node) or len(path) > len(scope.producers):
            raise _in_the_way(node)
        if node.op_type not in OPERATORS and not attributes(node).keys() <= _ATTRIBUTES:
            raise _in_the_way(node)
        path.append((node, name))
        data = node.input[:1] if node.op_type in (*OPERATORS, "Reshape") else node.input
        variable = [source for source in data if source and scope.constant(source) is None]
        if len(variable) != 1:
            raise _in_the_way(node)
        name = variable[0]
    states = {state for node, _ in path if node.op_type in OPERATORS for state in node.output[1:]}
    for other in others:
        if not _origins(scope, other, "Concat") <= states:
            raise ConversionError(f"a chain has one output, and it has {other} beside {first}")
    follower = _Follower(scope, name)
    for node, output in reversed(path):
        if node.op_type in OPERATORS:
            follower.add_recurrent(node, output, layers[output])
        else:
            follower.add(node)
    if "time" not in follower.roles.values():
        raise ConversionError(f"its output {first} does not come from a recurrent node")
    notes = contents.notes
    axes = [follower.roles.get(axis, axis) for axis in follower.axes]
    if follower.roles["0"] == "time" or axes not in (["batch", "time", "F"], ["batch", "F"]):
        notes.append("the chain takes and gives (batch, time, features), unlike the file's graph")
    if follower.optional:
        inputs = ", ".join(sorted(follower.optional))
        notes.append(f"the chain starts from a zero state, and does without the inputs {inputs}")
    if scope.graph.output[0].type.tensor_type.elem_type in _HALVES:
        notes.append("its 16-bit numbers are widened, and all is computed in float32")
    chain = Chain(follower.stages)
    contents.inputs = list(dict.fromkeys([name, *scope.inputs]))
    contents.time_major = follower.roles["0"] == "time"
    chain._steps = max(follower.sizes.get("0" if contents.time_major else "1", 0), 0) or None
    return chain, axes


def _origins(scope: Scope, name: str, *joins: str) -> set[str]:
    """The values that `name` merely rearranges."""
    pending, seen, origins = [name], set(), set()
    while pending:
        node = scope.producers.get(name := pending.pop())
        if node is None or node.op_type not in (*_MOVING, *joins) or not is_standard(node):
            origins.add(name)
        elif name not in seen:
            seen.add(name)
            pending += node.input if node.op_type in joins else node.input[:1]
    return origins


class _Follower:
    """Tracks the axes: "0" and "1" of the input, then Features, or Directions and Hidden units."""

    def __init__(self, scope: Scope, source: str) -> None:
        self._scope, self._source = scope, source
        self.optional: set[str] = set()  # the inputs for states and lengths
        tensor = scope.inputs[source].type.tensor_type
        self._tokens = tensor.elem_type in (onnx.TensorProto.INT32, onnx.TensorProto.INT64)
        self.axes = ["0", "1"] if self._tokens else ["0", "1", "F"]
        if tensor.HasField("shape") and len(tensor.shape.dim) != len(self.axes):
            raise ConversionError(f"its input {source} is not a batch of sequences")
        self.sizes = {str(n): size.dim_value for n, size in enumerate(tensor.shape.dim[:2])}
        self.roles: dict[str, str] = {}  # which of "0" and "1" is time, and which the batch
        self.stages: list[Stage] = []
        self._layer: Recurrent | None = None

    def add_recurrent(self, node: onnx.NodeProto, output: str, layer: Recurrent) -> None:
        batch_first, index = attributes(node).get("layout", 0), list(node.output).index(output)
        if len(self.axes) != 3 or self.axes[2] != "F" or index == 2:
            raise _in_the_way(node)
        time, batch = self.axes[1::-1] if batch_first else self.axes[:2]
        if self.roles and self.roles[time] != "time":
            raise ConversionError(f"its node {node.name} runs along another axis")
        self.roles = {time: "time", batch: "batch"}
        for role, name in inputs_of(node).items():
            fixed_lengths = role == "sequence_lens" and self._scope.constant(name) is not None
            if fixed_lengths or not (role in ("X", "W", "R", "B", "P") or self._is_free(name)):
                raise ConversionError(f"the {role} of its node {node.name} is fixed or computed")
        self._layer = layer
        self.stages += [Recurrence(layer), Last.of(layer)][: 1 + index]
        if index:
            self.axes = [batch, "D", "H"] if batch_first else ["D", batch, "H"]
        else:
            self.axes = [batch, time, "D", "H"] if batch_first else [time, "D", batch, "H"]

    def _is_free(self, name: str) -> bool:
        """Whether a state or the lengths are zero, or are the caller's to give."""
        (origin,) = _origins(self._scope, name)
        node = self._scope.producers.get(origin)
        if node and node.op_type == "ConstantOfShape":
            fill = attributes(node).get("value")
            return fill is None or not (
                fill.data_location or onnx.numpy_helper.to_array(fill).any()
            )
        value = self._scope.constant(origin)
        if value is not None:
            return not value.any()
        self.optional.add(origin)
        return origin in self._scope.inputs and origin != self._source

    def add(self, node: onnx.NodeProto) -> None:
        values = [self._scope.constant(name) if name else None for name in node.input]
        if node.op_type == "Gather" and values[0] is not None:
            done = self._embed(values[0], attributes(node))
        elif node.op_type in _SHAPING:
            done = self._reshape(node.op_type, [*values, None][1], attributes(node))
        else:
            done = self.axes[-1] == "F" and self._compute(node, values, attributes(node))
        if not done:
            raise _in_the_way(node)

    def _embed(self, table: Array, settings: dict[str, Any]) -> bool:
        if not self._tokens or self.stages or table.ndim != 2 or settings.get("axis", 0):
            return False
        self.stages.append(Embedding(real_weights(table, "the embedding")))
        self.axes.append("F")
        return True

    def _reshape(self, operator: str, argument: Array | None, settings: dict[str, Any]) -> bool:
        axes, layer = self.axes, self._layer
        if operator == "Transpose":
            self.axes = [axes[n] for n in settings.get("perm", reversed(range(len(axes))))]
        if operator in ("Identity", "Transpose"):
            return True
        argument = np.array(settings["axes"]) if "axes" in settings else argument
        if layer is None or argument is None:
            return False
        if operator == "Reshape":
            *leading, width = argument.tolist()
            kept = [axis for axis in axes if axis != "D"][:-1]
            fits = len(leading) == len(kept) and width in (-1, layer.output_size)
            fits &= axes[-2:] == ["D", "H"] and not settings.get("allowzero", 0) * (0 in leading)
            self.axes = [*kept, "F"]
            return fits and all(
                n in (0, self.sizes.get(a)) for n, a in zip(leading, kept, strict=True)
            )
        if operator == "Squeeze" and argument.size == 1:
            axis = axes[argument.item()]
        elif operator == "Gather" and argument.ndim == 0:
            axis = axes[settings.get("axis", 0)]
        else:
            return False
        if operator == "Gather" and self.roles.get(axis) == "time" and argument == -1:
            self.stages.append(Last())
        elif axis != "D" or layer.bidirectional:
            return False
        self.axes = ["F" if a == "H" and axis == "D" else a for a in axes if a != axis]
        return True

    def _compute(
        self, node: onnx.NodeProto, values: list[Array | None], settings: dict[str, Any]
    ) -> bool:
        if node.op_type in _FUNCTION_OF:
            return self._activate(_FUNCTION_OF[node.op_type], settings)
        arrays = [real_weights(value, node.name) for value in values if value is not None]
        if node.op_type != "Add":
            changes = [settings.get("alpha", 1) != 1, settings.get("beta", 1) != 1]
            if (
                values[0] is not None
                or arrays[0].ndim != 2
                or settings.get("transA")
                or any(changes)
            ):
                return False
            weight = arrays.pop(0)
            self.stages.append(Dense(weight if settings.get("transB") else weight.T))
        if arrays:
            dense = self.stages[-1] if self.stages else None
            if not isinstance(dense, Dense) or dense.bias is not None:
                return False
            if arrays[0].shape not in ((len(dense.weight),), (1, len(dense.weight))):
                return False
            self.stages[-1] = Dense(dense.weight, arrays[0].ravel())
        return True

    def _activate(self, function: str, settings: dict[str, Any]) -> bool:
        if "softmax" in function:
            axis = settings.get("axis", -1 if self._scope.opset >= 13 else 1)
            if self.axes[axis] != "F":
                return False
        slope = {"leaky_relu": 0.01, "hard_sigmoid": 0.2}.get(function)
        if settings.get("beta", 0.5) != 0.5 or (not slope and settings.get("alpha", 1) != 1):
            return False
        self.stages.append(Activation(function, slope and decimal(settings.get("alpha", slope))))
        return True
