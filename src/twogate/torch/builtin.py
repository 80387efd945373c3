"""Calls to and from PyTorch's own recurrent operators, which on a GPU are cuDNN."""

import functools
from collections.abc import Sequence
from typing import Any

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
OPERATORS = [name + overload for name in CELLS for overload in (".input", ".data", "_cell")]


def name_of(cell: Cell) -> str | None:
    """The operator that computes this cell, if there is one."""
    if not cell.is_classic or cell.reverse or cell.gate_slope is not None or not cell.reset_after:
        return None
    name = f"rnn_{cell.activation}" if cell.kind == "rnn" else cell.kind
    return name if name in CELLS and CELLS[name].activation == cell.activation else None


@functools.cache
def _description(name: str, bias: bool, projected: bool) -> tuple[Cell, tuple[str, ...]]:
    cell = CELLS[name.removesuffix("_cell")]
    return cell, cell.parameter_names(bias, projected)


def _is_packed(arguments: Sequence[Any]) -> bool:
    return isinstance(arguments[3], list | tuple)  # the weights come after `batch_sizes`


def call_of(name: str, arguments: Sequence[Any]) -> Call | None:
    """What an operator such as "gru" or "gru_cell" is asked for, or None if it is malformed.

    Widths and dtypes are left for the kernels to check.
    """
    packed = _is_packed(arguments)
    hx = arguments[1 + packed]
    state: Sequence[Tensor] = [hx] if isinstance(hx, Tensor) else () if hx is None else hx
    call = (_step_of if name.endswith("_cell") else _stack_of)(name, arguments, state)
    if call is None or call.weights[0].ndim != 2:
        return None
    if hx is None:
        return call
    lead = (call.batch,) if call.x.ndim == 2 else (call.layers * call.directions, call.batch)
    whole = len(state) == call.cell.state_count
    return call if whole and state[0].shape[:-1] == lead == state[-1].shape[:-1] else None


def _step_of(name: str, arguments: Sequence[Any], state: Sequence[Tensor]) -> Call | None:
    x, (cell, names) = arguments[0], _description(name, True, False)
    named = {k: w for k, w in zip(names, arguments[2:], strict=False) if w is not None}
    return Call(cell, (*named,), x, state, [*named.values()], x.shape[0]) if x.ndim == 2 else None


def _stack_of(name: str, arguments: Sequence[Any], state: Sequence[Tensor]) -> Call | None:
    x, packed = arguments[0], _is_packed(arguments)
    weights, bias, layers, dropout, training, bidirectional = arguments[2 + packed : 8 + packed]
    directions = 1 + bidirectional
    if x.ndim + packed != 3 or layers < 1 or not 0 <= dropout <= 1:
        return None
    cell, names = _description(name, bias, len(weights) // (layers * directions) % 2 == 1)
    if len(weights) != len(names) * layers * directions:
        return None
    if not packed:
        x, steps = x.transpose(0, 1) if arguments[8] else x, None
        batch = x.shape[1]
    elif arguments[1].ndim == 1 and len(arguments[1]):
        x, steps, batch = x.unsqueeze(1), Steps(batch_sizes=arguments[1]), int(arguments[1][0])
    else:
        return None
    rate = dropout if training else 0.0
    return Call(cell, names, x, state, weights, batch, layers, directions, steps, rate)


def result_of(outputs: Sequence[Tensor], arguments: Sequence[Any]) -> Any:
    """A path's outputs, as the operator returns them for these arguments."""
    if isinstance(arguments[3], Tensor):  # a cell's
        return outputs[0] if len(outputs) == 1 else tuple(outputs)
    y, *final = outputs
    if _is_packed(arguments):
        return y.squeeze(1), *final
    return y.transpose(0, 1) if arguments[8] else y, *final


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
    inner = call.replace(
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
