"""Which function translates a layer, with which settings; and what stands in the way of that."""

import inspect
import re
from collections.abc import Iterator
from typing import Any

from twogate.errors import ConversionError
from twogate.formats.keras.calls import calls_of, decoded
from twogate.formats.keras.cells import Version
from twogate.formats.keras.translation import attention, recurrent  # noqa: F401  (they register)
from twogate.formats.keras.translation.activations import function_of
from twogate.formats.keras.translation.operations import OPERATIONS, of_tensorflow
from twogate.formats.keras.translation.values import LAYERS, Function
from twogate.formats.keras.tree import INERT, MODELS, Node

TF_OPERATIONS = ("TFOpLambda", "SlicingOpLambda")
# Those that are taken only when they are off.
_OFF = ("quantization_config", "renorm", "sliding_window", "use_gate", "sparse", "ragged")
_OFF_IN_CALLS = ("training", "constants")
_OFF_IN_OPERATIONS = (
    *("dtype", "initial", "sparse", "ragged", "var", "num", "output_type", "exclusive", "reverse"),
    *("adjoint_a", "adjoint_b", "grad_a", "grad_b", "a_is_sparse", "b_is_sparse", "conjugate"),
    *("validate_indices", "on_value", "off_value"),
)


def _is_off(value: Any) -> bool:
    return value is None or value is False


def _is_default(name: str, value: Any) -> bool:
    """Of an argument that an operation's function may lack."""
    if name in ("decimals", "batch_dims"):
        return bool(value == 0)
    return name in _OFF_IN_OPERATIONS and _is_off(value)


def function_for(node: Node) -> Function | None:
    if node.kind in TF_OPERATIONS:
        return of_tensorflow(node.config["function"])[0]
    return OPERATIONS.get(node.kind.lower()) if node.operation else LAYERS.get(node.kind)


def is_operation(node: Node) -> bool:
    return node.operation or node.kind in TF_OPERATIONS


def settings_of(node: Node, keywords: dict[str, Any]) -> dict[str, Any]:
    """What its function is given by keyword: its configuration, and those of one call."""
    if not is_operation(node):
        used = {name: value for name, value in node.config.items() if not INERT.fullmatch(name)}
        return {
            name: value
            for name, value in (decoded(used) | keywords).items()
            if name != "mask" and not (name in _OFF + _OFF_IN_CALLS and _is_off(value))
        }
    if node.operation:
        keywords = decoded(node.config) | keywords
    else:
        names = of_tensorflow(node.config["function"])[1]
        keywords = {names.get(name, name): value for name, value in keywords.items()}
    return {
        name: value
        for name, value in keywords.items()
        if name != "name" and not _is_default(name, value)
    }


def described(node: Node, detail: object = "") -> str:
    kind = node.config["function"] if node.kind in TF_OPERATIONS else node.kind
    noun = "operation" if is_operation(node) else "layer"
    return f"the {kind} {noun} {node.name}" + (f" with {detail}" if detail else "")


def obstacles(node: Node, version: Version) -> Iterator[str]:
    """All that the configuration alone shows to be in the way, at any depth."""
    if node.kind in MODELS and "layers" not in node.config:
        yield described(node, "no list of layers")
    elif node.kind in MODELS or node.kind == "InputLayer" or function_for(node):
        wide = ["float64 numbers, which only a chain keeps"] * ("float64" in _policy(node))
        if details := dict.fromkeys([*wide, *unread(node, version)]):
            yield described(node, ", ".join(details))
        # A recurrent layer's cells have been checked in reading them.
        for child in () if node.kind == "RNN" else node.children:
            yield from obstacles(child, version)
    else:
        yield described(node)


def _policy(node: Node) -> str:
    return "" if is_operation(node) or node.kind == "InputLayer" else repr(node.config.get("dtype"))


def unread(node: Node, version: Version) -> Iterator[str]:
    """The settings and call arguments of one layer that neither a graph nor a chain takes."""
    if re.search("Quantized|_from_|GPTQ|AWQ", _policy(node)):
        yield "quantised weights"
        return
    function = function_for(node)
    known = inspect.signature(function).parameters if function else {}
    for keywords in [keywords for _, keywords in calls_of(node)] or [{}]:
        if function:
            settings = settings_of(node, keywords)
        else:  # a model or an input, which are translated by their structure
            settings = {name: node.config.get(name) for name in _OFF} | keywords
            settings = {n: v for n, v in settings.items() if n != "mask" and not _is_off(v)}
        for name, value in settings.items():
            if name not in known or name == "t":
                yield f"{name}={value!r:.30}"
            elif name == "activation":
                try:
                    function_of(value, version)
                except ConversionError as error:
                    yield str(error)
