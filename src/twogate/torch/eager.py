"""The ordinary CPU path: the kernels behind an autograd.Function, with little else in the way."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from twogate.core.call import Call, Steps
from twogate.torch import kernels, portable, private
from twogate.torch.call import needs_grad


def save(ctx: Any, call: Call, tape: Tensor) -> None:
    """Keep every tensor through save_for_backward, which checkpointing and offloading watch."""
    ctx.set_materialize_grads(False)
    ctx.settings = (call.cell, call.names, call.batch, call.directions, len(call.state))
    ctx.bfloat16 = call.bfloat16
    ctx.save_for_backward(tape, call.dropout_mask, *call.inputs(), *(call.steps or ()))


def restore(ctx: Any) -> tuple[Call, Tensor]:
    cell, names, batch, directions, states = ctx.settings
    tape, mask, x, *rest = ctx.saved_tensors
    end = states + directions * len(names)
    steps = Steps(*rest[end:]) if len(rest) > end else None
    tensors = (x, rest[:states], rest[states:end])
    options = (0.0, 0.0, mask, ctx.bfloat16)
    return Call(cell, names, *tensors, batch, 1, directions, steps, *options), tape


def needs_graph() -> bool:
    """Whether this backward pass is itself being differentiated or transformed."""
    return torch.is_grad_enabled() or private.may_be_transforming()


class Recurrence(torch.autograd.Function):
    """One layer, for a sequence or a step. `tensors` repeats the call's own, for autograd."""

    @staticmethod
    def forward(ctx: Any, call: Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        *outputs, tape = kernels.forward(call, "tape")
        save(ctx, call, tape)
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        (call, tape), needs = restore(ctx), ctx.needs_input_grad[1:]
        if needs_graph() or not private.can_read(upstream):
            return None, *portable.gradients(call, upstream, needs)
        return None, *kernels.backward(call, tape, upstream, needs)


_apply = private.direct_apply(Recurrence)  # routing has ruled out transforms


def run(call: Call) -> Sequence[Tensor]:
    if not needs_grad(call):
        return kernels.forward(call)
    # Where torch.nn keeps a copy of an argument, or nothing, a later `x += y` must be allowed.
    if not call.weights[0].requires_grad:
        call = call.replace(x=call.x.clone(), state=[part.clone() for part in call.state])
    elif not call.x.is_contiguous():
        call = call.replace(x=call.x.contiguous())
    return _apply(call, *call.inputs())
