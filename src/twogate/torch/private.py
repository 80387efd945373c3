# mypy: allow-untyped-calls
"""All uses of PyTorch's private functions, so that a new release can break only this file.

Each is tried once, on import. If it is missing or answers otherwise than it did, a slower way
through public functions takes its place, and a note says so.
"""

import contextlib
import ctypes
import functools
import operator
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeVar

import torch
from torch import Tensor, nn
from torch.autograd import forward_ad
from torch.nn import Parameter

from twogate.core.notes import LOGGER
from twogate.torch.call import is_tracing

_T = TypeVar("_T")
_F = TypeVar("_F", bound=Callable[..., Any])

failed: list[str] = []  # what the trials have ruled out


def _passes(name: str, trial: Callable[[], object]) -> bool:
    with contextlib.suppress(Exception):
        if trial():
            return True
    failed.append(name)
    LOGGER.warning(
        f"PyTorch {torch.__version__} has changed the private functions behind twogate's {name}. "
        "Results stay the same, but may come more slowly."
    )
    return False


def _or_else(fallback: Callable[..., Any], trial: Callable[[Any], object]) -> Callable[[_F], _F]:
    """Keep the decorated function only if `trial`, which gets it, returns something true."""

    def choose(function: Any) -> Any:
        return function if _passes(function.__name__, lambda: trial(function)) else fallback

    return choose


def _sample() -> Tensor:
    return torch.ones(1, dtype=torch.float32, device="cpu")


def _sample_layer() -> Any:
    with torch.random.fork_rng(devices=[]):
        return nn.GRU(1, 1, bias=False, device="cpu")


# Whether a call may go straight to the kernels


def _tells_capturing(is_capturing: Callable[[], bool]) -> bool:
    global _dispatch
    import torch.utils._python_dispatch

    _dispatch = torch.utils._python_dispatch
    answers = torch._C._is_tracing(), _dispatch.is_in_torch_dispatch_mode()
    return all(type(answer) is bool for answer in answers)


_dispatch: Any


@_or_else(lambda: torch.compiler.is_compiling() or is_tracing(), _tells_capturing)
def is_capturing() -> bool:
    """Whether something records operators as they run, and so would miss a direct native call."""
    return (
        torch.compiler.is_compiling()
        or torch._C._is_tracing()
        or _dispatch.is_in_torch_dispatch_mode()
    )


@_or_else(lambda: False, lambda is_transforming: type(is_transforming()) is bool)
def is_transforming() -> bool:
    """Whether torch.func or forward-mode differentiation is on, which the kernels do not obey."""
    return torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0


def _always() -> bool:
    return True


# Plain operations are right under every mode and transform, so they serve if those cannot be told.
may_be_transforming = _always if failed else is_transforming


def _tells_plain(can_read: Callable[[Sequence[Tensor]], bool]) -> bool:
    global _not_plain
    keys = torch._C.DispatchKey
    plain = (keys.ADInplaceOrView, keys.AutogradCPU, keys.AutocastCPU)
    first = torch._C.DispatchKeySet(keys.CPU)
    _not_plain = ~functools.reduce(torch._C.DispatchKeySet.add, plain, first).raw_repr()
    negated = torch.ones(1, dtype=torch.complex64, device="cpu").conj().imag
    return can_read([_sample()]) and not (can_read([negated]) or can_read([_sample().to("meta")]))


_not_plain: int


@_or_else(lambda tensors: False, _tells_plain)
def can_read(tensors: Sequence[Tensor | None]) -> bool:
    """Whether these are just values in CPU memory: not batched, fake, sparse or lazily negated."""
    for tensor in tensors:
        if type(tensor) is Parameter and tensor.is_cpu:  # the usual weight, told more cheaply
            continue
        if tensor is not None and torch._C._dispatch_keys(tensor).raw_repr() & _not_plain:
            return False
    return True


@_or_else(lambda tensor: False, lambda is_fake: is_fake(_sample()) is False)
def is_fake(tensor: Tensor) -> bool:
    return isinstance(tensor, torch._subclasses.FakeTensor)


class _Double(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        return x + x


@_or_else(lambda function: function.apply, lambda direct: direct(_Double)(_sample()).item() == 2)
def direct_apply(function: Any) -> Callable[..., Sequence[Tensor]]:
    """An autograd.Function's `apply`, past the Python in which it looks for transforms."""
    apply: Callable[..., Sequence[Tensor]] = vars(torch._C._FunctionBase)["apply"].__get__(
        None, function
    )
    return apply


def _detached_by_hand(nested: Any) -> Any:
    if isinstance(nested, dict):
        return type(nested)({key: _detached_by_hand(part) for key, part in nested.items()})
    if isinstance(nested, tuple | list):
        return getattr(nested, "_make", type(nested))(map(_detached_by_hand, nested))
    return nested.detach() if isinstance(nested, Tensor) else nested


@_or_else(_detached_by_hand, lambda of: not of([_sample().requires_grad_()])[0].requires_grad)
def detached(nested: Any) -> Any:
    return torch.utils._pytree.tree_map_only(Tensor, Tensor.detach, nested)


def parallel_for() -> int:
    """The address of torch_parallel_for, or 0 before PyTorch 2.10."""
    with contextlib.suppress(AttributeError, OSError):
        # Windows does not look for a name in the libraries that a module depends on.
        library = "torch_cpu.dll" if sys.platform == "win32" else torch._C.__file__
        function = ctypes.CDLL(library).torch_parallel_for
        return ctypes.cast(function, ctypes.c_void_p).value or 0
    return 0


# torch.compile and torch.jit


def _call(function: Callable[..., _T], *args: object) -> _T:
    return function(*args)


def _lazily_disabled() -> bool:
    """Unlike torch.compiler.disable, this imports the compiler only when it is called."""
    global uncompiled
    uncompiled = torch._compile._disable_dynamo(_call)
    return callable(uncompiled)


uncompiled = _call  # calls a function with torch.compile kept out of it
if not _passes("uncompiled", _lazily_disabled):
    uncompiled = torch.compiler.disable(_call)


@_or_else(lambda *_: False, lambda skip: skip(lambda: None, True) in (True, False))
def _skip_frames(function: Any, callees: bool) -> bool:
    """Have Dynamo pass by a function, and say whether it will pass by the callees too."""
    frames: Any = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):  # PyTorch 2.6
        frames.skip_code(function.__code__)
        return False
    skip = frames._FrameAction.SKIP
    strategy = frames._FrameExecStrategy(skip, skip if callees else frames._FrameAction.DEFAULT)
    frames.set_code_exec_strategy(function.__code__, strategy)
    return callees


def never_compile(function: Callable[..., _T]) -> Callable[..., _T]:
    """Keep torch.compile out of a function and all that it calls, if possible at no cost."""

    def guarded(*args: object) -> _T:
        return uncompiled(function, *args) if "torch._dynamo" in sys.modules else function(*args)

    _skip_frames(guarded, False)
    return function if _skip_frames(function, True) else guarded


DYNAMO_BUILDER = "torch._dynamo.variables.builder"


def let_compile(builder: Any, kind: type) -> None:
    """Dynamo refuses any nn.GRU, LSTM or RNN without a global flag. Set it for `kind` only.

    Failing that, a compiled graph breaks at our layers, as it does at torch.nn's.
    """

    def trial() -> bool:
        with builder.config.patch(allow_rnn=True):
            return builder.config.allow_rnn and callable(builder.VariableBuilder.wrap_module)

    if not _passes("let_compile", trial):
        return
    wrap = builder.VariableBuilder.wrap_module

    @functools.wraps(wrap)
    def wrap_module(*arguments: object, **options: object) -> Any:
        if not any(isinstance(value, kind) for value in arguments):
            return wrap(*arguments, **options)
        with builder.config.patch(allow_rnn=True):
            return wrap(*arguments, **options)

    builder.VariableBuilder.wrap_module = wrap_module


def call_of(module: Any) -> object:
    """What calling the module runs in place of its hooks and `forward`, if anything."""
    return vars(module).get("_compiled_call_impl")


def swap_call(module: Any, call: object) -> object:
    """A release that ignored this would leave a scripted module as torch.nn's."""
    earlier = vars(module).pop("_compiled_call_impl", None)
    if call is not None:
        vars(module)["_compiled_call_impl"] = call
    return earlier


# The lists in which an nn.RNNBase keeps its weights


def _keeps_flat_weights() -> bool:
    layer = _sample_layer()
    layer._init_flat_weights()
    layer.weight_hh_l0 = Parameter(layer.weight_hh_l0.detach())
    layer._update_flat_weights()
    names, weights = zip(*layer.named_parameters(), strict=True)
    same = all(operator.is_(*pair) for pair in zip(layer._flat_weights, weights, strict=True))
    return same and layer._flat_weights_names == [*names] and layer._all_weights == [[*names]]


_HAS_FLAT_WEIGHTS = _passes("weights_of", _keeps_flat_weights)


def weights_of(layer: Any, for_cudnn: bool) -> list[Tensor] | None:
    """A layer's weights, or None if it must list them itself. cuDNN wants them in one block."""
    if not _HAS_FLAT_WEIGHTS:
        return None
    if for_cudnn:
        layer._update_flat_weights()
        return list(layer._flat_weights)
    # By name at every call: pruning, parametrisations and torch.func all replace them.
    return [getattr(layer, name) for name in layer._flat_weights_names]


def set_weight_names(layer: Any, by_direction: list[list[str]]) -> None:
    layer._all_weights = by_direction
    layer._flat_weights_names = [name for names in by_direction for name in names]
    if _HAS_FLAT_WEIGHTS:
        layer._init_flat_weights()


# Hooks


def _hooks_by_handles(module: Any) -> list[Any]:
    tables = []
    for register in (module.register_forward_pre_hook, module.register_forward_hook):
        with register(print) as handle:
            tables.append(handle.hooks_dict_ref())
    return [hook for table in tables for hook in table.values()]


@_or_else(_hooks_by_handles, lambda forward_hooks: forward_hooks(nn.Identity()) == [])
def forward_hooks(module: Any) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


# The shortcut from a module's call


def intercept_calls(kinds: Iterable[Any], first: Callable[[Any, Sequence[Any]], Any]) -> None:
    """Offer `first` the calls of these modules with one or two positional arguments."""

    def call(self: nn.Module, *arguments: Any, **options: Any) -> Any:
        offered = not (options or is_capturing()) and 0 < len(arguments) < 3
        if offered and (result := first(self, arguments)) is not None:
            return result
        return nn.Module._call_impl(self, *arguments, **options)

    _skip_frames(call, False)
    for kind in kinds if _CAN_INTERCEPT else ():
        kind._call_impl = call


def stop_intercepting(kinds: Iterable[Any]) -> None:
    for kind in kinds if _CAN_INTERCEPT else ():
        del kind._call_impl


def only_runs_forward(module: Any) -> bool:
    """Whether calling the module runs its class's `forward`, and no hook."""
    return not (
        module._forward_hooks
        or module._forward_pre_hooks
        or module._backward_hooks
        or module._backward_pre_hooks
        or _modules._global_forward_hooks
        or _modules._global_forward_pre_hooks
        or _modules._global_backward_hooks
        or _modules._global_backward_pre_hooks
        or "forward" in vars(module)
    )


def own_weights(module: Any) -> list[Tensor] | None:
    """The weights that an nn.RNNBase would use, if they are just its parameters."""
    used, own = module._flat_weights, [*map(module._parameters.get, module._flat_weights_names)]
    same = len(used) == len(own) and all(map(operator.is_, used, own))
    return own if same and all(weight is not None for weight in own) else None


def _can_intercept() -> bool:
    """Also not if a module's call looks at a kind of hook that `only_runs_forward` does not."""
    layer = _sample_layer()
    known = only_runs_forward.__code__.co_names
    tables = [name for name in nn.Module._call_impl.__code__.co_names if name.endswith("_hooks")]
    only_runs_forward(layer)
    return bool(tables and {*tables} <= {*known} and own_weights(layer)) and _HAS_FLAT_WEIGHTS


_modules: Any = nn.modules.module
_CAN_INTERCEPT = _passes("intercept_calls", _can_intercept)


def _enters(block: Callable[[], contextlib.AbstractContextManager[Any]]) -> bool:
    with block():
        return True


@_or_else(contextlib.nullcontext, _enters)
def below_autograd() -> Any:
    return torch._C._AutoDispatchBelowAutograd()


# Replacing ATen's operators

# Where a call of an ATen operator is met, with autograd and without, as in inference mode. The
# second is not "CPU", because an operator with a kernel there is no longer decomposed in exports.
_OVERRIDDEN = {True: "AutogradCPU", False: "BackendSelect"}


def _dispatches(overridden: Callable[[str, bool], Callable[..., Any]]) -> bool:
    three = 3 * _sample()
    keys = torch._C._dispatch_keys(three)
    found = [overridden("square", with_autograd)(keys, three) for with_autograd in _OVERRIDDEN]
    return all(y.item() == 9 for y in [*found, torch.ops.aten.square.default.decompose(three)])


@_or_else(lambda *_: None, _dispatches)
def overridden(name: str, with_autograd: bool) -> Callable[..., Any]:
    """What the dispatcher would run for an operator, such as "gru.input", but for `override`."""
    packet, _, overload = name.partition(".")
    aten, key = (
        getattr(getattr(torch.ops.aten, packet), overload or "default"),
        torch._C.DispatchKey,
    )
    backends = torch._C._dispatch_keyset_full_after(key.BackendSelect)

    def run(keys: Any, *arguments: Any) -> Any:
        if torch._C._dispatch_tls_is_dispatch_key_included(key.PythonDispatcher):
            return aten.decompose(*arguments)  # tracers prefer PyTorch's version in Python
        if with_autograd:
            return aten._op_dk(key.CompositeImplicitAutograd, *arguments)
        return aten.redispatch(keys & backends, *arguments)

    return run


def override(kernels: Iterable[tuple[str, bool, Callable[..., Any]]]) -> torch.library.Library:
    """Register each (operator, with autograd, kernel). A kernel first gets the call's keys."""
    library = torch.library.Library("aten", "IMPL")
    for name, with_autograd, kernel in () if "overridden" in failed else kernels:
        library.impl(name, kernel, _OVERRIDDEN[with_autograd], with_keyset=True)
    return library


@_or_else(lambda library: False, lambda withdraw: withdraw(torch.library.Library("aten", "IMPL")))
def withdraw(library: torch.library.Library) -> bool:
    """Whether the library's kernels could be removed."""
    library._destroy()
    return True
