"""The whole model in a file that has been read: a chain where it is one, and else a graph."""

from collections.abc import Mapping, Sequence
from copy import copy
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from twogate._files import StrPath
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.errors import ConversionError, InputError
from twogate.formats import reading, rewrites
from twogate.formats.contents import Contents, printable
from twogate.formats.safetensors import model_file
from twogate.graph import sizes
from twogate.graph.model import Graph
from twogate.graph.source import Source

Shapes = Mapping[str, Sequence[int]] | None
Constants = Mapping[str, ArrayLike] | None
States = Mapping[str, str] | None


def whole(
    path: StrPath, contents: Contents, shapes: Shapes, constants: Constants, states: States
) -> tuple[model_file.Stored | Graph, list[str]]:
    """The model, and the notes on it. ConversionError has only what is in the way."""
    stored = contents.model
    if stored is not None and states is None and not sizes.by_name(constants, "constants"):
        if given := sizes.by_name(shapes, "shapes", contents.inputs or None):
            stored = with_steps(stored, given, contents)
        return stored, contents.notes
    if contents.source is None and stored is None:
        raise ConversionError(contents.obstacle)
    if contents.source is None:
        raise InputError(
            f"constants and states are for the graph of an ONNX or Keras file, and {path} has "
            "none. Leave them out."
        )
    graph = graph_of(path, contents, shapes, constants, states)
    return graph, graph._notes()


def graph_of(
    path: StrPath, contents: Contents, shapes: Shapes, constants: Constants, states: States
) -> Graph:
    """What is given here goes before what a saved graph has stored."""
    assert contents.source is not None
    with reading.damage_reported(Path(path), contents.format):
        source = contents.source()
    own = contents.chosen
    constants = own.get("constants", {}) | sizes.by_name(constants, "constants")
    kept = {name: shape for name, shape in own.get("shapes", {}).items() if name not in constants}
    shapes = kept | sizes.by_name(shapes, "shapes")
    if states is None:
        states = own.get("states")
    else:
        states = dict(_regrouped(*pair, source) for pair in sizes.by_name(states, "states").items())
    try:
        return Graph(source, shapes, constants, states)
    except InputError as error:
        raise InputError(printable(str(error))) from None


def _regrouped(name: str, output: str, source: Source) -> tuple[str, str]:
    """IN=OUT can be cut in several places if the names themselves hold "="."""
    pairs = ((x, y) for x in source.inputs for y in source.outputs)
    return next((p for p in pairs if "=".join(p) == f"{name}={output}"), (name, output))


def with_steps(model: model_file.Stored, shapes: Mapping[str, Any], contents: Contents) -> Chain:
    """A chain with the length that its input's shape gives, in the layout of its file."""
    if not isinstance(model, Chain | Recurrent):
        raise InputError("A trained task has no shapes to choose as it loads. Give them to save.")
    chain = copy(rewrites.as_chain(model))
    if not contents.inputs and len(shapes) > 1:
        raise InputError(f"This model has one input, got the shapes of {', '.join(shapes)}.")
    name = next(iter(contents.inputs or shapes))
    if name not in shapes:
        return chain
    shape = sizes.as_shape(shapes[name], name)
    features = () if chain.takes_tokens else (chain.input_size or shape[-1],)
    axes: tuple[int | str, ...] = ("batch", chain.window or "time")
    axes = (*(axes[::-1] if contents.time_major else axes), *features)
    if not sizes.fits(axes, shape):
        raise InputError(
            f"The model's input {name} has the shape {sizes.spelled(axes)}, got {shape}."
        )
    chain._steps = shape[0 if contents.time_major else 1]
    return chain
