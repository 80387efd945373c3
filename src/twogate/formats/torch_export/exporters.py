"""PyTorch's two ONNX exporters, called alike."""

import io
import logging
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import onnx
import torch
from torch import Tensor, nn

from twogate.errors import ConversionError
from twogate.formats.torch_export.flat import Flat, copy_of
from twogate.formats.torch_export.probes import varied
from twogate.formats.torch_export.watcher import Watcher
from twogate.torch import accelerate

Free = Mapping[str, Mapping[int, str]]  # each input's free axes, and the names of their sizes


@contextmanager
def quietly() -> Iterator[None]:
    """Without output, gradients, or any effect on PyTorch's random numbers."""
    disabled = logging.root.manager.disable
    logging.disable()
    try:
        with (
            warnings.catch_warnings(action="ignore"),
            _native_output_dropped(),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
            torch.random.fork_rng(devices=[]),
            torch.no_grad(),
        ):
            yield
    finally:
        logging.disable(disabled)


@contextmanager
def _native_output_dropped() -> Iterator[None]:
    """When the older exporter fails, its C++ prints the whole trace."""
    kept = os.dup(1)
    try:
        with Path(os.devnull).open("wb") as sink:
            os.dup2(sink.fileno(), 1)
        yield
    finally:
        os.dup2(kept, 1)
        os.close(kept)


def traced(
    flat: Flat, inputs: Mapping[str, Tensor], outputs: list[str], free: Free, watcher: Watcher
) -> onnx.ModelProto:
    """By the older exporter, which is much the quicker."""
    module: Any = Flat(copy_of(flat.module), flat.arguments)
    file: Any = io.BytesIO()
    module.watcher, example = watcher, tuple(inputs.values())
    if any(isinstance(part, torch.jit.ScriptModule) for part in module.modules()):
        module = torch.jit.trace(module, example, check_trace=False)  # type: ignore[no-untyped-call]
    names: dict[str, Any] = {"input_names": list(inputs), "output_names": outputs}
    # Its latest opset, which older releases of PyTorch do not choose by themselves.
    torch.onnx.export(
        module, example, file, dynamo=False, opset_version=20, dynamic_axes=free, **names
    )
    if watcher.reads_data:
        raise ConversionError(
            f"Python reads the values of a tensor at {watcher.reads_data}, so a trace would hold "
            "only for the example; use tensor operations such as torch.where"
        )
    return onnx.load_model_from_string(file.getvalue())


def captured(
    flat: Flat, inputs: Mapping[str, Tensor], outputs: list[str], free: Free, _: Watcher
) -> onnx.ModelProto:
    """By the exporter that is built on torch.export."""
    if torch.__version__ < "2.8":  # it takes no custom node, and may trace past a decision
        raise ConversionError(f"that needs PyTorch 2.8, found {torch.__version__}")
    module = copy_of(flat.module)
    for layer in module.modules():
        if isinstance(layer, nn.RNNBase):  # ours export as one node each, whatever their options
            accelerate(layer)
    ones = [(name, axis) for name in free for axis in free[name] if inputs[name].shape[axis] == 1]
    inputs = varied(inputs, tuple(ones), 2) if ones else inputs  # it would fix a size of 1
    axes = tuple(dict.fromkeys(free.get(name, ()), torch.export.Dim.AUTO) for name in inputs)
    program = torch.onnx.export(
        Flat(module, flat.arguments),
        tuple(inputs.values()),
        dynamo=True,
        dynamic_shapes=(axes,) if free else None,
        input_names=list(inputs),
        output_names=outputs,
        verbose=False,
    )
    assert program is not None
    model: onnx.ModelProto = program.model_proto
    return model
