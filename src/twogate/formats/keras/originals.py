"""Keras's files and live objects, run in Keras to check twogate's reading of them."""

import io
import json
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from twogate.core.arrays import Array
from twogate.core.chain import Chain
from twogate.formats.keras import runtime
from twogate.formats.keras.calls import leaves, states_of
from twogate.formats.keras.cells import Version, function_name
from twogate.formats.keras.stores import text
from twogate.formats.keras.tree import CELL_KINDS, Node
from twogate.formats.originals import NotRunError, Original, runtime_name
from twogate.formats.safetensors.model_file import Json

_MOST_STEPS = 4000  # Keras takes up to a millisecond for each
_ENTRIES = {"config.json", "metadata.json", "model.weights.h5"}
_VALUES = re.compile(r"__(keras_tensor|numpy|tensor|tuple|slice|ellipsis)__|(Float)?DTypePolicy")
_CODE = re.compile(
    r"keras(\.src)?"
    r"(\.(layers|models|ops|activations|initializers|regularizers|constraints|dtype_policies)"
    r"(\.\w+)*)?"
)


def of_file(
    path: Path, spec: Json, root: Node, version: Version, excuse: str, model: object
) -> Original:
    """Keras imports and calls what a configuration names, so each name is vetted first."""
    content = path.read_bytes()
    zipped = content.startswith(b"PK")
    if zipped and (others := set(zipfile.ZipFile(io.BytesIO(content)).namelist()) - _ENTRIES):
        raise NotRunError(f"Keras would unpack its entry {min(others)!r}")
    keras, kinds = runtime.import_keras("Running it"), {node.kind for node in root.walk()}
    for named in _objects(spec | {"compile_config": None}):
        if not _is_inert(keras, named, kinds):
            raise NotRunError(f"Keras would have to import its {named.get('class_name')!r}")
    installed, suffix = Version(keras.__version__), ".keras" if zipped else ".h5"
    try:
        live = runtime.load(keras, content if zipped else _for_keras_3(content), suffix)
    except Exception as error:  # it has errors of every kind, many lines long
        raise NotRunError(
            f"{runtime_name(keras)} cannot open this file from Keras {version.text}"
        ) from error
    if installed.number[:2] != version.number[:2] and not excuse:
        excuse = f"that may not run a file from Keras {version.text} as its own release did"
    original = of_live(keras, live, root, excuse, model)
    return replace(original, padded=original.padded and not version.drops_masks)


def _for_keras_3(content: bytes) -> bytes:
    """A .h5 file without `time_major=False`, which Keras 2 wrote and Keras 3 refuses."""
    with h5py.File(copy := io.BytesIO(content), "r+") as file:
        spec = json.loads(text(file.attrs["model_config"]))
        for config in (named.get("config") for named in _objects(spec)):
            if isinstance(config, dict) and config.get("time_major") is False:
                del config["time_major"]
        file.attrs["model_config"] = json.dumps(spec)
    return copy.getvalue()


def _objects(value: Any) -> Iterator[Json]:
    if isinstance(value, dict):
        yield from [value] * ("class_name" in value or "module" in value)
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from _objects(item)


def _is_inert(keras: Any, named: Json, kinds: set[str]) -> bool:
    """Whether it is a value, an initialiser or the like, or a layer that twogate has read."""
    name, module = str(named.get("class_name")), str(named.get("module", "keras"))
    if name == "function":
        name = str(named["config"])
        known = ".activations" in module and hasattr(keras.activations, name)
    else:
        families = (keras.initializers, keras.regularizers, keras.constraints)
        known = name in kinds or bool(_VALUES.fullmatch(name))
        known |= any(isinstance(getattr(family, name, None), type) for family in families)
    aliases = (None, name, "function")
    return known and bool(_CODE.fullmatch(module)) and named.get("registered_name") in aliases


def of_live(keras: Any, live: Any, root: Node, excuse: str, model: object) -> Original:
    """A model or a recurrent layer, which is left as it was found."""
    if root.kind in CELL_KINDS and root.kind.endswith("Cell"):
        live = keras.layers.RNN(live)
    ports = getattr(live, "inputs", None) or ()
    shapes, integers = [x.shape for x in ports], any("float" not in str(x.dtype) for x in ports)
    batch = next((shape[0] for shape in [*shapes, *_state_shapes(live)] if shape[0]), None)
    time = shapes[0][1] if shapes and len(shapes[0]) > 1 else None
    if (time or 0) > _MOST_STEPS:
        raise NotRunError(f"Keras would be slow on its fixed length of {time:,} steps")

    def run(inputs: list[Array]) -> list[Array]:
        if batch in (None, len(inputs[0])):
            return _called(keras, live, inputs)
        rows = range(len(inputs[0]))  # a graph takes any batch, so each row fills one of Keras's
        each = [_called(keras, live, [x[[row] * batch] for x in inputs]) for row in rows]
        return [np.stack([y[0] for y in outputs]) for outputs in zip(*each, strict=True)]

    # A chain keeps the masks that Keras 3.16.0 drops, and says so.
    padded = isinstance(model, Chain) and not Version(keras.__version__).drops_masks
    return Original(runtime_name(keras), run, batch, time, padded, excuse, integers)


def _state_shapes(live: Any) -> list[Any]:
    return [state.shape for state in states_of(live)]


def _called(keras: Any, live: Any, inputs: list[Array]) -> list[Array]:
    """From zero states."""
    as_array = keras.ops.convert_to_numpy if hasattr(keras, "ops") else np.asarray
    as_tensor = keras.ops.convert_to_tensor if hasattr(keras, "ops") else keras.backend.constant
    states = [(state, np.array(as_array(state))) for state in states_of(live)]
    try:
        for state, kept in states:
            state.assign(np.zeros_like(kept))
        with runtime.on_cpu(keras):
            x = _packed(getattr(live, "_inputs_struct", None), map(as_tensor, inputs))
            x = x if len(inputs) == 1 or hasattr(live, "_inputs_struct") else inputs
            return [np.asarray(as_array(y)) for y in leaves(live(x, training=False))]
    finally:
        for state, kept in states:
            state.assign(kept)


def _packed(structure: Any, tensors: Iterator[Any]) -> Any:
    if isinstance(structure, dict):
        return {key: _packed(structure[key], tensors) for key in sorted(structure)}
    if isinstance(structure, list | tuple):
        return type(structure)(_packed(item, tensors) for item in structure)
    return next(tensors)


def of_cells(directions: Sequence[tuple[Node, bool]], version: Version) -> Original:
    """One layer of a file, made anew in Keras from each direction's cell, and if it is reversed."""
    keras = runtime.import_keras("Running it")
    runs = [_direction(keras, *direction, version) for direction in directions]
    return Original(runtime_name(keras), lambda xs: [np.dstack([run(xs[0]) for run in runs])])


def _direction(keras: Any, node: Node, reverse: bool, version: Version) -> Callable[[Array], Array]:
    config, kind = node.config, node.kind.removesuffix("Cell")
    if kind not in ("GRU", "LSTM", "SimpleRNN"):
        raise NotRunError(f"it has no configuration that Keras 3 takes, being {node.kind}")
    names = [name for name in ("activation", "recurrent_activation") if name in config]
    settings: dict[str, Any] = {name: function_name(config[name]) for name in names}
    if "hard_sigmoid" in settings.values() and version.number < (3,):
        raise NotRunError("Keras 3 has another hard sigmoid than this file's Keras 2")
    settings |= {"use_bias": config.get("use_bias", True), "go_backwards": reverse}
    settings |= {"reset_after": config.get("reset_after", False)} if kind == "GRU" else {}
    arrays = [array() for array in node.arrays]
    with runtime.on_cpu(keras):
        layer = getattr(keras.layers, kind)(config["units"], return_sequences=True, **settings)
        layer.build((None, None, len(arrays[0])))
        layer.set_weights(arrays)
    call = partial(_called, keras, layer)
    return lambda x: call([x])[0][:, :: -1 if reverse else 1]
