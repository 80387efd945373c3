"""Neural Amp Modeler's LSTM files: JSON with a config, and all weights in one flat list.

Each layer has its matrix [W_ih | W_hh] by rows in PyTorch's gate order, one bias, and the h and c
that it starts from. The head's matrix and bias follow the last layer.
"""

import json
import math
import re
from functools import partial

import numpy as np

from twogate.core.arrays import Array
from twogate.core.branches import Sum, walk
from twogate.core.cell import Cell
from twogate.core.chain import Chain
from twogate.core.layers import build_layer, cell_of, weights_of
from twogate.core.stages import Dense, Scale, Stage
from twogate.core.time_stages import Recurrence
from twogate.errors import ConversionError
from twogate.formats.containers import json_array
from twogate.formats.contents import Contents, Found, printable
from twogate.formats.gates import both_biases, from_order
from twogate.formats.rewrites import Network, as_chain, check_standard
from twogate.formats.rtneural import listed, metadata_of
from twogate.formats.safetensors.model_file import Json

_WRITTEN, _READ = "0.5.4", r"0\.[5-7]\.\d+"
_CONFIG = ("input_size", "hidden_size", "num_layers", "in_channels", "out_channels")
_STRUCTURE = ("version", "architecture", "config", "weights")
_LEARNED_START = "alone it starts from zeros; the whole model keeps the file's learned state"
_AT_REST = 1e-4  # the most that silence may move the output, for a prewarm to change nothing


def is_nam(tree: Json) -> bool:
    return all(key in tree for key in _STRUCTURE)


def read(tree: Json) -> Contents:
    if (architecture := tree["architecture"]) != "LSTM":
        reason = f"its architecture is {architecture!s:.60}, and twogate reads NAM's LSTM only"
        return Contents(obstacle=printable(reason))
    contents = Contents()
    contents.add("lstm", partial(_found, tree))

    def whole() -> Chain:
        chain = Chain(_stages(tree))
        chain._metadata = metadata_of(tree, _STRUCTURE)
        if np.ptp(chain(np.zeros((4096, chain.input_size or 1))), axis=0).max() > _AT_REST:
            contents.notes.append(
                "it starts from the file's state, which is not at rest, and NAM's player first "
                "runs half a second of silence; do the same to match it, or export with --settle"
            )
        return chain

    contents.set_model(whole)
    return contents


def _found(tree: Json) -> Found:
    stage = _stages(tree)[0]
    alone = () if stage.initial is None else (_LEARNED_START,)
    return Found(stage.layer, "NAM", stage.layer.parameter_count("keras"), notes_alone=alone)


def _stages(tree: Json) -> tuple[Recurrence, Dense]:
    config, flat = tree["config"], json_array(tree["weights"])
    if not re.fullmatch(_READ, str(tree["version"])):
        raise ConversionError(f"it has NAM's version {tree['version']!s:.20}, not 0.5 to 0.7")
    if unknown := [name for name, value in config.items() if name not in _CONFIG and value]:
        raise ConversionError(f"its config has {unknown[0]:.60}, which twogate does not know")
    inputs, hidden, depth = (config[name] for name in _CONFIG[:3])
    outputs = config.get("out_channels", 1)
    if not all(type(size) is int and size > 0 for size in (inputs, hidden, depth, outputs)):
        raise ValueError("a size in its config is not a whole number above 0")
    if (channels := config.get("in_channels", inputs)) != inputs:
        raise ConversionError(f"its {channels} in_channels do not fill its input_size of {inputs}")
    matrices = 4 * hidden * (inputs + (2 * depth - 1) * hidden)
    if flat.shape != (count := matrices + 6 * hidden * depth + outputs * (hidden + 1),):
        raise ValueError(f"its config needs {count:,} weights, and it has {flat.size:,}")

    def take(*shape: int) -> Array:
        nonlocal flat
        taken, flat = np.split(flat, [math.prod(shape)])
        return taken.reshape(shape)

    stack, starts = [], []
    for width in [inputs] + [hidden] * (depth - 1):
        both = np.hsplit(take(4 * hidden, width + hidden), [width])
        stack.append([from_order("lstm", "ifgo", [*both, take(4 * hidden)])])
        starts.append(take(2, hidden))
    initial = np.stack(starts, axis=1)
    stage = Recurrence(build_layer(Cell("lstm"), stack), initial=initial if initial.any() else None)
    return stage, Dense(take(outputs, hidden), take(outputs))


def to_bytes(model: Network) -> bytes:
    chain = as_chain(model)
    if any(isinstance(stage, Sum) for stage in walk(chain.stages)):
        raise ConversionError("NAM's LSTM has no skip; train it with --cell lstm --no-skip")
    stages = list(chain.stages)
    before, after = _popped_gain(stages, 0), _popped_gain(stages, -1)
    head = stages.pop() if stages else None
    stacks = [stage for stage in stages if isinstance(stage, Recurrence)]
    if not isinstance(head, Dense) or not stacks or len(stacks) < len(stages):
        raise ConversionError("a NAM model is a stack of LSTM layers and then one dense layer")
    if (chain.input_size, chain.output_size) != (1, 1):
        raise ConversionError("a NAM model has one input and one output")
    hidden = stacks[0].layer.hidden_size
    arrays: list[Array] = []
    for stack in stacks:
        layer, cell = stack.layer, cell_of(stack.layer)
        sizes = {layer.hidden_size, layer.output_size, hidden}
        if cell.kind != "lstm" or cell.reverse or len(sizes) > 1:
            raise ConversionError(f"NAM has forward LSTM layers of one size, and not {layer!r}")
        check_standard(cell, "NAM")
        for depth, (weights,) in enumerate(weights_of(layer)):
            start = np.zeros((2, hidden)) if stack.initial is None else stack.initial[:, depth]
            matrix = np.hstack([weights.weight_ih * (1 if arrays else before), weights.weight_hh])
            arrays += [matrix, np.add(*both_biases(weights)), start]
    config = {"input_size": 1, "hidden_size": hidden, "num_layers": len(arrays) // 3}
    arrays += [head.weight * after, (np.zeros(1) if head.bias is None else head.bias) * after]
    weights = listed(np.concatenate([array.ravel() for array in arrays]))
    kept = {
        key: chain._metadata[key] for key in ("metadata", "sample_rate") if key in chain._metadata
    }
    tree = {"version": _WRITTEN, "architecture": "LSTM", "config": config, "weights": weights}
    return json.dumps(tree | kept).encode()


def _popped_gain(stages: list[Stage], index: int) -> float:
    """Remove a gain from one end of the stages, to be folded into the weights."""
    if not stages or not isinstance(stage := stages[index], Scale):
        return 1.0
    del stages[index]
    if stage.centre.any() or stage.offset.any() or len(stage.factor) > 1:
        raise ConversionError("NAM has no scale stage")
    return float(stage.factor[0])
