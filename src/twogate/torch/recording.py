# mypy: allow-untyped-calls
"""Gate traces from the recurrent layers of any model.

The model's own computation is left alone. Each call is run a second time on the kernels, from the
same arguments and the same random state, with the gates kept.
"""

import functools
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.module_tracker import ModuleTracker

from twogate.core.arrays import Array
from twogate.core.call import Call, Steps
from twogate.core.trace import Trace, TracedCall
from twogate.core.weights import Stack, named_arrays
from twogate.torch import builtin, kernels, portable, private, routing
from twogate.torch.base import Recurrent
from twogate.torch.call import explicit_state, has_storage, real_steps, run_layers
from twogate.torch.swap import named_recurrent

_OPERATORS = {
    getattr(torch, name): name for name in (full.partition(".")[0] for full in builtin.OPERATORS)
}


@contextmanager
def record(model: nn.Module) -> Iterator[dict[str, list[Trace]]]:
    """Collect `{module name: [a trace per call]}` from the model's recurrent layers and cells.

    They may be ours or torch.nn's. Results, gradients and random numbers stay as they were. A trace
    holds NumPy arrays (layers * directions, batch, time, hidden), whatever `batch_first` is.
    """
    modules = named_recurrent(model)
    traces: dict[str, list[Trace]] = {name: [] for name, _ in modules}
    with ExitStack() as stack:
        for name, module in modules:
            watch = _watch_ours if isinstance(module, Recurrent) else _watch_builtin
            stack.enter_context(watch(module, traces[name]))
        yield traces


@contextmanager
def _watch_ours(module: Any, traces: list[Trace]) -> Iterator[None]:
    def keep(call: Call, rows: Tensor | int | None) -> None:
        if _is_recordable(call):
            traces.append(_select_rows(_trace(call, traces), rows))

    recorder = torch.compiler.disable(keep)
    module._recorders = (*module._recorders, recorder)
    try:
        yield
    finally:
        module._recorders = tuple(r for r in module._recorders if r is not recorder)


@contextmanager
def _watch_builtin(module: nn.Module, traces: list[Trace]) -> Iterator[None]:
    hooks = _Hooks(traces)
    with (
        module.register_forward_pre_hook(hooks.begin),
        module.register_forward_hook(hooks.end, always_call=True, prepend=True),
    ):
        yield


class _Hooks(threading.local):
    """Puts a watcher around each call of a torch.nn module, in the thread that makes the call."""

    def __init__(self, traces: list[Trace] | None) -> None:
        self._traces = traces
        self._watcher: _Watcher | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Hooks, (None,)  # idle, in a model that is copied or saved meanwhile

    def begin(self, *_: object) -> None:
        if self._traces is not None:
            self._watcher = _Watcher(self._traces).__enter__()

    def end(self, *_: object) -> None:
        watcher, self._watcher = self._watcher, None
        if watcher and self._traces is not None:  # there is none if an earlier hook raised
            watcher.__exit__(None, None, None)
            self._traces.extend(watcher.traces)


class _Watcher(TorchFunctionMode):
    """Sees the operator that a torch.nn module calls, and so the weights that it really used."""

    def __init__(self, earlier: list[Trace]) -> None:
        super().__init__()
        self._earlier = earlier
        self.traces: list[Trace] = []
        self._final: Tensor | None = None

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if func not in _OPERATORS:
            # What the module does to the final state shows how the caller's rows were arranged.
            if args and args[0] is self._final and func in (Tensor.squeeze, Tensor.index_select):
                rows = 0 if func is Tensor.squeeze else args[2]
                self.traces[-1], self._final = _select_rows(self.traces[-1], rows), None
            return func(*args, **(kwargs or {}))
        random_state = torch.get_rng_state()
        result = func(*args, **(kwargs or {}))
        call = builtin.call_of(_OPERATORS[func], args)
        if call and _is_recordable(call):
            with torch.random.fork_rng(devices=[]):
                torch.set_rng_state(random_state)
                self.traces.append(_trace(call, self._earlier))
            self._final = result if isinstance(result, Tensor) else result[-1]
        return result


def _is_recordable(call: Call) -> bool:
    """Not if the call has no values, or repeats an earlier one for activation checkpointing."""
    empty = call.x.is_meta or not call.weights[0].numel()
    wrapped = private.is_transforming() or not all(map(has_storage, call.inputs()))
    return not (empty or wrapped or ModuleTracker().is_bw)


def _on_cpu(call: Call) -> Call:
    def move(tensor: Any) -> Any:
        return None if tensor is None else tensor.cpu().resolve_neg()

    steps = None if call.steps is None else Steps(*map(move, call.steps))
    call = call.with_inputs([move(tensor) for tensor in call.inputs()])
    return call.replace(steps=steps, dropout_mask=move(call.dropout_mask))


@torch.no_grad()
def _trace(call: Call, earlier: list[Trace]) -> Trace:
    if call.x.dim() == 2:  # a cell's, which becomes a sequence of one step
        call = call.replace(x=call.x[None], state=[part[None] for part in call.state])
    device = call.x.device
    records: list[Tensor] = []
    states: list[Tensor] = []

    def run_layer(layer: Call) -> list[Tensor]:
        y, *final, record = kernels.repeatable_forward(_on_cpu(layer), "gates")
        records.extend(record)
        states.extend(y.chunk(layer.directions, -1))
        return [y.to(device), *final]

    call = call.with_inputs([routing.widened(tensor) for tensor in call.inputs()])
    with torch.random.fork_rng([] if call.x.is_cpu else [device], device_type=device.type):
        run_layers(call, run_layer)
    steps, x = call.steps or Steps(), call.x
    if steps.batch_sizes is None:
        real = real_steps(steps, len(call.x), device)
    else:
        unpack = functools.partial(portable.unpack, batch_sizes=steps.batch_sizes, batch=call.batch)
        x, real = unpack(x)
        records, states = ([unpack(part)[0] for part in parts] for parts in (records, states))
    record, state = (torch.stack(parts).transpose(1, 2).numpy() for parts in (records, states))
    mask = np.ones(state.shape[1:3], bool) if real is None else real.T.cpu().clone().numpy()
    origin = TracedCall(
        None if call.recurrent_dropout else _weights(call, earlier),
        call.directions,
        _values(x.transpose(0, 1)).copy(),
        tuple(_values(part).copy() for part in explicit_state(call)),
        None if steps.starts is None else _values(steps.starts.T).copy(),
    )
    return Trace._from_record(call.cell, call.sizes()[0], record, state, mask, origin)


def _values(tensor: Tensor) -> Array:
    return tensor.numpy(force=True)


def _weights(call: Call, earlier: list[Trace]) -> Stack:
    """A copy, which is shared with the trace before if nothing changed: cells have many calls."""
    arrays = [_values(tensor) for tensor in call.weights]
    if earlier and (last := earlier[-1]._origin.weights):
        known = list(named_arrays(last).values())
        if len(known) == len(arrays) and all(map(np.array_equal, known, arrays)):
            return last
    groups = call.replace(weights=[array.copy() for array in arrays]).by_direction()
    return [groups[at : at + call.directions] for at in range(0, len(groups), call.directions)]


def _select_rows(trace: Trace, rows: Tensor | int | None) -> Trace:
    if rows is None:
        return trace
    index = rows if isinstance(rows, int) else rows.tolist()
    arrays = {name: array[:, index] for name, array in trace.items()}
    origin = trace._origin.rows([index] if isinstance(index, int) else index)
    return Trace(trace._cell, arrays, trace.mask[index], origin)
