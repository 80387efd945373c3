"""The native kernels on CPU tensors, one layer at a time. Nothing here is differentiable."""

import multiprocessing
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor
from torch.compiler import is_dynamo_compiling
from torch.utils.dlpack import to_dlpack  # type: ignore[attr-defined]

from twogate.core import call as core
from twogate.core.call import Call
from twogate.torch import private
from twogate.torch.call import real_steps
from twogate.torch.private import uncompiled


def _is_forked() -> bool:
    """Whether this process is a fork of another that has started no program of its own."""
    if sys.platform == "linux" and (stat := Path("/proc/self/stat")).exists():
        flags = int(stat.read_bytes().rpartition(b")")[2].split()[6])
        return bool(flags & 0x40)  # the kernel's PF_FORKNOEXEC
    return bool(multiprocessing.parent_process()) and multiprocessing.get_start_method() == "fork"


def _leave_torch_pool() -> None:
    """PyTorch's workers do not survive a fork, and a child that waits for them hangs."""
    global _parallel_for
    _parallel_for = 0


# 0 is the core's own pool. A fork before this import came too early for the handler.
_parallel_for = 0 if _is_forked() else private.parallel_for()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_torch_pool)


def _with_contiguous_weights(call: Call) -> Call:
    if all(map(Tensor.is_contiguous, call.weights)):
        return call
    return call.replace(weights=[weight.contiguous() for weight in call.weights])


def forward(call: Call, record: Literal["gates", "tape"] | None = None) -> list[Tensor]:
    """The outputs, and then any record."""
    if is_dynamo_compiling():  # it gave up on a frame above, which then took the eager path
        return uncompiled(forward, call, record)
    # Unlike .numpy(), a DLPack capsule leaves a tensor's storage resizable.
    new, training = call.x.new_empty, record == "tape"
    outputs = [new(*shape) for shape in call.output_shapes()]
    kept = new(*call.record_shape(training)) if record else None
    threads = torch.get_num_threads(), _parallel_for
    try:
        core.forward(_with_contiguous_weights(call), outputs, kept, training, to_dlpack, threads)
    except ValueError as error:  # torch.nn's type, for a weight replaced by one that does not fit
        found = ", ".join(f"{tuple(t.shape)} {t.dtype}" for t in call.inputs())
        raise RuntimeError(f"{error}. The input, state and weights are {found}.") from None
    return outputs if kept is None else [*outputs, kept]


def repeatable_forward(call: Call, record: Literal["gates", "tape"]) -> list[Tensor]:
    """`forward`, with zeros in the parts of the record that hold nothing."""
    outputs = forward(call, record)
    written = outputs[-1]
    if scratch := -call.sizes()[0] % 16:
        written[..., -scratch:] = 0
    if call.steps and (real := real_steps(call.steps, len(call.x), call.x.device)) is not None:
        written[:, ~real] = 0
    return outputs


def backward(
    call: Call, tape: Tensor, upstream: Sequence[Tensor | None], needs: Sequence[bool]
) -> list[Tensor | None]:
    """The gradients of `call.inputs()` that `needs` asks for, from those of the outputs."""
    if is_dynamo_compiling():  # compiled autograd
        return uncompiled(backward, call, tape, upstream, needs)
    new, shapes = call.x.new_empty, zip(call.gradient_shapes(), needs, strict=True)
    found = [new(*shape) if needed else None for shape, needed in shapes]
    threads = torch.get_num_threads(), _parallel_for
    core.backward(_with_contiguous_weights(call), tape, upstream, found, to_dlpack, threads)
    if call.directions == 2 and (dx := found[0]) is not None:
        found[0] = dx[0] + dx[1]
    return found
