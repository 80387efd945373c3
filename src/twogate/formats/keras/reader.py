"""Keras files and live objects, read into layers and a chain."""

import io
import json
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import h5py

from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, FileError, InputError
from twogate.formats.checks import Check
from twogate.formats.contents import Contents, Found, cause_of
from twogate.formats.keras import cells, originals, tree
from twogate.formats.keras.cells import Version
from twogate.formats.keras.chains import ChainBuilder
from twogate.formats.keras.stores import Hdf5, LegacyStore, LiveStore, TreeStore, text
from twogate.formats.keras.tree import UNDESCRIBED, Node, Store
from twogate.formats.limits import MOST_JSON_BYTES, Budget
from twogate.formats.originals import Original, compare
from twogate.formats.safetensors.model_file import Json
from twogate.graph.model import Graph
from twogate.graph.source import Source


def read(paths: Sequence[Path], given: Mapping[str, Any]) -> Contents:
    """One file, or all the shards of one set of weights."""
    path, budget = paths[0], Budget(paths[0])
    with ExitStack() as stack:
        files = [stack.enter_context(each.open("rb")) for each in paths]
        if files[0].read(2) != b"PK":
            budget.add_file(sum(shard.stat().st_size for shard in paths[1:]))
            weights = Hdf5([stack.enter_context(h5py.File(file, "r")) for file in files], budget)
            return _read_hdf5(paths, weights, given)
        with zipfile.ZipFile(files[0]) as archive:
            Budget(path).spend_on_archive(archive)
            if archive.getinfo("config.json").file_size > MOST_JSON_BYTES:
                raise ValueError(f"its config.json is over {MOST_JSON_BYTES:,} bytes")
            spec = json.loads(archive.read("config.json"))
            version = Version(json.loads(archive.read("metadata.json"))["keras_version"])
            stored = stack.enter_context(h5py.File(io.BytesIO(archive.read("model.weights.h5"))))
        return _contents(spec, TreeStore(Hdf5([stored], budget)), version, given, path)


def _read_weights(paths: Sequence[Path], file: Hdf5, given: Mapping[str, Any]) -> Contents:
    """Only the first shard has the model's own group, and nothing in it says that more follow."""
    lone = FileError(
        f"{paths[0]} is one shard of a model's weights. Put the others and their .weights.json "
        "beside it, under the names that Keras gave them."
    )
    is_first = len(paths) == 1 and paths[0].name.endswith("_00000.weights.h5")
    has_layers = any(name.endswith("/vars") for name in file.objects)
    if has_layers and "vars" not in file.objects:
        raise lone
    contents = _contents(None, TreeStore(file), Version(""), given)
    for name, found in contents.layers.items():
        if not found.layer.bias and is_first:
            raise lone
        if not found.layer.bias and len(paths) == 1:
            note = "assumed that it has no bias, which in a sharded model may be in the next file"
            contents.layers[name] = replace(found, notes=(*found.notes, note))
    return contents


def _read_hdf5(paths: Sequence[Path], file: Hdf5, given: Mapping[str, Any]) -> Contents:
    attributes = file.objects[""].attrs
    root = "model_weights" if "model_weights" in file.objects else ""
    if not file.names(root, "layer_names"):
        return _read_weights(paths, file, given)
    written_by = attributes.get("keras_version", file.objects[root].attrs.get("keras_version"))
    version = Version(text(written_by or "1"))
    if version.number < (2,):
        raise FileError(
            "This file is from Keras 1, and twogate reads those of Keras 2.0 and later. "
            "Load it in Keras 2 and save it again."
        )
    config = attributes.get("model_config")
    spec = None if config is None else json.loads(text(config))
    return _contents(spec, LegacyStore(file, root), version, given, paths[0])


def _contents(
    spec: Json | None, store: Store, version: Version, given: Mapping[str, Any], origin: Any = None
) -> Contents:
    """`origin` is the file or the live object that `spec` describes."""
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

    def original(model: object) -> Original:
        assert spec is not None
        excuse = "Keras runs it in 16 bits or fewer" * halves
        if store.reordered:
            excuse = "Keras loads the weights of a partly frozen layer out of order"
        if isinstance(origin, Path):
            return originals.of_file(origin, spec, root, version, excuse, model)
        return originals.of_live(_package_of(origin), origin, root, excuse, model)

    contents.original = original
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
    found_cells: list[tuple[Node, bool | None]] = []
    for index, direction in enumerate(directions):
        reverse = direction.config.get("go_backwards", False)
        if direction.kind == UNDESCRIBED:
            reverse = bool(index) if len(directions) == 2 else None
        found_cells += [(cell, reverse) for cell in cells.cell_nodes(direction)]
    readers = [cache(partial(cells.read_cell, *cell, version, given)) for cell in found_cells]

    def runnable(found: Found, *places: int) -> Found:
        own = [(cell, bool(reverse)) for cell, reverse in map(found_cells.__getitem__, places)]
        return replace(found, original=partial(originals.of_cells, own, version))

    def one(place: int) -> Found:
        return runnable(readers[place](), place)

    def both() -> Found | None:
        try:
            return cells.joined(readers[0](), readers[1]())
        except ConversionError:
            return None

    if len(directions) == len(readers) == 2 and (found := both()):
        names[id(node)] = [contents.add(node.name, lambda: runnable(found, 0, 1))]
    else:
        ends = [f".{index}" if len(readers) > 1 else "" for index in range(len(readers))]
        names[id(node)] = [
            contents.add(node.name + end, partial(one, at)) for at, end in enumerate(ends)
        ]


def _package_of(model: Any) -> Any:
    bases = [base.__module__.partition(".")[0] for base in type(model).__mro__]
    return next((__import__(name) for name in bases if name in ("keras", "tf_keras")), None)


def from_live(model: Any) -> tuple[Recurrent | Chain | Graph, list[str], Check]:
    """A recurrent layer or cell as a layer, anything else as a chain or a graph.

    Also the notes on it, and how it compared with the model itself.
    """
    package = _package_of(model)
    if package is None or not hasattr(model, "get_weights"):
        raise InputError(f"Expected a Keras layer or model, got {type(model).__name__}.")
    if not model.built:
        raise InputError(f"{model.name} has no weights yet. Build it, or call it once.")
    try:
        config = model.get_config()
    except NotImplementedError:  # a subclass, which is refused by name below
        config = {"name": model.name}
    spec = {"class_name": type(model).__name__, "module": type(model).__module__, "config": config}
    contents = _contents(spec, LiveStore(model), Version(package.__version__), {}, model)
    assert contents.source is not None
    assert contents.original is not None
    try:
        whole = contents.model if isinstance(contents.model, Chain) else Graph(contents.source())
        for layer in model._flatten_layers():
            if patched := {"call", "inner_loop", "compute_mask"} & _own_methods(layer):
                raise ConversionError(f"the {min(patched)} method of {layer.name} was replaced")
        check = compare(whole, partial(contents.original, whole))
    except (ConversionError, ValueError, LookupError, TypeError) as error:
        reason = str(error).rstrip(".") if isinstance(error, ConversionError) else cause_of(error)
        advice = " Pass its recurrent layers one at a time." * hasattr(model, "layers")
        raise ConversionError(
            f"Cannot convert the {type(model).__name__} {model.name} whole: {reason}.{advice}"
        ) from error
    if isinstance(whole, Graph):
        return whole, whole._notes(), check
    lone = spec["class_name"] not in tree.MODELS and len(contents.layers) == 1
    if not lone or config.get("merge_mode", "concat") != "concat":
        return whole, contents.notes, check
    (layer,) = whole.layers
    note = f"{model.name} goes backwards: Keras's outputs are this layer's y[:, ::-1]"
    return layer, [note] * bool(layer.reverse and config.get("return_sequences")), check


def _own_methods(layer: Any) -> set[str]:
    """Those that the object has in place of its class's. Keras wraps some of those itself."""
    functions = ((name, value) for name, value in vars(layer).items() if callable(value))
    return {
        name
        for name, value in functions
        if not tree.is_kerass(getattr(value, "__globals__", {}).get("__name__"))
    }
