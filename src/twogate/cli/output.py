"""What every command prints with. Markup is off, so that users' text stays text."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.console import Console

from twogate.core.notes import LOGGER

if TYPE_CHECKING:
    import pandas as pd

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


class _Results(Console):
    """Results quote the user's text, which this terminal may be unable to spell."""

    def print(self, *texts: Any, **options: Any) -> None:
        def spelled(text: str) -> str:
            return text.encode(self.encoding, "replace").decode(self.encoding)

        super().print(*(spelled(t) if isinstance(t, str) else t for t in texts), **options)


results = _Results(markup=False, emoji=False, highlight=False, soft_wrap=True)
notes = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)


def print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))


def give_table(frame: "pd.DataFrame", output: Path | None, as_json: bool) -> None:
    """Write rows to `output`, or else print them as CSV. JSON is printed either way."""
    from twogate.data.tables.writing import to_records, to_text, write_table

    if output is not None:
        write_table(frame, output)
        notes.print(f"Wrote {output}.")
    if as_json:
        print_json(to_records(frame))
    elif output is None:
        print(to_text(frame), end="")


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
