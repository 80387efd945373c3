"""Noticing what a trace would freeze: Python's decisions on a tensor's values, or on its sizes."""

import inspect
import linecache
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.overrides import TorchFunctionMode

from twogate.formats.torch_export.flat import leaves

# What a tensor depends on. While tracing, sizes are tensors too.
_NOTHING, _SIZE, _THRESHOLD, _DATA = range(4)
_TO_PYTHON = {"bool", "int", "float", "index", "complex", "item", "tolist", "numpy", "array"}
_TO_PYTHON |= {"is_nonzero", "equal", "allclose", "contains"}
_OF_SHAPE = {"size", "numel", "nelement", "new_zeros", "new_ones", "zeros_like", "ones_like"}


class Watcher(TorchFunctionMode):
    def __init__(self) -> None:
        self.reads_data = ""  # the first line of the module's code that does so
        self.compares_sizes = ""
        self._levels: dict[int, tuple[int, Tensor]] = {}  # holding a tensor keeps its id

    def following(self, inputs: Sequence[Tensor]) -> "Watcher":
        self._levels = {id(x): (_DATA, x) for x in inputs}
        return self

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "").strip("_")
        if name == "get" and getattr(func.__self__, "__name__", "") == "shape":
            name = "size"
        known = (self._levels.get(id(x), (_NOTHING,))[0] for _, x in leaves([args, kwargs]))
        level = max(known, default=_NOTHING)
        result = func(*args, **(kwargs or {}))
        if name in _TO_PYTHON and level == _DATA:
            self.reads_data = self.reads_data or _caller()
        elif name in _TO_PYTHON and level == _THRESHOLD:
            self.compares_sizes = self.compares_sizes or _caller()
        elif name in _OF_SHAPE:
            level = min(level, _SIZE)
        elif name in ("lt", "le", "gt", "ge") and level == _SIZE:
            level = _THRESHOLD
        for _, y in leaves(args[0] if name == "setitem" else result):
            if level and isinstance(y, Tensor):
                self._levels[id(y)] = level, y
        return result


def _caller() -> str:
    """The line that made the call, unless it is an assertion or a library's own check."""
    frame = inspect.currentframe()
    while frame and frame.f_globals.get("__name__") in (
        __name__,
        "torch._tensor",
        "torch.overrides",
    ):
        frame = frame.f_back
    if not frame or frame.f_globals.get("__name__", "").startswith(("torch.", "twogate.")):
        return ""
    line, following = (
        linecache.getline(frame.f_code.co_filename, frame.f_lineno + n).strip() for n in (0, 1)
    )
    if line.startswith("assert ") or (line.startswith("if ") and following.startswith("raise ")):
        return ""
    return f"line {frame.f_lineno} of {frame.f_code.co_name}" + f", `{line}`" * bool(line)
