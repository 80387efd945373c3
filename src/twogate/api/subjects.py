"""Gets a model ready to become C, or says why it cannot."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from twogate.api.whole import with_steps
from twogate.core.arrays import Array
from twogate.core.branches import walk, weight_count
from twogate.core.chain import Chain
from twogate.core.narrow import NarrowMatrix
from twogate.core.precision import with_dtype
from twogate.core.time_stages import Centre, Recurrence
from twogate.errors import ConversionError, InputError
from twogate.formats.c import passes
from twogate.formats.c.interface import EXACT
from twogate.formats.c.precision import as_int8
from twogate.formats.c.subjects import ChainSubject, GraphSubject, Subject
from twogate.formats.contents import Contents
from twogate.graph import narrowing
from twogate.graph.lowering import needs_whole_sequence
from twogate.graph.model import Graph
from twogate.graph.primitives import Map, NarrowProduct, NarrowTake, Recur, Take
from twogate.graph.sizes import by_name, listed
from twogate.graph.tensor import Node, compact
from twogate.tasks.base import ChainModel

MOST_WEIGHTS = 2**24
MOST_STEPS = 2**20  # of a chain over a fixed length
_LARGE_WHOLE_NUMBERS = (
    "It multiplies or counts whole numbers, which C holds as floats: one that reaches "
    f"{EXACT[-1]:,} becomes NaN."
)
_ROUNDED = "The float64 weights were rounded to float32."


def subject_of(
    model: object,
    shapes: Mapping[str, Sequence[int]] | None = None,
    int8: bool = False,
    every_state: bool = False,
) -> tuple[Subject, list[str]]:
    """The model as the exporter takes it, and notes. With `int8` its reference is rounded too."""
    subject, notes = (
        _of_graph(model, shapes, int8)
        if isinstance(model, Graph)
        else _of_chain(model, shapes, int8, every_state)
    )
    if int8 and subject.precision:
        raise InputError(f"This model is {subject.precision} already. Leave out --int8.")
    return subject, notes


def _of_chain(
    model: object, shapes: Mapping[str, Sequence[int]] | None, int8: bool, every_state: bool
) -> tuple[Subject, list[str]]:
    original = model.chain if isinstance(model, ChainModel) else Chain([model])
    if given := by_name(shapes, "shapes"):
        original = with_steps(original, given, Contents())
    if isinstance(model, ChainModel) and original.dtype == np.float64:
        raise ConversionError(
            "This model is float64, because its data moves too little for float32 to follow, and "
            "C export is float32. Subtract the level from the data, and train again."
        )
    _check_size(weight_count(original.stages))
    steps, chain = _steps_of(original), with_dtype(original, np.float32)
    for stage in walk(chain.stages):
        if not all(np.isfinite(array).all() for array in stage.arrays()):
            raise ConversionError(
                f"The {stage.kind} stage has weights that are NaN or infinite in float32. "
                "Export a model from before its training diverged."
            )
    subject = ChainSubject(chain, steps, as_int8(chain) if int8 else original, every_state)
    return subject, [_ROUNDED] * (original.dtype == np.float64)


def _check_size(count: int) -> None:
    if count > MOST_WEIGHTS:
        raise ConversionError(
            f"C export holds at most {MOST_WEIGHTS:,} weights, and this model has {count:,}. "
            "Convert it to .onnx instead."
        )


def _steps_of(chain: Chain) -> int | None:
    """The length that it must be exported over; None if it streams."""
    if chain.input_size is None and not chain.takes_tokens:
        raise ConversionError("No stage of this chain fixes its input size, which C needs.")
    stage, steps = needs_whole_sequence(chain), chain.window or chain._steps
    if stage is None:
        return None
    if steps and steps > MOST_STEPS:
        raise ConversionError(
            f"C export takes a fixed length of at most {MOST_STEPS:,} steps, got {steps:,}. "
            "Give a shorter one, and run a long sequence in parts."
        )
    if steps:
        return steps
    if isinstance(stage, Recurrence):
        way = "bidirectional" if stage.layer.bidirectional else "reversed"
        reason = f"{stage.layer!r} is {way}: its output at each step depends on later steps"
    elif isinstance(stage, Centre):
        reason = "a centre stage needs the whole sequence"
    else:
        reason = f"its {stage.kind} stage does not"
    shape = ",".join(map(str, [1, "STEPS", *[chain.input_size] * (not chain.takes_tokens)]))
    raise ConversionError(
        f"A stream runs forward in time, and {reason}. This model has no fixed window to run "
        f"over instead: give its input's shape, as in --shape x={shape} (in Python, shapes=)."
    )


def _of_graph(
    graph: Graph, shapes: Mapping[str, Sequence[int]] | None, int8: bool
) -> tuple[Subject, list[str]]:
    program, notes = graph._fixed(shapes)
    nodes = list(program.every_node())
    _check_size(
        sum(array.size for array in {id(a): a for n in nodes for a in _weights(n)}.values())
    )
    for node in nodes:
        _check_whole_numbers(node)
    if empty := [name for name, y in program.step_outputs.items() if not y.size]:
        raise ConversionError(
            f"The output {empty[0]} is empty at these sizes. Give larger ones with --shape."
        )
    ends = (
        {name: x.shape for name, x in end.items()}
        for end in (program.step_inputs, program.step_outputs)
    )
    outline = "A graph from {} to {}.".format(*map(listed, ends))
    reference = passes.for_c(program, int8=True) if int8 else program
    subject = GraphSubject(program, outline, reference, narrowing.precision_of(graph))
    wide = any(y.dtype == np.float64 for node in nodes for y in node.outputs)
    carried = ", ".join(f"{name} <- {output}" for name, output in program.states.items())
    notes = [f"{note[0].upper()}{note[1:]}." for note in notes] + [_ROUNDED] * wide
    maps = (node.primitive for node in nodes if isinstance(node.primitive, Map))
    counts = any(program.inputs[name].dtype.kind in "iu" for name in program.states)
    if counts or any(m.dtype.kind in "iu" and m.function in ("multiply", "power") for m in maps):
        notes.append(_LARGE_WHOLE_NUMBERS)
    return subject, [f"states: {carried}"] * bool(carried) + notes


def _weights(node: Node) -> Iterator[Array | NarrowMatrix]:
    yield from (
        x.value
        for x in node.inputs
        if x.value is not None and x.value.size == compact(x.value).size
    )
    if isinstance(node.primitive, Recur):
        yield from Recurrence(node.primitive.layer).parameters()
    elif isinstance(node.primitive, NarrowProduct | NarrowTake):
        yield from narrowing.matrices_of(node)


def _check_whole_numbers(node: Node) -> None:
    """C holds them as floats. A larger one is harmless only as a bound."""
    bounds = isinstance(node.primitive, Map) and node.primitive.function.startswith(("less", "m"))
    bounds = bounds and node.primitive != Map("multiply", node.outputs[0].dtype)
    sizes = [x.shape[0] for x in node.inputs[:1] if isinstance(node.primitive, Take)]
    for x in node.inputs:
        if x.value is not None and x.dtype.kind in "iu" and x.size and not bounds:
            sizes += [int(compact(x.value).min()), int(compact(x.value).max())]
    if large := [size for size in sizes if size not in EXACT]:
        raise ConversionError(
            f"C export computes with whole numbers up to {EXACT[-1]:,}, and this model needs "
            f"{large[0]:,}. Convert it to .onnx instead."
        )
