"""A model's local functions, spelled out in its graph at the model's own opset."""

from collections.abc import Iterator
from contextlib import suppress

import onnx
import onnx.inliner
from onnx import helper

from twogate.formats.limits import Budget
from twogate.formats.onnx.constants import is_standard, nodes_in

_Key = tuple[str, str, str]


def standard_opset(owner: onnx.ModelProto | onnx.FunctionProto) -> int | None:
    return next((x.version for x in owner.opset_import if x.domain in ("", "ai.onnx")), None)


def inlined(model: onnx.ModelProto, budget: Budget | None) -> onnx.ModelProto:
    """A function whose operators cannot be brought to that opset is still called in the result."""
    if not model.functions:
        return model
    prepared = onnx.ModelProto()
    prepared.CopyFrom(model)
    _give_defaults(prepared)
    _unify_opsets(prepared)
    if budget:
        _check_size(prepared, budget)
    result = onnx.inliner.inline_local_functions(prepared)
    if any(uninlined(result)):
        with suppress(Exception):  # the converter lacks many steps, and has errors of every kind
            typed = onnx.shape_inference.infer_shapes(result)
            result = onnx.inliner.inline_local_functions(typed, convert_version=True)
    return result


def uninlined(model: onnx.ModelProto) -> Iterator[onnx.FunctionProto]:
    """The functions that the graph calls, directly or not."""
    left, pending = _by_key(model), list(nodes_in(model.graph.node))
    while pending:
        if function := left.pop(_key(pending.pop()), None):
            pending += nodes_in(function.node)
            yield function


def other_opset(function: onnx.FunctionProto, opset: int) -> str:
    """Why a function was not inlined."""
    return (
        f"the function {function.name}, whose operators of opset {standard_opset(function)} differ "
        f"from those of the model's {opset}; export it with one opset"
    )


def _key(node: onnx.NodeProto) -> _Key:
    return node.domain, node.op_type, node.overload


def _by_key(model: onnx.ModelProto) -> dict[_Key, onnx.FunctionProto]:
    return {(f.domain, f.name, f.overload): f for f in model.functions}


def _give_defaults(model: onnx.ModelProto) -> None:
    """The inliner drops an attribute that a call leaves to the function's default."""
    functions = _by_key(model)
    for node in [n for owner in (model.graph, *model.functions) for n in nodes_in(owner.node)]:
        if function := functions.get(_key(node)):
            given = {attribute.name for attribute in node.attribute}
            node.attribute.extend(a for a in function.attribute_proto if a.name not in given)


def _unify_opsets(model: onnx.ModelProto) -> None:
    """The inliner passes over a function that imports another version of any domain."""
    opset = standard_opset(model) or 0
    if not opset and (opset := max(standard_opset(f) or 0 for f in model.functions)):
        model.opset_import.append(helper.make_opsetid("", opset))
    versions = {entry.domain: entry.version for entry in model.opset_import}
    for function in model.functions:
        own = standard_opset(function)
        for entry in function.opset_import:
            if entry.domain not in ("", "ai.onnx"):
                entry.version = versions.setdefault(entry.domain, entry.version)
            elif own and all(_means_the_same(n, own, opset) for n in nodes_in(function.node)):
                entry.version = opset


def _means_the_same(node: onnx.NodeProto, own: int, opset: int) -> bool:
    """Most new versions of an operator only add types, or attributes that it need not use."""
    if own == opset or not is_standard(node):
        return True
    from twogate.formats.onnx.operators.registry import OPERATORS

    kind, (low, high) = node.op_type, sorted((own, opset))
    if not onnx.defs.has(kind, low) or any(low < n <= high for n in OPERATORS.get(kind, ())):
        return False
    schema = onnx.defs.get_schema(kind, opset)
    names = {attribute.name for attribute in node.attribute}
    fits = schema.min_input <= len(node.input) <= schema.max_input
    return fits and names <= schema.attributes.keys()


def _check_size(model: onnx.ModelProto, budget: Budget) -> None:
    """Functions that each call the next twice would grow without bound."""
    functions = _by_key(model)
    sizes: dict[_Key, int] = {}

    def size(node: onnx.NodeProto) -> int:
        if (key := _key(node)) in functions and key not in sizes:
            sizes[key] = sum(map(size, functions[key].node))
        inner = (n for a in node.attribute for graph in (a.g, *a.graphs) for n in graph.node)
        return int(node.ByteSize()) + sizes.get(key, 0) + sum(map(size, inner))

    budget.spend("its functions", [sum(map(size, model.graph.node))])
