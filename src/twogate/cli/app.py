"""Gathers the commands, and turns a user's mistake into one message."""

import importlib
import pkgutil
import sys

import typer

from twogate.cli import commands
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
    try:
        build_app()(arguments, prog_name="twogate")
    except TwogateError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(1)
