"""The three places that Keras's weights come from: its two HDF5 layouts, and live objects."""

import itertools
import re
from collections.abc import Mapping, Sequence
from functools import partial
from types import FunctionType
from typing import Any

import h5py
import numpy as np

from twogate.core.arrays import Array
from twogate.errors import FileError
from twogate.formats.gates import kind_of
from twogate.formats.keras import tree
from twogate.formats.keras.tree import UNDESCRIBED, Lazy, Node, Store
from twogate.formats.limits import Budget
from twogate.formats.safetensors.model_file import Json

_DIRECTIONS = ("forward_layer", "backward_layer")
# The order in which a layer makes its weights, and a MultiHeadAttention its projections.
_WEIGHTS = (
    *("kernel", "depthwise_kernel", "pointwise_kernel", "recurrent_kernel", "bias"),
    *("gamma", "beta", "moving_mean", "moving_variance"),
)
_PROJECTIONS = ("query", "key", "value", "attention_output")


def text(value: object) -> str:
    return value.decode() if isinstance(value, bytes) else str(value)


class Hdf5:
    """The groups and datasets of a file, or its shards, by path. No link is followed outside."""

    def __init__(self, files: Sequence[h5py.File], budget: Budget) -> None:
        self._budget = budget
        self.objects: dict[str, Any] = {"": files[0]}
        for file in files:
            file.visititems(self._add)
            if file.visititems_links(lambda _, link: isinstance(link, h5py.ExternalLink) or None):
                raise self._outside("a link")

    def _add(self, path: str, item: Any) -> None:
        # Keras 2.13 on Windows wrote its paths with backslashes.
        self.objects.setdefault(path.replace("\\", "/"), item)

    def _outside(self, what: str) -> FileError:
        return FileError(
            f"{self._budget.path} has {what} that leads to another file, which is never followed. "
            "Save the model again with Keras."
        )

    def read(self, path: str) -> Array:
        dataset = self.objects[path]
        if dataset.external or dataset.is_virtual:
            raise self._outside(f"a dataset, {path},")
        self._budget.spend(path, dataset.shape, max(4, dataset.dtype.itemsize))
        self._budget.spend(path, dataset.chunks or [0], dataset.dtype.itemsize)
        if dataset.dtype.kind not in "fiuV":
            raise ValueError(f"{path} holds no numbers")
        array: Array = np.asarray(dataset[()])
        if text(dataset.attrs.get("dtype")) == "bfloat16":
            return (array.view("<u2").astype(np.uint32) << 16).view(np.float32)
        return array

    def names(self, path: str, attribute: str) -> list[str]:
        """A list in a group's attributes, which Keras 2 splits into numbered parts when long."""
        attributes = self.objects[path].attrs
        numbered = (f"{attribute}{n}" for n in itertools.count())
        parts = [attribute, *itertools.takewhile(attributes.__contains__, numbered)]
        return [text(name) for part in parts for name in attributes.get(part, ())]


def _join(*parts: str) -> str:
    return "/".join(filter(None, parts))


class TreeStore(Store):
    """The layout of .keras and .weights.h5: layers/gru/cell/vars/0."""

    def __init__(self, file: Hdf5, path: str = "") -> None:
        self._file, self._path = file, path

    def arrays(self) -> list[Lazy]:
        paths = (_join(self._path, "vars", str(n)) for n in itertools.count())
        present = itertools.takewhile(self._file.objects.__contains__, paths)
        return [partial(self._file.read, path) for path in present]

    def part(self, role: str) -> "TreeStore":
        return TreeStore(self._file, _join(self._path, role))

    def members(self, role: str, specs: list[Json]) -> list[Store]:
        early = "_layer_checkpoint_dependencies"  # Keras 2.12 and 2.13
        if any(path.startswith(_join(self._path, early)) for path in self._file.objects):
            role = early if role == "layers" else role
        names = tree.group_names([spec["class_name"] for spec in specs])
        return [self.part(_join(role, name)) for name in names]

    def discover(self) -> list[Node]:
        second = re.compile(
            rf"({re.escape(self._path)}/.*)/vars/1" if self._path else "(.*)/vars/1"
        )
        paths = [
            m[1] for m in map(second.fullmatch, self._file.objects) if m and self._is_cell(m[1])
        ]
        owners: dict[str, dict[str, Node]] = {}
        for path in paths:
            owner, _, direction = path.removesuffix("/cell").rpartition("/")
            if direction not in _DIRECTIONS:
                owner, direction = path.removesuffix("/cell"), ""
            node = Node(UNDESCRIBED, self._name(owner), arrays=TreeStore(self._file, path).arrays())
            node.strangers = [
                other
                for other, item in self._file.objects.items()
                if other.startswith(f"{path}/") and not other.startswith(f"{path}/vars/")
                if isinstance(item, h5py.Dataset)
            ]
            owners.setdefault(owner, {})[direction] = node
        return [_paired(nodes) for nodes in owners.values()]

    def _is_cell(self, path: str) -> bool:
        """By its place, or by its shapes: a subclassed model may call a cell anything."""
        if re.search(r"(^|[/_])cell(_\d+)?$", path):
            return True
        first, second = (self._file.objects.get(f"{path}/vars/{n}") for n in "01")
        match getattr(first, "shape", None), getattr(second, "shape", None):
            case (_, rows), (hidden, columns):
                return rows == columns and kind_of(rows, hidden) is not None
        return False

    def _name(self, path: str) -> str:
        group = self._file.objects.get(_join(path, "vars"))
        recorded = None if group is None else group.attrs.get("name")
        return text(recorded or path.rpartition("/")[2])


def _paired(nodes: Mapping[str, Node]) -> Node:
    if "" in nodes:
        return nodes[""]
    pair = [nodes[direction] for direction in _DIRECTIONS]
    return Node("Bidirectional", pair[0].name, children=pair)


def _as_made(paths: list[str]) -> list[str]:
    """A .h5 file lists frozen weights last. This puts each layer's back in order, by name."""
    layers: dict[str, list[tuple[tuple[int, int], int]]] = {}  # each weight's rank and place
    for place, path in enumerate(paths):
        *folders, name = path.partition(":")[0].split("/")
        within = folders and folders[-1] in _PROJECTIONS and len(folders) > 1
        projection = _PROJECTIONS.index(folders.pop()) if within else 0
        rank = projection, _WEIGHTS.index(name) if name in _WEIGHTS else -1
        layers.setdefault("/".join(folders), []).append((rank, place))
    ordered = list(paths)
    for weights in layers.values():
        if len({rank for rank, _ in weights if rank[1] >= 0}) == len(weights):
            for (_, place), (_, source) in zip(weights, sorted(weights), strict=True):
                ordered[place] = paths[source]
    return ordered


class ListStore(Store):
    """The layout of .h5: each of the model's layers lists the names of its weights, in order."""

    def __init__(self, weights: list[tuple[str, Lazy]], name: str, top: Store | None) -> None:
        # A stateful layer's state and a dropout's seed are listed too.
        self._weights = [w for w in weights if not re.search("rnn_state|seed_generator", w[0])]
        self._name, self._top = name, top or self

    def arrays(self) -> list[Lazy]:
        return [array for _, array in self._weights]

    def part(self, role: str) -> "ListStore":
        if role not in _DIRECTIONS:
            return self
        # Frozen weights are listed last, whichever direction they belong to.
        weights = sorted(self._weights, key=lambda w: not re.search("(^|/)forward_", w[0]))
        half = len(weights) // 2
        own = weights[:half] if role == "forward_layer" else weights[half:]
        return ListStore(own, self._name, self._top)

    def members(self, role: str, specs: list[Json]) -> list[Store]:
        if role == "cells":
            counts = [2 + spec["config"].get("use_bias", True) for spec in specs]
            named = [
                [w for w in self._weights if w[0].split("/")[-2:-1] == [tree.name_of(spec)]]
                for spec in specs
            ]
            weights = iter(self._weights)
            listed = [list(itertools.islice(weights, count)) for count in counts]
            if list(map(len, named)) == counts and named != listed:  # a frozen cell is listed last
                listed, self._top.reordered = named, True
            return [ListStore(own, self._name, self._top) for own in listed]
        names = {tree.name_of(spec) for spec in specs}

        def owner(path: str) -> str | None:
            parts = path.split("/")[:-1]
            # TensorFlow numbers a scope whose name is taken.
            renumbered = [re.sub(r"_\d+$", "", part) for part in parts]
            return next((part for part in [*parts, *renumbered] if part in names), None)

        def weights_of(spec: Json) -> list[tuple[str, Lazy]]:
            if spec["class_name"] in tree.MODELS:  # its own name may be in no path
                return self._weights
            own = [w for w in self._weights if owner(w[0]) == tree.name_of(spec)]
            # Beside its own name, a numbered one is that of a layer in another nested model.
            return [w for w in own if tree.name_of(spec) in w[0].split("/")[:-1]] or own

        return [ListStore(weights_of(spec), tree.name_of(spec), self._top) for spec in specs]

    def discover(self) -> list[Node]:
        folders: dict[str, list[tuple[str, Lazy]]] = {}
        for weight in self._weights:
            folders.setdefault(weight[0].rpartition("/")[0], []).append(weight)
        owners: dict[str, dict[str, Node]] = {}
        for folder, weights in folders.items():
            if any("recurrent_kernel" in name for name, _ in weights):
                turn = re.fullmatch(r"(.*)/(forward|backward)_[^/]*(/[^/]*)?", folder)
                owner, direction = (turn[1], f"{turn[2]}_layer") if turn else (folder, "")
                node = Node(UNDESCRIBED, self._name, arrays=[array for _, array in weights])
                node.strangers = [f for f in folders if folder and f.startswith(f"{folder}/")]
                owners.setdefault(owner, {})[direction] = node
        nodes = {owner: _paired(found) for owner, found in owners.items()}
        if len(nodes) > 1:
            for owner, node in nodes.items():
                node.name = owner
        return list(nodes.values())


class LegacyStore(ListStore):
    """A whole model in the layout of .h5."""

    def __init__(self, file: Hdf5, root: str) -> None:
        super().__init__([], "", None)
        self._layers = {}
        for layer in file.names(root, "layer_names"):
            listed = file.names(_join(root, layer), "weight_names")
            names = _as_made(listed)
            self.reordered |= names != listed
            weights: list[tuple[str, Lazy]] = [
                (name, partial(file.read, _join(root, layer, name))) for name in names
            ]
            self._layers[layer] = ListStore(weights, layer, self)

    def members(self, role: str, specs: list[Json]) -> list[Store]:
        names = map(tree.name_of, specs)
        return [self._layers.get(name, ListStore([], name, self)) for name in names]

    def discover(self) -> list[Node]:
        return [node for store in self._layers.values() for node in store.discover()]


class LiveStore(Store):
    def __init__(self, layer: Any) -> None:
        self._layer = layer

    def arrays(self) -> list[Lazy]:
        if getattr(self._layer, "lora_enabled", False):  # these properties include the update
            names = ("kernel", "embeddings", "bias")
            tensors = [getattr(self._layer, name, None) for name in names]
            ops = __import__("keras").ops
            return [partial(ops.convert_to_numpy, t) for t in tensors if t is not None]
        return [partial(np.asarray, array) for array in self._layer.get_weights()]

    def part(self, role: str) -> Store:
        return LiveStore(getattr(self._layer, role))

    def members(self, role: str, specs: list[Json]) -> list[Store]:
        layers = getattr(self._layer, role)
        if role == "layers":  # the configuration lists inputs and operations too
            named = {layer.name: layer for layer in layers}
            layers = [named.get(tree.name_of(spec)) for spec in specs]
        return [LiveStore(layer) for layer in layers]

    def discover(self) -> list[Node]:
        return []

    def module(self) -> str | None:
        return None if self._layer is None else type(self._layer).__module__

    def own_functions(self) -> Json:
        settings = {}
        for setting in ("activation", "recurrent_activation"):
            function = getattr(self._layer, setting, None)
            if not isinstance(function, FunctionType):
                continue
            name, module = function.__name__, str(function.__module__)
            framework = tree.is_kerass(module) or module.partition(".")[0] in ("jax", "torch")
            # The gelu of keras.ops is the approximate one, unlike that of keras.activations.
            if not framework or (
                name == "gelu" and not re.search("activations|tensorflow", module)
            ):
                settings[setting] = f"{module}.{name}"
        return settings
