"""Each task's own part of the commands, in a module of its name.

`options` has the task's arguments as its signature, and its help as its docstring.
`print_training` takes a model's report, and `print_evaluation` the result of `evaluate`.
"""

import importlib
import inspect
from collections.abc import Callable
from dataclasses import fields
from types import ModuleType
from typing import Any

import typer

from twogate.cli import table_options
from twogate.tasks import TASKS
from twogate.training.options import TrainingOptions


def module_of(task: str) -> ModuleType:
    return importlib.import_module(f"{__name__}.{task}")


def add_task_commands(
    group: typer.Typer,
    shared_options: Callable[[str], Callable[..., None]],
    action: Callable[[str, dict[str, Any]], None],
    about: str = "",
) -> None:
    """Give `group` a command for each task, with its own options and then the shared ones."""
    for task in TASKS:
        own = module_of(task).options
        command = command_with(task, [own, table_options.options, shared_options(task)], action)
        group.command(task, help=about.format(task) or own.__doc__)(command)


def command_with(
    name: str, options: list[Callable[..., None]], action: Callable[[str, dict[str, Any]], None]
) -> Callable[..., None]:
    """A command that takes the arguments of all of `options`, and hands them to `action`.

    A task's option that was not typed is None, since its default may depend on the data or a model.
    """
    of_task = {field.name for field in fields(TrainingOptions)} if name in TASKS else set()
    if name in TASKS:
        of_task |= inspect.signature(module_of(name).options).parameters.keys()
    parameters = [
        parameter.replace(kind=parameter.KEYWORD_ONLY)
        for source in options
        for parameter in inspect.signature(source).parameters.values()
        if parameter.annotation is not typer.Context
    ]

    parameters.append(inspect.Parameter("typed", parameters[0].kind, annotation=typer.Context))

    def command(typed: typer.Context, **values: Any) -> None:
        sources = {key: typed.get_parameter_source(key) for key in of_task & values.keys()}
        action(
            name, values | {key: None for key, s in sources.items() if s and s.name == "DEFAULT"}
        )

    # Typer reads a command's options from these two.
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
