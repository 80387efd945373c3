# mypy: allow-untyped-calls
"""One layer as a registered operator, which torch.compile and torch.export keep whole.

`twogate::recurrent` is what a captured graph holds. It chooses again each time that it runs or is
lowered, so an exported program keeps a tape only when training, and still obeys torch.func. The
two operators below it are the kernels, with a shape rule each.
"""

import functools
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from twogate.core.call import Call, Steps
from twogate.core.cell import Cell
from twogate.torch import eager, kernels, onnx_node, portable, private
from twogate.torch.call import explicit_state, has_storage, needs_grad

# Programs that were exported and saved name these, so they never change. What is newer rides in
# `kind`, as further words: "layer_norm" if it is set, and the names of one direction's parameters.
_ARGUMENTS = (
    "Tensor x, Tensor[] state, Tensor[] weights, Tensor? lengths, Tensor? mask, Tensor? starts, "
    "Tensor? batch_sizes, Tensor? keep, str kind, bool reset_after, str activation, "
    "float? gate_slope, bool reverse"
)
_COUNT = _ARGUMENTS.count(",") + 1

_library = torch.library.Library("twogate", "DEF")
_library.define(f"recurrent({_ARGUMENTS}) -> Tensor[]")
_library.define(f"recurrent_forward({_ARGUMENTS}, bool taped) -> Tensor[]")
_library.define(
    f"recurrent_backward({_ARGUMENTS}, Tensor tape, Tensor?[] upstream, bool[] needs) -> Tensor[]"
)


def arguments(call: Call) -> tuple[Any, ...]:
    cell = call.cell
    kind = " ".join([cell.kind, *["layer_norm"] * cell.layer_norm, *call.names])
    return (
        *(call.x, explicit_state(call), list(call.weights)),
        *(Steps() if call.steps is None else call.steps),
        *(
            call.dropout_mask,
            kind,
            cell.reset_after,
            cell.activation,
            cell.gate_slope,
            cell.reverse,
        ),
    )


@functools.cache
def _cell(
    words: str, after: bool, activation: str, slope: float | None, reverse: bool
) -> tuple[Cell, tuple[str, ...]]:
    kind, *names = words.split()
    gate_activation = "sigmoid" if slope is None else "hard_sigmoid"
    cell = Cell(kind, after, activation, gate_activation, slope, reverse, "layer_norm" in names)
    return cell, tuple(names[cell.layer_norm :])


def _call(values: Sequence[Any]) -> Call:
    """The inverse of `arguments`."""
    x, state, weights, *flags, mask = values[:8]
    directions, batch, _ = state[0].shape
    steps = Steps(*flags) if any(part is not None for part in flags) else None
    cell, names = _cell(*values[8:_COUNT])
    if not names:  # a program saved by release 0.1.0, whose only vectors are the two biases
        own = [weight.dim() for weight in weights[: len(weights) // directions]]
        names = cell.parameter_names(bias=1 in own, projected=own.count(2) == 3)
    return Call(cell, names, x, state, weights, batch, 1, directions, steps, dropout_mask=mask)


def _recurrent(*values: Any) -> list[Tensor]:
    call = _call(values)
    if onnx_node.is_exporting():  # of a program that was exported earlier
        return onnx_node.run(call)
    if private.may_be_transforming() or not (call.x.is_cpu or call.x.is_meta):
        return portable.run(call)
    outputs: list[Tensor] = torch.ops.twogate.recurrent_forward(*values, needs_grad(call))
    return outputs[:-1]


def _forward(*values: Any) -> list[Tensor]:
    """y, the final state and the tape, which is empty unless asked for."""
    call = _call(values)
    if not values[-1]:
        return [*kernels.forward(call), call.x.new_empty(0)]
    return kernels.repeatable_forward(call, "tape")


def _forward_shapes(*values: Any) -> list[Tensor]:
    call = _call(values)
    shapes = [*call.output_shapes(), call.record_shape(True) if values[-1] else (0,)]
    return [call.x.new_empty(shape) for shape in shapes]


def _backward(*values: Any) -> list[Tensor]:
    """The needed gradients alone."""
    found = kernels.backward(_call(values), *values[_COUNT:])
    return [gradient for gradient in found if gradient is not None]


def _backward_shapes(*values: Any) -> list[Tensor]:
    pairs = zip(_call(values).inputs(), values[-1], strict=True)
    return [tensor.new_empty(tensor.shape) for tensor, needed in pairs if needed]


def forward_products(values: Sequence[Any]) -> int:
    """The multiply-adds in the matrix products of `recurrent_forward`, padding included."""
    call = _call(values)
    steps: int = call.x.shape[0] * call.x.shape[1]
    return steps * sum(weight.numel() for weight in call.weights if weight.ndim == 2)


def backward_products(values: Sequence[Any]) -> int:
    """Likewise for `recurrent_backward`: each matrix's own gradient, and its input's."""
    call, needs = _call(values), values[-1]
    steps = call.x.shape[0] * call.x.shape[1]
    inputs = {"weight_ih": steps * needs[0], "weight_hh": steps - call.batch * (not needs[1])}
    named = zip(
        call.names * call.directions, call.weights, needs[1 + len(call.state) :], strict=True
    )
    return sum(
        weight.numel() * (steps * needed + inputs.get(name, steps))
        for name, weight, needed in named
        if weight.ndim == 2
    )


def _save(ctx: Any, inputs: Sequence[Any], output: list[Tensor]) -> None:
    ctx.mark_non_differentiable(output[-1])
    eager.save(ctx, _call(inputs), output[-1])


def _differentiate(ctx: Any, of_outputs: list[Tensor | None]) -> tuple[Any, ...]:
    call, tape = eager.restore(ctx)
    of_x, of_state, of_weights = ctx.needs_input_grad[:3]
    upstream, needs = of_outputs[:-1], [of_x, *of_state, *of_weights]
    batched = any(g is not None and not has_storage(g) for g in upstream)
    if eager.needs_graph() or batched:
        found = portable.gradients(call, upstream, needs)
    else:
        values = arguments(call)
        if tape.dim() == 1:  # the graph was lowered for inference, and is being trained after all
            tape = torch.ops.twogate.recurrent_forward(*values, True)[-1]
        needed = torch.ops.twogate.recurrent_backward(*values, tape, upstream, needs)
        found = portable.spread(needed, needs)
    split = 1 + len(call.state)
    return found[0], found[1:split], found[split:], *[None] * (_COUNT - 2)


_library.impl("recurrent", _recurrent, "CompositeImplicitAutograd")
_library.impl("recurrent", _recurrent, "FuncTorchBatched")
_library.impl("recurrent_forward", _forward, "CPU")
_library.impl("recurrent_backward", _backward, "CPU")
torch.library.register_fake("twogate::recurrent_forward", _forward_shapes, lib=_library)
torch.library.register_fake("twogate::recurrent_backward", _backward_shapes, lib=_library)
torch.library.register_autograd(
    "twogate::recurrent_forward", _differentiate, setup_context=_save, lib=_library
)


def run(call: Call) -> list[Tensor]:
    outputs: list[Tensor] = torch.ops.twogate.recurrent(*arguments(call))
    return outputs
