"""The GRU, with LSTM and plain RNN: train fast, look inside, convert exactly, stream anywhere."""

import importlib
from typing import TYPE_CHECKING

from twogate import _extras, _pickles  # noqa: F401  (first, to see the other modules imported)
from twogate.core.chain import Chain
from twogate.core.engine import set_num_threads
from twogate.core.layers import GRU, LSTM, RNN, MinGRU
from twogate.errors import TwogateError

if TYPE_CHECKING:
    from twogate.api.compile import compile
    from twogate.api.frameworks import (
        from_flax,
        from_keras,
        from_torch,
        to_flax,
        to_keras,
        to_torch,
    )
    from twogate.api.identify import identify
    from twogate.api.inspection import inspect
    from twogate.api.models import load, read_layers, save
    from twogate.api.quantize import quantize
    from twogate.api.racing import race
    from twogate.api.training import train
    from twogate.core.stages import Stage
    from twogate.graph.model import Graph

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "Chain",
    "Graph",
    "MinGRU",
    "TwogateError",
    "compile",
    "from_flax",
    "from_keras",
    "from_torch",
    "identify",
    "inspect",
    "load",
    "quantize",
    "race",
    "read_layers",
    "save",
    "set_num_threads",
    "to_flax",
    "to_keras",
    "to_torch",
    "train",
]

# Imported on first use, so that `import twogate` loads NumPy and the core alone.
_LAZY = {
    "api.compile": ["compile"],
    "api.identify": ["identify"],
    "api.inspection": ["inspect"],
    "api.frameworks": ["from_flax", "from_keras", "from_torch", "to_flax", "to_keras", "to_torch"],
    "api.models": ["load", "read_layers", "save"],
    "api.quantize": ["quantize"],
    "api.racing": ["race"],
    "api.training": ["train"],
    "graph.model": ["Graph"],
}


def __getattr__(name: str) -> object:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("twogate")
    for module, names in _LAZY.items():
        if name in names:
            try:
                return getattr(importlib.import_module(f"twogate.{module}"), name)
            except ModuleNotFoundError as error:
                if advice := _extras.explain_missing(error):
                    error.add_note(advice)
                raise
    raise AttributeError(f"module 'twogate' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__


def _stages_of_foreign(module: object) -> "list[Stage]":
    from twogate.formats.torch_modules import stages_of

    return stages_of(module)


# The core knows no framework, so the adapter for PyTorch modules is handed to it from here.
Chain._adapt = staticmethod(_stages_of_foreign)
