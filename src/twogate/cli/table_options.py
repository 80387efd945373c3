"""The options that say how a table or text is read, which many commands share."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from twogate.cli.options import option


def options(
    encoding: Annotated[str | None, option("NAME", "The text's encoding, such as cp1251.")] = None,
    separator: Annotated[
        str | None, option("CHAR", "What parts the cells: a character, tab or space.")
    ] = None,
    header: Annotated[
        str | None, option("LINE|none", "The line with the columns' names. With none, use numbers.")
    ] = None,
    sheet: Annotated[str | None, option("NAME", "The sheet of a workbook.")] = None,
    decimal: Annotated[str | None, option(".|,", "The decimal mark.")] = None,
    magnitudes: Annotated[
        str | None, option("COLUMNS|none", "Where K, M and B multiply a number, and are no units.")
    ] = None,
    date_format: Annotated[
        str | None, option("FORMAT", "Such as dd-mm-yyyy, yyyyww, number or %Y.%j.")
    ] = None,
    century: Annotated[
        int | None, option("1900", "The century of the oldest two-digit year.")
    ] = None,
) -> None: ...


def reads_tables(command: Callable[..., None]) -> Callable[..., None]:
    """Give `command` the options above, which it takes as its last, starred argument."""
    *own, _ = inspect.signature(command).parameters.values()
    parameters = [*own, *inspect.signature(options).parameters.values()]

    @functools.wraps(command)
    def extended(**values: Any) -> None:
        command(**values)

    # Typer reads a command's options from these two.
    extended.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    extended.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return extended
