"""Loading and saving."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Unpack, cast

from numpy.typing import ArrayLike

from twogate._files import StrPath, check_writable, write_bytes
from twogate.api import origins
from twogate.api.description import Description, description_of
from twogate.api.whole import Constants, Shapes, States, whole
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.data.reading import with_reading
from twogate.errors import ConversionError, FileError, InputError
from twogate.formats import reading, rewrites, targets
from twogate.formats.checks import Check, SourceCheck
from twogate.formats.contents import Contents, Settings, printable, say
from twogate.formats.report import Report, Saved
from twogate.formats.rewrites import Network
from twogate.formats.safetensors import model_file
from twogate.formats.verification import verify
from twogate.graph.model import Graph
from twogate.tasks import restore
from twogate.tasks.base import ChainModel, TaskModel

if TYPE_CHECKING:
    from twogate.data.tables import Source

Model = Recurrent | Chain | Graph | TaskModel


def read_layers(
    path: StrPath, *, names: Mapping[str, str] | None = None, **settings: Unpack[Settings]
) -> dict[str, Recurrent]:
    """Return every recurrent layer in a file, by name. Nothing in the file is run as code.

    It reads twogate, PyTorch, safetensors, npz, JSON, Keras, ONNX, RTNeural, GuitarML and NAM
    files, whatever they are called. If one layer cannot be read exactly, it raises
    ConversionError.

    `names` maps the ends of a file's array names to PyTorch's: {"W_in": "weight_ih"}. Where the
    file does not record `reset_after`, `activation`, `gate_activation`, `gate_slope` or
    `reverse`, pass it; what is assumed instead is logged as a warning.
    """
    file, contents = origins.File.at(path, names, settings), read_contents(path, names, settings)
    check_layers(path, contents)
    if contents.refused:
        raise _refusal(path, contents, next(iter(contents.refused)))
    say(path, _notes(contents, list(contents.layers), alone=True))
    for name, found in contents.layers.items():
        file.gave(found.layer, contents, name)
    return {name: found.layer for name, found in contents.layers.items()}


def load(
    path: StrPath,
    *,
    layer: str | None = None,
    names: Mapping[str, str] | None = None,
    shapes: Shapes = None,
    constants: Constants = None,
    states: States = None,
    **settings: Unpack[Settings],
) -> Model:
    """Load a whole model: as a chain if it is one, and any other ONNX or Keras model as a graph.

    `shapes`, by input name, are the sizes to stream, compile and export at. `constants` fixes
    inputs, and `states` maps every state's input to its output, in place of the pairs that are
    found; either makes the model a graph. With `layer`, load only the recurrent layer of that name.
    The other options are those of `read_layers`. Nothing in the file is run as code.
    """
    file, contents = origins.File.at(path, names, settings), read_contents(path, names, settings)
    model = loaded(path, contents, layer, shapes, constants, states)
    file.gave(model, contents, layer)
    return model


def loaded(
    path: StrPath,
    contents: Contents,
    layer: str | None = None,
    shapes: Shapes = None,
    constants: Constants = None,
    states: States = None,
) -> Model:
    """As `load`, for a file that has been read."""
    read = list(contents.layers)
    if layer is not None:
        check_layers(path, contents)
        one = _one_layer(path, contents, layer)
        if constants or states is not None:
            raise InputError("constants and states are for a whole model. Leave out the layer.")
        read, contents = [layer], Contents(contents.layers, model=one)
    try:
        model, notes = whole(path, contents, shapes, constants, states)
    except ConversionError as error:
        raise not_whole(path, contents, str(error)) from error
    if isinstance(model, Graph):  # an ONNX node's notes are on using it without the rest
        read = [name for name in read if contents.layers[name].convention != "ONNX"]
    say(path, _notes(contents, read, alone=layer is not None) + notes)
    return restore(model) if isinstance(model, model_file.StoredTask) else model


def not_whole(path: StrPath, contents: Contents, obstacle: str) -> ConversionError:
    advice = (
        " twogate.read_layers gives its recurrent layers, and layer= or --layer takes one: "
        f"{_listed(contents)}."
    )
    reason = f"Cannot load {path} whole: {obstacle.rstrip('.')}."
    return ConversionError(printable(reason + advice * bool(contents.layers)))


def save(
    model: Model,
    path: StrPath,
    *,
    check: bool | None = None,
    float32: bool = False,
    stateful: bool = False,
    lengths: bool = False,
    int8: bool = False,
    sample: ArrayLike | StrPath | None = None,
    settle: bool = False,
    data: "Source | None" = None,
    shapes: Shapes = None,
    **reading: Any,
) -> Report:
    """Save a layer, chain, graph or trained task, atomically, in the format that the suffix names.

    That is .safetensors (twogate's own), .onnx, .keras, .pt, .json or .aidax (RTNeural), .nam
    or .c. What the format cannot hold exactly raises ConversionError.

    With `check`, the default for C alone, the result is run in its own runtime, as is the source
    that the model was read from, and is written only if they agree. `float32` allows float64
    weights to be rounded for ONNX, Keras and C, which compute in that type.

    For ONNX, `stateful` adds the states as inputs and outputs, and `lengths` adds an input of that
    name. The other options are for C: `sample` holds real inputs for its check, and `shapes` are as
    for `load`. The report has `lines()` and `to_json()`.
    """
    sample, data = with_reading(sample, **reading), with_reading(data, **reading)
    for_c: dict[str, Any] = {"int8": int8, "sample": sample, "settle": settle, "data": data}
    for_c["shapes"] = shapes
    target = _checked_target(path, stateful, lengths, for_c)
    checks = target == "C" if check is None else check
    origin = origins.check_source(model) if checks else SourceCheck()
    report: Any = _write(model, path, target, check, float32, stateful, lengths, for_c)
    return cast(Report, replace(report, origin=origin))


def _write(
    model: Model,
    path: StrPath,
    target: str,
    check: bool | None,
    float32: bool,
    stateful: bool,
    lengths: bool,
    for_c: dict[str, Any],
) -> Report:
    if isinstance(model, Graph):
        if lengths or (stateful and not model._source.stateful):
            raise InputError(
                "A graph keeps the inputs that it has. Leave out stateful and lengths."
            )
        return _save_graph(model, path, target, check, float32, stateful, for_c)
    if target == "twogate" and isinstance(model, TaskModel) and not isinstance(model, ChainModel):
        model_file.write(model._to_stored(), path)
        unchecked = Check(None, reason="this format holds its arrays bit for bit")
        return Saved(str(path), target, repr(model), unchecked, [])
    network = network_of(model)
    if target == "C":
        from twogate.api.device import export_c

        if not (float32 or for_c["int8"] or isinstance(model, TaskModel)):
            with targets.refusal(network, target):
                rewrites.check_float32(rewrites.as_chain(network).stages, target)
        return export_c(model, path, check=check is not False, **for_c)
    write = partial(
        targets.to_bytes, target=target, stateful=stateful, lengths=lengths, float32=float32
    )
    if target == "twogate" and isinstance(model, TaskModel):
        content = model_file.to_bytes(model._to_stored())
    else:
        content = write(network)
    about = Description() if target == "twogate" else description_of(model, path)
    if target == "ONNX":
        from twogate.formats.onnx.writer import described

        content = described(content, about.properties())
    result = Check(None, reason="no check was asked for")
    if check:
        check_writable(path)
        result = verify(network, content, write, target, stateful, lengths)
    write_bytes(path, content)
    about.write_vocabulary()
    say(path, targets.notes_on(network, target, stateful))
    usage = [targets.torch_usage(network)] if target == "PyTorch" else []
    if about.input_names:
        usage.append(f"Its inputs are {', '.join(about.input_names)}.")
    usage += [f"Wrote {file}, which says how a text becomes them." for file in about.vocabulary]
    return Saved(str(path), target, repr(network), result, usage)


def _save_graph(
    graph: Graph,
    path: StrPath,
    target: str,
    check: bool | None,
    float32: bool,
    stateful: bool,
    for_c: dict[str, Any],
) -> Report:
    from twogate.formats import graph_files

    graph = graph_files.with_state_ports(graph) if stateful else graph
    if target == "C":
        from twogate.api.device import export_c

        if not (float32 or for_c["int8"]):
            graph_files.check_float32(graph)
        return export_c(graph, path, check=check is not False, **for_c)
    content = graph_files.to_bytes(graph, target)
    result = Check(None, reason="no check was asked for")
    if check:
        check_writable(path)
        result = graph_files.verify(graph, content, target)
    write_bytes(path, content)
    say(path, [targets.STATELESS] * bool(graph._source.stateful and target == "ONNX"))
    return Saved(str(path), target, repr(graph), result, [])


def read_contents(path: StrPath, names: Mapping[str, str] | None, settings: Settings) -> Contents:
    contents = reading.read(path, names, settings)
    if contents.source is None:
        check_layers(path, contents)
    return contents


def check_layers(path: StrPath, contents: Contents) -> None:
    """Refuse a file in which no recurrent layer can be read."""
    if not contents.layers and not contents.refused and contents.model is None:
        raise FileError(printable(f"Found no recurrent layer in {path}: {contents.obstacle}."))
    if not contents.layers and contents.refused:
        raise _refusal(path, contents, next(iter(contents.refused)))


def _refusal(path: StrPath, contents: Contents, name: str) -> ConversionError:
    advice = f" Take the others with twogate.load(layer=...) or --layer: {_listed(contents)}."
    reason = f"Cannot read {name} of {path}: {contents.refused[name]}."
    return ConversionError(printable(reason + advice if contents.layers else reason))


def _one_layer(path: StrPath, contents: Contents, name: str) -> Recurrent:
    if name in contents.refused:
        raise _refusal(path, contents, name)
    if name not in contents.layers:
        raise InputError(f"{path} has no layer {name!r}. Choose from: {_listed(contents)}.")
    return contents.layers[name].layer


def _listed(contents: Contents) -> str:
    names = list(contents.layers)
    more = f" and {len(names) - 8} more, which `twogate show` lists" if len(names) > 8 else ""
    return printable(", ".join(names[:8])) + more


def _notes(contents: Contents, names: list[str], alone: bool) -> list[str]:
    found = [(name, contents.layers[name]) for name in names]
    return [f"{name}: {note}" for name, x in found for note in x.notes + x.notes_alone * alone]


def network_of(model: Model) -> Network:
    if isinstance(model, ChainModel):
        return model.chain
    if isinstance(model, TaskModel):
        raise ConversionError(
            model._why_no_chain
            or f"A {model.task} model is several networks with code between them, so it cannot be "
            "converted or streamed whole. Use `twogate predict`, or take one recurrent layer with "
            "--layer: `twogate show` lists them."
        )
    if isinstance(model, Graph):
        raise ConversionError(
            "This model is a graph, not a chain of layers. Save it as .safetensors, .onnx or .c, "
            "or take one of its .layers."
        )
    if not isinstance(model, Recurrent | Chain):
        raise InputError(
            f"Expected a twogate layer, chain, graph or trained task, got {type(model)}. "
            "Use twogate.from_torch, from_keras or from_flax first."
        )
    return model


def _checked_target(path: StrPath, stateful: bool, lengths: bool, for_c: Mapping[str, Any]) -> str:
    """The format that `path` names, if the options given are for it."""
    target = targets.target_of(path)
    options = {".onnx": {"stateful": stateful, "lengths": lengths}, ".c": for_c}
    for suffix, own in options.items():
        given = [name for name, value in own.items() if value is not None and value is not False]
        if given and targets.TARGETS[suffix] != target:
            raise InputError(
                f"{given[0]} is an option of {suffix} files, got {path}. Leave it out."
            )
    return target
