"""Whole jobs: the user's data in, a trained network, its metrics and its predictions out."""

import importlib

from twogate.data.audio import is_audio
from twogate.errors import FileError
from twogate.formats.safetensors import model_file
from twogate.formats.safetensors.model_file import StoredTask
from twogate.tasks.base import TaskModel
from twogate.training.options import TrainingOptions

# Each is a package with `DEFAULTS`; `model.Model`, a TaskModel; and `training.Task`, the life cycle
# that makes one. The last two are imported on use, since pandas and PyTorch are slow to load.
TASKS = ("forecast", "classify", "regress", "tag", "translate")


def package_of(task: str, data: object = None) -> str:
    """The name of the package that trains `task` on `data`."""
    return f"{__name__}.{'audio' if task == 'regress' and is_audio(data) else task}"


def defaults_of(task: str, data: object = None) -> TrainingOptions:
    defaults: TrainingOptions = importlib.import_module(package_of(task, data)).DEFAULTS
    return defaults


def restore(stored: StoredTask) -> TaskModel:
    """Rebuild a trained task from a model file's content, checking every setting."""
    if stored.task not in TASKS:
        raise FileError(
            f"The model is for the task {stored.task!r}, and this release knows "
            f"{', '.join(TASKS)}. Upgrade twogate."
        )
    of_audio = stored.task == "regress" and stored.settings.get("kind") == "audio"
    package = package_of("audio" if of_audio else stored.task)
    model_class: type[TaskModel] = importlib.import_module(f"{package}.model").Model
    try:
        return model_class._from_stored(stored)
    except (ValueError, TypeError, LookupError, OverflowError) as error:
        raise FileError(
            f"The {stored.task} model's settings are damaged ({error}). Copy or train it again."
        ) from error


def from_bytes(content: bytes) -> TaskModel:
    """Rebuild a trained task from the whole content of its model file."""
    stored = model_file.from_bytes(content)
    assert isinstance(stored, StoredTask)
    return restore(stored)
