"""Checks of a call's arguments. Mistakes that torch.nn also catches raise its exception types."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from twogate.core.call import Call, Steps
from twogate.core.cell import Cell
from twogate.errors import InputError
from twogate.torch import routing
from twogate.torch.call import is_tracing
from twogate.torch.private import is_capturing, is_transforming


def state_parts(hx: Any, cell: Cell) -> Sequence[Tensor]:
    if hx is None:
        return ()
    if cell.state_count == 1:
        return (hx,)
    parts = (hx[0], hx[1])
    if len(hx) != 2:
        raise RuntimeError(f"An LSTM's state must be a pair (h, c), got {len(hx)} parts.")
    return parts


def packed_batch(packed: PackedSequence) -> Any:
    """The number of sequences, from a shape if possible, since a value breaks a compiled graph."""
    if packed.sorted_indices is not None:
        return packed.sorted_indices.shape[0]
    # A tracer needs it as a tensor, to keep it variable.
    return packed.batch_sizes[0] if is_tracing() else int(packed.batch_sizes[0])


def check_sizes(call: Call, input_size: int, dtype_error: type[Exception]) -> None:
    if is_tracing():  # sizes are tensors there, and comparing them warns
        return
    x, dtype = call.x, call.weights[0].dtype
    if x.dtype != dtype and not routing.is_autocasting(x):
        raise dtype_error(
            f"The input dtype ({x.dtype}) does not match the weight dtype ({dtype}). "
            f"Convert the input with .to({dtype}), or the model with .to({x.dtype})."
        )
    if x.shape[-1] != input_size:
        raise RuntimeError(
            f"input.size(-1) must be equal to input_size. Expected {input_size}, got {x.shape[-1]}"
        )
    if x.dim() == 3 and call.steps is None and x.shape[0] == 0:
        raise RuntimeError("Expected sequence length to be larger than 0 in RNN")
    if not call.state:
        return
    for index, (part, expected) in enumerate(zip(call.state, call.state_shapes(), strict=True)):
        if part.shape != expected:
            name = "hidden" if len(call.state) == 1 else f"hidden[{index}]"
            raise RuntimeError(f"Expected {name} size {expected}, got {list(part.shape)}")
        if part.dtype != dtype and not routing.is_autocasting(x):
            raise RuntimeError(
                f"The state dtype ({part.dtype}) does not match the weight dtype ({dtype}). "
                f"Convert the state with .to({dtype})."
            )


def steps_of(
    x: Tensor, batched: bool, batch_first: bool, lengths: Any, mask: Any, starts: Any
) -> Steps:
    """The caller's lengths, mask and starts, for `x` that is already (time, batch, features)."""
    return Steps(
        None if lengths is None else _lengths(_tensor(lengths, "lengths", x), x, batched),
        None if mask is None else _flags(mask, "mask", x, batched, batch_first),
        None if starts is None else _flags(starts, "starts", x, batched, batch_first),
    )


def _tensor(value: Any, name: str, x: Tensor) -> Tensor:
    if isinstance(value, Tensor):
        return value.to(x.device)
    try:
        # A copy: an array may be read-only, or run backwards in memory.
        return torch.tensor(value.copy() if hasattr(value, "copy") else value, device=x.device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(
            f"{name} must be a tensor, or a rectangular array or list of numbers ({error})."
        ) from error


def _has_values(tensor: Tensor) -> bool:
    """False while a graph is being captured or transformed, when code cannot branch on values."""
    if is_capturing() or is_transforming():
        return False
    return type(tensor) is Tensor and not tensor.is_meta


def _lengths(lengths: Tensor, x: Tensor, batched: bool) -> Tensor:
    time, batch, _ = x.shape
    if not batched and lengths.dim() == 0:
        lengths = lengths.unsqueeze(0)
    if not is_tracing() and lengths.shape != (batch,):
        raise InputError(
            f"lengths must have shape {(batch,)}, one per sequence, got {tuple(lengths.shape)}."
        )
    if lengths.dtype == torch.bool:
        raise InputError("lengths must be whole numbers, got booleans. Pass flags as mask=.")
    whole = lengths.long()
    if _has_values(lengths) and not torch.equal(valid := whole.clamp(0, time), lengths):
        raise InputError(
            f"lengths must be whole numbers from 0 to {time}, the steps in the input, "
            f"got {lengths[valid != lengths][0].item()}."
        )
    return whole.contiguous()


def _flags(value: Any, name: str, x: Tensor, batched: bool, batch_first: bool) -> Tensor:
    given = _tensor(value, name, x)
    time, batch, _ = x.shape
    expected = ((batch, time) if batch_first else (time, batch)) if batched else (time,)
    if not is_tracing() and given.shape != expected:
        raise InputError(
            f"{name} must have shape {expected}, like the input without its last axis, "
            f"got {tuple(given.shape)}."
        )
    flags = given.bool()
    if given.dtype != torch.bool and _has_values(given) and not torch.equal(flags, given):
        raise InputError(
            f"{name} must hold only true and false, or 1 and 0, "
            f"got {given[flags != given][0].item()}."
        )
    if not batched:
        return flags.unsqueeze(1)
    return flags.T if batch_first else flags
