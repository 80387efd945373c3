"""A Keras functional model of one input and one output, as the paths that a chain can follow."""

from typing import Any, NamedTuple

from twogate.errors import ConversionError
from twogate.formats.keras.calls import Ref, calls_of, ends_of, leaves
from twogate.formats.keras.tree import Node

MASK_OPERATIONS = ("NotEqual", "Any")


class Call(NamedTuple):
    inputs: list[str]  # the layers whose outputs it takes
    constants: list[Any]  # its other positional arguments
    mask: str | None  # the operation whose result is passed as its mask


def sources(value: Any) -> list[str]:
    tensors = [leaf for leaf in leaves(value) if leaf is not None]
    for tensor in tensors:
        if not isinstance(tensor, Ref):
            raise ConversionError("a layer is given a constant")
        if tensor.output:
            raise ConversionError(f"the state or second output of {tensor.layer} is used")
    return [tensor.layer for tensor in tensors]


def call_of(node: Node) -> Call:
    if len(node.calls) != 1:
        raise ConversionError(f"its layer {node.name} is used {len(node.calls)} times")
    ((arguments, keywords),) = calls_of(node)
    mask = sources(keywords.pop("mask", None))
    if keywords.pop("training", None):
        raise ConversionError(f"its layer {node.name} is always called with training=True")
    if used := [name for name, value in keywords.items() if value is not None]:
        raise ConversionError(f"its layer {node.name} is called with {used[0]}=")
    inputs = sources(arguments[:1] if node.kind == "NotEqual" else arguments)
    if len(inputs) > 1 and node.kind != "Add":
        raise ConversionError(f"its layer {node.name} takes {len(inputs)} inputs, or a state")
    return Call(inputs, arguments[1:], mask[0] if mask else None)


class Graph:
    def __init__(self, model: Node) -> None:
        self.nodes = {node.name: node for node in model.children}
        inputs, outputs = (sources(ends_of(model, end)) for end in ("input", "output"))
        if len(inputs) != 1 or len(outputs) != 1:
            raise ConversionError(
                f"a chain has one input and one output, and it goes from {', '.join(inputs)} "
                f"to {', '.join(outputs)}"
            )
        self.input, self.output = inputs[0], outputs[0]
        self._paths = {self.input: [self.input]}

    def path(self, name: str) -> list[str]:
        """The layers from the input up to `name`. An Add stands for the branches that it joins."""
        if name not in self._paths:
            first, *others = map(self.path, call_of(self.nodes[name]).inputs)
            shared = [step for step in first if all(step in other for other in others)]
            self._paths[name] = [*shared, name]
        return self._paths[name]

    def branches(self, name: str) -> list[list[str]]:
        """The paths that an Add joins, from where they part."""
        start = len(self.path(name)) - 1
        return [self.path(end)[start:] for end in call_of(self.nodes[name]).inputs]

    def mask_origin(self, name: str) -> tuple[str, Any] | None:
        """The tensor that a mask compares, and the value that marks padding in it."""
        node = self.nodes[name]
        if node.kind == "Any" and node.config.get("axis") in (-1, 2, [-1], [2]):
            node = self.nodes[call_of(node).inputs[0]]
        if node.kind != "NotEqual":
            return None
        call = call_of(node)
        return call.inputs[0], call.constants[0]
