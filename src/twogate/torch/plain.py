"""From our modules back to torch.nn's, in place: for `restore`, and for TorchScript."""

from typing import Any

from torch import nn
from torch.nn.utils import parametrize

from twogate.errors import ConversionError
from twogate.torch import builtin, private

CLASSES = (nn.GRU, nn.LSTM, nn.RNN, nn.GRUCell, nn.LSTMCell, nn.RNNCell)

# What an instance of ours holds beyond one of torch.nn's.
_ADDED = (
    *("_cell", "_weight_names", "_init_scheme", "_keep_bias", "_recorders"),
    *("recurrent_dropout", "__module__"),
)


def torch_class(kind: type) -> Any:
    """The class of torch.nn that `kind` derives from, if any."""
    return next((base for base in kind.__mro__ if base in CLASSES), None)


def set_class(module: nn.Module, kind: type) -> None:
    if parametrize.is_parametrized(module):  # it has a class of its own, with its weights' getters
        kind = type(type(module).__name__, (kind,), dict(vars(type(module))))
    module.__class__ = kind


def lacks(module: Any) -> str | None:
    """What torch.nn's class would lack, in place of this module of ours."""
    if builtin.name_of(module._current_cell()) is None:
        return str(module._cell)
    return "recurrent_dropout" if getattr(module, "recurrent_dropout", 0) else None


def obstacle(module: nn.Module) -> str | None:
    """Why this module of ours cannot become torch.nn's."""
    if missing := lacks(module):
        return f"torch.nn has no {missing}"
    if "_replaces" not in vars(parametrize.type_before_parametrizations(module)):
        return "its class derives from twogate's"
    return None


def convert(module: Any) -> dict[str, Any]:
    """Make the module torch.nn's, and return the attributes that it loses."""
    set_class(module, module._replaces)
    return {name: vars(module).pop(name) for name in _ADDED if name in vars(module)}


class UntilCalled:
    """Makes a module torch.nn's for TorchScript, which does not say when it has finished.

    The module is ours again at its next call.
    """

    def __init__(self, module: nn.Module) -> None:
        if reason := obstacle(module):
            raise ConversionError(
                f"torch.jit.script cannot take this {type(module).__name__}, because {reason}. "
                "Use torch.export, torch.compile or torch.jit.trace."
            )
        self._module, self._class = module, type(module)
        self._attributes = convert(module)
        self._earlier = private.swap_call(module, self)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        self.end(self._module)
        return self._module(*arguments, **options)

    @classmethod
    def end(cls, module: nn.Module) -> None:
        if isinstance(self := private.call_of(module), cls):
            vars(module).update(self._attributes)
            module.__class__ = self._class
            private.swap_call(module, self._earlier)
