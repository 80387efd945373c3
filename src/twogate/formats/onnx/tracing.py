"""Running a block's operators on tensors of fixed shapes. Whatever is constant folds on the way."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import onnx

from twogate.errors import ConversionError, InputError
from twogate.formats.contents import cause_of
from twogate.formats.onnx.blocks import Block, Preparer, Step, parameters_of
from twogate.formats.onnx.operators.registry import (
    LimitError,
    UnknownValueError,
    Value,
    is_computed,
    roots_of,
)
from twogate.graph.source import NeedsValueError
from twogate.graph.tensor import Tensor

MOST_STEPS = 200_000  # nodes traced, counting each turn of a loop that is unrolled
MOST_TURNS = 100_000  # of a loop, times those around it, unless an input has a longer axis
_MOST_SETTING = 16  # elements in an input that may be a setting, such as a sample rate


class NodeError(ConversionError):
    """Names the node that could not be traced."""


@dataclass(frozen=True)
class Subgraph:
    """A branch or a body, with the values that it sees around it."""

    trace: "Trace"
    block: Block
    outer: Mapping[str, Value]

    def __call__(self, *inputs: Value | None) -> list[Any]:
        return self.trace.run(self.block, inputs, self.outer)


class Trace:
    def __init__(self, inputs: Mapping[str, Tensor]) -> None:
        self._inputs, self._steps = inputs, 0
        longest = max((size for x in inputs.values() for size in x.shape), default=0)
        self.most_turns = max(MOST_TURNS, min(longest, 2**24))

    def run(
        self, block: Block, inputs: Sequence[Value | None], outer: Mapping[str, Value]
    ) -> list[Any]:
        if len(inputs) != len(block.inputs):
            raise ValueError(f"a graph takes {len(block.inputs)} inputs, and gets {len(inputs)}")
        own: dict[str, Any] = block.constants | dict(zip(block.inputs, inputs, strict=True))
        own |= {name: outer[name] for name in block.captured}
        self._steps += len(block.steps) + 1
        if self._steps > MOST_STEPS:
            raise LimitError(
                f"it has over {MOST_STEPS:,} nodes, counting each turn of a loop that has to be "
                "unrolled"
            )
        for step in block.steps:
            arguments = [own[name] if name else None for name in step.inputs]
            own.update(self._results(step, arguments, own))
        return [own[name] for name in block.outputs]

    def run_nodes(
        self,
        nodes: Iterable[onnx.NodeProto],
        opset: int,
        inputs: Mapping[str, Value],
        outputs: list[str],
    ) -> list[Any]:
        preparer = Preparer(opset)
        block = preparer.block([], nodes, outputs)
        if preparer.obstacles:
            raise ConversionError(f"it is defined by {'; '.join(preparer.obstacles)}")
        return self.run(block, [], inputs)

    def settings_behind(self, tensors: Sequence[Tensor]) -> list[str]:
        """The inputs that decide `tensors`, if all of them are a few whole numbers or booleans."""
        roots = roots_of(tensors)
        names = [name for name, x in self._inputs.items() if x in roots]
        small = all(x.dtype.kind in "biu" and x.size <= _MOST_SETTING for x in roots)
        return names if small and len(names) == len(roots) else []

    def _results(
        self, step: Step, arguments: list[Any], values: Mapping[str, Value]
    ) -> dict[str, Value]:
        keywords = {
            name: Subgraph(self, value, values) if isinstance(value, Block) else value
            for name, value in step.attributes.items()
        }
        parameters = parameters_of(step.operator)
        keywords |= {k: v for k, v in (("step", step), ("trace", self)) if k in parameters}
        while arguments and arguments[-1] is None:
            arguments.pop()
        try:
            given = step.operator(*arguments, **keywords)
            results = given if isinstance(given, tuple) else (given,)
            if any(step.outputs[len(results) :]):
                raise ConversionError(f"its outputs after the first {len(results)} are not taken")
            for y in results:
                if isinstance(y, Tensor) and y.value is None and not is_computed(y.dtype):
                    raise ConversionError(f"the type {y.dtype} is taken for constants only")
        except UnknownValueError as error:
            if names := self.settings_behind(error.tensors):
                subject = f"{_describe(step, arguments)} needs the value of {', '.join(names)}"
                raise NeedsValueError(subject, names) from None
            cause = "a shape, a position or a count in it depends on the data, and must be fixed"
            raise NodeError(f"{_describe(step, arguments)} cannot be traced: {cause}") from None
        except (NeedsValueError, NodeError, LimitError):
            raise
        except MALFORMED as error:
            raise NodeError(
                f"{_describe(step, arguments)} cannot be traced: {cause_of(error)}"
            ) from error
        return {name: y for name, y in zip(step.outputs, results, strict=False) if name}


# A node's arguments are not checked beforehand, so a wrong one raises any of these.
MALFORMED = (
    *(ConversionError, InputError, ValueError, TypeError, AttributeError),
    *(LookupError, ArithmeticError, RuntimeError, onnx.checker.ValidationError),
)


def _describe(step: Step, arguments: Sequence[Value | None]) -> str:
    shapes = [str(x.shape) if isinstance(x, Tensor) else "a sequence" for x in arguments if x]
    name = step.name or next(filter(None, step.outputs))
    return f"the {step.node.op_type} node {name!r}" + f", on {', '.join(shapes[:8])}," * bool(
        shapes
    )
