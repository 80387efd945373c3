"""Keras itself, on whichever backend is installed."""

import json
import os
import sys
import tempfile
import warnings
from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from twogate._extras import require
from twogate.errors import MissingExtraError


def import_keras(purpose: str) -> ModuleType:
    """Keras 3. It defaults to TensorFlow even where that is absent, so choose for it then."""
    if "keras" not in sys.modules and not os.environ.get("KERAS_BACKEND"):
        backends = (_configured_backend(), "jax", "torch", "tensorflow")
        os.environ["KERAS_BACKEND"] = next(filter(find_spec, backends), "tensorflow")
    keras = require("keras", purpose)
    if keras.__version__.startswith("2."):
        raise MissingExtraError(f"{purpose} needs Keras 3, found {keras.__version__}. Upgrade it.")
    return keras


def _configured_backend() -> str:
    settings = Path(os.environ.get("KERAS_HOME", "~/.keras")).expanduser() / "keras.json"
    try:
        return str(json.loads(settings.read_bytes())["backend"])
    except (OSError, ValueError, LookupError):
        return "tensorflow"


def load(keras: ModuleType, content: bytes, suffix: str = ".keras") -> Any:
    """The live model, from a file that twogate has made, or has found to name no code."""
    with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
        # Keras 3.16.0 says that a layer drops the mask, which each is handed anew.
        warnings.filterwarnings("ignore", ".*does not support masking")
        path = Path(folder) / f"model{suffix}"
        path.write_bytes(content)
        return keras.saving.load_model(path, compile=False)


def on_cpu(keras: Any) -> AbstractContextManager[Any]:
    """A GPU's products may have only 10 bits."""
    device = keras.device if hasattr(keras, "device") else sys.modules["tensorflow"].device
    # On JAX, Keras 3.10 needs the number. On PyTorch, it would copy every variable to "cpu:0".
    name = "cpu:0" if keras.backend.backend() == "jax" else "cpu"
    scope: AbstractContextManager[Any] = device(name)
    return scope
