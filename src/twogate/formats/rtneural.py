"""The JSON of real-time audio: RTNeural's (which AIDA-X uses too) and GuitarML's."""

import json
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import Sum, walk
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
_LAYER_KEYS = {"type", "activation", "shape", "weights", "name"}
_GAINS = ("in_gain", "out_gain")  # AIDA-X's, in decibels, before and after the network and its skip
_GUITARML_STRUCTURE = (
    "model",
    "unit_type",
    "input_size",
    "hidden_size",
    "output_size",
    "num_layers",
    "skip",
    "bias_fl",
)
_SOFTMAX = "RTNeural's softmax overflows where an input passes about 89, and twogate's does not"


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
            contents.notes += [] if found else [f"{name}: {note}" for note in _ignored(entry)]
        chain = Chain(stages)
        if chain.input_size != tree["in_shape"][-1]:
            raise ValueError(f"in_shape is {tree['in_shape']}, for {chain.input_size} inputs")
        chain = _with_skip(chain, tree.get("in_skip", 0))
        before, after = _gains(tree, chain)
        if gains := [f"{name} of {tree[name]:g} dB" for name in _GAINS if tree.get(name)]:
            contents.notes.append(
                f"applies {' and '.join(gains)} as AIDA-X does; RTNeural does not"
            )
        contents.notes += [_SOFTMAX] * _has_softmax(chain)
        chain = Chain([*before, chain, *after])
        chain._metadata = metadata_of(tree, ("in_shape", "layers", "in_skip"))
        return chain

    contents.set_model(whole)
    return contents


def metadata_of(tree: Json, structure: Sequence[str]) -> Json:
    """All but a file's `structure`, with its sample rate, however spelled, as "sample_rate"."""
    kept = {key: value for key, value in tree.items() if key not in (*structure, "sample_rate")}
    inner = tree.get("metadata")
    for place in (inner if isinstance(inner, dict) else {}, tree):
        for key in ("samplerate", "sample_rate"):
            with suppress(LookupError, TypeError, ValueError, OverflowError):
                if (rate := round(float(place[key]))) > 0:  # some trainers write it as text
                    return kept | {"sample_rate": rate}
    return kept


def _gains(entries: Mapping[str, Any], chain: Chain) -> list[list[Scale]]:
    """The stages before and after `chain`. The input's gain leaves the knobs alone."""
    found = []
    for name, width in zip(_GAINS, (chain.input_size, chain.output_size), strict=True):
        decibels = entries.get(name) or 0
        if type(decibels) not in (int, float) or not abs(decibels) < 600:
            raise ConversionError(f"its {name} is {decibels!r:.40}, not a number of decibels")
        factor, zeros = np.ones(width or 1, np.float32), np.zeros(width or 1, np.float32)
        factor[: 1 if name == "in_gain" else None] = 10 ** (decibels / 20)
        found.append([Scale(zeros, factor, zeros)] if decibels else [])
    return found


def _has_softmax(chain: Chain) -> bool:
    return any(isinstance(s, Activation) and s.function == "softmax" for s in walk(chain.stages))


def _ignored(entry: Json) -> tuple[str, ...]:
    """A note on the settings that an exporter has added."""
    keys = ", ".join(sorted(entry.keys() - _LAYER_KEYS))
    return (f"read as RTNeural runs it, without its {keys:.80}",) * bool(keys)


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
    notes = _ignored(entry)
    if entry.get("activation") not in (None, "", "tanh"):
        notes += (f"read with tanh as RTNeural runs it, though it lists {entry['activation']}",)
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
        if (kind := settings.get("model", "SimpleRNN")) != "SimpleRNN":
            raise ConversionError(f"it is GuitarML's {kind!s:.60}, and twogate reads SimpleRNN")
        layer = contents.layers["rec"].layer
        bias = json_array(arrays["lin.bias"]) if "lin.bias" in arrays else None
        chain = Chain([layer, Dense(json_array(arrays["lin.weight"]), bias)])
        chain = _with_skip(chain, settings.get("skip", 0))
        about = {key: value for key, value in settings.items() if key not in _GUITARML_STRUCTURE}
        entries = ({"metadata": about} if about else {}) | tree
        chain._metadata = metadata_of(entries, ("model_data", "state_dict", "in_skip", *_GAINS))
        return chain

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
        raise ValueError(f"a skip of {count!r} does not fit {inputs} inputs and {outputs} outputs")
    pick = np.broadcast_to(np.eye(int(count), inputs, dtype=np.float32), (outputs, inputs))
    return Chain([Sum((chain.stages, (Dense(pick),)))])


def _for_the_host(chain: Chain) -> tuple[Sequence[Stage], Json]:
    """The stages that RTNeural runs, and the entries that leave the others to its host."""
    stages, entries = list(chain.stages), dict(chain._metadata)
    for name, end, gain in zip(_GAINS, (0, -1), _gains(entries, chain), strict=True):
        own = stages[end]
        if (
            gain
            and isinstance(own, Scale)
            and all(map(np.array_equal, own.arrays(), gain[0].arrays()))
        ):
            del stages[end]
        elif gain:
            del entries[name]
    if rate := entries.pop("sample_rate", None):  # as a number, where AIDA-X's loaders look first
        inner = entries.get("metadata")
        inner = inner if isinstance(inner, dict) else {}
        entries |= {"samplerate": rate, "metadata": {"samplerate": rate} | inner}
    if len(stages) == 1 and isinstance(only := stages[0], Sum) and len(only.branches) == 2:
        for body, skip in (only.branches, only.branches[::-1]):
            if body and chain.output_size == 1 and _gives_first_input(skip):
                return body, entries | {"in_skip": 1}
    return stages, entries


def _gives_first_input(stages: Sequence[Stage]) -> bool:
    match [stage for stage in stages if not isinstance(stage, Last) or stage.backward]:
        case [Dense(weight, None)]:
            return np.array_equal(weight, np.eye(*weight.shape))
        case others:
            return not others


def notes_on(chain: Chain) -> list[str]:
    entries = _for_the_host(chain)[1]
    notes = [_SOFTMAX] * _has_softmax(chain)
    if hosted := [name for name in ("in_skip", *_GAINS) if entries.get(name)]:
        notes.append(
            f"AIDA-X applies its {' and '.join(hosted)}; with RTNeural alone, your code must"
        )
    if any(isinstance(stage, Last) for stage in walk(chain.stages)):
        notes.append("RTNeural gives an output at every step, and the model's is the last of them")
    return notes


def listed(array: Array) -> Any:
    if not np.isfinite(array).all():
        raise ConversionError("JSON cannot hold weights that are NaN or infinite")
    return array.tolist()


def to_bytes(model: Network) -> bytes:
    chain = as_chain(model)
    stages, others = _for_the_host(chain)
    entries: list[Json] = []
    width = chain.input_size

    def add(kind: str, arrays: list[Array], activation: str = "") -> None:
        weights = list(map(listed, arrays))
        shape = [None, None, width]
        entries.append({"type": kind, "activation": activation, "shape": shape, "weights": weights})

    for stage in unstacked(stages):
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
            case Sum():
                raise ConversionError(
                    "the only skip in its JSON adds the first input to a lone, final output"
                )
            case _:
                what = getattr(stage, "function", stage.kind)
                raise ConversionError(f"RTNeural's JSON has no {what} stage")
    tree = others | {"in_shape": [None, None, chain.input_size], "layers": entries}
    return json.dumps(tree).encode()


def _runnable_kind(layer: Recurrent) -> str:
    cell = cell_of(layer)
    if cell.kind == "rnn":
        raise ConversionError("RTNeural's JSON has no plain RNN")
    if layer.bidirectional or cell.reverse:
        raise ConversionError("RTNeural runs forward in time only")
    check_standard(cell, "RTNeural")
    return cell.kind
