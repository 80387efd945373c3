"""Keras's recurrent layers, read into ours."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from twogate.core.cell import ACTIVATIONS, DEFAULT_SLOPE, GATE_ACTIVATIONS
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.errors import ConversionError
from twogate.formats import gates
from twogate.formats.containers import real_weights
from twogate.formats.contents import Found, settle
from twogate.formats.keras.tree import CELL_KINDS, INERT, UNDESCRIBED, Node, is_kerass

# What `read_cell` reads, and what concerns only how a cell is called.
_SETTINGS = {"units", "activation", "recurrent_activation", "use_bias", "reset_after"}
_SETTINGS |= {"return_sequences", "return_state", "go_backwards", "stateful", "time_major"}
_SETTINGS |= {"zero_output_for_mask", "input_dim", "input_length"}
_BOTH_DEFAULTS = (
    "Keras 2.2.4-tf had both defaults: hard_sigmoid gates in TensorFlow 1.15, and sigmoid in 2.0 "
    "and 2.1; --gate-activation says which it was"
)


@dataclass(frozen=True)
class Version:
    """The release of Keras that wrote a file: empty for .weights.h5, which does not say."""

    text: str

    @property
    def number(self) -> tuple[int, ...]:
        return tuple(map(int, re.findall(r"\d+", self.text)[:3])) or (3,)

    @property
    def slope(self) -> float:
        """That of its hard sigmoid."""
        return 0.2 if self.number < (3,) else DEFAULT_SLOPE

    @property
    def drops_masks(self) -> bool:
        """Whether recurrent and TimeDistributed layers fail to hand a mask on."""
        return self.number == (3, 16, 0)

    @property
    def standalone(self) -> bool:
        """Whether it is from before Keras became part of TensorFlow."""
        return self.number < (2, 4) and "tf" not in self.text


def function_name(value: object) -> str:
    """The name of one of Keras's own activations. Any other gets a name that matches none."""
    if not isinstance(value, dict):
        return str(value or "linear")
    if value.get("class_name") != "function":
        return f"{value.get('class_name')} layer"
    return str(value["config"]) if is_kerass(value.get("module")) else f"custom {value['config']}"


def is_recurrent(node: Node) -> bool:
    return node.kind in (*CELL_KINDS, UNDESCRIBED, "RNN")


def cell_nodes(node: Node) -> list[Node]:
    """The nodes that hold a recurrent layer's weights: several for stacked cells."""
    if node.kind in ("RNN", "StackedRNNCells"):
        return [cell for child in node.children for cell in cell_nodes(child)]
    return [node]


def read_cell(
    node: Node, reverse: bool | None, version: Version, given: Mapping[str, Any]
) -> Found:
    """One direction. `reverse` is None where the file does not say."""
    if node.kind not in (*CELL_KINDS, UNDESCRIBED):
        raise ConversionError(f"its cell is a {node.kind}, not a GRU, LSTM or SimpleRNN")
    for name, value in node.config.items():
        if name not in _SETTINGS and not INERT.fullmatch(name) and value is not None:
            raise ConversionError(f"it has {name}={value!r:.30}, which Keras's {node.kind} lacks")
    if node.strangers:
        raise ConversionError(f"its cell also owns {node.strangers[0]}, so it is not Keras's own")
    arrays = [real_weights(array(), node.name) for array in node.arrays]
    shapes = [array.shape for array in arrays]
    matrices = len(arrays) in (2, 3) and arrays[0].ndim == arrays[1].ndim == 2
    hidden, rows = shapes[1] if matrices else (0, 0)
    kind = gates.kind_of(rows, hidden)
    if node.kind == UNDESCRIBED and kind is None:
        raise ConversionError(f"its weights, {shapes}, are not those of a GRU, LSTM or SimpleRNN")
    bias = arrays[2] if len(arrays) > 2 else None
    cudnn = bias is not None and bias.shape == (2 * rows,) and kind != "rnn"
    recorded: dict[str, Any] = {}
    if kind == "gru" and bias is not None:
        recorded["reset_after"] = bias.shape != (rows,)
    fits = (
        bias is None
        or cudnn
        or bias.shape == ((2, rows) if recorded.get("reset_after") else (rows,))
    )
    if node.kind != UNDESCRIBED:
        config = node.config
        declared = (CELL_KINDS[node.kind], config["units"], config.get("use_bias", True))
        fits &= declared == (kind, hidden, bias is not None) and cudnn == ("CuDNN" in node.kind)
        if kind == "gru" and not cudnn:
            stated = config.get("reset_after", False)
            fits &= recorded.setdefault("reset_after", stated) == stated
    if kind is None or not fits:
        raise ValueError(f"the weights of {node.name}, {shapes}, do not fit its {node.kind} layer")

    assumed: dict[str, Any] = {}
    if node.kind == UNDESCRIBED and not cudnn:
        assumed = _defaults(kind, recorded, version)
    elif not cudnn:
        recorded |= _activations(kind, node)
    if reverse is None:
        assumed["reverse"] = False
    else:
        recorded["reverse"] = reverse
    cell, notes = settle(kind, recorded, assumed, given, version.slope)
    in_doubt = "gate_activation" in assumed.keys() - given.keys() and version.text == "2.2.4-tf"
    notes += (_BOTH_DEFAULTS,) * in_doubt
    kernel, recurrent = arrays[:2]
    if cudnn:
        kernel, recurrent = (gates.from_cudnn(a, rows // hidden).T for a in (kernel, recurrent))
        bias = arrays[2].reshape(2, rows)
    layer = build_layer(cell, [[gates.from_keras_arrays(kind, kernel, recurrent, bias)]])
    convention = "Keras CuDNN" if cudnn else f"Keras {version.number[0]}"
    return Found(layer, convention, sum(array.size for array in arrays), notes)


def _activations(kind: str, node: Node) -> dict[str, str]:
    settings: dict[str, tuple[object, tuple[str, ...]]] = {
        "activation": (node.config["activation"], ACTIVATIONS)
    }
    if kind != "rnn":
        settings["gate_activation"] = (node.config["recurrent_activation"], GATE_ACTIVATIONS)
    names = {setting: function_name(value) for setting, (value, _) in settings.items()}
    for setting, (_, known) in settings.items():
        if names[setting] not in known:
            raise ConversionError(
                f"its {setting.replace('_', ' ')} is {names[setting]}, "
                f"and twogate's cells have {', '.join(known)}"
            )
    return names


def _defaults(kind: str, recorded: Mapping[str, Any], version: Version) -> dict[str, Any]:
    """What that release of Keras used unless told otherwise."""
    defaults: dict[str, Any] = {"activation": "tanh"}
    if kind == "gru" and "reset_after" not in recorded:
        defaults["reset_after"] = version.number >= (2, 3) and not version.standalone
    if kind != "rnn":
        # TensorFlow 1.15 and 2.0 both call their Keras 2.2.4-tf; only 2.0 resets after.
        modern = version.number >= (2, 3) or (recorded.get("reset_after") and "tf" in version.text)
        defaults["gate_activation"] = "sigmoid" if modern else "hard_sigmoid"
    return defaults


def joined(forward: Found, backward: Found) -> Found | None:
    """Two directions as one layer, or None if they differ in more than direction."""
    first, second = forward.layer, backward.layer
    cell = cell_of(first)
    same = (first.hidden_size, first.bias) == (second.hidden_size, second.bias)
    if cell.reverse or not same or replace(cell, reverse=True) != cell_of(second):
        return None
    layer = build_layer(cell, [[weights_of(first)[0][0], weights_of(second)[0][0]]])
    return replace(forward, layer=layer, parameters=forward.parameters + backward.parameters)
