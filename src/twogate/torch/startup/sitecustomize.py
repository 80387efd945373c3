"""`twogate run` puts this folder on PYTHONPATH, so Python runs this file as it starts.

Child processes inherit the variable. Nothing heavy is imported before the script imports PyTorch,
so settings that the script makes first, such as OMP_NUM_THREADS, still take effect.
"""

import importlib
import importlib.machinery
import importlib.util
import sys
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent


def _load(spec: Any) -> Any:
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _enable(_: object) -> None:
    if importlib.util.find_spec("twogate"):  # a child may be the Python of another environment
        importlib.import_module("twogate.torch.switch").enable()


sys.path[:] = [entry for entry in sys.path if Path(entry) != _FOLDER]
_imports = _load(importlib.util.spec_from_file_location("imports", _FOLDER.parent / "imports.py"))
_imports.when_imported("torch", _enable)
if _hidden := importlib.machinery.PathFinder.find_spec("sitecustomize"):  # the installation's own
    sys.modules["sitecustomize"] = _load(_hidden)
