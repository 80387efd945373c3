"""`enable` and `disable`: PyTorch's own recurrent operators, on the kernels.

The operators are replaced in PyTorch's dispatcher, below every module, so modules and their
checkpoints stay PyTorch's own. `shortcut.py` is a quicker way to the same rule.
"""

import threading
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from torch import is_grad_enabled

from twogate.torch import builtin, eager, kernels, private, routing, shortcut, speed
from twogate.torch.call import Path, run_layers

_lock = threading.RLock()
_requests: list["_Request"] = []  # the last one decides
_enabled = False
_library: Any = None


def enable() -> AbstractContextManager[None]:
    """Run torch.nn's GRU, LSTM, RNN and cells on the kernels, in every thread of this process.

    It acts at once, on existing and future modules. In a `with` statement it lasts for the block.
    A call that the kernels do not cover, or would run slower, goes to PyTorch's own code.
    """
    return _Request(True)


def disable() -> AbstractContextManager[None]:
    """Return torch.nn's modules to PyTorch's own code. In a `with` statement, for the block."""
    return _Request(False)


class _Request(AbstractContextManager[None]):
    """Leaving a block withdraws what its own thread has asked for since, and no other's."""

    def __init__(self, enabled: bool) -> None:
        self.enabled, self.thread, self.has_block = enabled, threading.get_ident(), False
        self._submit()

    def _submit(self) -> None:
        with _lock:
            own = [request for request in _requests if request.thread == self.thread][-2:]
            if len(own) == 2 and not any(request.has_block for request in own):
                _requests.remove(own[0])  # it can never decide again
            _requests.append(self)
            _apply()

    def __enter__(self) -> None:
        with _lock:
            self.has_block, self.thread = True, threading.get_ident()
            if self not in _requests:  # used a second time
                self._submit()

    def __exit__(self, *_: object) -> None:
        with _lock:
            if self in _requests:
                start = _requests.index(self)
                _requests[start:] = [r for r in _requests[start:] if r.thread != self.thread]
            _apply()


def _apply() -> None:
    global _enabled, _library
    before, _enabled = _enabled, bool(_requests) and _requests[-1].enabled
    if _enabled and not before:
        shortcut.install(_attempt)
    elif before and not _enabled:
        shortcut.remove()
    if _enabled and _library is None:
        _library = private.override(_KERNELS)
    elif not _enabled and _library is not None and threading.active_count() == 1:
        # Another thread could be inside a kernel that this frees, so then they stay, idle.
        _library = None if private.withdraw(_library) else _library


def _attempt(name: str, arguments: Sequence[Any], path: Path = eager.run) -> Any:
    """The one rule: an operator's result from the kernels, or None to leave it to PyTorch."""
    call = builtin.call_of(name, arguments)
    if not (call and speed.gains(call) and routing.is_ordinary(call)):
        return None
    try:
        return builtin.result_of(run_layers(call, path), arguments)
    except RuntimeError:  # sizes that do not fit, which PyTorch reports in its own words
        return None


def _kernel(name: str, with_autograd: bool) -> Callable[..., Any]:
    packet, own = name.partition(".")[0], private.overridden(name, with_autograd)
    path: Path = eager.run if with_autograd else kernels.forward

    def kernel(keys: object, *arguments: Any) -> Any:
        result = None
        if _enabled and speed.may_gain(name, is_grad_enabled()) and not private.is_capturing():
            result = _attempt(packet, arguments, path)
        return own(keys, *arguments) if result is None else result

    return private.never_compile(kernel)


_KERNELS = [
    (name, with_autograd, _kernel(name, with_autograd))
    for name in builtin.OPERATORS
    for with_autograd in (True, False)
    if speed.may_gain(name, with_autograd)
]
