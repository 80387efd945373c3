"""Operators that ONNX defines by others, traced through that definition."""

from typing import TYPE_CHECKING, Any

import onnx
import onnx.inliner
from onnx import helper

from twogate.formats.onnx.operators.registry import Value, operator
from twogate.graph.tensor import Tensor

if TYPE_CHECKING:
    from twogate.formats.onnx.blocks import Step
    from twogate.formats.onnx.tracing import Trace

_DEFINED = (
    *("Attention", "RotaryEmbedding", "CausalConvWithState", "LinearAttention", "GeGLU", "SwiGLU"),
    *("BlackmanWindow", "HammingWindow", "HannWindow", "CenterCropPad"),
    *("MeanVarianceNormalization", "DynamicQuantizeLinear"),
)


@operator(*_DEFINED)
def expanded(*inputs: Value | None, step: "Step", trace: "Trace", **_: Any) -> tuple[Value, ...]:
    node = onnx.NodeProto()
    node.CopyFrom(step.node)
    function = _definition(node, step.opset, inputs)
    function.domain = node.domain = "definition"
    model = helper.make_model(
        helper.make_graph([node], "definition", [], []),
        functions=[function],
        opset_imports=[*function.opset_import, helper.make_opsetid(node.domain, 1)],
    )
    nodes = onnx.inliner.inline_local_functions(model).graph.node
    opset = next(entry.version for entry in function.opset_import if not entry.domain)
    given = {name: x for name, x in zip(node.input, inputs, strict=False) if x is not None}
    results = iter(trace.run_nodes(nodes, opset, given, list(filter(None, step.outputs))))
    return tuple(next(results) if name else [] for name in step.outputs)


def _definition(
    node: onnx.NodeProto, opset: int, inputs: tuple[Value | None, ...]
) -> onnx.FunctionProto:
    """The schema's function for this node, which is given the attributes that it left out."""
    schema: Any = onnx.defs.get_schema(node.op_type, opset)
    given = {attribute.name for attribute in node.attribute}
    for name, attribute in schema.attributes.items():
        if name not in given and attribute.default_value.name:
            node.attribute.append(attribute.default_value)
    if schema.has_function:
        body = schema.get_function_with_opset_version(max(schema.function_opset_versions))
    else:
        types = [_type_of(x).SerializeToString() for x in inputs]
        types += [b""] * (len(node.input) - len(types))
        body = schema.get_context_dependent_function(node.SerializeToString(), types)
    if not body:
        raise ValueError("ONNX defines no result for these inputs and attributes")
    function: onnx.FunctionProto = onnx.FunctionProto.FromString(body)
    return function


def _type_of(x: Value | None) -> onnx.TypeProto:
    if isinstance(x, Tensor):
        return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
    return onnx.TypeProto()
