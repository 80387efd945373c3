"""Optional frameworks, imported on use."""

import importlib
from types import ModuleType

from twogate.errors import MissingExtraError

EXTRA_OF = {
    "torch": "torch",
    "onnxruntime": "onnx",
    "onnxscript": "onnx",
    "keras": "keras",
    "jax": "jax",
    "flax": "flax",
    "tensorboard": "tensorboard",
}


def require(module: str, purpose: str) -> ModuleType:
    """Import a framework, or say how to install it. `purpose` reads like "Training"."""
    package = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ImportError as error:
        extra = EXTRA_OF[package]
        raise MissingExtraError(
            f"{purpose} needs {package}, which could not be imported ({error}). "
            f"Run pip install {_requirements(extra)}, or in the twogate source folder, "
            f'pip install ".[{extra}]".'
        ) from error


def _requirements(extra: str) -> str:
    """Spelled out, for whoever installed a wheel and has no source folder."""
    from importlib import metadata

    lines = (line.partition(";") for line in metadata.requires("twogate") or [])
    return " ".join(f'"{name.strip()}"' for name, _, marker in lines if f'"{extra}"' in marker)
