"""Which part of Keras is tracing a model. Keras has no flag for it, so the stack is searched."""

import traceback

import keras


def called_from(package: str) -> bool:
    """Whether a function of that module or package is running in this thread."""
    modules = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(f"{module}.".startswith(f"{package}.") for module in modules)


def is_exporting() -> bool:
    return called_from(keras.export.ExportArchive.__module__.rpartition(".")[0])


def is_in_a_loop_of_keras() -> bool:
    """Whether `fit`, `evaluate` or `predict` is running."""
    return called_from(keras.Model.fit.__module__)
