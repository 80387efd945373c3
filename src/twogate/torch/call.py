"""What every path does with a `Call` of tensors."""

import operator
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from twogate.core.call import Call, Steps

_REQUIRES_GRAD = operator.attrgetter("requires_grad")

# A path runs a call, and returns tensors of its `output_shapes`.
Path = Callable[[Call], Sequence[Tensor]]

# Whether torch.jit.trace is recording, which the older ONNX exporter also uses.
is_tracing: Callable[[], bool] = torch.jit.is_tracing  # type: ignore[attr-defined]


def explicit_state(call: Call) -> list[Tensor]:
    return list(call.state) or [call.x.new_zeros(shape) for shape in call.state_shapes()]


def needs_grad(call: Call) -> bool:
    return torch.is_grad_enabled() and any(map(_REQUIRES_GRAD, call.inputs()))


def has_storage(tensor: Tensor) -> bool:
    """False of the wrappers in which vmap and grad pass a tensor."""
    try:
        tensor.untyped_storage()
    except RuntimeError:
        return False
    return True


def real_steps(steps: Steps, time: int, device: torch.device) -> Tensor | None:
    """Lengths and mask together as bool (time, batch), or None if there is neither."""
    if steps.lengths is None:
        return steps.mask
    within: Tensor = torch.arange(time, device=device).unsqueeze(1) < steps.lengths
    return within if steps.mask is None else within & steps.mask


def _with_dropout_mask(layer: Call) -> Call:
    if not layer.recurrent_dropout:
        return layer
    ones = layer.x.new_ones(layer.state_shapes()[0])
    return layer.replace(dropout_mask=torch.dropout(ones, layer.recurrent_dropout, True))


def run_layers(call: Call, path: Path) -> Sequence[Tensor]:
    """Run a stack on a path that takes one layer. Dropout draws the same numbers as torch.nn's."""
    if call.layers == 1:
        return path(_with_dropout_mask(call))
    count = len(call.weights) // call.layers
    states = [part.chunk(call.layers) for part in call.state]
    y, finals = call.x, []
    for index in range(call.layers):
        if index and call.dropout:
            y = torch.dropout(y, call.dropout, True)
        state = [parts[index] for parts in states]
        weights = call.weights[index * count : (index + 1) * count]
        layer = call.replace(x=y, state=state, weights=weights, layers=1)
        y, *final = path(_with_dropout_mask(layer))
        finals.append(final)
    return [y, *(torch.cat(parts) for parts in zip(*finals, strict=True))]
