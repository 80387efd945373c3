"""A whole ONNX model, which is traced into the graph's primitives for each set of sizes."""

import math
from collections.abc import Mapping
from typing import Any

import onnx

from twogate.errors import ConversionError
from twogate.formats.contents import cause_of
from twogate.formats.limits import Budget, most_unpacked
from twogate.formats.onnx.blocks import Preparer
from twogate.formats.onnx.constants import load_external_data
from twogate.formats.onnx.inlining import inlined, other_opset, standard_opset, uninlined
from twogate.formats.onnx.operators.registry import LimitError, is_computed
from twogate.formats.onnx.tracing import MALFORMED, Trace
from twogate.graph.source import Declared, Source
from twogate.graph.tensor import Spend, Tensor, folding_budget

NEWEST_OPSET = 29  # a later one may give an operator another meaning
STATEFUL = "twogate.stateful"  # the metadata that lists the `stateful` nodes, one to a line


class OnnxSource(Source):
    """`budget` is that of the model's file, and lets external data beside it be read."""

    def __init__(self, model: onnx.ModelProto, budget: Budget | None = None) -> None:
        model = inlined(model, budget)
        if not 0 < (opset := standard_opset(model) or 0) <= NEWEST_OPSET:
            raise ConversionError(
                f"its opset is {opset or 'not given'}, and whole networks are read "
                f"up to opset {NEWEST_OPSET}; export it at that or an older one"
            )
        if function := next(uninlined(model), None):
            raise ConversionError(f"it calls {other_opset(function, opset)}")
        self.model = load_external_data(model, budget) if budget else model
        self._stored = sum(tensor.ByteSize() for tensor in self.model.graph.initializer)
        self._stored += sum(node.ByteSize() for node in self.model.graph.node)
        graph, preparer = self.model.graph, Preparer(opset)
        preparer.name_layers(graph)
        try:
            with folding_budget(_allowance(self._stored)):
                self._block = preparer.graph(graph)
        except MALFORMED as error:
            raise ConversionError(
                f"its graph does not hold together ({cause_of(error)})"
            ) from error
        self.inputs, self.outputs = {}, self._block.outputs
        for value in graph.input:
            try:
                if value.name in self._block.inputs:
                    self.inputs[value.name] = _declared(value, preparer)
            except ConversionError as error:
                preparer.obstacles[f"the input {value.name!r}, of {error}"] = None
        if preparer.obstacles:
            raise ConversionError(
                f"it uses what twogate does not take: {'; '.join(sorted(preparer.obstacles))}"
            )
        if self._block.captured:
            raise ConversionError(f"nothing in it defines {min(self._block.captured)!r}")
        if any(len(set(names)) < len(names) for names in (self._block.inputs, self.outputs)):
            raise ConversionError("two of its inputs, or two of its outputs, have the same name")
        sizes = (size for shape, _ in self.inputs.values() for size in shape or ())
        if not all(isinstance(x, str | int) for x in (*self.inputs, *self.outputs, *sizes)):
            raise ConversionError("the name of an input, an output or a size is not UTF-8")
        if not self.outputs or "" in self.outputs:
            raise ConversionError("it has no outputs, or one without a name")
        listed = (entry.value for entry in model.metadata_props if entry.key == STATEFUL)
        self.stateful = frozenset(next(listed, "").splitlines())
        self.notes = [
            f"its {name} numbers are widened, and all is computed in float32"
            for name in sorted(preparer.widened)
        ]

    def __reduce__(self) -> tuple[Any, ...]:
        return OnnxSource, (self.model,), {"notes": self.notes}

    def trace(self, inputs: Mapping[str, Tensor]) -> list[Tensor]:
        # Sizes that the caller chose raise the allowance; those that the file declares do not.
        chosen = 0
        for name, (shape, dtype) in self.inputs.items():
            least = math.prod(size for size in shape or () if isinstance(size, int))
            chosen += max(inputs[name].size - least, 0) * dtype.itemsize
        with folding_budget(_allowance(self._stored + chosen)):
            results = Trace(inputs).run(self._block, [inputs[name] for name in self.inputs], {})
        for name, result in zip(self.outputs, results, strict=True):
            if not isinstance(result, Tensor):
                raise ConversionError(f"its output {name!r} is a sequence, and must be a tensor")
            if not is_computed(result.dtype):
                raise ConversionError(f"its output {name!r} has the type {result.dtype}")
        return results


def _declared(value: onnx.ValueInfoProto, preparer: Preparer) -> Declared:
    if not value.type.HasField("tensor_type"):
        kind = (value.type.WhichOneof("value") or "undefined").removesuffix("_type")
        raise ConversionError(f"the type {kind}")
    tensor = value.type.tensor_type
    shape = tuple(
        size.dim_value if size.dim_value > 0 else size.dim_param for size in tensor.shape.dim
    )
    return Declared(shape if tensor.HasField("shape") else None, preparer.dtype(tensor.elem_type))


def _allowance(stored: int) -> Spend:
    left = limit = most_unpacked(stored)

    def spend(shape: tuple[int, ...], itemsize: int) -> None:
        nonlocal left
        left -= abs(math.prod(shape)) * itemsize
        if left < 0:
            raise LimitError(
                f"with a constant of shape {shape}, it evaluates to over the limit of {limit:,} "
                "bytes for a model and inputs of this size"
            )

    return spend
