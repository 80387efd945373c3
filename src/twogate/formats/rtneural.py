"""The JSON of real-time audio: RTNeural's (which AIDA-X uses too) and GuitarML's."""

import json
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import Sum
from twogate.core.cell import Cell
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.recurrent import Recurrent
from twogate.core.stages import Activation, Dense, Scale, Stage
from twogate.core.time_stages import Last, Recurrence
from twogate.errors import ConversionError
from twogate.formats import state_dicts
from twogate.formats.containers import from_json, json_array
from twogate.formats.contents import Contents, Found
from twogate.formats.gates import from_keras_arrays, kind_of, to_keras_arrays
from twogate.formats.rewrites import Network, as_chain, check_standard, unstacked
from twogate.formats.safetensors.model_file import Json

_ACTIVATIONS = ("tanh", "relu", "sigmoid", "softmax", "elu")


def read(tree: Json) -> Contents:
    contents = Contents()
    names = [f"{entry['type']}_{index}" for index, entry in enumerate(tree["layers"])]
    for name, entry in zip(names, tree["layers"], strict=True):
        if entry["type"] in ("gru", "lstm"):
            contents.add(name, partial(_layer, entry))

    def whole() -> Chain:
        stages: list[Stage] = []
        for name, entry in zip(names, tree["layers"], strict=True):
            found = contents.layers.get(name)
            stages += [Recurrence(found.layer)] if found else _stages(name, entry)
        chain = Chain(stages)
        if chain.input_size != tree["in_shape"][-1]:
            raise ValueError(f"in_shape is {tree['in_shape']}, for {chain.input_size} inputs")
        if gains := [name for name in ("in_gain", "out_gain") if tree.get(name)]:
            contents.notes.append(f"{' and '.join(gains)} left to the host, as RTNeural does")
        return _with_skip(chain, tree.get("in_skip", 0))

    contents.set_model(whole)
    return contents


def _layer(entry: Json) -> Found:
    kind = entry["type"]
    kernel, recurrent, bias = map(json_array, entry["weights"])
    hidden, rows = recurrent.shape
    if kind == "gru" and bias.shape == (rows,):
        raise ConversionError(
            "its one bias shows a reset-before GRU, which RTNeural cannot run; "
            "read the Keras file that it came from"
        )
    expected = (2, rows) if kind == "gru" else (rows,)
    if kind_of(rows, hidden) != kind or bias.shape != expected or entry["shape"][-1] != hidden:
        raise ValueError(
            f"a {kind} of {entry['shape'][-1]} units has a recurrent kernel {recurrent.shape} "
            f"and a bias {bias.shape}"
        )
    notes: tuple[str, ...] = ()
    if entry.get("activation") not in (None, "", "tanh"):
        notes = (f"read with tanh as RTNeural runs it, though it lists {entry['activation']}",)
    layer = build_layer(Cell(kind), [[from_keras_arrays(kind, kernel, recurrent, bias)]])
    return Found(layer, "RTNeural", layer.parameter_count("keras"), notes)


def _stages(name: str, entry: Json) -> list[Stage]:
    stages: list[Stage] = []
    if entry["type"] in ("dense", "time-distributed-dense"):
        kernel, *bias = map(json_array, entry["weights"])
        stages.append(Dense(kernel.T, *bias))
    elif entry["type"] != "activation":
        raise ConversionError(f"a chain has no stage for its {entry['type']} layer, {name}")
    if function := entry.get("activation"):
        if function not in _ACTIVATIONS:
            raise ConversionError(f"RTNeural has no activation {function}, which {name} lists")
        stages.append(Activation(function))
    return stages


def read_guitarml(tree: Json, given: Mapping[str, Any]) -> Contents:
    settings, arrays = tree["model_data"], tree["state_dict"]
    contents = state_dicts.read(from_json(arrays), {}, given)
    if found := contents.layers.get("rec"):
        actual = (type(found.layer).__name__, found.layer.hidden_size)
        if actual != (declared := (settings["unit_type"], settings["hidden_size"])):
            raise ValueError(f"model_data says {declared}, and the weights are those of {actual}")

    def whole() -> Chain:
        known = ("rec.weight_", "rec.bias_", "lin.weight", "lin.bias")
        if others := [name for name in arrays if not name.startswith(known)]:
            raise ConversionError(f"GuitarML's model is rec and lin, and this has {others[0]} too")
        layer = contents.layers["rec"].layer
        bias = json_array(arrays["lin.bias"]) if "lin.bias" in arrays else None
        chain = Chain([layer, Dense(json_array(arrays["lin.weight"]), bias)])
        return _with_skip(chain, settings.get("skip", 0))

    contents.set_model(whole)
    return contents


def _with_skip(chain: Chain, count: int) -> Chain:
    """Add the first `count` inputs to the outputs. The other inputs are the positions of knobs."""
    inputs, outputs = chain.input_size or 0, chain.output_size or 0
    if not count:
        return chain
    if count == inputs == outputs:
        return Chain([chain], skip=True)
    if count not in (1, outputs) or count > inputs:
        raise ValueError(f"a skip of {count} does not fit {inputs} inputs and {outputs} outputs")
    pick = np.broadcast_to(np.eye(int(count), inputs, dtype=np.float32), (outputs, inputs))
    return Chain([Sum((chain.stages, (Dense(pick),)))])


def to_bytes(model: Network) -> bytes:
    chain = as_chain(model)
    entries: list[Json] = []
    width = chain.input_size

    def add(kind: str, arrays: list[Array], activation: str = "") -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            raise ConversionError("JSON cannot hold weights that are NaN or infinite")
        weights = [array.tolist() for array in arrays]
        shape = [None, None, width]
        entries.append({"type": kind, "activation": activation, "shape": shape, "weights": weights})

    for stage in unstacked(chain.stages):
        match stage:
            case Recurrence(layer):
                kind, width = _runnable_kind(layer), layer.output_size
                add(kind, to_keras_arrays(kind, True, weights_of(layer)[0][0]))
            case Dense(weight, bias):
                width = len(weight)
                add("dense", [weight.T, np.zeros(width) if bias is None else bias])
            case Scale(centre, factor, offset):
                if centre.any():
                    add("dense", [np.eye(len(centre)), -centre])
                add("dense", [np.diag(factor), offset])
            case Activation(function) if function in _ACTIVATIONS:
                if entries and entries[-1]["type"] == "dense" and not entries[-1]["activation"]:
                    entries[-1]["activation"] = function
                else:
                    add("activation", [], function)
            case Last(0):
                pass  # RTNeural is a stream: each output is that of the sequence so far
            case _:
                what = getattr(stage, "function", "skip" if isinstance(stage, Sum) else stage.kind)
                raise ConversionError(f"RTNeural's JSON has no {what} stage")
    return json.dumps({"in_shape": [None, None, chain.input_size], "layers": entries}).encode()


def _runnable_kind(layer: Recurrent) -> str:
    cell = cell_of(layer)
    if cell.kind == "rnn":
        raise ConversionError("RTNeural's JSON has no plain RNN")
    if layer.bidirectional or cell.reverse:
        raise ConversionError("RTNeural runs forward in time only")
    check_standard(cell, "RTNeural")
    return cell.kind
