"""ONNX's GRU, LSTM and RNN nodes, read into layers."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import onnx

from twogate.core.arrays import Array
from twogate.core.cell import DEFAULT_SLOPE, Cell
from twogate.core.layers import build_layer
from twogate.core.recurrent import Recurrent
from twogate.core.weights import Weights
from twogate.errors import ConversionError
from twogate.formats.containers import real_weights
from twogate.formats.contents import Found
from twogate.formats.gates import ONNX_ORDER, both_biases, from_order
from twogate.formats.onnx import originals
from twogate.formats.onnx.constants import NotConstantError, Scope, attributes, is_standard

OPERATORS = ("GRU", "LSTM", "RNN")
PEEPHOLES = "it has peepholes (input P), and twogate's LSTM has none"
_INPUTS = ("X", "W", "R", "B", "sequence_lens", "initial_h", "initial_c", "P")
_ATTRIBUTES = {"hidden_size", "direction", "layout", "linear_before_reset", "input_forget", "clip"}
_ATTRIBUTES |= {"activations", "activation_alpha", "activation_beta", "output_sequence"}
_DEFAULTS = {"gru": ["Sigmoid", "Tanh"], "lstm": ["Sigmoid", "Tanh", "Tanh"], "rnn": ["Tanh"]}
# The operators that only move numbers, and the inputs that hold those. Streaming models keep many
# layers' states in one input, where each ScatterND replaces another layer's.
_MOVED = {
    **dict.fromkeys(("Identity", "Cast", "CastLike", "Reshape", "Squeeze", "Unsqueeze"), slice(1)),
    **dict.fromkeys(("Transpose", "Slice", "Split", "Gather", "Expand", "Tile"), slice(1)),
    "ScatterND": slice(1),
    "Concat": slice(None),
    "Where": slice(1, None),
    "If": slice(0),
}


class _Function(NamedTuple):
    name: str
    alpha: float | None = None
    beta: float | None = None


def inputs_of(node: onnx.NodeProto) -> dict[str, str]:
    return {role: name for role, name in zip(_INPUTS, node.input, strict=False) if name}


def decimal(value: float) -> float:
    """The number that was meant by a float32 attribute."""
    return DEFAULT_SLOPE if value == float(np.float32(1 / 6)) else float(str(np.float32(value)))


def read_node(scope: Scope, node: onnx.NodeProto) -> Found:
    read_cell(node)
    inputs = inputs_of(node)
    if "P" in inputs and ((peepholes := scope.constant(inputs["P"])) is None or peepholes.any()):
        raise ConversionError(PEEPHOLES)
    weights = {role: _weight(scope, role, inputs[role]) for role in "WRB" if role in inputs}
    starts = (inputs[role] for role in ("initial_h", "initial_c") if role in inputs)
    note = "the file starts it from a computed or fixed state that is not zero; pass that as h0"
    notes = (note,) * any(_is_the_files_own(scope, start, inputs["X"]) for start in starts)
    layer, count = layer_of(node, list(weights.values())), sum(a.size for a in weights.values())
    original = partial(originals.of_node, scope, node, weights)
    return Found(layer, "ONNX", count, notes, original=original)


def _is_the_files_own(scope: Scope, state: str, x: str) -> bool:
    """Whether a state is anything but zeros, or a part of an input that is not the sequence's."""
    if (whole := scope.constant(state)) is not None:
        return bool(whole.any())
    for home, name in scope.makers(state, _MOVED):
        if name not in home.inputs:
            if _has_numbers(home, name):
                return True
        elif any(name == other for _, other in scope.makers(x, _MOVED)):
            return True
    return False


def _has_numbers(scope: Scope, name: str) -> bool:
    """Whether inputs or stored floats other than zero go into a value, and not just its shape."""
    if (whole := scope.constant(name)) is not None:
        return bool(whole.any())
    for home, maker in scope.makers(name):
        if maker in home.inputs:
            return True
        node = home.producers.get(maker)
        if node and node.op_type == "ConstantOfShape":
            fill = attributes(node).get("value")
            if fill is not None and (fill.data_location or onnx.numpy_helper.to_array(fill).any()):
                return True
        value = home.constant(maker)
        if value is not None and value.dtype.kind not in "ib" and value.any():
            return True
    return False


def read_cell(node: onnx.NodeProto) -> tuple[Cell, int, float]:
    """The cell, the number of directions, and what to add to the gates' biases."""
    if node.op_type not in OPERATORS or not is_standard(node):
        raise ConversionError(f"it is a {node.op_type} of {node.domain}, not ONNX's own operator")
    kind, settings = node.op_type.lower(), attributes(node)
    if unknown := settings.keys() - _ATTRIBUTES:
        raise ConversionError(f"it has the attribute {min(unknown)}, which ONNX's own lacks")
    if "clip" in settings:
        raise ConversionError(f"it has clip={settings['clip']:g}, and twogate's cells do not clip")
    direction = settings.get("direction", b"forward").decode()
    count = {"forward": 1, "reverse": 1, "bidirectional": 2}[direction]
    options, shift = _activations(kind, settings, count)
    if kind == "gru":
        options["reset_after"] = bool(settings.get("linear_before_reset", 0))
    return Cell(kind, reverse=direction == "reverse", **options), count, shift


def layer_of(node: onnx.NodeProto, arrays: list[Array]) -> Recurrent:
    """`arrays` are W, R and perhaps B."""
    (cell, count, shift), kind, settings = read_cell(node), node.op_type.lower(), attributes(node)
    hidden = settings.get("hidden_size") or arrays[1].shape[-1]
    rows = len(cell.gates) * hidden
    expected = [(count, rows, arrays[0].shape[-1]), (count, rows, hidden), (count, 2 * rows)]
    if (shapes := [array.shape for array in arrays]) != expected[: len(arrays)]:
        direction = settings.get("direction", b"forward").decode()
        raise ValueError(f"a {direction} {node.op_type} of {hidden} units has weights {shapes}")
    directions = []
    for w, r, *bias in zip(*arrays, strict=True):
        weights = from_order(
            kind, ONNX_ORDER[kind], [w, r, *(np.split(bias[0], 2) if bias else ())]
        )
        weights = _shifted(cell, weights, shift) if shift else weights
        directions.append(_coupled(weights) if settings.get("input_forget") else weights)
    return build_layer(cell, [directions])


def _weight(scope: Scope, role: str, name: str) -> Array:
    try:
        return real_weights(scope.value(name), name)
    except NotConstantError as error:
        raise ConversionError(f"its {role} is not stored, but comes from {error}") from error


def _functions(names: list[str], settings: dict[str, Any]) -> Iterator[_Function]:
    """Each function that needs an alpha or a beta takes the next one, as in ONNX Runtime."""
    alphas, betas = (map(decimal, settings.get(f"activation_{n}", ())) for n in ("alpha", "beta"))
    for name in names:
        if name.lower() == "hardsigmoid":
            yield _Function("hard_sigmoid", next(alphas, 0.2), next(betas, 0.5))
        elif name.lower() == "affine" and (next(alphas, None), next(betas, None)) == (1, 0):
            yield _Function("linear")
        else:
            yield _Function(name.lower() if name.lower() in ("sigmoid", "tanh", "relu") else name)


def _activations(kind: str, settings: dict[str, Any], count: int) -> tuple[dict[str, Any], float]:
    """A cell's options, and what to add to the gates' biases for a hard sigmoid's other beta."""
    each = len(_DEFAULTS[kind])
    names = [name.decode() for name in settings.get("activations", ())] or _DEFAULTS[kind] * count
    if kind == "rnn":
        names = names[:count]  # the schema's default lists two, whatever the direction
    if len(names) != each * count:
        raise ValueError(f"a node lists {len(names)} activations, and needs {each * count}")
    functions = list(_functions(names, settings))
    gate = _Function("sigmoid") if kind == "rnn" else functions[0]
    main, *others = functions[kind != "rnn" : each]
    supported = gate.name == "sigmoid" or (gate.name == "hard_sigmoid" and (gate.alpha or 0) > 0)
    supported &= main.name in ("tanh", "relu", "linear") and others in ([], [main])
    if not supported or functions != functions[:each] * count:
        raise ConversionError(
            f"its activations are {', '.join(names)}; twogate's cells have Sigmoid or HardSigmoid "
            "gates and one of Tanh, Relu or Affine(1, 0), the same in both directions"
        )
    options = {"activation": main.name, "gate_activation": gate.name, "gate_slope": gate.alpha}
    return options, (gate.beta - 0.5) / gate.alpha if gate.alpha and gate.beta is not None else 0


def _shifted(cell: Cell, weights: Weights, shift: float) -> Weights:
    bias_ih, bias_hh = both_biases(weights)
    per_gate = np.array([0 if gate == "candidate" else shift for gate in cell.gates], bias_ih.dtype)
    return weights._replace(
        bias_ih=bias_ih + per_gate.repeat(weights.weight_hh.shape[1]), bias_hh=bias_hh
    )


def _coupled(weights: Weights) -> Weights:
    """With input_forget, f = 1 - i, which is the gate of i's rows negated."""

    def couple(array: Array) -> Array:
        i, _, g, o = np.split(array, 4)
        return np.concatenate([i, -i, g, o])

    return Weights(*(couple(array) for array in weights if array is not None))
