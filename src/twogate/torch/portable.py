"""One layer in plain PyTorch operations: any device, any transform, gradients of any order."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from twogate.core.call import Call, Steps
from twogate.core.weights import Weights
from twogate.torch.call import explicit_state, real_steps


class _TorchOps:
    def linear(self, x: Tensor, weight: Any, bias: Any = None, rows: slice | None = None) -> Tensor:
        if rows is None:
            return functional.linear(x, weight, bias)
        return functional.linear(x, weight[rows], None if bias is None else bias[rows])

    def split(self, x: Tensor, sizes: Sequence[int]) -> Sequence[Tensor]:
        return x.split_with_sizes(list(sizes), -1)

    def where(self, condition: Tensor, then: Tensor, otherwise: Tensor) -> Tensor:
        return torch.where(condition, then, otherwise)

    def sigmoid(self, x: Tensor) -> Tensor:
        return x.sigmoid()

    def hard_sigmoid(self, x: Tensor, slope: float) -> Tensor:
        return (slope * x + 0.5).clamp(0, 1)

    def tanh(self, x: Tensor) -> Tensor:
        return x.tanh()

    def relu(self, x: Tensor) -> Tensor:
        return x.relu()

    def standardise(self, x: Tensor, epsilon: float) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        return centred * (centred.square().mean(-1, keepdim=True) + epsilon).rsqrt()


OPS = _TorchOps()


def _restarts(starts: Tensor, real: Tensor | None, backward: bool) -> Tensor:
    """Where the state is zeroed: at each real step in another episode than the real one before."""
    real = torch.ones_like(starts) if real is None else real
    episodes = starts.cumsum(0)
    if backward:
        # Number them from the end, with 0 for the episode of the last real step.
        episodes = ((episodes * real).amax(0) - episodes).flip(0)
        real = real.flip(0)
    reached = (episodes * real).cummax(0).values
    restarts = reached != torch.cat([torch.zeros_like(reached[:1]), reached[:-1]])
    return restarts.flip(0) if backward else restarts


def _step(call: Call, weights: Weights, from_x: Tensor, state: Any, mask: Any) -> list[Tensor]:
    return call.cell.state_of(call.cell.step(OPS, weights, from_x, state, mask))


def _run_direction(
    call: Call, direction: int, weights: Weights, real: Tensor | None
) -> list[Tensor]:
    state = [part[direction] for part in explicit_state(call)]
    mask = None if call.dropout_mask is None else call.dropout_mask[direction]
    backward = call.runs_backward(direction)
    from_x = call.cell.from_input(OPS, weights, call.x).unbind()
    if not from_x:
        return [call.x.new_zeros((0, *state[0].shape)), *state]
    starts = None if call.steps is None else call.steps.starts
    restarts = None if starts is None else _restarts(starts, real, backward)
    outputs = []
    for t in range(len(from_x))[:: -1 if backward else 1]:
        if restarts is not None:
            state = [torch.where(restarts[t, :, None], 0, part) for part in state]
        after = _step(call, weights, from_x[t], state, mask)
        if real is not None:
            pairs = zip(after, state, strict=True)
            after = [torch.where(real[t, :, None], new, old) for new, old in pairs]
        state = after
        outputs.append(state[0])
    return [torch.stack(outputs[::-1] if backward else outputs), *state]


def unpack(data: Tensor, batch_sizes: Tensor, batch: int) -> tuple[Tensor, Tensor]:
    """Packed `data` (steps, 1, size) as (time, batch, size), and where its real steps are."""
    real = (torch.arange(batch, device="cpu") < batch_sizes.unsqueeze(1)).to(data.device)
    return data.new_zeros((*real.shape, data.shape[-1])).index_put((real,), data[:, 0]), real


def run(call: Call) -> list[Tensor]:
    if call.x.dim() == 2:
        (weights,) = call.by_direction()
        from_x = call.cell.from_input(OPS, weights, call.x)
        return _step(call, weights, from_x, explicit_state(call), None)
    steps = Steps() if call.steps is None else call.steps
    if steps.batch_sizes is not None:
        x, mask = unpack(call.x, steps.batch_sizes, call.batch)
        y, *final = run(call.replace(x=x, steps=Steps(mask=mask)))
        return [y[mask].unsqueeze(1), *final]
    real = real_steps(steps, call.x.shape[0], call.x.device)
    if real is not None:
        # Selected away, not multiplied away: padding may hold NaN.
        call = call.replace(x=torch.where(real.unsqueeze(-1), call.x, 0))
    results = [
        _run_direction(call, direction, weights, real)
        for direction, weights in enumerate(call.by_direction())
    ]
    outputs, *finals = zip(*results, strict=True)
    y = torch.cat(outputs, -1)
    return [y if real is None else torch.where(real.unsqueeze(-1), y, 0), *map(torch.stack, finals)]


def gradients(
    call: Call, upstream: Sequence[Tensor | None], needs: Sequence[bool]
) -> list[Tensor | None]:
    """What `kernels.backward` returns, by running the layer again, so that there is a graph."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        # Through aliases, or a weight that also shaped x or the state would be counted twice.
        aliases = [tensor.view_as(tensor) for tensor in call.inputs()]
        pairs = zip(run(call.with_inputs(aliases)), upstream, strict=True)
        used = [(out, grad) for out, grad in pairs if grad is not None and out.requires_grad]
        found = torch.autograd.grad(
            [out for out, _ in used],
            [alias for alias, needed in zip(aliases, needs, strict=True) if needed],
            [grad for _, grad in used],
            create_graph=create_graph,
            allow_unused=True,
        )
    return spread(found, needs)


def spread(found: Sequence[Tensor | None], needs: Sequence[bool]) -> list[Tensor | None]:
    """The needed gradients in their places, with None for the rest."""
    remaining = iter(found)
    return [next(remaining) if needed else None for needed in needs]
