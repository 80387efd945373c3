"""Checks of a call's arguments. PyTorch itself words the mistakes that it also catches."""

from collections.abc import Sequence
from typing import Any, NoReturn

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import PackedSequence

from twogate.core.call import Call, Steps
from twogate.core.cell import Cell
from twogate.errors import InputError
from twogate.torch import plain, routing
from twogate.torch.call import has_storage, is_tracing
from twogate.torch.private import is_capturing, is_transforming


def state_parts(hx: Any, cell: Cell) -> Sequence[Tensor]:
    if hx is None:
        return ()
    return (hx,) if cell.state_count == 1 else tuple(hx)


def packed_batch(packed: PackedSequence) -> Any:
    """The number of sequences, from a shape if possible, since a value breaks a compiled graph."""
    if packed.sorted_indices is not None:
        return packed.sorted_indices.shape[0]
    # A tracer needs it as a tensor, to keep it variable.
    return packed.batch_sizes[0] if is_tracing() else int(packed.batch_sizes[0])


def fits(call: Call) -> bool:
    """Whether the input and the state suit the first weight. The kernels check the others."""
    if is_tracing():  # sizes are tensors there, and comparing them warns
        return True
    x, weight = call.x, call.weights[0]
    shape = x.shape
    if weight.ndim != 2 or shape[-1] != weight.shape[1]:
        return False
    if len(shape) == 3 and call.steps is None and shape[0] == 0:
        return False
    if call.state and [part.shape for part in call.state] != call.state_shapes():
        return False
    same = all(part.dtype == weight.dtype for part in (x, *call.state))
    return same or routing.is_autocasting(x)


def refuse(module: Any, input: Any, hx: Any) -> NoReturn:
    """Raise PyTorch's own error for arguments that do not fit, by giving them to its own code."""
    kind, weight = plain.torch_class(type(module)) or nn.GRU, next(module.parameters(), input.data)
    if isinstance(module, nn.RNNBase):  # another layer, since ours may have other parameters
        names = ("input_size", "hidden_size", "num_layers", "batch_first", "bidirectional")
        options = {name: getattr(module, name) for name in names}
        options |= {"proj_size": module.proj_size} if module.proj_size else {}
        kind(**options, dtype=weight.dtype, device="meta").to_empty(device=weight.device)(input, hx)
    else:
        kind.forward(module, input, hx)
    parts = [input.data, *state_parts(hx, module._cell)]
    found = ", ".join(f"{tuple(part.shape)} {part.dtype}" for part in parts)
    raise RuntimeError(f"The input and the state, {found}, do not fit the weights of {module}.")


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
    return type(tensor) is Tensor and not tensor.is_meta and has_storage(tensor)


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
