"""Exporting a module, and keeping the first graph that computes what the module does."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch import Tensor, nn

from twogate.errors import ConversionError, InputError, TwogateError
from twogate.formats.checks import Check, difference
from twogate.formats.contents import cause_of
from twogate.formats.onnx.source import OnnxSource
from twogate.formats.originals import runtime_name
from twogate.formats.torch_export import exporters, probes
from twogate.formats.torch_export.flat import Flat, copy_of, example_inputs, unique
from twogate.formats.torch_export.probes import Axes, Probe
from twogate.formats.torch_export.watcher import Watcher
from twogate.graph.model import Graph


def read(module: Any, example: Any) -> tuple[Graph, list[str], Check]:
    """The graph, notes on it, and how it compared with the module."""
    if not isinstance(module, nn.Module):
        raise InputError(f"Expected a PyTorch module, got {type(module).__name__}.")
    arguments = example if type(example) is tuple else (example,)
    inputs, kind = example_inputs(module, arguments), type(module).__name__
    with exporters.quietly():
        flat = Flat(copy_of(module), arguments)
        outputs, checks = _first_calls(flat, inputs, kind)
        free, watcher, faults = probes.free_axes(flat, inputs), Watcher(), {}
        # An exporter may fail with a free length and not with a free batch, which is often first.
        choices = dict.fromkeys([tuple(free), tuple(free)[:1], ()])
        for export in (exporters.traced, exporters.captured):
            for chosen in choices:
                try:
                    model = export(flat, inputs, outputs, _named(chosen), watcher)
                    graph = _graph(model, inputs, chosen)
                except Exception as error:  # the exporters raise errors of every kind
                    faults[export] = cause_of(_first_cause(error)).split(" [Caused by")[0]
                    continue
                faults[export] = _fault(graph, checks)
                if not faults[export]:
                    kept = [axes for axes in chosen if not _fault(graph, free[axes])]
                    graph = _graph(model, inputs, [] if watcher.compares_sizes else kept)
                    return graph, _notes(graph, flat, inputs, watcher), _check(graph, checks[0])
    older, newer = faults.values()
    raise ConversionError(
        f"Cannot convert the {kind} exactly. Through torch.onnx.export with dynamo=False: {older}. "
        f"With dynamo=True: {newer}."
    )


def _first_calls(flat: Flat, inputs: dict[str, Tensor], kind: str) -> tuple[list[str], list[Probe]]:
    """The outputs' names, and what any graph must give at the example's sizes."""
    try:
        named = flat.named_outputs(*inputs.values())
        first = Probe([x.numpy() for x in inputs.values()], [y.numpy() for _, y in named])
        again = probes.probe(flat, inputs)
    except TwogateError:
        raise
    except Exception as error:
        raise InputError(
            f"The {kind} does not run on the example ({cause_of(error)}). Pass a tensor, or a "
            "tuple of forward's arguments."
        ) from error
    if first.difference(tuple(again.outputs)):
        raise ConversionError(
            f"The {kind} gives other results at a second call in evaluation mode, so it keeps a "
            "state or draws random numbers. Make any state an argument and a result of forward."
        )
    taken: dict[str, Any] = dict(inputs)
    for name, _ in named:
        taken[unique(name, taken)] = None
    return list(taken)[len(inputs) :], [first, *probes.attempt(flat, probes.varied(inputs))]


def _named(free: Iterable[Axes]) -> dict[str, dict[int, str]]:
    named: dict[str, dict[int, str]] = {}
    for axes in free:
        for name, axis in axes:
            named.setdefault(name, {})[axis] = "{}_{}".format(*axes[0])
    return named


def _graph(model: onnx.ModelProto, inputs: Mapping[str, Tensor], free: Iterable[Axes]) -> Graph:
    """With every input declared afresh, since the older exporter drops those that are unused."""
    named, declared = _named(free), onnx.ModelProto()
    declared.CopyFrom(model)
    del declared.graph.input[:], declared.graph.value_info[:]
    for name, x in inputs.items():
        shape = [named.get(name, {}).get(axis, size) for axis, size in enumerate(x.shape)]
        code = helper.np_dtype_to_tensor_dtype(x.numpy().dtype)
        declared.graph.input.append(helper.make_tensor_value_info(name, code, shape))
    for node in declared.graph.node:  # the newer one records the source's paths and lines
        del node.metadata_props[:]
    return Graph(OnnxSource(declared), {name: tuple(x.shape) for name, x in inputs.items()})


def _fault(graph: Graph, checks: Iterable[Probe]) -> str:
    return next(filter(None, (check.fault_of(graph) for check in checks)), "")


def _check(graph: Graph, probe: Probe) -> Check:
    pairs = zip(graph._run(graph._checked(probe.inputs)), probe.outputs, strict=False)
    finite = [[y[np.isfinite(pair[1])].reshape(-1, 1) for y in pair] for pair in pairs]
    largest = max((difference(*pair) for pair in finite if pair[0].size), default=0.0)
    return Check(runtime_name(torch), largest)


def _first_cause(error: BaseException) -> Any:
    while error.__cause__ and not isinstance(error, TwogateError):
        error = error.__cause__
    return error


def _notes(graph: Graph, flat: Flat, inputs: dict[str, Tensor], watcher: Watcher) -> list[str]:
    notes = graph._notes()
    if watcher.compares_sizes:
        notes.append(f"its sizes are fixed, as it compares them at {watcher.compares_sizes}")
    for name, x in inputs.items():
        if not x.is_floating_point() and x.element_size() > 1:
            lower = inputs | {name: x - (x > 1).to(x.dtype)}
            if fault := _fault(graph, probes.attempt(flat, lower)):
                notes.append(
                    f"with lower values in {name} than the example's, {fault}; if it calls "
                    "pad_packed_sequence, give that a total_length"
                )
    return notes
