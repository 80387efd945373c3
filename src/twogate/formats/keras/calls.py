"""The connections of a Keras functional model, in either of the two ways they are written."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from twogate.errors import ConversionError
from twogate.formats.keras.tree import Node

_CONSTANT = "_CONSTANT_VALUE"  # in Keras 2, in place of a layer's name
# For Keras 3's layers, the arguments that come between the input and the mask.
_BEFORE_MASK = {
    **dict.fromkeys(("GRU", "LSTM", "SimpleRNN", "RNN", "Bidirectional"), 1),
    **dict.fromkeys(("GlobalAveragePooling1D", "Softmax", "Attention", "AdditiveAttention"), 0),
}

Arguments = tuple[list[Any], dict[str, Any]]  # by position and by keyword


@dataclass(frozen=True)
class Ref:
    """A tensor: one output of one call of a layer."""

    layer: str
    call: int
    output: int


def leaves(value: Any) -> Iterator[Any]:
    """What nested lists and dictionaries hold, in Keras's order: a dictionary's is by key."""
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    if isinstance(value, list | tuple):
        for item in value:
            yield from leaves(item)
    else:
        yield value


def states_of(live: Any) -> list[Any]:
    """The variables that the stateful layers in a model or layer carry between calls."""
    layers = [x for x in live._flatten_layers() if hasattr(x, "cell") and x.stateful]
    return [state for layer in layers for state in leaves(layer.states) if state is not None]


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [mapped(function, item) for item in value]
    return function(value)


def _is_history(value: Any) -> bool:
    return (
        isinstance(value, list | tuple)
        and len(value) in (3, 4)
        and isinstance(value[0], str)
        and isinstance(value[1], int)
    )


def decoded(value: Any) -> Any:
    """A serialised argument or setting, with its tensors as `Ref`s and its tuples as lists."""
    if _is_history(value):
        return decoded(value[2]) if value[0] == _CONSTANT else Ref(*value[:3])
    if isinstance(value, list | tuple):
        return list(map(decoded, value))
    if not isinstance(value, dict):
        return value
    config = value.get("config", value)
    match value.get("class_name"):
        case "__keras_tensor__":
            return Ref(*config["keras_history"])
        case "__numpy__" | "__tensor__":
            exact = str(config["dtype"]).startswith(("int", "uint", "bool"))
            return np.array(config["value"], config["dtype"] if exact else np.float32)
        case "__tuple__" | "TensorShape" if isinstance(config, dict):
            return decoded(config.get("value", config.get("items")))
        case "__tuple__":
            return decoded(config)
        case "__ellipsis__":
            return ...
        case "__slice__" | None if config.keys() == {"start", "stop", "step"}:
            return slice(*(decoded(config[part]) for part in ("start", "stop", "step")))
        case None:
            return {key: decoded(item) for key, item in value.items()}
    return value  # an object, such as an activation


def calls_of(node: Node) -> list[Arguments]:
    calls: list[Arguments] = []
    for call in node.calls:
        if isinstance(call, dict) and "args" in call:
            arguments, keywords = decoded(call["args"]), decoded(call["kwargs"])
            if not node.operation and _BEFORE_MASK.get(node.kind) == len(arguments) - 2:
                keywords["mask"] = arguments.pop()
            calls.append((arguments, keywords))
            continue
        # Keras 2 lists the tensors of the first argument, each with all the other arguments.
        entry = call
        while not _is_history(entry):
            if isinstance(entry, str):  # whose first item is a string again
                raise ValueError(f"a call of {node.name} names no tensor")
            entry = next(iter(entry.values() if isinstance(entry, dict) else entry))
        lone = isinstance(call, list) and len(call) == 1 and "function" not in node.config
        calls.append(([decoded(call[0] if lone else call)], decoded(dict(*entry[3:]))))
    return calls


def ends_of(model: Node, end: str) -> Any:
    """The `Ref`s of a model's "input" or "output", in their own structure."""
    return decoded(model.config[f"{end}_layers"])


def refs_in(value: Any) -> list[Ref]:
    bounds = (
        bound
        for leaf in leaves(value)
        for bound in ((leaf.start, leaf.stop, leaf.step) if isinstance(leaf, slice) else (leaf,))
    )
    return [bound for bound in bounds if isinstance(bound, Ref)]


class Connections:
    """A functional model's calls, each under the `Ref` of its first output."""

    def __init__(self, model: Node) -> None:
        self.nodes = {node.name: node for node in model.children}
        self.inputs, self.outputs = ends_of(model, "input"), ends_of(model, "output")
        calls = {name: calls_of(node) for name, node in self.nodes.items()}
        if any(
            isinstance(call, dict) and "args" in call for n in model.children for call in n.calls
        ):
            self.outputs = mapped(self._as_in_arguments, self.outputs)
        # Keras 2 counts the calls of most nested models from 1, and lists only calls that are used.
        first: dict[str, int] = {}
        for ref in refs_in([self.outputs, list(calls.values())]):
            first[ref.layer] = min(ref.call, first.get(ref.layer, ref.call))
        self.calls = {
            Ref(name, first.get(name, 0) + number, 0): arguments
            for name, own in calls.items()
            for number, arguments in enumerate(own)
        }

    def _as_in_arguments(self, ref: Ref) -> Ref:
        """Keras 3 counts a nested functional model's calls from 1 among the outputs alone."""
        nested = self.nodes[ref.layer].kind == "Functional"
        return Ref(ref.layer, ref.call - nested, ref.output)

    def _sources(self, value: Any) -> list[Ref]:
        firsts = (Ref(ref.layer, ref.call, 0) for ref in refs_in(value))
        return [ref for ref in firsts if ref in self.calls]

    def in_order(self) -> list[Ref]:
        """The calls that lead to an output, as Keras runs them: the furthest from one first."""
        finished: dict[Ref, None] = {}
        entered = set()
        pending = [(ref, False) for ref in self._sources(self.outputs)[::-1]]
        while pending:
            ref, leaving = pending.pop()
            if leaving:
                finished[ref] = None
            elif ref not in entered:
                entered.add(ref)
                pending.append((ref, True))
                pending += [(source, False) for source in self._sources(self.calls[ref])[::-1]]
            elif ref not in finished:
                raise ConversionError(f"its layer {ref.layer} depends on its own output")
        depths: dict[Ref, int] = {}
        for ref in reversed(finished):
            depth = depths.setdefault(ref, 0)
            for source in self._sources(self.calls[ref]):
                depths[source] = max(depth + 1, depths.get(source, 0))
        return sorted(depths, key=lambda ref: -depths[ref])
