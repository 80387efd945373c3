"""An ONNX graph under construction."""

import hashlib
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import DTypeLike
from onnx import helper, numpy_helper

OPSET = 17
_IR_VERSION = 8  # the one that came with that opset, so that older runtimes open the file

Shape = list[int | str | None]


def _element_type(dtype: DTypeLike) -> int:
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class _Names:
    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def fresh(self, stem: str) -> str:
        name = stem
        while self._counts[name]:
            name = f"{stem}_{self._counts[stem]}"
            self._counts[stem] += 1
        self._counts[name] = 1
        return name


class Builder:
    """A value is the name of a tensor. Anything else passed to an operator becomes a constant."""

    def __init__(self, dtype: DTypeLike) -> None:
        self.dtype = np.dtype(dtype)  # of the signal
        self._graph = onnx.GraphProto(name="twogate")
        self._constants: dict[object, str] = {}
        self._nodes = self._graph.node  # of the graph, or of the loop body under construction
        self._fresh, self._fresh_node = _Names().fresh, _Names().fresh

    def constant(self, value: Any, dtype: DTypeLike | None = None) -> str:
        """Floats take the signal's type, and whole numbers int64, unless `dtype` is given."""
        array = np.asarray(value)
        array = array.astype(dtype or (self.dtype if array.dtype.kind == "f" else np.int64))
        key = (array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest())
        if key not in self._constants:  # a shared layer's weights are stored once
            name = self._constants[key] = self._fresh("constant")
            self._graph.initializer.append(numpy_helper.from_array(array, name))
        return self._constants[key]

    def node(
        self, operator: str, inputs: list[Any], outputs: int, name: str = "", **attributes: Any
    ) -> list[str]:
        name = self._fresh_node(name or operator.lower())
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        results = [self._fresh(f"{name}:{index}") for index in range(outputs)]
        self._nodes.append(helper.make_node(operator, names, results, name, **attributes))
        return results

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        return self.node(operator, list(inputs), 1, **attributes)[0]

    def cast(self, value: str, dtype: DTypeLike) -> str:
        return self("Cast", value, to=_element_type(dtype))

    def scan(
        self, turn: Callable[..., Sequence[str]], carried: list[str], scanned: list[str]
    ) -> list[str]:
        """A loop over the first axis of `scanned`: the final `carried` values, then the stacks.

        `turn` takes the carried values and a row of each scanned one, and gives the next carried
        values and the rows to stack.
        """
        body = onnx.GraphProto(name=self._fresh("body"))
        body.input.extend(onnx.ValueInfoProto(name=self._fresh("turn")) for _ in carried + scanned)
        outer, self._nodes = self._nodes, body.node
        for result in turn(*(value.name for value in body.input)):
            body.output.add(name=self("Identity", result))
        self._nodes = outer
        settings = {"body": body, "num_scan_inputs": len(scanned)}
        return self.node("Scan", carried + scanned, len(body.output), "", **settings)

    def input(self, name: str, shape: Shape, dtype: DTypeLike) -> str:
        name = self._fresh(name)
        self._graph.input.append(helper.make_tensor_value_info(name, _element_type(dtype), shape))
        return name

    def output(
        self, name: str, value: str, shape: Shape, dtype: DTypeLike, first: bool = False
    ) -> None:
        name = self._fresh(name)
        self._graph.node.append(helper.make_node("Identity", [value], [name]))
        info = helper.make_tensor_value_info(name, _element_type(dtype), shape)
        self._graph.output.insert(0 if first else len(self._graph.output), info)

    def model(self) -> onnx.ModelProto:
        return helper.make_model(
            self._graph,
            producer_name="twogate",
            ir_version=_IR_VERSION,
            opset_imports=[helper.make_opsetid("", OPSET)],
        )
