"""Gathers the commands, and turns each failure into one message."""

import importlib
import pkgutil
import sys

import typer

from twogate._extras import explain_missing
from twogate._memory import is_out_of_memory
from twogate.cli import commands
from twogate.cli.standard_streams import guarded_streams
from twogate.errors import TwogateError


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="GRU, LSTM and RNN: train fast, look inside, convert exactly, stream anywhere.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(lambda: None)
    for found in pkgutil.iter_modules(commands.__path__):
        module = importlib.import_module(f"{commands.__name__}.{found.name}")
        command, context = module.command, getattr(module, "CONTEXT", None)
        if isinstance(command, typer.Typer):
            app.add_typer(command, name=found.name)
        else:
            summary = (command.__doc__ or "").partition("\n")[0]  # whole, not cut to fit one line
            app.command(found.name, short_help=summary, context_settings=context)(command)
    return app


def main(arguments: list[str] | None = None) -> None:
    with guarded_streams():
        try:
            # Windows' shells leave wildcards to the program, and `run` leaves them to its script.
            expand = sys.argv[1:2] != ["run"]
            build_app()(arguments, prog_name="twogate", windows_expand_args=expand)
        except Exception as error:
            if (message := _explained(error)) is None:
                raise
            print(f"Error: {message}", file=sys.stderr)
            sys.exit(1)


def _explained(error: Exception) -> str | None:
    """The message for a mistake, or for the system's refusal. A bug has none, but a traceback."""
    if isinstance(error, TwogateError):
        return str(error)
    if is_out_of_memory(error):
        return "Memory ran out. Use a smaller model or less data at once, or allow more memory."
    if isinstance(error, OSError):
        place = f"Cannot use {error.filename}" if error.filename else "The system refused"
        return f"{place}: {error.strerror or error}."
    return explain_missing(error)
