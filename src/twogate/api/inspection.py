"""Inspecting whatever the user has: a model with its data, or traces."""

import os
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike

from twogate._files import StrPath, check_outputs, is_stream
from twogate.api.models import check_layers, loaded, not_whole, read_contents
from twogate.api.whole import Constants, Shapes, States, graph_of
from twogate.core.arrays import numbers, positive
from twogate.core.chain import Chain
from twogate.core.recurrent import Recurrent
from twogate.core.trace import Trace
from twogate.data.messages import flag
from twogate.data.reading import OPTIONS as READING_OPTIONS
from twogate.data.reading import with_reading
from twogate.errors import ConversionError, InputError, TwogateError
from twogate.formats.contents import Contents, Settings
from twogate.formats.reading import read_arrays, read_npy
from twogate.formats.safetensors.model_file import named_layers
from twogate.formats.watching import Watched, WatchedGraph
from twogate.graph.model import Graph
from twogate.lab.inspection import sources
from twogate.lab.inspection.graphs import of_network
from twogate.lab.inspection.inputs import Annotations, Marks
from twogate.lab.inspection.report import Inspection, examine
from twogate.lab.inspection.sources import TracedModel
from twogate.tasks.base import ChainModel, TaskModel

TASK_EXAMPLES = 256
_BESIDE = ("lengths", "mask", "marks", "labels", "tokens", "signals")  # in an .npz, with the input


def inspect(
    model: Any,
    data: Any = None,
    *,
    output: StrPath | None = None,
    layer: str | None = None,
    lengths: ArrayLike | None = None,
    mask: ArrayLike | None = None,
    marks: Marks | StrPath | None = None,
    labels: Sequence[Any] | None = None,
    tokens: Sequence[Any] | None = None,
    signals: Sequence[str] | None = None,
    label: str | Sequence[str] = (),
    token: str | Sequence[str] = (),
    examples: int | None = None,
    ablate: bool = True,
    detail: int = 0,
    names: Mapping[str, str] | None = None,
    shapes: Shapes = None,
    constants: Constants = None,
    states: States = None,
    **reading: Any,
) -> Inspection:
    """Look at the gates of a model as it reads `data`. With `output`, also write the page there.

    `model` is a file, a trained task, a graph, a chain or a layer. Without `data` it is a trace, a
    list of one layer's traces, or what `twogate.torch.record` gives. A task reads its own kind of
    data; the others take an array, a dict of arrays, or a .npy or .npz file.

    `lengths` and `mask` tell padding from real steps. `tokens` (per step), `labels` (per sequence
    or per step) and `signals` (per feature) say what to call the input. The contrasts are between
    the steps picked by `marks` (flags, a dict of them, or an input's name), each `label` and each
    `token`, and the rest; with none of the three, the commonest are chosen.

    `examples` is the most sequences to run. Where the heat maps are thinned, they keep every step
    of an excerpt that starts at `detail`. The other options are those of `load` and `predict`.
    """
    if output is not None:
        _check_output(output, [model, data, marks])
    most = None if examples is None else positive(examples, "examples")
    detail = positive(detail, "detail", least=0)
    if isinstance(marks, os.PathLike) or (
        isinstance(marks, str) and marks.lower().endswith(".npy")
    ):
        marks = read_npy(marks)
    given = dict(zip(_BESIDE, (lengths, mask, marks, labels, tokens, signals), strict=True))
    title, layer_names = _title(model, data, layer), None
    chosen: dict[str, Any] = {"shapes": shapes, "constants": constants, "states": states}
    table = {name: reading.pop(name, None) for name in READING_OPTIONS}
    contents, settings = Contents(), cast(Settings, reading)
    if _is_path(model):
        contents = read_contents(model, names, settings)
        if layer is not None or contents.format != "ONNX":
            model = loaded(model, contents, layer, **chosen)
            layer_names = [layer] if layer is not None else _own_names(model, contents)
    else:
        _refuse("a model's file", layer=layer, names=names, **chosen, **settings)

    if isinstance(model, TaskModel) and not (isinstance(model, ChainModel) and _is_arrays(data)):
        found, annotations = _of_task(
            model, with_reading(data, **table), given, most or TASK_EXAMPLES
        )
    else:
        _refuse("a trained task's table", **table)
        if _is_path(model) or isinstance(model, Graph):
            _refuse("tasks, chains and layers", examples=most)
            if isinstance(model, Graph):
                watch = partial(WatchedGraph, model)
                found, annotations = _of_network(watch, list(model._declared), (), data, given)
            else:
                found, annotations = _of_onnx(Path(model), contents, chosen, data, given)
        elif isinstance(model, ChainModel | Chain | Recurrent):
            found, annotations = _of_chain(model, layer_names, data, given, most)
        else:
            traces = _traces(model)
            _refuse(
                "a model, and a trace has already run",
                data=data,
                lengths=lengths,
                mask=mask,
                examples=most,
            )
            annotations = _annotations(given)
            found = sources.of_traces(traces, annotations)
    if any(stack.trace.mask.any() for stack in found.stacks):
        annotations.check_fitted()
    contrasted = {"labels": _texts(label), "tokens": _texts(token)}
    inspection = examine(found, title, ablate=ablate, detail=detail, **contrasted)
    if output is not None:
        inspection.save(output)
    return inspection


def _own_names(model: Any, contents: Contents) -> list[str] | None:
    """The file's own names for a chain's recurrent stages, if they can be matched."""
    if isinstance(model, TaskModel | Graph):
        return None
    known = contents.layers
    stages = model.layers if isinstance(model, Chain) else [model]
    same = [repr(found.layer) for found in known.values()] == list(map(repr, stages))
    return list(known) if same and len(set(map(repr, stages))) == len(stages) else None


def _of_task(
    model: TaskModel,
    data: Any,
    given: dict[str, Any],
    most: int,
) -> tuple[TracedModel, Annotations]:
    annotations = Annotations(given.pop("marks"))
    _refuse("arrays, and a trained task reads these from its data", **given)
    if data is None or _is_arrays(data):
        raise InputError(
            f"A {model.task} model is inspected on the kind of data that it predicts for. "
            f"Give that, or take one layer with {flag('layer')} to run it on an array."
        )
    examples = model._examples(data, most=most)
    return sources.of_task(model._to_stored().chains, examples, annotations), annotations


def _of_chain(
    model: ChainModel | Chain | Recurrent,
    names: list[str] | None,
    data: Any,
    given: dict[str, Any],
    most: int | None,
) -> tuple[TracedModel, Annotations]:
    chain = model.chain if isinstance(model, ChainModel) else Chain([model])
    x = _arrays(data, given, ())
    if isinstance(x, dict):
        if len(x) != 1:
            raise InputError(
                f"Expected one input array, beside any of {', '.join(_BESIDE)}; "
                f"got {', '.join(x) or 'none'}. Save the input alone with numpy.save."
            )
        (x,) = x.values()
    if isinstance(model, ChainModel) and given["signals"] is None and not chain.takes_tokens:
        given["signals"] = model.input_names
    annotations, names = _annotations(given), names or list(named_layers(chain))
    found = sources.of_chain(chain, names, x, given["lengths"], given["mask"], annotations, most)
    return found, annotations


def _of_onnx(
    path: Path, contents: Contents, chosen: dict[str, Any], data: Any, given: dict[str, Any]
) -> tuple[TracedModel, Annotations]:
    """Even a chain runs as a graph, so that the data is what the file itself takes."""
    from twogate.formats.onnx.probing import Probed
    from twogate.formats.onnx.reader import parse

    check_layers(path, contents)
    try:
        graph = graph_of(path, contents, **chosen)
        watch = partial(WatchedGraph, graph)
        return _of_network(watch, list(graph._declared), contents.layers, data, dict(given))
    except (ConversionError, InputError) as error:
        if any(value is not None for value in chosen.values()):
            if isinstance(error, ConversionError):
                raise not_whole(path, contents, str(error)) from error
            raise
        try:  # ONNX Runtime has more operators
            ports = list(parse(path)[1].inputs)
            return _of_network(partial(Probed, path), ports, contents.layers, data, given)
        except TwogateError:
            if isinstance(error, ConversionError):
                raise
            raise error from None


def _of_network(
    watch: Callable[[Any], Watched],
    ports: list[str],
    known: Collection[str],
    data: Any,
    given: dict[str, Any],
) -> tuple[TracedModel, Annotations]:
    arrays = _arrays(data, given, ports)
    own = {
        n: numbers(given[n], n) for n in ("lengths", "mask") if n in ports and given[n] is not None
    }
    if own:
        arrays = (arrays if isinstance(arrays, dict) else {ports[0]: arrays}) | own
    elif given["mask"] is not None:
        raise InputError(
            f"A whole network cannot skip steps. Give lengths, or use {flag('layer')}."
        )
    if isinstance(arrays, dict) and len(arrays) == 1 and not arrays.keys() & ports:
        (arrays,) = arrays.values()
    annotations = _annotations(given)
    lengths = None if own else given["lengths"]
    return of_network(watch(arrays), known, lengths, annotations), annotations


def _arrays(data: Any, given: dict[str, Any], ports: Sequence[str]) -> Any:
    """The input, or inputs by name. What else the data holds moves to `given`."""
    if data is None:
        raise InputError("A model needs data to run on. Pass an array, or a .npy or .npz file.")
    if _is_path(data):
        if not _is_arrays(data):
            raise InputError(
                f"This model takes arrays, from a .npy or .npz file; got {data}. Write one with "
                f"numpy.save. Tables and text are for trained tasks, without {flag('layer')}."
            )
        is_archive = Path(data).suffix.lower() == ".npz"
        data = read_arrays(data) if is_archive else read_npy(data)
    if not isinstance(data, Mapping):
        return numbers(data, "The input")
    beside = [name for name in _BESIDE if name in data and name not in ports]
    if len(beside) == len(data):  # token ids, saved under that name
        beside = [name for name in beside if name != "tokens"]
    given |= {name: data[name] for name in beside if given[name] is None}
    return {str(name): numbers(data[name], name) for name in data if name not in beside}


def _traces(given: object) -> dict[str, list[Trace]]:
    named = given if isinstance(given, Mapping) and not isinstance(given, Trace) else {"": given}
    found = {}
    for name, value in named.items():
        calls: list[Any] = list(value) if isinstance(value, list | tuple) else [value]
        if strange := [call for call in calls if not isinstance(call, Trace)]:
            raise InputError(
                "Expected a model's file, a twogate model or traces, got "
                f"{type(strange[0]).__name__}. For a PyTorch module, use twogate.torch.record."
            )
        found[str(name) or (calls[0]._cell.kind if calls else "The layer")] = calls
    return found


def _annotations(given: Mapping[str, Any]) -> Annotations:
    return Annotations(given["marks"], given["tokens"], given["labels"], given["signals"])


def _is_path(value: object) -> bool:
    return isinstance(value, str | os.PathLike)


def _is_arrays(data: Any) -> bool:
    if _is_path(data):
        return Path(data).suffix.lower() in (".npy", ".npz")
    return isinstance(data, np.ndarray | Mapping)


def _texts(value: Any) -> list[str]:
    return [str(text) for text in (value if isinstance(value, list | tuple) else [value])]


def _refuse(purpose: str, **options: object) -> None:
    if given := [name for name, value in options.items() if value is not None]:
        raise InputError(f"{given[0]} is for {purpose}. Leave it out.")


def _check_output(path: StrPath, read: list[object]) -> None:
    if Path(path).suffix.lower() not in (".html", ".htm") and not is_stream(path):
        raise InputError(f"The report's file name must end in .html; got {path}.")
    check_outputs([path], read)


def _title(model: object, data: Any, layer: str | None) -> str:
    if isinstance(model, str | os.PathLike):
        name = Path(model).name if layer is None else f"{layer} of {Path(model).name}"
    elif isinstance(model, TaskModel):
        name = f"A model trained to {model.task}"
    elif isinstance(model, Recurrent):
        name = repr(model)
    else:
        kinds = {"A chain": Chain, "A graph": Graph}
        name = next((k for k, kind in kinds.items() if isinstance(model, kind)), "Traced layers")
    return f"{name} on {Path(data).name}" if _is_path(data) else name
