# mypy: allow-untyped-calls
"""All uses of PyTorch's private functions, so that a new release can break only this file."""

import ctypes
import functools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import torch
from torch import Tensor
from torch._subclasses import FakeTensor
from torch.autograd import forward_ad
from torch.nn import Parameter
from torch.nn.modules.module import _has_any_global_hook
from torch.utils._python_dispatch import is_in_torch_dispatch_mode
from torch.utils._pytree import tree_map_only

_T = TypeVar("_T")

# Unlike .numpy(), a capsule leaves the tensor's storage resizable.
to_dlpack = torch._C._to_dlpack
has_storage = torch._C._has_storage
below_autograd = torch._C._AutoDispatchBelowAutograd


def is_capturing() -> bool:
    """Whether something records operators as they run, and so would miss a direct native call."""
    return torch.compiler.is_compiling() or torch._C._is_tracing() or is_in_torch_dispatch_mode()


def is_transforming() -> bool:
    """Whether torch.func or forward-mode differentiation is on, which the kernels do not obey."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def is_in_backward() -> bool:
    return torch._C._current_graph_task_id() != -1


def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, FakeTensor)


@torch._compile._disable_dynamo  # unlike torch.compiler.disable, it imports the compiler on use
def uncompiled(function: Callable[..., _T], *args: object) -> _T:
    """Call `function` with torch.compile kept out of it."""
    return function(*args)


@contextmanager
def untraced() -> Iterator[None]:
    """Keep torch.jit.trace out of a block."""
    internals: Any = torch._C
    tracing = internals._get_tracing_state()
    internals._set_tracing_state(None)
    try:
        yield
    finally:
        internals._set_tracing_state(tracing)


def absent_input(graph: Any) -> Any:
    """An input left out of a node, in the graph of the older ONNX exporter."""
    absent = graph.op("prim::Constant")
    absent.setType(torch._C.OptionalType.ofTensor())
    return absent


def direct_apply(function: Any) -> Callable[..., Sequence[Tensor]]:
    """An autograd.Function's `apply`, past the Python in which it looks for transforms."""
    apply: Callable[..., Sequence[Tensor]] = super(torch.autograd.Function, function).apply
    return apply


def detached(nested: Any) -> Any:
    return tree_map_only(Tensor, Tensor.detach, nested)


def cudnn_weights(module: Any) -> list[Tensor]:
    """An nn.RNNBase's weights, in one block again if some were replaced."""
    module._update_flat_weights()
    return list(module._flat_weights)


def weight_names(module: Any) -> Sequence[str]:
    """Of an nn.RNNBase, for each layer and direction in turn."""
    names: list[str] = module._flat_weights_names
    return names


def set_weight_names(module: Any, by_direction: list[list[str]]) -> None:
    module._all_weights = by_direction
    module._flat_weights_names = [name for names in by_direction for name in names]
    module._init_flat_weights()


def call_of(module: Any) -> object:
    """What calling the module runs in place of its hooks and `forward`, if anything."""
    return module._compiled_call_impl


def swap_call(module: Any, call: object) -> object:
    earlier = vars(module).pop("_compiled_call_impl", None)
    if call is not None:
        module._compiled_call_impl = call
    return earlier


DYNAMO_BUILDER = "torch._dynamo.variables.builder"


def let_compile(builder: Any, kind: type) -> None:
    """Dynamo refuses any nn.GRU, LSTM or RNN without a global flag. Set it for `kind` only."""
    wrap = builder.VariableBuilder.wrap_module

    @functools.wraps(wrap)
    def wrap_module(self: object, value: object) -> Any:
        if not isinstance(value, kind):
            return wrap(self, value)
        with builder.config.patch(allow_rnn=True):
            return wrap(self, value)

    builder.VariableBuilder.wrap_module = wrap_module


def never_compile(function: Any, callees: bool = True) -> None:
    """Keep torch.compile out of a function, and out of what it calls, at no cost to a call."""
    frames: Any = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    strategy = frames._FrameExecStrategy(skip, skip if callees else frames._FrameAction.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)


def intercept_calls(kinds: Iterable[Any], first: Callable[[Any, Sequence[Any]], Any]) -> None:
    """Offer `first` the calls of these modules with one or two positional arguments."""

    def call(self: torch.nn.Module, *arguments: Any, **options: Any) -> Any:
        offered = not (options or is_capturing()) and 0 < len(arguments) < 3
        if offered and (result := first(self, arguments)) is not None:
            return result
        return torch.nn.Module._call_impl(self, *arguments, **options)

    never_compile(call, callees=False)
    for kind in kinds:
        kind._call_impl = call


def stop_intercepting(kinds: Iterable[Any]) -> None:
    for kind in kinds:
        del kind._call_impl


def only_runs_forward(module: Any) -> bool:
    """Whether calling the module runs its class's `forward`, and no hook."""
    hooks = module._forward_hooks or module._forward_pre_hooks or module._backward_hooks
    others = module._backward_pre_hooks or _has_any_global_hook() or "forward" in vars(module)
    return not (hooks or others)


def own_weights(module: Any) -> list[Tensor] | None:
    """The weights that an nn.RNNBase would use, if they are just its parameters."""
    used, own = module._flat_weights, [*map(module._parameters.get, module._flat_weights_names)]
    same = len(used) == len(own) and all(map(operator.is_, used, own))
    return own if same and all(weight is not None for weight in own) else None


# Where a call of an ATen operator is met, with autograd and without, as in inference mode. The
# second is not "CPU", because an operator with a kernel there is no longer decomposed in exports.
_OVERRIDDEN = {True: "AutogradCPU", False: "BackendSelect"}


def override(kernels: Iterable[tuple[str, bool, Callable[..., Any]]]) -> torch.library.Library:
    """Register each (operator, with autograd, kernel). A kernel first gets the call's keys."""
    library = torch.library.Library("aten", "IMPL")
    for name, with_autograd, kernel in kernels:
        library.impl(name, kernel, _OVERRIDDEN[with_autograd], with_keyset=True)
    return library


def withdraw(library: torch.library.Library) -> None:
    library._destroy()


def overridden(name: str, with_autograd: bool) -> Callable[..., Any]:
    """What the dispatcher would run for an operator, such as "gru.input", but for `override`."""
    packet, _, overload = name.partition(".")
    aten = getattr(getattr(torch.ops.aten, packet), overload or "default")
    backends = torch._C._dispatch_keyset_full_after(_KEYS.BackendSelect)

    def run(keys: Any, *arguments: Any) -> Any:
        if torch._C._dispatch_tls_is_dispatch_key_included(_KEYS.PythonDispatcher):
            return aten.decompose(*arguments)  # tracers prefer PyTorch's version in Python
        if with_autograd:
            return aten._op_dk(_KEYS.CompositeImplicitAutograd, *arguments)
        return aten.redispatch(keys & backends, *arguments)

    return run


def parallel_for() -> int:
    """The address of torch_parallel_for, or 0 if this release lacks it."""
    function = getattr(ctypes.CDLL(torch._C.__file__), "torch_parallel_for", None)
    return ctypes.cast(function, ctypes.c_void_p).value or 0 if function else 0


_KEYS = torch._C.DispatchKey
_NOT_PLAIN = ~functools.reduce(
    torch._C.DispatchKeySet.add,
    (_KEYS.ADInplaceOrView, _KEYS.AutogradCPU, _KEYS.AutocastCPU),
    torch._C.DispatchKeySet(_KEYS.CPU),
).raw_repr()


def can_read(tensors: Sequence[Tensor | None]) -> bool:
    """Whether these are just values in CPU memory: not batched, fake, sparse or lazily negated."""
    for tensor in tensors:
        if type(tensor) is Parameter and tensor.is_cpu:  # the usual weight, told more cheaply
            continue
        if tensor is not None and torch._C._dispatch_keys(tensor).raw_repr() & _NOT_PLAIN:
            return False
    return True
