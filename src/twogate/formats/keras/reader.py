"""Keras files and live objects, read into layers and a chain."""

import io
import json
import re
import zipfile
from collections.abc import Mapping
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py

from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, FileError, InputError
from twogate.formats.contents import Contents, Found, cause_of
from twogate.formats.keras import cells, tree
from twogate.formats.keras.cells import Version
from twogate.formats.keras.chains import ChainBuilder
from twogate.formats.keras.stores import Hdf5, LegacyStore, LiveStore, TreeStore, text
from twogate.formats.keras.tree import UNDESCRIBED, Node, Store
from twogate.formats.limits import MOST_JSON_BYTES, Budget
from twogate.formats.safetensors.model_file import Json
from twogate.graph.model import Graph
from twogate.graph.source import Source


def read(path: Path, given: Mapping[str, Any]) -> Contents:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            with h5py.File(file, "r") as weights:
                return _read_hdf5(Hdf5(weights, Budget(path)), given)
        with zipfile.ZipFile(file) as archive:
            Budget(path).spend_on_archive(archive)
            if archive.getinfo("config.json").file_size > MOST_JSON_BYTES:
                raise ValueError(f"its config.json is over {MOST_JSON_BYTES:,} bytes")
            spec = json.loads(archive.read("config.json"))
            version = Version(json.loads(archive.read("metadata.json"))["keras_version"])
            stored = io.BytesIO(archive.read("model.weights.h5"))
    with h5py.File(stored, "r") as weights:
        return _contents(spec, TreeStore(Hdf5(weights, Budget(path))), version, given)


def _read_hdf5(file: Hdf5, given: Mapping[str, Any]) -> Contents:
    attributes = file.objects[""].attrs
    root = "model_weights" if "model_weights" in file.objects else ""
    if not file.names(root, "layer_names"):
        return _contents(None, TreeStore(file), Version(""), given)
    written_by = attributes.get("keras_version", file.objects[root].attrs.get("keras_version"))
    version = Version(text(written_by or "1"))
    if version.number < (2,):
        raise FileError(
            "This file is from Keras 1, and twogate reads those of Keras 2.0 and later. "
            "Load it in Keras 2 and save it again."
        )
    config = attributes.get("model_config")
    spec = None if config is None else json.loads(text(config))
    return _contents(spec, LegacyStore(file, root), version, given)


def _contents(
    spec: Json | None, store: Store, version: Version, given: Mapping[str, Any]
) -> Contents:
    root = (
        Node("weights", "", children=store.discover()) if spec is None else tree.build(spec, store)
    )
    tree.hold_weights(root)
    if isinstance(store, TreeStore):
        tree.share_weights(root)
    contents = Contents(format=f"Keras {version.text or 'weights'}")
    names: dict[int, list[str]] = {}
    _add_layers(root, contents, names, version, given)

    halves = any(re.search(r"float16'|float8", repr(n.config.get("dtype"))) for n in root.walk())
    rounding = [
        "Keras runs it in 16 bits or fewer and twogate in float32, so the outputs differ "
        "by Keras's rounding"
    ] * halves

    def layers() -> dict[int, dict[str, Recurrent]]:
        read = contents.layers
        return {key: {n: read[n].layer for n in own if n in read} for key, own in names.items()}

    def chain() -> Chain:
        if not contents.layers:
            raise ConversionError("it describes no GRU, LSTM or SimpleRNN of Keras")
        if spec is None:
            raise ConversionError("it holds weights alone, and not how the layers are connected")
        stacks, notes = {key: list(own.values()) for key, own in layers().items()}, list(rounding)
        built = ChainBuilder(stacks, version, notes).build(root)
        contents.notes += notes
        return built

    def source() -> Source:
        from twogate.formats.keras.translation.model import source_of

        refused = [f"{name}, since {reason}" for name, reason in contents.refused.items()]
        translated = source_of(root, layers(), version, refused)
        translated.notes += rounding
        return translated

    contents.set_model(chain, None if spec is None else source)
    return contents


def _add_layers(
    node: Node,
    contents: Contents,
    names: dict[int, list[str]],
    version: Version,
    given: Mapping[str, Any],
) -> None:
    """Add every recurrent layer under `node`, and note in `names` which node each came from."""
    directions = node.children if node.kind == "Bidirectional" else [node]
    if not all(map(cells.is_recurrent, directions)):
        for child in node.children:
            _add_layers(child, contents, names, version, given)
        return
    readers = []
    for index, direction in enumerate(directions):
        reverse = direction.config.get("go_backwards", False)
        if direction.kind == UNDESCRIBED:
            reverse = bool(index) if len(directions) == 2 else None
        readers += [
            cache(partial(cells.read_cell, cell, reverse, version, given))
            for cell in cells.cell_nodes(direction)
        ]

    def both() -> Found | None:
        try:
            return cells.joined(readers[0](), readers[1]())
        except ConversionError:
            return None

    if len(directions) == len(readers) == 2 and (found := both()):
        names[id(node)] = [contents.add(node.name, lambda: found)]
    else:
        ends = [f".{index}" if len(readers) > 1 else "" for index in range(len(readers))]
        pairs = zip(ends, readers, strict=True)
        names[id(node)] = [contents.add(node.name + end, reader) for end, reader in pairs]


def from_live(model: Any) -> tuple[Recurrent | Chain | Graph, list[str]]:
    """A recurrent layer or cell as a layer, anything else as a chain or a graph; and notes."""
    bases = [base.__module__.partition(".")[0] for base in type(model).__mro__]
    package = next((name for name in bases if name in ("keras", "tf_keras")), None)
    if package is None or not hasattr(model, "get_weights"):
        raise InputError(f"Expected a Keras layer or model, got {type(model).__name__}.")
    if not model.built:
        raise InputError(f"{model.name} has no weights yet. Build it, or call it once.")
    try:
        config = model.get_config()
    except NotImplementedError:  # a subclass, which is refused by name below
        config = {"name": model.name}
    spec = {"class_name": type(model).__name__, "module": type(model).__module__, "config": config}
    contents = _contents(spec, LiveStore(model), Version(__import__(package).__version__), {})
    if not isinstance(contents.model, Chain):
        assert contents.source is not None
        try:
            graph = Graph(contents.source())
        except (ConversionError, ValueError, LookupError, TypeError) as error:
            reason = (
                str(error).rstrip(".") if isinstance(error, ConversionError) else cause_of(error)
            )
            raise ConversionError(
                f"Cannot convert the {type(model).__name__} {model.name} whole: {reason}. "
                "Pass its recurrent layers one at a time."
            ) from error
        return graph, graph._notes()
    lone = spec["class_name"] not in tree.MODELS and len(contents.layers) == 1
    if not lone or config.get("merge_mode", "concat") != "concat":
        return contents.model, contents.notes
    (layer,) = contents.model.layers
    if layer.reverse and config.get("return_sequences"):
        return layer, [f"{model.name} goes backwards: Keras's outputs are this layer's y[:, ::-1]"]
    return layer, []
