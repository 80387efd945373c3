"""A whole model, layer by layer, as the source of a graph."""

import itertools
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError
from twogate.formats.contents import cause_of
from twogate.formats.keras.calls import Connections, Ref, decoded, leaves, mapped
from twogate.formats.keras.cells import Version
from twogate.formats.keras.translation import settings
from twogate.formats.keras.translation.values import Context, Value, layer
from twogate.formats.keras.tree import MODELS, Node
from twogate.formats.onnx.builder import Builder, Shape
from twogate.formats.onnx.source import STATEFUL, OnnxSource
from twogate.graph.tensor import placeholder

_MOST_CALLS = 10_000


class _LayerError(ConversionError):
    """Names its layer already."""


def source_of(
    model: Node,
    layers: Mapping[int, Mapping[str, Recurrent]],
    version: Version,
    refused: list[str],
) -> OnnxSource:
    """`layers` are the recurrent layers that were read, and `refused` says why others were not."""
    if found := dict.fromkeys([*settings.obstacles(model, version), *refused]):
        raise ConversionError(f"it has what twogate does not take: {'; '.join(found)}")
    if model.kind not in MODELS:
        raise ConversionError("it is a lone layer, which records no input; put it in a model")
    if _count_calls(model) > _MOST_CALLS:
        raise ConversionError(f"it unfolds to over {_MOST_CALLS:,} calls of layers")
    t = Context(Builder(np.float32), version, layers, model)
    declared = _inputs_of(model)
    several = sum(None in shape[1:] for shape, _ in declared.values()) > 1
    inputs = [_input(t, name, *input, several) for name, input in declared.items()]
    outputs = _apply(t, model, [inputs], {})
    for name, y in zip(_output_names(model, outputs), leaves(outputs), strict=True):
        dtype = {"f": np.float32, "i": np.int32, "b": np.bool_}[y.kind]
        value = t.op.cast(y.name, dtype) if y.kind == "i" else y.name
        t.op.output(name, value, [None] * y.rank, dtype)
    proto = t.op.model()
    if t.stateful:
        onnx.helper.set_model_props(proto, {STATEFUL: "\n".join(t.stateful)})
    source = OnnxSource(proto)
    batches = [shape[0] for shape, _ in declared.values()]
    if any(batches) and not _takes_any_batch(source, declared):
        for value_info, batch in zip(proto.graph.input, batches, strict=True):
            if batch:
                value_info.type.tensor_type.shape.dim[0].dim_value = batch
        source = OnnxSource(proto)
    source.notes += t.notes
    return source


def _count_calls(node: Node) -> int:
    return max(len(node.calls), 1) * (1 + sum(map(_count_calls, node.children)))


def _takes_any_batch(source: OnnxSource, declared: Mapping[str, tuple[Shape, str]]) -> bool:
    """A model that records its batch may have constants or shapes of that size."""
    try:
        for batch in (1, 2, 3):  # a constant of 2 rows fits both 1 and 2
            shapes = ([batch, *(int(n or 1) for n in shape[1:])] for shape, _ in declared.values())
            pairs = zip(source.inputs.items(), shapes, strict=True)
            source.trace({name: placeholder(shape, x.dtype) for (name, x), shape in pairs})
    except ConversionError:
        return False
    return True


def _inputs_of(model: Node) -> dict[str, tuple[Shape, str]]:
    """The shape and the type of each, by name, in Keras's order."""
    if model.kind == "Sequential":
        first = model.children[0]
        if first.kind in MODELS:
            return _inputs_of(first)
        nodes = {first.name if first.kind == "InputLayer" else f"{first.name}_input": first}
    else:
        graph = Connections(model)
        refs = list(leaves(graph.inputs))
        names = _names(graph.inputs, [ref.layer for ref in refs])
        nodes = {name: graph.nodes[ref.layer] for name, ref in zip(names, refs, strict=True)}
    inputs = {}
    for name, node in nodes.items():
        config = node.config
        shape = config.get("batch_shape") or config.get("batch_input_shape")
        if not (shape := shape or model.config.get("build_input_shape")):
            raise ConversionError("it does not record the shape of its input; build it first")
        dtype = config.get("dtype") if node.kind == "InputLayer" else None
        inputs[name] = decoded(shape), dtype or "float32"
    return inputs


def _names(structure: Any, of_layers: list[str]) -> list[str]:
    """A dictionary's keys, and otherwise the names of the layers."""
    flat = isinstance(structure, dict) and len(structure) == len(of_layers)
    return sorted(structure) if flat else of_layers


def _output_names(model: Node, outputs: Any) -> list[str]:
    if model.kind == "Sequential":
        return _names(outputs, [model.children[-1].name for _ in leaves(outputs)])
    return _names(outputs, [ref.layer for ref in leaves(Connections(model).outputs)])


def _input(t: Context, name: str, shape: Shape, dtype: str, several: bool) -> Value:
    """Each input's free sizes are its own, but for the batch."""
    if "float" in dtype:
        dtype = "float32"
    elif dtype != "bool" and "int" not in dtype:
        raise ConversionError(f"its input {name} has the type {dtype}")
    words = itertools.chain(["time"], (f"size{n}" for n in itertools.count(2)))
    sizes = [size or (f"{name}_" if several else "") + next(words) for size in shape[1:]]
    kind = np.dtype(dtype).kind.replace("u", "i")
    x = t.op.input(name, ["batch", *sizes], dtype)
    return Value(t.op.cast(x, np.int64) if kind == "i" else x, len(shape), kind)


def _apply(t: Context, node: Node, arguments: list[Any], keywords: dict[str, Any]) -> Any:
    """Call a layer, an operation or a model."""
    each = _masks(keywords.get("mask"), arguments)
    masks = [mask if mask is None else t.value(mask, "b") for mask in each]
    t = replace(t, node=node, mask_given=any(masks))
    if t.mask_given:
        given = iter(masks)
        arguments[0] = mapped(lambda x: _with_mask(x, next(given, None)), arguments[0])
    if node.kind == "InputLayer":
        return arguments[0]
    if node.kind == "Sequential":
        (x,) = arguments
        for child in node.children:
            x = _apply(t, child, [x[0] if isinstance(x, list) and len(x) == 1 else x], {})
        return x
    if node.kind in MODELS:
        return _functional(t, Connections(node), *arguments)
    function = settings.function_for(node)
    assert function is not None
    try:
        y = function(t, *arguments, **settings.settings_of(node, keywords))
    except _LayerError:
        raise
    except ConversionError as error:
        raise _LayerError(f"twogate does not take {settings.described(node, error)}") from error
    except (TypeError, ValueError, LookupError, AttributeError) as error:
        cause = f"settings or weights that are not those of Keras's own ({cause_of(error)})"
        raise _LayerError(f"twogate does not take {settings.described(node, cause)}") from error
    return mapped(lambda x: x.bare(x.name), y) if settings.is_operation(node) else y


def _masks(mask: Any, arguments: list[Any]) -> list[Any]:
    """One for each tensor of the first argument. A constant may be a nested list itself."""
    listed = isinstance(mask, list) and isinstance(arguments[0], list)
    if listed and all(isinstance(m, Value | None) or np.ndim(m) > 1 for m in mask):
        return list(mask)
    apart = isinstance(mask, dict | list) and all(isinstance(m, Value | None) for m in leaves(mask))
    return list(leaves(mask)) if apart else [mask]


def _with_mask(x: Any, mask: Value | None) -> Any:
    return replace(x, mask=mask) if mask and isinstance(x, Value) else x


def _functional(t: Context, graph: Connections, inputs: Any) -> Any:
    values: dict[Ref, Value] = dict(
        zip(leaves(graph.inputs), map(t.value, leaves(inputs)), strict=True)
    )

    def resolved(item: Any) -> Any:
        if isinstance(item, slice):
            return slice(*map(resolved, (item.start, item.stop, item.step)))
        return values[item] if isinstance(item, Ref) else item

    for ref in graph.in_order():
        results = _apply(t, graph.nodes[ref.layer], *mapped(resolved, graph.calls[ref]))
        values |= {replace(ref, output=at): y for at, y in enumerate(leaves(results))}
    return mapped(resolved, graph.outputs)


@layer("TimeDistributed")
def time_distributed(t: Context, x: Value) -> Value:
    """The layer within sees each step as a row of a larger batch."""
    op, (inner,) = t.op, t.node.children
    if any(node.config.get("stateful") for node in inner.walk()):
        raise ConversionError("a stateful layer within")

    def folded(v: Value) -> Value:
        return v.bare(op("Reshape", v.name, op("Concat", [-1], t.sizes(v, 2), axis=0)), -1)

    def unfolded(v: Value) -> Value:
        sizes = op("Concat", t.sizes(x, 0, 2), t.sizes(v, 1), axis=0)
        return v.bare(op("Reshape", v.name, sizes), 1)

    (rows,) = leaves(_apply(t, inner, [_with_mask(folded(x), x.mask and folded(x.mask))], {}))
    y = unfolded(rows)
    if t.since(3):
        y.mask = t.handed_on(x.mask)
    elif rows.mask:
        y.mask = unfolded(rows.mask)
    elif x.mask:
        y.mask = t.reduced("Max", x.mask, range(2, x.mask.rank))
    return y
