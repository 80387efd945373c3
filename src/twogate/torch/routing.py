"""Chooses the path for a call, and the precision that it runs in."""

from collections.abc import Sequence

import torch
from torch import Tensor

from twogate.core.call import Call
from twogate.torch import builtin, eager, onnx_node, operators, portable, private
from twogate.torch.call import Path, is_tracing, run_layers
from twogate.torch.private import can_read, is_capturing, may_be_transforming, uncompiled

_NATIVE_DTYPES = (torch.float32, torch.float64)
_HALF_DTYPES = (torch.float16, torch.bfloat16)


def is_ordinary(call: Call) -> bool:
    """Whether this is an eager float32 or float64 call on CPU tensors, with nothing watching."""
    return (
        not is_capturing()
        and call.x.dtype in _NATIVE_DTYPES
        and not (may_be_transforming() or torch.is_autocast_enabled("cpu"))
        and can_read(call.inputs())
        and (call.steps is None or can_read(call.steps))
    )


def goes_to_cudnn(call: Call) -> bool:
    return (
        call.x.is_cuda
        and builtin.can_run(call)
        and not (may_be_transforming() or onnx_node.is_exporting())
    )


def is_traced_as_builtin(call: Call) -> bool:
    """Whether torch.jit.trace gets PyTorch's own operator, which loads without twogate."""
    return (
        is_tracing()
        and builtin.can_run(call)
        and (call.steps is None or call.steps.lengths is None)
        and not ("weight_hr" in call.names and onnx_node.is_exporting())  # it has no ONNX form
    )


def run(call: Call, training: bool) -> Sequence[Tensor]:
    """y and the final state of a stack."""
    if is_ordinary(call):
        return run_layers(call, eager.run)
    if goes_to_cudnn(call):
        if torch.compiler.is_dynamo_compiling():  # the graph breaks here, as with torch.nn
            return uncompiled(builtin.run, call, training)
        return builtin.run(call, training)
    if is_traced_as_builtin(call):
        return builtin.run(call, training)
    if onnx_node.is_exporting():
        return run_layers(call, onnx_node.run)
    return _in_full_precision(call, _run_stack)


def _run_stack(call: Call) -> Sequence[Tensor]:
    x = call.x
    if is_ordinary(call):
        return run_layers(call, eager.run)
    if may_be_transforming() or x.dtype not in _NATIVE_DTYPES or not (x.is_cpu or x.is_meta):
        return run_layers(call, portable.run)
    shapes_only = x.is_meta or private.is_fake(x)
    return run_layers(call, operators.run if is_capturing() or shapes_only else portable.run)


def run_step(call: Call) -> Sequence[Tensor]:
    """The next state, for a cell's call."""
    if is_ordinary(call):
        return eager.run(call)
    if goes_to_cudnn(call):
        return builtin.run_step(call)
    return _in_full_precision(call, _run_one_step)


def _run_one_step(call: Call) -> Sequence[Tensor]:
    # One step has no loop to hide, and a compiler can fuse its plain operations with others.
    return eager.run(call) if is_ordinary(call) else portable.run(call)


def is_autocasting(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def widened(tensor: Tensor) -> Tensor:
    return tensor.float() if tensor.dtype in _HALF_DTYPES else tensor


def _in_full_precision(call: Call, path: Path) -> Sequence[Tensor]:
    """Half precision runs in float32, where a state does not drift, and is rounded at the end."""
    x = call.x
    autocasting = is_autocasting(x)
    if not autocasting and x.dtype not in _HALF_DTYPES:
        return path(call)
    wide = call.with_inputs([widened(tensor) for tensor in call.inputs()])
    if not autocasting:
        return [output.to(x.dtype) for output in path(wide)]
    bfloat16 = torch.get_autocast_dtype(x.device.type) == torch.bfloat16
    with torch.autocast(x.device.type, enabled=False):
        outputs = path(wide.replace(bfloat16=bfloat16))
    return [
        output.to(dtype) for output, dtype in zip(outputs, _autocast_dtypes(call), strict=False)
    ]


def _autocast_dtypes(call: Call) -> list[torch.dtype]:
    """Of torch.nn's results: autocast's type out of a product, and the state's out of a blend."""
    x = call.x
    carried = (call.state[-1] if call.state else x).dtype
    low = carried if carried == torch.float64 else torch.get_autocast_dtype(x.device.type)
    blended = torch.promote_types(low, carried)
    if call.cell.state_count == 1:
        return [blended if call.cell.spec.keep_gate else low] * 2
    if "weight_hr" in call.names:
        return [low, low, blended]
    packed = call.steps is not None and call.steps.batch_sizes is not None
    fused = x.dim() == 3 and x.dtype == torch.float32 and not packed  # oneDNN's LSTM casts it all
    return [low if fused else blended] * 3
