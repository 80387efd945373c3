"""PyTorch's own recurrent operators: cuDNN on a GPU, and what torch.jit.trace records."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from twogate.core.call import Call, Steps
from twogate.core.cell import Cell
from twogate.torch.call import explicit_state

# By operator name; a cell's operator adds "_cell".
CELLS = {
    "gru": Cell("gru"),
    "lstm": Cell("lstm"),
    "rnn_tanh": Cell("rnn"),
    "rnn_relu": Cell("rnn", activation="relu"),
}


def name_of(cell: Cell) -> str | None:
    """The operator that computes this cell, if there is one."""
    if not cell.is_classic or cell.reverse or cell.gate_slope is not None or not cell.reset_after:
        return None
    name = f"rnn_{cell.activation}" if cell.kind == "rnn" else cell.kind
    return name if name in CELLS and CELLS[name].activation == cell.activation else None


def can_run(call: Call) -> bool:
    if name_of(call.cell) is None or call.recurrent_dropout:
        return False
    if call.steps is None:
        return True
    packable = call.steps.lengths is None or call.x.numel() > 0
    return call.steps.mask is None and call.steps.starts is None and packable


def run(call: Call, training: bool) -> Sequence[Tensor]:
    """The whole stack. cuDNN keeps what its backward pass needs only when `training`."""
    steps = Steps() if call.steps is None else call.steps
    if steps.lengths is not None:
        return _run_padded(call, steps.lengths, training)
    operator = getattr(torch, str(name_of(call.cell)))
    state = explicit_state(call)
    hx = state if len(state) > 1 else state[0]
    bias = "bias_ih" in call.names
    settings = (list(call.weights), bias, call.layers, call.dropout, training, call.directions == 2)
    if steps.batch_sizes is None:
        return list(operator(call.x, hx, *settings, False))
    if call.x.dim() == 2:  # packed data as it came
        return list(operator(call.x, steps.batch_sizes, hx, *settings))
    y, *final = operator(call.x.squeeze(1), steps.batch_sizes, hx, *settings)
    return [y.unsqueeze(1), *final]


def _run_padded(call: Call, lengths: Tensor, training: bool) -> list[Tensor]:
    """By packing. That refuses empty rows, so they run one step of zeros, which is thrown away."""
    empty = (lengths == 0).unsqueeze(1)
    x = torch.where(empty, 0, call.x)
    packed = pack_padded_sequence(x, lengths.clamp(min=1).cpu(), enforce_sorted=False)
    initial = explicit_state(call)
    inner = call._replace(
        x=packed.data.unsqueeze(1),
        state=[part[:, packed.sorted_indices] for part in initial],
        steps=Steps(batch_sizes=packed.batch_sizes),
    )
    y, *final = run(inner, training)
    y, _ = pad_packed_sequence(packed._replace(data=y.squeeze(1)), total_length=len(x))
    pairs = zip(initial, final, strict=True)
    final = [torch.where(empty, old, new[:, packed.unsorted_indices]) for old, new in pairs]
    return [torch.where(empty, 0, y), *final]


def run_step(call: Call) -> Sequence[Tensor]:
    """The next state, for a cell's call."""
    operator = getattr(torch, f"{name_of(call.cell)}_cell")
    state, (w,) = explicit_state(call), call.by_direction()
    weights = (w.weight_ih, w.weight_hh, w.bias_ih, w.bias_hh)
    if len(state) > 1:
        return list(operator(call.x, state, *weights))
    return [operator(call.x, state[0], *weights)]
