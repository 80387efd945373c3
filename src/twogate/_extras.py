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
    "sklearn": "sklearn",
    "tensorboard": "tensorboard",
}


def require(module: str, purpose: str) -> ModuleType:
    """Import a framework, or say how to install it. `purpose` reads like "Training"."""
    package = module.partition(".")[0]
    try:
        found = importlib.import_module(module)
    except ImportError as error:
        extra = EXTRA_OF[package]
        raise MissingExtraError(
            f"{purpose} needs {package}, which could not be imported ({error}). "
            f"Run pip install {_requirements(extra)}, or in the twogate source folder, "
            f'pip install ".[{extra}]".'
        ) from error
    # pip holds to this bound only with the extra. Before it, a checkpoint could run code.
    if module == "torch" and found.__version__ < (2, 6):
        raise MissingExtraError(f"{purpose} needs PyTorch 2.6 or later, found {found.__version__}.")
    return found


def explain_missing(error: BaseException) -> str | None:
    """What to install, if a requirement was left out, as by `pip install --no-deps`."""
    if not isinstance(error, ModuleNotFoundError):
        return None
    lines = [line for line, _ in _declared() if line.startswith(f"{error.name}>=")]
    return f'This needs {error.name}. Run pip install "{lines[0]}".' if lines else None


def _declared() -> list[tuple[str, str]]:
    """Each requirement, and the marker that names its extra."""
    from importlib import metadata

    lines = (line.replace("-", "_").partition(";") for line in metadata.requires("twogate") or [])
    return [(requirement.strip(), marker) for requirement, _, marker in lines]


def _requirements(extra: str) -> str:
    """Spelled out, for whoever installed a wheel and has no source folder."""
    return " ".join(f'"{line}"' for line, marker in _declared() if f'"{extra}"' in marker)
