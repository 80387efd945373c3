"""What every command prints with. Markup is off, so that users' text stays text."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer
from rich.console import Console

from twogate.core.notes import LOGGER

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]

results = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
notes = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


class _NoteHandler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notes.print(f"Note: {record.getMessage()}")


@contextmanager
def showing_notes(shown: bool = True) -> Iterator[None]:
    """Print the library's notes and warnings as plain lines."""
    handler = _NoteHandler()
    handler.addFilter(lambda record: shown)
    LOGGER.addHandler(handler)
    level = LOGGER.level
    LOGGER.setLevel(logging.INFO)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default" if shown else "ignore", UserWarning)
            warnings.showwarning = lambda message, *_, **__: notes.print(f"Warning: {message}")
            yield
    finally:
        LOGGER.setLevel(level)
        LOGGER.removeHandler(handler)
