"""A Keras model as a tree of layers with their weights, whatever it was stored in."""

import re
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from twogate.core.arrays import Array
from twogate.formats.containers import real_weights
from twogate.formats.safetensors.model_file import Json

MODELS = ("Sequential", "Functional", "Model")
CELL_KINDS = {
    "GRU": "gru",
    "CuDNNGRU": "gru",
    "GRUCell": "gru",
    "LSTM": "lstm",
    "CuDNNLSTM": "lstm",
    "LSTMCell": "lstm",
    "SimpleRNN": "rnn",
    "SimpleRNNCell": "rnn",
}
UNDESCRIBED = "recurrent weights"  # the kind of a node that no configuration describes
# The settings of a layer that affect only training or speed, or that describe the layers within it.
INERT = re.compile(
    r".*_(initializer|regularizer|constraint)|name|trainable|dtype|batch_input_shape|input_shape"
    r"|autocast|seed|rng_type|force_generator|(recurrent_)?dropout|unroll|implementation|use_cudnn"
    r"|unit_forget_bias|(renorm_)?momentum|renorm_clipping|synchronized|lora_rank|lora_alpha"
    r"|layer|backward_layer|cell|enable_caching_device|fused|virtual_batch_size"
)
_MOST_DEPTH = 16
_WITH_WEIGHTS = re.compile(
    r"(Einsum)?Dense|Embedding|PReLU|(Batch|Layer|Group|RMS)?Normalization|(Additive)?Attention"
    r"|(Depthwise|Separable)?Conv[123]D(Transpose)?"
)
_PROJECTIONS = ("query", "key", "value", "output")  # of a MultiHeadAttention

Lazy = Callable[[], Array]


@dataclass
class Node:
    kind: str  # Keras's class; a class of the user's own never has one of those names here
    name: str
    config: Json = field(default_factory=dict)
    arrays: Sequence[Lazy] = ()
    children: Sequence["Node"] = ()
    calls: Sequence[Any] = ()  # in a functional model, its inbound nodes
    operation: bool = False  # one of keras.ops, some of which have the name of a layer
    strangers: Sequence[str] = ()  # the paths of other weights within an undescribed cell

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()


class Store(ABC):
    """The weights of one layer and of all within it."""

    reordered = False  # whether the file lists some layer's weights out of their order

    @abstractmethod
    def arrays(self) -> list[Lazy]: ...

    @abstractmethod
    def part(self, role: str) -> "Store":
        """That of the attribute cell, layer, forward_layer or backward_layer."""

    @abstractmethod
    def members(self, role: str, specs: list[Json]) -> list["Store"]:
        """Those of a model's "layers", or a stack's "cells"."""

    @abstractmethod
    def discover(self) -> list[Node]:
        """The recurrent layers within, going by the weights alone."""

    def module(self) -> str | None:
        """Where the layer's class is defined, if the store knows better than the configuration."""
        return None

    def own_functions(self) -> Json:
        """The settings that name one of Keras's activations, but hold another function."""
        return {}


def group_names(classes: Sequence[str]) -> list[str]:
    """How Keras 3 names weights: by class in snake case and a count, not by the layer's name."""
    counts: Counter[str] = Counter()
    names = []
    for name in classes:
        words = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", re.sub(r"\W", "", name))
        stem = words.lower()
        names.append(f"{stem}_{counts[stem]}" if counts[stem] else stem)
        counts[stem] += 1
    return names


def is_kerass(module: object) -> bool:
    """Whether a module is Keras's own, and not a user's or an add-on's, such as keras_hub."""
    return str(module).partition(".")[0] in ("keras", "tf_keras", "tensorflow")


def is_kerass_object(spec: Json) -> bool:
    return is_kerass(spec.get("module", "keras")) and ">" not in str(spec.get("registered_name"))


def name_of(spec: Json) -> str:
    config = spec["config"]
    name = spec.get("name") or (config.get("name") if isinstance(config, dict) else None)
    return str(name or spec["class_name"])


def build(spec: Json, store: Store, depth: int = 0) -> Node:
    if depth > _MOST_DEPTH:
        raise ValueError(f"its layers are nested over {_MOST_DEPTH} deep")
    inner = partial(build, depth=depth + 1)
    kind, config = spec["class_name"], spec["config"]
    if isinstance(config, list):  # a Sequential of Keras 2.0 and 2.1
        config = {"layers": config}
    kind = re.sub(r"(?<=BatchNormalization)V[12]$", "", kind)  # TensorFlow 1.13 and 2.0
    if not is_kerass_object(spec | {"module": store.module() or spec.get("module", "keras")}):
        kind = f"custom {kind}"
    config = config | store.own_functions()
    node = Node(kind, name_of(spec), config, calls=spec.get("inbound_nodes", ()))
    if "module" in spec:
        node.operation = bool(re.match(r"keras\.src\.(ops|activations)\.", str(spec["module"])))
    else:  # a .h5 file names no modules
        in_keras_3 = any(isinstance(call, dict) and "args" in call for call in node.calls)
        node.operation = in_keras_3 and "trainable" not in config and "Dropout" not in kind

    def members(role: str) -> list[Node]:
        stores = store.members(role, config[role])
        return [inner(*pair) for pair in zip(config[role], stores, strict=True)]

    if kind in MODELS and "layers" in config:
        node.children = members("layers")
    elif kind == "StackedRNNCells":
        node.children = members("cells")
    elif kind == "RNN":
        node.children = [inner(config["cell"], store.part("cell"))]
    elif kind == "TimeDistributed":
        node.children = [inner(config["layer"], store.part("layer"))]
    elif kind == "Bidirectional":
        forward = config["layer"]
        turned = {"go_backwards": not forward["config"].get("go_backwards", False)}
        backward = config.get("backward_layer") or forward | {"config": forward["config"] | turned}
        node.children = [
            inner(forward, store.part("forward_layer")),
            inner(backward, store.part("backward_layer")),
        ]
    elif kind in CELL_KINDS:
        node.arrays = (store if kind.endswith("Cell") else store.part("cell")).arrays()
    elif _WITH_WEIGHTS.fullmatch(kind):
        node.arrays = store.arrays()
    elif kind == "MultiHeadAttention":
        parts = (f"{lead}{role}_dense" for lead in ("", "_") for role in _PROJECTIONS)
        node.arrays = store.arrays() or [a for part in parts for a in store.part(part).arrays()]
    else:
        node.children = store.discover()
    return node


def _read_now(read: Lazy) -> Lazy:
    """A failure is put off until the array is wanted, as it may never be."""
    try:
        return partial(np.asarray, read())
    except Exception as error:
        return partial(_raise, error)


def _raise(error: Exception) -> Array:
    raise error


def hold_weights(root: Node) -> None:
    """Read every layer's weights, so that they outlive the file."""
    for node in root.walk():
        node.arrays = list(map(_read_now, node.arrays))


def share_weights(root: Node) -> None:
    """A .keras file describes a layer in each nested model that uses it, but stores it once."""
    stored: dict[tuple[str, str], list[Node]] = {}
    for node in root.walk():
        if node.arrays:
            stored.setdefault((node.kind, node.name), []).append(node)
    for node in root.walk():
        if not node.arrays and len(twins := stored.get((node.kind, node.name), [])) == 1:
            node.arrays = twins[0].arrays


def checked_weights(node: Node, shapes: Sequence[tuple[Any, ...] | None]) -> list[Array]:
    """Its arrays, checked against the shapes that its configuration implies; None is any."""
    arrays = [real_weights(array(), node.name) for array in node.arrays]
    fits = len(arrays) == len(shapes) and all(
        shape is None
        or (
            a.ndim == len(shape)
            and all(n in (None, m) for n, m in zip(shape, a.shape, strict=True))
        )
        for a, shape in zip(arrays, shapes, strict=True)
    )
    if not fits:
        found = [array.shape for array in arrays]
        raise ValueError(f"the weights of {node.name}, {found}, do not fit its {node.kind} layer")
    return arrays
