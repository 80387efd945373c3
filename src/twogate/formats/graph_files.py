"""Writing a graph in our own format or as ONNX, and running the result against the interpreter."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path

import numpy as np
from onnx import helper, numpy_helper

from twogate._extras import require
from twogate.core.arrays import Array
from twogate.errors import ConversionError, MissingExtraError
from twogate.formats import reading
from twogate.formats.contents import cause_of
from twogate.formats.onnx.narrow import NarrowSource, widened
from twogate.formats.safetensors import graphs
from twogate.formats.verification import Check, compared, onnx_session
from twogate.graph.model import Graph
from twogate.graph.primitives import Loop
from twogate.graph.program import Program
from twogate.graph.tensor import compact

_STEPS = 8  # of a graph with states

_Run = Callable[[dict[str, Array]], list[Array]]


def to_bytes(graph: Graph, target: str) -> bytes:
    """The file for any target but C."""
    if target == "twogate":
        return graphs.to_bytes(graph)
    if target != "ONNX":
        raise ConversionError(
            f"Cannot convert exactly to {target}: this model is a graph, not a chain of layers. "
            "These can run it: twogate (.safetensors), ONNX (.onnx), C (.c). Or take one recurrent "
            "layer with --layer."
        )
    model = graphs.model_of(graph)
    if isinstance(source := graph._source, NarrowSource):
        if source.precision != "float16":
            raise ConversionError(
                f"Cannot convert exactly to ONNX: {source.precision} rounds each product's inputs "
                "too. These can run it: twogate (.safetensors), C (.c). Or convert the original."
            )
        model = widened(model, source.weights)
    shapes = dict(graph._shapes)
    if shapes and not graph._failure:  # the states' sizes follow from them
        shapes |= {name: graph.inputs[name] for name in graph.states}
    for value in list(model.graph.input):
        tensor = value.type.tensor_type
        if value.name in graph._constants:
            dtype = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
            fixed = numpy_helper.from_array(graph._constants[value.name].astype(dtype))
            model.graph.node.insert(0, helper.make_node("Constant", [], [value.name], value=fixed))
            model.graph.input.remove(value)
        elif value.name in shapes:
            value.type.CopyFrom(helper.make_tensor_type_proto(tensor.elem_type, shapes[value.name]))
    return bytes(model.SerializeToString())


def verify(graph: Graph, content: bytes, target: str) -> Check:
    """Raise ConversionError unless the file agrees with `graph`, or cannot be run here."""
    if not graph._programs:
        return Check(None, reason="no size was found that it runs at; give one with --shape")
    if target == "twogate":
        return _compared(graph, "twogate", _reloaded(content))
    try:
        runtime = require("onnxruntime", "Checking it")
    except MissingExtraError as error:
        return Check(None, reason=str(error).rstrip("."))
    name = f"{runtime.__name__} {runtime.__version__}"
    if any("widened" in note for note in graph._source.notes):
        return Check(None, reason=f"it keeps its narrow numbers, which {name} does not widen")
    try:
        session = onnx_session(runtime, content)
        return _compared(graph, name, lambda feed: session.run(None, feed))
    except ConversionError:
        raise
    except Exception as error:  # its errors have no common class
        raise ConversionError(
            f"{name} cannot run the result ({cause_of(error)}). Nothing was written."
        ) from error


def _reloaded(content: bytes) -> _Run:
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "model").write_bytes(content)
        contents = reading.read(path)
        assert contents.source is not None
        return Graph(contents.source(), **contents.chosen)._run


def _compared(graph: Graph, name: str, run: _Run) -> Check:
    program = graph._programs[0]
    for shapes in () if graph.states or graph._failure else islice(graph._free.trials(), 1):
        with suppress(ConversionError):  # one step from zero would leave recurrent weights unused
            program = graph._tracer.program(shapes, graph._trial_value)
    for signed in (True, False):  # a logarithm or a root needs the latter
        pairs = list(_pairs(graph, program, run, signed))
        if all(np.isfinite(expected).all() for expected, _ in pairs):
            break
    return Check(name, compared(name, pairs), _STEPS if graph.states else None)


def _pairs(
    graph: Graph, program: Program, run: _Run, signed: bool
) -> Iterator[tuple[Array, Array]]:
    generator, inputs = np.random.default_rng(0), program.inputs
    state = {name: np.zeros(inputs[name].shape, inputs[name].dtype) for name in graph.states}
    for _ in range(_STEPS if graph.states else 1):
        # Small, as audio is. One is a token, a length and a flag that nearly every model takes.
        noise = {
            name: generator.uniform(-0.25 * signed, 0.25, x.shape) if x.dtype.kind == "f" else 1
            for name, x in inputs.items()
        }
        noise |= dict.fromkeys(graph._tracer.switches, graph._trial_value)
        feed = {name: np.full(x.shape, noise[name], x.dtype) for name, x in inputs.items()} | state
        ours = dict(zip(graph._source.outputs, graph._run(feed), strict=True))
        state = {x: ours[y].reshape(inputs[x].shape) for x, y in graph.states.items()}
        for pair in zip(ours.values(), run(feed), strict=True):
            if pair[0].size:
                yield pair[0].reshape(-1, 1), np.reshape(pair[1], (-1, 1))


def check_float32(graph: Graph) -> None:
    """Refuse weights that C would round."""
    programs, arrays = (
        graph._programs[:1],
        [a for x in graph.layers for a in x.state_dict().values()],
    )
    for program in programs:  # which grows by the bodies of loops
        arrays += map(compact, program.constants.values())
        programs += (n.primitive.body for n in program.nodes if isinstance(n.primitive, Loop))
    wide = (array for array in arrays if array.dtype == np.float64)
    with np.errstate(over="ignore"):
        if not all(np.array_equal(a, a.astype(np.float32), equal_nan=True) for a in wide):
            raise ConversionError(
                "Cannot convert exactly to C: its weights are float64, and C would round them to "
                "float32; pass float32=True or --float32 to allow that."
            )
